//! The newest known revision of the agent's Node. Revisions come from the watch and from replies, in
//! either order.

use kube::runtime::watcher::Event;
use rules::{NodeView, SlimNode};

#[derive(Default)]
pub struct OwnNode {
    view: Option<NodeView>,
    newest: u64,
    /// The list in progress has shown the Node.
    listed: bool,
    /// The watch works, so a missing Node does not exist.
    pub is_watched: bool,
    /// The Node may have changed in a way that we have not seen; it must be read before it is judged.
    pub is_doubtful: bool,
}

impl OwnNode {
    pub fn get(&self) -> Option<&NodeView> {
        self.view.as_ref()
    }

    pub fn take_event(&mut self, event: Event<SlimNode>) {
        match event {
            Event::Init => self.listed = false,
            Event::InitApply(node) => {
                self.listed = true;
                let node = NodeView::from(node);
                if self.revision(&node) < self.newest {
                    // The list raced with a write, or etcd was restored and counts from lower down.
                    self.newest = 0;
                    self.is_doubtful = true;
                }
                self.offer(node);
            }
            Event::InitDone if self.listed => self.is_watched = true,
            Event::InitDone => *self = Self { is_watched: true, ..Self::default() },
            Event::Apply(node) => drop(self.offer(node.into())),
            Event::Delete(node) => {
                if self.offer(node.into()) {
                    self.view = None;
                }
            }
        }
    }

    /// Takes `node` unless a newer revision is known.
    pub fn offer(&mut self, node: NodeView) -> bool {
        let revision = self.revision(&node);
        let is_news = revision >= self.newest;
        if is_news {
            (self.newest, self.view) = (revision, Some(node));
        }
        is_news
    }

    fn revision(&self, node: &NodeView) -> u64 {
        node.resource_version.parse().unwrap_or(self.newest)
    }

    /// The Node with this UID no longer exists. Its successor may already have been seen.
    pub fn lose(&mut self, uid: &str) {
        self.view.take_if(|node| node.uid == uid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn revision(number: u64) -> SlimNode {
        let metadata = serde_json::json!({"name": "n", "uid": "u", "resourceVersion": number.to_string()});
        serde_json::from_value(serde_json::json!({"metadata": metadata})).unwrap()
    }

    #[test]
    fn an_older_watch_event_never_replaces_a_reply() {
        let mut node = OwnNode::default();
        node.offer(revision(10).into());
        node.take_event(Event::Apply(revision(9)));
        assert_eq!(node.get().unwrap().resource_version, "10");
    }

    #[test]
    fn a_late_reply_does_not_bring_a_deleted_node_back() {
        let mut node = OwnNode::default();
        node.take_event(Event::Delete(revision(11)));
        node.offer(revision(10).into());
        assert_eq!(node.get(), None);
    }

    #[test]
    fn after_etcd_is_restored_the_node_is_read_again_and_believed() {
        let mut node = OwnNode::default();
        node.offer(revision(900).into());
        node.take_event(Event::InitApply(revision(40)));
        assert!(node.is_doubtful);
        assert_eq!(node.get().unwrap().resource_version, "40");
    }
}
