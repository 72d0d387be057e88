//! `import`: another program's configuration, as probes.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Subcommand;

use super::Answer;
use crate::{
    manifest,
    npd::Import as Npd,
    output::{clean, note, print},
};

/// Print the probes that do another program's work
#[derive(Subcommand)]
pub enum Import {
    /// From node-problem-detector's monitors
    ///
    /// It exits with 1 if something could not carry over, and says what on stderr.
    Npd {
        /// A monitor's JSON, manifests or Helm values that hold monitors, a folder of those, or - for stdin
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
}

impl Import {
    pub fn run(self) -> Result<Answer> {
        let Self::Npd { files } = self;
        let sources = manifest::sources(&files, manifest::Depth::Top)?;
        // An error may quote the file.
        let import = Npd::of(&sources).map_err(|error| anyhow!(clean(error)))?;
        print(&import.to_yaml()?)?;
        import.notes.iter().for_each(|text| note(clean(format!("note: {text}"))));
        import.losses.iter().for_each(|loss| note(clean(format!("not carried over: {loss}"))));
        Ok(import.losses.is_empty().into())
    }
}
