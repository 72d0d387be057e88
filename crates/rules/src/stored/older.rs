//! Converts what earlier releases stored into today's types. No other module knows those forms.

use std::collections::BTreeMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    agent_record::AgentRecord,
    bookmark::{FileMark, Files},
    ledger::{Completed, Ledger},
    node::NodeView,
    overrides::{Override, Overrides},
};
use crate::api::condition::{AGENT_READY, Condition, is_kubernetes_condition};

/// Release 0.1.0 kept no hashes of conditions, so they are worked out from the times that it went by.
pub(super) fn complete_record(
    record: &mut AgentRecord,
    stored: &str,
    conditions: &BTreeMap<String, Condition>,
) {
    #[derive(Deserialize)]
    struct Hashes {
        written: Option<IgnoredAny>,
    }
    if !record.written.is_empty() || serde_json::from_str(stored).is_ok_and(|it: Hashes| it.written.is_some())
    {
        return;
    }
    // It never wrote a condition later than its own heartbeat.
    let heartbeat = conditions.get(AGENT_READY).and_then(|own| own.heartbeat);
    let written = conditions.iter().filter(|(name, shown)| {
        record.conditions.contains(*name) && !is_kubernetes_condition(name) && shown.heartbeat <= heartbeat
    });
    record.written = written.map(|(name, shown)| (name.clone(), shown.fingerprint(heartbeat))).collect();
    let old = conditions.iter().filter(|(_, shown)| shown.last_written() < Some(record.boot_time));
    record.last_boot =
        record.rebooted.then(|| old.map(|(name, shown)| (name.clone(), shown.revision())).collect());
}

/// Release 0.2.0 marked one file, and in it only where this boot's lines begin.
pub(super) fn complete_bookmarks(
    record: &mut AgentRecord,
    stored: &str,
    conditions: &BTreeMap<String, Condition>,
) {
    #[derive(Deserialize)]
    struct Record {
        bookmarks: BTreeMap<String, Bookmark>,
    }
    #[derive(Deserialize)]
    struct Bookmark {
        file: Option<FileMark>,
    }
    let is_unmarked = record.bookmarks.values().any(|it| it.files.is_none() && it.position == 0);
    let Some(Record { bookmarks }) = is_unmarked.then(|| serde_json::from_str(stored).ok()).flatten() else {
        return;
    };
    // It wrote soon after each rotation, and had read whatever was rotated before.
    let old_through = conditions.values().filter_map(|shown| shown.heartbeat).max();
    for (name, bookmark) in &mut record.bookmarks {
        let Some(mark) = bookmarks.get(name).and_then(|older| older.file) else { continue };
        let failed_at =
            bookmark.failure.as_ref().map_or(0, |failure| failure.position.saturating_sub(mark.base));
        let mark = FileMark { offset: mark.start.max(failed_at), ..mark };
        bookmark.position = mark.base.saturating_add(mark.offset);
        bookmark.files = Some(Files { marks: vec![mark], old_through });
    }
}

/// Release 0.1.0 recorded neither why a hold began nor who added the taint. Such a hold counts as adopted.
pub(super) fn complete_holds(ledger: &mut Ledger) {
    ledger.held.values_mut().for_each(|held| held.adopted |= held.why.is_empty());
}

/// Release 0.2.0 did not record whether a node has served. It has, unless it is still in the hold that it registered
/// with: the first on record, of a taint that was adopted, or one that no rule has got to yet.
pub(super) fn complete_served(node: &mut NodeView) {
    let (is_open, ledger) = (node.is_open(), &node.annotations.ledger);
    let Some(record) = node.annotations.agent.as_mut().filter(|record| record.format == 0) else { return };
    let past = ledger.history.holds.iter().map(|hold| Some(hold.since));
    let is_starting = match ledger.held.values().map(|held| held.since).chain(past).min() {
        Some(first) => ledger.held.values().any(|held| held.adopted && held.since == first),
        None => ledger.completed.is_empty(),
    };
    record.served = is_open || !is_starting;
}

/// Release 0.2.0 noted a successor that must not inherit only in the history, beside its overridden hold.
pub(crate) fn complete_markers(ledger: &mut Ledger) {
    for uid in ledger.history.holds.iter().filter_map(|hold| hold.uid.as_ref()) {
        for marker in ledger.completed.values_mut() {
            marker.not_inherited_by.insert(uid.clone());
        }
    }
}

/// Release 0.2.0 stored the list under `each` and also its summary at the top level. If the two disagree, a person
/// has edited the top level, and that counts. `None` for any other form.
pub(super) fn overrides(stored: &str) -> serde_json::Result<Option<Overrides>> {
    let stored: Value = serde_json::from_str(stored)?;
    if stored.get("each").is_none() || stored.get("rules").or(stored.get("until")).is_none() {
        return Ok(None);
    }
    let top = Override::deserialize(&stored)?;
    let listed = Overrides::deserialize(&stored).ok().filter(|all| all.summary().as_ref() == Some(&top));
    Ok(Some(listed.unwrap_or_else(|| top.into())))
}

/// NRC's first bootstrap marker ends in the rule's name, and its value says nothing.
pub(super) fn marker(rule_name: &str) -> Completed {
    Completed::of(rule_name)
}
