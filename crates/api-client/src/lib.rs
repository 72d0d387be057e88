//! How all three programs reach the API server: with whatever kubectl would, and again after a failure.
//!
//! The plugin runs on laptops, so nothing here may need Linux.

mod backoff;
mod failure;
pub mod kubeconfig;
mod nist_p521;
mod proxy;
pub mod tls;
mod unusable;
mod watch;

pub use backoff::Backoff;
pub use failure::{DEADLINE, describe, failure_of, failure_of_status, request};
pub use rules::client::{Event, Failure, FailureKind, Mirror};
pub use watch::{Watch, watch};
