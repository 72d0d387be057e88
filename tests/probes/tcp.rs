use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use harness::Port;
use serde_json::json;

use crate::support::{Folder, check, check_in, check_isolated};

#[tokio::test]
async fn a_port_passes_while_it_accepts_however_it_is_written() {
    let port = Port::free();
    let number = port.number;
    let probe = || {
        check([
            json!({"tcp": {"address": format!("127.0.0.1:{number}")}}),
            json!({"tcp": {"address": format!("localhost:{number}")}}),
            json!({"tcp": {"address": number}}),
            json!({"tcp": {"port": number}}),
            json!({"tcp": {"host": "127.0.0.1", "port": number.to_string()}}),
        ])
    };
    probe().await.iter().for_each(|row| row.fails("CannotConnect", &format!(":{number}: ")));
    let _listener = TcpListener::bind(port.loopback()).unwrap();
    probe().await.iter().for_each(|row| row.passes(&format!(":{number} accepts connections")));
}

#[tokio::test]
async fn it_connects_over_ipv6() {
    let listener = TcpListener::bind("[::1]:0").expect("this test needs IPv6 on loopback");
    let address = listener.local_addr().unwrap();
    let rows = check([
        json!({"tcp": {"address": address}}),
        json!({"tcp": {"host": "::1", "port": address.port()}}),
    ])
    .await;
    rows.iter().for_each(|row| row.passes(&address.to_string()));
}

#[tokio::test]
async fn a_unix_socket_is_found_through_the_hosts_symlinks_however_long_the_path() {
    let (root, deep) = (Folder::new(), "d".repeat(120));
    fs::create_dir(root.at(&deep)).unwrap();
    symlink(format!("/{deep}"), root.at("run")).unwrap();
    let probe = || check_in(&root, [json!({"tcp": {"address": "unix:///run/app.sock"}})]);

    probe().await[0].fails("NotFound", "/run/app.sock does not exist");
    let listener = UnixListener::bind(root.at("app.sock")).unwrap();
    fs::rename(root.at("app.sock"), root.at(&deep).join("app.sock")).unwrap();
    probe().await[0].passes("/run/app.sock accepts");
    // Closing it would not do: another test's child may hold a copy for a moment.
    rustix::net::shutdown(&listener, rustix::net::Shutdown::Both).unwrap();
    probe().await[0].fails("CannotConnect", "connection refused");
}

#[tokio::test]
async fn a_name_that_does_not_resolve_fails() {
    let folder = Folder::new();
    folder.probes([json!({"tcp": {"address": "nowhere.invalid:80"}})]);
    let script = "echo 'hosts: files' >nsswitch; mount --bind nsswitch /etc/nsswitch.conf; check";
    let [row] = check_isolated(&folder, script).await;
    row.fails("NameNotResolved", "cannot resolve nowhere.invalid");
}
