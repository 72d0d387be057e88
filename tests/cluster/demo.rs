//! `make demo`.

use std::fs;
use std::path::{Path, PathBuf};

use harness::{PATIENCE, Process, Run, Signal, binary, eventually_eq, eventually_within, repo};

/// The live children of a process, each as a path that exists while it runs.
fn children_of(pid: u32) -> Vec<PathBuf> {
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let parent = format!("\nPPid:\t{pid}\n");
    let is_child =
        |path: &PathBuf| fs::read_to_string(path.join("status")).is_ok_and(|s| s.contains(&parent));
    processes.filter(is_child).map(|path| path.join("cwd")).collect()
}

/// Runs each command of the page until it prints what is shown, ages and paths aside: a reader is slower than this.
async fn follow_the_tutorial(exports: &str, folder: &Path) {
    let page = fs::read_to_string(repo("docs/tasks/tutorial.md")).unwrap();
    let blocks = page.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let steps = Vec::from_iter(blocks.flat_map(|block| block.split("$ ").skip(1)));
    assert!(steps.len() > 10, "{steps:?}");
    for (command, shown) in steps.into_iter().map(|step| step.split_once('\n').unwrap()) {
        let varies = |word: &&str| {
            word.starts_with(|c: char| c.is_ascii_digit()) && word.len() > 1 || word.contains("...")
        };
        let is_in = |printed: &String| {
            let fits = |wanted: &str, line: &str| {
                let mut words = line.split_whitespace();
                wanted.split_whitespace().filter(|word| !varies(word)).all(|word| words.any(|it| it == word))
            };
            let mut lines = printed.lines();
            shown.lines().filter(|line| !line.is_empty()).all(|wanted| lines.any(|line| fits(wanted, line)))
        };
        let run = async || {
            let shell =
                Run::new("bash").args(["-c", &format!("{exports}\ncd \"$0\"\n{command} 2>&1")]).arg(folder);
            shell.env("KUBECACHEDIR", folder.join("cache")).env("NO_PROXY", "127.0.0.0/8").await.stdout
        };
        harness::eventually(&format!("`{command}` to print\n{shown}"), run, is_in).await;
    }
}

#[tokio::test]
async fn the_demo_tells_its_story_keeps_the_cluster_for_the_tutorial_and_leaves_nothing_after_ctrl_c() {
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
    let exports = Vec::from_iter(story.lines().filter(|line| line.trim_start().starts_with("export ")));
    follow_the_tutorial(&exports.join("\n"), kubeconfig.parent().unwrap()).await;
    let mut traces = children_of(demo.pid());
    assert!(traces.len() >= 8, "the control plane, the shim and three agents: {traces:?}");
    traces.push(kubeconfig);

    demo.signal(Signal::INT);

    assert!(demo.exited().await.success());
    eventually_eq("what is left", async || traces.iter().filter(|path| path.exists()).count(), 0).await;
}
