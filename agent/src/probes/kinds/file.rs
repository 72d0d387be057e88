use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use agent_core::probes::Sample;
use futures_util::future::BoxFuture;
use glob::{MatchOptions, Pattern};
use probe_config::kinds::file::{File, Glob, Part};
use rules::duration::Human;

use super::Sampled;
use crate::probes::host::content::{self, Comparison};
use crate::probes::host::context::Context;
use crate::probes::host::mounts::ensure_visible;
use crate::probes::host::notifier::Subscription;
use crate::probes::host::root::{Host, is_absent, is_in_this_boot, read_regular};
use crate::probes::host::sysfs::Sysfs;
use crate::probes::host::timeouts;
use crate::probes::outcome::{Fault, Outcome, Problem};

const MAX_MATCHES: usize = 4096;
const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

impl Sampled for File {
    fn sample<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Result<Sample, Problem>> {
        Box::pin(run(self.clone(), cx))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::hung(&self.path, limit)
    }
}

async fn run(file: File, cx: &mut Context) -> Result<Sample, Problem> {
    let mut watches = cx.shared.notifier.subscribe(&cx.wake);
    let (sample, watches) = cx.on_host(move |host| Ok((look(&file, host, &mut watches), watches))).await?;
    cx.watches = Some(watches);
    Ok(sample)
}

/// The paths that match.
#[derive(Default)]
struct Found {
    qualified: Vec<PathBuf>,
    faults: Vec<Fault>,
    unknowns: Vec<Problem>,
}

fn look(file: &File, host: &Host, watches: &mut Subscription) -> Sample {
    let (mut found, mut counts) = (Found::default(), Vec::new());
    for path in expand(&file.path, host, watches, &mut found.unknowns) {
        match examine(file, host, &path, watches) {
            Ok(None) => {}
            Ok(Some(Comparison { fault, count })) => {
                counts.extend(count);
                found.qualified.extend(fault.is_none().then_some(path));
                found.faults.extend(fault);
            }
            Err(problem) => found.unknowns.push(problem),
        }
    }
    Sample { counts, ..judge(file, host, found).into() }
}

fn judge(file: &File, host: &Host, Found { qualified, faults, unknowns }: Found) -> Outcome {
    let present =
        |path: &PathBuf| Fault::new("Present", path.display(), format!("exists{}", qualities(file)));
    if file.absent {
        Fault::failure(&Vec::from_iter(qualified.iter().map(present))).map_or(Ok(()), Err)?;
    }
    let (path, needed, qualified) = (&file.path, file.needed(), qualified.len());
    let found = qualified + faults.len();
    let too_few = format!("{path} matches {found} of the {needed} paths needed");
    let problem = match (Fault::failure(&faults), unknowns.into_iter().next()) {
        (_, Some(unknown)) if file.absent => return Err(unknown),
        _ if file.absent => {
            ensure_visible(host, &fixed_part(path))?;
            return Ok(format!("there is no {path}{}", qualities(file)));
        }
        (Some(failure), _) if file.all => failure,
        (_, Some(unknown)) if file.all || qualified < needed => return Err(unknown),
        _ if qualified >= needed => return Ok(describe(file, qualified)),
        (Some(failure), _) if found >= needed => failure,
        (Some(failure), _) => Problem::fail("TooFew", format!("{too_few}; {}", failure.message)),
        _ if found > 0 => Problem::fail("TooFew", too_few),
        _ if file.optional => {
            if fixed_part(path).starts_with("/sys") {
                Sysfs::of(host)?;
            }
            ensure_visible(host, &fixed_part(path))?;
            return Ok(format!("there is no {path}"));
        }
        _ if path.has_wildcard() => Problem::fail("NotFound", format!("nothing matches {path}")),
        _ => Problem::fail("NotFound", format!("{path} does not exist")),
    };
    ensure_visible(host, &fixed_part(path))?;
    Err(problem)
}

/// `None` if `path` does not exist.
fn examine(
    file: &File,
    host: &Host,
    path: &Path,
    watches: &mut Subscription,
) -> Result<Option<Comparison>, Problem> {
    let unreadable = |error| host.unreadable(path, &error);
    let resolved = match host.resolve_noting(path, &mut |folder, name| watches.entry(folder, name)) {
        Ok(resolved) => resolved,
        Err(error) if is_absent(&error) => return Ok(None),
        Err(error) => return Err(unreadable(error)),
    };
    let local = host.local(&resolved);
    if (file.this_boot || file.content.is_some()) && local.is_file() {
        watches.writes(&local, |_| true);
    }
    if file.this_boot && !written_this_boot(&local).map_err(unreadable)? {
        let fault = Fault::new("Stale", path.display(), "was last written before this boot");
        return Ok(Some(Comparison { fault: Some(fault), count: None }));
    }
    let Some(expected) = &file.content else { return Ok(Some(Comparison::default())) };
    let text = read_regular(&local, content::LIMIT + 1).map_err(unreadable)?;
    // What the kernel shows to every user is no secret.
    let is_public = ["/sys", "/proc/sys"].iter().any(|folder| resolved.starts_with(folder))
        && fs::metadata(&local).is_ok_and(|metadata| metadata.mode() & 0o004 != 0);
    content::compare(expected, &path.display(), &text, is_public).map(Some)
}

fn describe(file: &File, qualified: usize) -> String {
    let path = &file.path;
    let found = match qualified {
        _ if !path.has_wildcard() => format!("{path} exists"),
        1 => format!("{path} matches 1 path"),
        _ => format!("{path} matches {qualified} paths"),
    };
    found + &qualities(file)
}

fn qualities(file: &File) -> String {
    let content = if file.content.is_some() { " with the expected content" } else { "" };
    format!("{content}{}", if file.this_boot { ", written in this boot" } else { "" })
}

fn written_this_boot(path: &Path) -> io::Result<bool> {
    // Nothing in memory is older than the boot, even if the clock has been stepped since it was written.
    if rustix::fs::statfs(path)?.f_type == TMPFS_MAGIC {
        return Ok(true);
    }
    Ok(is_in_this_boot(fs::metadata(path)?.modified()?))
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

/// The path up to its first wildcard.
fn fixed_part(glob: &Glob) -> PathBuf {
    let names = glob.parts.iter().map_while(|part| match part {
        Part::Name(name) => Some(name.as_str()),
        Part::Wildcard(_) => None,
    });
    ["/"].into_iter().chain(names).collect()
}

/// The host paths to examine, in order. A folder that cannot be listed goes into `unknowns`.
fn expand(glob: &Glob, host: &Host, watches: &mut Subscription, unknowns: &mut Vec<Problem>) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::from("/")];
    for part in &glob.parts {
        match part {
            Part::Name(name) => paths.iter_mut().for_each(|path| path.push(name)),
            Part::Wildcard(pattern) => {
                for folder in std::mem::take(&mut paths) {
                    match list(host, &folder, pattern, watches, &mut paths) {
                        Err(error) if !is_absent(&error) => unknowns.push(host.unreadable(&folder, &error)),
                        _ => {}
                    }
                    if paths.len() > MAX_MATCHES {
                        let message = format!("{glob} matches more than {MAX_MATCHES} paths; narrow it");
                        unknowns.push(Problem::unknown("TooMany", message));
                        break;
                    }
                }
            }
        }
    }
    paths.sort();
    paths
}
