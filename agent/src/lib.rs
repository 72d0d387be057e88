//! The node agent: it probes, writes its Node's conditions, and moves its Node's taints.

pub mod check;
pub mod probes;
pub mod wait;
