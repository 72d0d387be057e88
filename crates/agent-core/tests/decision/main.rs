//! Judging and planning, on a virtual clock.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bench;
mod examples;
mod fixtures;
mod plans;
mod properties;
mod random;
mod service;
#[path = "../../../rules/tests/api/specs.rs"]
mod specs;
mod statuses;
mod stored;
