//! The `NodeReadinessRule` API and the decision made from it.
//!
//! Nothing here reads a clock or does I/O: time and everything observed are arguments. The agent, the
//! shim and the plugin therefore cannot disagree about a node, and a test can run years in a moment.
//!
//! ```text
//! Rule ───────┐
//! NodeView ───┼─► judge ─► Judgement ─┬─► agenda ───► Agenda     what the agent does next
//! AgentState ─┘   (one per rule)      ├─► node_status ───► NodeStatus   what the shim and the plugin show
//!                                     └─► forecast ─► Forecast   what a rule would do if it were enforced
//! ```
//!
//! Structs that implement `Default` may gain fields: build them with `..Default::default()`.

mod agent;
pub mod annotations;
pub mod api;
mod assess;
pub mod bookmark;
pub mod client;
mod condition;
pub mod duration;
mod escalation;
mod forecast;
pub mod history;
mod judge;
pub mod names;
mod node;
mod node_status;
pub mod overrides;
mod plan;
mod rule;
pub mod slots;
pub mod text;

pub use agent::{AgentState, Boot, Mode, Moment, Sighting, WriteBackoff};
pub use api::{
    ConditionPolicy, Effect, EnforcementMode, NodeReadinessRule, Requirement, RuleTaint, Selector, Spec,
    TaintId,
};
pub use assess::{Assessment, Evidence, Finding, Outcome};
pub use condition::{
    AGENT_READY, CONFIG_INVALID, Condition, HELD_TOO_LONG, PROBE_PASSED, Status, Verdict, Verdicts,
    WRITE_REFUSED, is_kubernetes_condition,
};
pub use escalation::{Escalation, HoldAge};
pub use forecast::{Forecast, forecast, keepers};
pub use judge::{Freeze, Intent, Judgement, Wait, judge};
pub use node::{NodeView, SlimNode};
pub use node_status::{AgentHealth, HoldState, NodeStatus, Tally, node_status, unclaimed_taints};
pub use plan::{
    Action, Agenda, Change, ConditionWrite, Decision, NodeWrite, Overruling, Reason, Step, TaintWrite,
    Target, agenda, overrule, plan, set_overrides,
};
pub use rule::{CountedRule, Rule, StoredRule};
