//! What a kubectl user takes for granted.

use std::{env, fs, process::Stdio};

use harness::{Cluster, Port, rule, scratch, unique};
use serde_json::json;

use super::{CONDITION, assert_says, exits, offline, shell};

#[tokio::test]
async fn a_kubeconfig_list_a_context_and_an_exec_plugin_work_through_kubectl() {
    let (cluster, folder) = (Cluster::shared().await, scratch());
    let [missing, contexts, users, login] =
        ["missing", "contexts", "users", "login"].map(|name| folder.path().join(name));
    let token = cluster.shim_identity().await.token();
    let api_version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": api_version, "kind": "ExecCredential", "status": {"token": token}});
    fs::write(&login, format!("echo '{credential}'\n")).unwrap();
    let closed = Port::free();
    let first = json!({
        "current-context": "",
        "clusters": [cluster.admin().config()["clusters"][0], {"name": "down", "cluster": {"server": format!("http://{}", closed.loopback())}}],
        "contexts": (["local", "down"].map(|name| json!({"name": name, "context": {"cluster": name, "user": "sso"}}))),
    });
    let exec =
        json!({"apiVersion": api_version, "command": "sh", "args": [login], "interactiveMode": "Never"});
    fs::write(&contexts, first.to_string()).unwrap();
    fs::write(
        &users,
        json!({"current-context": "down", "users": [{"name": "sso", "user": {"exec": exec}}]}).to_string(),
    )
    .unwrap();
    let list = env::join_paths([&missing, &contexts, &users]).unwrap();
    let run = |script| shell(&cluster, folder.path(), script).env("KUBECONFIG", &list);

    run("kubectl readiness status --context local -n ignored").await.ok();
    assert_says(
        &exits(2, run("kubectl readiness status").await),
        &[&closed.loopback().to_string(), "refused"],
    );
    assert_says(&exits(2, run("kubectl readiness status --context typo").await), &["no context \"typo\""]);
    assert_says(
        &exits(2, run("kubectl readiness status --kubeconfig missing").await),
        &["cannot read missing"],
    );
    assert_says(&exits(2, cluster.plugin(["status", "--as", "nobody"]).await), &["\"nobody\" cannot list"]);

    fs::write(&users, "users:\n- name: a\n  user: {token: hunter2\n").unwrap();
    let said = exits(2, run("kubectl readiness status").await);
    assert!(said.contains("not a valid kubeconfig") && !said.contains("hunter2"), "{said}");
}

#[tokio::test]
async fn a_pipe_gets_no_colour_and_closing_it_is_no_error() {
    let cluster = Cluster::shared().await;
    let id = unique("pipe");
    cluster.create_node(&id, &[("test", &id)], &[]).await;
    cluster.create_rule(rule(&id, CONDITION, json!({}))).await;
    assert!(!cluster.plugin(["explain", &id]).env("CLICOLOR_FORCE", "").await.ok().contains('\u{1b}'));

    for args in [&["explain", &id][..], &["status", &id, "--watch"], &["completion", "zsh"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = tokio::process::Command::from(cluster.plugin(args).into_command());
        let child = command.stdout(writer).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let output =
            tokio::time::timeout(harness::PATIENCE, child.wait_with_output()).await.unwrap().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{args:?}: {output:?}");
    }
}

#[tokio::test]
async fn both_kubectl_and_the_shell_can_complete_it() {
    let (cluster, folder) = (Cluster::shared().await, scratch());
    let run = async |script| shell(&cluster, folder.path(), script).await.ok();
    assert!(run("kubectl __complete readiness sta").await.starts_with("status\nstartup-taints\n"));
    assert!(run("kubectl __complete readiness release n --un").await.starts_with("--undo\n"));
    assert!(run("kubectl __complete readiness status -o ''").await.starts_with("wide\njson\nyaml\n"));
    let bash = r#"source <(kubectl-readiness completion bash)
        COMP_WORDS=(kubectl-readiness release --un) COMP_CWORD=2
        $(complete -p kubectl-readiness | sed 's/.*-F \([^ ]*\).*/\1/') kubectl-readiness --un release
        echo "${COMPREPLY[@]}""#;
    assert_eq!(run(bash).await, "--undo\n");
    assert_says(&offline(["--help"]).await.ok(), &["Usage: kubectl readiness", "Exit codes"]);
}
