//! Real faults of a real kernel, as the presets and the `mount` probe see them.

use harness::{Cluster, NodeExt, eventually_within, rule};
use serde_json::{Value, json};

use crate::guest::{Guest, NAME, PATIENCE};
use crate::{AGENT, TAINT, cluster, wait_node};

const FILESYSTEMS: &str = "readiness.k8s.io/FilesystemsHealthy";
const WRITABLE: &str = "example.com/Writable";
const VOLUME: &str = "/var/lib/kubelet-like/pods/1/volumes/kubernetes.io~csi/data/mount";

fn probes() -> Value {
    let mount = json!({"condition": WRITABLE, "mount": {"path": "/var/lib/rancher", "writable": true}, "interval": "1s"});
    json!({"presets": ["kernel", "runtime"], "probes": [mount]})
}

async fn mount_ext4(guest: &Guest, point: &str) {
    let script = "image=$(mktemp); truncate -s 16M $image; mkfs.ext4 -q $image; mount -o loop,errors=remount-ro $image";
    guest.sh(&format!("mkdir -p {point}; {script} {point}")).await;
}

async fn break_ext4(guest: &Guest, point: &str) {
    guest
        .sh(&format!("echo test >/sys/fs/ext4/$(basename $(findmnt -no SOURCE {point}))/trigger_fs_error"))
        .await;
    guest.sh(&format!("! touch {point}/file")).await;
}

async fn wait_event(cluster: &Cluster, reason: &str, words: &str) {
    let path = format!("/api/v1/namespaces/default/events?fieldSelector=reason={reason}");
    let look = async || cluster.rest().get(&path).await.unwrap()["items"].to_string();
    eventually_within(PATIENCE, reason, look, |events| events.contains(words)).await;
}

async fn wait_condition(cluster: &Cluster, name: &str, status: &str) -> Value {
    json!(wait_node(cluster, name, |node| node.condition_status(name) == Some(status)).await.condition(name))
}

/// Ends with the node held by an error of its own file system, which an agent has been restarted across.
async fn break_things(cluster: &Cluster, guest: &Guest) {
    let selector = json!({"nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}}});
    cluster.create_rule(rule("gate", FILESYSTEMS, selector)).await;
    mount_ext4(guest, "/var/lib/rancher").await;
    mount_ext4(guest, VOLUME).await;
    guest.sh("mount -o remount,errors=remount-ro /").await;
    guest.join(TAINT).await;
    wait_node(cluster, "the release", |node| !node.has_taint(TAINT)).await;
    wait_condition(cluster, WRITABLE, "True").await;
    let recorder = cluster.record_node(NAME).await;

    guest.sh("echo \"<2>EXT4-fs (vda): Remounting filesystem read-only\" >/dev/kmsg").await;
    break_ext4(guest, VOLUME).await;
    // An Event has the latest of several lines, and each names the device.
    wait_event(cluster, "StorageError", "loop").await;
    guest.sh("! systemd-run --wait --property MemoryMax=16M --property MemorySwapMax=0 tail /dev/zero").await;
    wait_event(cluster, "OOMKilling", "(tail)").await;
    assert_eq!(recorder.taint_history(TAINT).await, [false]);

    break_ext4(guest, "/var/lib/rancher").await;
    wait_node(cluster, "the hold", |node| node.has_taint(TAINT)).await;
    assert_eq!(wait_condition(cluster, FILESYSTEMS, "False").await["reason"], "FilesystemReadOnly");
    assert_eq!(wait_condition(cluster, WRITABLE, "False").await["reason"], "ReadOnly");

    // Unmounted, the device is no longer the node's, so only the Node remembers.
    guest.sh(&format!("kill $(pidof {AGENT}); until umount /var/lib/rancher; do sleep 1; done")).await;
    mount_ext4(guest, "/mnt/spare").await;
    mount_ext4(guest, "/var/lib/rancher").await;
    wait_condition(cluster, WRITABLE, "True").await;
    assert_eq!(recorder.taint_history(TAINT).await, [false, true]);
}

#[tokio::test]
async fn the_pod_hears_the_kernel_without_root_and_a_person_ends_the_hold() {
    let cluster = cluster(probes()).await;
    let guest = Guest::boot(&cluster).await;
    break_things(&cluster, &guest).await;

    cluster.plugin(["acknowledge", NAME, "--condition", FILESYSTEMS, "--reason", "replaced"]).await.ok();
    wait_node(&cluster, "the release", |node| !node.has_taint(TAINT)).await;

    // The journal is on this one.
    guest.sh("echo test >/sys/fs/ext4/vda/trigger_fs_error").await;
    wait_node(&cluster, "the hold", |node| node.has_taint(TAINT)).await;
}

#[tokio::test]
async fn the_unit_hears_the_kernel_and_a_reboot_ends_the_hold() {
    let cluster = cluster(json!({"agent": {"enabled": false}})).await;
    let mut guest = Guest::boot(&cluster).await;
    guest.sh("dpkg --install /opt/lab/agent.deb").await;
    guest.write_kubeconfig("/etc/node-readiness/kubeconfig", cluster.host_identity(NAME)).await;
    guest.write("/etc/node-readiness/probes.d/test.yaml", probes()).await;
    guest.sh(&format!("systemctl start {AGENT}")).await;
    break_things(&cluster, &guest).await;

    guest.sh("journalctl --sync; sync").await;
    guest.cycle_power().await;
    wait_node(&cluster, "the release", |node| !node.has_taint(TAINT)).await;
    guest.sh("journalctl --boot=-1 _TRANSPORT=kernel | grep 'Remounting filesystem read-only'").await;
}
