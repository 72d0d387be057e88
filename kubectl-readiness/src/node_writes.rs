//! Changing Nodes that agents and kubelets are changing too.

use api_client::{Failure, FailureKind};
use futures_util::{StreamExt, stream};
use kube::api::{Patch, PatchParams};
use rules::{NodeView, SlimNode};
use serde_json::Value;

use crate::{args::DryRun, cluster::Cluster, output::Progress};

const AT_ONCE: usize = 16;
const ATTEMPTS: usize = 10;

/// A patch that names the Node's resourceVersion.
pub enum Write {
    /// A merge patch of the Node.
    Node(Value),
    /// A strategic merge patch of `nodes/status`.
    Status(Value),
}

/// A write that has landed, or that there was no need for.
pub struct Written {
    pub before: NodeView,
    pub after: NodeView,
}

pub fn patch_params(dry_run: DryRun) -> PatchParams {
    let field_manager = Some("kubectl-readiness".to_owned());
    PatchParams { dry_run: dry_run.on, field_manager, ..PatchParams::default() }
}

/// Makes the write that `plan` wants, planning again from a fresh Node if another writer got in between.
pub async fn guarded(
    cluster: &Cluster,
    mut node: NodeView,
    dry_run: DryRun,
    plan: impl Fn(&NodeView) -> Option<Write>,
) -> Result<Written, Failure> {
    let api = cluster.api::<SlimNode>();
    let how = patch_params(dry_run);
    let mut attempts = 1;
    loop {
        let reply = match plan(&node) {
            None => return Ok(Written { after: node.clone(), before: node }),
            Some(Write::Node(patch)) => cluster.ask(api.patch(&node.name, &how, &Patch::Merge(patch))).await,
            Some(Write::Status(patch)) => {
                cluster.ask(api.patch_status(&node.name, &how, &Patch::Strategic(patch))).await
            }
        };
        match reply {
            Err(failure) if failure.kind == FailureKind::Conflict && attempts < ATTEMPTS => {
                attempts += 1;
                node = cluster.node(&node.name).await?;
            }
            reply => return reply.map(|after| Written { before: node, after: after.into() }),
        }
    }
}

/// Works on several nodes at a time, with progress. One node's failure stops no other.
pub async fn for_each<T>(
    what: &str,
    nodes: Vec<NodeView>,
    work: impl AsyncFn(NodeView) -> Result<T, Failure>,
) -> Vec<(String, Result<T, Failure>)> {
    let mut progress = Progress::new(what, Some(nodes.len()));
    let named = async |node: NodeView| (node.name.clone(), work(node).await);
    stream::iter(nodes).map(named).buffered(AT_ONCE).inspect(|_| progress.advance(1)).collect().await
}
