//! The one way to keep a copy of what a watch shows.

use std::collections::{BTreeMap, BTreeSet};

use super::failure::Failure;

/// What a watch says, with each object's name. A list runs from `Init` to `InitDone`, and follows any failure.
#[derive(Clone, Debug, PartialEq)]
pub enum Event<K> {
    Init,
    InitApply(String, K),
    InitDone,
    Apply(String, K),
    Delete(String, K),
    Failed(Failure),
}

impl<K> Event<K> {
    pub fn map<T>(self, convert: impl FnOnce(K) -> T) -> Event<T> {
        match self {
            Self::Init => Event::Init,
            Self::InitApply(name, object) => Event::InitApply(name, convert(object)),
            Self::InitDone => Event::InitDone,
            Self::Apply(name, object) => Event::Apply(name, convert(object)),
            Self::Delete(name, object) => Event::Delete(name, convert(object)),
            Self::Failed(failure) => Event::Failed(failure),
        }
    }
}

/// The objects of one watch by name, and whether they are up to date.
#[derive(Clone, Debug)]
pub struct Mirror<T> {
    /// The owner may also put the reply to a write here, since it can come before the watch's event.
    pub items: BTreeMap<String, T>,
    /// Names that the list in progress has not shown yet. Updating in place avoids a second copy.
    unlisted: BTreeSet<String>,
    is_current: bool,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), unlisted: BTreeSet::new(), is_current: false }
    }
}

impl<T> Mirror<T> {
    /// A list has ended and the watch has not failed since.
    pub fn is_current(&self) -> bool {
        self.is_current
    }

    /// `keep` makes the item from the object and the item's last version. `None` leaves the object out.
    pub fn apply<K>(&mut self, event: Event<K>, keep: impl FnOnce(K, Option<T>) -> Option<T>) {
        match event {
            Event::Init => (self.unlisted, self.is_current) = (self.items.keys().cloned().collect(), false),
            Event::InitApply(name, object) | Event::Apply(name, object) => {
                self.unlisted.remove(&name);
                let item = keep(object, self.items.remove(&name));
                self.items.extend(item.map(|item| (name, item)));
            }
            Event::Delete(name, _) => drop(self.items.remove(&name)),
            Event::InitDone => {
                self.items.retain(|name, _| !self.unlisted.contains(name));
                self.is_current = true;
            }
            Event::Failed(_) => self.is_current = false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_drops_what_it_does_not_show_and_only_its_end_makes_the_copy_current() {
        let mut mirror = Mirror::default();
        let mut apply = |event| {
            mirror.apply(event, |new: u8, last| (new > 0).then_some(new + last.unwrap_or(0)));
            (mirror.is_current(), Vec::from_iter(mirror.items.values().copied()))
        };
        assert_eq!(apply(Event::InitDone), (true, vec![]));
        assert_eq!(apply(Event::Apply("a".into(), 1)), (true, vec![1]));
        assert_eq!(apply(Event::Apply("b".into(), 2)), (true, vec![1, 2]));
        assert_eq!(apply(Event::Apply("unwanted".into(), 0)), (true, vec![1, 2]));
        assert_eq!(apply(Event::Failed(Failure::timed_out())), (false, vec![1, 2]));
        assert_eq!(apply(Event::Init), (false, vec![1, 2]));
        assert_eq!(apply(Event::InitApply("b".into(), 5)), (false, vec![1, 7]));
        assert_eq!(apply(Event::InitDone), (true, vec![7]));
        assert_eq!(apply(Event::Delete("b".into(), 0)), (true, vec![]));
    }
}
