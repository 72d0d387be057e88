//! The probes that ask the cluster, how thresholds meet the published condition, and the examples.

use std::fs;
use std::os::unix::net::UnixListener;
use std::time::{Duration, SystemTime};

use harness::{Agent, Cluster, NodeExt, eventually, repo, scratch, unique, yaml};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

const UP: &str = "example.com/Up";

/// One probe of `UP` that never polls again, so that only an event can change its verdict.
fn on_events(kind: &str, fields: Value) -> Value {
    json!({"probes": [{"condition": UP, kind: fields, "interval": "1h", "retryInterval": "1h", "failureThreshold": 1}]})
}

/// A node whose kubelet has reported the boot that its agent is in.
async fn booted(cluster: &Cluster, probes: Value) -> (String, Agent) {
    let node = unique("probed");
    cluster.create_node(&node, &[], &[]).await;
    report_boot(cluster, &node, "first").await;
    // A new reason under the same status reaches the Node only with a heartbeat.
    let agent = cluster.agent(&node).args(["--heartbeat=1s"]).boot_id("first").probes(probes).start().await;
    (node, agent)
}

async fn report_boot(cluster: &Cluster, node: &str, id: &str) {
    cluster.patch_node_status(node, json!({"nodeInfo": {"bootID": id}})).await;
}

async fn wait_up(cluster: &Cluster, node: &str, status: &str, reason: &str) -> String {
    let shows = |node: &Node| {
        node.condition(UP).is_some_and(|it| it.status == status && it.reason.as_deref() == Some(reason))
    };
    let node = cluster.wait_node(node, &format!("{UP} is {status}, {reason}"), shows).await;
    node.condition(UP).unwrap().message.clone().unwrap()
}

async fn wait_failures(agent: &Agent, count: f64) {
    let look = async || agent.metric("node_readiness_probe_results_total", &[("result", "fail")]).await;
    eventually("the probe to fail", look, |runs| *runs >= Some(count)).await;
}

#[tokio::test]
async fn a_dra_driver_must_offer_devices_in_the_latest_slices_of_this_node() {
    let cluster = Cluster::shared().await;
    let (node, _agent) =
        booted(&cluster, on_events("dra", json!({"driver": "gpu.example.com", "min": 2}))).await;
    if cluster.minor() < 34 {
        return assert!(wait_up(&cluster, &node, "Unknown", "NotServed").await.contains("resourceslices"));
    }
    let offer = async |node: &str, driver: &str, generation: u32, devices: &[&str]| {
        let pool = json!({"name": node, "generation": generation, "resourceSliceCount": 2});
        let devices = Vec::from_iter(devices.iter().map(|name| json!({"name": name})));
        let spec = json!({"nodeName": node, "driver": driver, "pool": pool, "devices": devices});
        let slice = json!({"metadata": {"name": unique("slice")}, "spec": spec});
        cluster.rest().post("/apis/resource.k8s.io/v1/resourceslices", &slice).await.unwrap();
    };
    wait_up(&cluster, &node, "False", "NotFound").await;
    offer("elsewhere", "gpu.example.com", 1, &["a", "b"]).await;
    offer(&node, "nic.example.com", 1, &["a", "b"]).await;
    offer(&node, "gpu.example.com", 1, &["a"]).await;
    assert_eq!(
        wait_up(&cluster, &node, "False", "TooFew").await,
        "gpu.example.com offers 1 of the 2 devices needed"
    );
    offer(&node, "gpu.example.com", 1, &["b"]).await;
    wait_up(&cluster, &node, "True", "ProbePassed").await;
    offer(&node, "gpu.example.com", 2, &["a"]).await;
    wait_up(&cluster, &node, "False", "TooFew").await;
}

#[tokio::test]
async fn a_resource_must_be_allocatable_and_the_last_boots_does_not_count() {
    let cluster = Cluster::shared().await;
    let (node, mut agent) =
        booted(&cluster, on_events("resource", json!({"name": "example.com/gpu", "min": 2}))).await;
    let offer = async |count| {
        cluster.patch_node_status(&node, json!({"allocatable": {"example.com/gpu": count}})).await
    };
    wait_up(&cluster, &node, "False", "NotFound").await;
    offer("2").await;
    wait_up(&cluster, &node, "True", "ProbePassed").await;
    offer("1").await;
    assert_eq!(
        wait_up(&cluster, &node, "False", "TooFew").await,
        "the node has 1 allocatable example.com/gpu, and needs 2"
    );
    offer("2").await;
    wait_up(&cluster, &node, "True", "ProbePassed").await;

    agent.kill();
    agent.set_boot_id("second");
    agent.restart().await;
    wait_up(&cluster, &node, "Unknown", "AwaitingKubelet").await;
    let starting = "[container runtime status check may not have completed yet, PLEG is not healthy]";
    let ready = json!({"type": "Ready", "status": "False", "message": starting});
    cluster.patch_node_status(&node, json!({"nodeInfo": {"bootID": "second"}, "conditions": [ready]})).await;
    let waits = |node: &Node| json!(node.condition(UP)).to_string().contains("kubelet is still starting");
    cluster.wait_node(&node, "a wait for the device manager", waits).await;
    cluster.set_condition(&node, "Ready", "True").await;
    wait_up(&cluster, &node, "True", "ProbePassed").await;
}

#[tokio::test]
async fn a_csi_driver_must_be_registered_on_this_node_and_is_watched_not_polled() {
    let cluster = Cluster::shared().await;
    let (node, agent) = booted(&cluster, on_events("csi", json!({"driver": "disk.example.com"}))).await;
    let (rest, path) = (cluster.rest(), "/apis/storage.k8s.io/v1/csinodes");
    let spec = |driver| json!({"drivers": [{"name": driver, "nodeID": "id"}]});
    let create = async |name: &str, driver| {
        rest.post(path, &json!({"metadata": {"name": name}, "spec": spec(driver)})).await.unwrap()
    };

    create(&unique("another"), "disk.example.com").await;
    wait_up(&cluster, &node, "False", "NotRegistered").await;
    create(&node, "disk.example.com").await;
    wait_up(&cluster, &node, "True", "ProbePassed").await;
    rest.merge_patch(&format!("{path}/{node}"), &json!({"spec": spec("nfs.example.com")})).await.unwrap();
    assert!(wait_up(&cluster, &node, "False", "NotRegistered").await.ends_with("which has nfs.example.com"));

    let requests = cluster.requests_by(&agent.identity);
    assert_eq!(requests.iter().filter(|it| it.resource == "csinodes" && it.verb == "list").count(), 1);
}

#[tokio::test]
async fn a_tainted_device_does_not_count_whether_its_driver_or_a_rule_has_tainted_it() {
    let minor = Cluster::shared().await.minor();
    let version = ["v1alpha3", "v1beta2", "v1"][minor.clamp(35, 37) as usize - 35];
    let mut options = Cluster::private();
    if (34..37).contains(&minor) {
        let gates =
            if minor > 34 { "DRADeviceTaints=true,DRADeviceTaintRules=true" } else { "DRADeviceTaints=true" };
        options = options.api_server_arg(&format!("--feature-gates={gates}"));
        options = options.api_server_arg(&format!("--runtime-config=resource.k8s.io/{version}=true"));
    }
    let cluster = options.start().await;
    let (rest, taint_rules) = (cluster.rest(), format!("/apis/resource.k8s.io/{version}/devicetaintrules"));
    let (node, _agent) =
        booted(&cluster, on_events("dra", json!({"driver": "gpu.example.com", "min": 2}))).await;
    if minor < 34 {
        return assert!(wait_up(&cluster, &node, "Unknown", "NotServed").await.contains("resourceslices"));
    }

    let taint = |effect| json!({"key": "example.com/broken", "effect": effect});
    let devices = |taints: Value| json!([{"name": "a"}, {"name": "b", "taints": taints}]);
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec =
        json!({"nodeName": node, "driver": "gpu.example.com", "pool": pool, "devices": devices(json!([]))});
    let slices = "/apis/resource.k8s.io/v1/resourceslices";
    rest.post(slices, &json!({"metadata": {"name": "gpus"}, "spec": spec})).await.unwrap();
    wait_up(&cluster, &node, "True", "ProbePassed").await;
    let set_taints = async |taints| {
        rest.merge_patch(&format!("{slices}/gpus"), &json!({"spec": {"devices": devices(taints)}}))
            .await
            .unwrap()
    };
    for effect in ["NoSchedule", "NoExecute"] {
        set_taints(json!([taint(effect)])).await;
        assert_eq!(
            wait_up(&cluster, &node, "False", "TooFew").await,
            "gpu.example.com offers 1 of the 2 devices needed, not counting 1 with a taint"
        );
        set_taints(json!([])).await;
        wait_up(&cluster, &node, "True", "ProbePassed").await;
    }

    for (name, selector) in [
        ("nothing", json!(null)),
        ("another-driver", json!({"driver": "nic.example.com"})),
        ("another-node", json!({"pool": "elsewhere"})),
        ("ours", json!({"driver": "gpu.example.com", "pool": node, "device": "a"})),
    ] {
        let spec = json!({"deviceSelector": selector, "taint": taint("NoSchedule")});
        rest.post(&taint_rules, &json!({"metadata": {"name": name}, "spec": spec})).await.unwrap();
    }
    assert!(wait_up(&cluster, &node, "False", "TooFew").await.ends_with("not counting 1 with a taint"));
    rest.delete(&format!("{taint_rules}/ours")).await.unwrap();
    wait_up(&cluster, &node, "True", "ProbePassed").await;
}

/// Starts the agent in a boot that is later than all that the API has, and which kubelet has reported.
async fn reboot(cluster: &Cluster, node: &str, agent: &mut Agent) {
    agent.kill();
    agent.set_boot_id("second");
    agent.set_boot_time(SystemTime::now() + Duration::from_secs(1));
    report_boot(cluster, node, "second").await;
    agent.restart().await;
}

/// `publish` puts a driver of this name into the API, as kubelet or the driver would.
async fn assert_the_last_boots_driver_must_listen(kind: &str, publish: impl AsyncFn(&Cluster, &str, &str)) {
    let (cluster, driver) = (Cluster::shared().await, format!("{}.example.com", unique("driver")));
    let (node, mut agent) = booted(&cluster, on_events(kind, json!({"driver": driver}))).await;
    if kind == "dra" && cluster.minor() < 34 {
        return assert!(wait_up(&cluster, &node, "Unknown", "NotServed").await.contains("resourceslices"));
    }
    publish(&cluster, &node, &driver).await;
    wait_up(&cluster, &node, "True", "ProbePassed").await;

    // The last boot's socket is still a file, and another driver has started.
    let folder = scratch();
    let socket = folder.path().join(format!("{driver}-reg.sock"));
    drop(UnixListener::bind(&socket).unwrap());
    let _another = UnixListener::bind(folder.path().join("another.example.com-reg.sock")).unwrap();
    reboot(&cluster, &node, &mut agent).await;
    wait_up(&cluster, &node, "False", "Stale").await;

    // It registers as it did before, which changes nothing in the API.
    fs::remove_file(&socket).unwrap();
    let _listener = UnixListener::bind(&socket).unwrap();
    wait_up(&cluster, &node, "True", "ProbePassed").await;
    let recorder = cluster.record_node(&node).await;
    agent.restart().await;
    let passes = async || agent.metric("node_readiness_probe_results_total", &[("result", "pass")]).await;
    eventually("the next agent's pass", passes, |runs| *runs >= Some(1.0)).await;
    assert_eq!(recorder.condition_history(UP).await, ["True"]);
}

#[tokio::test]
async fn the_last_boots_csi_entry_counts_once_the_driver_listens_again() {
    let publish = async |cluster: &Cluster, node: &str, driver: &str| {
        let entry =
            json!({"metadata": {"name": node}, "spec": {"drivers": [{"name": driver, "nodeID": "id"}]}});
        cluster.rest().post("/apis/storage.k8s.io/v1/csinodes", &entry).await.unwrap();
    };
    assert_the_last_boots_driver_must_listen("csi", publish).await;
}

#[tokio::test]
async fn the_last_boots_slices_count_once_the_driver_listens_again() {
    let publish = async |cluster: &Cluster, node: &str, driver: &str| {
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"nodeName": node, "driver": driver, "pool": pool, "devices": [{"name": "a"}]});
        let slice = json!({"metadata": {"name": node}, "spec": spec});
        cluster.rest().post("/apis/resource.k8s.io/v1/resourceslices", &slice).await.unwrap();
    };
    assert_the_last_boots_driver_must_listen("dra", publish).await;
}

/// The pods of one namespace, as their controller and kubelet would write them.
struct Pods<'a>(&'a Cluster, String);

impl Pods<'_> {
    async fn create(&self, name: &str, node: &str, daemon_set: &str) {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": daemon_set, "uid": unique("uid")});
        let pod = json!({
            "metadata": {"name": name, "labels": {"app": daemon_set}, "ownerReferences": [owner]},
            "spec": {"nodeName": node, "containers": [{"name": "main", "image": "main"}]},
        });
        self.0.rest().post(&self.1, &pod).await.unwrap();
    }

    async fn report(&self, name: &str, ready: &str, state: Value) {
        let id = format!("containerd://{name}0123abcd");
        let container = json!({"name": "main", "image": "main", "containerID": id, "ready": ready == "True", "state": state});
        let status =
            json!({"conditions": [{"type": "Ready", "status": ready}], "containerStatuses": [container]});
        self.0
            .rest()
            .merge_patch(&format!("{}/{name}/status", self.1), &json!({"status": status}))
            .await
            .unwrap();
    }

    async fn ready(&self, name: &str) {
        self.report(name, "True", json!({"running": {"startedAt": jiff::Timestamp::now()}})).await;
    }
}

#[tokio::test]
async fn a_pod_must_be_ready_on_this_node_in_this_boot_and_reading_pods_is_opt_in() {
    let cluster = Cluster::private().start().await;
    cluster.create_namespace("cni").await;
    let pods = Pods(&cluster, "/api/v1/namespaces/cni/pods".into());
    let (node, agent) =
        booted(&cluster, on_events("pod", json!({"namespace": "cni", "daemonSet": "router"}))).await;
    for (name, node, daemon_set) in [("elsewhere", "another-node", "router"), ("unrelated", &node, "logger")]
    {
        pods.create(name, node, daemon_set).await;
        pods.ready(name).await;
    }
    assert!(wait_up(&cluster, &node, "Unknown", "Forbidden").await.contains("agent.podProbeNamespaces"));
    cluster.install_chart(&json!({"agent": {"podProbeNamespaces": ["cni"]}})).await;
    wait_up(&cluster, &node, "False", "NoPod").await;

    pods.create("here", &node, "router").await;
    pods.report("here", "True", json!({"running": {"startedAt": "2020-01-01T00:00:00Z"}})).await;
    wait_up(&cluster, &node, "False", "Stale").await;
    pods.ready("here").await;
    assert_eq!(wait_up(&cluster, &node, "True", "ProbePassed").await, "pod cni/here is Ready");

    let recorder = cluster.record_node(&node).await;
    cluster.stop_api_server().await;
    agent.wait_log("cannot watch pods for a probe").await;
    cluster.start_api_server().await;
    agent.wait_log("can watch pods for a probe again").await;
    pods.report("here", "False", json!({"waiting": {"reason": "CrashLoopBackOff"}})).await;
    assert!(
        wait_up(&cluster, &node, "False", "NotReady")
            .await
            .ends_with("main is waiting with CrashLoopBackOff")
    );
    assert_eq!(recorder.condition_history(UP).await, ["True", "False"]);

    agent.write_probes(on_events(
        "pod",
        json!({"namespace": "cni", "selector": {"matchLabels": {"app": "logger"}}}),
    ));
    assert_eq!(wait_up(&cluster, &node, "True", "ProbePassed").await, "pod cni/unrelated is Ready");
    cluster.rest().delete(&format!("{}/unrelated", pods.1)).await.unwrap();
    assert!(wait_up(&cluster, &node, "False", "NotReady").await.ends_with("it is terminating"));
}

#[tokio::test]
async fn a_container_that_runs_counts_however_the_clock_was_set_and_the_last_boots_does_not() {
    let cluster = Cluster::private().start().await;
    cluster.create_namespace("cni").await;
    cluster.install_chart(&json!({"agent": {"podProbeNamespaces": ["cni"]}})).await;
    let pods = Pods(&cluster, "/api/v1/namespaces/cni/pods".into());
    let (now, hour) = (SystemTime::now(), Duration::from_secs(3600));
    let years_ago = now - 5 * 365 * 24 * hour;
    // What the clock showed at the boot, as the agent read it, and when the container started.
    for (name, boot, started) in [
        ("set-back-after-the-agent-started", now + hour, now),
        ("set-back-before-the-agent-started", now, now + hour),
        ("set-on-after-the-agent-started", years_ago, years_ago + hour),
        ("set-on-before-the-agent-started", now, years_ago),
    ] {
        let root = scratch();
        let cgroups = root
            .path()
            .join("sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1.slice");
        fs::create_dir_all(cgroups.join("cri-containerd-another.scope")).unwrap();
        cluster.create_node(name, &[], &[]).await;
        report_boot(&cluster, name, "first").await;
        pods.create(name, name, "router").await;
        let started = jiff::Timestamp::try_from(started).unwrap();
        pods.report(name, "True", json!({"running": {"startedAt": started}})).await;
        let launch =
            cluster.agent(name).probes(on_events("pod", json!({"namespace": "cni", "daemonSet": "router"})));
        let mut agent = launch
            .boot_id("first")
            .args(["--heartbeat=1s", "--host-root", root.path().to_str().unwrap()])
            .start()
            .await;
        agent.set_boot_time(boot);
        agent.restart().await;
        wait_failures(&agent, 1.0).await;
        wait_up(&cluster, name, "False", "Stale").await;

        fs::create_dir(cgroups.join(format!("cri-containerd-{name}0123abcd.scope"))).unwrap();
        wait_up(&cluster, name, "True", "ProbePassed").await;
    }
}

#[tokio::test]
async fn the_failure_threshold_outlasts_a_restart_and_an_edit_but_not_a_reboot() {
    let cluster = Cluster::shared().await;
    for (invert, passing, failing) in [(false, "True", "False"), (true, "False", "True")] {
        let folder = scratch();
        let probes = |name: &str| {
            let (file, never) = (json!({"path": folder.path().join(name)}), 1_000_000);
            json!({"probes": [{"condition": UP, "file": file, "invert": invert, "interval": "100ms", "failureThreshold": never}]})
        };
        fs::write(folder.path().join("ready"), "").unwrap();
        let (node, mut agent) = booted(&cluster, probes("ready")).await;
        wait_up(&cluster, &node, passing, "ProbePassed").await;
        let recorder = cluster.record_node(&node).await;

        agent.write_probes(probes("missing"));
        wait_failures(&agent, 3.0).await;
        // It is not ready, since its edited probe has no verdict.
        agent.terminate().await;
        agent.respawn();
        wait_failures(&agent, 3.0).await;
        assert_eq!(recorder.condition_history(UP).await, [passing]);

        agent.reboot().await;
        wait_up(&cluster, &node, failing, "NotFound").await;
    }
}

#[tokio::test]
async fn each_transition_is_logged_once_and_no_secret_reaches_the_node_the_log_or_the_metrics() {
    let cluster = Cluster::shared().await;
    let port = harness::Port::free();
    let http = json!({"url": format!("http://u:s3cret@{}/?key=s3cret", port.loopback()), "headers": {"X-Key": "s3cret"}});
    let (node, agent) =
        booted(&cluster, json!({"probes": [{"condition": UP, "http": http, "interval": "100ms"}]})).await;
    let message = wait_up(&cluster, &node, "False", "CannotConnect").await;
    wait_failures(&agent, 4.0).await;

    let transitions: Vec<_> = agent.entries().into_iter().filter(|entry| entry["condition"] == UP).collect();
    assert_eq!(transitions.len(), 1, "{transitions:?}");
    assert_eq!(transitions[0]["reason"], "CannotConnect");
    assert_eq!(transitions[0]["message"], format!("{UP} is False: {message}"));
    let pages = [agent.get("/metrics").await.1, agent.get("/status").await.1];
    let everything = json!([cluster.node(&node).await, agent.log(), pages]);
    assert!(!everything.to_string().contains("s3cret"));
}

#[tokio::test]
async fn every_example_loads_renders_and_is_admitted() {
    let cluster = Cluster::shared().await;
    let folders = fs::read_dir(repo("deploy/examples")).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = folders.filter(|path| path.is_dir()).collect();
    assert_eq!(folders.len(), 9);
    for folder in folders {
        let (probe_file, rule_file) = (folder.join("probes.yaml"), folder.join("rule.yaml"));
        let rule = yaml(&fs::read_to_string(&rule_file).unwrap());
        let required =
            rule["spec"]["conditions"].as_array().unwrap().iter().map(|it| it["type"].as_str().unwrap());
        let probes = agent::probes::load(&probe_file).unwrap();
        assert!(
            required
                .filter(|it| it.starts_with("example.com/"))
                .eq(probes.iter().map(|it| &it.name).filter(|it| it.starts_with("example.com/"))),
            "{folder:?}"
        );

        cluster.kubectl(["create", "--dry-run=server", "--validate=strict", "-f"]).arg(&rule_file).await.ok();
        let switches = ["--set=agent.hostAccess=true", "--set=agent.podProbeNamespaces={falco}", "-f"];
        cluster.helm(["template"]).arg(repo("deploy/chart")).args(switches).arg(&probe_file).await.ok();
    }
}
