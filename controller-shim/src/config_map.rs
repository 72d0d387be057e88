//! The ConfigMap from which the auto-tolerate policy reads the rules' taints.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use plumbing::{Failure, request};
use rules::{TaintId, api::TAINTS_CONFIG_MAP};
use tracing::info;

pub fn data<'a>(taints: impl Iterator<Item = &'a TaintId> + Clone) -> BTreeMap<String, String> {
    let list = |items: BTreeSet<String>| Vec::from_iter(items).join(",");
    BTreeMap::from([
        ("taint-keys".to_owned(), list(taints.clone().map(|taint| taint.key.clone()).collect())),
        ("taints".to_owned(), list(taints.map(TaintId::to_string).collect())),
    ])
}

/// Makes the ConfigMap hold exactly `data`. Returns it if that took a write.
pub async fn ensure(
    api: &Api<ConfigMap>,
    found: Option<&ConfigMap>,
    data: BTreeMap<String, String>,
) -> Result<Option<ConfigMap>, Failure> {
    let metadata = ObjectMeta { name: Some(TAINTS_CONFIG_MAP.to_owned()), ..ObjectMeta::default() };
    let wanted = ConfigMap {
        metadata: found.map_or(metadata, |found| found.metadata.clone()),
        data: Some(data),
        ..ConfigMap::default()
    };
    let written = match found {
        Some(found) if found.data == wanted.data && found.binary_data.is_none() => return Ok(None),
        Some(_) => request(api.replace(TAINTS_CONFIG_MAP, &PostParams::default(), &wanted)).await?,
        None => request(api.create(&PostParams::default(), &wanted)).await?,
    };
    info!("wrote the ConfigMap {TAINTS_CONFIG_MAP}");
    Ok(Some(written))
}
