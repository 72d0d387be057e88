//! The fleet as text.

use std::{cmp::Reverse, time::Duration};

use rules::duration::Human;

use super::{
    Fleet, NodeOverride, Unclaimed,
    rule::{Blocker, FailedNode, Flapper, RuleStatus, StartupTimes, Waiter},
};
use crate::{
    describe,
    output::{DOUBTFUL, Page, Report, age, count, or_dash, paint, time_left},
};

impl Report for Fleet {
    fn write(&self, page: &mut Page) {
        if self.rules.is_empty() {
            page.line("There are no rules.");
        } else {
            let wide = page.wide;
            let mut header = vec!["RULE", "STATE", "MATCHED", "HELD", "DEFERRED", "FAILED", "LONGEST"];
            header.extend(["MODE", "TAINT"].into_iter().filter(|_| wide));
            page.table("", &header, self.rules.iter().map(|rule| rule.row(wide)));
        }
        self.rules.iter().for_each(|rule| rule.remark(page, self.is_whole));
        self.write_holds(page);
        self.write_exceptions(page);

        let mut startup = if self.shows_startup { self.all(|rule| &rule.startup) } else { Vec::new() };
        startup.sort_by_key(|(_, times)| Reverse(times.median_seconds));
        page.section(
            "From registration to release",
            &["RULE", "LAST CONDITION", "NODES", "MEDIAN", "LONGEST"],
            startup.into_iter().map(
                |(rule, StartupTimes { condition, nodes, median_seconds, longest_seconds })| {
                    let [median, longest] = [median_seconds, longest_seconds]
                        .map(|it| Human(Duration::from_secs(*it)).to_string());
                    vec![rule.clone(), condition.clone(), nodes.to_string(), median, longest]
                },
            ),
        );
    }
}

impl Fleet {
    fn all<'a, T>(&'a self, of: impl Fn(&'a RuleStatus) -> &'a Vec<T>) -> Vec<(&'a String, &'a T)> {
        self.rules.iter().flat_map(|rule| of(rule).iter().map(|item| (&rule.name, item))).collect()
    }

    fn write_holds(&self, page: &mut Page) {
        let mut blocking = self.all(|rule| &rule.blocking);
        blocking.sort_by_key(|(_, blocker)| Reverse(blocker.nodes));
        page.section(
            "Blocking conditions",
            &["CONDITION", "RULE", "NODES", "MISSING"],
            blocking.into_iter().map(|(rule, Blocker { condition, nodes, missing })| {
                vec![condition.clone(), rule.clone(), nodes.to_string(), missing.to_string()]
            }),
        );
        let mut waiting = self.all(|rule| &rule.waiting);
        waiting.sort_by_key(|(_, waiter)| waiter.rank());
        page.section(
            "Waiting longest",
            &["NODE", "RULE", "STATE", "FOR", "WHY"],
            waiting.into_iter().map(|(rule, Waiter { node, state, since, why, escalated, quarantined })| {
                let words =
                    [Some(*state), quarantined.then_some("quarantined"), escalated.then_some("escalated")];
                let state = Vec::from_iter(words.into_iter().flatten()).join(", ");
                vec![node.clone(), rule.clone(), state, or_dash(since.map(age)), why.clone()]
            }),
        );
        let flapping = self.all(|rule| &rule.flapping).into_iter();
        page.section(
            "Flapping nodes",
            &["NODE", "RULE", "HOLDS", "IN THE LAST"],
            flapping.map(|(rule, Flapper { node, holds, since })| {
                vec![node.clone(), rule.clone(), holds.to_string(), age(*since).to_string()]
            }),
        );
    }

    /// The sections on nodes that are not as the rules would have them.
    fn write_exceptions(&self, page: &mut Page) {
        let failed = self.all(|rule| &rule.failed_nodes).into_iter();
        page.section(
            "Failed nodes",
            &["NODE", "RULE", "WHY"],
            failed.map(|(rule, FailedNode { node, why })| vec![node.clone(), rule.clone(), why.clone()]),
        );
        let failing = self.all(|rule| &rule.released_failing_nodes).into_iter();
        page.section(
            "Released, but failing now",
            &["NODE", "RULE", "WHY"],
            failing.map(|(rule, FailedNode { node, why })| vec![node.clone(), rule.clone(), why.clone()]),
        );
        page.section(
            "Overrides",
            &["NODE", "RULES", "BY", "ENDS IN", "REASON"],
            self.overrides.iter().map(|NodeOverride { node, order }| {
                let (rules, left) = (describe::overridden(&order.rules), time_left(order.until).to_string());
                vec![node.clone(), rules, or_dash(order.author.as_ref()), left, order.reason.clone()]
            }),
        );
        page.section(
            "Held by a taint that no rule claims",
            &["NODE", "TAINTS"],
            self.unclaimed.iter().map(|Unclaimed { node, taints }| vec![node.clone(), taints.join(", ")]),
        );
    }
}

impl RuleStatus {
    fn row(&self, wide: bool) -> Vec<String> {
        let mut row = vec![self.name.clone(), self.state.into()];
        row.extend([self.matched, self.held, self.deferred, self.failed].map(|number| number.to_string()));
        row.push(or_dash(self.waiting.first().and_then(|waiter| waiter.since).map(age)));
        if wide {
            row.extend([or_dash(self.mode), or_dash(self.taint.as_ref())]);
        }
        row
    }

    fn remark(&self, page: &mut Page, of_all_nodes: bool) {
        let name = &self.name;
        if let Some(order) = &self.r#override {
            page.paragraph(paint(DOUBTFUL, format!("Overridden on all nodes: {}", order.sentence())));
            page.line(format!("  After that {}.", self.after_override));
        }
        if let Some(fault) = &self.unreadable_override {
            page.paragraph(paint(DOUBTFUL, format!("Note that {fault}")));
        }
        if !self.quarantined_nodes.is_empty() {
            let nodes = page.names(&self.quarantined_nodes);
            page.paragraph(paint(DOUBTFUL, format!("{name} has quarantined {nodes}.")));
            page.line(format!(
                "  Once one is mended: kubectl readiness acknowledge NODE --rule {name} --reason ..."
            ));
        }
        if self.released_failing > 0 {
            let nodes = count(self.released_failing, "node");
            page.paragraph(paint(DOUBTFUL, format!("{name} has {nodes} released, but failing now.")));
        }
        if let Some(defect) = &self.defect {
            return page.paragraph(paint(DOUBTFUL, format!("{name} cannot be applied: {defect}")));
        }
        if self.matched == 0 && of_all_nodes && self.state != "terminating" {
            let advice =
                "Unless its pool is scaled to zero, compare its nodeSelector with the nodes' labels.";
            page.paragraph(paint(DOUBTFUL, format!("{name} matches no node. {advice}")));
        }
        for (verb, nodes) in [("hold", &self.would_hold_nodes), ("release", &self.would_release_nodes)] {
            if !nodes.is_empty() {
                page.paragraph(format!(
                    "{name} is a dry run, and would {verb} {}.",
                    count(nodes.len(), "node")
                ));
                page.line(format!("  {}", page.names(nodes)));
            }
        }
    }
}
