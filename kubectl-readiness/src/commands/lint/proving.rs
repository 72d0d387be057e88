//! Rules under which a test or a quarantine would not do what its author expects.

use probe_config::Probe;
use rules::{ConditionPolicy, EnforcementMode, Spec};

/// Each warning, with its field.
pub fn warnings(spec: &Spec, probes: &[Probe]) -> Vec<(&'static str, String)> {
    let is_bootstrap = spec.enforcement_mode == EnforcementMode::BootstrapOnly;
    let is_test = |name: &&String| probes.iter().any(|probe| probe.once && probe.name == **name);
    let mut warnings = Vec::new();
    for test in spec.conditions.iter().map(|wanted| &wanted.condition).filter(is_test) {
        if is_bootstrap && !spec.recheck_on_reboot {
            let why = "so a node that is cordoned, repaired and rebooted serves untested";
            warnings.push((
                "spec.enforcementMode",
                format!("{test} has `once`, and this rule has no recheckOnReboot, {why}; add it"),
            ));
        }
        if spec.condition_policy == Some(ConditionPolicy::AnyOf) && spec.conditions.len() > 1 {
            let why = "which counts as met, so this rule holds no node that has served";
            warnings.push((
                "spec.conditionPolicy",
                format!("{test} has `once` and is skipped on a serving node, {why}"),
            ));
        }
        if !spec.taint.effect.keeps_pods_off() {
            warnings.push((
                "spec.taint.effect",
                format!("PreferNoSchedule lets pods on, so {test} never runs for this rule"),
            ));
        }
    }
    for probe in probes.iter().filter(|probe| probe.condition().is_some_and(|name| spec.names(name))) {
        for test in probe.after.iter().filter(is_test).filter(|test| !spec.names(test)) {
            let name = &probe.name;
            warnings.push((
                "spec.conditions",
                format!("{name} waits for {test}, which is skipped unless a rule names it; list it too"),
            ));
        }
    }
    if is_bootstrap && spec.quarantine.is_some() {
        let why = "start-ups and reboots do not count towards a quarantine; use enforcementMode: continuous";
        warnings.push(("spec.quarantine", why.into()));
    }
    warnings.sort();
    warnings.dedup();
    warnings
}
