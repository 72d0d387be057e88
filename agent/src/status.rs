//! `status`: asks the running agent why this node is held, for someone with a shell and no kubectl.

use std::{
    error::Error,
    fmt,
    io::Write,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    process::ExitCode,
    time::Duration,
};

use agent_core::Role;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use jiff::Timestamp;
use rules::{
    Mode, Verdict,
    duration::{Human, between},
    text::printable,
};
use serde::{Deserialize, Serialize};

use crate::check::Output;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Where the agent listens [default: the host agent's port, then the DaemonSet's]
    #[arg(long, env = "NODE_READINESS_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// How to print the answer
    #[arg(short, long, env = "NODE_READINESS_OUTPUT", value_enum, default_value = "table")]
    output: Output,
}

/// The body of `/status`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    pub node: String,
    pub mode: Mode,
    pub role: Role,
    /// Why the agent is not ready; the rest may then be out of date.
    pub problems: Vec<String>,
    pub rules: Vec<RuleReport>,
    pub probes: Vec<ProbeReport>,
    pub unclaimed_taints: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RuleReport {
    pub name: String,
    pub taint: Option<String>,
    pub held: bool,
    pub since: Option<Timestamp>,
    pub because: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ProbeReport {
    pub condition: String,
    pub verdict: Option<Verdict>,
}

pub async fn run(args: Args) -> ExitCode {
    let defaults = [Mode::Host, Mode::DaemonSet].map(crate::default_address);
    let mut failures = Vec::new();
    for address in args.listen.map_or(defaults.into(), |address| vec![address]).into_iter().map(on_loopback) {
        match ask(address).await {
            Ok(report) => {
                let text = match args.output {
                    Output::Json => format!("{:#}\n", serde_json::json!(report)),
                    Output::Table => report.to_string(),
                };
                let _reader_has_left = std::io::stdout().write_all(text.as_bytes());
                return ExitCode::SUCCESS;
            }
            Err(error) => failures.push(format!("{address}: {}", daemon::describe(error.as_ref()))),
        }
    }
    eprintln!(
        "error: no agent answers; is it running, and does --listen match its own?\n  {}",
        failures.join("\n  ")
    );
    ExitCode::FAILURE
}

fn on_loopback(address: SocketAddr) -> SocketAddr {
    let ip = match address.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    };
    SocketAddr::new(ip, address.port())
}

async fn ask(address: SocketAddr) -> Result<Report, Box<dyn Error>> {
    let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    let exchange = async {
        let response = client.get(format!("http://{address}/status").parse()?).await?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()).into());
        }
        Ok(serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?)
    };
    tokio::time::timeout(PATIENCE, exchange).await?
}

impl Report {
    pub fn summary(&self) -> String {
        let holders: Vec<&str> =
            self.rules.iter().filter(|rule| rule.held).map(|rule| rule.name.as_str()).collect();
        match self.rules.is_empty() && !self.problems.is_empty() {
            true => format!("{} is not known to be held{}", self.node, role_suffix(self.role, self.mode)),
            false => summary(&self.node, self.role, self.mode, &holders),
        }
    }
}

/// One line on the node, given the names of the rules that hold it.
pub fn summary(node: &str, role: Role, mode: Mode, holders: &[&str]) -> String {
    match holders {
        [] => format!("{node} is not held by any rule{}", role_suffix(role, mode)),
        _ => format!("{node} is held by {}{}", holders.join(", "), role_suffix(role, mode)),
    }
}

fn role_suffix(role: Role, mode: Mode) -> &'static str {
    match role {
        Role::Enforcing => "",
        Role::StandingBy if mode == Mode::Host => " (standing by for the pod of the DaemonSet)",
        Role::StandingBy => " (standing by for the host agent)",
        Role::Observing => " (observing only)",
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rules = self.rules.iter().map(|RuleReport { name, taint, held, since, because }| {
            let age = since.map(|since| Duration::from_secs(between(since, Timestamp::now()).as_secs()));
            let age = age.map_or(String::new(), |age| format!(" for {}", Human(age)));
            match (held, taint) {
                (true, Some(taint)) => format!("{name}: holds with {taint}{age}: {because}"),
                (true, None) => format!("{name}: holds{age}: {because}"),
                (false, _) => format!("{name}: does not hold: {because}"),
            }
        });
        let probes = self.probes.iter().map(|ProbeReport { condition, verdict }| match verdict {
            Some(Verdict { status, message, .. }) => format!("{condition} is {status}: {message}"),
            None => format!("{condition} has no verdict yet"),
        });
        writeln!(f, "{}", printable(&self.summary(), 4096))?;
        for (heading, lines) in [
            ("Problems", self.problems.clone()),
            ("Rules", rules.collect()),
            ("Probes", probes.collect()),
            ("Readiness taints that no rule claims", self.unclaimed_taints.clone()),
        ] {
            if !lines.is_empty() {
                writeln!(f, "\n{heading}:")?;
            }
            lines.iter().try_for_each(|line| writeln!(f, "  {}", printable(line, 4096)))?;
        }
        Ok(())
    }
}
