//! `readiness.k8s.io/AgentReady`, by which the agent tells readers of the Node what is wrong with it.

use rules::{
    AGENT_READY, CONFIG_INVALID, PROBES_MISSING, Status, Target, UPDATE_FAILING, Verdict, WRITE_REFUSED,
    text::printable,
};

use crate::{Config, Shortfall, Work, probes::Update, retries::Retries};

pub fn verdict(
    config: &Config,
    shortfall: Option<&Shortfall>,
    config_error: Option<&str>,
    update: &Update,
    retries: &Retries,
) -> Verdict {
    let Config { program, mode, start_error, .. } = config;
    let is_about_this =
        |work: &Work| matches!(work, Work::Write(Target::Condition(name)) if name == AGENT_READY);
    let refusal = retries.refusals().find(|(work, _)| !is_about_this(work));
    let says = |what: String| format!("{program} {}", printable(&what, 512));
    let (reason, message) = match (start_error, config_error, refusal) {
        (Some(error), ..) => (CONFIG_INVALID, says(format!("cannot start: {error}"))),
        _ if let Some(Shortfall { why, leaves_it_to_the_pod: true }) = shortfall => {
            (PROBES_MISSING, says(format!("leaves the node to the pod: it {why}")))
        }
        (_, Some(error), _) => (CONFIG_INVALID, says(format!("cannot load a probe file: {error}"))),
        (.., Some((work, why))) => (WRITE_REFUSED, says(format!("cannot {work}: {why}"))),
        _ if !update.regressed.is_empty() => (
            UPDATE_FAILING,
            says(format!("has updated probes that no longer pass: {}", update.regressed.join(", "))),
        ),
        _ if let Some(Shortfall { why, .. }) = shortfall => (PROBES_MISSING, says(why.clone())),
        _ => ("Running", format!("{program} is running in {mode} mode")),
    };
    // `False` lets the DaemonSet's agent take over.
    let steps_aside = start_error.is_some() || shortfall.is_some_and(|it| it.leaves_it_to_the_pod);
    let status = if steps_aside { Status::False } else { Status::True };
    Verdict { status, reason: reason.to_owned(), message }
}
