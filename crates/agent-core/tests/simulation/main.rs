//! Real [`agent_core::Core`]s against a model of the API server, on virtual clocks, through random histories.
//!
//! A history disturbs a small cluster for a minute or two. Then the disturbances stop, but not the history's
//! [`scenario::Adversary`]. [`safety`] checks every write as it lands, and [`outcome`] that every node has reached
//! its right state by a deadline, with few requests. `SEED=n` replays one history with a trace, and `HISTORIES=n`
//! runs another number of them.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod agent;
mod checks;
mod disturb;
mod escalations;
mod network;
mod nodes;
mod outcome;
mod patch;
mod probes;
mod promises;
mod proving;
mod rule_watch;
mod safety;
mod scenario;
mod service;
mod store;
mod successors;
mod world;

use std::{collections::BTreeMap, env, panic::catch_unwind, sync::Mutex, thread};

use world::{Coverage, World};

/// With the system's allocator a quarter of the time goes there.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A simulation in which nothing happens would pass every check, so each of these must be in 1 history of 500.
const INTERESTING: [&str; 42] = [
    "a hold",
    "a hold after a reboot",
    "a hold within a budget",
    "a hold for a stale condition",
    "a timer that ran out",
    "a release",
    "a release for a deleted rule",
    "a last taint kept",
    "a gate closed by an agent that cannot start",
    "a condition deleted",
    "a conflict",
    "a write on a narrow guard",
    "a request that landed late",
    "a refusal",
    "a full budget",
    "a hold within a percentage",
    "a second slot from a percentage",
    "a hold within the default budget",
    "a hold of a cordoned node",
    "a NoExecute hold deferred on a cordoned node",
    "a slot for a hold that began without one",
    "a hold that counts since an uncordon",
    "an adopted hold that counts",
    "a release for the override on a rule",
    "a release of a new node by a frozen rule",
    "a hold within a budget after the override on a rule",
    "an escalation after an uncordon",
    "an escalation",
    "an escalation of a node that registered tainted",
    "an escalated Node replaced",
    "an escalation that found no slot",
    "an escalation after a freeze",
    "an escalation whose annotations were wiped",
    "a bootstrap inherited",
    "a successor that had to pass",
    "a NoExecute hold",
    "a release for one of several overrides",
    "an annotation refused",
    "a contested write",
    "a freeze noticed",
    "settling",
    "standing by",
];

const FAILURES_SHOWN: usize = 10;

fn number(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn ten_thousand_histories_break_no_promise_and_end_quiet() {
    run_histories(|seed, is_traced| World::new(seed, is_traced).run(), &INTERESTING);
}

#[test]
fn ten_thousand_histories_of_tests_and_quarantines_disturb_no_workload_and_release_no_node_unproved() {
    run_histories(|seed, is_traced| World::proving(seed, is_traced).run(), &proving::INTERESTING);
}

#[test]
fn ten_thousand_histories_of_a_log_miss_no_fault_and_count_none_twice() {
    run_histories(probes::run, &probes::INTERESTING);
}

#[test]
fn ten_thousand_histories_of_components_end_only_the_failure_that_is_cleared() {
    run_histories(probes::components::run, &probes::components::INTERESTING);
}

/// Each of these has shown a rare fault. A seed stands for its history only while the model stays the same.
#[test]
fn the_rare_histories_pass() {
    for seed in [873, 5347] {
        World::new(seed, false).run();
    }
    for seed in [42_703, 66_595, 110_372, 122_353, 157_214, 539_201, 736_368, 825_397, 970_284] {
        probes::run(seed, false);
    }
}

fn run_histories(run: fn(u64, bool) -> Coverage, interesting: &[&str]) {
    let first = number("FIRST_SEED").unwrap_or(0);
    let seeds =
        number("SEED").map_or(first..first + number("HISTORIES").unwrap_or(10_000), |seed| seed..seed + 1);
    let (queue, failed) = (Mutex::new(seeds.clone()), Mutex::new(Vec::new()));
    let counts = Mutex::new(BTreeMap::<&str, u64>::new());
    let next = || queue.lock().unwrap().next().filter(|_| failed.lock().unwrap().len() < FAILURES_SHOWN);
    let work = || {
        while let Some(seed) = next() {
            match catch_unwind(|| run(seed, number("SEED").is_some())) {
                Ok(seen) => {
                    seen.into_iter().for_each(|event| *counts.lock().unwrap().entry(event).or_default() += 1)
                }
                Err(_) => {
                    eprintln!("replay it with SEED={seed}");
                    failed.lock().unwrap().push(seed);
                }
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these histories failed");
    let counts = counts.into_inner().unwrap();
    let histories = |event: &str| counts.get(event).copied().unwrap_or(0);
    interesting.iter().for_each(|event| println!("{:>8} histories had {event}", histories(event)));
    let rare = interesting.iter().copied().filter(|event| histories(event) < (seeds.end - seeds.start) / 500);
    assert_eq!(Vec::from_iter(rare), [""; 0], "too few histories had these");
}
