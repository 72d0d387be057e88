//! The API: its CRD, and the same checks in Rust.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod specs;
mod validation;

#[test]
fn the_crd_is_up_to_date() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart/crds/nodereadinessrules.yaml");
    let generated = format!(
        "# Generated from crates/rules/src/api by `make generate`.\n{}",
        serde_saphyr::to_string(&rules::api::crd()).unwrap()
    );
    if std::env::var_os("NODE_READINESS_REGENERATE").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == generated, "{path} is stale: run `make generate`");
}
