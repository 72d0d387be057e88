use std::fs;
use std::os::unix::fs::symlink;

use harness::{Run, binary, repo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Folder, agent, check_isolated, rows};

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
    healthy[0].passes("matches 2 paths");
    healthy[2].passes("matches 2 paths");
    root.write(&degraded("md127"), "1\n");
    root.write(&link_state("eth0"), "down\n");
    let degraded = check().await;
    degraded[0].fails("UnexpectedContent", "/sys/block/md127/md/degraded");
    degraded[2].fails("UnexpectedContent", "lower_eth0");
}

#[test]
fn every_probe_file_in_the_manual_loads() {
    let pages =
        ["reference/probes", "reference/logs", "tasks/write-a-probe", "tasks/hardware", "tasks/prove-a-node"];
    let manual = pages.map(|page| fs::read_to_string(repo(&format!("docs/{page}.md"))).unwrap()).concat();
    let blocks = manual.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    let files: Vec<_> = blocks.filter(|block| block.contains("probes:")).collect();
    assert!(files.len() >= 6);
    for file in files {
        assert!(!agent::probes::load(&Folder::new().write("manual.yaml", file)).unwrap().is_empty());
    }
}

#[tokio::test]
async fn the_problem_gate_passes_on_a_read_only_root_until_the_state_turns_read_only_too() {
    let folder = Folder::new();
    fs::copy(repo("deploy/examples/problem-gate/probes.yaml"), folder.at("probes.yaml")).unwrap();
    // The check takes the host's mounts from the table of process 1, which is another here.
    let script = r#"mkdir host; mount -t tmpfs tmpfs host; mkdir -p host/proc/1 host/var
        mount -t tmpfs tmpfs host/proc/1; mount -t tmpfs tmpfs host/var; mkdir host/var/lib host/var/log
        look() { sed -n "s| $PWD/host/\?| /|p" /proc/self/mountinfo >host/proc/1/mountinfo; check --host-root host; }
        mount -o remount,ro host; look
        mount -o remount,ro host/var; look"#;
    let [healthy, _, broken, _] = check_isolated(&folder, script).await;
    healthy.passes("/var/lib lies in /var");
    broken.fails("ReadOnly", "/var/lib lies in /var");
}

#[tokio::test]
async fn the_cilium_example_reaches_a_server_on_either_loopback_address() {
    let example = fs::read_to_string(repo("deploy/examples/cilium/probes.yaml")).unwrap();
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let listener = tokio::net::TcpListener::bind(address).await.unwrap();
        let port = listener.local_addr().unwrap().port().to_string();
        tokio::spawn(async move {
            let (mut client, _) = listener.accept().await.unwrap();
            let _request = client.read(&mut [0; 1024]).await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.unwrap();
        });
        let folder = Folder::new();
        folder.write("probes.yaml", example.replace("9879", &port));
        folder.write("hosts", "127.0.0.1 localhost\n");
        let script =
            r#"mount --bind "$1/hosts" /etc/hosts && exec "$0" check -ojson --probes "$1/probes.yaml""#;
        let check = Run::new("unshare").args(["--map-root-user", "--mount", "sh", "-c", script]);
        rows(&check.arg(binary("node-readiness-agent")).arg(folder.path()).await.stdout)[0].passes("200");
    }
}
