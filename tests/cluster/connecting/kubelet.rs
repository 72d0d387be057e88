//! A host agent with no credentials of its own, which gets the pod's token through kubelet's.

use std::{
    collections::BTreeSet,
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use harness::{Agent, Identity, Launch, NodeExt, eventually, eventually_eq, unique};
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::promises::{CONDITION, Scene};

const PODS_OWN: &str = "example.com/OnlyInThePod";

impl Scene {
    fn borrowing<'a>(&self, launch: Launch<'a, Agent>, kubelet: &Identity) -> Launch<'a, Agent> {
        let places = format!("{}:{}", self.file("elsewhere").display(), kubelet.kubeconfig.display());
        launch.args([
            format!("--kubeconfig={}", self.file("own").display()),
            format!("--kubelet-kubeconfig={places}"),
        ])
    }

    /// As the chart makes it. Returns its path.
    async fn create_agent_pod(&self, conditions: &[&str]) -> String {
        let probes =
            Vec::from_iter(conditions.iter().map(|name| json!({"condition": name, "file": {"path": "/"}})));
        let (name, pods) = (unique("agent"), format!("/api/v1/namespaces/{}/pods", self.namespace()));
        let annotations = json!({"readiness.k8s.io/probes.team": json!({"probes": probes}).to_string()});
        let containers = json!([{"name": "agent", "image": "node-readiness"}]);
        let spec = json!({"nodeName": self.name, "serviceAccountName": "node-readiness-agent", "containers": containers});
        self.rest()
            .post(&pods, &json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec}))
            .await
            .unwrap();
        format!("{pods}/{name}")
    }

    async fn delete_pod(&self, path: &str) {
        self.rest().delete(&format!("{path}?gracePeriodSeconds=0")).await.unwrap();
    }

    async fn enforcer_is(&self, mode: &str) {
        let is_it = |record: &str| serde_json::from_str::<Value>(record).unwrap()["mode"] == mode;
        self.wait_node(&self.name, mode, |node| node.annotation("readiness.k8s.io/agent").is_some_and(is_it))
            .await;
    }
}

async fn says(agent: &Agent, text: &str) {
    eventually(text, async || agent.get("/readyz").await.1, |page| page.contains(text)).await;
}

#[tokio::test]
async fn it_waits_for_a_pod_follows_its_replacement_and_uses_kubelet_for_nothing_else() {
    let scene = Scene::tainted().await;
    scene.add_rule(json!({})).await;
    scene.signal(true);
    let (kubelet, file) = (scene.kubelet_identity(&scene.name), scene.file("kubelet.conf"));
    let mut not_yet = kubelet.clone();
    not_yet.kubeconfig.clone_from(&file);
    let agent = scene.borrowing(scene.probing(), &not_yet).spawn().await;
    let tried =
        ["own", "elsewhere", "kubelet.conf"].map(|name| scene.file(name).display().to_string()).join(", ");
    says(&agent, &format!("there is no kubeconfig at any of {tried}")).await;
    fs::copy(&kubelet.kubeconfig, file).unwrap();
    says(&agent, "waiting for the DaemonSet's pod").await;
    let complaints = || agent.entries().iter().filter(|entry| entry["level"] == "ERROR").count();

    let first = scene.create_agent_pod(&[CONDITION]).await;
    scene.released().await;
    scene.delete_pod(&first).await;
    let second = scene.create_agent_pod(&[CONDITION]).await;
    agent.wait_log(second.rsplit('/').next().unwrap()).await;
    scene.signal(false);
    scene.held().await;
    assert_eq!(complaints(), 0, "{}", agent.log());
    let requests = async || {
        BTreeSet::from_iter(
            scene.requests_by(&kubelet).iter().map(|it| format!("{} {}", it.verb, it.resource)),
        )
    };
    let allowed =
        BTreeSet::from(["create serviceaccounts/token", "list pods", "watch pods"].map(String::from));
    eventually_eq("kubelet's requests", requests, allowed).await;
    let tokens = async || {
        scene.requests_by(&kubelet).iter().filter(|it| it.verb == "create" && it.code == 201).count()
    };
    eventually_eq("the tokens", tokens, 2).await;

    // Credentials of its own win as soon as they are there.
    scene.delete_pod(&second).await;
    let own = scene.host_identity(&scene.name);
    fs::copy(&own.kubeconfig, scene.file("own")).unwrap();
    eventually("a request of its own", async || scene.requests_by(&own).len(), |count| *count > 0).await;
    scene.signal(true);
    scene.released().await;
}

#[tokio::test]
async fn it_renews_the_token_before_that_runs_out() {
    let scene = Scene::new().await;
    scene.create_agent_pod(&[]).await;
    // The API server grants no token for under ten minutes, so this gateway says that each lasts a second.
    let (kubelet, issued) = (scene.kubelet_identity(&scene.name), Arc::<AtomicUsize>::default());
    let (upstream, count) = (kubelet.client().await, issued.clone());
    let service = service_fn(move |request: Request<Incoming>| {
        let (upstream, count, (head, body)) = (upstream.clone(), count.clone(), request.into_parts());
        async move {
            let is_token = head.uri.path().ends_with("/token");
            let reply =
                upstream.send(Request::from_parts(head, body.collect().await?.to_bytes().into())).await?;
            if !is_token {
                return anyhow::Ok(reply.map(http_body_util::Either::Left));
            }
            let mut token: Value = serde_json::from_slice(&reply.into_body().collect().await?.to_bytes())?;
            token["spec"]["expirationSeconds"] = 1.into();
            count.fetch_add(token["status"]["token"].is_string().into(), Relaxed);
            Ok(http::Response::new(http_body_util::Either::Right(Full::new(bytes::Bytes::from(
                token.to_string(),
            )))))
        }
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kubelet = kubelet.via(&format!("http://{}", listener.local_addr().unwrap()));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(client), service.clone()));
        }
    });
    let _agent = scene.borrowing(scene.launch(), &kubelet).spawn().await;
    eventually("renewals", async || issued.load(Relaxed), |count| *count >= 3).await;
}

#[tokio::test]
async fn one_that_lacks_a_probe_of_the_pod_only_closes_the_gate_until_it_has_them_all() {
    let scene = Scene::new().await;
    scene.add_sibling("pod", PODS_OWN, json!({})).await;
    let probes = |names: &[&str]| json!({"probes": Vec::from_iter(names.iter().map(|name| json!({"condition": name, "file": {"path": "/"}})))});
    scene.set_condition(&scene.name, PODS_OWN, "True").await;
    let mut pod = scene.launch().daemonset().probes(probes(&[CONDITION, PODS_OWN])).start().await;
    let all =
        format!("/api/v1/namespaces/{}/pods?fieldSelector=spec.nodeName%3D{}", scene.namespace(), scene.name);
    let name = scene.rest().get(&all).await.unwrap()["items"][0]["metadata"]["name"].take();
    let declare = async |names: &[&str]| {
        let path = format!("/api/v1/namespaces/{}/pods/{}", scene.namespace(), name.as_str().unwrap());
        let annotations = json!({"readiness.k8s.io/probes": probes(names).to_string()});
        scene.rest().merge_patch(&path, &json!({"metadata": {"annotations": annotations}})).await.unwrap();
    };
    declare(&[CONDITION, PODS_OWN]).await;
    let kubelet = scene.kubelet_identity(&scene.name);
    let mut host = scene.borrowing(scene.launch().probes(probes(&[CONDITION])), &kubelet).start().await;
    let why =
        format!("on {} the host agent does not probe {PODS_OWN}, which the DaemonSet's pod does", scene.name);
    eventually(
        "doctor to say why",
        async || scene.plugin(["doctor"]).await.stdout,
        |said| said.contains(&why),
    )
    .await;
    scene.enforcer_is("daemonset").await;
    assert_eq!(scene.taint_history().await, [false]);

    pod.kill();
    host.kill();
    [&pod, &host].iter().for_each(|agent| agent.set_boot_id("second"));
    host.restart().await;
    let node = scene.node(&scene.name).await;
    assert!(node.has_taint(&scene.taint) && node.condition(PODS_OWN).is_none(), "{node:?}");
    pod.restart().await;
    scene.released().await;
    scene.enforcer_is("daemonset").await;

    host.write_probes(probes(&[CONDITION, PODS_OWN]));
    scene.enforcer_is("host").await;
    // A rollout adds a probe, and the host agent has none that the pod lacks.
    let more = [CONDITION, PODS_OWN, "example.com/New"];
    pod.write_probes(probes(&more));
    declare(&more).await;
    scene.wait_condition(&scene.name, "example.com/New", "True").await;
    assert_eq!(scene.taint_history().await, [false, true, false]);
}
