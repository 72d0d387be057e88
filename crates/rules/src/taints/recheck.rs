//! A person asks for a test to be run again. The same write holds the node.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::draft::Draft;
use crate::{
    api::rule::Rule,
    judging::{agent_state::AgentState, judge::judge},
    stored::{
        node::NodeView,
        orders::{Recheck, Signature},
    },
};

/// A merge patch, for this revision of the Node only, that holds it by each rule that needs `condition`, voids their
/// bootstraps, and asks for the test. `None` if no rule would hold it.
pub fn request_recheck(
    before: &NodeView,
    rules: &[Rule],
    condition: &str,
    signature: &Signature,
    forced: bool,
) -> Option<Value> {
    let (now, no_agent): (Timestamp, _) = (signature.time, AgentState::of_a_person(before));
    let enforced = rules.iter().filter(|rule| rule.freeze().is_none());
    let judgements = enforced.map(|rule| judge(rule, before, None, now.into()));
    let judgements = Vec::from_iter(judgements.filter(|it| it.gates_on(condition, before)));
    judgements.first()?;

    let mut draft = Draft::new(before, rules, &no_agent, now.into());
    for judgement in &judgements {
        draft.void_bootstrap(judgement.rule);
        let why = format!("{condition} is rechecked for {}", signature.words());
        draft.own(judgement, &judgement.rule.spec()?.taint, Some(why));
        draft.note_service(judgement.rule);
    }
    let mut node = before.clone();
    draft.finish().into_iter().for_each(|write| write.apply(&mut node));

    let closed_since = no_agent.closed_since(&node)?;
    let mut rechecks = before.annotations.rechecks.clone().unwrap_or_default();
    rechecks.retain(|_, earlier| earlier.closed_since == closed_since);
    rechecks.insert(condition.to_owned(), Recheck { signature: signature.clone(), closed_since, forced });
    let mut annotations = before.annotations.ledger.changes(&node.annotations.ledger);
    annotations.insert(Recheck::key(), Some(json!(rechecks).to_string()));
    Some(json!({
        "metadata": {"resourceVersion": node.resource_version, "annotations": annotations},
        "spec": {"taints": node.taints},
    }))
}
