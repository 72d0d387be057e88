//! Nodes as the shim keeps them between passes.
//!
//! Most of a [`NodeView`] is maps of text that the whole fleet has in common. Here each text is stored once
//! and each map is a slice, which takes a third of the memory.

use std::{collections::HashSet, mem::take, rc::Rc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use rules::{
    CONFIG_INVALID, Condition, Effect, NodeView, Service, Status, TaintId,
    annotations::{Completed, Held, Stuck},
    names::is_readiness_key,
};

type Word = Rc<str>;
/// How it is filed, its rule's name, and the whole marker if it says more than that, which is rare.
type PackedMarker = (Word, Word, Option<Box<Completed>>);

#[derive(Default)]
pub struct Dictionary(HashSet<Word>);

impl Dictionary {
    fn word(&mut self, text: &str) -> Word {
        self.0.get(text).cloned().unwrap_or_else(|| {
            let word = Word::from(text);
            self.0.insert(word.clone());
            word
        })
    }

    /// Forgets the words that no Node uses any more.
    pub fn sweep(&mut self) {
        self.0.retain(|word| Rc::strong_count(word) > 1);
    }
}

/// Keeps what judging a node reads: no messages, and of taints only the key and effect of ours. An autoscaler's
/// that stands for a cordon becomes one.
pub struct PackedNode {
    /// Whatever is not below. Boxed, because a map of large values wastes half of each of its blocks.
    rest: Box<NodeView>,
    labels: Box<[(Word, Word)]>,
    taints: Box<[(Word, Word)]>,
    conditions: Box<[(Word, PackedCondition)]>,
    probed: Box<[Word]>,
    held: Box<[(Word, PackedHold)]>,
    completed: Box<[PackedMarker]>,
    /// How many its history had. The rest of that is dropped.
    pub startups: usize,
}

struct PackedCondition {
    status: Status,
    /// The one reason that the shim reports on.
    config_invalid: bool,
    heartbeat: Option<Timestamp>,
    transition: Option<Timestamp>,
}

struct PackedHold {
    rule_name: Word,
    taint: (Word, Effect),
    since: Option<Timestamp>,
    adopted: bool,
    stuck: Option<Box<Stuck>>,
    service: Option<Service>,
}

impl PackedNode {
    pub fn new(node: NodeView, dictionary: &mut Dictionary) -> Self {
        let unschedulable = node.is_cordoned();
        let mut node =
            NodeView { unschedulable, allocatable: Default::default(), kubelet_boot_id: None, ..node };
        for record in node.annotations.agent.iter_mut() {
            (record.written, record.bookmarks, record.tests) = Default::default();
        }
        let mut word = |text: &str| dictionary.word(text);
        let probed = node.annotations.agent.as_mut().map(|record| take(&mut record.conditions));

        Self {
            startups: take(&mut node.annotations.ledger.history).startups.len(),
            labels: take(&mut node.labels).iter().map(|(key, value)| (word(key), word(value))).collect(),
            taints: take(&mut node.taints)
                .iter()
                .filter(|taint| is_readiness_key(&taint.key))
                .map(|taint| (word(&taint.key), word(&taint.effect)))
                .collect(),
            conditions: take(&mut node.conditions)
                .into_iter()
                .map(|(name, Condition { status, reason, heartbeat, transition, .. })| {
                    let config_invalid = reason == CONFIG_INVALID;
                    (word(&name), PackedCondition { status, config_invalid, heartbeat, transition })
                })
                .collect(),
            probed: probed.unwrap_or_default().iter().map(|name| word(name)).collect(),
            held: take(&mut node.annotations.ledger.held)
                .into_iter()
                .map(|(uid, Held { rule_name, taint, since, adopted, stuck, service, .. })| {
                    let (taint, stuck) = ((word(&taint.key), taint.effect), stuck.map(Box::new));
                    (
                        word(&uid),
                        PackedHold { rule_name: word(&rule_name), taint, since, adopted, stuck, service },
                    )
                })
                .collect(),
            completed: take(&mut node.annotations.ledger.completed)
                .iter()
                .map(|(id, marker)| {
                    let says_more = *marker != Completed::of(&marker.rule_name);
                    (word(id), word(&marker.rule_name), says_more.then(|| Box::new(marker.clone())))
                })
                .collect(),
            rest: Box::new(node),
        }
    }

    pub fn uid(&self) -> &str {
        &self.rest.uid
    }

    pub fn unpack(&self) -> NodeView {
        let text = |word: &Word| String::from(&**word);
        let mut node = NodeView::clone(&self.rest);
        node.labels = self.labels.iter().map(|(key, value)| (text(key), text(value))).collect();
        for (key, effect) in &self.taints {
            node.taints.push(Taint { key: text(key), effect: text(effect), ..Taint::default() });
        }
        for &(ref name, PackedCondition { status, config_invalid, heartbeat, transition }) in &self.conditions
        {
            let reason = if config_invalid { CONFIG_INVALID.to_owned() } else { String::new() };
            node.conditions.insert(
                text(name),
                Condition { status, reason, message: String::new(), heartbeat, transition },
            );
        }
        if let Some(record) = &mut node.annotations.agent {
            record.conditions = self.probed.iter().map(text).collect();
        }
        let ledger = &mut node.annotations.ledger;
        for (uid, hold) in &self.held {
            let PackedHold { ref rule_name, taint: (ref key, effect), since, adopted, service, .. } = *hold;
            let (taint, stuck) = (TaintId { key: text(key), effect }, hold.stuck.as_deref().cloned());
            ledger
                .held
                .insert(text(uid), Held { since, adopted, stuck, service, ..Held::of(rule_name, taint) });
        }
        for (id, rule_name, whole) in &self.completed {
            let marker = whole.as_deref().cloned().unwrap_or_else(|| Completed::of(rule_name));
            ledger.completed.insert(text(id), marker);
        }
        node
    }
}

#[cfg(test)]
mod tests {
    use rules::SlimNode;
    use serde_json::json;

    use super::*;

    fn node(name: &str) -> NodeView {
        let annotations = json!({
            "readiness.k8s.io/agent": r#"{"format":3,"served":true,"mode":"host","bootID":"b","bootTime":"2026-01-01T00:00:00Z","conditions":["a/B"],"heartbeatSeconds":300,"written":{}}"#,
            "readiness.k8s.io/held-u1": r#"{"rule-name":"gpu","key":"readiness.k8s.io/gpu","effect":"NoExecute","since":"2026-01-01T00:00:05Z","adopted":true,"service":"Serving","stuck":{"condition":"S","status":"True","since":"2026-01-01T00:00:06Z"}}"#,
            "readiness.k8s.io/pending-u2": r#"{"rule-name":"disk","reason":"Budget","since":"2026-01-01T00:00:07Z"}"#,
            "readiness.k8s.io/bootstrap-completed-u4": r#"{"rule-name":"csi","notInheritedBy":["u5"]}"#,
            "readiness.k8s.io/bootstrap-completed-u3": r#"{"rule-name":"cni"}"#,
        });
        let condition = json!({
            "type": "a/B", "status": "False", "reason": CONFIG_INVALID,
            "lastHeartbeatTime": "2026-01-01T00:00:09Z", "lastTransitionTime": "2026-01-01T00:00:08Z",
        });
        let node = json!({
            "metadata": {"name": name, "labels": {"pool": "gpu", "host": name}, "annotations": annotations},
            "spec": {"taints": [{"key": "readiness.k8s.io/gpu", "effect": "NoExecute"}]},
            "status": {"conditions": [condition]},
        });
        serde_json::from_value::<SlimNode>(node).unwrap().into()
    }

    #[test]
    fn all_that_a_judgement_reads_survives_packing() {
        assert!(node("a").annotations.unreadable.is_empty());
        assert_eq!(PackedNode::new(node("a"), &mut Dictionary::default()).unpack(), node("a"));
    }

    #[test]
    fn a_second_node_adds_only_its_own_words_and_takes_them_with_it() {
        let mut dictionary = Dictionary::default();
        let _first = PackedNode::new(node("a"), &mut dictionary);
        let words = dictionary.0.len();
        drop(PackedNode::new(node("b"), &mut dictionary));
        assert_eq!(dictionary.0.len(), words + 1);
        dictionary.sweep();
        assert_eq!(dictionary.0.len(), words);
    }
}
