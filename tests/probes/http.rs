use std::fs;
use std::os::unix::fs::symlink;

use harness::Port;
use serde_json::{Value, json};
use tokio::net::UnixListener;

use crate::rig::Rig;
use crate::support::{Folder, Web, agent, check, check_in, check_with};

/// Makes probes of paths on a new server, with more `http` fields.
async fn server(web: &Web) -> impl Fn(&str, Value) -> Value + use<> {
    let address = web.listen("127.0.0.1:0").await;
    move |path, mut fields| {
        fields["url"] = json!(format!("http://{address}{path}"));
        json!({"http": fields})
    }
}

#[tokio::test]
async fn the_status_must_be_as_expected_and_a_redirect_is_not_followed() {
    let get = server(&Web::default()).await;
    let [ok, empty, down, moved, listed, ranged, unlisted] = check([
        get("/200", json!({})),
        get("/204", json!({})),
        get("/503", json!({})),
        get("/302", json!({})),
        get("/401", json!({"status": ["2xx", 401]})),
        get("/302", json!({"status": "200-399"})),
        get("/200", json!({"status": 204})),
    ])
    .await;
    ok.passes("/200 answered 200 OK");
    empty.passes("204");
    down.fails("UnexpectedStatus", r#"answered 503 Service Unavailable: "state: warm [2Jdb: down""#);
    moved.fails("UnexpectedStatus", "302");
    listed.passes("401");
    ranged.passes("302");
    unlisted.fails("UnexpectedStatus", "200");
}

#[tokio::test]
async fn the_body_must_match_and_only_so_much_of_it_is_read() {
    let get = server(&Web::default()).await;
    let [contains, line, other, endless, unread] = check([
        get("/200", json!({"body": {"contains": "warm"}})),
        get("/200", json!({"body": {"matches": "^state: (warm|hot)$"}})),
        get("/200", json!({"body": {"contains": "db: up"}})),
        get("/endless", json!({"body": {"contains": "done"}})),
        get("/drip", json!({})),
    ])
    .await;
    contains.passes("200");
    line.passes("200");
    other.fails("UnexpectedContent", r#"does not contain "db: up""#);
    endless.cannot_tell("TooLarge", "first 1Mi");
    unread.passes("200");
}

#[tokio::test]
async fn a_server_that_is_silent_or_drips_or_is_no_web_server_fails() {
    let get = server(&Web::default()).await;
    let hurried = |mut probe: Value| {
        probe["timeout"] = json!("300ms");
        probe
    };
    let [silent, drip, garbage] = check([
        hurried(get("/silent", json!({}))),
        hurried(get("/drip", json!({"body": {"contains": "done"}}))),
        get("/garbage", json!({})),
    ])
    .await;
    silent.fails("Timeout", "/silent did not answer within 300ms");
    drip.fails("Timeout", "/drip");
    garbage.fails("BadResponse", "no complete HTTP answer");
}

#[tokio::test]
async fn a_slow_match_of_the_body_does_not_block_the_agents_timers() {
    let mut slow = server(&Web::default()).await("/endless", json!({"body": {"matches": "(.?){300}x"}}));
    slow["timeout"] = json!("2s");
    let [slow] = check([slow]).await;
    slow.fails("Timeout", "within 2s");
}

#[tokio::test]
async fn it_recovers_when_the_server_comes_up_and_ignores_proxy_variables() {
    let (port, web, proxy) = (Port::free(), Web::default(), Web::default());
    let proxy_url = format!("http://{}", proxy.listen("127.0.0.1:0").await);
    let probe = || {
        let variables = ["http_proxy", "HTTP_PROXY", "ALL_PROXY"];
        let command = variables.iter().fold(agent().arg("check"), |run, name| run.env(name, &proxy_url));
        check_with(command, [json!({"http": {"url": format!("http://localhost:{}/200", port.number)}})])
    };
    probe().await[0].fails("CannotConnect", &format!("cannot connect to localhost:{}", port.number));
    web.listen(&port.loopback().to_string()).await;
    probe().await[0].passes("200 OK");
    assert_eq!(proxy.requests(), [""; 0]);
}

#[tokio::test]
async fn headers_and_credentials_reach_the_server_and_no_message() {
    let web = Web::default();
    let address = web.listen("127.0.0.1:0").await;
    let [header, login, query] = check([
        json!({"http": {"url": format!("http://{address}/echo"), "headers": {"X-Token": "s3cret", "Host": "app"}}}),
        json!({"http": {"url": format!("http://admin:s3cret%21@{address}/echo")}}),
        json!({"http": {"url": format!("http://{address}/echo?token=s3cret")}}),
    ])
    .await;
    for row in [header, login, query] {
        assert_eq!(row.message, format!("http://{address}/echo answered 500 Internal Server Error"));
    }
    let requests = web.requests().concat();
    for sent in [
        "x-token: s3cret",
        "host: app\r",
        "authorization: Basic YWRtaW46czNjcmV0IQ==",
        "GET /echo?token=s3cret ",
    ] {
        assert!(requests.contains(sent), "{sent} is not in {requests}");
    }
    assert_eq!(requests.matches("host: ").count(), 3);
}

#[tokio::test]
async fn it_speaks_to_a_unix_socket_and_to_ipv6() {
    let (root, web) = (Folder::new(), Web::default());
    let v6 = web.listen("[::1]:0").await;
    let listener = UnixListener::bind(root.at("app.sock")).unwrap();
    tokio::spawn(async move { web.serve(listener.accept().await?.0).await });
    let [unix, v6] = check_in(
        &root,
        [
            json!({"http": {"url": "http://localhost/200", "socket": "/app.sock"}}),
            json!({"http": {"url": format!("http://{v6}/200")}}),
        ],
    )
    .await;
    unix.passes("http://localhost/200 on /app.sock answered 200");
    v6.passes("http://[::1]:");
}

#[tokio::test]
async fn redirects_are_followed_on_request_and_only_on_the_same_host() {
    let (other, address) = (Web::default(), Web::default().listen("127.0.0.1:0").await);
    let port = other.listen("127.0.0.1:0").await.port();
    let follow =
        |path: &str| json!({"http": {"url": format!("http://{address}{path}"), "followRedirects": true}});
    let [relative, failing, other_port, other_host, endless] = check([
        follow("/302?307?/204"),
        follow("/301?/503"),
        follow(&format!("/308?http://127.0.0.1:{port}/201")),
        follow(&format!("/302?http://localhost:{port}/200")),
        follow(&"/302?".repeat(12)),
    ])
    .await;
    relative.passes("answered 204");
    failing.fails("UnexpectedStatus", "answered 503");
    other_port.passes("answered 201");
    other_host.fails("UnexpectedStatus", "another host");
    endless.fails("TooManyRedirects", "more than 10");
    assert_eq!(other.requests().len(), 1);
}

fn bearer(file: &str) -> Value {
    json!({"secretHeaders": {"Authorization": {"file": file, "prefix": "Bearer "}}})
}

#[tokio::test]
async fn a_secret_reaches_the_server_or_the_command_and_no_message() {
    let (web, secrets) = (Web::default(), Folder::new());
    let get = server(&web).await;
    secrets.write("token", "\u{feff}s3cret\r\n");
    let mut redirected = get("/302?/echo?s3cret", bearer("token"));
    redirected["http"]["followRedirects"] = json!(true);
    let script = r#"echo "$TOKEN"; echo "$TOKEN" >&2; [ "$TOKEN" != s3cret ]"#;
    let exec = json!({"exec": {"command": ["sh", "-c", script], "secretEnv": {"TOKEN": {"file": "token"}}}});
    let command = agent().args(["check", "--secrets"]).arg(secrets.path());
    let [echoed, redirected, printed] =
        check_with(command, [get("/echo", bearer("token")), redirected, exec]).await;
    assert!(echoed.message.ends_with("/echo answered 500 Internal Server Error"), "{echoed:?}");
    assert!(redirected.message.ends_with("/302 answered 500 Internal Server Error"), "{redirected:?}");
    assert_eq!(printed.message, "sh exited with 1");
    assert_eq!(web.requests().concat().matches("authorization: Bearer s3cret\r\n").count(), 3);
}

#[tokio::test]
async fn only_a_file_in_the_folder_of_secrets_is_ever_sent() {
    let (web, root) = (Web::default(), Folder::new());
    let get = server(&web).await;
    let outside = root.write("secrets-of-others/key", "s3cret");
    root.write("secrets/empty", "\n");
    root.write("secrets/lines", "s3cret\nX-More: 1");
    root.write("secrets/large", "s3cret".repeat(11_000));
    symlink(&outside, root.at("secrets/absolute")).unwrap();
    symlink("../secrets-of-others", root.at("secrets/..data")).unwrap();
    symlink("..data/key", root.at("secrets/relative")).unwrap();
    let cases = [
        ("absolute", "leads out of its folder"),
        ("relative", "leads out of its folder"),
        ("missing", "secrets/missing: no such file"),
        ("empty", "it is empty"),
        ("lines", "one line"),
        ("large", "limit of 64Ki"),
    ];
    let command = || agent().args(["check", "--secrets"]).arg(root.at("secrets"));
    let rows = check_with(command(), cases.map(|(file, _)| get("/200", bearer(file)))).await;
    for (row, (_, why)) in rows.iter().zip(cases) {
        row.cannot_tell("NoSecret", why);
        assert!(!row.message.contains("s3cret"), "{row:?}");
    }
    for path in ["../secrets-of-others/key", outside.to_str().unwrap(), "..", "..data", "Bearer s3cret"] {
        let refused = command().arg("--probes").arg(root.probes([get("/200", bearer(path))])).await.err();
        assert!(refused.contains("with no folder in front") && !refused.contains("s3cret"), "{refused}");
    }
    assert_eq!(web.requests(), [""; 0]);
}

#[tokio::test]
async fn a_secret_is_followed_as_kubelet_fills_and_rotates_its_volume() {
    let web = Web::default();
    let mut probe = server(&web).await("/200", bearer("token"));
    (probe["condition"], probe["interval"]) = (json!("a"), json!("100ms"));
    let mut rig = Rig::with(&[probe]);
    rig.reaches("a=Unknown").await;
    for version in ["..1", "..2"] {
        rig.root.write(&format!("secrets/{version}/token"), format!("s3cret{version}"));
        symlink(version, rig.root.at("secrets/..data_tmp")).unwrap();
        fs::rename(rig.root.at("secrets/..data_tmp"), rig.root.at("secrets/..data")).unwrap();
        match version {
            "..1" => symlink("..data/token", rig.root.at("secrets/token")).unwrap(),
            _ => fs::remove_dir_all(rig.root.at("secrets/..1")).unwrap(),
        }
        let sent = format!("Bearer s3cret{version}");
        rig.until(|_| web.requests().concat(), |requests| requests.contains(&sent)).await;
        rig.reaches("a=True").await;
    }
}
