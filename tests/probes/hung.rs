//! `hung`, on real tasks in uninterruptible sleep and on a /proc shaped as the kernel makes it.

use std::fs;

use harness::{Run, yaml};
use probe_config::presets::Preset;
use serde_json::{Value, json};

use crate::support::{Folder, check_in, check_isolated};

/// A thread is in uninterruptible sleep for as long as its child of `vfork` has not ended. With an argument, each
/// child ends at once, so the thread is nearly always blocked and yet keeps running.
const BLOCKS: &str = "#include <pthread.h>
#include <unistd.h>
static void *block(void *briefly) {
    for (;;) if (vfork() == 0) { if (briefly) usleep(20000); else pause(); _exit(0); }
}
int main(int count, char **words) { pthread_t thread; pthread_create(&thread, 0, block, words[1]); pause(); }
";

/// The member of `KernelHealthy` that looks at tasks, with less patience.
fn of_the_preset() -> Value {
    let mut member = yaml(Preset::Kernel.text())["probes"][0]["all"][1].take();
    member["hung"]["for"] = json!("1s");
    member
}

#[tokio::test]
async fn a_blocked_thread_of_the_nodes_fails_once_the_kernel_no_longer_reports_it() {
    let folder = Folder::new();
    Run::new("cc")
        .arg(folder.write("blocks.c", BLOCKS))
        .args(["-pthread", "-o"])
        .arg(folder.at("kubelet"))
        .await
        .ok();
    folder.probes([of_the_preset()]);
    let script = r#"
        mount -t tmpfs tmpfs /proc/sys/kernel; echo 0 >/proc/sys/kernel/hung_task_warnings
        blocked() { until [ "$(cat /proc/*/task/*/stat 2>/dev/null | grep -c '(kubelet) D')" -ge $1 ]; do sleep 0.02; done; }
        unshare --pid --fork ./kubelet & blocked 1; check
        ./kubelet briefly & blocked 2; check; kill $!
        ./kubelet & until grep -q ') D' /proc/$!/task/*/stat; do sleep 0.02; done; check
        echo 3 >/proc/sys/kernel/hung_task_warnings; check
        echo 0 >/proc/sys/kernel/hung_task_warnings; kill -9 $!; wait $! || true; check"#;
    let [in_a_pod, busy, hung, reported, ended] = check_isolated(&folder, script).await;
    in_a_pod.passes("none of the node's own tasks hangs");
    busy.passes("none of the node's own tasks hangs");
    hung.fails("TaskHung", "task kubelet:");
    reported.passes("has not run out of reports");
    ended.passes("none of the node's own tasks hangs");
}

#[tokio::test]
async fn a_file_systems_journal_counts_if_its_disk_is_the_nodes() {
    let root = Folder::new();
    let task = |pid: u32, name: &str, state: char| {
        for folder in [format!("proc/{pid}"), format!("proc/{pid}/task/{pid}")] {
            root.write(&format!("{folder}/comm"), format!("{name}\n"));
            root.write(&format!("{folder}/stat"), format!("{pid} ({name}) {state} 2 0 0\n"));
            let status =
                format!("NSpid:\t{pid}\nvoluntary_ctxt_switches:\t7\nnonvoluntary_ctxt_switches:\t1\n");
            root.write(&format!("{folder}/status"), status);
        }
    };
    root.write("proc/sys/kernel/hung_task_warnings", "0\n");
    root.write("proc/1/mountinfo", "30 1 259:1 / / rw - ext4 /dev/nvme0n1p1 rw\n");
    task(1, "systemd", 'S');
    task(200, "jbd2/nvme1n1-8", 'D');
    task(201, "xfsaild/dm-3", 'D');
    check_in(&root, [of_the_preset()]).await[0].passes("none of the node's");
    task(300, "kubelet", 'D');
    check_in(&root, [of_the_preset()]).await[0].fails("TaskHung", "task kubelet:300");
    let volume =
        "31 30 0:50 / /var/lib/kubelet/pods/1/volumes/kubernetes.io~nfs/data rw - nfs4 filer:/data rw\n";
    root.write("proc/1/mountinfo", format!("30 1 259:1 / / rw - ext4 /dev/nvme0n1p1 rw\n{volume}"));
    check_in(&root, [of_the_preset()]).await[0]
        .passes("kubelet:300 is blocked, but may be waiting for a pod's");
    // No volume stops a task.
    task(300, "kubelet", 'T');
    check_in(&root, [of_the_preset()]).await[0].fails("TaskHung", "task kubelet:300 has been stopped");
    // The kernel has cut this name short.
    task(202, "jbd2/nvme0n1p1-", 'D');
    let mut impatient = of_the_preset();
    (impatient["timeout"], impatient["hung"]["for"]) = (json!("2s"), json!("1h"));
    let [own, timed_out] = check_in(&root, [of_the_preset(), impatient]).await;
    own.fails("TaskHung", "task jbd2/nvme0n1p1-:202 has been blocked for more than 1s");
    timed_out.cannot_tell("Timeout", "longer than `for`");

    fs::remove_dir_all(root.at("proc/1")).unwrap();
    check_in(&root, [of_the_preset()]).await[0].cannot_tell("Obscured", "hidepid");
}
