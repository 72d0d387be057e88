//! A small cluster on a virtual clock, put through random histories.
//!
//! Agents act on stale views, one request at a time, and may die between any two. [`oracle`] checks every
//! write that lands; then the disturbances stop, and the cluster must converge and go quiet.
//! `SEED=n` replays one history and `HISTORIES=n` runs another number of them.

mod oracle;
pub mod random;
mod world;

use std::{env, panic::catch_unwind, thread};

use world::World;

const EVENTS: usize = 60;

fn history(seed: u64) -> oracle::Coverage {
    let mut world = World::new(seed);
    for _ in 0..EVENTS {
        world.disturb();
        world.work();
    }
    world.calm_down();
    oracle::check_converged(&world);
    world.check_quiet();
    world.coverage
}

#[test]
fn ten_thousand_histories_break_no_promise_and_end_quiet() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("SEED").map_or(0..number("HISTORIES").unwrap_or(10_000), |seed| seed..seed + 1);
    let run = |seed| {
        catch_unwind(|| history(seed))
            .unwrap_or_else(|_| panic!("history failed; replay it with SEED={seed}"))
    };
    let half = |parity| seeds.clone().filter(move |seed| seed % 2 == parity).map(run).collect::<Vec<_>>();
    let all = thread::scope(|scope| {
        [scope.spawn(|| half(0)), scope.spawn(|| half(1))].map(|half| half.join().unwrap())
    })
    .concat();

    // A simulation in which nothing happens would pass every check.
    for event in oracle::INTERESTING {
        let histories = all.iter().filter(|coverage| coverage.contains(event)).count();
        assert!(histories >= all.len() / 100, "only {histories} histories had {event}");
    }
}
