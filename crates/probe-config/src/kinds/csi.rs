use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::values::Name;

/// Passes when a CSI driver has registered with this node's kubelet.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Csi {
    /// The driver's name, such as ebs.csi.aws.com.
    pub driver: Name,
}

impl Validate for Csi {}
