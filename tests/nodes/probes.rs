//! Probes inside the shipped unit and pod, held against the same probes in a root shell.

use std::collections::BTreeMap;

use harness::{NodeExt, eventually, eventually_eq};
use serde_json::{Value, json};

use crate::lab::{AGENT, Lab, Machine};

const RUNTIME: &str = "/run/containerd/containerd.sock";

/// Everything here is made after the agent has started.
const SET_UP: &str = "
    mkdir -p /mnt/data; mount -t tmpfs -o size=8m tmpfs /mnt/data
    echo warm | tee /mnt/data/index.html /run/ready /tmp/ready /root/ready
    mknod /dev/gpu0 c 1 3; mknod /dev/gpu1 c 1 3
    ip link add name net0 up type veth peer name net1; ip link set net1 up; ip address add 10.7.0.1/24 dev net0
    systemd-run --unit web busybox httpd -f -p 127.0.0.1:8080 -h /mnt/data";
const TEAR_DOWN: &str = "
    systemctl stop web; ip link delete net0; rm /dev/gpu1 /run/ready /tmp/ready /root/ready
    until umount /mnt/data; do sleep 0.1; done";

/// By condition. Those named `Later…` pass only between `SET_UP` and `TEAR_DOWN`, `Never…` never, and the
/// others always. Those named `…AsRoot` take privileges.
fn checks() -> Value {
    json!({
        "LaterHttp": {"http": {"url": "http://localhost:8080/", "body": {"equals": "warm"}}},
        "LaterTcp": {"tcp": {"port": 8080}},
        "LaterFileOnMount": {"file": {"path": "/mnt/data/index.html", "content": {"equals": "warm"}}},
        "LaterFileBehindLink": {"file": {"path": "/var/run/ready", "thisBoot": true}},
        "LaterFileInTmp": {"file": {"path": "/tmp/ready", "thisBoot": true}},
        "LaterFileAsRoot": {"file": {"path": "/root/ready"}},
        "LaterDevices": {"file": {"path": "/dev/gpu[0-9]", "minMatches": 2}},
        "LaterInProcMounts": {"file": {"path": "/proc/mounts", "content": {"contains": " /mnt/data tmpfs rw"}}},
        "LaterProcess": {"process": {"name": "busybox", "commandLine": "httpd -f"}},
        "LaterUnit": {"systemd": {"unit": "web"}},
        "LaterMount": {"mount": {"path": "/mnt/data", "type": "tmpfs", "writable": true}},
        "LaterDisk": {"disk": {"path": "/mnt/data/index.html", "minFree": "7Mi"}},
        "LaterLink": {"interface": {"name": "net0", "address": "10.7.0.0/24"}},
        "RootWritable": {"mount": {"path": "/", "writable": true}},
        "Sysctl": {"file": {"path": "/proc/sys/kernel/ostype", "content": {"equals": "Linux"}}},
        "Socket": {"tcp": {"address": "/var/run/dbus/system_bus_socket"}},
        "LongName": {"process": {"name": "systemd-journald"}},
        "Memory": {"memory": {"minTotal": "512Mi"}},
        "HealthAsRoot": {"grpc": {"address": RUNTIME}},
        // The unit's sandbox makes a mount point of it.
        "NeverUsrMount": {"mount": {"path": "/usr"}},
        "NeverInEtc": {"file": {"path": "/etc/absent"}},
        "NeverInSys": {"file": {"path": "/sys/module/absent"}},
    })
}

/// With the kinds that the chart refuses without `agent.hostAccess`.
fn all_checks() -> Value {
    let mut checks = checks();
    checks["LaterExec"] = json!({"exec": {"command": ["test", "-e", "/mnt/data/index.html"]}});
    checks["Runtime"] = json!({"cri": {"socket": RUNTIME, "networkReady": true}});
    checks
}

fn probes(checks: &Value) -> Value {
    let probe = |(condition, check): (&String, &Value)| {
        let mut probe = json!({"condition": condition, "interval": "500ms", "failureThreshold": 1});
        probe.as_object_mut().unwrap().extend(check.as_object().unwrap().clone());
        probe
    };
    checks.as_object().unwrap().iter().map(probe).collect()
}

/// Plays the whole story, and at each stage holds both the shell's answers and the Node's to the expected.
async fn compare(lab: &Lab, node: &Machine, checks: &Value, privileged: bool) {
    node.write("/opt/probes.json", json!({"probes": probes(checks)})).await;
    node.sh("dpkg-deb --extract /opt/lab/agent.deb /opt/shell").await.ok();
    let conditions = || checks.as_object().unwrap().keys().cloned();
    let in_shell = async || -> BTreeMap<_, _> {
        let output = node
            .sh(&format!("/opt/shell/usr/bin/{AGENT} check --probes /opt/probes.json -o json || :"))
            .await;
        let rows = output.json()["probes"].as_array().unwrap().clone();
        conditions().zip(rows.iter().map(|row| row["status"].as_str().unwrap().to_owned())).collect()
    };
    let on_node = async || -> BTreeMap<_, _> {
        let node = lab.node(&node.name).await;
        conditions()
            .map(|name| (name.clone(), node.condition_status(&name).unwrap_or("absent").to_owned()))
            .collect()
    };
    for (change, later) in [(":", "False"), (SET_UP, "True"), (TEAR_DOWN, "False")] {
        node.sh(change).await.ok();
        let expected = |privileged: bool| -> BTreeMap<_, _> {
            let status = |name: &str| match name {
                _ if name.ends_with("AsRoot") && !privileged => "Unknown",
                _ if name.starts_with("Later") => later,
                _ if name.starts_with("Never") => "False",
                _ => "True",
            };
            conditions().map(|name| (name.clone(), status(&name).to_owned())).collect()
        };
        eventually_eq("the shell's answers", &in_shell, expected(true)).await;
        eventually_eq("the Node's conditions", &on_node, expected(privileged)).await;
    }
}

async fn wait_reason(lab: &Lab, node: &Machine, condition: &str, status: &str, reason: &str) -> String {
    let look = async || lab.node(&node.name).await.condition(condition).cloned().unwrap_or_default();
    let what = format!("{condition} to be {status}, {reason}");
    let found = eventually(&what, look, |it| it.status == status && it.reason.as_deref() == Some(reason));
    found.await.message.unwrap()
}

/// A machine whose unit runs these checks. It has a Node, and no kubelet.
async fn with_unit(lab: &Lab, name: &str, checks: &Value) -> Machine {
    let node = lab.machine(name).await;
    node.install_agent(json!({"probes": probes(checks)})).await;
    lab.create_node(&node.name, &[], &[]).await;
    // A new reason under the same status reaches the Node only with a heartbeat.
    node.write(&format!("/etc/default/{AGENT}"), "NODE_READINESS_HEARTBEAT=1s\n").await;
    node.sh(&format!("systemctl start {AGENT}")).await.ok();
    node
}

#[tokio::test]
async fn the_unit_answers_as_a_root_shell_does_and_says_so_if_a_drop_in_hides_something() {
    let lab = Lab::for_systemd().await;
    let node = with_unit(&lab, "probing", &all_checks()).await;
    node.sh("systemctl stop containerd").await.ok();
    lab.wait_condition(&node.name, "Runtime", "False").await;
    node.sh("systemctl start containerd").await.ok();
    compare(&lab, &node, &all_checks(), true).await;

    node.sh("rm /etc/cni/net.d/*; systemctl restart containerd").await.ok();
    assert!(
        wait_reason(&lab, &node, "Runtime", "False", "NetworkNotReady")
            .await
            .contains("cni plugin not initialized")
    );
    assert_eq!(
        wait_reason(&lab, &node, "LaterUnit", "False", "NotFound").await,
        "there is no unit web.service"
    );
    node.sh("systemd-run --unit web false").await.ok();
    wait_reason(&lab, &node, "LaterUnit", "False", "NotActive").await;

    node.drop_in(AGENT, "PrivateTmp=yes\nPrivateDevices=yes\nProtectProc=invisible").await;
    node.sh(&format!("touch /tmp/ready; mknod /dev/gpu1 c 1 3; systemctl restart {AGENT}")).await.ok();
    for condition in ["LaterFileInTmp", "LaterDevices"] {
        assert!(wait_reason(&lab, &node, condition, "Unknown", "Obscured").await.contains("systemctl edit"));
    }
}

#[tokio::test]
async fn the_pod_answers_as_a_root_shell_does_or_names_the_switch_that_lets_it() {
    let mut lab = Lab::with_chart(json!({"probes": probes(&checks())})).await;
    let node = lab.machine("probing").await;
    node.join(&[]).await;
    for condition in ["HealthAsRoot", "LaterFileAsRoot"] {
        let message = wait_reason(&lab, &node, condition, "Unknown", "PermissionDenied").await;
        assert!(message.ends_with("set the chart value agent.hostAccess=true"), "{message}");
    }
    compare(&lab, &node, &checks(), false).await;

    let mut checks = all_checks();
    checks["OwnPod"] = json!({"pod": {"namespace": lab.namespace(), "daemonSet": AGENT}});
    checks["Room"] = json!({"resource": {"name": "pods"}});
    let agent = json!({"hostAccess": true, "podProbeNamespaces": [lab.namespace()]});
    lab.upgrade(json!({"probes": probes(&checks), "agent": agent})).await;
    for condition in ["OwnPod", "Room"] {
        lab.wait_condition(&node.name, condition, "True").await;
    }
    node.sh("rm /dev/gpu0").await.ok();
    compare(&lab, &node, &all_checks(), true).await;
}

#[tokio::test]
async fn a_dead_mount_delays_no_other_probe_leaks_nothing_and_does_not_hold_up_a_stop() {
    let stuck =
        |kind: &str, fields: Value| json!({kind: fields, "timeout": "200ms", "retryInterval": "100ms"});
    let checks = json!({
        "File": stuck("file", json!({"path": "/mnt/dead/ready"})),
        "Mount": stuck("mount", json!({"path": "/mnt/dead"})),
        "Disk": stuck("disk", json!({"path": "/mnt/dead", "minFree": 1})),
        "Exec": stuck("exec", json!({"command": ["/mnt/dead/program"]})),
        "Other": {"file": {"path": "/run/other"}},
    });
    let lab = Lab::for_systemd().await;
    let node = with_unit(&lab, "stuck", &checks).await;
    // A FUSE mount whose server never reads a request hangs every caller, as a dead NFS server does.
    let hang = "mkdir /mnt/dead; mknod /dev/fuse c 10 229
        systemd-run --unit dead sh -c 'exec 3<>/dev/fuse
            mount -ic -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 dead /mnt/dead && exec sleep infinity'";
    node.sh(hang).await.ok();
    for condition in ["File", "Mount", "Disk", "Exec"] {
        wait_reason(&lab, &node, condition, "Unknown", "Timeout").await;
    }

    let timeouts = async || {
        let series = r#"busybox wget -qO- http://127.0.0.1:9861/metrics | grep 'File",result="unknown'"#;
        node.sh(series).await.ok().split_whitespace().last().unwrap().parse::<u32>().unwrap()
    };
    let before = timeouts().await;
    eventually("many more timeouts", timeouts, |count| *count >= before + 10).await;
    let tasks = format!("ls /proc/{}/task | wc -l", node.property(AGENT, "MainPID").await);
    let threads: u32 = node.sh(&tasks).await.ok().trim().parse().unwrap();
    assert!(threads <= 8, "{threads} threads");
    node.sh("touch /run/other").await.ok();
    lab.wait_condition(&node.name, "Other", "True").await;

    node.sh(&format!("systemctl stop {AGENT}")).await.ok();
    assert_eq!(node.property(AGENT, "Result").await, "success");
    node.sh(&format!("systemctl stop dead; systemctl start {AGENT}")).await.ok();
    assert!(wait_reason(&lab, &node, "Mount", "False", "Broken").await.contains("not connected"));
}
