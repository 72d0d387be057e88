//! What the Node remembers of probes is bounded, so that it never keeps a taint from being written.

use rules::{
    annotations::AgentRecord,
    bookmark::{Bookmark, Bookmarks},
};
use serde::Serialize;

/// The most that the agent's annotation takes.
const RECORD_BYTES: usize = 160 << 10;
/// Of the 256 KiB that all of a Node's annotations share, it leaves the rest to the rules' records.
const SHARED_BYTES: usize = 192 << 10;
/// No entry in a bookmark's lists takes more, and all its other fields take less than eight times as much.
const LARGEST_ENTRY: usize = 512;

fn size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

/// The bytes that each of `bookmarks` may have, beside the names of these conditions.
pub fn share<'a>(conditions: impl Iterator<Item = &'a String>, bookmarks: usize) -> usize {
    // A name is in the list of conditions, and again with the hash of what was written. Its probe has two revisions.
    let names: usize = conditions.map(|name| 2 * name.len() + 17 + 22).sum();
    RECORD_BYTES.saturating_sub(names + 1024) / bookmarks.max(1)
}

/// Leaves out what matters least until `bookmark` has only its share, but never a failure, its end, or the
/// counts of devices.
pub fn shrink(key: &str, mut bookmark: Bookmark, share: usize) -> Option<Bookmark> {
    // Measuring is work, and there is nearly always room to spare.
    let entries = bookmark.judged_by.len() / 32
        + bookmark.counted.iter().map(|it| if it.line.is_empty() { 1 } else { 3 }).sum::<usize>()
        + bookmark.cleared.len()
        + bookmark.units.len()
        + bookmark.risen.iter().map(|it| 1 + it.counter.len() / 64).sum::<usize>()
        + bookmark.hardware.iter().map(|it| size(it) / LARGEST_ENTRY + 1).sum::<usize>()
        + bookmark.files.iter().flat_map(|it| &it.marks).count();
    if LARGEST_ENTRY * (8 + entries) <= share {
        return Some(bookmark);
    }
    let steps: [fn(&mut Bookmark); 6] = [
        // The condition has the message, and a failure with no window stands without what was counted for it.
        |it| it.failure.iter_mut().for_each(|failure| failure.message.clear()),
        |it| it.counted.iter_mut().for_each(|counted| counted.line.clear()),
        |it| it.counted.retain(|_| it.failure.as_ref().is_none_or(|failure| failure.until.is_some())),
        |it| it.hardware.iter_mut().flat_map(|it| &mut it.models).for_each(|model| model.names.clear()),
        // With only some of its marks, the next agent would read the other files again. With none it reports a loss.
        Bookmark::lose_place,
        |it| {
            let Bookmark { source, position, ended_through, failure, mut risen, hardware, .. } =
                std::mem::take(it);
            risen.truncate(1);
            *it =
                Bookmark { source, position, ended_through, failure, risen, hardware, ..Bookmark::default() };
        },
    ];
    let fits = |bookmark: &Bookmark| key.len() + 4 + size(bookmark) <= share;
    for step in steps {
        if fits(&bookmark) {
            return Some(bookmark);
        }
        step(&mut bookmark);
    }
    let matters =
        bookmark.failure.is_some() || bookmark.ended_through.is_some() || bookmark.hardware.is_some();
    (matters || fits(&bookmark)).then_some(bookmark)
}

/// Gives `record` as many of the `bookmarks` as it has room for beside other people's annotations, failures first.
pub fn fill(record: &mut AgentRecord, bookmarks: &Bookmarks, foreign_bytes: usize) {
    if bookmarks.is_empty() {
        return;
    }
    let mut room = RECORD_BYTES.min(SHARED_BYTES.saturating_sub(foreign_bytes)).saturating_sub(size(record));
    let mut bookmarks = Vec::from_iter(bookmarks);
    bookmarks.sort_by_key(|(_, bookmark)| (bookmark.failure.is_none(), bookmark.hardware.is_none()));
    for (key, bookmark) in bookmarks {
        if let Some(left) = room.checked_sub(key.len() + 4 + size(bookmark)) {
            room = left;
            record.bookmarks.insert(key.clone(), bookmark.clone());
        }
    }
}
