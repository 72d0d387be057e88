//! A real journald of a test's own. To a program in its sandbox, it is the host's.

use std::io::{BufWriter, Write};
use std::ops::{Deref, DerefMut};
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::{PATIENCE, Process, Sandbox, eventually, eventually_within};

const PROGRAMS: [&str; 2] = ["/usr/lib/systemd/systemd-journald", "/lib/systemd/systemd-journald"];
/// It neither reads nor writes the machine's kernel log, but looks as if it read an empty one.
const SET_UP: &str = r#"
    mkdir run; mount --bind /dev/null /dev/kmsg; mount -t tmpfs tmpfs /var/log; mount --bind run /run
    mkdir -p /run/systemd/journal /run/systemd/journald.conf.d; touch /run/systemd/journal/kernel-seqnum
    printf '[Journal]\nReadKMsg=no\nAudit=\nStorage=auto\nRuntimeMaxUse=2G\nRateLimitBurst=0\n' \
        >/run/systemd/journald.conf.d/test.conf"#;

pub struct Journald(Sandbox);

impl Deref for Journald {
    type Target = Sandbox;
    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl DerefMut for Journald {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.0
    }
}

fn program() -> &'static str {
    PROGRAMS.into_iter().find(|path| Path::new(path).exists()).expect("this needs systemd-journald")
}

impl Journald {
    /// It stores its entries under /run until there is a /var/log/journal to flush them to.
    pub async fn start() -> Self {
        let journald = Self(Sandbox::start(&["--net"], SET_UP, program()).await);
        journald.write_to("", ["started".into()]).await;
        journald
    }

    /// The journald of a namespace, as systemd starts it for a unit with `LogNamespace=`.
    pub fn start_namespace(&self, name: &str) -> Process {
        let script =
            format!("mkdir -p /var/log/journal /run/systemd/journal.{name}; exec {} {name}", program());
        Process::spawn("journald", self.sh(&script).into_command()).unwrap()
    }

    /// Returns once the last line has been stored. Their tag is `test`.
    pub async fn write(&self, lines: impl IntoIterator<Item = String>) {
        self.write_to("", lines).await;
    }

    pub async fn write_to(&self, namespace: &str, lines: impl IntoIterator<Item = String>) {
        let socket = self.at(format!("run/systemd/journal.{namespace}").trim_end_matches('.')).join("stdout");
        let stream =
            eventually("journald's socket", async || UnixStream::connect(&socket), Result::is_ok).await;
        let (mut stream, mut last) = (BufWriter::new(stream.unwrap()), String::new());
        // The tag, the unit, the priority, and four switches.
        stream.write_all(b"test\n\n6\n0\n0\n0\n0\n").unwrap();
        for line in lines {
            writeln!(stream, "{line}").unwrap();
            last = line;
        }
        stream.flush().unwrap();
        // A test may have put something else in the place of journalctl.
        let show = "$(command -v /run/journalctl || echo journalctl) --namespace='*' -n1 -ocat -ttest";
        let look = async || self.sh(show).await.stdout;
        eventually_within(PATIENCE * 5, "the last line", look, |stored| stored.trim() == last).await;
    }
}
