//! A node is not left open while nobody can vouch for it.

use harness::NodeExt;
use serde_json::json;

use super::{CONDITION, Scene};

#[tokio::test]
async fn after_a_reboot_with_its_port_taken_it_closes_the_gate_and_exits_with_2() {
    let scene = Scene::new().await;
    scene.signal(true);
    scene.add_rule(json!({})).await;
    let port = harness::Port::free();
    let address = port.loopback().to_string();
    let mut agent = scene.probing().args(["--gate-timeout", "1m", "--listen", &address]).start().await;
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    agent.kill();
    let _taken = std::net::TcpListener::bind(&address).unwrap();

    agent.respawn();
    assert_eq!(agent.exited().await.code(), Some(2));
    assert_eq!(scene.story().await, ["free absent", "free True"], "within one boot the pass stands");

    agent.set_boot_id("second");
    agent.respawn();
    assert_eq!(agent.exited().await.code(), Some(2));
    assert_eq!(scene.story().await[2..], ["held True", "held absent"]);
    let explained = scene.plugin(["explain", &scene.name, "-o", "json"]).await.stdout;
    assert!(explained.contains("cannot start") && explained.contains(&address), "{explained}");
}

#[tokio::test]
async fn the_last_taint_stays_while_another_rule_awaits_its_first_verdict() {
    for exit_code in [0, 1] {
        let scene = Scene::tainted().await;
        let second = format!("{}-second", scene.taint);
        scene.set_condition(&scene.name, "example.com/First", "True").await;
        let first = scene.add_sibling("first", "example.com/First", json!({})).await;
        scene.add_rule(json!({"taint": {"key": second, "effect": "NoSchedule"}})).await;
        let _agent = scene.slow_probing().start().await;
        let node = scene.node(&scene.name).await;
        let pending = node.annotation(&format!("readiness.k8s.io/pending-{first}")).unwrap_or_default();
        assert!(node.has_taint(&scene.taint) && pending.contains("awaits a first verdict"), "{pending}");

        scene.answer(Some(exit_code));
        let node = scene.released().await;
        assert_eq!(node.has_taint(&second), exit_code == 1);
    }
}
