//! `preset`: what a preset stands for.

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use probe_config::presets;

use super::Answer;
use crate::output::print;

/// Print a preset as ordinary probes, to read or to edit
#[derive(Args)]
pub struct Preset {
    /// The presets to print [default: all]
    #[arg(
        value_name = "NAME",
        value_parser = PossibleValuesParser::new(presets::Preset::ALL.map(presets::Preset::name))
            .try_map(|name| name.parse::<presets::Preset>()),
    )]
    presets: Vec<presets::Preset>,
}

impl Preset {
    pub fn run(self) -> Result<Answer> {
        let wanted = presets::Preset::ALL
            .into_iter()
            .filter(|it| self.presets.is_empty() || self.presets.contains(it));
        print(&Vec::from_iter(wanted.map(presets::Preset::text)).join("---\n"))?;
        Ok(Answer::Yes)
    }
}
