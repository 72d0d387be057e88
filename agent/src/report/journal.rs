//! The journal's entries for what the core has done or noticed.

use std::time::Duration;

use agent_core::Role;
use rules::{AGENT_READY, Action, Decision, Mode, TaintWrite, Target, duration::Human, text::printable};
use tracing::{Level, event, info, warn};

use super::notes::Note;

pub fn decision(decision: &Decision) {
    macro_rules! entry {
        ($level:expr) => {
            event!(
                $level,
                rule = decision.rule.as_str(),
                taint = decision.taint.key.as_str(),
                effect = decision.taint.effect.as_str(),
                condition = decision.condition.as_deref(),
                decision = decision.action.as_str(),
                reason = decision.reason.as_str(),
                "{decision}"
            )
        };
    }
    // Taking a node out of service is what `journalctl -p warning` should show.
    match decision.action {
        Action::Hold => entry!(Level::WARN),
        _ => entry!(Level::INFO),
    }
}

pub fn written(write: &TaintWrite, notes: &[Note]) {
    write.decisions.iter().for_each(decision);
    for Note { rule, reason, message, is_warning } in notes {
        match is_warning {
            true => warn!(rule, reason, "{message}"),
            false => info!(rule, reason, "{message}"),
        }
    }
    let is_unsaid = |rule: &&String| write.decisions.iter().all(|decision| decision.rule != **rule);
    for rule in write.completes.iter().filter(is_unsaid) {
        info!(
            rule,
            reason = "BootstrapCompleted",
            "bootstrap of rule {rule} is complete: its conditions are met"
        );
    }
}

pub fn role_changed(role: Role, mode: Mode) {
    match (role == Role::StandingBy, mode) {
        (true, Mode::DaemonSet) => {
            info!(reason = "Standby", "standing by: a host agent enforces on this node")
        }
        (true, Mode::Host) => {
            info!(reason = "Standby", "standing by: the DaemonSet's pod enforces on this node")
        }
        (false, Mode::DaemonSet) => info!("enforcing: no host agent claims this node any more"),
        (false, Mode::Host) => info!("enforcing: it probes all that the DaemonSet's pod does"),
    }
}

pub fn shortfall(message: &str) {
    warn!(reason = rules::PROBES_MISSING, "{}", printable(message, 1024));
}

pub fn settling(away: Duration, settle: Duration) {
    info!("the API server is back after {}; adding no taint for {}", roughly(away), Human(settle));
}

pub fn paused(time: Duration) {
    warn!(reason = "Paused", "the agent did not run for {}; that time counts for no timer", roughly(time));
}

pub fn contested(target: &Target) {
    const CURE: &str =
        "the agent puts it right ever less often; `kubectl get node --show-managed-fields` names the writers";
    match target {
        Target::Condition(name) => {
            let cure = match name.as_str() {
                AGENT_READY => {
                    "do two agents have the same node name, or does something remove the agent's annotation?"
                }
                _ => "stop the other writer, or give the probe a condition of its own",
            };
            warn!(condition = name, reason = "Contested", "another writer keeps overwriting {name}; {cure}");
        }
        Target::Taint(taint) => warn!(
            taint = taint.key.as_str(),
            effect = taint.effect.as_str(),
            reason = "Contested",
            "another writer keeps undoing the taint {taint} or its annotations; {CURE}"
        ),
        Target::Records => {
            warn!(reason = "Contested", "another writer keeps undoing the rules' annotations; {CURE}")
        }
    }
}

pub fn conflicting() {
    warn!(
        reason = "Conflicts",
        "another writer changes the Node faster than a write gets there; \
         for the next minute each write is guarded only on what it depends on"
    );
}

pub fn annotation_refused(key: &str, why: &str) {
    warn!(
        reason = "AnnotationRefused",
        "a write with the annotation {key} was refused, so for the next minute the agent goes without it; \
         if the chart is older than the agent, upgrade it: {why}"
    );
}

fn roughly(time: Duration) -> Human {
    Human(Duration::from_secs(time.as_secs()))
}
