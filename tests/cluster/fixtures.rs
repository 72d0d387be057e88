//! What earlier releases left in clusters and on disks, which every later one must read. See
//! `tests/fixtures/README.md`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use harness::fleet::{CNI, FORMAT_1, FORMAT_2, FORMAT_3, Fleet, Format, GPU, Member};
use harness::{Cluster, RULES, binary};
use jiff::{SignedDuration, Timestamp};
use probe_config::address::Port;
use probe_config::expected::Rises;
use probe_config::kinds::log::Origin;
use probe_config::kinds::usage::Table;
use probe_config::values::{Amount, Count, Name, Quantity, Size};
use probe_config::{Check, Probe};
use rules::{NodeReadinessRule, NodeView, Rule, RuleOverride, SlimNode, Status, StoredRule, duration, slots};
use rustix::time::{ClockId, clock_gettime};
use serde::Deserialize;
use serde_json::{Value, json};

const FORMATS: [Format; 3] = [FORMAT_1, FORMAT_2, FORMAT_3];

fn fixture(format: Format, kind: &str) -> Vec<Value> {
    serde_json::from_slice(&fs::read(format.path(&format!("{kind}.json"))).unwrap()).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn named(format: Format, kind: &str, name: &str) -> Value {
    fixture(format, kind).into_iter().find(|object| object["metadata"]["name"] == name).unwrap()
}

fn uid(format: Format, kind: &str, name: &str) -> String {
    text(&named(format, kind, name)["metadata"]["uid"]).into()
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
    for format in FORMATS {
        format.members.iter().for_each(|member| assert_node_is_read_whole(format, member));
    }
}

fn assert_node_is_read_whole(format: Format, member: &Member) {
    let (name, state) = (member.name, member.state());
    let stored = named(format, "nodes", name);
    let node = NodeView::from(SlimNode::deserialize(&stored).unwrap());
    let (read, ledger) = (&node.annotations, &node.annotations.ledger);
    assert!(read.unreadable.is_empty(), "{name}: {:?}", read.unreadable);
    for (key, value) in stored["metadata"]["annotations"].as_object().unwrap() {
        let key = key.strip_prefix("readiness.k8s.io/").unwrap();
        let mut value: Value = serde_json::from_str(text(value)).unwrap();
        let record = match key.split_once('-') {
            Some(("held", uid)) => json!(ledger.held[uid]),
            Some(("pending", uid)) => json!(ledger.pending[uid]),
            Some(("recent", rest)) => json!(ledger.recent[rest.strip_prefix("holds-").unwrap()]),
            Some(("quarantine", _)) => json!(read.quarantine_ends),
            Some((_, rest)) => json!(ledger.completed[rest.strip_prefix("completed-").unwrap()]),
            None if key == "agent" => {
                // Format 2 marks one file, and tells it by its first line rather than by what has been read of it.
                let bookmarks =
                    value.get_mut("bookmarks").and_then(Value::as_object_mut).into_iter().flatten();
                for (_, bookmark) in bookmarks {
                    let Some(mut file) = bookmark.as_object_mut().unwrap().remove("file") else { continue };
                    file.as_object_mut().unwrap().remove("head");
                    bookmark["files"] = json!({"marks": [file]});
                }
                json!(read.agent)
            }
            None if key == "history" => json!(ledger.history),
            None if key == "acknowledged" => json!(read.acknowledged),
            None if key == "recheck" => json!(read.rechecks),
            None => {
                // Where there is a list, the rest only sums it up.
                value = value.get("each").cloned().unwrap_or_else(|| json!([value]));
                json!(Vec::from_iter(read.overrides.as_ref().unwrap().iter()))
            }
        };
        assert_keeps(&record, &value, &format!("{name} {key}"));
    }

    let agent = read.agent.as_ref().unwrap();
    assert_eq!(format!("{state}-{}", agent.mode), name);
    let (gpu, cni) = (uid(format, "rules", "gpu"), uid(format, "rules", "cni"));
    let is_in = [
        ("held", ledger.held.contains_key(&gpu)),
        ("deferred", ledger.pending.get(&gpu).is_some_and(|it| it.wait == rules::Wait::Budget)),
        ("booting", ledger.held.contains_key(&cni)),
        ("rebooted", agent.rebooted),
        ("acknowledged", read.acknowledged.is_some()),
        ("escalated", ledger.held.values().any(|held| held.stuck.is_some())),
        ("quarantined", ledger.recent.values().any(|recent| recent.quarantined.is_some())),
        ("proved", read.rechecks.is_some()),
        ("reduced", agent.bookmarks.values().any(|bookmark| bookmark.hardware.is_some())),
    ];
    assert!(is_in.iter().all(|(other, is)| *is == (*other == state)), "{name}: {is_in:?}");
    assert_eq!(read.overrides.is_some(), matches!(state, "overridden" | "succeeding"), "{name}");
    assert_eq!(ledger.completed.contains_key(&cni), member.pool == "a" && state != "booting", "{name}");
    assert_eq!(Vec::from_iter(node.taints.iter().map(|taint| &taint.key)), member.taints, "{name}");
    for (file, condition) in [("gpu", "example.com/GPU"), ("cni", "example.com/CNI")] {
        let status = if member.files.contains(&file) { Status::True } else { Status::False };
        assert_eq!((node.conditions[condition].status, node.is_probed(condition)), (status, true), "{name}");
    }
}

#[test]
fn every_field_of_the_rules_and_their_status_is_read_whole() {
    let rules = FORMATS.map(|format| fixture(format, "rules"));
    assert_eq!(rules.each_ref().map(Vec::len), [4, 11, 15]);
    for stored in rules.concat() {
        let rule = Rule::from(StoredRule::deserialize(&stored).unwrap());
        assert_eq!(rule.defect(), None, "{}", rule.name);
        let metadata = Deserialize::deserialize(&stored["metadata"]).unwrap();
        let reason = RuleOverride::read(&metadata).map(|it| it.unwrap().reason);
        assert_eq!(reason.as_deref(), (rule.name == "emergency").then_some("a typo"));
        assert_keeps(&json!(rule.spec()), &stored["spec"], &rule.name);
        let status = NodeReadinessRule::deserialize(&stored).unwrap().status.unwrap();
        assert_keeps(&json!(status), &stored["status"], &rule.name);
    }
}

#[test]
fn each_lease_is_a_slot_of_its_rule_and_belongs_to_its_node() {
    /// A rule, what makes the name of its set of slots, and the node that has one.
    type Slot = (&'static str, fn(&str) -> String, &'static str);
    let all: [Slot; 6] = [
        ("gpu", str::to_owned, "held-daemonset"),
        ("gpu", str::to_owned, "held-host"),
        ("repair", str::to_owned, "escalated-host"),
        ("repair", slots::of_escalations, "escalated-host"),
        ("flaps", str::to_owned, "quarantined-host"),
        ("flaps", |uid| format!("{uid}-quarantine"), "quarantined-host"),
    ];
    for (format, count) in FORMATS.into_iter().zip([2, 4, 6]) {
        let read = |lease: &Value| {
            let metadata = Deserialize::deserialize(&lease["metadata"]).unwrap();
            let slot = slots::Slot::of(&metadata).unwrap();
            assert_eq!(lease["metadata"]["name"], slots::name(&slot.rule_uid, slot.index));
            let rule = text(&lease["metadata"]["labels"][slots::RULE_LABEL]);
            assert!(slot.rule_uid.starts_with(rule), "{lease}");
            (slot.rule_uid, slot.node_uid)
        };
        let slot = |&(rule, purpose, node): &Slot| {
            (purpose(&uid(format, "rules", rule)), uid(format, "nodes", node))
        };
        let mut found = Vec::from_iter(fixture(format, "leases").iter().map(read));
        let mut expected = Vec::from_iter(all[..count].iter().map(slot));
        found.sort();
        expected.sort();
        assert_eq!(found, expected);
    }
}

fn probe<'a>(probes: &'a [Probe], name: &str) -> &'a Probe {
    probes.iter().find(|probe| probe.name == name).unwrap()
}

macro_rules! fields {
    ($probes:expr, $name:literal, $kind:ident) => {{
        let Check::$kind(fields) = &probe($probes, $name).check else { panic!("{} has another kind", $name) };
        fields
    }};
}

fn shown(value: &Option<impl ToString>) -> String {
    value.as_ref().unwrap().to_string()
}

#[test]
fn every_kind_and_field_of_the_probe_files_is_read_with_its_value() {
    let [first, second, third] = FORMATS.map(|format| agent::probes::load(&format.path("probes")).unwrap());
    assert_eq!(first.len(), 20);
    [&first, &second, &third].into_iter().for_each(|probes| assert_fields_of_format_1(probes));
    [&second, &third].into_iter().for_each(|probes| assert_fields_of_format_2(probes));
    assert_fields_of_format_3(&third);
}

fn assert_fields_of_format_1(probes: &[Probe]) {
    let timing = |it: &Probe| {
        let times = [it.interval, it.retry_interval, it.timeout].each_ref().map(Duration::as_millis);
        (times, it.success_threshold, it.failure_threshold, it.invert)
    };
    assert_eq!(timing(probe(probes, "Http")), ([90_000, 500, 20_000], 2, 5, true));
    assert_eq!(timing(probe(probes, "Json")), ([2500, 1000, 5000], 1, 2, false));
    assert_eq!(timing(probe(probes, "Tcp")), ([10_000, 1000, 5000], 1, 3, false));
    assert_eq!(
        json!(probe(probes, "Http").node_selector),
        named(FORMAT_1, "rules", "gpu")["spec"]["nodeSelector"]
    );

    let http = fields!(probes, "Http", Http);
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
    assert!(!http.insecure_skip_verify && fields!(probes, "Insecure", Http).insecure_skip_verify);

    let (tcp, grpc) = (fields!(probes, "Tcp", Tcp), fields!(probes, "Grpc", Grpc));
    assert_eq!((shown(&tcp.host), tcp.port), ("localhost".into(), Some(Port(3128))));
    assert_eq!(shown(&fields!(probes, "Json", Tcp).address), "127.0.0.1:3128");
    assert_eq!([&shown(&grpc.address), &grpc.service], ["/run/csi.sock", "identity"]);
    assert_eq!(shown(&fields!(probes, "GrpcPort", Grpc).address().ok()), "[::1]:9000");
    let exec = fields!(probes, "Exec", Exec);
    assert_eq!(json!([exec.command, exec.env]), json!([["/bin/check", "-n", "3"], {"QUIET": "true"}]));
    let file = fields!(probes, "File", File);
    assert_eq!(
        [file.path.to_string(), shown(&file.content.as_ref().unwrap().equals)],
        ["/dev/gpu[0-9]*", "1"]
    );
    assert_eq!((file.min_matches, file.all, file.this_boot), (Some(Count(8)), true, true));
    let process = fields!(probes, "Process", Process);
    assert_eq!((&*shown(&process.name), &process.command_line), ("falco", &"--modern".parse().ok()));
    assert_eq!(fields!(probes, "Systemd", Systemd).unit, Name("containerd".into()));
    let cri = fields!(probes, "Cri", Cri);
    assert_eq!((&*cri.socket.to_string(), cri.network_ready), ("/run/containerd/containerd.sock", true));
    let mount = fields!(probes, "Mount", Mount);
    assert_eq!(
        (&*mount.path.to_string(), &*shown(&mount.fs_type), mount.writable),
        ("/mnt/data", "nfs", true)
    );
    let (disk, memory) = (fields!(probes, "Disk", Disk), fields!(probes, "Memory", Memory));
    assert_eq!([disk.path.to_string(), shown(&disk.min_free)], ["/var", "15%"]);
    assert_eq!(disk.min_free_inodes, Some(Amount::Absolute(Size(100_000))));
    assert_eq!(memory.min_total, Some(Size(30 << 30)));
    assert_eq!(memory.min_available, Some(Amount::Absolute(Size(500_000_000))));
    let link = fields!(probes, "Interface", Interface);
    assert_eq!([&link.name.0, &shown(&link.address)], ["bond0", "address in 10.0.0.0/8"]);
    let pod = fields!(probes, "Pod", Pod);
    assert_eq!([&pod.namespace.0, &shown(&pod.daemon_set)], ["cni", "router"]);
    assert_eq!(json!(pod.selector), json!({"matchLabels": {"app": "router"}}));
    assert_eq!(fields!(probes, "Csi", Csi).driver.0, "ebs.csi.aws.com");
    let resource = fields!(probes, "Resource", Resource);
    assert_eq!((&*resource.name.0, resource.min), ("nvidia.com/gpu", Some(Quantity(0.5))));
}

fn assert_fields_of_format_2(probes: &[Probe]) {
    let (dra, reasons) = (fields!(probes, "Dra", Dra), probe(probes, "Dra"));
    assert_eq!((&*dra.driver.0, dra.min), ("gpu.example.com", Some(Count(4))));
    let reasons = [&reasons.pass_reason, &reasons.fail_reason].map(|it| &it.as_ref().unwrap().0);
    assert_eq!(reasons, ["Offered", "NotOffered"]);

    let (http, grpc) = (fields!(probes, "Redirected", Http), fields!(probes, "GrpcTls", Grpc));
    assert!(http.follow_redirects && fields!(probes, "GrpcInsecure", Grpc).insecure_skip_verify);
    for files in [[&http.cert_file, &http.key_file], [&grpc.cert_file, &grpc.key_file]] {
        assert_eq!(files.map(shown), ["/etc/app/tls.crt", "/etc/app/tls.key"]);
    }
    assert_eq!([shown(&grpc.ca_file), shown(&grpc.server_name)], ["/etc/app/ca.pem", "app.example.com"]);
    assert_eq!(grpc.tls, Some(true));
    let content = fields!(probes, "Number", File).content.as_ref().unwrap();
    assert_eq!([content.at_least.unwrap().0, content.at_most.unwrap().0], [0.5, 200.0]);
    assert_eq!((&*shown(&content.lacks), fields!(probes, "Absent", File).absent), ("nan", true));

    let (restarts, log) = (fields!(probes, "Restarts", Restarts), fields!(probes, "Journal", Log));
    assert_eq!((restarts.count, log.count), (Count(5), Some(Count(3))));
    assert_eq!(restarts.units, [Name("envoy".into()), Name("haproxy".into())]);
    let spans = [restarts.within, restarts.ignore_first, log.within, log.ignore_first];
    assert_eq!(spans.map(|span| span.unwrap().0.as_secs()), [1200, 300, 600, 60]);
    assert_eq!((&*log.to_string(), log.except_pods), ("the journal of containerd of shim", true));
    let filters = [&log.cleared_by, &log.ignore, &log.extract].map(|it| it.as_ref().unwrap().0.as_str());
    assert_eq!(filters, ["started", "harmless", "msg=(.*)"]);
    let pattern = &log.patterns[0];
    assert_eq!(pattern.matches.0.as_str(), r"panic on (?P<device>\w+)\ngoroutine");
    assert_eq!((pattern.reason(), pattern.span(), pattern.examples.len()), ("Panicked", 3, 1));

    let all = &fields!(probes, "All", All).0;
    assert!(matches!(&all[0].check, Check::Mount(mount) if mount.or_parent));
    assert!(matches!(&all[1].check, Check::Log(log) if log.from == Origin::Kernel));
    assert_eq!(all[0].fail_reason.as_ref().unwrap().0, "NoLogs");
    assert_eq!(fields!(probes, "Rotated", Log).to_string(), "/var/log/app.log");

    for name in ["Rotated", "OOMKilling", "TaskHung", "StorageError", "GPUXid"] {
        assert!(probe(probes, name).makes_events, "{name}");
    }
    for name in [
        "KernelHealthy",
        "FilesystemsHealthy",
        "HardwareHealthy",
        "KubeletStable",
        "RuntimeStable",
        "GPUHealthy",
    ] {
        assert!(!probe(probes, &format!("readiness.k8s.io/{name}")).makes_events, "{name}");
    }
}

fn assert_fields_of_format_3(probes: &[Probe]) {
    let rise = |rises: &Rises| (rises.by.0, rises.within.0.as_secs());
    let hung = fields!(probes, "Hung", Hung);
    assert_eq!((Some(&hung.tasks), hung.duration.0.as_secs()), ("^jbd2".parse().ok().as_ref(), 120));
    assert!(hung.only_unreported && hung.must_run);
    let (pci, rdma) = (fields!(probes, "Pci", Pci), fields!(probes, "Rdma", Rdma));
    assert_eq!([&pci.vendor, &pci.device].map(|id| id.as_ref().unwrap().0), [0x10de, 0x2330]);
    assert_eq!([0x03_02_00, 0x03_00_00].map(|it| pci.class.as_ref().unwrap().includes(it)), [true, false]);
    assert_eq!([pci.count, pci.min_width, rdma.count].map(|count| count.unwrap().0), [8, 16, 8]);
    assert_eq!(rdma.name.as_ref().unwrap().0.as_str(), "mlx5_[0-7]");
    assert_eq!((rdma.link_layer.unwrap().name(), rdma.min_rate.unwrap().0), ("InfiniBand", 400_000));
    assert_eq!([&pci.errors, &rdma.flaps].map(|it| rise(it.as_ref().unwrap())), [(1.0, 3600), (3.0, 600)]);
    assert_eq!(rise(&fields!(probes, "Ethernet", Ethernet).flaps), (4.0, 1200));
    assert_eq!(["Storage", "Clock"].map(|name| probe(probes, name).check.name()), ["storage", "clock"]);
    let (usage, nvidia) = (fields!(probes, "Usage", Usage), fields!(probes, "Nvidia", Nvidia));
    assert!(usage.of == Table::Conntrack && usage.at_most.0 == 95.0);
    assert_eq!((&*nvidia.command()[0], nvidia.count), ("/opt/bin/nvidia-smi", Some(Count(4))));

    let metric = fields!(probes, "Metric", Metric);
    assert_eq!((&*metric.name.0, json!(metric.labels)), ("fan_rpm", json!({"name": "fan1"})));
    assert_eq!([metric.at_least.unwrap().0, metric.at_most.unwrap().0], [1000.0, 20_000.0]);
    assert_eq!(metric.headers.0["x-try"], "1");
    assert_eq!(metric.min_series, Some(Count(2)));
    assert_eq!(rise(fields!(probes, "MetricRises", Metric).rises.as_ref().unwrap()), (5.0, 300));
    let (counter, version) = (fields!(probes, "Rises", File), fields!(probes, "Version", File));
    assert!(counter.optional);
    assert_eq!(rise(counter.content.as_ref().unwrap().rises.as_ref().unwrap()), (3.0, 600));
    assert_eq!(shown(&version.content.as_ref().unwrap().at_least_version), "550.90.07");

    let (exec, http) = (fields!(probes, "Queued", Exec), fields!(probes, "SecretHttp", Http));
    let secrets =
        [&metric.secret_headers["Authorization"], &http.secret_headers["X-Key"], &exec.secret_env["TOKEN"]];
    assert_eq!(
        secrets.map(|it| (&*it.prefix, it.file.as_str())),
        [("Bearer ", "token"), ("", "key"), ("", "token")]
    );
    let queue = exec.queue.as_ref().unwrap();
    assert_eq!((&*queue.name.0, queue.concurrency), ("plugins", Count(2)));
    let test = probe(probes, "BurnedIn");
    assert_eq!((json!(test.after), test.once), (json!(["Pci", "example.com/DriverReady"]), true));
    for name in ["PCIHealthy", "RDMAHealthy", "ClockSynchronized"] {
        assert!(!probe(probes, &format!("readiness.k8s.io/{name}")).makes_events, "{name}");
    }
}

/// Creates the fixtures' objects. The API server gives each a new UID, which those after it must name.
async fn restore(fleet: &Fleet) {
    let (rest, format) = (fleet.cluster.rest(), fleet.format);
    let written = named(format, "rules", "gpu")["metadata"]["creationTimestamp"].take();
    let written: Timestamp = text(&written).parse().unwrap();
    let day = |time: Timestamp, days: i64| {
        (time + SignedDuration::from_hours(24 * days)).to_string()[..10].to_owned()
    };
    // Whatever today is, they were written yesterday and the overrides still last.
    let mut replacements =
        vec![(day(written, 1), day(Timestamp::now(), 400)), (day(written, 0), day(Timestamp::now(), -1))];
    for (kind, path) in [("rules", RULES), ("nodes", "/api/v1/nodes"), ("leases", &fleet.leases_path())] {
        for stored in fixture(format, kind) {
            let updated =
                replacements.iter().fold(stored.to_string(), |text, (old, new)| text.replace(old, new));
            let mut object: Value = serde_json::from_str(&updated).unwrap();
            let name = text(&stored["metadata"]["name"]);
            object["metadata"]["resourceVersion"].take();
            if kind == "nodes" {
                move_bookmarks(fleet, name, &mut object["metadata"]["annotations"]["readiness.k8s.io/agent"]);
            }
            let created = rest.post(&format!("{path}?fieldValidation=Strict"), &object).await.unwrap();
            replacements.push((uid(format, kind, name), text(&created["metadata"]["uid"]).into()));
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

/// A bookmark names an inode, and a time on the monotonic clock, of the machine that wrote it.
fn move_bookmarks(fleet: &Fleet, node: &str, annotation: &mut Value) {
    let mut record: Value = serde_json::from_str(text(annotation)).unwrap();
    for (_, bookmark) in record.get_mut("bookmarks").and_then(Value::as_object_mut).into_iter().flatten() {
        for place in ["/file/inode", "/files/marks/0/inode"] {
            if let Some(inode) = bookmark.pointer_mut(place) {
                *inode = json!(fs::metadata(fleet.log(node)).unwrap().ino());
            }
        }
        if let Some(until) = bookmark.pointer_mut("/failure/until") {
            *until = json!(clock_gettime(ClockId::Monotonic).tv_sec + 3600);
        }
    }
    *annotation = json!(record.to_string());
}

async fn carry_on_from(format: Format) -> Fleet {
    let cluster = Cluster::private().start().await;
    let mut fleet = Fleet::new(&cluster, format);
    restore(&fleet).await;
    let (recorder, slots) = (cluster.record_nodes("").await, fleet.slots().await);

    fleet.run(&format.nodes(), &binary("node-readiness-agent"), "second-boot").await;
    fleet.assert_nothing_moved(&recorder).await;
    assert_eq!(fleet.slots().await, slots);

    // Others read the ConfigMap, so it is the shim's to write as it was.
    let _shim = cluster.shim().start().await;
    let stored = named(format, "configmaps", "readiness-taints")["data"].take();
    assert!(text(&stored["taint-keys"]).contains(CNI) && text(&stored["taints"]).contains(GPU));
    let path = format!("/api/v1/namespaces/{}/configmaps/readiness-taints", cluster.namespace());
    let data = async || cluster.rest().get(&path).await.map(|mut map| map["data"].take()).ok();
    harness::eventually_eq("the ConfigMap", data, Some(stored)).await;

    fleet.pass_the_slots_on().await;
    let holds_the_deferred =
        |rule: &Value| rule["status"]["summary"]["held"] == 2 && rule["status"]["summary"]["deferred"] == 0;
    cluster.wait_rule("gpu", "a new status", holds_the_deferred).await;
    fleet
}

#[tokio::test]
async fn todays_agents_and_shim_carry_on_from_the_objects_of_format_1() {
    carry_on_from(FORMAT_1).await;
}

#[tokio::test]
async fn todays_agents_and_shim_carry_on_from_the_objects_of_format_2() {
    carry_on_from(FORMAT_2).await.move_the_others_on(&binary("kubectl-readiness")).await;
}

#[tokio::test]
async fn todays_agents_and_shim_carry_on_from_the_objects_of_format_3() {
    carry_on_from(FORMAT_3).await.move_the_others_on(&binary("kubectl-readiness")).await;
}
