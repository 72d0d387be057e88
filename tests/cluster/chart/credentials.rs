//! No credential reaches the pod template: the chart refuses it, `lint` agrees, and a Secret takes its place.

use harness::{Run, binary};
use serde_json::{Value, json};

use super::{render, try_render};

fn url(url: &str) -> Value {
    json!({"http": {"url": url}})
}

fn header(name: &str, value: impl Into<Value>) -> Value {
    json!({"http": {"url": "http://localhost/", "headers": {name: value.into()}}})
}

fn variable(name: &str, value: &str) -> Value {
    json!({"exec": {"command": ["check"], "env": {name: value}}})
}

fn command(words: &[&str]) -> Value {
    json!({"exec": {"command": words}})
}

fn values(checks: &[Value]) -> Value {
    let probe = |(index, check): (usize, &Value)| {
        let mut probe = check.clone();
        probe["condition"] = json!(format!("p{index}"));
        probe
    };
    json!({"agent": {"hostAccess": true}, "probes": Vec::from_iter(checks.iter().enumerate().map(probe))})
}

fn lint(values: &Value) -> Run {
    Run::new(binary("kubectl-readiness")).args(["lint", "--values=-"]).stdin(values.to_string())
}

#[tokio::test]
async fn a_credential_is_refused_wherever_it_is_written_and_is_not_repeated() {
    let cases = [
        ("http.url", url("http://admin:s3cret@localhost/")),
        ("http.url", url("https://s3cret@localhost/")),
        ("http.url", url("http://localhost/?full=1&access_token=s3cret")),
        ("http.url", url("http://localhost/?key=s3cret")),
        ("http.headers", header("Authorization", "s3cret")),
        ("http.headers", header("x-api-key", "s3cret")),
        ("http.headers", header("Cookie", "id=s3cret")),
        ("http.headers", header("X-Vault-Token", 5_353_535)),
        ("http.headers", header("X-Who", "Bearer s3cret")),
        ("http.headers", header("X-Who", "eyJhbGciOiJub25lIn0.s3crets3cret.")),
        ("exec.env", variable("PGPASSWORD", "s3cret")),
        ("exec.env", variable("DB_PASS", "s3cret")),
        ("exec.env", variable("DATABASE", "postgres://app:s3cret@localhost/app")),
        ("exec.env", variable("IDENTITY", "-----BEGIN EC PRIVATE KEY-----\ns3cret")),
        ("exec.command", command(&["check", "--token=s3cret"])),
        ("exec.command", command(&["check", "--token-file", "/a", "--password", "s3cret"])),
        ("exec.command", command(&["curl", "-u", "admin:s3cret", "localhost"])),
        ("exec.command", command(&["sh", "-c", "curl -H 'Authorization: Bearer s3cret' localhost"])),
        ("exec.command", command(&["curl", "-H", "X-Auth: s3cret"])),
        ("exec.command", command(&["mysqladmin", "-ps3cret", "ping"])),
        ("http.headers", header("Authentication", "s3cret")),
        ("exec.command", command(&["ipmitool", "-U", "admin", "-P", "s3cret", "sdr"])),
        ("all[1].http.headers", json!({"all": [url("http://localhost/"), header("X-Auth", "s3cret")]})),
    ];
    let linted = lint(&values(&cases.clone().map(|(_, check)| check))).await;
    assert_eq!(linted.code, Some(1));
    for (index, (place, check)) in cases.into_iter().enumerate() {
        let refused = try_render(&values(&[check]).to_string(), &[]).await.expect_err(place);
        let line = linted.stdout.lines().find(|line| line.contains(&format!("probes[{index}].{place}:")));
        assert!(refused.contains(&format!("probes[0].{place} ")), "{refused}");
        for said in [&refused, line.unwrap_or_else(|| panic!("{index}: {linted:?}"))] {
            let cure = if place.starts_with("exec") { "secretEnv" } else { "secretHeaders" };
            assert!(said.contains(cure) && said.contains("agent.probeSecret"), "{said}");
            assert!(!said.contains("s3cret") && !said.contains("353535"), "{said}");
        }
    }
}

#[tokio::test]
async fn what_only_names_a_credential_is_let_through() {
    let mut values = values(&[
        url("http://localhost/token?verbose=1&max_tokens=5&to=a@example.com"),
        header("X-Auth-Mode", "none"),
        command(&["mysqladmin", "-P3306", "ping"]),
        header("User-Agent", "monkey/1.0"),
        variable("TOKEN_FILE", "token"),
        variable("GOOGLE_APPLICATION_CREDENTIALS", "/etc/app/key.json"),
        variable("SKIP_AUTH", "true"),
        command(&["sort", "--key=2", "--token-file", "token", "--no-password", "--quiet"]),
        command(&["date", "-u", "+%H:%M"]),
        command(&[
            "sh",
            "-c",
            r#"curl -H "Authorization: Bearer $TOKEN" -u "me:$(cat /a)" http://me:$B@[::1]:80/"#,
        ]),
        url("http://localhost/kv?key=leader"),
    ]);
    try_render(&values.to_string(), &[]).await.expect_err("the last one cannot be told from a credential");
    values["agent"]["notSecret"] = json!(["p10"]);
    render(&values.to_string()).await;
    lint(&values).await.ok();
}

#[tokio::test]
async fn the_named_secret_fills_the_agents_folder_and_a_probe_that_needs_one_asks_for_it() {
    let secret = json!({"Authorization": {"file": "token", "prefix": "Bearer "}});
    let http = json!({"http": {"url": "http://localhost/", "secretHeaders": secret}});
    let exec = json!({"exec": {"command": ["check"], "secretEnv": {"TOKEN": {"file": "token"}}}});
    for check in [http, exec] {
        let mut values = values(&[check]);
        let refused = try_render(&values.to_string(), &[]).await.unwrap_err();
        assert!(refused.contains("(p0) needs a secret. Set agent.probeSecret"), "{refused}");

        values["agent"]["probeSecret"] = json!("probe-tokens");
        lint(&values).await.ok();
        let objects = render(&values.to_string()).await;
        let pod = &objects.agent_template()["spec"];
        let volume = json!({"name": "secrets", "secret": {"secretName": "probe-tokens", "optional": true}});
        let mount = json!({"name": "secrets", "mountPath": agent::probes::DEFAULT_SECRETS, "readOnly": true});
        assert!(pod["volumes"].as_array().unwrap().contains(&volume));
        assert!(pod["containers"][0]["volumeMounts"].as_array().unwrap().contains(&mount));
    }
}
