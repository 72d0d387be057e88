//! The write to the Node: taints, with the per-rule annotations that say who owns them.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Taint, apimachinery::pkg::apis::meta::v1::Time};
use serde_json::{Value, json};

use super::decision::{Action, Decision, Reason};
use crate::{
    api::{
        rule::Rule,
        spec::{EnforcementMode, RuleTaint, TaintId},
    },
    duration::{between, whole_seconds},
    judging::{
        agent_state::{AgentState, Moment},
        judge::{Intent, Judgement},
        sanction::Sanction,
    },
    stored::{
        history::{Episode, Kind, Startup, WHY_BYTES},
        ledger::{Held, Ledger, Pending, Stuck},
        node::NodeView,
        older,
        orders::signed,
    },
    text::printable,
};

#[derive(Clone, Debug, PartialEq)]
pub struct TaintWrite {
    pub taints: Vec<Taint>,
    pub ledger: Ledger,
    pub decisions: Vec<Decision>,
    /// Names of the rules whose bootstrap this write completes.
    pub completes: Vec<String>,
}

impl TaintWrite {
    /// A merge patch, plain or strategic, for this revision of the Node only: it replaces the list of taints.
    pub fn patch(&self, node: &NodeView) -> Value {
        let annotations = node.annotations.ledger.changes(&self.ledger);
        json!({
            "metadata": {"resourceVersion": node.resource_version, "annotations": annotations},
            "spec": {"taints": self.taints},
        })
    }

    /// What the patch does to the Node.
    pub fn apply(&self, node: &mut NodeView) {
        node.taints.clone_from(&self.taints);
        node.annotations.ledger.clone_from(&self.ledger);
    }

    pub fn has_landed(&self, node: &NodeView) -> bool {
        let shows = |decision: &Decision| {
            node.has_taint(&decision.taint) == self.taints.iter().any(|taint| decision.taint.is(taint))
        };
        node.annotations.ledger == self.ledger && self.decisions.iter().all(shows)
    }
}

/// Whether a reboot takes the rule's bootstrap away. That must happen while the Node still shows the reboot.
pub fn voids_bootstrap(judgement: &Judgement, node: &NodeView) -> bool {
    let is_live = judgement.rule.freeze().is_none() && judgement.intent != Intent::Unmatched;
    let (rule, ledger) = (judgement.rule, &node.annotations.ledger);
    is_live
        && is_bootstrap(judgement)
        && !judgement.completed
        && (ledger.has_completed(rule) || ledger.inherits(rule))
}

fn is_bootstrap(judgement: &Judgement) -> bool {
    judgement.rule.spec().is_some_and(|spec| spec.enforcement_mode == EnforcementMode::BootstrapOnly)
}

/// A write in the making. Rules say what they want one by one; which taints go is settled at the end.
pub struct Draft<'a> {
    pub(super) node: &'a NodeView,
    pub(super) rules: &'a [Rule],
    pub(super) agent: &'a AgentState,
    pub(super) moment: Moment,
    pub(super) now: Timestamp,
    /// For [`Held::closed_since`].
    pub(super) closed_since: Timestamp,
    pub(super) write: TaintWrite,
    /// Releases by rules that do not own the taint. They only count if it does go.
    removals: Vec<(Decision, Ending)>,
}

/// What a release adds to the Node's history.
#[derive(Default)]
struct Ending {
    since: Option<Timestamp>,
    why: String,
    startup: Option<Startup>,
    /// The override on a rule, which the Node does not show otherwise.
    order: Option<Episode>,
}

impl<'a> Draft<'a> {
    pub fn new(node: &'a NodeView, rules: &'a [Rule], agent: &'a AgentState, now: Moment) -> Self {
        let write = TaintWrite {
            taints: node.taints.clone(),
            ledger: node.annotations.ledger.clone(),
            decisions: Vec::new(),
            completes: Vec::new(),
        };
        let closed_since = agent.closed_since(node).unwrap_or(now.wall);
        Self {
            node,
            rules,
            agent,
            moment: now,
            now: whole_seconds(now.wall),
            closed_since,
            write,
            removals: Vec::new(),
        }
    }

    pub fn follow(&mut self, judgement: &Judgement) {
        self.follow_because(judgement, None);
    }

    /// `cause` is why the rule waits, if that is not what its [`crate::Wait`] usually means.
    pub fn follow_because(&mut self, judgement: &Judgement, cause: Option<&String>) {
        let Judgement { rule, intent, tainted, completed, .. } = *judgement;
        let voided = voids_bootstrap(judgement, self.node);
        if voided {
            self.void_bootstrap(rule);
        } else if rule.terminating && !self.has_heir(&rule.name) {
            self.remove_marker(rule);
        }
        // A marker that another program wrote does not say which successors were holding the node.
        if self.node.annotations.ledger.held.contains_key(&rule.uid) {
            self.disinherit(rule);
        }
        if voided && intent != Intent::Hold {
            // Whatever else it wants can wait until the new boot is on record.
            return;
        }
        self.note_quarantine(judgement);
        let starts_waiting = self.note_wait(judgement, cause);
        let claimed = rule.spec().filter(|_| rule.claims_taint(self.moment.wall)).map(|spec| &spec.taint);
        match (intent, claimed) {
            (Intent::Unmatched, _) | (Intent::Overridden, None) => self.let_go(judgement, None),
            (Intent::Overridden | Intent::Release, Some(taint)) => self.let_go(judgement, Some(taint.id())),
            (Intent::Frozen(_), _) | (_, None) => {}
            (Intent::Hold, Some(taint)) => self.own(judgement, taint, None),
            (_, Some(_)) if !tainted => self.let_go(judgement, None),
            (_, Some(_)) if completed => {}
            (_, Some(taint)) => self.own(judgement, taint, None),
        }
        if intent == Intent::Release && is_bootstrap(judgement) && !completed {
            self.mark_completed(rule);
            self.write.completes.push(rule.name.clone());
        } else if completed && rule.freeze().is_none() && !self.node.annotations.ledger.has_completed(rule) {
            self.mark_completed(rule);
        }
        self.note_return(judgement);
        self.note_service(rule);
        self.escalate(judgement);
        if let Some(taint) = claimed.filter(|_| starts_waiting) {
            self.write.decisions.push(self.decision(Action::Defer, judgement, taint.id()));
        }
    }

    fn note_return(&mut self, judgement: &Judgement) {
        let is_back = judgement.has_taint_back(&self.node.annotations.ledger);
        if is_back {
            self.mark_completed(judgement.rule);
        }
        if let Some(marker) = self.write.ledger.completed.get_mut(&judgement.rule.uid) {
            marker.returned = is_back.then(|| marker.returned.unwrap_or(self.now));
        }
    }

    fn escalate(&mut self, judgement: &Judgement) {
        let rule = judgement.rule;
        let Some(held) = self.write.ledger.held.get_mut(&rule.uid) else { return };
        held.stuck =
            match (Sanction::escalation(judgement, self.node, self.agent, self.moment), rule.escalate()) {
                (Sanction::Due | Sanction::Recorded, Some(escalate)) => {
                    let since = held.stuck.as_ref().map_or(self.now, |stuck| stuck.since);
                    Some(Stuck { condition: escalate.condition().into(), status: escalate.status(), since })
                }
                _ => None,
            };
    }

    fn decision(&self, action: Action, judgement: &Judgement, taint: TaintId) -> Decision {
        Decision { because: judgement.explain(&self.write.ledger), ..Decision::new(action, judgement, taint) }
    }

    /// Drops all trace of a rule that is confirmed to be gone.
    pub fn forget(&mut self, id: &str) {
        self.write.ledger.pending.remove(id);
        self.write.ledger.recent.remove(id);
        self.write.ledger.completed.entry(id.to_owned()).and_modify(|marker| marker.returned = None);
        if self.write.ledger.completed.get(id).is_some_and(|marker| !self.has_heir(&marker.rule_name)) {
            self.write.ledger.completed.remove(id);
        }
        if let Some(held) = self.write.ledger.held.remove(id) {
            let ending = Ending { since: held.since, why: held.why, ..Ending::default() };
            self.release(Decision::rule_deleted(&held.rule_name, held.taint), ending);
        }
    }

    /// `why` is for a hold that the conditions do not explain.
    pub(super) fn own(&mut self, judgement: &Judgement, taint: &RuleTaint, why: Option<String>) {
        let (rule, id) = (judgement.rule, taint.id());
        let counted = match self.write.ledger.held.get(&rule.uid) {
            Some(held) if held.taint == id && judgement.tainted => return,
            // Somebody has removed the taint, and it is the same hold that goes on.
            Some(held) if held.taint == id => held.counted,
            // The rule's taint was edited under a CRD that allowed it.
            Some(_) => {
                self.let_go(judgement, None);
                false
            }
            None => why.is_none() && self.count_hold(judgement, taint),
        };
        let held = Held {
            since: Some(self.now),
            why: printable(&why.unwrap_or_else(|| judgement.cause()), WHY_BYTES),
            counted,
            adopted: judgement.tainted,
            ..Held::of(&rule.name, id.clone())
        };
        self.write.ledger.held.insert(rule.uid.clone(), held);
        self.disinherit(rule);
        if !self.write.taints.iter().any(|taint| id.is(taint)) {
            self.write.taints.push(Taint {
                key: taint.key.clone(),
                value: taint.value.clone().filter(|value| !value.is_empty()),
                effect: taint.effect.as_str().to_owned(),
                // Pods' tolerationSeconds count from here.
                time_added: taint.evicts().then_some(Time(self.now)),
            });
        }
        let decision =
            self.decision(if judgement.tainted { Action::Adopt } else { Action::Hold }, judgement, id);
        let reason = if self.node.predates(&self.agent.boot) { Reason::Rebooted } else { decision.reason };
        self.write.decisions.push(Decision { reason, ..decision });
    }

    /// Gives up what the rule owns, and asks for `claimed` to go even if it does not own that.
    fn let_go(&mut self, judgement: &Judgement, claimed: Option<TaintId>) {
        let (rule, release) = (judgement.rule, |taint| Decision::new(Action::Release, judgement, taint));
        let startup = |draft: &Self, since: Option<Timestamp>| {
            let is_first_pass = judgement.intent == Intent::Release && !judgement.completed;
            Startup::of(rule, &judgement.assessment, draft.node, since.filter(|_| is_first_pass)?, draft.now)
        };
        let order = rule.overridden(self.moment.wall).filter(|_| judgement.intent == Intent::Overridden);
        let order = order.map(|it| Episode {
            kind: Kind::Override,
            rule: rule.name.clone(),
            since: self.now,
            until: self.now,
            why: printable(
                &format!("on all nodes until {}, by {}", it.until, signed(it.author.as_deref(), &it.reason)),
                WHY_BYTES,
            ),
            ..Episode::default()
        });
        match (self.write.ledger.held.remove(&rule.uid), claimed) {
            (Some(Held { taint, since, why, .. }), _) => {
                let ending = Ending { since, why, startup: startup(self, since), order };
                self.release(release(taint), ending);
            }
            (None, Some(taint)) if judgement.tainted => {
                let since = self.write.ledger.returned(&rule.uid);
                let why = "the taint came back after bootstrap".to_owned();
                self.removals.push((
                    release(taint),
                    Ending { since, why, startup: startup(self, Some(self.now)), order },
                ));
            }
            (None, _) => {}
        }
    }

    fn release(&mut self, decision: Decision, Ending { since, why, startup, order }: Ending) {
        if !self.node.has_taint(&decision.taint) {
            return;
        }
        let history = &mut self.write.ledger.history;
        history.startups.extend(startup);
        order.into_iter().for_each(|order| history.others.remember(order));
        if let Some(since) = since {
            let (rule, ended_by) = (decision.rule.clone(), decision.reason.as_str().to_owned());
            history.holds.remember(Episode {
                rule,
                since,
                until: self.now,
                why,
                ended_by,
                ..Episode::default()
            });
        }
        self.write
            .decisions
            .push(Decision { held_for: since.map(|since| between(since, self.now)), ..decision });
    }

    /// Records why the rule waits, if it does. Returns whether that wait is new.
    fn note_wait(&mut self, judgement: &Judgement, cause: Option<&String>) -> bool {
        let (rule, pending) = (judgement.rule, &mut self.write.ledger.pending);
        let last = pending.remove(&rule.uid);
        let Intent::Waiting(wait) = judgement.intent else { return false };
        let known = last.filter(|last| last.wait == wait).map(|last| (last.since, last.why));
        let is_new = known.is_none();
        let (since, why) = known.unwrap_or_else(|| (self.now, printable(&judgement.cause(), WHY_BYTES)));
        let record = Pending { rule_name: rule.name.clone(), wait, since, cause: cause.cloned(), why };
        pending.insert(rule.uid.clone(), record);
        is_new
    }

    /// Removes each released taint that has no owner left. `None` if the write would change nothing.
    pub fn finish(mut self) -> Option<TaintWrite> {
        for (removal, ending) in std::mem::take(&mut self.removals) {
            if self.write.ledger.owners(&removal.taint).next().is_none() {
                self.release(removal, ending);
            }
        }
        self.note_endings();
        let Self { node, mut write, .. } = self;
        if self.moment.uptime < self.agent.omits_newer_annotations_until {
            write.ledger = write.ledger.within_every_fence(&node.annotations.ledger);
        }
        // The ledger must equal what is read back after the write.
        older::complete_markers(&mut write.ledger);
        let TaintWrite { taints, ledger, decisions, .. } = &mut write;
        for release in decisions.iter_mut().filter(|decision| decision.action == Action::Release) {
            let owners: BTreeSet<String> =
                ledger.owners(&release.taint).map(|(_, held)| held.rule_name.clone()).collect();
            if owners.is_empty() {
                taints.retain(|taint| !release.taint.is(taint));
            }
            release.other_owners = owners.into_iter().collect();
        }
        (write.taints != node.taints || write.ledger != node.annotations.ledger).then_some(write)
    }
}

/// The rules that the Node's annotations mention and the agent does not know: id and name.
pub fn unknown_rules<'a>(
    node: &'a NodeView,
    rules: &'a [Rule],
) -> impl Iterator<Item = (&'a String, &'a String)> {
    node.annotations
        .ledger
        .mentions()
        .filter(|(id, _)| !rules.iter().any(|rule| rule.uid == **id || rule.name == **id))
}
