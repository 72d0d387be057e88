//! What watching a large server's devices costs, and how soon a port that goes down is noticed.

use std::time::{Duration, Instant};

use anyhow::Result;
use harness::sysfs::{ETHERNET, GPU, INFINIBAND, NVME, Sysfs};
use harness::{Journald, NodeExt, eventually, eventually_within};
use probe_config::presets::Preset;

use super::logs::at_rest;
use crate::objects::node_name;
use crate::report::Report;
use crate::stage::Stage;

const RDMA: &str = "readiness.k8s.io/RDMAHealthy";

pub async fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let mut costs = Vec::new();
    for times in [1, 10] {
        let (functions, ports) = (stage.scale.pci_functions * times, stage.scale.rdma_ports * times);
        let (journald, node) = (Journald::start().await, node_name("hardware", times));
        let sys = server(&journald, functions, ports).await;
        let (agent, cost) = at_rest(stage, &journald, &node, &Preset::ALL).await?;
        for condition in ["readiness.k8s.io/PCIHealthy", RDMA] {
            stage.cluster.wait_condition(&node, condition, "True").await;
        }

        // The worst moment is just after a look.
        let passes = async || {
            agent
                .metric("node_readiness_probe_results_total", &[("condition", RDMA), ("result", "pass")])
                .await
        };
        let before = passes().await;
        eventually("the next look", passes, |now| *now > before).await;
        let start = Instant::now();
        sys.set_rate(0, 0);
        let fails = async || stage.cluster.node(&node).await.condition_status(RDMA) == Some("False");
        eventually_within(Duration::from_secs(120), "the failure", fails, |fails| *fails).await;

        let name = |what| format!("{functions} PCI functions and {ports} RDMA ports: {what}");
        report.judge(name("a port goes down, until it fails"), start.elapsed().as_secs_f64(), "s", 30.0);
        for (what, value, unit, limit) in
            [("peak", cost.peak, "MiB", 14.0), ("CPU", cost.cpu, "ms/min", 100.0)]
        {
            match times {
                1 => report.judge(name(what), value, unit, limit),
                _ => report.note(name(what), value, unit),
            }
        }
        costs.push(cost);
    }
    report.judge("Ten times the devices: peak", costs[1].peak / costs[0].peak, "×", 10.0);
    report.judge("Ten times the devices: CPU", costs[1].cpu / costs[0].cpu.max(1.0), "×", 10.0);
    Ok(())
}

/// Puts a made-up tree in the place of the sandbox's /sys. Its first slots have the RDMA cards.
async fn server(journald: &Journald, functions: usize, ports: usize) -> Sysfs {
    let sys = Sysfs::new(&journald.at("tree"));
    for slot in 0..functions / 2 {
        match slot * 2 / ports {
            0 | 1 => sys.plug_rdma(slot, INFINIBAND),
            2 => sys.plug(slot, GPU),
            3 => {
                sys.plug(slot, ETHERNET);
                sys.write(&format!("class/net/eth{slot}/carrier_changes"), 2);
                sys.link(&format!("class/net/eth{slot}/device"), &format!("../../../{}", Sysfs::card(slot)));
            }
            _ => sys.plug(slot, NVME),
        }
    }
    for controller in 0..ports / 2 {
        for count in ["ce_count", "ue_count"] {
            sys.write(&format!("devices/system/edac/mc/mc{controller}/{count}"), 0);
        }
    }
    journald.sh("mount --bind tree/sys /sys").await.ok();
    sys
}
