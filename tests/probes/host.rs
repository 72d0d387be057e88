//! The preset `host`, on a /proc shaped as the kernel makes it and in namespaces of the test's own.

use std::fs;

use harness::{Run, binary, repo, yaml};
use probe_config::presets::Preset;
use serde_json::{Value, json};

use crate::support::{Folder, check_in, check_isolated};

/// The preset's probe for this condition or event, as a plain check.
fn of_the_preset(name: &str) -> Value {
    let probes = yaml(Preset::Host.text())["probes"].take();
    let is_named = |probe: &&Value| {
        probe["event"] == name || probe["condition"] == format!("readiness.k8s.io/{name}").as_str()
    };
    let mut probe = probes.as_array().unwrap().iter().find(is_named).unwrap().clone();
    probe.as_object_mut().unwrap().remove("event");
    probe
}

fn tables() -> [Value; 3] {
    ["PIDsAvailable", "OpenFilesAvailable", "ConntrackAvailable"].map(of_the_preset)
}

/// A host that uses this many of 1,000 in each table.
fn using(count: u32) -> Folder {
    let root = Folder::new();
    root.write("proc/loadavg", format!("0.52 0.58 0.59 3/{count} 31337\n"));
    root.write("proc/sys/kernel/pid_max", "1000\n");
    root.write("proc/sys/kernel/threads-max", "126000\n");
    root.write("proc/sys/fs/file-nr", format!("{count}\t0\t1000\n"));
    root.write("proc/sys/net/core/somaxconn", "4096\n");
    root.write("proc/sys/net/netfilter/nf_conntrack_count", format!("{count}\n"));
    root.write("proc/sys/net/netfilter/nf_conntrack_max", "1000\n");
    root
}

#[tokio::test]
async fn a_table_that_fills_is_an_event_first_and_then_fails() {
    let warnings = || ["PIDsLow", "OpenFilesLow", "ConntrackLow"].map(of_the_preset);
    check_in(&using(800), warnings()).await.iter().for_each(|row| row.passes("800 of 1000"));
    check_in(&using(801), warnings()).await.iter().for_each(|row| row.fails("NearLimit", "above 80%"));
    check_in(&using(950), tables()).await.iter().for_each(|row| row.passes("950 of 1000"));
    let [pids, files, conntrack] = check_in(&using(951), tables()).await;
    pids.fails("NearLimit", "951 of 1000 PIDs (kernel.pid_max) are in use, which is above 95%");
    files.fails("NearLimit", "951 of 1000 open files (fs.file-max)");
    conntrack.fails("NearLimit", "951 of 1000 conntrack entries (net.netfilter.nf_conntrack_max)");
}

#[tokio::test]
async fn the_nearest_limit_that_all_pods_share_counts_and_one_pods_own_does_not() {
    let root = using(500);
    let cgroup = |path: &str, current: &str, max: &str| {
        root.write(&format!("sys/fs/cgroup/{path}/pids.current"), current);
        root.write(&format!("sys/fs/cgroup/{path}/pids.max"), max);
    };
    let pids = async || check_in(&root, [of_the_preset("PIDsAvailable")]).await;
    cgroup("kubepods.slice", "400\n", "max\n");
    cgroup("kubepods.slice/kubepods-pod1.slice", "100\n", "100\n");
    pids().await[0].passes("500 of 1000");
    cgroup("kubepods.slice", "400\n", "410\n");
    pids().await[0].fails("NearLimit", "400 of 410 PIDs (pids.max of kubepods)");
    root.write("proc/sys/kernel/threads-max", "501\n");
    pids().await[0].fails("NearLimit", "500 of 501 PIDs (kernel.threads-max)");
}

#[tokio::test]
async fn no_limit_passes_and_a_proc_that_cannot_be_read_does_not() {
    let root = using(990);
    root.write("proc/sys/fs/file-nr", "990\t0\t9223372036854775807\n");
    fs::remove_dir_all(root.at("proc/sys/net/netfilter")).unwrap();
    let [_, files, conntrack] = check_in(&root, tables()).await;
    files.passes("990 of 9223372036854775807");
    conntrack.passes("nothing limits");
    fs::remove_dir_all(root.at("proc/sys")).unwrap();
    check_in(&root, tables()).await.iter().for_each(|row| row.cannot_tell("Unreadable", "/proc/sys/"));
}

#[tokio::test]
async fn on_a_real_kernel_it_notices_a_stopped_or_absent_runtime_and_a_lost_loopback() {
    let (folder, mut runtime) = (Folder::new(), of_the_preset("RuntimeRunning"));
    runtime["hung"]["for"] = json!("300ms");
    let others = [runtime, of_the_preset("LoopbackUp"), of_the_preset("KubeletResponsive")];
    folder.probes(others.into_iter().chain(tables()));
    let script = r#"mount -t sysfs sysfs /sys; cp "$(command -v sleep)" containerd
        runs() { until [ "$(cat /proc/[0-9]*/comm 2>/dev/null | grep -cx containerd)" = $1 ]; do sleep 0.02; done; }
        unshare --pid --fork ./containerd 600 & runs 1; check
        ip link set lo up; ./containerd 600 & runs 2; check
        kill -STOP $!; until grep -q ') T' /proc/$!/stat; do sleep 0.02; done; check"#;
    let rows: [_; 18] = check_isolated(&folder, script).await;
    let (only_a_pods, healthy, stopped) = (&rows[..6], &rows[6..12], &rows[12..]);
    only_a_pods[0].fails("NotRunning", "containerd|crio");
    only_a_pods[1].fails("LinkDown", "lo is");
    healthy[0].passes("none of the node's own tasks hangs");
    healthy[1].passes("lo is up");
    healthy[2].fails("CannotConnect", "127.0.0.1:10248");
    healthy[3..].iter().for_each(|table| table.passes(""));
    stopped[0].fails("TaskHung", "has been stopped for more than 300ms");
}

#[tokio::test]
async fn without_a_system_bus_the_clock_cannot_be_judged() {
    check_in(&Folder::new(), [of_the_preset("ClockSynchronized")]).await[0].cannot_tell("NoBus", "dbus");
}

#[tokio::test]
async fn the_manuals_rules_fit_the_preset_and_gate_on_the_clock_only_at_bootstrap() {
    let (page, folder) = (fs::read_to_string(repo("docs/tasks/host.md")).unwrap(), Folder::new());
    let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next());
    for (index, block) in blocks.enumerate() {
        folder.write(&format!("{index}.yaml"), block);
        assert_eq!(block.contains("ClockSynchronized"), block.contains("bootstrap-only"), "{block}");
    }
    let linted = Run::new(binary("kubectl-readiness")).args(["lint", "--strict"]).arg(folder.path()).await;
    assert!(linted.ok().starts_with("2 rules, 10 probes"));
}
