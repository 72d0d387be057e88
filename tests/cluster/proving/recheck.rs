//! `kubectl readiness recheck`.

use harness::{NodeExt, Output};
use serde_json::{Value, json};

use super::{Bench, CHEAP, bootstrap};
use crate::promises::{CONDITION, Scene};

impl Bench {
    async fn recheck(&self, more: &[&str]) -> Output {
        self.plugin(["recheck", &self.name, "--condition", CONDITION, "--reason=a new GPU"]).args(more).await
    }

    async fn bind_pod(&self, suffix: &str, mut metadata: Value) {
        metadata["name"] = format!("{}-{suffix}", self.name).into();
        let spec = json!({"nodeName": self.name, "containers": [{"name": "a", "image": "a"}]});
        let path = format!("/api/v1/namespaces/{}/pods", self.name);
        self.rest().post(&path, &json!({"metadata": metadata, "spec": spec})).await.unwrap();
    }
}

#[tokio::test]
async fn it_holds_a_node_whose_bootstrap_is_complete_until_the_test_passes_again() {
    let bench = Bench::new(bootstrap()).await;
    bench.answer(Some(0));
    let mut agent = bench.testing().start().await;
    bench.released().await;

    // The command holds the node by itself.
    agent.kill();
    bench.answer(Some(1));
    assert!(bench.recheck(&["--dry-run"]).await.ok().contains("(dry run)"));
    assert_eq!(bench.taint_history().await, [true, false]);
    bench.recheck(&[]).await.ok();
    assert!(bench.node(&bench.name).await.has_taint(&bench.taint));
    agent.restart().await;
    bench.shows("False", "CommandFailed").await;
    assert!(bench.plugin(["explain", &bench.name]).await.ok().contains("kubectl readiness recheck"));

    // It has not been open since it failed, so a reboot runs the test again.
    agent.reboot().await;
    bench.wait_runs(3).await;
    bench.shows("False", "CommandFailed").await;
    bench.answer(Some(0));
    bench.recheck(&[]).await.ok();
    bench.released().await;
    agent.wait_log("is rechecked for").await;

    // The request that is left on the Node does nothing more, even if the agent's record is lost.
    agent.kill();
    bench.set_annotation(&bench.name, "readiness.k8s.io/agent", None).await;
    agent.restart().await;
    bench.settle().await;
    assert_eq!((bench.runs().len(), bench.taint_history().await), (4, vec![true, false, true, false]));
}

#[tokio::test]
async fn it_refuses_beside_workloads_unless_forced_and_where_nothing_would_come_of_it() {
    let bench = Bench::of(Scene::new().await, json!({"holdAfter": "1h"})).await;
    let agent = bench.testing().start().await;
    bench.shows("True", "Skipped").await;
    bench.create_namespace(&bench.name).await;
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "1", "controller": true});
    bench.bind_pod("daemon", json!({"ownerReferences": [owner]})).await;
    bench.bind_pod("static", json!({"annotations": {"kubernetes.io/config.mirror": "1"}})).await;
    bench.bind_pod("job", json!({})).await;
    let refused = bench.recheck(&[]).await;
    assert!(
        refused.code == Some(1) && refused.stderr.contains("has 1 pod: ") && refused.stderr.contains("-job"),
        "{refused:?}"
    );

    let other = bench.plugin(["recheck", &bench.name, "--condition", CHEAP, "--reason=a"]).await.err();
    assert!(
        other.contains("no probe with `once` for example.com/Cheap; it has example.com/Ready"),
        "{other}"
    );
    bench.patch_rule(&bench.name, json!({"spec": {"suspend": true}})).await;
    assert!(bench.recheck(&["--force"]).await.err().contains("no rule would hold"));
    assert_eq!(bench.taint_history().await, [false]);
    bench.patch_rule(&bench.name, json!({"spec": {"suspend": false}})).await;

    bench.answer(Some(1));
    bench.recheck(&["--force"]).await.ok();
    bench.shows("False", "CommandFailed").await;
    // Its pods still run, so an edit does not start the test again.
    agent.write_probes(bench.probes(2));
    agent.wait_log("reloaded the probe files").await;
    bench.settle().await;
    assert_eq!((bench.runs().len(), bench.taint_history().await), (1, vec![false, true]));
}
