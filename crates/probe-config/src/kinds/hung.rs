use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::expected::Regex;
use crate::values::Span;

/// Fails while one of the node's own tasks is stuck in uninterruptible sleep, or stopped.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Hung {
    /// A regular expression to find in a process's name. A group `device` must be one of the node's own disks.
    pub tasks: Regex,
    /// How long a thread must stay blocked without running. The probe's timeout must be longer.
    #[serde(rename = "for")]
    pub duration: Span,
    /// Look only once the kernel has used up kernel.hung_task_warnings, and so logs no more hung tasks.
    #[serde(default)]
    pub only_unreported: bool,
    /// Fail too if the node has no such process.
    #[serde(default)]
    pub must_run: bool,
}

impl Validate for Hung {}
