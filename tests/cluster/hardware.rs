//! What a Node remembers of its devices, with real agents on made-up trees.

use harness::sysfs::{GPU, INFINIBAND, Sysfs};
use harness::{Agent, NodeExt, Output, eventually};
use serde_json::{Value, json};

use crate::promises::{CONDITION, Scene};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

/// Four GPUs in the slots from 0, and four ports in those from 4.
fn machine(scene: &Scene) -> Sysfs {
    let sys = Sysfs::new(&scene.file("root"));
    (0..4).for_each(|slot| sys.plug(slot, GPU));
    (4..8).for_each(|slot| sys.plug_rdma(slot, INFINIBAND));
    sys
}

async fn start(scene: &Scene) -> Agent {
    let all = json!([{"pci": {}}, {"rdma": {"flaps": {"by": 3, "within": "1h"}}}]);
    let probe = json!({"condition": CONDITION, "all": all, "interval": "200ms", "timeout": "60s"});
    let launch = scene.launch().daemonset().args(["--host-root", scene.file("root").to_str().unwrap()]);
    let agent = launch.probes(json!({"probes": [probe]})).start().await;
    on_record(scene, "\"hardware\"").await;
    agent
}

async fn on_record(scene: &Scene, words: &str) {
    let has_them =
        |node: &_| NodeExt::annotation(node, "readiness.k8s.io/agent").is_some_and(|it| it.contains(words));
    scene.wait_node(&scene.name, words, has_them).await;
}

async fn fails_with(scene: &Scene, words: &str) {
    let look = async || json!(scene.node(&scene.name).await.condition(CONDITION));
    eventually(words, look, |it: &Value| {
        it["status"] == "False" && it["message"].to_string().contains(words)
    })
    .await;
}

async fn acknowledge(scene: &Scene) -> Output {
    scene.plugin(["acknowledge", &scene.name, "--condition", CONDITION, "--reason", "known"]).await
}

#[tokio::test]
async fn a_lost_gpu_holds_the_node_across_a_reboot_until_a_person_accepts_that() {
    let scene = Scene::new().await;
    let sys = machine(&scene);
    let mut agent = start(&scene).await;
    scene.wait_condition(&scene.name, CONDITION, "True").await;
    scene.add_rule(json!({})).await;
    assert!(!acknowledge(&scene).await.succeeded());

    sys.unplug(2);
    fails_with(&scene, "GPU 0002:01:00.0 is gone").await;
    scene.held().await;
    agent.reboot().await;
    fails_with(&scene, "GPU 10de:2330 counts 3 at 16 lanes, and the node had 4 at 16 lanes").await;
    assert_eq!(scene.taint_history().await, [false, true]);

    assert!(acknowledge(&scene).await.ok().contains("DeviceLost"));
    scene.released().await;
    sys.set_rate(5, 0);
    agent.reboot().await;
    fails_with(&scene, "mlx5_5 port 1 (0005:01:00.0) is DOWN").await;
    let message = json!(scene.node(&scene.name).await.condition(CONDITION))["message"].to_string();
    assert!(!message.contains("GPU"), "{message}");
}

#[tokio::test]
async fn another_instance_type_starts_afresh_and_flaps_outlast_the_agent() {
    let scene = Scene::new().await;
    scene.set_label(&scene.name, INSTANCE_TYPE, Some("large")).await;
    let sys = machine(&scene);
    let mut agent = start(&scene).await;
    on_record(&scene, "large").await;
    scene.add_rule(json!({})).await;
    (1..4).for_each(|slot| sys.unplug(slot));
    scene.held().await;
    scene.set_label(&scene.name, INSTANCE_TYPE, Some("small")).await;
    scene.released().await;

    sys.set_port(4, "counters/link_downed", 3);
    on_record(&scene, "LinkFlapping").await;
    let story = scene.record_node(&scene.name).await;
    agent.restart().await;
    agent.wait_log("is False: link_downed of mlx5_4").await;
    scene.settle().await;
    assert_eq!(story.taint_history(&scene.taint).await, [true]);
    acknowledge(&scene).await.ok();
    scene.released().await;
}

#[tokio::test]
async fn inventory_finds_what_a_node_has_lacked_from_its_first_boot() {
    let (mut nodes, pool) = (Vec::new(), harness::unique("pool"));
    for index in 0..5 {
        let scene = Scene::new().await;
        scene.set_label(&scene.name, "pool", Some(&pool)).await;
        scene.set_label(&scene.name, INSTANCE_TYPE, Some(if index == 3 { "small" } else { "large" })).await;
        let sys = machine(&scene);
        match index {
            1 => sys.hand_to_vfio(0),
            2 | 3 => {
                sys.unplug(0);
                sys.set_rate(4, 0);
            }
            _ => {}
        }
        let agent = if index < 4 { Some(start(&scene).await) } else { None };
        nodes.push((scene, agent));
    }
    let (scene, selector) = (&nodes[0].0, format!("pool={pool}"));
    let [odd, silent] = [2, 4].map(|index| &nodes[index].0.name);
    let output = scene.plugin(["inventory", "-l", &selector, "-ojson"]).await;
    assert!(!output.succeeded());
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let differences = json!([
        {"node": odd, "model": "GPU 10de:2330", "has": "3 at 16 lanes", "usual": "4 at 16 lanes"},
        {"node": odd, "model": "port of 15b3:1021/15b3:0041", "has": "3 at 400 Gb/s", "usual": "4 at 400 Gb/s"},
    ]);
    assert_eq!(report["pools"][0]["differences"], differences);
    assert_eq!(report["pools"][1]["differences"], json!([]));
    assert_eq!(report["notReporting"], json!([silent]));

    let alike = format!("{selector},test!={odd}");
    let text = scene.plugin(["inventory", "-l", &alike]).await.ok();
    assert!(text.contains("large: 2 nodes, all alike\n  GPU 10de:2330: 4 at 16 lanes"), "{text}");
}
