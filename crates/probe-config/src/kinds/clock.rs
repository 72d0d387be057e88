use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;

/// Passes when the clock is synchronized, as `timedatectl` shows it. Write it as `clock: {}`.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Clock {}

impl Validate for Clock {}
