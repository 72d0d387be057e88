//! The chart's admission policies, on whichever Kubernetes version the run asks for.

mod auto_tolerate;
mod eviction_warning;
mod fence;
mod versions;

use harness::{Cluster, Shared, eventually_eq};
use serde_json::{Value, json};

/// Mutating policies arrived in 1.32.
fn can_mutate(cluster: &Cluster) -> bool {
    cluster.minor() >= 32
}

fn values(cluster: &Cluster) -> Value {
    json!({"agent": {"enabled": false}, "autoTolerate": {"enabled": can_mutate(cluster)}})
}

/// One cluster for these tests. Neither the release nor its namespace has the default name, since a policy with
/// a name baked in would match nobody and pass every positive test.
async fn cluster() -> Cluster {
    static CLUSTER: Shared = Shared::new();
    let start = async {
        let options = Cluster::private().release("gate", "platform").mutating_policies().controllers();
        let cluster = options.without_chart().start().await;
        cluster.install_chart(&values(&cluster)).await;
        cluster
    };
    CLUSTER.get(start).await
}

/// The request must have been refused by the fence, for the reason given.
#[track_caller]
fn assert_fenced(reply: kube::Result<Value>, reason: &str, request: &Value) {
    let Err(kube::Error::Api(status)) = &reply else { panic!("{request} was not refused: {reply:?}") };
    let message = &status.message;
    assert!(message.contains("node-readiness-fence") && message.contains(reason), "{request}: {message}");
    assert_eq!(status.code, 403);
}

#[tokio::test]
async fn the_type_checker_has_no_warning_about_any_policy() {
    let cluster = cluster().await;
    let statuses = async || {
        let list =
            cluster.rest().get("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies").await;
        list.unwrap()["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|policy| policy["status"].clone())
            .collect::<Vec<_>>()
    };
    let clean = json!({"observedGeneration": 1, "typeChecking": {}});
    eventually_eq("the policies' statuses", statuses, vec![clean; 4]).await;
}
