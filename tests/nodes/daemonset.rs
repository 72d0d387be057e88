//! The chart's DaemonSet on real kubelets.

use std::fs;
use std::os::unix::fs::symlink;

use harness::{NodeExt, Run, eventually, eventually_eq, repo, scratch, tools};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::gate::{self, CONDITION, RULE, TAINT};
use crate::lab::{self, API_SERVER, Lab, Machine, is_ready};

/// Two Ready nodes that registered tainted, each with a ready agent that holds it.
async fn two_held_nodes(lab: &Lab) -> [Machine; 2] {
    let held = async |name| {
        let node = lab.machine(name).await;
        node.join(&[TAINT]).await;
        lab.agent_pod(&node, "ready", is_ready).await;
        gate::close(lab, &node).await;
        node
    };
    tokio::join!(held("left"), held("right")).into()
}

fn values(probes: Value) -> Value {
    json!({"probes": probes, "agent": {"minReadySeconds": 1}})
}

/// Runs the manual's own commands, in a cluster whose Pod Security level is `restricted`.
async fn install_as_documented(lab: &Lab) {
    let page = fs::read_to_string(repo("docs/tasks/install-daemonset.md")).unwrap();
    let commands = page
        .split("```")
        .filter_map(|block| block.strip_prefix("sh\n"))
        .find(|block| block.contains("helm install"));
    let folder = scratch();
    let values = json!({"image": lab::image(), "probes": [gate::probe()]});
    fs::write(folder.path().join("values.yaml"), values.to_string()).unwrap();
    symlink(repo("deploy"), folder.path().join("deploy")).unwrap();
    for program in ["helm", "kubectl"] {
        symlink(tools::find(program).unwrap(), folder.path().join(program)).unwrap();
    }
    let script = format!("cd \"$HOME\"; PATH=$HOME\n{}", commands.unwrap());
    let shell = Run::new("sh").args(["-ec", &script]).env("HOME", folder.path());
    shell.env("KUBECONFIG", &lab.admin().kubeconfig).env("NO_PROXY", API_SERVER).await.ok();
}

#[tokio::test]
async fn after_helm_install_a_pod_stays_pending_until_a_file_appears_on_one_host() {
    let lab = Lab::without_chart().await;
    let (left, right) = tokio::join!(lab.machine("left"), lab.machine("right"));
    tokio::join!(left.join(&[TAINT]), right.join(&[TAINT]));

    install_as_documented(&lab).await;
    gate::create_rule(&lab, json!({"enforcementMode": "bootstrap-only"})).await;
    tokio::join!(gate::close(&lab, &left), gate::close(&lab, &right));
    gate::create_pod_that_stays_pending(&lab, "work").await;

    gate::open(&lab, &right).await;

    let pod = lab.wait_pod("work", "running", is_ready).await;
    assert_eq!(pod["spec"]["nodeName"], right.name);
    assert!(lab.node(&left.name).await.has_taint(TAINT));
    let counted =
        |rule: &Value| ["held", "released"].iter().all(|count| rule["status"]["summary"][count] == 1);
    lab.wait_rule(RULE, "the shim counts one node held and one released", counted).await;
}

#[tokio::test]
async fn upgrading_or_killing_the_agent_changes_no_taint_or_condition() {
    let mut lab = Lab::with_chart(values(json!([gate::probe()]))).await;
    gate::create_rule(&lab, json!({})).await;
    let nodes = two_held_nodes(&lab).await;
    let [held, released] = &nodes;
    gate::open(&lab, released).await;
    let recorders = [lab.record_node(&held.name).await, lab.record_node(&released.name).await];

    let mut slower = gate::probe();
    slower["interval"] = json!("2s");
    lab.upgrade(values(json!([slower]))).await;
    lab.rolled_out().await;
    for node in &nodes {
        let pod = lab.agent_pod(node, "ready", is_ready).await;
        assert!(pod["metadata"]["annotations"].to_string().contains("interval: 2s"), "{pod:#}");
        node.sh("kill -KILL $(pidof node-readiness-agent)").await.ok();
    }
    for node in &nodes {
        let back = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"] == 1 && is_ready(pod);
        lab.agent_pod(node, "restarted", back).await;
    }

    for recorder in &recorders {
        let history = recorder.history(gate::standing).await;
        assert_eq!(history.len(), 1, "{history:#?}");
    }
    // The new agents were at work, not merely silent.
    tokio::join!(gate::open(&lab, held), gate::close(&lab, released));
}

#[tokio::test]
async fn a_broken_probe_edit_stops_at_the_first_node_and_rolls_back() {
    let mut lab = Lab::with_chart(values(json!([gate::probe()]))).await;
    gate::create_rule(&lab, json!({})).await;
    let nodes = two_held_nodes(&lab).await;
    let mut pods = Vec::new();
    for node in &nodes {
        gate::open(&lab, node).await;
        pods.push(lab.agent_pod(node, "ready", is_ready).await["metadata"]["uid"].clone());
    }
    lab.rolled_out().await;
    let recorder = lab.record_nodes("").await;

    // A condition named twice is a mistake that the values' schema cannot see.
    lab.upgrade(values(json!([gate::probe(), gate::probe()]))).await;

    let complaints = async || {
        let mut complaints = Vec::new();
        for node in &nodes {
            complaints.push(node.journal("-t node-readiness-agent -p err").await);
        }
        complaints
    };
    let complaints =
        eventually("an agent to complain", complaints, |all| all.iter().any(|one| !one.is_empty())).await;
    let first = complaints.iter().position(|entries| !entries.is_empty()).unwrap();
    assert!(complaints[first][0].message().contains(CONDITION), "{complaints:#?}");
    // Well past minReadySeconds, after which a good edit would have moved on.
    let rollout = ["rollout", "status", "daemonset/node-readiness-agent", "--timeout=8s"];
    let stalled = lab.kubectl(rollout).args(["--namespace", lab.namespace()]).await.err();
    assert!(stalled.contains("timed out"), "{stalled}");
    assert!(!is_ready(&lab.agent_pod(&nodes[first], "there", |_| true).await));
    let spared = lab.agent_pod(&nodes[1 - first], "ready", is_ready).await;
    assert_eq!(spared["metadata"]["uid"], pods[1 - first]);

    lab.helm(["rollback", lab.release()]).await.ok();
    lab.rolled_out().await;

    let open = |node: &Node| (node.has_taint(TAINT), node.condition_status(CONDITION) == Some("True"));
    assert_eq!(recorder.history(open).await, [(false, true)]);
    gate::close(&lab, &nodes[first]).await;
}

#[tokio::test]
async fn a_valid_probe_that_fails_everywhere_stops_at_the_first_node_and_rolls_back() {
    let mut lab = Lab::with_chart(values(json!([gate::probe()]))).await;
    gate::create_rule(&lab, json!({})).await;
    let nodes = two_held_nodes(&lab).await;
    tokio::join!(gate::open(&lab, &nodes[0]), gate::open(&lab, &nodes[1]));
    lab.rolled_out().await;
    let recorders = [lab.record_node(&nodes[0].name).await, lab.record_node(&nodes[1].name).await];

    let mut typo = gate::probe();
    typo["file"]["path"] = json!("/run/opne");
    lab.upgrade(values(json!([typo]))).await;

    let held = async || {
        [lab.node(&nodes[0].name).await, lab.node(&nodes[1].name).await]
            .iter()
            .position(|it| it.has_taint(TAINT))
    };
    let first = eventually("a node to be held", held, Option::is_some).await.unwrap();
    nodes[first].sh("kill -KILL $(pidof node-readiness-agent)").await.ok();
    let is_back = |pod: &Value| {
        let container = &pod["status"]["containerStatuses"][0];
        container["restartCount"] == 1 && container["started"] == true
    };
    lab.agent_pod(&nodes[first], "restarted", is_back).await;
    // Well past a readiness probe and minReadySeconds, after which a good edit would have moved on.
    let rollout = ["rollout", "status", "daemonset/node-readiness-agent", "--timeout=12s"];
    let stalled = lab.kubectl(rollout).args(["--namespace", lab.namespace()]).await.err();
    assert!(stalled.contains("timed out"), "{stalled}");
    assert!(!is_ready(&lab.agent_pod(&nodes[first], "there", |_| true).await));

    lab.helm(["rollback", lab.release()]).await.ok();
    lab.rolled_out().await;
    lab.wait_released(&nodes[first].name, TAINT).await;
    assert_eq!(recorders[first].taint_history(TAINT).await, [false, true, false]);
    assert_eq!(recorders[1 - first].taint_history(TAINT).await, [false]);
}

#[tokio::test]
async fn without_a_cni_the_agent_runs_unprivileged_and_logs_to_the_journal_and_kubectl() {
    let values = json!({"probes": [gate::probe()], "apiServer": {"host": API_SERVER, "port": 443}});
    let lab = Lab::with_chart(values).await;
    gate::create_rule(&lab, json!({})).await;
    let node = lab.machine("no-cni").await;
    node.install_kubelet(&[TAINT, "example.com/other:NoExecute"]).await;
    node.sh("rm /etc/cni/net.d/*; systemctl start kubelet").await.ok();

    gate::close(&lab, &node).await;
    gate::open(&lab, &node).await;
    gate::close(&lab, &node).await;

    gate::assert_the_journal_has_adopt_release_hold(&node).await;
    assert_eq!(lab.node(&node.name).await.condition_status("Ready"), Some("False"));
    let pod = lab.agent_pod(&node, "ready", is_ready).await;
    let logs = ["logs", "--namespace", lab.namespace(), pod["metadata"]["name"].as_str().unwrap()];
    let released = async || lab.kubectl(logs).await.ok().matches(&format!("released {TAINT}")).count();
    eventually_eq("releases in kubectl logs", released, 1).await;

    let process = "cd /proc/$(pidof node-readiness-agent); cat status; grep ' / ' mounts";
    let seen = node.sh(process).await.ok();
    for expected in ["Uid:\t65534\t", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", " / overlay ro,"] {
        assert!(seen.contains(expected), "no {expected:?} in {seen}");
    }
}
