use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use glob::{MatchOptions, Pattern};
use rustix::time::{ClockId, clock_gettime};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::probes::expected::Expected;
use crate::probes::host::{Host, is_absent, read_regular};
use crate::probes::mount_table::ensure_visible;
use crate::probes::notifier::Subscription;
use crate::probes::outcome::{Outcome, Problem};
use crate::probes::runner::Context;
use crate::probes::values::{Count, HostPath, scalar};

const MAX_MATCHES: usize = 4096;
const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

/// Passes when a path exists.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct File {
    /// An absolute path, in which `*`, `?` and `[0-9]` match as in a shell.
    pub path: Glob,
    /// How many paths must match and qualify; 1 if omitted.
    min_matches: Option<Count>,
    /// Every path that matches must qualify.
    #[serde(default)]
    all: bool,
    /// What a file must hold to qualify.
    #[serde(default, deserialize_with = "Expected::given")]
    content: Option<Expected>,
    /// A file must have been written in this boot to qualify.
    #[serde(default)]
    this_boot: bool,
}

impl File {
    pub fn validate(&self) -> Result<(), String> {
        if self.needed() > 1 && !self.path.has_wildcard() {
            return Err("`minMatches` above 1 needs a wildcard in `path`".into());
        }
        self.content.as_ref().map_or(Ok(()), Expected::validate)
    }

    fn needed(&self) -> usize {
        self.min_matches.map_or(1, |count| count.0 as usize)
    }

    pub async fn run(self, cx: &mut Context) -> Outcome {
        let mut watches = cx.shared.notifier.subscribe(&cx.wake);
        let (outcome, watches) = cx.on_host(move |host| Ok((self.look(host, &mut watches), watches))).await?;
        cx.watches = Some(watches);
        outcome
    }

    fn look(&self, host: &Host, watches: &mut Subscription) -> Outcome {
        let (mut qualified, mut failures, mut doubts) = (0, Vec::new(), Vec::new());
        for path in self.path.expand(host, watches, &mut doubts) {
            match self.examine(host, &path, watches) {
                Ok(found) => qualified += usize::from(found),
                Err(problem) if problem.certain => failures.push(problem),
                Err(problem) => doubts.push(problem),
            }
        }
        let (path, needed, found) = (&self.path, self.needed(), qualified + failures.len());
        let (failure, doubt) = (failures.into_iter().next(), doubts.into_iter().next());
        let problem = match (failure, doubt) {
            (Some(failure), _) if self.all => failure,
            (_, Some(doubt)) if self.all || qualified < needed => return Err(doubt),
            _ if qualified >= needed => return Ok(self.describe(qualified)),
            (Some(failure), _) if found >= needed => failure,
            _ if !path.has_wildcard() => Problem::fail("NotFound", format!("{path} does not exist")),
            _ if found == 0 => Problem::fail("NotFound", format!("nothing matches {path}")),
            _ => Problem::fail("TooFew", format!("{path} matches {found} of the {needed} paths needed")),
        };
        ensure_visible(host, &path.fixed_part())?;
        Err(problem)
    }

    /// Whether `path` exists, or why it does not qualify.
    fn examine(&self, host: &Host, path: &Path, watches: &mut Subscription) -> Result<bool, Problem> {
        let unreadable = |error| host.unreadable(path, &error);
        let local = match host.resolve_noting(path, &mut |folder, name| watches.entry(folder, name)) {
            Ok(resolved) => host.local(&resolved),
            Err(error) if is_absent(&error) => return Ok(false),
            Err(error) => return Err(unreadable(error)),
        };
        if (self.this_boot || self.content.is_some()) && local.is_file() {
            watches.writes(&local, |_| true);
        }
        if self.this_boot && !written_this_boot(&local).map_err(unreadable)? {
            return Err(Problem::fail(
                "Stale",
                format!("{} was last written before this boot", path.display()),
            ));
        }
        if let Some(expected) = &self.content {
            expected
                .apply(&path.display(), &read_regular(&local, Expected::LIMIT + 1).map_err(unreadable)?)?;
        }
        Ok(true)
    }

    fn describe(&self, qualified: usize) -> String {
        let path = &self.path;
        let found = match qualified {
            _ if !path.has_wildcard() => format!("{path} exists"),
            1 => format!("{path} matches 1 path"),
            _ => format!("{path} matches {qualified} paths"),
        };
        let content = if self.content.is_some() { " with the expected content" } else { "" };
        format!("{found}{content}{}", if self.this_boot { ", written in this boot" } else { "" })
    }
}

fn written_this_boot(path: &Path) -> io::Result<bool> {
    // Nothing in memory is older than the boot, even if the clock has been stepped since it was written.
    if rustix::fs::statfs(path)?.f_type == TMPFS_MAGIC {
        return Ok(true);
    }
    let age = SystemTime::now().duration_since(fs::metadata(path)?.modified()?).unwrap_or_default();
    Ok(age <= Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default())
}

#[derive(Clone, PartialEq)]
pub struct Glob {
    text: HostPath,
    parts: Vec<Part>,
}
scalar!(Glob, {"type": "string", "pattern": "^/", "examples": ["/run/toolkit/ready", "/dev/nvidia[0-9]*"]});

#[derive(Clone, PartialEq)]
enum Part {
    Name(String),
    Wildcard(Pattern),
}

impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = text.parse()?;
        if text.contains("**") || text.replace("[{]", "").contains('{') {
            return Err(
                "a path takes `*`, `?` and `[0-9]`, but not `**` or `{a,b}`; write a brace as `[{]`".into()
            );
        }
        let part = |name: &str| match name.contains(['*', '?', '[']) {
            true => {
                Pattern::new(name).map(Part::Wildcard).map_err(|error| format!("`{name}`: {}", error.msg))
            }
            false => Ok(Part::Name(name.into())),
        };
        let parts = text.split('/').filter(|name| !name.is_empty()).map(part).collect::<Result<_, _>>()?;
        Ok(Self { text: path, parts })
    }
}

impl Glob {
    fn has_wildcard(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Wildcard(_)))
    }

    /// The path up to its first wildcard.
    fn fixed_part(&self) -> PathBuf {
        let names = self.parts.iter().map_while(|part| match part {
            Part::Name(name) => Some(name.as_str()),
            Part::Wildcard(_) => None,
        });
        ["/"].into_iter().chain(names).collect()
    }

    /// The host paths to examine, in order. A folder that cannot be listed goes into `doubts`.
    fn expand(&self, host: &Host, watches: &mut Subscription, doubts: &mut Vec<Problem>) -> Vec<PathBuf> {
        let mut paths = vec![PathBuf::from("/")];
        for part in &self.parts {
            match part {
                Part::Name(name) => paths.iter_mut().for_each(|path| path.push(name)),
                Part::Wildcard(pattern) => {
                    for folder in std::mem::take(&mut paths) {
                        match list(host, &folder, pattern, watches, &mut paths) {
                            Err(error) if !is_absent(&error) => doubts.push(host.unreadable(&folder, &error)),
                            _ => {}
                        }
                        if paths.len() > MAX_MATCHES {
                            let message = format!("{self} matches more than {MAX_MATCHES} paths; narrow it");
                            doubts.push(Problem::unknown("TooMany", message));
                            break;
                        }
                    }
                }
            }
        }
        paths.sort();
        paths
    }
}

fn list(
    host: &Host,
    folder: &Path,
    pattern: &Pattern,
    watches: &mut Subscription,
    found: &mut Vec<PathBuf>,
) -> io::Result<()> {
    let local = host.local(&host.resolve_noting(folder, &mut |folder, name| watches.entry(folder, name))?);
    let (pattern, options) =
        (pattern.clone(), MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() });
    let matches = move |name: &OsStr| pattern.matches_with(&name.to_string_lossy(), options);
    watches.entries(&local, matches.clone());
    for entry in fs::read_dir(local)? {
        let name = entry?.file_name();
        if matches(&name) {
            found.push(folder.join(name));
        }
        if found.len() > MAX_MATCHES {
            break;
        }
    }
    Ok(())
}

impl Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(f)
    }
}
