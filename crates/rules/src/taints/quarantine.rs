//! Counts a rule's holds of a serving node, and records the quarantine that they lead to.

use super::draft::Draft;
use crate::{
    api::spec::RuleTaint,
    judging::{
        judge::{Intent, Judgement},
        sanction::Sanction,
    },
    stored::service::Service,
};

impl Draft<'_> {
    /// Call it as a hold begins. Returns whether that counts towards a quarantine.
    pub(super) fn count_hold(&mut self, judgement: &Judgement, taint: &RuleTaint) -> bool {
        let rule = judgement.rule;
        let is_a_fault = judgement.intent == Intent::Hold
            && !judgement.tainted
            && !judgement.is_quarantined()
            && self.service(taint) == Service::Serving
            && self.agent.once_met.contains(&rule.uid)
            && !self.node.is_cordoned()
            && !self.agent.awaits_a_test(&judgement.assessment);
        let Some(quarantine) = rule.quarantine().filter(|_| is_a_fault) else { return false };
        let recent = self.write.ledger.recent.entry(rule.uid.clone()).or_default();
        recent.rule_name.clone_from(&rule.name);
        recent.holds.retain(|began| self.now.duration_since(*began).unsigned_abs() <= quarantine.within);
        recent.holds.push(self.now);
        recent.holds.drain(..recent.holds.len().saturating_sub(quarantine.holds as usize));
        true
    }

    pub(super) fn note_quarantine(&mut self, judgement: &Judgement) {
        let (rule, recent) = (judgement.rule, &mut self.write.ledger.recent);
        let has_none = rule.terminating || rule.spec().is_some_and(|spec| spec.quarantine.is_none());
        if has_none || self.node.annotations.quarantine_end(&rule.uid).is_some() {
            recent.remove(&rule.uid);
        }
        let Some(recent) = recent.get_mut(&rule.uid) else { return };
        if judgement.quarantine == Sanction::Due {
            // To the nanosecond, since an acknowledgement names it by this time.
            recent.quarantined = Some(self.moment.wall);
        }
    }
}
