//! One message that names each failing device, path or series.

use std::{borrow::Cow, fmt::Display};

use super::{MAX_MESSAGE_BYTES, Problem};

/// Room for `; and 4096 more`.
const TAIL_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub reason: Cow<'static, str>,
    pub subject: String,
    /// The rest of the sentence: what was seen, and what is wanted.
    pub complaint: String,
}

impl Fault {
    pub fn new(reason: &'static str, subject: impl Display, complaint: impl Display) -> Self {
        Self { reason: reason.into(), subject: subject.to_string(), complaint: complaint.to_string() }
    }

    /// A failure with the reason of the first, if there is one. Those for which there is no room are counted.
    pub fn failure(faults: &[Self]) -> Option<Problem> {
        let reason = faults.first()?.reason.clone();
        let plain = sentences(faults, |subjects| subjects.join(", "));
        let message = if plain.len() <= MAX_MESSAGE_BYTES { plain } else { shortened(faults) };
        Some(Problem { certain: true, conclusive: false, reason, message })
    }
}

fn shortened(faults: &[Fault]) -> String {
    let first = |count: usize| sentences(&faults[..count], braced);
    let room = |count| MAX_MESSAGE_BYTES - if count < faults.len() { TAIL_BYTES } else { 0 };
    let fitting = (1..=faults.len()).take_while(|&count| first(count).len() <= room(count)).count().max(1);
    match faults.len() - fitting {
        0 => first(fitting),
        left => format!("{}; and {left} more", first(fitting)),
    }
}

/// One for each complaint.
fn sentences(faults: &[Fault], list: impl Fn(&[&str]) -> String) -> String {
    let mut groups = Vec::<(&str, Vec<&str>)>::new();
    for Fault { subject, complaint, .. } in faults {
        match groups.iter_mut().find(|(known, _)| known == complaint) {
            Some((_, subjects)) => subjects.push(subject),
            None => groups.push((complaint, vec![subject])),
        }
    }
    let sentence = |(complaint, subjects): &(&str, Vec<&str>)| match subjects[..] {
        [only] => format!("{only} {complaint}"),
        _ => format!("each of {} {complaint}", list(subjects)),
    };
    Vec::from_iter(groups.iter().map(sentence)).join("; ")
}

/// As a shell has it: `/sys/block/{md0,md1}/md/degraded`. No word is split.
fn braced(subjects: &[&str]) -> String {
    let split = |subject| Vec::from_iter(str::split_inclusive(subject, ['/', '{', ' ']));
    let subjects = Vec::from_iter(subjects.iter().copied().map(split));
    let Some(first) = subjects.first() else { return String::new() };
    let most = subjects.iter().map(Vec::len).min().unwrap_or(0).saturating_sub(1);
    let head = (0..most).take_while(|&at| subjects.iter().all(|it| it[at] == first[at])).count();
    let is_shared =
        |&back: &usize| subjects.iter().all(|it| it[it.len() - back] == first[first.len() - back]);
    let tail = (1..=most - head).take_while(is_shared).count();
    let middle = |words: &Vec<&str>| words[head..words.len() - tail].concat();
    let middles = Vec::from_iter(subjects.iter().map(middle));
    // The separator before a shared end is shared too.
    let separator =
        ["/", " "].into_iter().find(|end| middles.iter().all(|it| it.ends_with(end))).unwrap_or("");
    let middles = Vec::from_iter(middles.iter().map(|it| &it[..it.len() - separator.len()])).join(",");
    format!("{}{{{middles}}}{separator}{}", first[..head].concat(), first[first.len() - tail..].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(ports: usize) -> String {
        let down =
            |port| Fault::new("Down", format!("/sys/class/infiniband/mlx5_{port}/ports/1/state"), "is 1");
        let faults = [Fault::new("Slow", "eth0", "is slow")].into_iter().chain((0..ports).map(down));
        Fault::failure(&Vec::from_iter(faults)).unwrap().message
    }

    #[test]
    fn every_subject_is_named_while_there_is_room_and_counted_after_that() {
        let path = |name: &str| format!("/sys/class/infiniband/{name}/ports/1/state");
        assert_eq!(message(2), format!("eth0 is slow; each of {}, {} is 1", path("mlx5_0"), path("mlx5_1")));
        let names = Vec::from_iter((0..32).map(|port| format!("mlx5_{port}"))).join(",");
        assert_eq!(message(32), format!("eth0 is slow; each of {} is 1", path(&format!("{{{names}}}"))));
        let many = message(4000);
        assert!(many.len() <= MAX_MESSAGE_BYTES, "{many}");
        assert!(
            many.ends_with(&format!("is 1; and {} more", 4000 - many.matches("mlx5_").count())),
            "{many}"
        );
    }
}
