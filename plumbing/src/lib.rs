//! What the agent and the shim share at run time: the way to the API server and back after a failure,
//! logging, metrics and the health server.

mod beat;
pub mod client;
mod dial;
mod failure_log;
mod heard;
pub mod logging;
pub mod metrics;
pub mod protobuf;
mod queue;
pub mod server;
mod signals;
pub mod systemd;
mod transport;
mod url_login;

pub use api_access::{
    Backoff, Event, Failure, FailureKind, Mirror, Watch, describe, failure_of, failure_of_status, request,
    tls, watch,
};
pub use beat::until_next_beat;
pub use failure_log::FailureLog;
pub use signals::Shutdown;
pub use url_login::basic_credentials;
