//! What the agent and the shim share at run time: the way to the API server and back after a failure,
//! logging, metrics and the health server.

pub mod client;
mod dial;
mod failure_log;
mod last_read;
pub mod logging;
pub mod metrics;
pub mod protobuf;
mod queue;
pub mod server;
mod shared_tick;
mod signals;
pub mod systemd;
mod transport;
mod url_login;

pub use api_client::{
    Backoff, Event, Failure, FailureKind, Mirror, Watch, describe, failure_of, failure_of_status, request,
    tls, watch,
};
pub use failure_log::FailureLog;
pub use shared_tick::until_shared_tick;
pub use signals::Shutdown;
pub use url_login::basic_credentials;
