//! Judging and planning, on a virtual clock.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod examples;
mod fixtures;
mod plans;
mod properties;
mod random;
mod statuses;
mod stored;
