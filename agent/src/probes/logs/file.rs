//! Shows the core's [`Tail`] a log's folder whenever something in it changes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_core::logs::{Contents, Listed, Place, Progress, Reading, Tail, is_rotation_of};
use daemon::until_shared_tick;
use jiff::Timestamp;
use rustix::fs::statfs;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{FIRST_RETRY, LONGEST_RETRY, Listener};
use crate::probes::host::clock;
use crate::probes::host::context::Shared;
use crate::probes::host::handle::Handle;
use crate::probes::host::mounts::path_problem;
use crate::probes::host::notifier::Subscription;
use crate::probes::host::root::{Host, is_absent};
use crate::probes::host::worker::{Task, Worker, lock};
use crate::probes::outcome::Problem;

/// So that a busy log is read in batches.
const PAUSE: Duration = Duration::from_millis(4);
/// Of a log's rotated files, only the latest are looked at.
const ROTATED_FILES: usize = 8;
/// tmpfs and ramfs. Their files are from this boot, whether or not they say when they were made.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

pub fn follow(shared: Arc<Shared>, path: PathBuf, listener: Listener) -> Task {
    Task::spawn(async move {
        let tail =
            listener.scanner(&shared.host).map(|it| Tail::new(&listener.log, it, listener.resume.clone()));
        // The probe was refused at loading if its patterns do not compile.
        let Ok(tail) = tail else { return };
        let reader =
            Arc::new(Mutex::new(Reader { host: shared.host.clone(), path, tail, held: Held::default() }));
        let (mut worker, wake, mut _watches) = (Worker::default(), Arc::<Notify>::default(), None);
        let mut retry = FIRST_RETRY;
        loop {
            let (mut watches, reader) = (shared.notifier.subscribe(&wake), reader.clone());
            let read = move || Ok((lock(&reader).read(&mut watches), watches));
            let Ok((reading, watches)) = worker.run(read).await else {
                sleep(LONGEST_RETRY).await;
                continue;
            };
            _watches = Some(watches);
            // Network file systems send no events, and the core wants to hear that the reader still works.
            let pause = match reading.progress {
                Progress::Behind => None,
                Progress::Failed(_) | Progress::Absent(_) => Some(retry),
                Progress::CaughtUp | Progress::Waiting(_) => Some(until_shared_tick()),
            };
            let has_failed = matches!(reading.progress, Progress::Failed(_) | Progress::Absent(_));
            retry = if has_failed { LONGEST_RETRY.min(retry * 2) } else { FIRST_RETRY };
            listener.tell(reading).await;
            if let Some(pause) = pause {
                sleep(PAUSE).await;
                let _either_way = timeout(pause, wake.notified()).await;
            }
        }
    })
}

struct Reader {
    host: Host,
    path: PathBuf,
    tail: Tail,
    held: Held,
}

/// By inode.
#[derive(Default)]
struct Held(BTreeMap<u64, Handle>);

impl Contents for Held {
    fn read(&self, inode: u64, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        match self.0.get(&inode) {
            Some(_) if length == 0 => Ok(Vec::new()),
            Some(handle) => handle.read(offset, length),
            None => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

/// Letting go of a deleted file frees its blocks, which is no work for the loop's thread.
impl Drop for Held {
    fn drop(&mut self) {
        let handles = std::mem::take(&mut self.0);
        let _dropped_here_instead = std::thread::Builder::new().spawn(move || drop(handles));
    }
}

impl Reader {
    fn read(&mut self, watches: &mut Subscription) -> Reading {
        let progress =
            self.read_batch(watches).unwrap_or_else(|error| Progress::Failed(self.problem(&error)));
        self.held.0.retain(|inode, _| self.tail.follows(*inode));
        self.tail.report(progress)
    }

    /// A log that is not there proves no fault.
    fn problem(&self, error: &io::Error) -> Problem {
        Problem { certain: false, ..path_problem(&self.host, &self.path, error) }
    }

    fn read_batch(&mut self, watches: &mut Subscription) -> io::Result<Progress> {
        let mut resolve = |path: &Path| {
            let found = self.host.resolve_noting(path, &mut |folder, name| watches.entry(folder, name));
            found.map(|found| self.host.local(&found))
        };
        let found = resolve(&self.path);
        let beside = found.as_ref().ok().cloned();
        let beside = beside.or_else(|| Some(resolve(self.path.parent()?).ok()?.join(self.path.file_name()?)));
        let mut listed = Vec::new();
        // The log first: a copy that is made meanwhile must not look shorter than it.
        let missing = match found.and_then(|local| Handle::of(&local)) {
            Ok((handle, metadata)) => {
                listed.push(describe(&handle, Place::AtPath, watches)?);
                self.held.0.insert(metadata.ino(), handle);
                None
            }
            Err(error) if is_absent(&error) => Some(error),
            Err(error) => return Err(error),
        };
        self.held.0.extend(beside.as_deref().map(rotated_files).unwrap_or_default());
        let at_path = listed.first().map(|file| file.inode);
        let others = self.held.0.iter().filter(|(inode, _)| Some(**inode) != at_path);
        // Leaving out one that cannot be read reports its lines as lost.
        listed.extend(others.filter_map(|(_, handle)| describe(handle, Place::Rotated, watches).ok()));
        match (self.tail.read(&listed, &self.held, clock::now())?, missing) {
            (true, _) => Ok(Progress::Behind),
            (false, Some(error)) => Ok(Progress::Absent(self.problem(&error))),
            (false, None) => Ok(Progress::CaughtUp),
        }
    }
}

fn describe(handle: &Handle, place: Place, watches: &mut Subscription) -> io::Result<Listed> {
    watches.writes(&handle.path(), |_| true);
    handle.read(0, 0)?;
    let metadata = handle.metadata()?;
    let place = if metadata.nlink() == 0 && place == Place::Rotated { Place::Deleted } else { place };
    let is_in_memory = || statfs(handle.path()).is_ok_and(|it| IN_MEMORY.contains(&(it.f_type as u32)));
    let just_after_boot =
        || Timestamp::now().checked_sub(clock::uptime().saturating_sub(Duration::from_secs(1)));
    let born = metadata.created().ok().and_then(|born| born.try_into().ok());
    let born = born.or_else(|| just_after_boot().ok().filter(|_| is_in_memory()));
    Ok(Listed { inode: metadata.ino(), place, length: metadata.len(), modified: modified(&metadata), born })
}

fn modified(metadata: &Metadata) -> Timestamp {
    metadata.modified().ok().and_then(|time| time.try_into().ok()).unwrap_or_default()
}

/// The latest of the files that rotating the log at `local` has made. A link among them is somebody else's.
fn rotated_files(local: &Path) -> Vec<(u64, Handle)> {
    let Some((folder, name)) = local.parent().zip(local.file_name()) else { return Vec::new() };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let entries =
        entries.filter(|it| is_rotation_of(&it.file_name().to_string_lossy(), &name.to_string_lossy()));
    let dated = entries.filter_map(|it| Some((it.metadata().ok().filter(Metadata::is_file)?, it.path())));
    let mut dated = Vec::from_iter(dated);
    dated.sort_by_key(|(metadata, _)| Reverse(modified(metadata)));
    let handles = dated.iter().take(ROTATED_FILES).filter_map(|(_, path)| Handle::of(path).ok());
    handles.map(|(handle, metadata)| (metadata.ino(), handle)).collect()
}
