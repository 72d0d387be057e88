//! The shim on a large cluster, whose Nodes look as if agents had been at work on them.
//!
//! Every rule matches every Node and names three conditions. Half of the rules are bootstrap-only and have
//! completed, except on the tenth of the Nodes that all rules hold.

use std::time::Instant;

use anyhow::Result;
use harness::{RULES, eventually_within};
use jiff::Timestamp;
use rules::annotations::{AgentRecord, Completed, Held, Ledger};
use rules::{AGENT_READY, Mode};
use serde_json::{Value, json};

use crate::objects::{self, condition, condition_type, node_name, rule_name};
use crate::report::Report;
use crate::stage::Stage;
use crate::usage::{Usage, cpu_per_minute};

const CREATED_AT_ONCE: usize = 500;

pub async fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let (size, rules) = (stage.scale.shim_nodes, stage.scale.shim_rules);
    eprintln!("Creating {rules} rules and {size} Nodes ...");
    let mut uids = Vec::new();
    for signal in 0..rules {
        let mode = if is_bootstrap(signal) { "bootstrap-only" } else { "continuous" };
        let conditions = (signal..).take(rules.min(3)).map(|signal| signal % rules);
        uids.push(stage.cluster.create_rule(objects::rule(signal, mode, conditions)).await);
    }
    for batch in Vec::from_iter(0..size).chunks(CREATED_AT_ONCE) {
        stage.burst(batch.iter().map(|index| objects::create(&node(*index, &uids)))).await?;
    }

    eprintln!("Waiting for the shim to report on every rule ...");
    let (start, shim) = (Instant::now(), stage.shim().await);
    let usage = Usage(shim.pid());
    shim.ready().await;
    report.note(format!("Shim, {size} Nodes: start to ready"), start.elapsed().as_secs_f64(), "s");
    for signal in 0..rules {
        let matched =
            async || stage.cluster.rule(&rule_name(signal)).await["status"]["summary"]["matched"].take();
        // It writes one status every 10 s at this size, in an order of its own.
        let limit = harness::PATIENCE * rules as u32;
        eventually_within(limit, "a rule's status", matched, |matched| *matched == size).await;
    }
    // Its last write comes back on its watch, and causes one more evaluation.
    tokio::time::sleep(stage.scale.event_lag).await;
    let cpu = cpu_per_minute(usage, stage.scale.rest).await?;
    shim.get("/metrics").await;

    eprintln!("Restarting the API server, so that the shim lists everything again ...");
    stage.cluster.stop_api_server().await;
    stage.cluster.start_api_server().await;
    for regained in ["can watch the Nodes again", "can watch the rules again"] {
        shim.wait_log(regained).await;
    }
    let stored = stage.cluster.rest().get(RULES).await?;
    let largest = stored["items"].as_array().into_iter().flatten().map(|rule| rule.to_string().len()).max();
    report.judge(format!("Shim, {size} Nodes and {rules} rules: peak"), usage.peak()?, "MiB", 50.0);
    report.judge("Shim: CPU at rest", cpu, "ms/min", 500.0);
    report.judge("Shim: the largest rule", largest.unwrap_or_default() as f64 / 1000.0, "kB", 100.0);
    Ok(())
}

fn is_bootstrap(signal: usize) -> bool {
    signal.is_multiple_of(2)
}

fn node(index: usize, rule_uids: &[String]) -> Value {
    let (is_held, now) = (index.is_multiple_of(10), Timestamp::now());
    let mut ledger = Ledger::default();
    for (signal, uid) in rule_uids.iter().cloned().enumerate() {
        let rule_name = rule_name(signal);
        if is_held {
            let taint = serde_json::from_value(objects::taint(signal)).unwrap();
            ledger.held.insert(uid, Held { since: Some(now), ..Held::of(&rule_name, taint) });
        } else if is_bootstrap(signal) {
            ledger.completed.insert(uid, Completed::of(&rule_name));
        }
    }
    let record = AgentRecord {
        mode: Mode::Host,
        boot_id: format!("{:036x}", fastrand::u128(..)),
        boot_time: now,
        rebooted: false,
        conditions: (0..rule_uids.len()).map(condition_type).collect(),
        // No agent runs, and none must count as silent before the measure ends.
        heartbeat_seconds: 3600,
        ..AgentRecord::default()
    };
    let mut node = objects::node(&node_name("worker", index), true, ledger.held.len());
    for (key, value) in record.changes().into_iter().chain(Ledger::default().changes(&ledger)) {
        node["metadata"]["annotations"][key] = json!(value);
    }
    let probed = record.conditions.iter().map(|kind| condition(kind, !is_held));
    node["status"]["conditions"].as_array_mut().unwrap().extend(probed.chain([condition(AGENT_READY, true)]));
    node
}
