//! Follows the probe files as they change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use probe_config::{LoadError, Loaded, ProbeFiles, Text};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::folder::{files, is_probe_file, read_all};
use crate::probes::host::notifier::{Notifier, Subscription};
use crate::probes::host::root::Host;
use crate::probes::host::worker::{Task, Worker};

/// A half-saved file would delete conditions, so the files must have been left alone for this long.
const QUIET_PERIOD: Duration = Duration::from_millis(500);
/// A read that takes this long is worth a warning.
const SLOW: Duration = Duration::from_secs(10);
/// How often to look when inotify cannot be had.
const POLL: Duration = Duration::from_millis(1500);

pub struct Reloader {
    wake: Arc<Notify>,
    changes: mpsc::Receiver<Loaded>,
    _task: Task,
}

impl Reloader {
    /// Loads the probes, and starts to follow them.
    pub fn start(paths: &[PathBuf], notifier: &Arc<Notifier>) -> (Loaded, Self) {
        let source = Source { paths: paths.into(), notifier: notifier.clone(), wake: Arc::default() };
        let (first, mut files) = (source.read(), ProbeFiles::default());
        let loaded = files.load(&first.texts);
        let (report, changes) = mpsc::channel(1);
        let wake = source.wake.clone();
        (loaded, Self { wake, changes, _task: Task::spawn(source.follow(first, files, report)) })
    }

    /// Reads again although nothing was seen to change, as nothing is on a network file system.
    pub fn read_again(&self) {
        self.wake.notify_one();
    }

    /// The next state of the files that differs from the last. Cancel-safe.
    pub async fn next(&mut self) -> Option<Loaded> {
        self.changes.recv().await
    }
}

#[derive(Clone)]
struct Source {
    paths: Arc<[PathBuf]>,
    notifier: Arc<Notifier>,
    wake: Arc<Notify>,
}

struct Snapshot {
    texts: Arc<[Result<Text, LoadError>]>,
    watches: Subscription,
}

impl Source {
    fn read(&self) -> Snapshot {
        let mut watches = self.notifier.subscribe(&self.wake);
        // Watching each step of each path catches a folder that comes later and a ConfigMap's swapped link.
        let own_tree = Host::new("/".into());
        let files = self.paths.iter().flat_map(|path| files(path).unwrap_or_default());
        for path in self.paths.iter().cloned().chain(files) {
            let Ok(path) = std::path::absolute(path) else { continue };
            if let Ok(found) = own_tree.resolve_noting(&path, &mut |folder, name| watches.entry(folder, name))
            {
                watches.entries(&found, is_probe_file);
                watches.writes(&found, is_probe_file);
            }
        }
        Snapshot { texts: read_all(&self.paths, |_| true).collect(), watches }
    }

    async fn follow(self, mut current: Snapshot, mut files: ProbeFiles, report: mpsc::Sender<Loaded>) {
        let mut worker = Worker::default();
        let mut settled = true;
        let mut reported = current.texts.clone();
        loop {
            let wait = match (settled, current.watches.is_complete()) {
                (false, _) => QUIET_PERIOD,
                (true, false) => POLL,
                (true, true) => Duration::MAX,
            };
            let mut changed = timeout(wait, self.wake.notified()).await.is_ok();
            if changed && !settled {
                continue;
            }
            let source = self.clone();
            let next = read_in_background(&mut worker, SLOW, move || source.read()).await;
            // Comparing two snapshots also shows a change for which no event came.
            changed |= next.texts != current.texts || self.wake.notified().now_or_never().is_some();
            (current, settled) = (next, !changed);
            if settled && current.texts != reported {
                reported = current.texts.clone();
                let texts = reported.clone();
                let load = move || {
                    let mut files = files;
                    (files.load(&texts), files)
                };
                let loaded;
                (loaded, files) = read_in_background(&mut worker, SLOW, load).await;
                let _agent_is_stopping = report.send(loaded).await;
            }
        }
    }
}

/// Waits for as long as it takes, but not in silence: meanwhile no edit of the files has any effect.
async fn read_in_background<T: Send + 'static>(
    worker: &mut Worker,
    slow: Duration,
    read: impl FnOnce() -> T + Clone + Send + Sync + 'static,
) -> T {
    let mut attempts = std::pin::pin!(async {
        loop {
            let read = read.clone();
            match worker.run(move || Ok(read())).await {
                Ok(snapshot) => return snapshot,
                Err(_no_thread) => sleep(QUIET_PERIOD).await,
            }
        }
    });
    if let Ok(snapshot) = timeout(slow, &mut attempts).await {
        return snapshot;
    }
    warn!(
        "cannot read the probe files, so keeping the last ones; is their file system hung, or the agent out of threads?"
    );
    let snapshot = attempts.await;
    info!("can read the probe files again");
    snapshot
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_read_that_hangs_is_reported_and_still_waited_for() {
        let log = Arc::new(tempfile::NamedTempFile::new().unwrap());
        let _logging = tracing::subscriber::set_default(
            tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish(),
        );
        let said = move |words| std::fs::read_to_string(log.path()).unwrap().contains(words);
        let seen = said.clone();
        let hang_until_reported = move || {
            while !seen("cannot read the probe files") {
                std::thread::sleep(Duration::from_millis(5));
            }
        };
        let mut worker = Worker::default();
        let read = read_in_background(&mut worker, Duration::from_millis(10), hang_until_reported);
        timeout(Duration::from_secs(30), read).await.expect("the hang was not reported");
        assert!(said("can read the probe files again"));
    }
}
