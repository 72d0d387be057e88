//! `rises` and `atLeastVersion`, and messages that name every path.

use serde_json::json;

use crate::rig::Rig;
use crate::support::{Folder, agent, check_in, rows};

#[tokio::test]
async fn a_rise_fails_until_its_window_ends_but_old_counts_and_a_reset_do_not() {
    let root = Folder::new();
    let sys = harness::sysfs::Sysfs::new(root.path());
    let set = |name: &str, value: u32| sys.write(&format!("{name}/errors"), format!("seen 7\nbad {value}"));
    ["a", "b"].into_iter().for_each(|name| set(name, 250));
    let content = json!({"matches": "^bad (\\d+)", "rises": {"by": 3, "within": "3s"}});
    let mut rig = Rig::passing(root, json!({"file": {"path": "/sys/*/errors", "content": content}})).await;
    set("a", 252);
    set("b", 100);
    set("c", 900);
    rig.keeps_passing().await;
    set("b", 104);
    assert_eq!(rig.says("False").await, "Rising: /sys/b/errors rose by 4 within 3s, and 3 is too much");
    rig.says("True").await;
}

#[tokio::test]
async fn a_version_is_compared_by_its_numbers_even_if_it_is_not_quoted() {
    let root = Folder::new();
    root.write("plain", "550.127.05\n");
    root.write("wordy", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.9.01  Fri May 31\n");
    let text = r"probes:
      - {condition: a, file: {path: /plain, content: {atLeastVersion: 550.90.07}}}
      - {condition: b, file: {path: /wordy, content: {matches: 'Module +(\S+)', atLeastVersion: 550.90}}}
      - {condition: c, file: {path: /wordy, content: {atLeastVersion: 550}}}";
    let check = agent().args(["check", "-ojson", "--probes"]).arg(root.write("probes.yaml", text));
    let rows = rows(&check.arg("--host-root").arg(root.path()).await.stdout);
    rows[0].passes("");
    rows[1].fails("VersionTooOld", "/wordy has version 550.9.01, which is below 550.90");
    rows[2].cannot_tell("NotAVersion", "a group in `matches`");
}

#[tokio::test]
async fn a_message_names_every_failing_path_and_quotes_only_what_the_kernel_shows_to_all() {
    let root = Folder::new();
    for (name, state) in [("a", "1: DOWN"), ("b", "4: ACTIVE"), ("c", "2: INIT"), ("d", "1: DOWN")] {
        root.write(&format!("sys/{name}/state"), state);
        root.write(&format!("etc/{name}/state"), state);
    }
    let file = |path, needed| json!({"file": {"path": path, "minMatches": needed, "content": {"contains": "ACTIVE"}}});
    let [public, private, few, present, all] = check_in(
        &root,
        [
            file("/sys/*/state", 2),
            file("/etc/*/state", 2),
            file("/etc/[ab]/state", 3),
            json!({"file": {"path": "/etc/[ab]", "absent": true}}),
            json!({"all": [{"file": {"path": "/x"}}, {"file": {"path": "/etc"}}, {"file": {"path": "/y"}}]}),
        ],
    )
    .await;
    assert_eq!(
        public.message,
        r#"each of /sys/a/state, /sys/d/state does not contain "ACTIVE": it is "1: DOWN"; "#.to_owned()
            + r#"/sys/c/state does not contain "ACTIVE": it is "2: INIT""#
    );
    assert_eq!(
        private.message,
        r#"each of /etc/a/state, /etc/c/state, /etc/d/state does not contain "ACTIVE""#
    );
    few.fails("TooFew", "2 of the 3 paths needed; /etc/a/state does not");
    present.fails("Present", "each of /etc/a, /etc/b exists");
    all.fails("NotFound", "/x does not exist; /y does not exist");
}
