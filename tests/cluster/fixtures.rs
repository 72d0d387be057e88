//! What 0.1.0 left in clusters and on disks, which every later release must read. See `tests/fixtures/README.md`.

use std::fs;
use std::time::Duration;

use harness::fleet::{CNI, Fleet, GPU, STATES, all_nodes, assert_no_taint_moved, nodes_in};
use harness::{Cluster, RULES, binary, repo};
use jiff::{SignedDuration, Timestamp};
use probe_config::address::Port;
use probe_config::values::{Amount, Count, Name, Quantity, Size};
use probe_config::{Check, Probe};
use rules::{NodeReadinessRule, NodeView, Rule, SlimNode, Status, StoredRule, duration, slots};
use serde::Deserialize;
use serde_json::{Value, json};

fn fixture(name: &str) -> Vec<Value> {
    serde_json::from_slice(&fs::read(repo(&format!("tests/fixtures/format-1/{name}.json"))).unwrap()).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn named(kind: &str, name: &str) -> Value {
    fixture(kind).into_iter().find(|object| object["metadata"]["name"] == name).unwrap()
}

fn uid(kind: &str, name: &str) -> String {
    text(&named(kind, name)["metadata"]["uid"]).into()
}

/// A later release may add fields, but not lose or change one.
#[track_caller]
fn assert_keeps(read: &Value, stored: &Value, place: &str) {
    match stored {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, it)| assert_keeps(&read[key], it, &format!("{place}.{key}")))
        }
        Value::Array(items) => {
            assert_eq!(read.as_array().map(Vec::len), Some(items.len()), "{place}");
            items.iter().enumerate().for_each(|(index, it)| assert_keeps(&read[index], it, place));
        }
        Value::String(it) if let Ok(span) = duration::parse(it) => {
            assert_eq!(duration::parse(text(read)).ok(), Some(span), "{place}")
        }
        _ => assert_eq!(read, stored, "{place}"),
    }
}

#[test]
fn every_annotation_and_condition_of_the_nodes_is_read_whole() {
    let (gpu, cni) = (uid("rules", "gpu"), uid("rules", "cni"));
    for (state, files, taints) in STATES {
        for name in nodes_in(state) {
            let stored = named("nodes", &name);
            let node = NodeView::from(SlimNode::deserialize(&stored).unwrap());
            let (read, ledger) = (&node.annotations, &node.annotations.ledger);
            assert!(read.unreadable.is_empty(), "{name}: {:?}", read.unreadable);
            for (key, value) in stored["metadata"]["annotations"].as_object().unwrap() {
                let key = key.strip_prefix("readiness.k8s.io/").unwrap();
                let record = match key.split_once('-') {
                    Some(("held", uid)) => json!(ledger.held[uid]),
                    Some(("pending", uid)) => json!(ledger.pending[uid]),
                    Some((_, rest)) => json!(ledger.completed[rest.strip_prefix("completed-").unwrap()]),
                    None if key == "override" => json!(read.overrides.as_ref().unwrap().summary()),
                    None => json!(read.agent),
                };
                assert_keeps(&record, &serde_json::from_str(text(value)).unwrap(), &format!("{name} {key}"));
            }

            let agent = read.agent.as_ref().unwrap();
            assert_eq!(format!("{state}-{}", agent.mode), name);
            let is_in = [
                ("held", ledger.held.contains_key(&gpu)),
                ("deferred", ledger.pending.get(&gpu).is_some_and(|it| it.wait == rules::Wait::Budget)),
                ("booting", ledger.held.contains_key(&cni)),
                ("overridden", read.overrides.is_some()),
                ("rebooted", agent.rebooted),
            ];
            assert!(is_in.iter().all(|(other, is)| *is == (*other == state)), "{name}: {is_in:?}");
            assert_eq!(ledger.completed.contains_key(&cni), state != "booting", "{name}");
            assert_eq!(Vec::from_iter(node.taints.iter().map(|taint| &taint.key)), taints, "{name}");
            for (file, condition) in [("gpu", "example.com/GPU"), ("cni", "example.com/CNI")] {
                let status = if files.contains(&file) { Status::True } else { Status::False };
                assert_eq!(
                    (node.conditions[condition].status, node.is_probed(condition)),
                    (status, true),
                    "{name}"
                );
            }
        }
    }
}

#[test]
fn every_field_of_the_rules_and_their_status_is_read_whole() {
    let rules = fixture("rules");
    assert_eq!(rules.len(), 4);
    for stored in rules {
        let rule = Rule::from(StoredRule::deserialize(&stored).unwrap());
        assert_eq!(rule.defect(), None, "{}", rule.name);
        assert_keeps(&json!(rule.spec()), &stored["spec"], &rule.name);
        let status = NodeReadinessRule::deserialize(&stored).unwrap().status.unwrap();
        assert_keeps(&json!(status), &stored["status"], &rule.name);
    }
}

#[test]
fn each_lease_is_a_slot_of_its_rule_and_belongs_to_a_held_node() {
    let (gpu, leases) = (uid("rules", "gpu"), fixture("leases"));
    assert_eq!(leases.len(), 2);
    for (lease, index) in leases.iter().zip(0..) {
        let (metadata, holder) = (&lease["metadata"], text(&lease["spec"]["holderIdentity"]));
        assert_eq!(slots::parse_name(text(&metadata["name"])), Some((&*gpu, index)));
        assert_eq!(metadata["name"], slots::name(&gpu, index));
        assert_eq!(metadata["labels"][slots::RULE_LABEL], gpu);
        assert_eq!(metadata["ownerReferences"][0]["uid"], uid("nodes", holder));
        assert!(holder.starts_with("held-"), "{holder}");
    }
}

#[test]
fn every_kind_and_field_of_the_probe_files_is_read_with_its_value() {
    let probes = agent::probes::load(&repo("tests/fixtures/format-1/probes")).unwrap();
    let probe = |condition: &str| probes.iter().find(|probe| probe.name == condition).unwrap();
    macro_rules! fields {
        ($condition:literal, $kind:ident) => {{
            let Check::$kind(fields) = &probe($condition).check else {
                panic!("{} has another kind", $condition)
            };
            fields
        }};
    }
    fn shown(value: &Option<impl ToString>) -> String {
        value.as_ref().unwrap().to_string()
    }
    let timing = |it: &Probe| {
        let times = [it.interval, it.retry_interval, it.timeout].each_ref().map(Duration::as_millis);
        (times, it.success_threshold, it.failure_threshold, it.invert)
    };
    assert_eq!(probes.len(), 20);
    assert_eq!(timing(probe("Http")), ([90_000, 500, 20_000], 2, 5, true));
    assert_eq!(timing(probe("Json")), ([2500, 1000, 5000], 1, 2, false));
    assert_eq!(timing(probe("Tcp")), ([10_000, 1000, 5000], 1, 3, false));
    assert_eq!(json!(probe("Http").node_selector), named("rules", "gpu")["spec"]["nodeSelector"]);

    let http = fields!("Http", Http);
    assert_eq!(http.to_string(), "https://localhost:8443/ready on /run/app.sock");
    assert_eq!(
        (http.url.credentials.as_deref(), http.url.target.query()),
        (Some("me:p%40ss"), Some("full=1"))
    );
    assert_eq!(http.headers.0["x-try"], "1");
    let passes = |code: u16| http.status.as_ref().unwrap().contains(code.try_into().unwrap());
    assert_eq!([200, 204, 302, 303, 499].map(passes), [false, true, true, false, true]);
    let body = http.body.as_ref().unwrap();
    assert_eq!([shown(&body.equals), shown(&body.contains)], ["warm", "ar"]);
    assert_eq!(body.matches, "^w".parse().ok());
    assert_eq!([shown(&http.ca_file), shown(&http.server_name)], ["/etc/app/ca.pem", "app.example.com"]);
    assert!(!http.insecure_skip_verify && fields!("Insecure", Http).insecure_skip_verify);

    let (tcp, grpc) = (fields!("Tcp", Tcp), fields!("Grpc", Grpc));
    assert_eq!((shown(&tcp.host), tcp.port), ("localhost".into(), Some(Port(3128))));
    assert_eq!(shown(&fields!("Json", Tcp).address), "127.0.0.1:3128");
    assert_eq!([&shown(&grpc.address), &grpc.service], ["/run/csi.sock", "identity"]);
    assert_eq!(shown(&fields!("GrpcPort", Grpc).address().ok()), "[::1]:9000");
    let exec = fields!("Exec", Exec);
    assert_eq!(json!([exec.command, exec.env]), json!([["/bin/check", "-n", "3"], {"QUIET": "true"}]));
    let file = fields!("File", File);
    assert_eq!(
        [file.path.to_string(), shown(&file.content.as_ref().unwrap().equals)],
        ["/dev/gpu[0-9]*", "1"]
    );
    assert_eq!((file.min_matches, file.all, file.this_boot), (Some(Count(8)), true, true));
    let process = fields!("Process", Process);
    assert_eq!((&*shown(&process.name), &process.command_line), ("falco", &"--modern".parse().ok()));
    assert_eq!(fields!("Systemd", Systemd).unit, Name("containerd".into()));
    let cri = fields!("Cri", Cri);
    assert_eq!((&*cri.socket.to_string(), cri.network_ready), ("/run/containerd/containerd.sock", true));
    let mount = fields!("Mount", Mount);
    assert_eq!(
        (&*mount.path.to_string(), &*shown(&mount.fs_type), mount.writable),
        ("/mnt/data", "nfs", true)
    );
    let (disk, memory) = (fields!("Disk", Disk), fields!("Memory", Memory));
    assert_eq!([disk.path.to_string(), shown(&disk.min_free)], ["/var", "15%"]);
    assert_eq!(disk.min_free_inodes, Some(Amount::Absolute(Size(100_000))));
    assert_eq!(memory.min_total, Some(Size(30 << 30)));
    assert_eq!(memory.min_available, Some(Amount::Absolute(Size(500_000_000))));
    let link = fields!("Interface", Interface);
    assert_eq!([&link.name.0, &shown(&link.address)], ["bond0", "address in 10.0.0.0/8"]);
    let pod = fields!("Pod", Pod);
    assert_eq!([&pod.namespace.0, &shown(&pod.daemon_set)], ["cni", "router"]);
    assert_eq!(json!(pod.selector), json!({"matchLabels": {"app": "router"}}));
    assert_eq!(fields!("Csi", Csi).driver.0, "ebs.csi.aws.com");
    let resource = fields!("Resource", Resource);
    assert_eq!((&*resource.name.0, resource.min), ("nvidia.com/gpu", Some(Quantity(0.5))));
}

/// Creates the fixtures' objects. The API server gives each a new UID, which those after it must name.
async fn restore(fleet: &Fleet) {
    let rest = fleet.cluster.rest();
    let overruling =
        named("nodes", "overridden-host")["metadata"]["annotations"]["readiness.k8s.io/override"].take();
    let overruling: Value = serde_json::from_str(text(&overruling)).unwrap();
    let [yesterday, tomorrow] =
        [-24, 24].map(|hours| format!("{:.0}", Timestamp::now() + SignedDuration::from_hours(hours)));
    let written = named("rules", "gpu")["metadata"]["creationTimestamp"].take();
    // Whatever today is, they were written yesterday and the override still lasts.
    let mut replacements = vec![
        (text(&written)[..10].to_owned(), yesterday[..10].to_owned()),
        (text(&overruling["until"]).to_owned(), tomorrow),
    ];
    for (kind, path) in [("rules", RULES), ("nodes", "/api/v1/nodes"), ("leases", &fleet.leases_path())] {
        for stored in fixture(kind) {
            let updated =
                replacements.iter().fold(stored.to_string(), |text, (old, new)| text.replace(old, new));
            let mut object: Value = serde_json::from_str(&updated).unwrap();
            object["metadata"]["resourceVersion"].take();
            let created = rest.post(&format!("{path}?fieldValidation=Strict"), &object).await.unwrap();
            let name = text(&stored["metadata"]["name"]);
            replacements.push((uid(kind, name), text(&created["metadata"]["uid"]).into()));
            if kind == "rules" {
                let status = json!({"status": object["status"]});
                let kept = rest.merge_patch(&format!("{path}/{name}/status"), &status).await.unwrap();
                assert_eq!([&kept["spec"], &kept["status"]], [&object["spec"], &object["status"]]);
            } else if kind == "nodes" {
                fleet.cluster.remove_taint(name, "node.kubernetes.io/not-ready").await;
            }
        }
    }
}

#[tokio::test]
async fn todays_agents_and_shim_carry_on_from_the_restored_objects() {
    let cluster = Cluster::private().start().await;
    let mut fleet = Fleet::new(&cluster);
    restore(&fleet).await;
    let (recorder, slots) = (cluster.record_nodes("").await, fleet.slots().await);

    fleet.run(&all_nodes(), &binary("node-readiness-agent"), "second-boot").await;
    assert_no_taint_moved(&recorder).await;
    assert_eq!(fleet.slots().await, slots);

    // Others read the ConfigMap, so it is the shim's to write as it was.
    let _shim = cluster.shim().start().await;
    let stored = named("configmaps", "readiness-taints")["data"].take();
    assert!(text(&stored["taint-keys"]).contains(CNI) && text(&stored["taints"]).contains(GPU));
    let path = format!("/api/v1/namespaces/{}/configmaps/readiness-taints", cluster.namespace());
    let data = async || cluster.rest().get(&path).await.map(|mut map| map["data"].take()).ok();
    harness::eventually_eq("the ConfigMap", data, Some(stored)).await;

    fleet.pass_the_slots_on().await;
    let holds_the_deferred =
        |rule: &Value| rule["status"]["summary"]["held"] == 2 && rule["status"]["summary"]["deferred"] == 0;
    cluster.wait_rule("gpu", "a new status", holds_the_deferred).await;
}
