//! What a write has changed besides taints and their owners, for the journal and Events.

use rules::{NodeView, TaintWrite, annotations::Ledger, text::printable};

pub struct Note {
    pub rule: String,
    pub reason: &'static str,
    pub message: String,
    /// It needs a person, and so is an Event too.
    pub is_warning: bool,
}

pub fn of(before: &NodeView, write: &TaintWrite) -> Vec<Note> {
    let (was, is) = (&before.annotations.ledger, &write.ledger);
    let mut notes = Vec::new();
    let mut note = |rule: &str, reason, is_warning, what: &str| {
        notes.push(Note {
            rule: rule.to_owned(),
            reason,
            is_warning,
            message: format!("rule {rule} {what}"),
        });
    };
    for (uid, held) in &was.held {
        match (was.stuck(uid), is.stuck(uid)) {
            (None, Some(stuck)) => {
                let what =
                    format!("has held the node too long; setting {} to {}", stuck.condition, stuck.status);
                note(&held.rule_name, "Escalated", true, &what);
            }
            (Some(stuck), None) => {
                note(
                    &held.rule_name,
                    "EscalationEnded",
                    false,
                    &format!("no longer sets {}", stuck.condition),
                );
            }
            _ => {}
        }
    }
    let quarantined =
        |ledger: &Ledger, uid: &str| ledger.recent.get(uid).is_some_and(|it| it.quarantined.is_some());
    for (uid, recent) in &was.recent {
        let what = match (quarantined(was, uid), quarantined(is, uid), before.annotations.quarantine_end(uid))
        {
            (false, true, _) => {
                let (holds, rule) = (recent.holds.len(), &recent.rule_name);
                let cure =
                    format!("kubectl readiness acknowledge {} --rule {rule} --reason ...", before.name);
                note(
                    rule,
                    "Quarantined",
                    true,
                    &format!("has held the node {holds} times, and now holds it until: {cure}"),
                );
                continue;
            }
            (true, false, Some(end)) => {
                format!("ends its quarantine for {}", printable(&end.signature.words(), 1024))
            }
            (true, false, None) => "no longer quarantines the node".to_owned(),
            _ => continue,
        };
        note(&recent.rule_name, "QuarantineEnded", false, &what);
    }
    for (uid, marker) in &is.completed {
        let rule = &marker.rule_name;
        if marker.returned.is_some() && was.returned(uid).is_none() {
            let what =
                "has completed bootstrap, but its taint is back; it stays until the conditions are met";
            note(rule, "TaintReturned", true, what);
        } else if !write.completes.contains(rule) && !was.completed.contains_key(uid) {
            note(
                rule,
                "BootstrapInherited",
                false,
                "inherits the completed bootstrap of the rule that it replaces",
            );
        }
    }
    notes
}
