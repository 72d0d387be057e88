use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use probe_config::kinds::nvidia::Nvidia;
use roxmltree::{Document, Node};
use rules::duration::Human;
use rules::text::printable;

use super::Local;
use crate::probes::host::command::{self, Finished};
use crate::probes::host::context::Context;
use crate::probes::host::{launcher, timeouts};
use crate::probes::outcome::{Outcome, Problem, excerpt};

/// Eight GPUs take 200 KiB.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// How nvidia-smi begins a line about a GPU that it leaves out of its report.
const NO_HANDLE: &str = "Unable to determine the device handle for ";

// The reasons of a failure.
const LOST: &str = "GPULost";
const MISSING: &str = "GPUMissing";
const MEMORY: &str = "GPUMemoryError";
const RESET: &str = "GPUNeedsReset";
const FABRIC: &str = "GPUFabricUnhealthy";

/// An element of a GPU's report that can show a fault. Boards and drivers differ in which they have, and one that
/// does not apply has words such as `N/A`, so only a value that is known to be bad counts.
struct Test {
    path: &'static str,
    is_bad: fn(&str) -> bool,
    wanted: &'static str,
    reason: &'static str,
}

const fn flag(path: &'static str, reason: &'static str) -> Test {
    Test { path, is_bad: |value| value == "Yes", wanted: "No", reason }
}

const fn errors(path: &'static str) -> Test {
    Test {
        path,
        is_bad: |value| value.parse().is_ok_and(|count: u64| count > 0),
        wanted: "0",
        reason: MEMORY,
    }
}

/// It may be any of the driver's errors, so here the harmless words are listed.
fn is_an_error(status: &str) -> bool {
    let harmless = ["success", "n/a", "not supported", "not found", "permissions", "deprecated"];
    !harmless.iter().any(|word| status.to_lowercase().contains(word))
}

/// Gravest first. `volatile` counts since the driver was loaded. The counts of a GPU's whole life are left out, as is
/// a row or page that waits to be retired: a GPU works on with those.
const TESTS: [Test; 18] = [
    flag("remapped_rows/remapped_row_failure", MEMORY),
    flag("ecc_errors/unrepairable_memory", MEMORY),
    flag("ecc_errors/aggregate/sram_threshold_exceeded", MEMORY),
    errors("ecc_errors/volatile/dram_uncorrectable"),
    errors("ecc_errors/volatile/sram_uncorrectable"),
    errors("ecc_errors/volatile/sram_uncorrectable_parity"),
    errors("ecc_errors/volatile/sram_uncorrectable_secded"),
    errors("ecc_errors/volatile/double_bit/total"),
    Test {
        path: "gpu_recovery_action",
        is_bad: |value| ["Reset", "Reboot", "Drain", "Recover"].iter().any(|action| value.contains(action)),
        wanted: "None",
        reason: RESET,
    },
    flag("gpu_reset_status/reset_required", RESET),
    flag("gpu_reset_status/drain_and_reset_recommended", RESET),
    flag("ecc_errors/channel_repair_pending", RESET),
    flag("ecc_errors/tpc_repair_pending", RESET),
    Test {
        path: "fabric/state",
        is_bad: |value| matches!(value, "Not Started" | "In Progress"),
        wanted: "Completed",
        reason: FABRIC,
    },
    Test { path: "fabric/status", is_bad: is_an_error, wanted: "Success", reason: FABRIC },
    Test {
        path: "fabric/health/summary",
        is_bad: |value| matches!(value, "Unhealthy" | "Limited Capacity"),
        wanted: "Healthy",
        reason: FABRIC,
    },
    Test { path: "fabric/health/bandwidth", is_bad: |it| it == "Degraded", wanted: "Full", reason: FABRIC },
    Test {
        path: "fabric/health/route_unhealthy",
        is_bad: |it| it == "True",
        wanted: "False",
        reason: FABRIC,
    },
];

impl Local for Nvidia {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let finished = command::run(&self.command(), &BTreeMap::new(), MAX_OUTPUT_BYTES, cx).await?;
            let count = self.count.map_or(1, |count| count.0 as usize);
            cx.worker.run(move || judge(&finished, count)).await
        })
    }

    /// A call into the driver hangs when a GPU does.
    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::no_answer("nvidia-smi", limit)
    }
}

fn judge(finished: &Finished, count: usize) -> Outcome {
    let (xml, remarks) = split_output(finished);
    let report = Document::parse(&xml);
    let elements = report.iter().flat_map(|report| report.root_element().children());
    let gpus = Vec::from_iter(elements.filter(|it| it.has_tag_name("gpu")));

    let unreachable = remarks.iter().filter(|line| !line.ends_with("Insufficient Permissions"));
    let unreachable = unreachable.filter_map(|line| line.strip_prefix(NO_HANDLE));
    let mut faults = Vec::from_iter(unreachable.map(|gpu| (LOST, format!("cannot reach {gpu}"))));
    faults.extend(faults_of(&gpus));
    if report.is_ok() && gpus.len() < count {
        let present = if gpus.is_empty() { String::new() } else { format!(" ({})", addresses(&gpus)) };
        faults
            .push((MISSING, format!("the number of GPUs is {}{present}, and should be {count}", gpus.len())));
    }
    if let Some(&(reason, _)) = faults.first() {
        return Err(Problem::fail(reason, Vec::from_iter(faults.into_iter().map(|it| it.1)).join("; ")));
    }

    let said = remarks.join(" ");
    let ending = format!("{}: {}", finished.ending, excerpt(&said));
    let is_unread = |gpu: &Node| {
        let paths = TESTS.iter().map(|test| test.path).chain(["ecc_errors", "remapped_rows"]);
        let mut elements = paths.map(|path| path.split('/').try_fold(*gpu, child));
        elements.any(|it| shows(it, "Unknown Error") || shows(it, "Insufficient Permissions"))
    };
    let unread = Vec::from_iter(gpus.iter().copied().filter(is_unread));
    // The codes are those of nvidia-smi's manual, and 18 is a library that does not fit the driver. 14 only warns
    // of a damaged infoROM.
    match (finished.code, &report) {
        (0 | 14, Ok(_)) if unread.is_empty() => {
            Ok(format!("nvidia-smi shows no fault on {}", addresses(&gpus)))
        }
        (0 | 14, Ok(_)) => Err(Problem::unknown(
            "Unreadable",
            format!("nvidia-smi cannot read the state of {}", addresses(&unread)),
        )),
        (0, Err(error)) => Err(Problem::unknown(
            "Unreadable",
            format!("nvidia-smi printed no whole report ({error}): {}", excerpt(&said)),
        )),
        (6, _) => Err(Problem::fail(MISSING, ending)),
        (8 | 10 | 15, _) => Err(Problem::fail(LOST, ending)),
        (9 | 18, _) => Err(Problem::fail("GPUDriverNotReady", ending)),
        (launcher::CANNOT_START, _) => Err(Problem::unknown("CannotStart", said)),
        _ => Err(Problem::unknown("UnexpectedExit", ending)),
    }
}

/// The XML, and the other lines that nvidia-smi or its wrapper printed.
fn split_output(finished: &Finished) -> (String, Vec<&str>) {
    let (mut xml, mut remarks, mut is_in_processes) = (String::new(), Vec::new(), false);
    for line in finished.stdout.lines().map(str::trim) {
        // A pod chooses the names of its processes, and they may not be escaped.
        if is_in_processes || line == "<processes>" {
            is_in_processes = line != "</processes>";
        } else if !line.starts_with('<') {
            remarks.push(line);
        } else if !line.starts_with("<!DOCTYPE") {
            xml.push_str(line);
        }
    }
    remarks.extend(finished.stderr.lines().map(str::trim));
    // `None` is what an empty list has on a line of its own.
    remarks.retain(|line| !matches!(*line, "" | "None"));
    (xml, remarks)
}

/// Each with its reason. GPUs that have the same fault share a clause, so that all fit into a message.
fn faults_of(gpus: &[Node]) -> Vec<(&'static str, String)> {
    let (mut faults, mut rest) = (Vec::new(), gpus.to_vec());
    // These words stand in the place of every value that takes the GPU's help to read.
    for (words, reason) in [("GPU is lost", LOST), ("GPU requires reset", RESET)] {
        let hit = Vec::from_iter(rest.extract_if(.., |gpu| shows(Some(*gpu), words)));
        faults.extend((!hit.is_empty()).then(|| (reason, format!("{}: {words}", addresses(&hit)))));
    }
    for Test { path, is_bad, wanted, reason } in TESTS {
        let mut by_value = BTreeMap::<_, Vec<_>>::new();
        for &gpu in &rest {
            let value =
                path.split('/').try_fold(gpu, child).and_then(|element| element.text()).map(str::trim);
            if let Some(value) = value.filter(|value| is_bad(value)) {
                by_value.entry(value).or_default().push(gpu);
            }
        }
        let seen =
            by_value.iter().map(|(value, gpus)| format!("{} on {}", printable(value, 64), addresses(gpus)));
        let seen = Vec::from_iter(seen).join(" and ");
        faults.extend(
            (!seen.is_empty()).then(|| (reason, format!("{path} is {seen}, and should be {wanted}"))),
        );
    }
    faults
}

fn child<'a, 'input>(parent: Node<'a, 'input>, name: &str) -> Option<Node<'a, 'input>> {
    parent.children().find(|child| child.has_tag_name(name))
}

fn shows(element: Option<Node>, words: &str) -> bool {
    element.is_some_and(|element| element.descendants().any(|it| it.text() == Some(words)))
}

/// As sysfs and the kernel's log write them. nvidia-smi has eight digits for the domain, and capitals.
fn addresses(gpus: &[Node]) -> String {
    let address = |gpu: &Node| {
        let id = gpu.attribute("id").unwrap_or("a GPU");
        id.strip_prefix("0000").filter(|rest| rest.find(':') == Some(4)).unwrap_or(id).to_lowercase()
    };
    Vec::from_iter(gpus.iter().map(address)).join(", ")
}
