//! The order that `after` puts probes in.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::probe::Probe;

/// The circle that `new` would close among `others`, from its condition back to that.
pub(crate) fn circle<'a>(new: &'a Probe, others: &'a [Probe]) -> Option<Vec<&'a str>> {
    let start = new.condition().filter(|_| !new.after.is_empty())?;
    let shares_a_node = |other: &&Probe| {
        new.node_selector
            .as_ref()
            .zip(other.node_selector.as_ref())
            .is_none_or(|(one, other)| one.overlaps(other))
    };
    let mut waits_for = BTreeMap::<&str, Vec<&str>>::new();
    let others = others.iter().filter(|it| !it.after.is_empty() && !it.makes_events && it.name != start);
    for probe in others.filter(shares_a_node).chain([new]) {
        waits_for.entry(&probe.name).or_default().extend(probe.after.iter().map(String::as_str));
    }
    let (mut reached_from, mut open) = (BTreeMap::new(), VecDeque::from([start]));
    while let Some(name) = open.pop_front() {
        for next in waits_for.remove(name).unwrap_or_default() {
            reached_from.entry(next).or_insert(name);
            open.push_back(next);
        }
    }
    let mut circle = vec![start, reached_from.get(start)?];
    while let Some(last) = circle.last().filter(|last| **last != start) {
        circle.push(reached_from.get(last)?);
    }
    circle.reverse();
    Some(circle)
}

/// The places in `probes` of those that wait for no other, then of those that wait only for these, and so on.
pub fn stages(probes: &[Probe]) -> Vec<Vec<usize>> {
    let (mut left, mut stages) = (Vec::from_iter(probes.iter().enumerate()), Vec::new());
    while !left.is_empty() {
        let to_come = BTreeSet::from_iter(left.iter().filter_map(|(_, probe)| probe.condition()));
        let is_free = |probe: &Probe| probe.after.iter().all(|name| !to_come.contains(name.as_str()));
        // Probes for different kinds of node may wait for each other.
        let is_stuck = !left.iter().any(|(_, probe)| is_free(probe));
        stages.push(
            left.extract_if(.., |(_, probe)| is_stuck || is_free(probe)).map(|(place, _)| place).collect(),
        );
    }
    stages
}
