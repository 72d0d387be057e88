//! Follows this boot's journal, in every namespace, and starts journalctl again whenever it ends or is stuck.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use agent_core::logs::{Found, Numbering, Progress, Reading};
use daemon::until_shared_tick;
use futures_util::future::try_join_all;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::journal_entry::{Entry, FIELDS};
use super::journal_health::{Follower, LONGEST_LAG, ask_journald, is_stopped};
use super::journal_stream::{Batched, Part, Pulse, Stream};
use super::journalctl::{Journal, Journalctl, Run, failed};
use super::{FIRST_RETRY, LONGEST_RETRY, Listener};
use crate::probes::host::clock::monotonic;
use crate::probes::host::context::Shared;
use crate::probes::host::worker::{Task, Worker, lock};
use crate::probes::outcome::{Problem, cause};

/// With the wait for the shared tick, journalctl and journald are looked at every ten seconds.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const SLOW_ANSWER: Duration = Duration::from_secs(1);

/// The probes for a reader that has yet to begin. `None` once it has.
type Waiting = Arc<Mutex<Option<Vec<Weak<Listener>>>>>;

/// Probes that start together, and want the same part of the journal, share a reader.
#[derive(Default)]
pub struct Journals(BTreeMap<Part, (Waiting, Weak<Task>)>);

impl Journals {
    pub fn follow(&mut self, shared: &Arc<Shared>, listener: Listener) -> (Arc<Listener>, Arc<Task>) {
        let (part, listener) = (Part::of(&listener.log), Arc::new(listener));
        self.0.retain(|_, (waiting, _)| lock(waiting).is_some());
        if let Some((waiting, task)) = self.0.get(&part)
            && let Some((listeners, task)) = lock(waiting).as_mut().zip(task.upgrade())
        {
            listeners.push(Arc::downgrade(&listener));
            return (listener, task);
        }
        let waiting: Waiting = Arc::new(Mutex::new(Some(vec![Arc::downgrade(&listener)])));
        let (shared, own_part, own_waiting) = (shared.clone(), part.clone(), waiting.clone());
        let task = Arc::new(Task::spawn(async move {
            let listeners = lock(&own_waiting).take().unwrap_or_default();
            let listeners = Listeners { all: listeners, read_through: 0 };
            Reader { shared, part: own_part, listeners, worker: Worker::default(), sources: BTreeMap::new() }
                .run()
                .await
        }));
        self.0.insert(part, (waiting, Arc::downgrade(&task)));
        (listener, task)
    }
}

struct Reader {
    shared: Arc<Shared>,
    part: Part,
    listeners: Listeners,
    worker: Worker,
    /// By [`Journal::key`].
    sources: BTreeMap<Option<PathBuf>, Source>,
}

struct Listeners {
    all: Vec<Weak<Listener>>,
    /// The position up to which every entry is known to have been read.
    read_through: u64,
}

/// One journal, as far as it has been read.
struct Source {
    journal: Journal,
    /// Only the worker's threads lock it.
    stream: Arc<Mutex<Stream>>,
    pulse: Arc<Pulse>,
    worker: Worker,
}

impl Reader {
    async fn run(mut self) {
        let mut retry = FIRST_RETRY;
        loop {
            let started = Instant::now();
            if let Err(problem) = self.attempt().await {
                self.listeners.tell(Progress::Failed(problem)).await;
            }
            retry = if started.elapsed() > LONGEST_LAG { FIRST_RETRY } else { retry };
            sleep(retry).await;
            retry = LONGEST_RETRY.min(retry * 2);
        }
    }

    /// Only the end of a run without `--follow` tells that the past has been read. `Ok` if a journal has moved.
    async fn attempt(&mut self) -> Result<(), Problem> {
        let (shared, moved) = (self.shared.clone(), Arc::<Notify>::default());
        let (host, mut watches) = (shared.host.clone(), shared.notifier.subscribe(&moved));
        let find = move || Ok((Journalctl::find(&host, &mut watches)?, watches));
        let (journalctl, _watches) = self.worker.run(find).await?;
        self.take_journals(&journalctl);
        let oldest = self.oldest_entry(&journalctl).await?;
        if self.part == Part::Kernel && !journalctl.has_kernel_log {
            let message = "journald does not read the kernel's log; set ReadKMsg=yes, or give `from` the path of a file";
            return Err(Problem::unknown("NoKernelLog", message));
        }
        self.listeners.check_for_gap(Numbering::position_at(oldest)).await;
        let (host, usual) = (shared.host.clone(), journalctl.journals[0].clone());
        self.listeners.wait_for(self.worker.run(move || ask_journald(&host, &usual))).await?;

        let has_several = self.sources.len() > 1;
        for source in self.sources.values_mut() {
            let run = source.start(&shared, &journalctl, &self.part, None).await?;
            unless_stopped(run.child.pid(), source.read(run, Some(has_several))).await?;
        }
        self.listeners.catch_up().await;

        let (mut readings, mut followers) = (Vec::new(), Vec::new());
        for source in self.sources.values_mut() {
            let run = source.start(&shared, &journalctl, &self.part, Some("--follow")).await?;
            let (journal, pulse) = (source.journal.clone(), source.pulse.clone());
            followers.push(Follower::new(journal, pulse, run.child.pid()));
            readings.push(async { source.read(run, None).await.and(Err::<(), _>(failed("it ended"))) });
        }
        tokio::select! {
            ended = try_join_all(readings) => ended.map(drop),
            stuck = supervise(followers, &shared, &mut self.worker, &mut self.listeners) => Err(stuck),
            () = moved.notified() => Ok(()),
        }
    }

    fn take_journals(&mut self, journalctl: &Journalctl) {
        let mut known = std::mem::take(&mut self.sources);
        // The kernel logs to no namespace.
        let wanted = if self.part == Part::Kernel { 1 } else { usize::MAX };
        for journal in journalctl.journals.iter().take(wanted).cloned() {
            let source = known.remove(&journal.key()).unwrap_or_else(|| {
                let pulse = Arc::<Pulse>::default();
                let stream =
                    Stream::new(self.part.clone(), &self.listeners.all, &self.shared.host, pulse.clone());
                Source {
                    journal: journal.clone(),
                    stream: Mutex::new(stream).into(),
                    pulse,
                    worker: Worker::default(),
                }
            });
            self.sources.insert(journal.key(), Source { journal, ..source });
        }
    }

    /// Its time. Without the right to read the system's entries, journalctl shows none and succeeds.
    async fn oldest_entry(&mut self, journalctl: &Journalctl) -> Result<u64, Problem> {
        let arguments = [FIELDS.into(), "--system".into(), journalctl.boot_match.clone()];
        let run = Run::start(&self.shared, journalctl, &journalctl.journals[0], &arguments)?;
        let first = |output| Entry::read(&mut BufReader::new(output)).ok()??.micros;
        match unless_stopped(run.child.pid(), run.finish(&mut self.worker, first)).await? {
            (Some(micros), _) => Ok(micros),
            (None, exit) => {
                let why = exit.err().map_or("it has nothing from this boot".into(), |it| it.message);
                Err(Problem::unknown(
                    "NoJournal",
                    format!("cannot read the journal; {} ({why})", journalctl.cure),
                ))
            }
        }
    }
}

impl Source {
    async fn start(
        &mut self,
        shared: &Shared,
        journalctl: &Journalctl,
        part: &Part,
        flag: Option<&str>,
    ) -> Result<Run, Problem> {
        let stream = self.stream.clone();
        let cursor =
            self.worker.run(move || Ok(lock(&stream).numbering.restart().map(str::to_owned))).await?;
        let mut arguments: Vec<String> =
            [FIELDS, "--no-tail"].into_iter().chain(flag).map(Into::into).collect();
        // With matches, `--after-cursor` skips an entry too many in some versions.
        arguments.extend(cursor.map(|cursor| format!("--cursor={cursor}")));
        let mut alternatives = part.matches();
        alternatives.iter_mut().for_each(|matches| matches.push(journalctl.boot_match.clone()));
        arguments.extend(alternatives.join(&"+".to_owned()));
        Run::start(shared, journalctl, &self.journal, &arguments)
    }

    /// `past` is given for a run without `--follow`, and says whether there are other journals too.
    async fn read(&mut self, run: Run, past: Option<bool>) -> Result<(), Problem> {
        let stream = self.stream.clone();
        let pump = move |pipe| {
            let mut stream = lock(&stream);
            stream.is_ahead = past == Some(true);
            if past.is_some() { stream.take_all(Batched::new(pipe)) } else { stream.take_all(pipe) }
        };
        let (pumped, exit) = run.finish(&mut self.worker, pump).await?;
        exit.and(pumped.map_err(|error| failed(&cause(&error))))
    }
}

/// For a run of journalctl that should end by itself, however long it takes.
async fn unless_stopped<T>(pid: i32, run: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
    let (mut run, mut worker) = (pin!(run), Worker::default());
    loop {
        if let Ok(ended) = timeout(LOOK_EVERY, &mut run).await {
            return ended;
        }
        if worker.run(move || Ok(is_stopped(pid))).await? {
            return Err(failed("it had stopped reading"));
        }
    }
}

/// Tells the probes, again and again, that a quiet journal hides nothing. Returns when a journalctl is stuck.
async fn supervise(
    mut followers: Vec<Follower>,
    shared: &Shared,
    worker: &mut Worker,
    listeners: &mut Listeners,
) -> Problem {
    loop {
        sleep(until_shared_tick() + LOOK_EVERY).await;
        let host = shared.host.clone();
        let mut looked_at = followers.clone();
        let look = move || {
            let worst = looked_at
                .iter_mut()
                .map(|follower| follower.look(&host))
                .find(|it| *it != Progress::CaughtUp);
            Ok((worst.unwrap_or(Progress::CaughtUp), looked_at))
        };
        let (progress, after) = match listeners.wait_for(worker.run(look)).await {
            Ok(looked) => looked,
            Err(no_thread) => (Progress::Waiting(no_thread), followers),
        };
        followers = after;
        match progress {
            Progress::Failed(stuck) => return stuck,
            Progress::CaughtUp => listeners.catch_up().await,
            other => listeners.tell(other).await,
        }
    }
}

impl Listeners {
    async fn tell(&self, progress: Progress) {
        for listener in self.all.iter().filter_map(Weak::upgrade) {
            let position = if progress == Progress::CaughtUp { self.read_through } else { 0 };
            listener
                .tell(Reading { found: Vec::new(), position, files: None, progress: progress.clone() })
                .await;
        }
    }

    async fn catch_up(&mut self) {
        let time = monotonic().saturating_sub(LONGEST_LAG);
        self.read_through = self.read_through.max(Numbering::position_at(time.as_micros() as u64));
        self.tell(Progress::CaughtUp).await;
    }

    /// Tells those who had read up to before the `oldest` entry that is left.
    async fn check_for_gap(&mut self, oldest: u64) {
        for listener in self.all.iter().filter_map(Weak::upgrade) {
            if (1..oldest).contains(&self.read_through.max(listener.resume.position)) {
                let why = "the journal has been rotated away, and may have had unread lines".into();
                let found = vec![Found::Lost { count: 1, why }];
                listener.tell(Reading { found, position: 0, files: None, progress: Progress::Behind }).await;
            }
        }
        self.read_through = self.read_through.max(oldest);
    }

    /// Waits for as long as it takes, but says what for. Another connection would only fill journald's queue.
    async fn wait_for<T>(&self, answer: impl Future<Output = T>) -> T {
        let mut answer = pin!(answer);
        if let Ok(answer) = timeout(SLOW_ANSWER, &mut answer).await {
            return answer;
        }
        let message = "systemd-journald does not answer; is it stopped, or its file system hung?";
        self.tell(Progress::Waiting(Problem::unknown("NoJournal", message))).await;
        answer.await
    }
}
