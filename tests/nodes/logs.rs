//! Probes on the real journal and on systemd's count of restarts, in the shipped unit and pod.

use harness::{NodeExt, eventually, rule};
use serde_json::{Value, json};

use crate::lab::{AGENT, Lab, Machine};

const TAINT: &str = "readiness.k8s.io/logs";

fn probes() -> Value {
    let log = |unit: Option<&str>, matches| json!({"from": "journal", "unit": unit, "patterns": [{"matches": matches}]});
    json!([
        {"condition": "Unit", "log": log(Some("app"), "^fatal")},
        {"condition": "Any", "log": log(None, "first\\nsecond")},
        {"condition": "Pods", "log": log(None, "^from a pod")},
        {"condition": "Kernel", "log": {"from": "kernel", "patterns": [{"matches": "fatal"}]}},
        {"condition": "Stable", "restarts": {"units": ["flaky", "containerd"], "count": 3, "within": "1h"}, "interval": "1s"},
        {"condition": "Joined", "restarts": {"units": ["late"], "count": 2}, "retryInterval": "5s"},
    ])
}

async fn say(node: &Machine, unit: &str, text: &str) {
    // It lingers, or journald might not learn whose line it was.
    let script = format!(
        "printf '{text}\\n'; until journalctl -q --namespace=\\* _SYSTEMD_INVOCATION_ID=$$INVOCATION_ID | grep -q .; do sleep 0.1; done"
    );
    node.write("/run/say", script.replace("$$", "$")).await;
    node.sh(&format!("systemd-run --quiet --wait --unit {unit} --property SyslogIdentifier=app sh /run/say"))
        .await
        .ok();
}

async fn wait_message(lab: &Lab, node: &Machine, condition: &str, status: &str, words: &str) {
    let look = async || json!(lab.node(&node.name).await.condition(condition));
    eventually(words, look, |it| it["status"] == status && it["message"].as_str().unwrap().contains(words))
        .await;
}

async fn acknowledge(lab: &Lab, node: &Machine, condition: &str) {
    let look = async || {
        lab.plugin(["acknowledge", &node.name, "--condition", condition, "--reason", "seen"]).await;
        json!(lab.node(&node.name).await.condition(condition))
    };
    eventually("the acknowledgement", look, |it| it["status"] == "True").await;
}

/// `restart` ends the agent, which comes back by itself.
async fn play(lab: &Lab, node: &Machine, restart: &str) {
    let selector = json!({"nodeSelector": {"matchExpressions": [{"key": "nothing", "operator": "DoesNotExist"}], "matchLabels": null}});
    wait_message(lab, node, "Unit", "False", "fatal before the agent").await;
    lab.create_rule(rule("logs", "Unit", selector)).await;
    lab.wait_held(&node.name, TAINT).await;
    acknowledge(lab, node, "Unit").await;
    lab.wait_released(&node.name, TAINT).await;

    say(node, "other", "fatal elsewhere").await;
    say(node, "container --slice kubepods-test.slice", "from a pod").await;
    node.sh("printf 'MESSAGE=from a pod\\nCONTAINER_ID=1\\n' | logger --journald").await.ok();
    node.sh("systemd-cat -t app echo fatal from a shell; journalctl --rotate").await.ok();
    say(node, "app", "first\\nsecond \\377").await;
    wait_message(lab, node, "Any", "False", "first second \u{fffd}").await;
    node.sh(restart).await.ok();
    acknowledge(lab, node, "Any").await;
    assert_eq!(lab.node(&node.name).await.condition_status("Unit"), Some("True"));

    say(node, "app", "fatal again").await;
    lab.wait_held(&node.name, TAINT).await;
    node.sh(&format!("journalctl --rotate; journalctl --vacuum-time=1us; {restart}")).await.ok();
    let crash = "--property Restart=always --property RestartSec=0.3 --property StartLimitIntervalSec=0";
    node.sh(&format!("systemd-run --unit flaky {crash} false")).await.ok();
    wait_message(lab, node, "Stable", "False", "restarted flaky.service, which makes 3 restarts within 1h")
        .await;
    wait_message(lab, node, "Unit", "False", "fatal again").await;
    node.sh("systemctl stop flaky").await.ok();
    acknowledge(lab, node, "Stable").await;
    assert_eq!(lab.node(&node.name).await.condition_status("Pods"), Some("True"));

    say(node, "app --property LogNamespace=apart", "fatal in a namespace").await;
    wait_message(lab, node, "Unit", "False", "fatal in a namespace").await;

    // Restarted while it waits for its next restart, it keeps systemd's count.
    node.write("/run/late", "test -e /run/joined && exec sleep 1d").await;
    node.sh(&format!("systemd-run --unit late {} sh /run/late", crash.replace("0.3", "3"))).await.ok();
    wait_message(lab, node, "Joined", "False", "restarted late.service").await;
    node.sh("touch /run/joined; systemctl restart late").await.ok();
    wait_message(lab, node, "Joined", "True", "").await;

    // Last, because a new message under the same status reaches the Node only with another write.
    // The nodes' journald leaves the real machine's kernel alone.
    wait_message(lab, node, "Kernel", "Unknown", "ReadKMsg=yes").await;
}

#[tokio::test]
async fn the_unit_reads_a_volatile_journal_and_a_reboot_ends_a_failure() {
    let lab = Lab::for_systemd().await;
    let mut node = lab.machine("logs").await;
    node.write("/etc/systemd/journald.conf.d/test.conf", "[Journal]\nStorage=volatile\n").await;
    node.sh("systemctl restart systemd-journald; rm -rf /var/log/journal").await.ok();
    say(&node, "app", "fatal before the agent").await;
    node.install_agent(json!({"probes": probes()})).await;
    lab.create_node(&node.name, &[], &[]).await;
    node.sh(&format!("systemctl start {AGENT}")).await.ok();
    play(&lab, &node, &format!("systemctl restart {AGENT}")).await;

    let limit = "--property LogRateLimitIntervalSec=1s --property LogRateLimitBurst=1";
    node.sh(&format!("systemd-run --unit chatty {limit} sh -c 'while seq 100; do sleep 0.2; done'"))
        .await
        .ok();
    let said = async || node.sh(&format!("journalctl -o cat -t {AGENT}")).await.stdout;
    eventually("the loss to be reported", said, |log| log.contains("journald says")).await;
    node.sh("systemctl stop chatty").await.ok();

    node.sh("rm /etc/systemd/journald.conf.d/test.conf; mkdir -p /var/log/journal; systemctl restart systemd-journald; journalctl --flush").await.ok();
    say(&node, "app", "fatal on the disk").await;
    wait_message(&lab, &node, "Unit", "False", "fatal on the disk").await;
    node.begin_reboot().await;
    lab.wait_released(&node.name, TAINT).await;
}

#[tokio::test]
async fn the_pod_reads_a_persistent_journal_without_root_or_names_the_group_that_it_lacks() {
    let values = |agent: Value| json!({"probes": probes(), "agent": agent});
    let mut lab = Lab::with_chart(values(json!({"logGroups": []}))).await;
    let node = lab.machine("logs").await;
    node.sh(
        "mkdir -p /var/log/journal; systemd-tmpfiles --create --prefix /var/log/journal; journalctl --flush",
    )
    .await
    .ok();
    say(&node, "app", "fatal before the agent").await;
    node.join(&[]).await;
    let group = node.sh("stat -c %g /var/log/journal").await.ok();
    wait_message(
        &lab,
        &node,
        "Unit",
        "Unknown",
        &format!("group, {}, to the chart value agent.logGroups", group.trim()),
    )
    .await;

    lab.upgrade(values(json!({"logGroups": [4, group.trim().parse::<u32>().unwrap()]}))).await;
    play(
        &lab,
        &node,
        &format!("old=$(pidof {AGENT}); kill $old; while [ -e /proc/$old ]; do sleep 0.1; done"),
    )
    .await;

    lab.upgrade(values(json!({"hostAccess": true}))).await;
    say(&node, "app", "fatal for root").await;
    wait_message(&lab, &node, "Unit", "False", "fatal for root").await;
}
