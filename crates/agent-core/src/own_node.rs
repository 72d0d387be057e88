//! The newest known revision of the agent's Node. Revisions come from the watch and from replies, in
//! either order.

use std::sync::Arc;

use rules::NodeView;
use rules::client::{Event, Mirror};

#[derive(Default)]
pub struct OwnNode {
    mirror: Mirror<Arc<NodeView>>,
    newest: u64,
    /// The Node may have changed in a way that we have not seen; it must be read before it is judged.
    pub is_doubtful: bool,
}

impl OwnNode {
    pub fn get(&self) -> Option<&Arc<NodeView>> {
        self.mirror.items.values().next()
    }

    /// The watch works, so a missing Node does not exist.
    pub fn is_watched(&self) -> bool {
        self.mirror.is_current()
    }

    /// Whether what [`Self::get`] returns can be acted on.
    pub fn is_certain(&self) -> bool {
        self.is_watched() && !(self.is_doubtful && self.get().is_some())
    }

    pub fn newest(&self) -> u64 {
        self.newest
    }

    pub fn take_event(&mut self, event: Event<Arc<NodeView>>) {
        match &event {
            Event::InitApply(_, node) => {
                // If it is older, the list raced with a write, or etcd was restored and counts from lower down.
                self.is_doubtful |= self.revision(node) < self.newest;
                self.newest = self.revision(node);
            }
            Event::Apply(_, node) | Event::Delete(_, node) if !self.note_revision(node) => return,
            _ => {}
        }
        let is_listed = matches!(event, Event::InitDone);
        self.mirror.apply(event, |node, _| Some(node));
        if is_listed && self.get().is_none() {
            self.newest = 0;
        }
    }

    /// Takes a reply, unless the watch has shown something newer since `newest_when_asked`.
    pub fn take_reply(&mut self, node: Arc<NodeView>, newest_when_asked: u64) {
        // A reply is never stale, so a lower revision than we knew means that etcd was restored.
        if self.newest == newest_when_asked {
            self.newest = self.newest.min(self.revision(&node));
        }
        if self.note_revision(&node) {
            self.mirror.items.insert(node.name.clone(), node);
        }
    }

    /// The Node with this UID no longer exists. Its successor may already have been seen.
    pub fn lose(&mut self, uid: &str) {
        self.mirror.items.retain(|_, node| node.uid != uid);
    }

    /// Returns whether `node` is as new as any that has been seen.
    fn note_revision(&mut self, node: &NodeView) -> bool {
        let revision = self.revision(node);
        self.newest = self.newest.max(revision);
        revision == self.newest
    }

    fn revision(&self, node: &NodeView) -> u64 {
        node.resource_version.parse().unwrap_or(self.newest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn revision(number: u64) -> Arc<NodeView> {
        Arc::new(NodeView { name: "n".into(), resource_version: number.to_string(), ..NodeView::default() })
    }

    #[test]
    fn an_older_watch_event_never_replaces_a_reply() {
        let mut node = OwnNode::default();
        node.take_reply(revision(10), 0);
        node.take_event(Event::Apply("n".into(), revision(9)));
        assert_eq!(node.get(), Some(&revision(10)));
    }

    #[test]
    fn a_late_reply_does_not_bring_a_deleted_node_back() {
        let mut node = OwnNode::default();
        node.take_event(Event::Delete("n".into(), revision(11)));
        node.take_reply(revision(10), 9);
        assert_eq!(node.get(), None);
    }

    #[test]
    fn after_etcd_is_restored_a_list_is_doubted_and_a_reply_believed() {
        let mut node = OwnNode::default();
        node.take_reply(revision(900), 0);
        node.take_event(Event::InitApply("n".into(), revision(40)));
        assert!(node.is_doubtful);
        assert_eq!(node.get(), Some(&revision(40)));
        node.take_reply(revision(30), node.newest());
        assert_eq!(node.get(), Some(&revision(30)));
    }
}
