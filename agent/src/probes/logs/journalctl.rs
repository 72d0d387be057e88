//! Runs the host's own journalctl, which alone is sure to know the format of the host's journal.

use std::ffi::OsString;
use std::fs;
use std::io::{self, PipeReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::probes::host::children::Child;
use crate::probes::host::context::Shared;
use crate::probes::host::launcher;
use crate::probes::host::notifier::Subscription;
use crate::probes::host::root::Host;
use crate::probes::host::worker::Worker;
use crate::probes::outcome::{Problem, cause, excerpt};

const PROGRAMS: [&str; 3] =
    ["/usr/bin/journalctl", "/bin/journalctl", "/run/current-system/sw/bin/journalctl"];
const LOADERS: [&str; 2] = ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1"];
const FOLDERS: [&str; 2] = ["/var/log/journal", "/run/log/journal"];
/// journald makes it when it starts to read the kernel's log.
const KERNEL_SEQUENCE: &str = "/run/systemd/journal/kernel-seqnum";

pub struct Journalctl {
    root: PathBuf,
    command: Vec<OsString>,
    /// The journal that plain journalctl shows, and then one for each folder of a namespace.
    pub journals: Vec<Journal>,
    pub boot_match: String,
    pub has_kernel_log: bool,
    /// What to do if it shows nothing.
    pub cure: String,
}

/// What one journald has written. Each has a journalctl of its own, which would otherwise skip the entries that one
/// of them announces late.
#[derive(Clone)]
pub struct Journal {
    /// Empty for the usual one.
    pub namespace: String,
    /// Where this process finds its files.
    pub folders: Vec<PathBuf>,
    /// What makes journalctl show it.
    flags: Vec<OsString>,
}

impl Journal {
    /// Tells it from the others, however its folders change.
    pub fn key(&self) -> Option<PathBuf> {
        self.folders.first().filter(|_| !self.namespace.is_empty()).cloned()
    }
}

impl Journalctl {
    /// Blocks. A running journalctl does not notice a folder that is made later, so `watches` must.
    pub fn find(host: &Host, watches: &mut Subscription) -> Result<Self, Problem> {
        let missing = |what: &str| {
            let message =
                format!("the host has no {what}; to read a log without it, give `from` the path of a file");
            Problem::unknown("NoJournal", message)
        };
        let first = |paths: &[&str]| paths.iter().find_map(|path| host.resolve(path.as_ref()).ok());
        let program = first(&PROGRAMS).ok_or_else(|| missing("journalctl"))?;
        let is_root = rustix::process::geteuid().is_root();
        let enters_root = is_root || !host.is_mounted();
        let (root, command) = if enters_root {
            (host.root().into(), vec![program.into()])
        } else {
            // Entering the host's root would take root. The host's loader can run the program from out here.
            let loader = first(&LOADERS).ok_or_else(|| host.denied("run journalctl in the host's root"))?;
            let (loader, program) = (host.local(&loader).into(), host.local(&program).into());
            ("/".into(), vec![loader, "--library-path".into(), libraries(host), program])
        };
        let boot_id = Path::new("/proc/sys/kernel/random/boot_id");
        let id = host.read(boot_id, 64).map_err(|error| host.unreadable(boot_id, &error))?;
        let group =
            first(&FOLDERS).and_then(|folder| fs::metadata(host.local(&folder)).ok()).map(|it| it.gid());
        let cure = match group.filter(|_| !is_root) {
            Some(group) if host.is_mounted() => {
                format!("add the journal's group, {group}, to the chart value agent.logGroups")
            }
            Some(_) => "run the agent as root, or in the group systemd-journal".into(),
            None => "is systemd-journald running, with another Storage= than none?".into(),
        };
        Ok(Self {
            root,
            command,
            journals: journals(host, enters_root, watches),
            boot_match: format!("_BOOT_ID={}", String::from_utf8_lossy(&id).trim().replace('-', "")),
            has_kernel_log: host.resolve(KERNEL_SEQUENCE.as_ref()).is_ok(),
            cure,
        })
    }

    fn command(&self, journal: &Journal) -> Command {
        let mut command = launcher::unsupervised(&self.root);
        command.args(&self.command).args(&journal.flags).args([
            "--quiet",
            "--no-pager",
            "--all",
            "--output=export",
        ]);
        command
    }
}

/// A journal's folder is named for the machine's ID, with a dot and its namespace if it has one.
fn journals(host: &Host, enters_root: bool, watches: &mut Subscription) -> Vec<Journal> {
    let flag = |name: &str, path: &Path| OsString::from_iter([name.as_ref(), path.as_os_str()]);
    let root = (!enters_root).then(|| flag("--root=", host.root()));
    let mut journals =
        vec![Journal { namespace: String::new(), folders: Vec::new(), flags: Vec::from_iter(root) }];
    for parent in FOLDERS {
        let parent = host.resolve_noting(parent.as_ref(), &mut |folder, name| watches.entry(folder, name));
        let Ok(parent) = parent else { continue };
        watches.entries(&host.local(&parent), |_| true);
        for entry in fs::read_dir(host.local(&parent)).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let seen = if enters_root { parent.join(&name) } else { entry.path() };
            match name.split_once('.').unwrap_or((&name, "")) {
                (id, _) if id.len() != 32 || !entry.path().is_dir() => {}
                (_, "") => journals[0].folders.push(entry.path()),
                (_, namespace) => journals.push(Journal {
                    namespace: namespace.into(),
                    folders: vec![entry.path()],
                    // Without `--merge`, it follows only the latest boot that the folder has so far.
                    flags: vec![flag("--directory=", &seen), "--merge".into()],
                }),
            }
        }
    }
    journals
}

/// Where Debian and Red Hat keep libraries, and systemd its own.
fn libraries(host: &Host) -> OsString {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders =
        ["/usr", ""].map(|prefix| [&multiarch, "lib64", "lib"].map(|lib| format!("{prefix}/{lib}")));
    let folders = folders.into_iter().flatten().flat_map(|folder| [format!("{folder}/systemd"), folder]);
    let found = folders.filter_map(|folder| host.resolve(folder.as_ref()).ok());
    std::env::join_paths(found.map(|folder| host.local(&folder))).unwrap_or_default()
}

/// One run of journalctl. Dropping it ends that.
pub struct Run {
    pub child: Child,
    output: PipeReader,
    errors: PipeReader,
}

impl Run {
    pub fn start(
        shared: &Shared,
        journalctl: &Journalctl,
        journal: &Journal,
        arguments: &[String],
    ) -> Result<Self, Problem> {
        let start = || {
            let ((output, stdout), (errors, stderr)) = (io::pipe()?, io::pipe()?);
            // Nobody reads its complaints until it ends, so they must not hold it up.
            rustix::io::ioctl_fionbio(&stderr, true)?;
            let mut command = journalctl.command(journal);
            command.args(arguments).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
            io::Result::Ok(Self { child: shared.children.spawn(command, None)?, output, errors })
        };
        start().map_err(|error| failed(&cause(&error)))
    }

    /// What `read` made of the output, and how the program ended.
    pub async fn finish<T: Send + 'static>(
        self,
        worker: &mut Worker,
        read: impl FnOnce(PipeReader) -> T + Send + 'static,
    ) -> Result<(T, Result<(), Problem>), Problem> {
        let Self { mut child, output, errors } = self;
        let drain = move || {
            let (result, mut complaint) = (read(output), Vec::new());
            let _none = errors.take(1024).read_to_end(&mut complaint);
            Ok((result, complaint))
        };
        let (result, complaint) = worker.run(drain).await?;
        let why = match child.exit.status().await {
            Some(status) if status.exit_status() == Some(0) => return Ok((result, Ok(()))),
            _ if !complaint.is_empty() => excerpt(&String::from_utf8_lossy(&complaint)),
            _ => "it ended early, and did not say why".into(),
        };
        Ok((result, Err(failed(&why))))
    }
}

pub fn failed(why: &str) -> Problem {
    Problem::unknown("NoJournal", format!("journalctl failed: {why}"))
}
