//! Namespaces of a test's own, in which it is root and may mount things.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Process, Run, eventually, scratch};

pub struct Sandbox {
    /// It keeps the namespaces.
    pub process: Process,
    folder: TempDir,
}

impl Sandbox {
    /// Runs `set_up` in a scratch folder, and then becomes `program`. `flags` are further ones for unshare.
    pub async fn start(flags: &[&str], set_up: &str, program: &str) -> Self {
        let (folder, script) =
            (scratch(), format!("cd \"$0\"\n{set_up}\ntouch \"$0/ready\"; exec {program}"));
        let run = Run::new("unshare").args(["--user", "--map-root-user", "--mount"]).args(flags);
        let run = run.args(["sh", "-ec", &script]).arg(folder.path());
        let mut process = Process::spawn("sandbox", run.into_command()).unwrap();
        while !folder.path().join("ready").exists() {
            assert!(
                process.is_running(),
                "this needs user namespaces, in which to run {set_up}: {}",
                process.log()
            );
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        Self { process, folder }
    }

    pub fn at(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A script that runs `program` in here, on the machine's network.
    pub fn beside(&self, program: &Path) -> PathBuf {
        let (script, pid) = (self.folder.path().join(program.file_name().unwrap()), self.process.pid());
        let clocks = format!("/proc/{pid}/ns/time_for_children");
        let has_own_clocks = fs::read_link(&clocks).ok() != fs::read_link("/proc/self/ns/time").ok();
        let clocks = if has_own_clocks { format!("--time={clocks}") } else { String::new() };
        let enter = format!("nsenter --target {pid} --user --mount {clocks} --preserve-credentials");
        fs::write(&script, format!("#!/bin/sh\nexec {enter} '{}' \"$@\"\n", program.display())).unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
        script
    }

    /// A shell script in here, in the scratch folder.
    pub fn sh(&self, script: &str) -> Run {
        let enter =
            ["--target", &self.process.pid().to_string(), "--user", "--mount", "--preserve-credentials"];
        Run::new("nsenter")
            .args(enter)
            .args(["sh", "-ec", &format!("cd \"$0\"\n{script}")])
            .arg(self.folder.path())
    }

    /// Waits until `script` succeeds.
    pub async fn until(&self, script: &str) {
        eventually(script, async || self.sh(script).await, crate::Output::succeeded).await;
    }
}
