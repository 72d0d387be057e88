//! `check --replay` on what the real dmesg and journalctl print, and on what people make of that.

use harness::{Journald, Run};

use super::*;

const XID: &str = "NVRM: Xid (PCI:0000:3b:00): 79, pid=0";
/// One record of the kernel's.
const THREE_LINES: &str = "NVRM: The NVIDIA GPU 0000:3b:00.0\n\
    NVRM: (PCI ID: 10de:2330) installed in this system has\n\
    NVRM: fallen off the bus and is not responding to commands.";

/// The message of GPUHealthy if that fails, nothing if it passes, or the error.
async fn verdict(saved: impl AsRef<[u8]>) -> String {
    let output = replay("presets: [nvidia]", saved).await;
    match output.code {
        Some(0) => String::new(),
        Some(1) => rows(&output.stdout).remove(0).message,
        _ => output.stderr,
    }
}

#[tokio::test]
async fn every_form_of_dmesg_is_read() {
    let folder = Folder::new();
    for message in [XID, THREE_LINES] {
        let records =
            format!("<6>[    1.000000] first\n<3>[  812.004211] {message}\n<6>[  812.104211] last\n");
        let file = folder.write("records", records);
        for flags in ["", "-x", "-H", "-T", "-d", "-e", "-xT", "-Td", "-xt", "-xH", "--time-format=iso"] {
            for colour in ["--color=never", "--color=always"] {
                let dmesg = Run::new("dmesg").args(["--nopager", colour, "-F"]).arg(&file);
                let saved = dmesg.args(flags.split_terminator(' ')).await.ok();
                assert_eq!(verdict(&saved).await, message.replace('\n', " "), "{flags} {colour}: {saved:?}");
            }
        }
        // These indent nothing, so the lines of a record cannot be told from others.
        for flag in ["-r", "-t", "-p"] {
            let saved = Run::new("dmesg").args([flag, "-F"]).arg(&file).await.ok();
            assert!(verdict(&saved).await.ends_with(message.lines().last().unwrap()), "{flag}: {saved:?}");
        }
    }
}

#[tokio::test]
async fn every_form_of_journalctl_is_read_or_refused() {
    let journald = Journald::start().await;
    let entry = |tag, message| {
        format!("printf 'SYSLOG_IDENTIFIER={tag}\\nPRIORITY=3\\n{message}\\n' | logger --journald")
    };
    let lines = THREE_LINES.lines().map(|line| format!("MESSAGE={line}")).collect::<Vec<_>>().join("\\n");
    journald.sh(&entry("kernel", lines)).await.ok();
    journald.write([XID.replace("3b", "5e")]).await;
    let show = async |form, colour| {
        journald.sh(&format!("SYSTEMD_COLORS={colour} journalctl --all {form}")).await.ok()
    };
    for form in ["", "--no-hostname"].into_iter().map(String::from).chain(
        ["precise", "iso", "iso-precise", "full", "monotonic", "unix"].map(|form| format!("-o short-{form}")),
    ) {
        for colour in [0, 1] {
            let saved = show(form.clone(), colour).await;
            assert_eq!(verdict(&saved).await, THREE_LINES.replace('\n', " "), "{saved}");
        }
    }
    for form in ["json", "json-pretty", "json-sse", "json-seq", "export", "verbose"] {
        for colour in [0, 1] {
            let said = verdict(show(format!("-o {form}"), colour).await).await;
            assert!(said.contains("it has its messages in fields"), "{form}: {said}");
        }
    }
}

#[tokio::test]
async fn other_prefixes_line_ends_and_encodings_are_read() {
    for prefix in [
        "",
        "   ",
        "\u{feff}",
        "kernel: ",
        "[\u{a0}\u{a0}812.004211]\u{a0}",
        "gpu-7 kernel: ",
        "kernel: [  812.004211] ",
        "[  812.004211][ T4077] ",
        "[  812.004211] [     C12] ",
        "[Mo Dez  7 03:11:09 2026] [  T77] ",
        "4,1893,812004211,-,caller=T77;",
        "Dec  7 03:11:09 gpu-7 kernel: [  812.004211] ",
        "Dec  7 03:11:09 gpu-7 kern.err kernel: ",
        "2026-12-07T03:11:09.004211+00:00 gpu-7 kernel: ",
        "[  812.004211] gpu-7 kernel: ",
    ] {
        assert_eq!(verdict(format!("{prefix}{XID}")).await, XID, "{prefix}");
    }
    let log = |end: &str, lines| {
        format!("[    1.000000] harmless{end}").repeat(lines) + &format!("[    2.000000] {XID}{end}")
    };
    for end in ["\r", "\r\n", "\r\r\n", "\n\r", " \n\n"] {
        for lines in [1, 4000] {
            assert_eq!(verdict(log(end, lines)).await, XID, "{end:?}");
        }
    }
    let utf16 =
        format!("\u{feff}{}", log("\r\n", 1)).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(verdict(utf16).await, XID);
    for (prefix, line_break) in [("3,9,812004211,-;", r"\x0a"), ("Dec  7 03:11:09 gpu-7 kernel: ", "#012")] {
        let saved = format!("{prefix}{}\n SUBSYSTEM=pci\n", THREE_LINES.replace('\n', line_break));
        assert_eq!(verdict(saved).await, THREE_LINES.replace('\n', " "));
    }
}

#[tokio::test]
async fn what_the_running_agent_would_not_take_for_the_kernels_does_not_count() {
    for prefix in [
        "<12>[  812.004211] ",
        "user  :warn  : [  812.004211] ",
        "12,1893,812004211,-;",
        "Dec  7 03:11:09 gpu-7 trainer[77]: ",
        "[  812.004211] trainer[77]: segfault in ",
        "[  812.004211] a pod's name has a line break:\n               ",
    ] {
        assert_eq!(verdict(format!("{prefix}{XID}\n")).await, "", "{prefix}");
    }
    let probes =
        "probes: [{condition: a, log: {from: journal, identifier: app, patterns: [{matches: ^bad}]}}]";
    for (line, code) in [("app[7]: bad", 1), ("app: bad", 1), ("app: not bad", 0), ("other[7]: bad", 0)] {
        assert_eq!(replay(probes, format!("Dec  7 03:11:09 gpu-7 {line}")).await.code, Some(code), "{line}");
    }
}

#[tokio::test]
async fn what_cannot_be_read_is_refused_and_never_passes() {
    for prefix in [
        "gpu-7: ",
        "17:[  812.004211] ",
        "2026-12-07T03:11:09Z ",
        "2026-12-07T03:11:09Z gpu-7 ",
        "10.0.0.7: kern: warning: [2026-12-07T03:11:09.004Z]: ",
        "{\"log\":\"",
    ] {
        let said = verdict(format!("[    1.000000] harmless\n{prefix}{XID}\n")).await;
        assert!(said.contains("line 2: ") && said.contains("where the message begins"), "{prefix}: {said}");
    }
    for nothing in ["", "-- No entries --\n"] {
        assert!(verdict(nothing).await.contains("it is empty"));
    }
    let folder = Folder::new();
    Run::new("gzip").arg(folder.write("saved", XID)).await.ok();
    assert!(verdict(fs::read(folder.at("saved.gz")).unwrap()).await.contains("it is not text"));
    let file = folder.write("records", format!("<3>[  812.004211] {XID}\n"));
    let json = Run::new("dmesg").args(["--json", "-F"]).arg(file).await.ok();
    assert!(verdict(json).await.contains("it has its messages in fields"));
}
