//! The `NodeReadinessRule` API and the decision made from it.
//!
//! Nothing here reads a clock or does I/O: time and everything observed are arguments. The agent, the
//! shim and the plugin therefore cannot disagree about a node, and a test can run years in a moment.
//!
//! ```text
//! Rule ───────┐
//! NodeView ───┼─► judge ─► Judgement ─┬─► Draft ───────► TaintWrite  what the agent or `release` writes
//! AgentState ─┘   (one per rule)      ├─► node_status ─► NodeStatus  what the shim and the plugin show
//!                                     └─► forecast ────► Forecast    what a rule would do if it were enforced
//! ```
//!
//! The folders build on each other in this order: `api`, `stored`, `judging`, `taints`.

pub mod api;
pub mod client;
pub mod duration;
mod judging;
pub mod names;
mod stored;
mod taints;
pub mod text;

pub use api::{
    condition::{
        AGENT_READY, CONFIG_INVALID, Condition, HELD_TOO_LONG, PROBE_PASSED, PROBES_MISSING, SKIPPED, Status,
        TEST_RUNNING, UPDATE_FAILING, Verdict, Verdicts, WAITING, WRITE_REFUSED, is_kubernetes_condition,
    },
    max_held::MaxHeld,
    node_selector::NodeSelector,
    rule::{CountedRule, Rule, StoredRule},
    rule_override::{RuleOverride, StoredOverride},
    selector::Selector,
    spec::{
        ConditionPolicy, Effect, EnforcementMode, NodeReadinessRule, Requirement, RuleTaint, Spec, TaintId,
    },
};
pub use judging::{
    agent_state::{AgentState, Moment, Sighting, WriteBackoff},
    assess::{Assessment, Evidence, Finding, Satisfaction, is_from_last_boot},
    escalation::HoldAge,
    forecast::{Forecast, forecast, keepers},
    judge::{Freeze, Intent, Judgement, judge},
    node_status::{AgentHealth, HoldState, NodeStatus, Spared, Tally, node_status, unclaimed_taints},
    sanction::Sanction,
    target::Target,
};
pub use stored::{
    agent_record::{Boot, Mode},
    annotations, bookmark, history,
    ledger::Wait,
    node::{NodeView, SlimNode},
    orders, overrides,
    service::{Service, keeps_pods_off},
    slots, test_record,
};
pub use taints::{
    decision::{Action, Decision, Reason},
    draft::{Draft, TaintWrite, unknown_rules, voids_bootstrap},
    recheck::request_recheck,
    release::set_overrides,
};
