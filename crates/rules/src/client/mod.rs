//! What a client of the API server keeps: copies of what it watches, and why a request failed.

mod failure;
mod mirror;

pub use failure::{Failure, FailureKind};
pub use mirror::{Event, Mirror};
