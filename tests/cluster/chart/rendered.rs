//! Values in, manifests or a refusal out.

use harness::{Run, repo, scratch, tools, yaml};
use serde_json::json;

use super::{render, try_render};

#[tokio::test]
async fn the_chart_passes_lint_and_has_the_workspaces_version() {
    Run::new(tools::find("helm").unwrap()).args(["lint", "--strict"]).arg(repo("deploy/chart")).await.ok();
    let chart = yaml(&std::fs::read_to_string(repo("deploy/chart/Chart.yaml")).unwrap());
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[tokio::test]
async fn both_pods_can_run_when_nothing_else_does() {
    let objects = render("apiServer: {host: api.example.com, port: 443}").await;
    for (template, priority) in [(objects.agent_template(), "node"), (objects.shim_template(), "cluster")] {
        let pod = &template["spec"];
        assert_eq!(pod["hostNetwork"], true);
        assert_eq!(pod["dnsPolicy"], "Default");
        assert_eq!(pod["priorityClassName"], format!("system-{priority}-critical"));
        assert!(pod["tolerations"].as_array().unwrap().contains(&json!({"operator": "Exists"})));
        let env = pod["containers"][0]["env"].as_array().unwrap();
        assert!(env.contains(&json!({"name": "KUBERNETES_SERVICE_HOST", "value": "api.example.com"})));
        assert!(env.contains(&json!({"name": "KUBERNETES_SERVICE_PORT", "value": "443"})));
        let listen = format!("0.0.0.0:{}", pod["containers"][0]["ports"][0]["containerPort"]);
        assert!(env.contains(&json!({"name": "NODE_READINESS_LISTEN", "value": listen})));
    }
}

#[tokio::test]
async fn by_default_the_pods_are_unprivileged_and_see_the_host_read_only() {
    let objects = render("").await;
    for template in [objects.agent_template(), objects.shim_template()] {
        let context = &template["spec"]["containers"][0]["securityContext"];
        assert_eq!(context["runAsUser"], 65534);
        assert_eq!(context["readOnlyRootFilesystem"], true);
        assert_eq!(context["allowPrivilegeEscalation"], false);
        assert_eq!(context["capabilities"], json!({"drop": ["ALL"]}));
    }
    let mounts = objects.agent_template()["spec"]["containers"][0]["volumeMounts"].as_array().unwrap();
    assert!(mounts.iter().all(|mount| mount["readOnly"] == true));
    assert!(mounts.iter().any(|m| m["mountPath"] == "/host" && m["mountPropagation"] == "HostToContainer"));
    let rollout =
        &objects.get("DaemonSet", "node-readiness-agent")["spec"]["updateStrategy"]["rollingUpdate"];
    assert_eq!(*rollout, json!({"maxUnavailable": "10%", "maxSurge": 0}));
}

#[tokio::test]
async fn probes_travel_in_the_pod_template_as_they_were_written() {
    let values = json!({"probes": [
        {"condition": "example.com/A", "file": {"path": "/run/{{ .Release.Name }}/$(HOME): \"é\" #"}, "interval": 10},
        {"condition": "example.com/B", "process": {"name": "on"}, "nodeSelector": {"matchLabels": {"rack": "010"}}},
        {"condition": "example.com/C", "disk": {"path": "/", "minFree": 20_000_000_000_u64}},
    ]});
    let objects = render(&values.to_string()).await;
    let file =
        objects.agent_template()["metadata"]["annotations"]["readiness.k8s.io/probes"].as_str().unwrap();
    assert_eq!(yaml(file), values);
}

#[tokio::test]
async fn every_example_works_as_values_and_the_agent_loads_what_the_pod_would_see() {
    let examples = std::fs::read_dir(repo("deploy/examples")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> =
        examples.map(|folder| folder.join("probes.yaml")).filter(|file| file.exists()).collect();
    assert!(!files.is_empty());
    for file in files {
        let values = std::fs::read_to_string(&file).unwrap();
        let mut grants = vec!["--set=agent.hostAccess=true".to_owned()];
        for (index, probe) in yaml(&values)["probes"].as_array().unwrap().iter().enumerate() {
            let namespace = probe["pod"]["namespace"].as_str().unwrap_or("default");
            grants.push(format!("--set=agent.podProbeNamespaces[{index}]={namespace}"));
        }
        let objects =
            try_render(&values, &grants.iter().map(String::as_str).collect::<Vec<_>>()).await.unwrap();
        let text =
            objects.agent_template()["metadata"]["annotations"]["readiness.k8s.io/probes"].as_str().unwrap();
        let folder = scratch();
        std::fs::write(folder.path().join("probes.yaml"), text).unwrap();
        let [projected, written] =
            [folder.path(), &file].map(|path| agent::probes::load(path).unwrap().len());
        assert_eq!(projected, written, "{file:?}");
        assert_eq!(yaml(text)["probes"], yaml(&values)["probes"], "{file:?}");
    }
}

#[tokio::test]
async fn probes_that_need_root_render_only_with_host_access() {
    render("probes: [{condition: example.com/A, exec: null, file: {path: /a}}]").await;
    for kind in
        ["exec: {command: [/bin/true]}", "cri: {socket: /run/containerd/containerd.sock}", "nvidia: {}"]
    {
        let probes = format!("probes: [{{condition: example.com/A, {kind}}}]");
        let error = try_render(&probes, &[]).await.unwrap_err();
        assert!(
            error.contains("probes[0] (example.com/A)") && error.contains("agent.hostAccess=true"),
            "{error}"
        );

        let objects = try_render(&probes, &["--set=agent.hostAccess=true"]).await.unwrap();
        let context = &objects.agent_template()["spec"]["containers"][0]["securityContext"];
        assert_eq!(context["runAsUser"], 0);
        assert_eq!(context["capabilities"]["add"], json!(["SYS_CHROOT", "DAC_OVERRIDE"]));
        assert_eq!(objects.shim_template()["spec"]["containers"][0]["securityContext"]["runAsUser"], 65534);
    }
}

#[tokio::test]
async fn a_pod_probe_renders_only_once_its_namespace_is_granted() {
    let probes = "probes: [{condition: example.com/A, pod: {namespace: cni, daemonSet: cilium}}]";
    let error = try_render(probes, &["--set=agent.podProbeNamespaces={other}"]).await.unwrap_err();
    assert!(error.contains(r#"pods in "cni""#) && error.contains("agent.podProbeNamespaces"), "{error}");
    try_render(probes, &["--set=agent.podProbeNamespaces={other,cni}"]).await.unwrap();
}

#[tokio::test]
async fn unknown_keys_and_bad_values_are_refused_by_name() {
    for (values, culprit) in [
        ("probe: []", "probe"),
        ("agent: {hostaccess: true}", "hostaccess"),
        ("agent: {hostAccess: 'false'}", "hostAccess"),
        ("agent: {maxUnavailable: 0}", "maxUnavailable"),
        ("agent: {podProbeNamespaces: ['*']}", "podProbeNamespaces"),
        ("shim: {replicas: 2}", "replicas"),
        ("fence: {enable: false}", "enable"),
        ("image: {name: x}", "name"),
        ("apiServer: {host: 'https://10.0.0.1'}", "host"),
        ("apiServer: {host: '10.0.0.1:6443'}", "host"),
        ("apiServer: {port: 70000}", "port"),
        ("autoTolerate: {apiVersion: v2}", "apiVersion"),
        ("probes: [{condition: a, file: {path: /a}, intervall: 1s}]", "intervall"),
        ("probes: [{condition: a, http: {url: 'http://a', header: {}}}]", "header"),
        ("probes: [{file: {path: /a}}]", "condition"),
    ] {
        let error = try_render(values, &[]).await.expect_err(values);
        assert!(error.contains("schema") && error.contains(culprit), "{values}: {error}");
    }
}

#[tokio::test]
async fn values_as_people_type_them_render() {
    let values = "
        global: {team: platform}
        image: {repository: 'registry.example.com:5000/gate', tag: 20260101}
        apiServer: {host: 'fd00::1', port: '6443'}
        probes:
        agent: {maxUnavailable: 3, nodeSelector: {pool: gpu}, podLabels: {team: platform}, resources: null}
    ";
    let objects = render(values).await;
    let template = objects.agent_template();
    assert_eq!(template["spec"]["containers"][0]["image"], "registry.example.com:5000/gate:20260101");
    assert_eq!(template["spec"]["nodeSelector"], json!({"kubernetes.io/os": "linux", "pool": "gpu"}));
    assert_eq!(template["metadata"]["labels"]["team"], "platform");
    assert_eq!(template["metadata"]["annotations"]["readiness.k8s.io/probes"], "probes: []\n");
}

#[tokio::test]
async fn each_switch_removes_its_own_objects_and_no_others() {
    let all = render("").await.names();
    for (values, removed) in [("agent: {enabled: false}", "DaemonSet"), ("fence: {enabled: false}", "-fence")]
    {
        let expected: Vec<_> = all.iter().filter(|name| !name.contains(removed)).cloned().collect();
        assert!(expected.len() < all.len());
        assert_eq!(render(values).await.names(), expected);
    }
}

#[tokio::test]
async fn the_pod_gets_the_groups_of_the_logs_only_if_it_reads_one() {
    let log = "log: {from: kernel, count: 2, patterns: [{matches: a}]}";
    for (values, groups) in [
        ("presets: [runtime, host]".to_owned(), json!(null)),
        ("presets: [runtime, kernel]".into(), json!([4, 190])),
        (format!("probes: [{{event: A, {log}}}]\nagent: {{logGroups: [999]}}"), json!([999])),
        (format!("probes: [{{condition: a, all: [{{{log}}}]}}]"), json!([4, 190])),
    ] {
        let objects = render(&values).await;
        let pod = objects.agent_template();
        assert_eq!(pod["spec"]["securityContext"]["supplementalGroups"], groups, "{values}");
        let file = harness::yaml(pod["metadata"]["annotations"]["readiness.k8s.io/probes"].as_str().unwrap());
        assert_eq!(file["presets"], harness::yaml(&values)["presets"]);
    }
    let hidden = try_render("probes: [{condition: a, all: [{exec: {command: [a]}}]}]", &[]).await;
    assert!(hidden.unwrap_err().contains("agent.hostAccess=true"));
}
