//! Official release downloads, checked against the checksums that are published with them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Package, run, say};

const ETCD: &str = "v3.5.21";
const PROMETHEUS: &str = "3.5.0";
const HELM: &str = "v3.19.0";

/// The base URL of each project's releases.
pub struct Sites {
    pub kubernetes: String,
    pub etcd: String,
    pub helm: String,
    pub prometheus: String,
}

/// This machine's architecture as Go projects name it.
pub fn go_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        same => same,
    }
}

impl Sites {
    pub fn official() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
            helm: "https://get.helm.sh".into(),
            prometheus: "https://github.com/prometheus/prometheus/releases/download".into(),
        }
    }

    /// `destination` appears only once it is whole and verified.
    pub(super) fn download(&self, program: &str, package: Package, destination: &Path) -> Result<()> {
        let arch = go_architecture();
        let (url, checksums, member) = match package {
            Package::Kubernetes { minor } => {
                let version = run(&mut curl(&format!("{}/stable-1.{minor}.txt", self.kubernetes)))?;
                let url = format!("{}/{}/bin/linux/{arch}/{program}", self.kubernetes, version.trim());
                (url.clone(), format!("{url}.sha256"), None)
            }
            Package::Etcd => {
                let (release, name) = (format!("{}/{ETCD}", self.etcd), format!("etcd-{ETCD}-linux-{arch}"));
                (
                    format!("{release}/{name}.tar.gz"),
                    format!("{release}/SHA256SUMS"),
                    Some(format!("{name}/etcd")),
                )
            }
            Package::Prometheus => {
                let release = format!("{}/v{PROMETHEUS}", self.prometheus);
                let name = format!("prometheus-{PROMETHEUS}.linux-{arch}");
                (
                    format!("{release}/{name}.tar.gz"),
                    format!("{release}/sha256sums.txt"),
                    Some(format!("{name}/{program}")),
                )
            }
            Package::Helm => {
                let url = format!("{}/helm-{HELM}-linux-{arch}.tar.gz", self.helm);
                (url.clone(), format!("{url}.sha256sum"), Some(format!("linux-{arch}/helm")))
            }
        };
        say(&format!("Downloading {url}"));
        // The caller holds the cache's lock, so one fixed name will do, and interrupted downloads do not pile up.
        let staging = destination.with_file_name("partial");
        fs::create_dir_all(&staging)?;
        let mut file = staging.join("download");
        run(curl(&url).arg("--output").arg(&file)).with_context(|| url.clone())?;
        verify(&file, &url, &checksums)?;
        if let Some(member) = member {
            run(Command::new("tar").arg("-xzf").arg(&file).arg("-C").arg(&staging).arg(&member))?;
            file = staging.join(member);
        }
        fs::set_permissions(&file, Permissions::from_mode(0o755))?;
        fs::rename(file, destination)?;
        Ok(fs::remove_dir_all(staging)?)
    }
}

fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args([
        "--fail",
        "--silent",
        "--show-error",
        "--location",
        "--retry",
        "2",
        "--connect-timeout",
        "20",
    ]);
    curl.args(["--noproxy", "127.0.0.1", "--url", url]);
    curl
}

/// The published list has lines of `digest  name`, or a lone digest.
fn verify(file: &Path, url: &str, checksums: &str) -> Result<()> {
    let list = run(&mut curl(checksums)).with_context(|| checksums.to_owned())?;
    let expected = list.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = words.next()?;
        words.next().is_none_or(|name| url.rsplit('/').next() == Some(name)).then_some(digest)
    });
    let expected = expected.with_context(|| format!("{checksums} has no checksum for {url}"))?;
    let output = run(Command::new("sha256sum").arg("--").arg(file))?;
    let actual = output.split_whitespace().next().unwrap_or_default();
    ensure!(actual == expected, "{url} has the SHA-256 checksum {actual}, but {checksums} says {expected}");
    Ok(())
}
