//! `nvidia`, against a program that prints reports shaped as nvidia-smi's. No real GPU takes part.

use serde_json::{Value, json};

use crate::support::{Folder, check};

/// A GPU with a long life behind it, and nothing wrong now.
const HEALTHY: &str = "
    <mig_devices>
        None
    </mig_devices>
    <gpu_recovery_action>None</gpu_recovery_action>
    <gpu_reset_status><reset_required>No</reset_required></gpu_reset_status>
    <fan_speed>Unknown Error</fan_speed>
    <ecc_errors>
        <volatile><dram_correctable>31</dram_correctable><dram_uncorrectable>0</dram_uncorrectable>
            <sram_uncorrectable_parity>N/A</sram_uncorrectable_parity></volatile>
        <aggregate><dram_uncorrectable>2</dram_uncorrectable>
            <sram_threshold_exceeded>No</sram_threshold_exceeded></aggregate>
    </ecc_errors>
    <remapped_rows><remapped_row_unc>2</remapped_row_unc><remapped_row_pending>Yes</remapped_row_pending>
        <remapped_row_failure>No</remapped_row_failure></remapped_rows>
    <fabric><state>Completed</state><status>Success</status>
        <health><summary>Healthy</summary><bandwidth>Full</bandwidth></health></fabric>
    <processes>
        <process_info><process_name>train && <eval></process_name></process_info>
        <process_info><process_name>GPU is lost</process_name></process_info>
    </processes>";
/// A small board under an old driver.
const PLAIN: &str =
    "<remapped_rows>N/A</remapped_rows><fabric><state>N/A</state><status>N/A</status></fabric>";

/// The GPUs are at 0000:a0:00.0, 0000:a1:00.0 and so on.
fn report(gpus: &[&str]) -> String {
    let gpu = |(index, body)| format!("<gpu id=\"00000000:A{index}:00.0\">\n{body}\n</gpu>\n");
    let gpus: String = gpus.iter().enumerate().map(gpu).collect();
    let head = "<?xml version=\"1.0\" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM \"nvsmi_device_v12.dtd\">";
    format!("{head}\n<nvidia_smi_log>\n{gpus}</nvidia_smi_log>\n")
}

/// [`HEALTHY`], with the first element of that name changed.
fn with(element: &str, value: &str) -> String {
    let (before, rest) = HEALTHY.split_once(&format!("<{element}>")).unwrap();
    format!("{before}<{element}>{value}{}", &rest[rest.find(&format!("</{element}>")).unwrap()..])
}

struct Programs(Folder);

impl Programs {
    /// A probe whose program prints `output` and exits with `code`, if it is given the right flags.
    fn printing(&self, output: &str, code: u8) -> Value {
        let file = self.0.write(&self.0.path().read_dir().unwrap().count().to_string(), output);
        let script = format!(r#"[ "$*" = "-q -x" ] && cat "$0" && exit {code}"#);
        json!({"nvidia": {"command": ["sh", "-c", script, file]}})
    }

    fn showing(&self, gpus: &[&str]) -> Value {
        self.printing(&report(gpus), 0)
    }
}

#[tokio::test]
async fn healthy_gpus_pass_whatever_their_past_their_board_and_their_processes() {
    let smi = Programs(Folder::new());
    let long =
        HEALTHY.to_owned() + &"\n<supported_graphics_clock>1980 MHz</supported_graphics_clock>".repeat(600);
    let mut eight = smi.showing(&[long.as_str(); 8]);
    eight["nvidia"]["count"] = json!(8);
    let warned = format!("WARNING: infoROM is corrupted at gpu 0000:A0:00.0\n{}", report(&[HEALTHY]));
    let [eight, plain, warned] = check([eight, smi.showing(&[PLAIN]), smi.printing(&warned, 14)]).await;
    eight.passes("0000:a6:00.0, 0000:a7:00.0");
    plain.passes("no fault on 0000:a0:00.0");
    warned.passes("no fault");
}

#[tokio::test]
async fn each_fault_is_named_with_its_gpu_the_value_seen_and_the_value_wanted() {
    let smi = Programs(Folder::new());
    let cases = [
        ("remapped_row_failure", "Yes", "No", "GPUMemoryError"),
        ("dram_uncorrectable", "3", "0", "GPUMemoryError"),
        ("sram_uncorrectable_parity", "1", "0", "GPUMemoryError"),
        ("sram_threshold_exceeded", "Yes", "No", "GPUMemoryError"),
        ("gpu_recovery_action", "Drain and Reset", "None", "GPUNeedsReset"),
        ("gpu_recovery_action", "Reboot", "None", "GPUNeedsReset"),
        ("reset_required", "Yes", "No", "GPUNeedsReset"),
        ("state", "In Progress", "Completed", "GPUFabricUnhealthy"),
        ("status", "Timeout", "Success", "GPUFabricUnhealthy"),
        ("summary", "Unhealthy", "Healthy", "GPUFabricUnhealthy"),
        ("bandwidth", "Degraded", "Full", "GPUFabricUnhealthy"),
    ];
    let rows = check(cases.map(|(element, value, ..)| smi.showing(&[HEALTHY, &with(element, value)]))).await;
    for (row, (element, value, wanted, reason)) in rows.iter().zip(cases) {
        row.fails(reason, &format!("{element} is {value} on 0000:a1:00.0, and should be {wanted}"));
        assert!(!row.message.contains("a0:00"), "{row:?}");
    }
}

#[tokio::test]
async fn one_message_has_every_failing_gpu() {
    let smi = Programs(Folder::new());
    let (lost, waiting) = (with("status", "GPU is lost"), with("state", "Not Started"));
    let mut probe =
        smi.showing(&[&waiting, &lost, &waiting, &with("dram_uncorrectable", "GPU requires reset")]);
    probe["nvidia"]["count"] = json!(5);
    let [row] = check([probe]).await;
    row.fails(
        "GPULost",
        "0000:a1:00.0: GPU is lost; 0000:a3:00.0: GPU requires reset; \
         fabric/state is Not Started on 0000:a0:00.0, 0000:a2:00.0, and should be Completed; \
         the number of GPUs is 4 (0000:a0:00.0, 0000:a1:00.0, 0000:a2:00.0, 0000:a3:00.0), and should be 5",
    );
}

#[tokio::test]
async fn a_call_that_hangs_or_finds_no_gpu_fails() {
    let smi = Programs(Folder::new());
    let no_handle = "Unable to determine the device handle for GPU1: 0000:A1:00.0: Unknown Error\n";
    let [alone, beside, none, empty, no_driver, hung] = check([
        smi.printing(no_handle, 255),
        smi.printing(&format!("{no_handle}{}", report(&[HEALTHY])), 0),
        smi.printing("No devices were found", 6),
        smi.showing(&[]),
        smi.printing("NVIDIA-SMI has failed", 9),
        json!({"nvidia": {"command": ["sh", "-c", "sleep 60"]}, "timeout": "300ms"}),
    ])
    .await;
    alone.fails("GPULost", "cannot reach GPU1: 0000:A1:00.0: Unknown Error");
    beside.fails("GPULost", "cannot reach GPU1");
    none.fails("GPUMissing", "No devices were found");
    empty.fails("GPUMissing", "is 0, and should be 1");
    no_driver.fails("GPUDriverNotReady", "exited with 9");
    hung.fails("Timeout", "nvidia-smi did not answer within 300ms");
}

#[tokio::test]
async fn what_cannot_be_seen_is_no_pass_and_no_failure() {
    let (smi, whole) = (Programs(Folder::new()), report(&[HEALTHY]));
    let [absent, no_devices, silent, cut, unread, refused] = check([
        json!({"nvidia": {"command": [smi.0.at("nvidia-smi")]}}),
        smi.printing("Failed to initialize NVML: Unknown Error", 255),
        smi.printing("", 0),
        smi.printing(whole.split("</gpu>").next().unwrap(), 0),
        smi.showing(&[HEALTHY, &with("remapped_rows", "Unknown Error")]),
        smi.showing(&[&with("gpu_recovery_action", "Insufficient Permissions")]),
    ])
    .await;
    absent.cannot_tell("CannotStart", "no such file");
    no_devices.cannot_tell("UnexpectedExit", "Failed to initialize NVML");
    silent.cannot_tell("Unreadable", "no whole report");
    cut.cannot_tell("Unreadable", "no whole report");
    unread.cannot_tell("Unreadable", "state of 0000:a1:00.0");
    refused.cannot_tell("Unreadable", "state of 0000:a0:00.0");
}

#[test]
fn by_default_it_runs_nvidia_smi_seldom_and_with_patience() {
    let folder = Folder::new();
    let probes =
        agent::probes::load(&folder.write("a.yaml", "probes: [{condition: a, nvidia: {}}]")).unwrap();
    let (probe, probe_config::Check::Nvidia(nvidia)) = (&probes[0], &probes[0].check) else { panic!() };
    assert_eq!(nvidia.command(), ["nvidia-smi", "-q", "-x"]);
    assert_eq!([probe.interval, probe.retry_interval, probe.timeout].map(|it| it.as_secs()), [60, 10, 60]);
}
