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
use crate::probes::host::root::{Host, read_regular};
use crate::probes::host::{tasks, timeouts};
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
    let own_pid = fs::read_link(proc.join("self")).unwrap_or_default();
    let mut hidden = tasks::processes(host).is_err();
    // Arguments cost more to read than a name, and can block on a process that is stuck.
    let searches = if process.name.is_some() {
        &[Search::ShortNames, Search::Arguments][..]
    } else {
        &[Search::Arguments]
    };
    for &search in searches {
        for folder in tasks::numbered(&proc) {
            let Some(pid) = folder.file_name().filter(|pid| *pid != own_pid) else { continue };
            match matches(process, &folder, search) {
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
        tasks::obscured()
    } else {
        Problem::fail("NotRunning", format!("no process {} runs", describe(process)))
    })
}

fn matches(process: &Process, folder: &Path, search: Search) -> io::Result<bool> {
    let arguments = || {
        let read = |task: &Path| read_regular(&task.join("cmdline"), MAX_COMMAND_LINE_BYTES);
        let mut bytes = read(folder)?;
        // Once the main thread has exited, only the others show the arguments.
        if bytes.is_empty()
            && let Some(thread) = tasks::live_task(folder).filter(|task| task != folder)
        {
            bytes = read(&thread)?;
        }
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
    Ok(tasks::live_task(folder).is_some())
}

fn describe(process: &Process) -> String {
    let name = process.name.iter().map(|name| format!("named {name}"));
    let line =
        process.command_line.iter().map(|Regex(pattern)| format!("matching {}", excerpt(pattern.as_str())));
    name.chain(line).collect::<Vec<_>>().join(" and ")
}
