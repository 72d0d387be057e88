//! Real faults of emulated hardware, as `presets: [hardware]` sees them from the unprivileged pod.

use harness::{Cluster, NodeExt, rule};
use serde_json::json;

use crate::guest::{Guest, NAME};
use crate::{AGENT, TAINT, cluster, wait_node};

const COUNTED: &str = "example.com/Counted";
const PRESET: [&str; 5] = ["PCIHealthy", "RDMAHealthy", "EthernetStable", "MemoryHealthy", "StorageHealthy"];
/// A spare network card that reports errors, and a balloon to pull out, each behind a root port.
const DEVICES: &str = "-machine q35 -netdev hubport,id=spare,hubid=0
    -device pcie-root-port,id=first,chassis=1 -device virtio-net-pci,id=card,bus=first,aer=on,netdev=spare,mac=52:54:00:00:00:02
    -device pcie-root-port,id=second,chassis=2 -device virtio-balloon-pci,id=balloon,bus=second";

fn named(condition: &str) -> String {
    if condition.contains('/') { condition.into() } else { format!("readiness.k8s.io/{condition}") }
}

/// Returns its reason and message.
async fn becomes(cluster: &Cluster, condition: &str, status: &str) -> String {
    let name = named(condition);
    let node =
        wait_node(cluster, &format!("{name}={status}"), |node| node.condition_status(&name) == Some(status))
            .await;
    let shown = json!(node.condition(&name));
    format!("{}: {}", shown["reason"].as_str().unwrap(), shown["message"].as_str().unwrap())
}

#[tokio::test]
async fn the_pod_sees_a_flap_a_degraded_array_a_pcie_error_and_a_lost_device_without_root() {
    let counted = json!({"condition": COUNTED, "pci": {"vendor": "1af4", "device": "1045", "count": 1}, "interval": "2s"});
    let cluster = cluster(json!({"presets": ["hardware"], "probes": [counted]})).await;
    let selector = json!({"nodeSelector": {"matchLabels": {"kubernetes.io/os": "linux"}}});
    cluster.create_rule(rule("gate", &named("EthernetStable"), selector)).await;
    let guest = Guest::boot_with(&cluster, DEVICES).await;
    let mirror = r#"mirror() {
            for half in a b; do truncate -s 16M /$1$half; done
            mdadm --create /dev/$1 --run --assume-clean --level 1 -n 2 $(losetup -f --show /$1a) $(losetup -f --show /$1b)
            mkfs.ext4 -q /dev/$1; mkdir -p $2; mount /dev/$1 $2
        }"#;
    guest
        .sh(&format!(
            "{mirror}; mirror md0 /var/lib/rancher; mirror md1 /mnt/volume; mdadm /dev/md1 --fail /dev/loop2"
        ))
        .await;
    let link = guest.sh("basename $(dirname $(grep -l 52:54:00:00:00:02 /sys/class/net/*/address))").await;
    guest.sh(&format!("ip link set {link} up")).await;
    guest.join(TAINT).await;
    for condition in PRESET.into_iter().chain([COUNTED]) {
        becomes(&cluster, condition, "True").await;
    }
    wait_node(&cluster, "the release", |node| !node.has_taint(TAINT)).await;
    assert_eq!(guest.sh(&format!("stat -c %u /proc/$(pidof {AGENT})")).await, "65534");

    for (switch, carrier) in [("off", 0), ("on", 1)].repeat(3) {
        guest.monitor(&format!("set_link card {switch}"));
        guest.wait_for(&format!("grep {carrier} /sys/class/net/{link}/carrier")).await;
    }
    let said = becomes(&cluster, "EthernetStable", "False").await;
    assert!(said.starts_with(&format!("LinkFlapping: the count of flaps of {link} rose by 3")), "{said}");
    wait_node(&cluster, "the hold", |node| node.has_taint(TAINT)).await;
    cluster
        .plugin(["acknowledge", NAME, "--condition", &named("EthernetStable"), "--reason", "new cable"])
        .await
        .ok();
    wait_node(&cluster, "the release", |node| !node.has_taint(TAINT)).await;

    guest.sh("mdadm /dev/md0 --fail /dev/loop1").await;
    let said = becomes(&cluster, "StorageHealthy", "False").await;
    assert_eq!(said, "ArrayDegraded: md0 lacks 1 of its members, and should lack none (faulty: loop1)");
    guest.sh("mdadm /dev/md0 --remove /dev/loop1 --add /dev/loop1").await;
    becomes(&cluster, "StorageHealthy", "True").await;

    guest.monitor("device_del balloon");
    let said = becomes(&cluster, COUNTED, "False").await;
    assert_eq!(said, "TooFew: PCI devices with vendor 1af4, device 1045: 0 of the 1 needed");

    assert_eq!(cluster.node(NAME).await.condition_status(&named("PCIHealthy")), Some("True"));
    guest.monitor("pcie_aer_inject_error card POISON_TLP");
    let said = becomes(&cluster, "PCIHealthy", "False").await;
    assert!(
        said.starts_with("PCIeErrors: the count of uncorrected errors of 0000:01:00.0 rose by 1"),
        "{said}"
    );
}
