use std::fs;
use std::os::unix::fs::symlink;

use harness::repo;

use crate::support::{Folder, agent, rows};

#[tokio::test]
async fn the_bare_metal_example_notices_a_degraded_array_and_a_lost_link() {
    // sysfs as the kernel lays it out, links included.
    let root = Folder::new();
    let degraded = |array: &str| format!("sys/devices/virtual/block/{array}/md/degraded");
    let link_state = |link: &str| format!("sys/class/net/{link}/bonding_slave/mii_status");
    fs::create_dir_all(root.at("sys/block")).unwrap();
    fs::create_dir_all(root.at("sys/class/net/bond0")).unwrap();
    for (array, link) in [("md0", "eth0"), ("md127", "eth1")] {
        root.write(&degraded(array), "0\n");
        root.write(&link_state(link), "up\n");
        symlink(format!("../devices/virtual/block/{array}"), root.at("sys/block").join(array)).unwrap();
        symlink(format!("../{link}"), root.at(&format!("sys/class/net/bond0/lower_{link}"))).unwrap();
    }
    let probes = repo("deploy/examples/bare-metal/probes.yaml");
    let check = async || {
        rows(
            &agent()
                .args(["check", "-ojson", "--probes"])
                .arg(&probes)
                .arg("--host-root")
                .arg(root.path())
                .await
                .stdout,
        )
    };

    let healthy = check().await;
    healthy[1].passes("matches 2 paths");
    healthy[3].passes("matches 2 paths");
    root.write(&degraded("md127"), "1\n");
    root.write(&link_state("eth0"), "down\n");
    let degraded = check().await;
    degraded[1].fails("UnexpectedContent", "/sys/block/md127/md/degraded");
    degraded[3].fails("UnexpectedContent", "lower_eth0");
}

#[test]
fn every_probe_file_in_the_manual_loads() {
    let manual = fs::read_to_string(repo("docs/probes.md")).unwrap();
    let blocks = manual.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let files: Vec<_> = blocks.filter(|block| block.contains("probes:")).collect();
    assert!(files.len() >= 3);
    for file in files {
        assert!(!agent::probes::load(&Folder::new().write("manual.yaml", file)).unwrap().is_empty());
    }
}
