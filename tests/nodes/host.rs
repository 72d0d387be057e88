//! The preset `host` and a probe's Secret, in the unprivileged pod on a real node.

use harness::{NodeExt, eventually};
use serde_json::json;

use crate::lab::Lab;

#[tokio::test]
async fn the_host_preset_passes_on_a_healthy_node_and_notices_what_stops() {
    let lab = Lab::with_chart(json!({"presets": ["host"]})).await;
    let node = lab.machine("host").await;
    node.join(&[]).await;
    let shows = async |name: &str, status: &str| {
        let (name, look) = (format!("readiness.k8s.io/{name}"), async || lab.node(&node.name).await);
        let accept = |node: &k8s_openapi::api::core::v1::Node| node.condition_status(&name) == Some(status);
        harness::eventually_within(harness::PATIENCE * 4, &format!("{name} to be {status}"), look, accept)
            .await;
    };
    let tables = ["PIDsAvailable", "OpenFilesAvailable", "ConntrackAvailable"];
    for name in tables.into_iter().chain(["KubeletResponsive", "RuntimeRunning", "LoopbackUp"]) {
        shows(name, "True").await;
    }
    // The clock is the machine's, in whatever state that is.
    let is_synchronized = node.sh("timedatectl show --value --property NTPSynchronized").await.ok();
    shows("ClockSynchronized", if is_synchronized.trim() == "yes" { "True" } else { "False" }).await;

    node.sh("systemctl stop kubelet containerd").await.ok();
    shows("KubeletResponsive", "False").await;
    shows("RuntimeRunning", "False").await;
}

#[tokio::test]
async fn the_pod_starts_without_its_secret_and_sends_it_once_it_is_there() {
    let headers = json!({"Authorization": {"file": "login", "prefix": "Basic "}});
    let probe =
        json!({"condition": "Web", "http": {"url": "http://127.0.0.1:8080/", "secretHeaders": headers}});
    let lab = Lab::with_chart(json!({"probes": [probe], "agent": {"probeSecret": "logins"}})).await;
    let node = lab.machine("secret").await;
    let serve = "mkdir /srv/web; touch /srv/web/index.html; echo /:me:s3cret >/srv/httpd.conf
        systemd-run busybox httpd -f -p 127.0.0.1:8080 -h /srv/web -c /srv/httpd.conf";
    node.sh(serve).await.ok();
    node.join(&[]).await;
    lab.wait_condition(&node.name, "Web", "Unknown").await;

    let kubectl = |words: &str| lab.kubectl(["--namespace", lab.namespace()]).args(words.split(' '));
    // `me:s3cret`
    kubectl("create secret generic logins --from-literal=login=bWU6czNjcmV0").await.ok();
    // kubelet looks at a pod's volumes again when the pod changes, and otherwise only after a minute.
    let look = async || {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        kubectl(&format!("annotate pods --all --overwrite looked={now}")).await.ok();
        lab.node(&node.name).await.condition_status("Web").map(str::to_owned)
    };
    eventually("the secret to be sent", look, |status| status.as_deref() == Some("True")).await;
    assert!(!kubectl("get daemonsets,pods,nodes --output=json").await.ok().contains("bWU6czNjcmV0"));
}
