//! One node from its registration to its second burn-in (docs/tasks/prove-a-node.md).

use harness::{NodeExt, eventually_eq, rule};
use serde_json::json;

use crate::gate::{self, TAINT};
use crate::lab::{AGENT, Lab, is_ready};

const BURNED_IN: &str = "example.com/BurnedIn";
const BURN_IN: &str = r#"#!/bin/sh
echo run >>/var/lib/burn-ins
seq 400
if [ -e /var/lib/mended ]; then echo 'all GPUs OK'; else echo 'GPU 3, serial 1654922: FAULTY'; exit 1; fi
"#;

#[tokio::test]
async fn a_node_fails_its_burn_in_is_mended_and_rechecked_serves_and_is_proved_again_after_maintenance() {
    let lab = Lab::for_systemd().await;
    let conditions = [gate::CONDITION, BURNED_IN].map(|name| json!({"type": name, "requiredStatus": "True"}));
    let every_node = json!({"matchLabels": {"kubernetes.io/os": "linux"}});
    let spec = json!({"enforcementMode": "bootstrap-only", "recheckOnReboot": true, "conditions": conditions, "nodeSelector": every_node});
    lab.create_rule(rule(gate::RULE, "", spec)).await;
    let mut node = lab.machine("proved").await;
    let (name, recorder) = (node.name.clone(), lab.record_node(&node.name).await);
    let test = json!({"condition": BURNED_IN, "after": [gate::CONDITION], "once": true, "exec": {"command": ["/bin/sh", "/opt/burn-in"]}});
    node.write("/opt/burn-in", BURN_IN).await;
    node.install_agent(json!({"probes": [gate::probe(), test]})).await;
    node.join(&[TAINT]).await;
    lab.wait_condition(&name, BURNED_IN, "Unknown").await;
    node.sh("test ! -e /var/lib/burn-ins; touch /run/open").await.ok();

    let failed = lab.wait_condition(&name, BURNED_IN, "False").await;
    assert!(
        failed.condition(BURNED_IN).unwrap().message.as_ref().unwrap().ends_with("serial 1654922: FAULTY")
    );
    let output = async || node.journal(&format!("-t {AGENT} REASON=TestOutput")).await.len();
    eventually_eq("the lines in the journal", output, 401).await;
    gate::create_pod_that_stays_pending(&lab, "work").await;

    node.sh(&format!("touch /var/lib/mended; systemctl restart {AGENT}")).await.ok();
    let recheck = || lab.plugin(["recheck", &name, "--condition", BURNED_IN, "--reason=a new GPU"]);
    recheck().await.ok();
    lab.wait_pod("work", "running", is_ready).await;
    assert!(recheck().await.err().contains("default/work"));

    lab.kubectl(["drain", &name, "--force", "--grace-period=1"]).await.ok();
    node.reboot().await;
    lab.wait_held(&name, TAINT).await;
    node.sh("touch /run/open").await.ok();
    lab.plugin(["wait", &name, "--timeout=1m"]).await.ok();
    lab.kubectl(["uncordon", &name]).await.ok();

    assert_eq!(node.sh("wc -l </var/lib/burn-ins").await.ok().trim(), "3");
    assert_eq!(recorder.taint_history(TAINT).await, [true, false, true, false]);
    let history = lab.plugin(["history", &name, "-o", "json"]).await.json();
    let tests = history["entries"].as_array().unwrap().iter().filter(|entry| entry["kind"] == "test");
    assert_eq!(Vec::from_iter(tests.map(|entry| &entry["endedBy"])), ["Failed", "Passed", "Passed"]);
}
