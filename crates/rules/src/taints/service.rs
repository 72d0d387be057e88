//! Notes in the record of a hold whether it keeps the node out of service, and how its cordons come and go.

use super::draft::Draft;
use crate::{
    api::{rule::Rule, spec::RuleTaint},
    stored::service::Service,
};

impl Draft<'_> {
    /// What the node is doing as a rule adds `taint` to it.
    pub(super) fn service(&self, taint: &RuleTaint) -> Service {
        let Self { node, agent, .. } = self;
        if !agent.has_served && !node.has_served() {
            Service::Starting
        } else if node.predates(&agent.boot) {
            Service::Rebooted
        } else if node.is_out_of_service(taint) {
            Service::Cordoned
        } else {
            Service::Serving
        }
    }

    pub(super) fn note_service(&mut self, rule: &Rule) {
        let (Some(spec), Some(held)) = (rule.spec(), self.write.ledger.held.get(&rule.uid)) else { return };
        // A rule that adopts another's taint carries that hold on.
        let owners = self.node.annotations.ledger.owners(&held.taint).map(|(_, owner)| owner);
        let adopted = owners.filter(|_| held.adopted);
        let known = [held].into_iter().chain(adopted).find_map(|it| Some((it.service?, it.cordoned)));
        let (service, was_cordoned) = known.unwrap_or_else(|| (self.service(&spec.taint), false));

        let Some(held) = self.write.ledger.held.get_mut(&rule.uid) else { return };
        if held.taint.effect.keeps_pods_off() && self.write.taints.iter().any(|taint| held.taint.is(taint)) {
            held.closed_since = Some(self.closed_since);
        }
        (held.service, held.cordoned) = (Some(service), self.node.is_cordoned());
        if was_cordoned && !held.cordoned {
            held.uncordoned = Some(self.now);
            if service != Service::Starting {
                held.service = Some(Service::Serving);
            }
        }
    }
}
