//! Follows this boot's journal. Probes that ask for the same part of it share one reader.

use std::collections::BTreeMap;
use std::io::{self, BufReader, PipeReader, Read};
use std::process::Stdio;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::children::Children;
use super::journal_entry::{Entry, FIELDS};
use super::journalctl::Journalctl;
use super::lines::{Line, Listener, OWN_TAG};
use super::notifier::Notifier;
use super::root::Host;
use super::worker::{Task, Worker, lock};
use crate::probes::outcome::{Problem, cause, excerpt};

/// journald's own word that it has missed the kernel's messages, or dropped a unit's.
const MISSED: &str = "e9bf28e6e834481bb6f48f548ad13606";
const SUPPRESSED: &str = "a596d6fe7bfa4994828e72309e95d61e";
/// Lines that journald stored at one instant get the positions after it.
const POSITIONS_PER_MICROSECOND: u64 = 1024;
const RETRY: Duration = Duration::from_secs(5);
const PIPE_BYTES: usize = 1 << 20;
/// Less than journalctl needs to fill even a pipe that has kept its usual size.
const PAUSE_IN_THE_PAST: Duration = Duration::from_millis(1);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Kernel,
    Entries { unit: Option<String>, identifier: Option<String> },
}

impl Part {
    /// Alternatives, as journalctl's matches. Only journald can set a field that begins with `_`.
    fn matches(&self) -> Vec<Vec<String>> {
        let notice = |id: &str| vec!["_TRANSPORT=driver".into(), format!("MESSAGE_ID={id}")];
        let Self::Entries { unit, identifier } = self else {
            // What a program writes to /dev/kmsg cannot have this facility.
            return vec![vec!["_TRANSPORT=kernel".into(), "SYSLOG_FACILITY=0".into()], notice(MISSED)];
        };
        let mut all = match unit {
            Some(unit) => {
                vec![vec![format!("_SYSTEMD_UNIT={unit}")], vec!["_PID=1".into(), format!("UNIT={unit}")]]
            }
            None => vec![Vec::new()],
        };
        all.iter_mut()
            .for_each(|it| it.extend(identifier.iter().map(|tag| format!("SYSLOG_IDENTIFIER={tag}"))));
        all.push(notice(SUPPRESSED));
        all
    }

    fn is_concerned_by(&self, notice: &str) -> bool {
        match self {
            Self::Entries { unit: Some(unit), .. } => notice.ends_with(unit),
            _ => true,
        }
    }
}

type Listeners = Vec<Weak<dyn Listener>>;

#[derive(Default)]
pub struct Journals(Mutex<BTreeMap<Part, Weak<Mutex<Feed>>>>);

/// It ends with the last probe that holds it.
#[derive(Default)]
pub struct Feed {
    listeners: Listeners,
    _reader: Option<Task>,
}

impl Journals {
    /// A new listener needs the whole boot, so the reading starts over. The others have heard those lines.
    pub fn follow(
        &self,
        host: &Host,
        children: &Arc<Children>,
        notifier: &Arc<Notifier>,
        part: Part,
        listener: Weak<dyn Listener>,
    ) -> Arc<Mutex<Feed>> {
        let mut feeds = lock(&self.0);
        feeds.retain(|_, feed| feed.strong_count() > 0);
        let shared = feeds.get(&part).and_then(Weak::upgrade).unwrap_or_default();
        feeds.insert(part.clone(), Arc::downgrade(&shared));
        let mut listeners = std::mem::take(&mut lock(&shared).listeners);
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(listener);
        let audience = Audience { part, listeners: listeners.clone(), cursor: None, position: 0 };
        let reader = Reader {
            host: host.clone(),
            children: children.clone(),
            notifier: notifier.clone(),
            worker: Worker::default(),
            audience,
        };
        *lock(&shared) = Feed { listeners, _reader: Some(Task::spawn(reader.run())) };
        shared
    }
}

struct Reader {
    host: Host,
    children: Arc<Children>,
    notifier: Arc<Notifier>,
    worker: Worker,
    audience: Audience,
}

#[derive(Clone)]
struct Audience {
    part: Part,
    listeners: Listeners,
    /// Of the last entry.
    cursor: Option<String>,
    position: u64,
}

impl Reader {
    async fn run(mut self) {
        loop {
            let next_attempt = Instant::now() + RETRY;
            // One that had been working is started again before anyone is told.
            if let Err(problem) = self.attempt().await
                && Instant::now() < next_attempt
            {
                self.audience.each(|listener| listener.reach_end(Err(problem.clone())));
            }
            sleep_until(next_attempt).await;
        }
    }

    /// Only the end of a run without `--follow` tells that the past has been read. `Ok` if the journal has moved.
    async fn attempt(&mut self) -> Result<(), Problem> {
        let (host, moved) = (self.host.clone(), Arc::<Notify>::default());
        let mut watches = self.notifier.subscribe(&moved);
        let find = move || Ok((Journalctl::find(&host, &mut watches)?, watches));
        let (journalctl, _watches) = self.worker.run(find).await?;
        let any_entry = ["--system".into(), "--lines=1".into(), journalctl.boot_match.clone()];
        let shown =
            self.call(&journalctl, &any_entry, |mut output| io::copy(&mut output, &mut io::sink())).await?;
        if !matches!(shown, (Ok(1..), _)) {
            let why = shown.1.err().map_or("it has nothing from this boot".into(), |it| it.message);
            return Err(Problem::unknown(
                "NoJournal",
                format!("cannot read the journal; {} ({why})", journalctl.cure),
            ));
        }
        if self.audience.part == Part::Kernel && !journalctl.has_kernel_log {
            let message = "journald does not read the kernel's log; set ReadKMsg=yes, or give `from` the path of a file";
            return Err(Problem::unknown("NoKernelLog", message));
        }
        self.read(&journalctl, None).await?;
        self.audience.each(|listener| listener.reach_end(Ok(())));
        tokio::select! {
            ended = self.read(&journalctl, Some("--follow")) => ended.and(Err(failed("it ended"))),
            () = moved.notified() => Ok(()),
        }
    }

    async fn read(&mut self, journalctl: &Journalctl, flag: Option<&str>) -> Result<(), Problem> {
        let mut arguments: Vec<String> =
            [FIELDS, "--no-tail"].into_iter().chain(flag).map(Into::into).collect();
        // With matches, `--after-cursor` skips an entry too many in some versions.
        arguments.extend(self.audience.cursor.iter().map(|cursor| format!("--cursor={cursor}")));
        let mut alternatives = self.audience.part.matches();
        alternatives.iter_mut().for_each(|matches| matches.push(journalctl.boot_match.clone()));
        arguments.extend(alternatives.join(&"+".to_owned()));
        let mut audience = self.audience.clone();
        let is_past = flag.is_none();
        let pump = move |pipe| {
            (if is_past { audience.take_all(Batched::new(pipe)) } else { audience.take_all(pipe) }, audience)
        };
        let ((pumped, audience), exit) = self.call(journalctl, &arguments, pump).await?;
        self.audience = audience;
        exit.and(pumped.map_err(|error| failed(&cause(&error))))
    }

    /// What `read` made of the output, and how the program ended.
    async fn call<T: Send + 'static>(
        &mut self,
        journalctl: &Journalctl,
        arguments: &[String],
        read: impl FnOnce(PipeReader) -> T + Send + 'static,
    ) -> Result<(T, Result<(), Problem>), Problem> {
        let start = || {
            let ((output, stdout), (errors, stderr)) = (io::pipe()?, io::pipe()?);
            // Nobody reads its complaints until it ends, so they must not hold it up.
            rustix::io::ioctl_fionbio(&stderr, true)?;
            let mut command = journalctl.command();
            command.args(arguments).stdin(Stdio::null()).stdout(stdout).stderr(stderr);
            io::Result::Ok((self.children.spawn(command, None)?, output, errors))
        };
        let (mut child, output, errors) = start().map_err(|error| failed(&cause(&error)))?;
        let drain = move || {
            let (result, mut complaint) = (read(output), Vec::new());
            let _none = errors.take(1024).read_to_end(&mut complaint);
            Ok((result, complaint))
        };
        let (result, complaint) = self.worker.run(drain).await?;
        let succeeded = child.exit.status().await.is_some_and(|status| status.exit_status() == Some(0));
        Ok((
            result,
            succeeded.then_some(()).ok_or_else(|| failed(&excerpt(&String::from_utf8_lossy(&complaint)))),
        ))
    }
}

/// journalctl writes a few entries at a time, and waking a reader for each write would slow both down.
struct Batched(PipeReader);

impl Batched {
    /// A larger pipe is only a help. It counts against a limit that the host shares, so `--follow` gets none.
    fn new(pipe: PipeReader) -> Self {
        let _refused = rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES);
        Self(pipe)
    }
}

impl Read for Batched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        if count < buffer.len() {
            std::thread::sleep(PAUSE_IN_THE_PAST);
        }
        Ok(count)
    }
}

fn failed(why: &str) -> Problem {
    Problem::unknown("NoJournal", format!("journalctl failed: {why}"))
}

impl Audience {
    fn each(&self, tell: impl Fn(&dyn Listener)) {
        self.listeners.iter().filter_map(Weak::upgrade).for_each(|listener| tell(&*listener));
    }

    fn take_all(&mut self, output: impl Read) -> io::Result<()> {
        let mut output = BufReader::new(output);
        while let Some(entry) = Entry::read(&mut output)? {
            let is_cut = entry.is_cut;
            if self.take(entry).is_none() || is_cut {
                self.each(|listener| listener.lose(1, "an entry was damaged, or larger than 1Mi"));
            }
        }
        Ok(())
    }

    /// `None` if it is no entry.
    fn take(&mut self, entry: Entry) -> Option<()> {
        let (micros, mut message) = (entry.micros?, entry.message);
        let last_cursor = self.cursor.replace(entry.cursor);
        if last_cursor == self.cursor
            || entry.is_in_a_pods_cgroup
            || entry.is_in_a_container
            || entry.identifier == OWN_TAG
        {
            return Some(());
        }
        if entry.is_journalds_own && [MISSED, SUPPRESSED].contains(&entry.message_id.as_str()) {
            let notice = &*String::from_utf8_lossy(&message);
            let count = notice.split(' ').find_map(|word| word.parse().ok()).unwrap_or(1);
            if self.part.is_concerned_by(notice) {
                self.each(|listener| listener.lose(count, &format!("journald says {}", excerpt(notice))));
            }
            return Some(());
        }
        if self.part == Part::Kernel {
            // The kernel quotes names that a pod has chosen, and a line break in one must start no line.
            message.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
        }
        for text in message.split(|byte| *byte == b'\n') {
            self.position = (self.position + 1).max(micros.saturating_mul(POSITIONS_PER_MICROSECOND));
            let line = Line { position: self.position, time: Duration::from_micros(micros), text };
            self.each(|listener| listener.hear(&line));
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Notes(Mutex<Vec<String>>);

    impl Listener for Notes {
        fn hear(&self, line: &Line) {
            lock(&self.0).push(format!("heard {}", line.text.escape_ascii()));
        }

        fn lose(&self, count: u64, _why: &str) {
            lock(&self.0).push(format!("lost {count}"));
        }

        fn reach_end(&self, _reading: Result<(), Problem>) {}
    }

    fn notes_on(part: Part, entries: &[String]) -> Vec<String> {
        let notes = Arc::<Notes>::default();
        let listeners: Listeners = vec![Arc::<Notes>::downgrade(&notes)];
        let entry = |(at, fields)| format!("__CURSOR={at}\n__MONOTONIC_TIMESTAMP={at}\n{fields}\n\n");
        let output: String = entries.iter().enumerate().map(entry).collect();
        Audience { part, listeners, cursor: None, position: 0 }.take_all(output.as_bytes()).unwrap();
        lock(&notes.0).clone()
    }

    fn notice(transport: &str, id: &str, message: &str) -> String {
        format!("_TRANSPORT={transport}\nMESSAGE_ID={id}\nMESSAGE={message}")
    }

    #[test]
    fn only_journalds_word_on_this_unit_counts_as_lost_lines() {
        let part = Part::Entries { unit: Some("kubelet.service".into()), identifier: None };
        let entries = [
            notice("driver", SUPPRESSED, "Suppressed 7 messages from kubelet.service"),
            notice("driver", SUPPRESSED, "Suppressed 8 messages from cron.service"),
            notice("journal", SUPPRESSED, "9 from kubelet.service"),
        ];
        assert_eq!(notes_on(part, &entries), ["lost 7", "heard 9 from kubelet.service"]);
    }

    #[test]
    fn reading_goes_on_after_the_kernels_lines_were_missed() {
        let entries = [notice("driver", MISSED, "Missed 12 kernel messages"), "MESSAGE=next".into()];
        assert_eq!(notes_on(Part::Kernel, &entries), ["lost 12", "heard next"]);
    }
}
