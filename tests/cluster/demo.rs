//! `make demo`.

use std::fs;
use std::path::PathBuf;

use harness::{PATIENCE, Process, Run, Signal, binary, eventually_eq, eventually_within, tools};

/// The live children of a process, each as a path that exists while it runs.
fn children_of(pid: u32) -> Vec<PathBuf> {
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let parent = format!("\nPPid:\t{pid}\n");
    let is_child =
        |path: &PathBuf| fs::read_to_string(path.join("status")).is_ok_and(|s| s.contains(&parent));
    processes.filter(is_child).map(|path| path.join("cwd")).collect()
}

#[tokio::test]
async fn the_demo_tells_its_story_keeps_the_cluster_if_asked_and_leaves_nothing_after_ctrl_c() {
    let mut demo = Process::spawn("the demo", Run::new(binary("demo")).arg("--keep").into_command()).unwrap();
    let over = |log: &String| log.contains("get nodereadinessrules") || log.contains("The demo failed");
    let story = eventually_within(4 * PATIENCE, "the story", async || demo.log(), over).await;
    let mut rest = story.as_str();
    for line in
        ["trainer is Pending", "node-2 is held", "released", "bound to node-2", "3 of 3", "KUBECONFIG="]
    {
        rest = rest.split_once(line).unwrap_or_else(|| panic!("{line:?} is missing or out of order")).1;
    }
    let kubeconfig = PathBuf::from(rest.lines().next().unwrap());
    let kubectl = Run::new(tools::find("kubectl").unwrap()).env("KUBECONFIG", &kubeconfig);
    let kubectl = kubectl.env("KUBECACHEDIR", kubeconfig.with_file_name("cache"));
    assert!(kubectl.args(["get", "nrr"]).await.ok().contains("readiness.k8s.io/gpu"));
    let mut traces = children_of(demo.pid());
    assert!(traces.len() >= 8, "the control plane, the shim and three agents: {traces:?}");
    traces.push(kubeconfig);

    demo.signal(Signal::INT);

    assert!(demo.exited().await.success());
    eventually_eq("what is left", async || traces.iter().filter(|path| path.exists()).count(), 0).await;
}
