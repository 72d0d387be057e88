//! What `release/build` and `release/assemble` have made. Run with `make test-release`; see docs/internals/releasing.md.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::{env, fs, path::PathBuf};

use harness::{Cluster, Run, repo, rule, scratch, yaml};
use serde_json::{Value, json};
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn dist() -> PathBuf {
    env::var_os("DIST").map_or(repo("dist"), PathBuf::from)
}

/// A shell script in `folder`, with the release's folder as `$DIST`.
async fn sh(folder: &TempDir, script: &str) -> String {
    assert!(
        dist().join("SHA256SUMS").exists(),
        "there is no release in {:?}; see docs/internals/releasing.md",
        dist()
    );
    let script =
        Run::new("bash").args(["-eo", "pipefail", "-c", &format!("cd \"$0\"; {script}")]).arg(folder.path());
    script.env("DIST", dist()).env("VERSION", VERSION).await.ok()
}

#[tokio::test]
async fn the_arm64_images_agent_and_shim_hold_and_release_a_node() {
    let folder = scratch();
    sh(&folder, "tar -xf $DIST/node-readiness-image-$VERSION.tar").await;
    let blob =
        |entry: &Value| folder.path().join("blobs").join(entry["digest"].as_str().unwrap().replace(':', "/"));
    let read = |path: PathBuf| -> Value { serde_json::from_slice(&fs::read(path).unwrap()).unwrap() };
    let list = read(blob(&read(folder.path().join("index.json"))["manifests"][0]));
    let images = list["manifests"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(images.iter().map(|image| &image["platform"]["architecture"])),
        ["amd64", "arm64"]
    );
    for layer in read(blob(&images[1]))["layers"].as_array().unwrap() {
        sh(&folder, &format!("tar -xf {:?}", blob(layer))).await;
    }
    let wrap = r#"for name in agent shim; do
        printf '#!/bin/sh\nexec %s %s "$@"\n' "$(command -v qemu-aarch64)" "$PWD/node-readiness-$name" >$name
        chmod +x $name; ./$name --version; done"#;
    assert!(sh(&folder, wrap).await.contains(VERSION));

    let (cluster, signal) = (Cluster::private().start().await, folder.path().join("signal"));
    cluster.create_node("arm", &[("test", "gate")], &[]).await;
    cluster.create_rule(rule("gate", "example.com/Open", json!({}))).await;
    let probes =
        json!({"probes": [{"condition": "example.com/Open", "file": {"path": signal}, "interval": "1s"}]});
    let _agent = cluster.agent("arm").program(folder.path().join("agent")).probes(probes).start().await;
    let _shim = cluster.shim().program(folder.path().join("shim")).start().await;
    cluster.wait_held("arm", "readiness.k8s.io/gate").await;
    cluster.wait_rule("gate", "one held", |rule| rule["status"]["summary"]["held"] == 1).await;
    fs::write(signal, "").unwrap();
    cluster.wait_released("arm", "readiness.k8s.io/gate").await;
}

#[tokio::test]
async fn both_packages_of_both_architectures_say_what_they_are_and_need() {
    let folder = scratch();
    for (debian, machine) in [("amd64", "x86_64"), ("arm64", "aarch64")] {
        let deb =
            sh(&folder, &format!("dpkg-deb --field $DIST/node-readiness-agent_${{VERSION}}_{debian}.deb"))
                .await;
        for expected in
            [&format!("Architecture: {debian}\n"), "libc6 (>= ", "Maintainer: ", "Installed-Size: "]
        {
            assert!(deb.contains(expected), "{expected}: {deb}");
        }
        let rpm = format!(
            "rpm --dbpath $PWD -qp --info --requires $DIST/node-readiness-agent-$VERSION-1.{machine}.rpm"
        );
        let rpm = sh(&folder, &rpm).await.split_whitespace().collect::<Vec<_>>().join(" ");
        for expected in
            [&format!("Architecture: {machine} "), "libc.so.6", "License : Apache-2.0", "Packager : "]
        {
            assert!(rpm.contains(expected), "{expected}: {rpm}");
        }
    }
}

#[tokio::test]
async fn the_checksums_the_krew_manifest_and_the_sbom_fit_the_files() {
    let folder = scratch();
    let checked = sh(&folder, "cd $DIST; sha256sum --check SHA256SUMS").await;
    assert_eq!(checked.lines().count(), fs::read_dir(dist()).unwrap().count() - 1);
    let read = |name: &str| fs::read_to_string(dist().join(name)).unwrap();
    let manifest = yaml(&read("readiness.yaml"));
    assert_eq!(manifest["spec"]["version"], format!("v{VERSION}"));
    for platform in manifest["spec"]["platforms"].as_array().unwrap() {
        let [uri, sum, program] = ["uri", "sha256", "bin"].map(|field| platform[field].as_str().unwrap());
        let archive = uri.rsplit('/').next().unwrap();
        assert!(read("SHA256SUMS").contains(&format!("{sum}  {archive}")), "{platform}");
        sh(&folder, &format!("tar -tf $DIST/{archive} {program}")).await;
    }
    let sbom: Value = read(&format!("node-readiness-{VERSION}.spdx.json")).parse().unwrap();
    assert!(sbom["packages"].as_array().unwrap().iter().any(|package| package["name"] == "rustls"));
}

#[tokio::test]
async fn the_packaged_chart_and_plugin_work_outside_the_checkout() {
    let (cluster, folder) = (Cluster::private().without_chart().start().await, scratch());
    cluster.install_chart_from(&dist().join(format!("node-readiness-{VERSION}.tgz")), &json!({})).await;
    cluster.create_node("windows", &[("kubernetes.io/os", "windows")], &[]).await;
    let architecture = harness::tools::go_architecture();
    let doctor = format!(
        "tar -xf $DIST/kubectl-readiness-$VERSION-linux-{architecture}.tar.gz; ./kubectl-readiness doctor --kubeconfig {:?}",
        cluster.admin().kubeconfig
    );
    assert!(sh(&folder, &doctor).await.contains(&format!("the CRD of release {VERSION}")));
}
