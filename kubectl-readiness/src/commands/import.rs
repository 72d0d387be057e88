//! `import`: another program's configuration, as probes.

use std::path::PathBuf;

use anyhow::{Context, Result};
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
        /// A monitor's JSON file, a folder of them, or - for stdin
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
}

impl Import {
    pub fn run(self) -> Result<Answer> {
        let (Self::Npd { files }, mut import) = (self, Npd::default());
        for source in manifest::sources(&files, manifest::Depth::Top)? {
            import.add(&source.name, &source.bytes).with_context(|| clean(&source.name))?;
        }
        print(&import.to_yaml()?)?;
        import
            .programs
            .iter()
            .for_each(|path| note(clean(format!("note: {path} must be on each host, at that path"))));
        import.losses.iter().for_each(|loss| note(clean(format!("not carried over: {loss}"))));
        Ok(import.losses.is_empty().into())
    }
}
