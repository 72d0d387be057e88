//! Follows a log file through rename and truncation.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use probe_config::matcher::MAX_LINE_BYTES;
use rules::bookmark::{FileMark, digest};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::history::History;
use super::lines::{Line, Listener, Splitter, monotonic_now};
use super::mounts::path_problem;
use super::notifier::{Notifier, Subscription};
use super::root::{Host, is_in_this_boot, open_regular};
use super::worker::{Task, Worker, lock};
use crate::probes::outcome::Problem;

/// Network file systems send no events.
const POLL: Duration = Duration::from_secs(5);
/// So that a busy log is read in batches.
const PAUSE: Duration = Duration::from_millis(4);
/// After this much a thread reports back, and can be told to stop.
const BATCH_BYTES: u64 = 4 << 20;
/// How much tells a file, or a place in it, from another.
const SAMPLE_BYTES: u64 = 256;

pub struct LogFile {
    pub host: Host,
    pub path: PathBuf,
    /// Lines that may be older than this are not read.
    pub within: Option<Duration>,
    pub listener: Arc<dyn Listener>,
    pub history: Arc<Mutex<History>>,
}

struct Open {
    file: File,
    mark: FileMark,
    splitter: Splitter,
    /// What came last before the splitter's offset. If that changes, the file has been truncated.
    tail: Vec<u8>,
}

impl LogFile {
    pub fn follow(self, notifier: Arc<Notifier>) -> Task {
        let state = Arc::new((self, Mutex::new(None)));
        Task::spawn(async move {
            let (mut worker, wake, mut _watches) = (Worker::default(), Arc::<Notify>::default(), None);
            loop {
                let (mut watches, shared) = (notifier.subscribe(&wake), state.clone());
                let read = move || Ok((shared.0.read(&mut lock(&shared.1), &mut watches), watches));
                let has_more = worker.run(read).await.and_then(|(has_more, watches)| {
                    _watches = Some(watches);
                    has_more
                });
                if has_more != Ok(true) {
                    state.0.listener.reach_end(has_more.map(drop));
                    sleep(PAUSE).await;
                    let _either_way = timeout(POLL, wake.notified()).await;
                }
            }
        })
    }

    /// Returns whether there is more to read at once.
    fn read(&self, open: &mut Option<Open>, watches: &mut Subscription) -> Result<bool, Problem> {
        let read = self.read_batch(open, watches);
        if let Some(open) = open {
            lock(&self.history).move_to(open.mark);
        }
        // A log that is not there proves no fault.
        read.map_err(|error| Problem { certain: false, ..path_problem(&self.host, &self.path, &error) })
    }

    fn read_batch(&self, open: &mut Option<Open>, watches: &mut Subscription) -> io::Result<bool> {
        let found = self.host.resolve_noting(&self.path, &mut |folder, name| watches.entry(folder, name));
        let found =
            found.map(|found| self.host.local(&found)).inspect(|local| watches.writes(local, |_| true));
        let Some(current) = open else {
            *open = Some(self.open_first(&found?)?);
            return Ok(true);
        };
        // A renamed file is written to until its writer is told.
        watches.writes(format!("/proc/self/fd/{}", current.file.as_raw_fd()).as_ref(), |_| true);
        // Looked at before the old one is read to its end, so that nothing falls in between.
        let at_path = found.and_then(|local| open_regular(&local));
        let at_path = at_path.and_then(|file| Ok((file.metadata()?, file)));
        let offset = current.splitter.offset;
        let next = if current.file.metadata()?.len() < offset
            || sample_before(&current.file, offset)? != current.tail
        {
            current.file.try_clone()?
        } else if current.read(&*self.listener)? {
            return Ok(true);
        } else {
            match at_path? {
                (new, file) if new.ino() != current.mark.inode && new.len() > 0 => file,
                _ => return Ok(false),
            }
        };
        let base = current.mark.base + current.splitter.offset;
        if let Some(text) = current.splitter.half_written() {
            self.listener.hear(&Line { position: base, time: monotonic_now(), text });
        }
        *current = Open::at(next, base, 0)?;
        Ok(true)
    }

    fn open_first(&self, local: &Path) -> io::Result<Open> {
        let (mark, furthest, last_boots) = {
            let history = lock(&self.history);
            (history.file, history.furthest_position(), history.inheritance.last_boots_file)
        };
        let file = open_regular(local)?;
        if let Some(mark) = mark {
            // It may have been renamed while no agent ran.
            let siblings = local.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
            let same = siblings.flatten().filter(|it| it.metadata().is_ok_and(|it| it.ino() == mark.inode));
            let mut candidates = same.map(|it| open_regular(&it.path())).chain([file.try_clone()]).flatten();
            return match candidates.find(|file| is_marked(file, mark)) {
                Some(marked) => Open::at(marked, mark.base, mark.start),
                None => Open::at(file, furthest.unwrap_or_default(), 0),
            };
        }
        // Nothing in an older file says where this boot's lines, or the window's, begin.
        let is_in_window =
            |born: SystemTime| self.within.is_none_or(|within| born.elapsed().unwrap_or_default() < within);
        let metadata = file.metadata()?;
        let is_new = metadata.created().is_ok_and(|born| is_in_this_boot(born) && is_in_window(born))
            && furthest.is_none()
            && !last_boots.is_some_and(|mark| is_marked(&file, mark));
        Open::at(file, furthest.unwrap_or_default(), if is_new { 0 } else { metadata.len() })
    }
}

impl Open {
    fn at(file: File, base: u64, start: u64) -> io::Result<Self> {
        let mark = FileMark { inode: file.metadata()?.ino(), head: head(&file), base, start };
        Ok(Self {
            tail: sample_before(&file, start)?,
            splitter: Splitter::new(MAX_LINE_BYTES, start),
            file,
            mark,
        })
    }

    /// Returns whether it stopped short of the end.
    fn read(&mut self, listener: &dyn Listener) -> io::Result<bool> {
        // A line is no younger than the last write, and nothing else about its age is known.
        let age = SystemTime::now().duration_since(self.file.metadata()?.modified()?).unwrap_or_default();
        let (time, from) = (monotonic_now().saturating_sub(age), self.splitter.offset);
        (&self.file).seek(SeekFrom::Start(from))?;
        let mut reader = BufReader::with_capacity(32 << 10, (&self.file).take(BATCH_BYTES));
        while self.splitter.advance(&mut reader)? {
            if self.splitter.is_cut {
                listener.lose(1, "only the first 64Ki of a line is looked at");
            }
            listener.hear(&Line {
                position: self.mark.base + self.splitter.offset,
                time,
                text: self.splitter.line(),
            });
        }
        self.tail = sample_before(&self.file, self.splitter.offset)?;
        self.mark.head = self.mark.head.or_else(|| head(&self.file));
        Ok(self.splitter.offset - from == BATCH_BYTES)
    }
}

fn is_marked(file: &File, mark: FileMark) -> bool {
    file.metadata().is_ok_and(|it| it.ino() == mark.inode && it.len() >= mark.start)
        && (mark.head.is_none() || mark.head == head(file))
}

fn head(file: &File) -> Option<u32> {
    let (start, mut line) = (sample_before(file, SAMPLE_BYTES).ok()?, Vec::new());
    (&start[..]).read_until(b'\n', &mut line).ok()?;
    (line.ends_with(b"\n") || line.len() as u64 == SAMPLE_BYTES).then(|| digest(line))
}

/// It is shorter if the file ends sooner.
fn sample_before(file: &File, offset: u64) -> io::Result<Vec<u8>> {
    let mut sample = vec![0; offset.min(SAMPLE_BYTES) as usize];
    let length = file.read_at(&mut sample, offset.saturating_sub(SAMPLE_BYTES))?;
    sample.truncate(length);
    Ok(sample)
}
