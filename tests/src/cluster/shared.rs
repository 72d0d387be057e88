//! One cluster for many tests.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::OnceCell;

use super::Cluster;

/// A cluster in a `static`, started by the first test that needs it.
#[derive(Default)]
pub struct Shared {
    cluster: OnceCell<Cluster>,
    tried: AtomicBool,
}

impl Shared {
    pub const fn new() -> Self {
        Self { cluster: OnceCell::const_new(), tried: AtomicBool::new(false) }
    }

    /// Awaits `start` at most once, so that a cluster that cannot start fails the other tests at once.
    pub async fn get(&self, start: impl Future<Output = Cluster>) -> Cluster {
        let once = async || {
            assert!(
                !self.tried.swap(true, Ordering::Relaxed),
                "the cluster did not start; see the first failure"
            );
            start.await
        };
        // A client belongs to the runtime that made it, and each test has its own runtime.
        Cluster::attach(self.cluster.get_or_init(once).await.plane.clone()).await
    }
}
