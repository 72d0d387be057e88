//! A node keeps its last readiness taint while another rule cannot say yet whether it wants its own.

use rules::{AgentState, Evidence, Finding, Intent, Judgement, NodeView};

/// Whether the rule may yet hold the node: it is about to, or one of its probes has never passed in this boot.
pub(super) fn may_hold(judgement: &Judgement, node: &NodeView, agent: &AgentState) -> bool {
    let awaits_first_verdict = |finding: &Finding| {
        let shown = node.conditions.get(&finding.requirement.condition);
        finding.evidence == Evidence::Awaited
            && shown.is_none_or(|shown| shown.status != finding.requirement.required_status)
    };
    let would_close = judgement.rule.spec().is_some_and(|spec| spec.taint.effect.keeps_pods_off());
    would_close
        && match judgement.intent {
            Intent::NeedsSlot => true,
            // Even if its own taint is refused: once the node has been open, the test is skipped for good.
            Intent::Hold => !judgement.tainted && agent.awaits_a_test(&judgement.assessment),
            Intent::Undecided => judgement.assessment.deciding().any(awaits_first_verdict),
            _ => false,
        }
}
