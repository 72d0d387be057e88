//! Hundreds of conditions or rules delay no hold, and cost requests in proportion to their number.

use harness::{Cluster, NodeExt, eventually_eq};
use http::Method;
use k8s_openapi::api::core::v1::Node;
use rules::AGENT_READY;
use serde_json::{Value, json};

use super::{
    leases,
    proxy::{Fault, Seen},
};
use crate::promises::{CONDITION, Scene};

fn writes_conditions(seen: &Seen) -> bool {
    seen.method == Method::PATCH && seen.is_on("status")
}

/// Probes that pass, for the conditions `example.com/Many0` and so on.
fn many_probes(count: usize) -> Value {
    let probe =
        |n| json!({"condition": format!("example.com/Many{n}"), "file": {"path": "/"}, "interval": "1h"});
    json!({"probes": Vec::from_iter((0..count).map(probe))})
}

fn taints_of(scene: &Scene, node: &Node) -> usize {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.filter(|taint| taint.key.starts_with(&scene.taint)).count()
}

impl Scene {
    /// Has an admission policy refuse the conditions whose type begins with `prefix`.
    async fn refuse_conditions(&self, prefix: &str) {
        let expression = format!(
            "!has(object.status.conditions) || object.status.conditions.all(c, !c.type.startsWith('{prefix}'))"
        );
        let offence = json!({"status": {"conditions": [{"type": prefix, "status": "True"}]}});
        self.refuse_on("/status", &expression, offence).await;
    }

    /// Adds rules on [`CONDITION`] that have a taint each.
    async fn add_many_rules(&self, count: usize, mut spec: Value) {
        for n in 0..count {
            spec["taint"] = json!({"key": format!("{}-{n}", self.taint), "effect": "NoSchedule"});
            self.add_sibling(&n.to_string(), CONDITION, spec.clone()).await;
        }
    }

    async fn wait_taints(&self, count: usize) {
        eventually_eq("the number of taints", async || taints_of(self, &self.node(&self.name).await), count)
            .await;
    }
}

#[tokio::test]
async fn with_500_refused_conditions_the_agents_own_goes_early_a_hold_goes_next_and_the_journal_stays_short()
{
    let scene = Scene::new().await;
    scene.report("True").await;
    scene.add_rule(json!({})).await;
    scene.refuse_conditions("example.com/Many").await;
    let proxy = scene.proxy().await;
    let agent = scene.behind(&proxy).probes(many_probes(500)).spawn().await;
    let names_the_policy = |node: &Node| json!(node.status).to_string().contains("not on my watch");
    scene.wait_node(&scene.name, "the agent to name the policy", names_the_policy).await;
    let writes = proxy.seen(writes_conditions).len();
    assert!(writes < 200, "{AGENT_READY} took {writes} writes");

    proxy.inject_once(Fault::Detained, writes_conditions);
    proxy.let_through_after(scene.report("False")).await;
    scene.held().await;
    let writes = proxy.seen(|seen| seen.method == Method::PATCH);
    assert_eq!(
        writes.iter().position(Seen::writes_taints),
        Some(1),
        "only the open write may precede the hold"
    );
    assert!(agent.log().matches("cannot update").count() < 30, "{}", agent.log());
    assert!(agent.get("/readyz").await.1.lines().count() < 20);
}

#[tokio::test]
async fn one_refused_condition_among_500_is_found_without_a_write_for_each() {
    let scene = Scene::new().await;
    scene.refuse_conditions("example.com/Many333").await;
    let proxy = scene.proxy().await;
    let _agent = scene.behind(&proxy).probes(many_probes(500)).spawn().await;
    let shown = async || {
        json!(scene.node(&scene.name).await.status).to_string().matches(r#""type":"example.com/Many"#).count()
    };
    eventually_eq("the other conditions", shown, 499).await;
    let writes = proxy.seen(writes_conditions).len();
    assert!(writes < 150, "{writes} writes");
}

#[tokio::test]
async fn after_a_reboot_each_hold_is_tried_before_the_boot_is_recorded_although_one_is_refused() {
    let scene = Scene::new().await;
    scene.report("True").await;
    let spec = json!({"recheckOnReboot": true, "holdAfter": "1h"});
    scene.add_rule(spec.clone()).await;
    scene.add_many_rules(24, spec).await;
    let mut agent = scene.launch().start().await;
    scene.refuse_hold().await;
    agent.kill();
    agent.set_boot_id("second");
    agent.set_boot_time(std::time::SystemTime::now() + std::time::Duration::from_secs(2));
    agent.respawn();
    let is_recorded =
        |node: &Node| node.annotation("readiness.k8s.io/agent").is_some_and(|it| it.contains("second"));
    let node = scene.wait_node(&scene.name, "the new boot", is_recorded).await;
    assert_eq!(taints_of(&scene, &node), 24);
}

#[tokio::test]
async fn many_rules_take_their_slots_from_one_list_and_free_them_when_they_are_deleted() {
    const RULES: usize = 100;
    let scene = Scene::on(Cluster::private().start().await, false).await;
    scene.report("True").await;
    scene.add_many_rules(RULES, json!({"maxHeld": 1})).await;
    let proxy = scene.proxy().await;
    let _agent = scene.behind(&proxy).start().await;
    let slots = async || scene.rest().get(&leases(&scene)).await.unwrap()["items"].as_array().unwrap().len();
    let asked = |method: Method| proxy.seen(|seen| seen.is_on("leases") && seen.method == method).len();

    scene.report("False").await;
    scene.wait_taints(RULES).await;
    assert_eq!((slots().await, asked(Method::POST)), (RULES, RULES));
    assert!(asked(Method::GET) < 10, "{} lists", asked(Method::GET));

    scene.rest().delete(harness::RULES).await.unwrap();
    scene.wait_taints(0).await;
    eventually_eq("the slots", slots, 0).await;
    assert_eq!(asked(Method::DELETE), RULES);
}
