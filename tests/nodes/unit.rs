//! The unit as systemd sees it. These tests need a Node, and no kubelet.

use harness::NodeExt;
use serde_json::json;

use crate::gate::{self, CONDITION, TAINT};
use crate::lab::{AGENT, Lab, Machine};

async fn installed(lab: &Lab, name: &str) -> Machine {
    let node = lab.machine(name).await;
    node.install_agent(gate::probes()).await;
    lab.create_node(&node.name, &[], &[]).await;
    node
}

#[tokio::test]
async fn the_unit_passes_verify_and_its_exposure_is_at_most_three() {
    let lab = Lab::for_systemd().await;
    let node = installed(&lab, "analyze").await;

    // Without the flag, a misspelt setting is only a warning.
    let verify = node.sh(&format!("systemd-analyze verify --recursive-errors=no {AGENT}.service 2>&1")).await;
    assert_eq!(verify.ok(), "");
    let security = node.sh(&format!("systemd-analyze security --threshold=30 {AGENT}.service")).await.ok();
    println!("{}", security.lines().last().unwrap());
}

#[tokio::test]
async fn the_watchdog_restarts_a_stopped_agent_and_leaves_an_idle_one_alone() {
    let lab = Lab::for_systemd().await;
    gate::create_rule(&lab, json!({})).await;
    let node = installed(&lab, "watchdog").await;
    node.sh(&format!("systemctl start {AGENT}")).await.ok();
    assert_eq!(node.property(AGENT, "WatchdogUSec").await, "30s");
    node.drop_in(AGENT, "WatchdogSec=4s").await;
    node.sh(&format!("systemctl restart {AGENT}")).await.ok();
    gate::open(&lab, &node).await;
    let recorder = lab.record_node(&node.name).await;

    let started: u64 = node.property(AGENT, "ActiveEnterTimestampMonotonic").await.parse().unwrap();
    let outlived_a_period = |fed: &str| fed.parse::<u64>().unwrap() > started + 5_000_000;
    node.wait_property(AGENT, "WatchdogTimestampMonotonic", outlived_a_period).await;
    assert_eq!(node.property(AGENT, "NRestarts").await, "0");

    node.sh(&format!("systemctl kill --signal STOP {AGENT}")).await.ok();

    node.wait_property(AGENT, "NRestarts", |count| count == "1").await;
    node.wait_property(AGENT, "ActiveState", |state| state == "active").await;
    assert_eq!(node.journal(&format!("UNIT={AGENT}.service UNIT_RESULT=watchdog")).await.len(), 1);
    assert_eq!(recorder.taint_history(TAINT).await, [false]);
    assert_eq!(recorder.condition_history(CONDITION).await, ["True"]);
    gate::close(&lab, &node).await;
}

#[tokio::test]
async fn a_reload_loads_new_probes_and_a_broken_edit_keeps_the_last_good_ones() {
    let lab = Lab::for_systemd().await;
    gate::create_rule(&lab, json!({})).await;
    let node = installed(&lab, "reload").await;
    node.sh(&format!("systemctl start {AGENT}")).await.ok();
    let process = node.property(AGENT, "InvocationID").await;
    let edit = async |text: &str| {
        node.write("/etc/node-readiness/probes.d/more.yaml", text).await;
        node.sh(&format!("systemctl reload {AGENT}")).await.ok();
    };

    edit("probes: [{condition: example.com/More, file: {path: /etc/hostname}}]").await;
    lab.wait_condition(&node.name, "example.com/More", "True").await;
    edit("probes: [{condition: example.com/More, flie: {path: /etc/hostname}}]").await;

    assert_eq!(node.wait_log("flie").await.field("PRIORITY"), "3");
    node.wait_property(AGENT, "StatusText", |line| line.contains("more.yaml")).await;
    gate::open(&lab, &node).await;
    assert_eq!(lab.node(&node.name).await.condition_status("example.com/More"), Some("True"));
    assert_eq!(node.property(AGENT, "InvocationID").await, process);
}

#[tokio::test]
async fn the_sandbox_stops_changes_to_the_system_and_hides_nothing_from_a_program() {
    let lab = Lab::for_systemd().await;
    let node = installed(&lab, "sandbox").await;
    let allowed = [
        ("Runtime", "ctr version"),
        ("Bus", "busctl status org.freedesktop.systemd1"),
        ("Units", "systemctl is-active containerd"),
        ("Links", "ip link show eth0"),
        ("Processes", "pgrep -u messagebus dbus-daemon"),
        // No driver has these numbers, and a closed device would say "not permitted" instead.
        ("Devices", "cat /dev/accelerator 2>&1 | grep 'No such device'"),
        ("Disks", "cat /dev/array 2>&1 | grep 'No such device'"),
        ("Modules", "ls /usr/lib/modules/lab"),
        ("Sysctls", "grep -x 1 /proc/sys/net/ipv4/ip_forward"),
        ("OthersFiles", "cat /home/app/secret /tmp/app/secret"),
        ("LaterMount", "mountpoint /mnt && touch /mnt/written"),
    ];
    let refused = [("Etc", "touch /etc/written"), ("Mounting", "mount -t tmpfs tmpfs /srv || false")];
    let probes = allowed.iter().chain(&refused).map(|(name, command)| {
        json!({"condition": format!("example.com/{name}"), "exec": {"command": ["/bin/sh", "-c", command]}})
    });
    let file = json!({"probes": probes.collect::<Vec<_>>()});
    node.write("/etc/node-readiness/probes.d/test.yaml", file).await;
    let set_up = "
        systemctl start containerd dbus
        mknod /dev/accelerator c 60 0
        mknod /dev/array b 60 0
        mkdir -p /usr/lib/modules/lab
        echo 1 >/proc/sys/net/ipv4/ip_forward
        for folder in /home/app /tmp/app; do install -D -m 600 -o nobody /etc/hostname $folder/secret; done
        systemctl start node-readiness-agent
        mount -t tmpfs tmpfs /mnt";

    node.sh(set_up).await.ok();

    for (probes, status) in [(&allowed[..], "True"), (&refused, "False")] {
        for (name, _) in probes {
            lab.wait_condition(&node.name, &format!("example.com/{name}"), status).await;
        }
    }
}
