//! The kinds behind `presets: [hardware]`, on made-up trees.

use harness::sysfs::{ETHERNET, GPU, INFINIBAND, NVME, Sysfs};
use serde_json::json;

use crate::rig::Rig;
use crate::support::{Folder, Row, agent, check_in, rows};

/// GPUs in the slots 0 to 7, InfiniBand in 8 to 15, a RoCE port at half their rate in 16, and a disk in 17.
fn server() -> (Folder, Sysfs) {
    let root = Folder::new();
    let sys = Sysfs::new(root.path());
    (0..8).for_each(|slot| sys.plug(slot, GPU));
    (8..16).for_each(|slot| sys.plug_rdma(slot, INFINIBAND));
    sys.plug_rdma(16, ETHERNET);
    sys.set_rate(16, 200);
    sys.plug(17, NVME);
    (root, sys)
}

/// PCI, RDMA, Ethernet, memory and storage.
async fn preset(root: &Folder) -> [Row; 5] {
    let file = root.write("preset.yaml", "presets: [hardware]");
    let output =
        agent().args(["check", "-ojson", "--probes"]).arg(file).arg("--host-root").arg(root.path()).await;
    rows(&output.stdout).try_into().unwrap_or_else(|_| panic!("{output:?}"))
}

#[tokio::test]
async fn a_healthy_machine_passes_with_all_its_quirks() {
    let (root, sys) = server();
    sys.set_card(0, "current_link_speed", "2.5 GT/s PCIe");
    sys.set_card(1, "current_link_width", 8);
    sys.write(&format!("{}/max_link_width", Sysfs::root_port(1)), 8);
    sys.set_card(2, "current_link_width", 63);
    sys.set_card(2, "power/runtime_status", "suspended");
    sys.set_card(3, "current_link_width", 1);
    sys.hand_to_vfio(3);
    sys.set_card(4, "aer_dev_nonfatal", "TOTAL_ERR_NONFATAL 12");
    sys.set_rate(8, 0);
    sys.set_port(9, "counters/link_downed", 255);
    sys.set_port(10, "counters/link_downed", "N/A (no PMA)");
    sys.set_rate(11, 25);
    sys.link(&format!("{}/physfn", Sysfs::card(11)), "../0000:01:00.0");
    sys.write("devices/system/edac/mc/mc0/ue_count", 2);
    sys.write("block/md0/md/level", "raid0");
    let rows = preset(&root).await;
    rows.iter().for_each(|row| row.passes(""));
    rows[1].passes("RDMA ports: 7 of 8 active");

    let (cloud, sys) = server();
    (0..8).for_each(|slot| sys.set_card(slot, "current_link_width", 8));
    preset(&cloud).await.iter().for_each(|row| row.passes(""));
    let plain = Folder::new();
    plain.write("sys/kernel/uevent_seqnum", "1");
    preset(&plain).await.iter().for_each(|row| row.passes(""));
}

#[tokio::test]
async fn a_sysfs_that_cannot_be_read_cannot_tell() {
    let root = Folder::new();
    preset(&root).await.iter().for_each(|row| row.cannot_tell("Unreadable", "cannot read /sys"));
    std::fs::create_dir(root.at("sys")).unwrap();
    preset(&root).await.iter().for_each(|row| row.cannot_tell("Obscured", "/sys is empty"));

    let (root, sys) = server();
    sys.set_card(0, "class", "");
    sys.set_port(8, "state", "");
    let [pci, rdma, ..] = preset(&root).await;
    pci.cannot_tell("Unreadable", "0000:01:00.0/class");
    rdma.cannot_tell("Unreadable", "mlx5_8/ports/1/state");
    sys.set_rate(9, 100);
    preset(&root).await[1].fails("LinkSlow", "mlx5_9");

    let (root, sys) = server();
    sys.unlink(&format!("{}/current_link_width", Sysfs::card(0)));
    sys.set_card(0, "current_link_width/so-that-a-read-fails", "");
    sys.set_card(17, "current_link_width", 0);
    sys.set_port(8, "rate", "");
    let [any, width, rate] = check_in(
        &root,
        [
            json!({"pci": {}}),
            json!({"pci": {"class": "01", "minWidth": 4}}),
            json!({"rdma": {"minRate": 200}}),
        ],
    )
    .await;
    any.cannot_tell("Unreadable", "0000:01:00.0/current_link_width");
    width.cannot_tell("Unreadable", "shows no width");
    rate.cannot_tell("Unreadable", "mlx5_8/ports/1/rate shows no rate");
}

#[tokio::test]
async fn another_board_with_the_same_chip_may_be_narrower_and_a_software_port_may_go() {
    let (root, sys) = server();
    sys.set_card(0, "current_link_width", 8);
    sys.set_card(0, "subsystem_device", "0x0042");
    for (attribute, value) in [("node_desc", "rxe"), ("ports/1/state", "4: ACTIVE")] {
        sys.write(&format!("devices/virtual/infiniband/soft/{attribute}"), value);
    }
    sys.link("class/infiniband/soft", "../../devices/virtual/infiniband/soft");
    let mut rig = Rig::passing(root, json!({"all": [{"pci": {}}, {"rdma": {}}]})).await;
    sys.unlink("class/infiniband/soft");
    rig.keeps_passing().await;
}

#[tokio::test]
async fn a_device_that_falls_short_of_a_clear_majority_fails_on_first_sight() {
    let (root, sys) = server();
    [2, 5].into_iter().for_each(|slot| sys.set_card(slot, "current_link_width", 4));
    sys.set_rate(12, 100);
    let [pci, rdma, ..] = preset(&root).await;
    let narrow = "each of GPU 0002:01:00.0, GPU 0005:01:00.0 has 4 lanes, and 6 of its like have 16 lanes";
    assert_eq!((&*pci.reason, &*pci.message), ("LinkNarrow", narrow));
    let slow = "mlx5_12 port 1 (000c:01:00.0) has 100 Gb/s, and 7 of its like have 400 Gb/s";
    assert_eq!((&*rdma.reason, &*rdma.message), ("LinkSlow", slow));

    // Five of eight are no clear majority, and one of two is none at all.
    sys.set_card(6, "current_link_width", 4);
    (8..11).chain(13..16).for_each(|slot| sys.set_rate(slot, 0));
    preset(&root).await.iter().for_each(|row| row.passes(""));
    sys.set_card(0, "current_link_width", 63);
    preset(&root).await[0].fails("DeviceLost", "GPU 0000:01:00.0 does not answer");
}

#[tokio::test]
async fn explicit_counts_widths_and_rates_name_each_device_that_falls_short() {
    let (root, sys) = server();
    sys.unplug(7);
    sys.set_card(1, "current_link_width", 8);
    [9, 10].into_iter().for_each(|slot| sys.set_rate(slot, 0));
    sys.set_rate(11, 200);
    let [few, enough, narrow, disk, ports, spare, roce] = check_in(
        &root,
        [
            json!({"pci": {"vendor": "10de", "class": "0302", "count": 8, "minWidth": 8}}),
            json!({"pci": {"vendor": "0x10DE", "device": "2330", "count": 7, "minWidth": 8}}),
            json!({"pci": {"class": "03", "minWidth": 16}}),
            json!({"pci": {"class": "010802", "count": 1}}),
            json!({"rdma": {"linkLayer": "infiniband", "count": 8, "minRate": 400}}),
            json!({"rdma": {"count": 5, "minRate": 400}}),
            json!({"rdma": {"name": "mlx5_1[6]", "minRate": 400}}),
        ],
    )
    .await;
    few.fails(
        "TooFew",
        "PCI devices with vendor 10de, class 0302: 7 of the 8 needed (there: GPU 0000:01:00.0,",
    );
    enough.passes(": 7");
    assert_eq!(narrow.message, "GPU 0001:01:00.0 has 8 lanes, and needs 16");
    disk.passes(": 1");
    assert_eq!(
        ports.message,
        "InfiniBand ports: 5 of the 8 needed; each of mlx5_10 port 1 (000a:01:00.0), mlx5_9 port 1 (0009:01:00.0) \
         is DOWN (Polling), not ACTIVE; mlx5_11 port 1 (000b:01:00.0) has 200 Gb/s, and needs 400 Gb/s"
    );
    spare.passes("7 of 9 active");
    assert_eq!(roce.message, "mlx5_16 port 1 (0010:01:00.0) has 200 Gb/s, and needs 400 Gb/s");
}

#[tokio::test]
async fn a_gpu_must_stay_but_what_clouds_detach_may_go() {
    let (root, sys) = server();
    sys.plug(18, (0x02_07_00, 0x15b3, 0x101e));
    let mut rig = Rig::passing(root, json!({"pci": {"errors": {"by": 1, "within": "1h"}}})).await;
    (16..=18).for_each(|slot| sys.unplug(slot));
    sys.hand_to_vfio(0);
    rig.keeps_passing().await;
    sys.set_card(0, "aer_dev_nonfatal", "TOTAL_ERR_NONFATAL 5");
    sys.set_card(0, "current_link_width", 63);
    rig.keeps_passing().await;

    sys.unplug(3);
    assert_eq!(rig.says("False").await, "DeviceLost: GPU 0003:01:00.0 is gone, and had 16 lanes");
    sys.plug(30, GPU);
    rig.says("True").await;
    sys.write(&format!("{}/aer_dev_fatal", Sysfs::root_port(4)), "DLP 1\nTOTAL_ERR_FATAL 1");
    assert!(
        rig.says("False")
            .await
            .starts_with("PCIeErrors: the count of uncorrected errors of 0004:00:00.0 rose by 1")
    );
}

#[tokio::test]
async fn a_port_must_stay_up_unless_its_card_is_in_other_hands() {
    let (root, sys) = server();
    let hide = |slot| sys.unlink(&format!("class/infiniband/mlx5_{slot}"));
    sys.hand_to_vfio(15);
    hide(15);
    sys.set_rate(14, 0);
    // A switch's ports for virtual functions, and a second function of the card in slot 13.
    for port in 2..=18 {
        sys.set_card(16, &format!("infiniband/mlx5_16/ports/{port}/state"), "4: ACTIVE");
    }
    let twin = "devices/pci000d:00/000d:00:00.0/000d:01:00.1";
    for attribute in ["class", "vendor", "device", "subsystem_vendor", "subsystem_device"] {
        sys.link(&format!("{twin}/{attribute}"), &format!("../000d:01:00.0/{attribute}"));
    }
    sys.write(&format!("{twin}/infiniband/mlx5_20/ports/1/state"), "4: ACTIVE");
    sys.link(&format!("{twin}/infiniband/mlx5_20/device"), "../../../000d:01:00.1");
    sys.link("bus/pci/devices/000d:01:00.1", &format!("../../../{twin}"));
    sys.link("class/infiniband/mlx5_20", &format!("../../{twin}/infiniband/mlx5_20"));
    let mut rig = Rig::passing(root, json!({"rdma": {"flaps": {"by": 3, "within": "10m"}}})).await;

    // Neither the port that was never cabled nor the card that vfio always had is blamed, or excuses it.
    sys.hand_to_vfio(14);
    hide(14);
    sys.set_rate(8, 0);
    let said = rig.says("False").await;
    assert_eq!(said, "PortDown: mlx5_8 port 1 (0008:01:00.0) is DOWN (Polling), and had 400 Gb/s");
    sys.set_rate(8, 400);
    rig.says("True").await;

    sys.hand_to_vfio(9);
    sys.set_card(10, "infiniband_verbs/uverbs2/dev", "231:194");
    sys.write(&format!("{twin}/net/eth1/bonding_slave/state"), "active");
    sys.set_card(16, "infiniband/mlx5_16/ports/18/state", "1: DOWN");
    [9, 10, 20].into_iter().for_each(hide);
    sys.set_port(12, "counters/link_downed", 2);
    rig.keeps_passing().await;
    sys.set_port(12, "counters/link_downed", 3);
    assert!(rig.says("False").await.starts_with("LinkFlapping: link_downed of mlx5_12 port 1"));
}

#[tokio::test]
async fn only_the_links_of_the_machines_own_cards_can_flap() {
    let (root, sys) = server();
    let changes = |links: &[&str], count: u32| {
        links.iter().for_each(|link| sys.write(&format!("class/net/{link}/carrier_changes"), count));
    };
    for (link, slot) in [("eth0", 16), ("eth0v1", 15), ("eth0r1", 16)] {
        sys.link(&format!("class/net/{link}/device"), &format!("../../../{}", Sysfs::card(slot)));
    }
    sys.link(&format!("{}/physfn", Sysfs::card(15)), "../0010:01:00.0");
    sys.write("class/net/eth0r1/phys_port_name", "pf0vf1");
    changes(&["eth0", "eth0v1", "eth0r1", "veth1"], 41);
    let mut rig = Rig::passing(root, json!({"ethernet": {"flaps": {"by": 3, "within": "10m"}}})).await;
    changes(&["eth0v1", "eth0r1", "veth1"], 99);
    changes(&["eth0"], 45);
    rig.keeps_passing().await;
    changes(&["eth0"], 47);
    let said = rig.says("False").await;
    assert_eq!(said, "LinkFlapping: the count of flaps of eth0 rose by 3 within 10m, and 3 is too much");
}

#[tokio::test]
async fn only_the_nodes_own_disks_and_arrays_count() {
    let (root, sys) = server();
    for name in ["md0", "md1", "sda", "sdb", "sdc", "nvme0n1"] {
        sys.write(&format!("devices/virtual/block/{name}/size"), 1);
        sys.link(&format!("block/{name}"), &format!("../devices/virtual/block/{name}"));
        sys.link(&format!("class/block/{name}"), &format!("../../devices/virtual/block/{name}"));
    }
    for (attribute, value) in [("level", "raid1"), ("raid_disks", "2"), ("degraded", "0")] {
        sys.write(&format!("block/md0/md/{attribute}"), value);
    }
    for member in ["sda", "sdb"] {
        sys.link(&format!("block/md0/slaves/{member}"), &format!("../../{member}"));
        sys.write(&format!("block/md0/md/dev-{member}/state"), "in_sync");
    }
    let mounts = "1 1 9:0 / / rw - ext4 /dev/md0 rw\n2 1 259:0 / /var/lib/containerd rw - xfs /dev/nvme0n1 rw\n\
                  3 1 9:1 / /var/lib/kubelet/pods/1/volumes/v rw - xfs /dev/md1 rw\n";
    root.write("proc/1/mountinfo", mounts);
    sys.write("block/md1/md/degraded", 1);
    sys.write("block/sdc/device/state", "offline");
    sys.write("block/nvme0n1/device/state", "resetting");
    preset(&root).await[4].passes("md0, nvme0n1");

    sys.write("block/md0/md/degraded", 1);
    sys.write("block/md0/md/dev-sdb/state", "faulty");
    sys.write("block/nvme0n1/device/state", "dead");
    let both = "md0 lacks 1 of its members, and should lack none (faulty: sdb); nvme0n1 is dead, not running";
    preset(&root).await[4].fails("ArrayDegraded", both);
    sys.write("block/md0/md/degraded", 0);
    ["block/nvme0n1", "class/block/nvme0n1"].into_iter().for_each(|path| sys.unlink(path));
    preset(&root).await[4].fails("DiskLost", "nvme0n1 is gone");
}

#[tokio::test]
async fn links_and_memory_are_those_of_the_host_root() {
    let (root, sys) = server();
    sys.write("class/net/uplink/operstate", "lowerlayerdown");
    root.write("proc/meminfo", "MemTotal:        2048 kB\nMemFree: 1 kB\nMemAvailable:    1024 kB\n");
    let link = |name| json!({"interface": {"name": name}});
    let [down, own, memory] =
        check_in(&root, [link("uplink"), link("lo"), json!({"memory": {"minTotal": "1Gi"}})]).await;
    down.fails("LinkDown", "uplink is lowerlayerdown");
    own.fails("NotFound", "there is no interface lo");
    memory.fails("LowTotal", "has 2Mi of memory");
}

#[tokio::test]
async fn a_demand_that_cannot_be_meant_is_refused() {
    for (check, words) in [
        ("pci: {count: 8}", "say which devices"),
        ("pci: {vendor: nvidia}", "four hex digits"),
        ("pci: {class: 302}", "2, 4 or 6 hex digits"),
        ("rdma: {minRate: fast}", "rate in Gb/s"),
        ("rdma: {linkLayer: RoCE}", "Ethernet for RoCE"),
        ("rdma: {flaps: }", "expected fields"),
        ("all: [{rdma: {}}, {restarts: {units: [a], count: 1}}]", "a condition of its own"),
        ("file: {path: /a, content: {rises: {by: 0, within: 1m}}}", "above 0"),
        ("file: {path: /a, content: {atLeastVersion: newest}}", "not a version"),
        ("metric: {url: 'http://127.0.0.1/', name: up}", "`atMost`"),
        ("metric: {url: 'http://127.0.0.1/', name: 'up{a=\"b\"}', atMost: 1}", "`labels`"),
    ] {
        let folder = Folder::new();
        let error =
            agent::probes::load(&folder.write("a.yaml", format!("probes: [{{condition: a, {check}}}]")));
        let error = error.expect_err(check).to_string();
        assert!(error.contains(words), "{check}: {error}");
    }
}
