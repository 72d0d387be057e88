//! The promises, stated a second time without the code that is meant to keep them.

use std::collections::BTreeSet;

use rules::{ConditionPolicy, EnforcementMode, Moment, NodeView, Requirement, Rule, Spec, Status};

use super::{
    random::{KEYS, MAX_AGE, PROBED, foreign_parts},
    world::{Host, World},
};

pub type Coverage = BTreeSet<&'static str>;

pub const INTERESTING: [&str; 8] = [
    "a hold",
    "a hold after a reboot",
    "a hold within a budget",
    "a release",
    "a release for a deleted rule",
    "a conflict",
    "a full budget",
    "a lost race for a slot",
];

fn has_taint(node: &NodeView, key: &str) -> bool {
    node.taints.iter().any(|taint| taint.key == key && taint.effect == "NoSchedule")
}

/// One rule on one revision of a host's Node.
struct Case<'a> {
    rule: &'a Rule,
    spec: &'a Spec,
    host: &'a Host,
    node: &'a NodeView,
    now: Moment,
}

fn cases<'a>(
    rules: &'a [Rule],
    key: &'a str,
    host: &'a Host,
    node: &'a NodeView,
    now: Moment,
) -> impl Iterator<Item = Case<'a>> {
    let cases = rules.iter().map(move |rule| Case { rule, spec: rule.spec().unwrap(), host, node, now });
    cases.filter(move |Case { rule, spec, .. }| {
        let overridden = node
            .annotations
            .overrule
            .as_ref()
            .is_some_and(|o| o.rules.contains(&rule.name) && now.wall < o.until);
        spec.taint.key == key
            && !rule.terminating
            && !overridden
            && spec.node_selector.match_labels == node.labels
    })
}

fn has_rebooted(host: &Host, node: &NodeView) -> bool {
    node.annotations.agent.as_ref().is_some_and(|record| record.boot_id != host.agent.boot.id)
}

impl Case<'_> {
    fn is_frozen(&self) -> bool {
        self.spec.dry_run || self.spec.suspend || self.spec.taint.value.is_some()
    }

    fn owns(&self) -> bool {
        self.node.annotations.ledger.held.contains_key(&self.rule.uid)
    }

    fn is_complete(&self) -> bool {
        self.spec.enforcement_mode == EnforcementMode::BootstrapOnly
            && self.node.annotations.ledger.completed.contains_key(&self.rule.uid)
            && !(self.spec.recheck_on_reboot && has_rebooted(self.host, self.node))
    }

    fn combine(&self, is_met: impl Fn(&Requirement) -> bool) -> bool {
        match self.spec.condition_policy {
            Some(ConditionPolicy::AnyOf) => self.spec.conditions.iter().any(is_met),
            _ => self.spec.conditions.iter().all(is_met),
        }
    }

    fn is_met_by_default(wanted: &Requirement) -> bool {
        wanted.default_status.unwrap_or(Status::Unknown) == wanted.required_status
    }

    /// `None` if it is stale.
    fn shows_met(&self, wanted: &Requirement) -> Option<bool> {
        let Some(shown) = self.node.conditions.get(&wanted.condition) else {
            return Some(Self::is_met_by_default(wanted));
        };
        let (written, rebooted) = (shown.heartbeat.unwrap(), has_rebooted(self.host, self.node));
        let follows_a_boot =
            rebooted || self.node.annotations.agent.as_ref().is_some_and(|record| record.rebooted);
        let is_void = self.spec.recheck_on_reboot && follows_a_boot && written < self.host.agent.boot.time;
        if is_void || (rebooted && PROBED.contains(&wanted.condition.as_str())) {
            return Some(false);
        }
        wanted
            .max_age
            .is_none_or(|limit| self.now.wall < written + limit)
            .then_some(shown.status == wanted.required_status)
    }

    /// Anyone who reads the Node can see that the conditions are met.
    fn is_shown_met(&self) -> bool {
        self.combine(|wanted| self.shows_met(wanted) == Some(true))
    }

    /// The agent has reason to think that the conditions are unmet.
    fn has_cause(&self) -> bool {
        let connected = self.now.uptime - self.host.agent.connected_since.unwrap();
        !self.combine(|wanted| match self.host.agent.verdicts.get(&wanted.condition) {
            Some(Some(verdict)) => verdict.status == wanted.required_status,
            Some(None) => !has_rebooted(self.host, self.node) || Self::is_met_by_default(wanted),
            None => self.shows_met(wanted).unwrap_or(connected < MAX_AGE),
        })
    }

    fn would_add(&self) -> bool {
        !self.is_frozen() && !self.is_complete() && self.has_cause()
    }

    fn keeps(&self) -> bool {
        if self.is_frozen() { self.owns() } else { !self.is_complete() && !self.is_shown_met() }
    }
}

/// The agent of host `index` has just changed its Node from `before`. It answers for the rules as it saw them.
pub fn check_write(world: &mut World, index: usize, before: &NodeView) {
    let (now, host) = (world.now(), &world.hosts[index]);
    let (after, rebooted) = (&host.node, has_rebooted(host, before));
    assert_eq!(foreign_parts(after), foreign_parts(before), "something foreign was touched");
    assert_eq!((&after.labels, &after.annotations.overrule), (&before.labels, &before.annotations.overrule));

    let mut charged = host.charged.clone();
    for key in KEYS {
        let seen = || cases(&host.seen_rules, key, host, before, now);
        let (was, is) = (has_taint(before, key), has_taint(after, key));
        assert!(was == is || host.agent.rules_are_current, "{key} moved while the rules were in doubt");
        if was && !is {
            world.coverage.insert("a release");
            assert!(!seen().any(|case| case.keeps()), "{key} was released while a rule holds it");
            let owners = before.annotations.ledger.held.iter().filter(|(_, held)| held.taint.key == key);
            for (uid, _) in owners.filter(|(uid, _)| host.seen_rules.iter().all(|rule| rule.uid != **uid)) {
                world.coverage.insert("a release for a deleted rule");
                assert!(
                    world.rules.iter().all(|rule| rule.uid != *uid),
                    "{key} was released for a rule that exists"
                );
            }
        }
        if is && !was {
            world.coverage.insert(if rebooted { "a hold after a reboot" } else { "a hold" });
            let adders: Vec<Case> = seen()
                .filter(|case| case.would_add() && after.annotations.ledger.held.contains_key(&case.rule.uid))
                .collect();
            assert!(!adders.is_empty(), "{key} was added without cause, or without an owner");
            assert!(rebooted || now.uptime >= host.agent.settling_until, "{key} was added while settling");
            if !rebooted && adders.iter().all(|case| case.spec.max_held.is_some()) {
                world.coverage.insert("a hold within a budget");
                // A record left from before someone removed the taint makes its rule an adopter.
                let is_new = |uid: &String| {
                    after.annotations.ledger.held.get(uid) != before.annotations.ledger.held.get(uid)
                };
                charged.extend(adders.iter().map(|case| case.rule.uid.clone()).filter(is_new));
            }
        }
        if rebooted && !has_rebooted(host, after) {
            assert!(
                is || !seen().any(|case| case.would_add()),
                "a new boot was recorded before {key} was added"
            );
        }
    }
    if rebooted && !has_rebooted(host, after) {
        let is_old = |name| after.conditions.contains_key(name) && host.agent.verdicts[name].is_none();
        assert!(!PROBED.into_iter().any(is_old), "the last boot's condition sits under the new boot id");
    }
    charged.retain(|uid| after.annotations.ledger.held.contains_key(uid));
    world.hosts[index].charged = charged;
}

pub fn check_budget(world: &World) {
    for uid in world.hosts.iter().flat_map(|host| &host.charged) {
        let holders: Vec<&Host> = world.hosts.iter().filter(|host| host.charged.contains(uid)).collect();
        assert!(holders.len() <= world.ceilings[uid] as usize, "{uid} holds {} nodes", holders.len());
        let has_slot = |host: &&Host| {
            world.leases.iter().any(|lease| lease.rule_uid == *uid && lease.node_uid == host.node.uid)
        };
        assert!(holders.iter().all(has_slot), "{uid} holds a node without a slot");
    }
}

pub fn check_converged(world: &World) {
    for host in &world.hosts {
        let (node, ledger) = (&host.node, &host.node.annotations.ledger);
        assert_eq!(PROBED.map(|name| node.conditions[name].status), host.truth);
        let exists = |uid: &String| world.rules.iter().any(|rule| rule.uid == *uid && !rule.terminating);
        assert!(
            ledger.mentions().all(|(uid, _)| exists(uid)),
            "an annotation has outlived its rule: {ledger:?}"
        );
        let mut slots = world.leases.iter().filter(|lease| lease.node_uid == node.uid);
        assert!(slots.all(|slot| ledger.held.contains_key(&slot.rule_uid)), "a slot is stranded");

        for key in KEYS {
            let all = || cases(&world.rules, key, host, node, world.now());
            if has_taint(node, key) {
                let has_owner = ledger.held.values().any(|held| held.taint.key == key);
                let is_released = all().any(|case| !case.is_frozen() && case.is_shown_met());
                let is_kept = all().any(|case| case.owns() && (case.is_frozen() || !case.is_shown_met()));
                assert!(is_kept || !(has_owner || is_released), "{key} is stranded");
                assert!(all().all(|case| case.owns() || !case.keeps()), "{key} was not adopted");
            } else {
                let is_full = |case: &Case| {
                    let taken = world.leases.iter().filter(|lease| lease.rule_uid == case.rule.uid).count();
                    case.spec.max_held.is_some_and(|most| taken >= most as usize)
                };
                assert!(all().all(|case| !case.would_add() || is_full(&case)), "{key} is missing");
            }
        }
    }
}
