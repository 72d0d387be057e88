//! `completion`: a script for the shell, and the answers for kubectl's own completion.

use anyhow::Result;
use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;

use super::{Answer, Cli};
use crate::output::print;

/// Print a shell's completion script
#[derive(Args)]
pub struct Completion {
    #[arg(required_unless_present = "words")]
    shell: Option<Shell>,
    /// Answer kubectl, which passes the words typed after `kubectl readiness`
    #[arg(long, value_name = "WORD", num_args = 0.., allow_hyphen_values = true, conflicts_with = "shell")]
    words: Option<Vec<String>>,
}

impl Completion {
    pub fn run(self) -> Result<Answer> {
        let mut cli = Cli::command();
        let text = match self.shell {
            // The generator spells a '-' in the program's name two ways, and bash then completes no flags.
            Some(Shell::Bash) => script(Shell::Bash, cli, "kubectl_readiness")?
                .replace(" kubectl_readiness\n", " kubectl-readiness\n"),
            Some(shell) => script(shell, cli, "kubectl-readiness")?,
            None => {
                cli.build();
                candidates(&cli, &self.words.unwrap_or_default())
                    .iter()
                    .map(|word| format!("{word}\n"))
                    .collect()
            }
        };
        print(&text)?;
        Ok(Answer::Yes)
    }
}

fn script(shell: Shell, mut cli: Command, program: &str) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, program, &mut script);
    Ok(String::from_utf8(script)?)
}

/// What the last of `words` could become. With no candidates the shell offers file names.
fn candidates(cli: &Command, words: &[String]) -> Vec<String> {
    let (begun, before) = words.split_last().map_or(("", words), |(last, before)| (last, before));
    let command = before.iter().find_map(|word| cli.find_subcommand(word)).unwrap_or(cli);
    let flags = || command.get_arguments().filter(|arg| !arg.is_hide_set());
    let long = |arg: &clap::Arg| arg.get_long().map(|name| format!("--{name}"));
    let follows = |arg: &&clap::Arg| {
        let mut spellings = long(arg).into_iter().chain(arg.get_short().map(|letter| format!("-{letter}")));
        arg.get_action().takes_values()
            && !arg.is_require_equals_set()
            && spellings.any(|flag| before.last() == Some(&flag))
    };
    let all: Vec<String> = match flags().find(follows) {
        Some(flag) => flag.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
        None if begun.starts_with('-') => flags().filter_map(long).collect(),
        None => command.get_subcommands().map(|command| command.get_name().into()).collect(),
    };
    all.into_iter().filter(|word| word.starts_with(begun)).collect()
}
