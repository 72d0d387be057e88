//! What goes into a [`crate::Core`], and what comes out.

use std::{fmt, sync::Arc, time::Duration};

use jiff::Timestamp;
use rules::{
    Boot, Mode, NodeView, Rule, StoredOverride, Target,
    client::{Event, Failure},
    slots::Slot,
};

use crate::{
    Guard, NodeWrite, PodProbes,
    probes::{Observation, ProbeReport},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug)]
pub struct Config {
    /// The program and its version, for the message of its own condition.
    pub program: String,
    pub node_name: String,
    pub mode: Mode,
    pub boot: Boot,
    pub heartbeat: Duration,
    /// Losing the API server for longer than this is an outage.
    pub outage: Duration,
    /// How long after an outage no taint is added.
    pub settle: Duration,
    /// The time over which the agents of a fleet fetch a rule that has changed.
    pub rule_spread: Duration,
    /// Write nothing.
    pub observe: bool,
    /// Why the agent cannot run. It then only discards the last boot's passes, and holds the node for them.
    pub start_error: Option<String>,
    /// For jitter, and to spread a race for slots.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Enforcing,
    /// The node's other agent enforces.
    StandingBy,
    Observing,
}

#[derive(Debug)]
pub enum Input {
    /// There is a new client, and each watch starts afresh on it.
    Connected {
        certificate_expiry: Option<Timestamp>,
    },
    Node(Event<Arc<NodeView>>),
    Rules(Event<Listing>),
    /// Wanted only while [`crate::Core::watches_slots`].
    Slots(Event<Option<Lease>>),
    Probes(Observation),
    /// For an agent that borrows the pod's token. It comes before the connection does.
    PodProbes(PodProbes),
    Reply(Reply),
}

/// What the watch on their metadata says of a rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub terminating: bool,
    pub stored_override: StoredOverride,
}

/// A Lease that is some node's slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub slot: Slot,
    pub holder: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuleQuery {
    /// The rule as of this revision or later, which the API server may answer from its cache.
    Fetch { name: String, resource_version: String },
    /// The same, for the count of nodes in its status.
    Count { name: String, resource_version: String },
    /// A live read, to learn whether the rule that the Node's annotations file under `id` is gone.
    LookUp { name: String, id: String },
}

/// Each must get exactly one [`Reply`]. One on the Node, one on the slots and several on rules may be open at once.
#[derive(Clone, Debug)]
pub enum Request {
    ReadNode,
    WriteNode {
        before: Arc<NodeView>,
        write: Arc<NodeWrite>,
        guard: Guard,
    },
    ReadRule(RuleQuery),
    ListSlots,
    CreateSlot {
        rule_uid: String,
        index: u32,
        node_uid: String,
    },
    /// Only if the Lease still has this UID: by now its name may be another node's.
    DeleteSlot(Slot),
}

#[derive(Debug)]
pub enum Reply {
    /// To a read or a write.
    Node(Result<Arc<NodeView>, Failure>),
    Rule(RuleQuery, Result<Box<Rule>, Failure>),
    /// The Leases that were listed, the one that was created, or none for a deletion.
    Slots(Result<Vec<Lease>, Failure>),
}

/// Something that can fail, and is then tried again by itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    WatchNode,
    WatchRules,
    WatchSlots,
    ReadNode,
    Write(Target),
    /// By name.
    ReadRule(String),
    CountNodes(String),
    ListSlots,
    /// By rule UID.
    TakeSlot(String),
    FreeSlot(String),
}

impl Work {
    pub fn is_on_slots(&self) -> bool {
        matches!(
            self,
            Self::WatchSlots | Self::CountNodes(_) | Self::ListSlots | Self::TakeSlot(_) | Self::FreeSlot(_)
        )
    }
}

/// What follows "cannot".
impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WatchNode => write!(f, "watch the Node"),
            Self::WatchRules => write!(f, "watch the rules"),
            Self::WatchSlots => write!(f, "watch the slots of maxHeld"),
            Self::ReadNode => write!(f, "read the Node"),
            Self::Write(Target::Taint(taint)) => write!(f, "update the Node's taint {taint}"),
            Self::Write(Target::Records) => write!(f, "update the Node's annotations"),
            Self::Write(Target::Condition(name)) => write!(f, "update the Node's condition {name}"),
            Self::ReadRule(name) => write!(f, "read a rule ({name})"),
            Self::CountNodes(name) => write!(f, "read how many nodes a rule ({name}) matches"),
            Self::ListSlots | Self::TakeSlot(_) | Self::FreeSlot(_) => write!(f, "use the slots of maxHeld"),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Report {
    /// The API server has shown that the write landed.
    Written {
        write: Arc<NodeWrite>,
        before: Arc<NodeView>,
        after: Arc<NodeView>,
        took: Duration,
    },
    NotWritten(Arc<NodeWrite>),
    /// Another writer got to the Node first.
    Overtaken(Arc<NodeWrite>),
    Failed(Work, Failure),
    /// It has succeeded, or is no longer needed.
    Recovered(Work),
    /// No taint is about to move: a good moment to judge the rules for metrics, warnings and dry runs.
    Evaluated,
    RoleChanged(Role),
    /// An outage has ended, and no taint is added for `settle`.
    Settling {
        away: Duration,
        settle: Duration,
    },
    /// The process did not run for this long.
    Paused(Duration),
    /// Another writer keeps undoing this, so the agent puts it right ever less often.
    Contested(Target),
    /// Writes keep meeting conflicts, so from now on they are guarded only on what they depend on.
    Conflicting,
    /// A write with this annotation was refused, so for a minute writes go without those that an older fence refuses.
    AnnotationRefused(String, Failure),
    Probe(ProbeReport),
}
