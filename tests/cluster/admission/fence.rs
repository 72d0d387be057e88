//! What each of our identities may and may not write.

use harness::{Cluster, NodeExt, RULES, Rest, eventually, rule, unique};
use serde_json::{Map, Value, json};

use super::{assert_fenced, cluster};

const KUBERNETES_CONDITIONS: [&str; 5] =
    ["Ready", "NetworkUnavailable", "MemoryPressure", "DiskPressure", "PIDPressure"];

/// A well-furnished Node, and its agent under both identities.
struct Fenced {
    cluster: Cluster,
    name: String,
    agents: [Rest; 2],
}

impl Fenced {
    async fn new() -> Self {
        let (cluster, name) = (cluster().await, unique("fenced"));
        cluster.create_node(&name, &[("pool", "gpu")], &["example.com/a=1", "example.com/b:NoExecute"]).await;
        let metadata = json!({
            "annotations": {"example.com/note": "x", "readiness.k8s.io/override": "{}"},
            "finalizers": ["example.com/keep"],
        });
        cluster.patch_node(&name, json!({"metadata": metadata, "spec": {"unschedulable": true}})).await;
        let agents =
            [cluster.host_identity(&name).rest().await, cluster.pod_identity(&name).await.rest().await];
        let fenced = Self { cluster, name, agents };
        let (path, label) = (fenced.path("?dryRun=All"), json!({"metadata": {"labels": {"a": "b"}}}));
        eventually("the fence", async || fenced.agents[0].merge_patch(&path, &label).await, Result::is_err)
            .await
            .unwrap_err();
        fenced
    }

    fn path(&self, suffix: &str) -> String {
        format!("/api/v1/nodes/{}{suffix}", self.name)
    }

    async fn refuses(&self, suffix: &str, patch: Value, reason: &str) {
        for agent in &self.agents {
            assert_fenced(agent.strategic_patch(&self.path(suffix), &patch).await, reason, &patch);
        }
    }

    async fn refuses_on_both_resources(&self, metadata: Value, reason: &str) {
        for suffix in ["", "/status"] {
            self.refuses(suffix, json!({"metadata": metadata}), reason).await;
        }
    }

    /// Holds and releases the node with every kind of write that an agent makes.
    async fn allows_an_agents_work(&self) {
        let taints = json!(self.cluster.node(&self.name).await.taints());
        let mut held = taints.clone();
        held.as_array_mut().unwrap().insert(1, json!({"key": "readiness.k8s.io/gpu", "effect": "NoExecute"}));
        let marks = |value: Value| {
            let keys = ["agent", "history", "held-1", "pending-1", "recent-holds-1", "bootstrap-completed-1"];
            json!({"annotations": Map::from_iter(keys.map(|key| (format!("readiness.k8s.io/{key}"), value.clone())))})
        };
        let status = |field: &str, value: &str| {
            let kinds = ["example.com/GPUReady", "readiness.k8s.io/AgentReady"];
            json!({"conditions": kinds.map(|kind| json!({"type": kind, field: value}))})
        };
        for agent in &self.agents {
            for (suffix, patch) in [
                ("", json!({"metadata": marks(json!("1")), "spec": {"taints": held}})),
                ("/status", json!({"metadata": marks(json!("2")), "status": status("status", "True")})),
                ("/status", json!({"status": status("$patch", "delete")})),
                ("", json!({"metadata": marks(Value::Null), "spec": {"taints": taints}})),
            ] {
                agent.strategic_patch(&self.path(suffix), &patch).await.unwrap();
            }
        }
    }

    fn slot(&self, rule: &str, index: &str) -> Value {
        json!({
            "metadata": {
                "name": format!("{rule}-{index}"),
                "labels": {"readiness.k8s.io/rule-uid": rule},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": "unset"}],
            },
            "spec": {"holderIdentity": self.name},
        })
    }

    /// With the Node's real UID, or the garbage collector would take the slot away.
    async fn lasting_slot(&self, rule: &str) -> Value {
        let mut slot = self.slot(rule, "0");
        slot["metadata"]["ownerReferences"][0]["uid"] =
            json!(self.cluster.node(&self.name).await.metadata.uid);
        slot
    }

    fn leases(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.cluster.namespace())
    }
}

#[tokio::test]
async fn an_agent_may_hold_and_release_its_own_node() {
    Fenced::new().await.allows_an_agents_work().await;
}

#[tokio::test]
async fn an_agent_may_mark_a_node_that_has_no_annotations_taints_or_conditions() {
    let (cluster, name) = (cluster().await, unique("bare"));
    cluster.rest().post("/api/v1/nodes", &json!({"metadata": {"name": name}})).await.unwrap();
    cluster.patch_node(&name, json!({"spec": {"taints": null}})).await;
    let (agent, path) = (cluster.host_identity(&name).rest().await, format!("/api/v1/nodes/{name}"));
    let taint = json!([{"key": "readiness.k8s.io/gpu", "effect": "NoSchedule"}]);
    for (mark, taints) in [(json!("1"), taint), (Value::Null, Value::Null)] {
        let patch = json!({"metadata": {"annotations": {"readiness.k8s.io/held-1": mark}}, "spec": {"taints": taints}});
        agent.merge_patch(&path, &patch).await.unwrap();
    }
    let condition = json!({"status": {"conditions": [{"type": "example.com/A", "status": "True"}]}});
    agent.strategic_patch(&format!("{path}/status"), &condition).await.unwrap();
}

#[tokio::test]
async fn an_agent_may_not_touch_another_node() {
    let node = Fenced::new().await;
    // A name that begins with the agent's own must not pass for it.
    let other = format!("{}-2", node.name);
    node.cluster.create_node(&other, &[], &["readiness.k8s.io/gpu"]).await;
    node.refuses("-2", json!({"spec": {"taints": []}}), "only its own Node").await;
    let condition = json!({"status": {"conditions": [{"type": "example.com/A", "status": "True"}]}});
    node.refuses("-2/status", condition, "only its own Node").await;
}

#[tokio::test]
async fn an_agent_identity_that_names_no_node_is_denied() {
    let node = Fenced::new().await;
    let patch = json!({"metadata": {"annotations": {"readiness.k8s.io/agent": "x"}}});
    for identity in [
        node.cluster.service_account_identity(node.cluster.namespace(), "node-readiness-agent").await,
        node.cluster.certificate_identity(&node.name, "node-readiness:agents"),
        node.cluster.certificate_identity("node-readiness:agent:", "node-readiness:agents"),
    ] {
        let (nameless, slot) = (identity.rest().await, node.slot("rule", "0"));
        for suffix in ["", "/status"] {
            assert_fenced(nameless.merge_patch(&node.path(suffix), &patch).await, "names no node", &patch);
        }
        assert_fenced(nameless.post(&node.leases(), &slot).await, "names no node", &slot);
    }
}

#[tokio::test]
async fn an_agent_may_not_change_metadata() {
    let node = Fenced::new().await;
    for metadata in [
        json!({"labels": {"added": "x"}}),
        json!({"labels": {"pool": "cpu"}}),
        json!({"labels": {"pool": null}}),
        json!({"labels": null}),
        json!({"finalizers": ["example.com/more"]}),
        json!({"finalizers": null}),
        json!({"generateName": "x"}),
    ] {
        node.refuses_on_both_resources(metadata, "labels, owners, finalizers").await;
    }
    let owner =
        json!({"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"}]});
    node.refuses_on_both_resources(owner, "labels, owners, finalizers").await;
}

#[tokio::test]
async fn an_agent_may_not_change_other_annotations_least_of_all_the_override() {
    let node = Fenced::new().await;
    for key in [
        "readiness.k8s.io/override",
        "readiness.k8s.io/recheck",
        "readiness.k8s.io/quarantine-ended",
        "readiness.k8s.io/agent-2",
        "readiness.k8s.io/history-2",
        "readinessxk8s.io/agent",
        "x.readiness.k8s.io/held-1",
        "example.com/note",
    ] {
        node.refuses_on_both_resources(json!({"annotations": {key: "new"}}), "may set only").await;
    }
    for annotations in
        [json!({"readiness.k8s.io/override": null}), json!({"example.com/note": null}), Value::Null]
    {
        node.refuses_on_both_resources(json!({"annotations": annotations}), "may remove only").await;
    }
}

#[tokio::test]
async fn an_agent_may_not_change_foreign_taints_or_the_rest_of_the_spec() {
    let node = Fenced::new().await;
    let taint = |text| json!(harness::taint(text));
    let (a, b) = (taint("example.com/a=1"), taint("example.com/b:NoExecute"));
    for taints in [
        json!([a]),
        json!([a, b, taint("example.com/c")]),
        json!([a, b, taint("x.readiness.k8s.io/c")]),
        json!([taint("example.com/a=2"), b]),
        json!([a, taint("example.com/b:NoSchedule")]),
        Value::Null,
    ] {
        node.refuses("", json!({"spec": {"taints": taints}}), "only taints under").await;
    }
    for spec in
        [json!({"unschedulable": null}), json!({"providerID": "x://1"}), json!({"podCIDR": "10.1.0.0/24"})]
    {
        node.refuses("", json!({"spec": spec}), "spec but taints").await;
    }
}

#[tokio::test]
async fn an_agent_may_not_change_what_kubelet_reports() {
    let node = Fenced::new().await;
    for kind in KUBERNETES_CONDITIONS {
        let condition = json!({"type": kind, "status": "False"});
        node.refuses("/status", json!({"status": {"conditions": [condition]}}), "own conditions").await;
    }
    for conditions in
        [json!([{"type": "Ready", "$patch": "delete"}]), json!([{"type": "Ready", "message": "x"}])]
    {
        node.refuses("/status", json!({"status": {"conditions": conditions}}), "own conditions").await;
    }
    for status in [
        json!({"allocatable": {"cpu": "800"}}),
        json!({"capacity": null}),
        json!({"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}),
        json!({"nodeInfo": {"bootID": "x"}}),
    ] {
        node.refuses("/status", json!({"status": status}), "status but conditions").await;
    }
}

/// The fence relies on this, and does not compare the status of such a write.
#[tokio::test]
async fn a_write_to_the_node_itself_leaves_its_status_alone() {
    let node = Fenced::new().await;
    let before = json!(node.cluster.node(&node.name).await.status);
    let status = json!({"allocatable": {"cpu": "800"}, "conditions": [{"type": "Ready", "status": "False"}]});
    for agent in &node.agents {
        let after = agent.strategic_patch(&node.path(""), &json!({"status": status})).await.unwrap();
        assert_eq!(after["status"], before);
    }
}

#[tokio::test]
async fn kubelets_and_other_writers_are_not_fenced() {
    let node = Fenced::new().await;
    let patch = json!({
        "metadata": {"labels": {"pool": "cpu"}},
        "status": {"conditions": [{"type": "Ready", "status": "False"}]},
    });
    let kubelet = node.cluster.kubelet_identity(&node.name).rest().await;
    kubelet.strategic_patch(&node.path("/status"), &patch).await.unwrap();
    node.cluster.patch_node(&node.name, json!({"spec": {"unschedulable": null, "taints": null}})).await;
}

#[tokio::test]
async fn the_fence_stays_within_the_cost_budget_on_a_very_large_node() {
    let node = Fenced::new().await;
    // Turns field tracking off. The fence skips managedFields, and they would take most of this test's time.
    node.cluster.patch_node(&node.name, json!({"metadata": {"managedFields": [{}]}})).await;
    let pairs = |count| Map::from_iter((0..count).map(|i| (format!("example.com/k{i}"), json!("v"))));
    let taints: Vec<_> = (0..500).map(|i| harness::taint(&format!("example.com/t{i}"))).collect();
    let metadata = json!({"labels": pairs(2_000), "annotations": pairs(10_000)});
    node.cluster.patch_node(&node.name, json!({"metadata": metadata, "spec": {"taints": taints}})).await;
    let conditions: Vec<_> =
        (0..500).map(|i| json!({"type": format!("example.com/C{i}"), "status": "True"})).collect();
    let images: Vec<_> = (0..1_000).map(|i| json!({"names": [format!("example.com/{i:0>700}")]})).collect();
    let large =
        node.cluster.patch_node_status(&node.name, json!({"conditions": conditions, "images": images})).await;
    assert!(json!(large).to_string().len() > 1_000_000);

    // Every check runs on a write to the status, so one that is allowed shows that all of them fit.
    let mark = json!({"metadata": {"annotations": {"readiness.k8s.io/agent": "1"}}});
    node.agents[1].merge_patch(&node.path("/status"), &mark).await.unwrap();
    let index = large.conditions().iter().position(|condition| condition.type_ == "Ready").unwrap();
    let ready = json!([{"op": "remove", "path": format!("/status/conditions/{index}")}]);
    assert_fenced(node.agents[0].json_patch(&node.path("/status"), &ready).await, "own conditions", &ready);

    node.cluster.patch_node(&node.name, json!({"metadata": {"finalizers": null}})).await;
    node.cluster.delete_node(&node.name).await;
}

#[tokio::test]
async fn an_agent_may_take_and_free_its_own_slot_but_not_free_anothers() {
    let (node, other, uid) = (Fenced::new().await, Fenced::new().await, unique("rule"));
    let (slot, path) = (node.lasting_slot(&uid).await, format!("{}/{uid}-0", node.leases()));
    for (agent, stranger) in node.agents.iter().zip(&other.agents) {
        agent.post(&node.leases(), &slot).await.unwrap();
        assert_fenced(stranger.delete(&path).await, "name its own node", &slot);
        let takeover = stranger.merge_patch(&path, &json!({"spec": {"holderIdentity": other.name}})).await;
        assert!(takeover.unwrap_err().to_string().contains("cannot patch"));
        agent.delete(&path).await.unwrap();
    }
}

#[tokio::test]
async fn an_agent_may_create_no_lease_but_a_slot_of_its_own() {
    let node = Fenced::new().await;
    let owner = node.slot("rule", "0")["metadata"]["ownerReferences"][0].clone();
    let owner_with = |field: &str, value: &str| {
        let mut owner = owner.clone();
        owner[field] = json!(value);
        owner
    };
    for (section, field, value, reason) in [
        ("spec", "holderIdentity", json!("another"), "name its own node"),
        ("spec", "holderIdentity", Value::Null, "name its own node"),
        ("metadata", "name", json!("leader"), "only slots"),
        ("metadata", "name", json!("rule-x"), "only slots"),
        ("metadata", "labels", Value::Null, "only slots"),
        ("metadata", "labels", json!({"readiness.k8s.io/rule-uid": "other"}), "only slots"),
        ("metadata", "finalizers", json!(["example.com/keep"]), "owned by"),
        ("metadata", "ownerReferences", Value::Null, "owned by"),
        ("metadata", "ownerReferences", json!([owner_with("name", "another")]), "owned by"),
        ("metadata", "ownerReferences", json!([owner_with("kind", "Namespace")]), "owned by"),
        ("metadata", "ownerReferences", json!([owner, owner_with("uid", "2")]), "owned by"),
    ] {
        let mut lease = node.slot("rule", "0");
        lease[section][field] = value;
        for agent in &node.agents {
            assert_fenced(agent.post(&node.leases(), &lease).await, reason, &lease);
        }
    }
}

#[tokio::test]
async fn the_slot_of_an_escalation_has_no_owner_and_is_the_only_lease_that_the_shim_may_touch() {
    let (node, uid) = (Fenced::new().await, unique("rule"));
    let mut slot = node.slot(&format!("{uid}-stuck"), "0");
    assert_fenced(node.agents[0].post(&node.leases(), &slot).await, "no owner", &slot);
    slot["metadata"]["ownerReferences"].take();
    for slot in [&slot, &node.lasting_slot(&uid).await] {
        node.agents[0].post(&node.leases(), slot).await.unwrap();
    }
    let shim = node.cluster.shim_identity().await.rest().await;
    assert_fenced(
        shim.delete(&format!("{}/{uid}-0", node.leases())).await,
        "only the slots of escalations",
        &slot,
    );
    let [other, own] = ["0", "stuck-0"].map(|suffix| format!("{}/{uid}-{suffix}", node.leases()));
    let date =
        json!({"metadata": {"annotations": {"readiness.k8s.io/node-gone-since": "2026-01-01T00:00:00Z"}}});
    assert_fenced(shim.merge_patch(&other, &date).await, "only the slots of escalations", &date);
    for patch in [
        json!({"spec": {"holderIdentity": "another"}}),
        json!({"metadata": {"finalizers": ["example.com/keep"]}}),
        json!({"metadata": {"annotations": {"readiness.k8s.io/node-uid": "another"}}}),
    ] {
        assert_fenced(shim.merge_patch(&own, &patch).await, "only a slot's annotations", &patch);
    }
    shim.merge_patch(&own, &date).await.unwrap();
    shim.delete(&own).await.unwrap();
}

#[tokio::test]
async fn the_shim_may_report_and_drop_the_old_finalizer_but_not_edit_a_rule() {
    const OLD: &str = "readiness.node.x-k8s.io/cleanup-taints";
    let (cluster, name) = (cluster().await, unique("shim"));
    let mut manifest = rule(&name, "example.com/A", json!({}));
    manifest["metadata"]["finalizers"] = json!([OLD, "example.com/keep"]);
    cluster.create_rule(manifest).await;
    let (shim, path) = (cluster.shim_identity().await.rest().await, format!("{RULES}/{name}"));
    let maps = format!("/api/v1/namespaces/{}/configmaps?dryRun=All", cluster.namespace());
    let map = json!({"metadata": {"name": "other"}});
    let refused = eventually("the fence", async || shim.post(&maps, &map).await, Result::is_err).await;
    assert_fenced(refused, "only the ConfigMap", &map);

    for patch in [
        json!({"spec": {"dryRun": true}}),
        json!({"metadata": {"finalizers": null}}),
        json!({"metadata": {"finalizers": ["example.com/keep", "example.com/more"]}}),
        json!({"metadata": {"finalizers": ["example.com/keep"], "labels": {"a": "b"}}}),
        json!({"metadata": {"finalizers": ["example.com/keep"]}, "spec": {"dryRun": true}}),
    ] {
        assert_fenced(shim.merge_patch(&path, &patch).await, "only by removing the finalizer", &patch);
    }
    shim.merge_patch(&format!("{path}/status"), &json!({"status": {"observedGeneration": 1}})).await.unwrap();
    cluster.delete_rule(&name).await;
    shim.merge_patch(&path, &json!({"metadata": {"finalizers": ["example.com/keep"]}})).await.unwrap();
}

#[tokio::test]
async fn of_the_autoscalers_taints_an_agent_may_change_only_those_named_readiness() {
    let fenced = Fenced::new().await;
    for kind in ["startup", "status"] {
        let key = |name: &str| format!("{kind}-taint.cluster-autoscaler.kubernetes.io/{name}");
        for name in ["readiness-gpu", "provider", "readiness"] {
            fenced.cluster.add_taint(&fenced.name, &key(name)).await;
        }
        let node = fenced.cluster.node(&fenced.name).await;
        let without = |name: &str| json!({"spec": {"taints": Vec::from_iter(node.taints().iter().filter(|taint| taint.key != key(name)))}});
        for name in ["provider", "readiness"] {
            fenced.refuses("", without(name), "may change only taints under").await;
        }
        for agent in &fenced.agents {
            agent.strategic_patch(&fenced.path("?dryRun=All"), &without("readiness-gpu")).await.unwrap();
        }
    }
}
