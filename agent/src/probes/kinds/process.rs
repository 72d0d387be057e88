use std::io::ErrorKind;
use std::path::Path;
use std::{fs, io};

use futures_util::future::BoxFuture;
use probe_config::expected::Regex;
use probe_config::kinds::process::Process;
use probe_config::values::Name;
use rules::duration::Human;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::mounts::HIDDEN_PROC_ADVICE;
use crate::probes::host::root::{Host, read_regular};
use crate::probes::host::timeouts;
use crate::probes::outcome::{Outcome, Problem, excerpt};

/// The kernel keeps this much of a process's name.
const NAME_BYTES: usize = 15;
const MAX_COMMAND_LINE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
enum Search {
    ShortNames,
    /// Also finds a program that has renamed its main thread, as some runtimes do.
    Arguments,
}

impl Local for Process {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(cx.check_on_host(self, check))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("the kernel", limit)
    }
}

/// Reads procfs itself: sysinfo knows only the /proc of this process, which in a pod is not the host's.
fn check(process: &Process, host: &Host) -> Outcome {
    let proc = host.local(Path::new("/proc"));
    let obscured =
        || Problem::unknown("Obscured", format!("some processes are hidden; {HIDDEN_PROC_ADVICE}"));
    let own_pid = fs::read_link(proc.join("self")).unwrap_or_default();
    let mut hidden = !proc.join("1").exists();
    // Arguments cost more to read than a name, and can block on a process that is stuck.
    let searches = if process.name.is_some() {
        &[Search::ShortNames, Search::Arguments][..]
    } else {
        &[Search::Arguments]
    };
    for &search in searches {
        for entry in fs::read_dir(&proc).map_err(|_| obscured())? {
            let pid = entry.map_err(|_| obscured())?.file_name();
            if !pid.as_encoded_bytes().iter().all(u8::is_ascii_digit) || pid == own_pid {
                continue;
            }
            match matches(process, &proc.join(&pid), search) {
                Ok(true) => {
                    return Ok(format!("a process {} runs as PID {}", describe(process), pid.display()));
                }
                Ok(false) => {}
                // Anything else comes from a process that has just ended.
                Err(error) => hidden |= error.kind() == ErrorKind::PermissionDenied,
            }
        }
    }
    Err(if hidden {
        obscured()
    } else {
        Problem::fail("NotRunning", format!("no process {} runs", describe(process)))
    })
}

fn matches(process: &Process, folder: &Path, search: Search) -> io::Result<bool> {
    let arguments = || {
        let bytes = read_regular(&folder.join("cmdline"), MAX_COMMAND_LINE_BYTES)?;
        io::Result::Ok(String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned())
    };
    if let Some(Name(name)) = &process.name {
        let is_name = |word: &str| word.rsplit('/').next() == Some(name);
        let named = match search {
            Search::ShortNames => {
                let short = fs::read(folder.join("comm"))?;
                let short = short.strip_suffix(b"\n").unwrap_or(&short);
                let cut = short.len() == NAME_BYTES && name.as_bytes().starts_with(short);
                // The rest of a long name is in the arguments: the first, or for a script a later one.
                short == name.as_bytes() || cut && arguments()?.split(['\0', ' ']).any(is_name)
            }
            Search::Arguments => arguments()?.split('\0').next().is_some_and(is_name),
        };
        if !named {
            return Ok(false);
        }
    }
    if let Some(Regex(pattern)) = &process.command_line
        && !pattern.is_match(&arguments()?.replace('\0', " "))
    {
        return Ok(false);
    }
    // The state follows the name, which is in brackets and may itself hold any.
    let stat = fs::read(folder.join("stat"))?;
    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
    Ok(!matches!(after_name, [b' ', b'Z' | b'X', ..]))
}

fn describe(process: &Process) -> String {
    let name = process.name.iter().map(|name| format!("named {name}"));
    let line =
        process.command_line.iter().map(|Regex(pattern)| format!("matching {}", excerpt(pattern.as_str())));
    name.chain(line).collect::<Vec<_>>().join(" and ")
}
