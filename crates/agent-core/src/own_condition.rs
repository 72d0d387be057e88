//! `readiness.k8s.io/AgentReady`, by which the agent tells readers of the Node what is wrong with it.

use rules::{
    AGENT_READY, CONFIG_INVALID, Status, Target, UPDATE_FAILING, Verdict, WRITE_REFUSED, text::printable,
};

use crate::{Config, Work, probes::Update, retries::Retries};

pub fn verdict(config: &Config, config_error: Option<&str>, update: &Update, retries: &Retries) -> Verdict {
    let Config { program, mode, start_error, .. } = config;
    let is_about_this =
        |work: &Work| matches!(work, Work::Write(Target::Condition(name)) if name == AGENT_READY);
    let refusal = retries.refusals().find(|(work, _)| !is_about_this(work));
    let says = |what: String| format!("{program} {}", printable(&what, 512));
    let (reason, message) = match (start_error, config_error, refusal) {
        (Some(error), ..) => (CONFIG_INVALID, says(format!("cannot start: {error}"))),
        (_, Some(error), _) => (CONFIG_INVALID, says(format!("cannot load a probe file: {error}"))),
        (.., Some((work, why))) => (WRITE_REFUSED, says(format!("cannot {work}: {why}"))),
        _ if !update.regressed.is_empty() => (
            UPDATE_FAILING,
            says(format!("has updated probes that no longer pass: {}", update.regressed.join(", "))),
        ),
        _ => ("Running", format!("{program} is running in {mode} mode")),
    };
    let status = if start_error.is_some() { Status::False } else { Status::True };
    Verdict { status, reason: reason.to_owned(), message }
}
