//! A machine under QEMU's software emulation. It can reach nothing but its cluster's API server.

use std::{
    fs,
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    os::unix::net::UnixStream,
    path::PathBuf,
    time::Duration,
};

use harness::{Cluster, Identity, Port, Process, Run, eventually_within, scratch, taint};
use serde_json::json;
use tempfile::TempDir;

/// The API server's certificate has this name, and the guest's hosts file gives it an address.
pub const API_SERVER: &str = "kubernetes.default.svc";
pub const NAME: &str = "guest";
/// Emulation is slow.
pub const PATIENCE: Duration = Duration::from_secs(420);

pub struct Guest {
    cluster: Cluster,
    qemu: Process,
    shell: Port,
    folder: TempDir,
}

/// One of the files that `tests/lab/build` made.
fn built(name: &str) -> String {
    let folder = std::env::var_os("NODE_READINESS_VM").expect("these tests need a disk: run `make test-vm`");
    PathBuf::from(folder).join(name).display().to_string()
}

impl Guest {
    pub async fn boot(cluster: &Cluster) -> Self {
        Self::boot_with(cluster, "").await
    }

    /// With more arguments for QEMU, such as devices.
    pub async fn boot_with(cluster: &Cluster, more: &str) -> Self {
        let (folder, shell) = (scratch(), Port::free());
        let disk = folder.path().join("disk");
        Run::new("cp").args(["--sparse=always", &built("disk")]).arg(&disk).await.ok();
        let network = format!(
            "user,model=virtio-net-pci,mac=52:54:00:00:00:01,restrict=on,hostfwd=tcp:{}-:2222,guestfwd=tcp:10.0.2.100:443-cmd:{} nc 127.0.0.1 {}",
            shell.loopback(),
            built("root/bin/busybox"),
            cluster.address().port(),
        );
        let qemu = Run::new("qemu-system-x86_64")
            .args(
                "-accel tcg -cpu qemu64 -m 2G -nodefaults -display none -serial stdio -device virtio-rng-pci"
                    .split(' '),
            )
            .args(["-kernel", &built("root/vmlinuz"), "-initrd", &built("root/initrd.img"), "-nic", &network])
            .args(["-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off"])
            .args(["-monitor", &format!("unix:{},server,nowait", folder.path().join("monitor").display())])
            .args(more.split_whitespace())
            .args(["-drive", &format!("file={},format=raw,if=virtio", disk.display())]);
        let qemu = Process::spawn("the guest", qemu.into_command()).unwrap();
        let guest = Self { cluster: cluster.clone(), qemu, shell, folder };
        guest.wait_for("true").await;
        guest
    }

    /// Pulls the plug, and puts it back.
    pub async fn cycle_power(&mut self) {
        self.qemu.kill();
        self.qemu.respawn();
        self.wait_for("true").await;
    }

    /// Gives QEMU's monitor a command, and waits for its next prompt.
    pub fn monitor(&self, command: &str) {
        let mut monitor = UnixStream::connect(self.folder.path().join("monitor")).unwrap();
        monitor.set_read_timeout(Some(PATIENCE)).unwrap();
        writeln!(monitor, "{command}").unwrap();
        let (mut said, mut byte) = (String::new(), [0]);
        while said.matches("(qemu) ").count() < 2 {
            monitor.read_exact(&mut byte).unwrap();
            said.push(byte[0].into());
        }
        assert!(!said.contains("Error"), "{command}: {said}");
    }

    /// The output of a shell script, run as root. An error if it fails, or the guest is not up.
    fn run(address: std::net::SocketAddr, script: &str) -> Result<String, String> {
        let exchange = || {
            let mut stream = TcpStream::connect(address)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(script.as_bytes())?;
            stream.shutdown(Shutdown::Write)?;
            let mut reply = String::new();
            stream.read_to_string(&mut reply).map(|_| reply)
        };
        let reply = exchange().map_err(|error| error.to_string())?;
        reply.strip_suffix("\n0").map(|output| output.trim().to_owned()).ok_or(reply.clone())
    }

    async fn try_sh(&self, script: &str) -> Result<String, String> {
        let (address, script) = (self.shell.loopback(), script.to_owned());
        tokio::task::spawn_blocking(move || Self::run(address, &script)).await.unwrap()
    }

    pub async fn sh(&self, script: &str) -> String {
        self.try_sh(script).await.unwrap_or_else(|output| panic!("`{script}` failed:\n{output}"))
    }

    pub async fn wait_for(&self, script: &str) -> String {
        eventually_within(PATIENCE, script, async || self.try_sh(script).await, Result::is_ok).await.unwrap()
    }

    pub async fn write(&self, path: &str, text: impl ToString) {
        self.sh(&format!("cat >{path} <<'END'\n{}\nEND", text.to_string())).await;
    }

    pub async fn write_kubeconfig(&self, path: &str, identity: Identity) {
        self.write(
            path,
            fs::read_to_string(identity.via(&format!("https://{API_SERVER}")).kubeconfig).unwrap(),
        )
        .await;
    }

    /// Starts kubelet, now and at each boot. It registers with the taint `key`.
    pub async fn join(&self, key: &str) {
        self.write_kubeconfig("/etc/kubernetes/kubelet.conf", self.cluster.kubelet_identity(NAME)).await;
        let taints = json!([taint(key)]);
        self.sh(&format!(
            r#"echo 'registerWithTaints: {taints}' >>/etc/kubernetes/kubelet.yaml
            systemctl start containerd
            for image in /opt/lab/*.tar; do ctr --namespace k8s.io images import "$image"; done
            systemctl enable --now kubelet"#
        ))
        .await;
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs =
                "set +e; for name in node-readiness-agent kubelet kernel; do journalctl -n 25 -t $name; done";
            let (Ok(logs) | Err(logs)) = Self::run(self.shell.loopback(), logs);
            eprintln!("---- the guest's journal ----\n{logs}");
        }
    }
}
