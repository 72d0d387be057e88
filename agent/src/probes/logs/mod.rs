//! Reads logs, each on a thread of its own, and reports to the core. What a line means is decided there.

mod file;
mod journal;
mod journal_entry;
mod journal_health;
mod journal_stream;
mod journalctl;
mod lines;
mod replay;
mod saved;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use agent_core::logs::{Reading, Resume, Scanner};
use agent_core::probes::{Observation, ProbeId};
use probe_config::kinds::log::{Log, Origin};
use probe_config::matcher::{Subject, btrfs_on};
use tokio::sync::mpsc;

use self::journal::Journals;
pub use self::replay::replay;
use crate::probes::host::clock::uptime;
use crate::probes::host::context::Shared;
use crate::probes::host::ownership;
use crate::probes::host::root::Host;

/// During a flood, the mount table is read only this often.
const DEVICES_LAST: Duration = Duration::from_secs(1);
/// The pause before a reader that has failed tries again. It doubles.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// Dropping it ends the reading.
pub type Following = Box<dyn Send>;

#[derive(Default)]
pub struct Logs {
    journals: Journals,
}

impl Logs {
    pub fn follow(&mut self, shared: &Arc<Shared>, listener: Listener) -> Following {
        match listener.log.from.clone() {
            Origin::File(path) => Box::new(file::follow(shared.clone(), path.to_path_buf(), listener)),
            Origin::Kernel | Origin::Journal => Box::new(self.journals.follow(shared, listener)),
        }
    }
}

/// A probe that wants a log read.
pub struct Listener {
    pub id: ProbeId,
    pub log: Log,
    pub resume: Resume,
    /// It is bounded, so a flood of matches slows the reader down.
    pub outlet: mpsc::Sender<Observation>,
}

impl Listener {
    fn scanner(&self, host: &Host) -> Result<Scanner, String> {
        let (host, mut devices) = (host.clone(), None::<(Duration, Option<BTreeSet<String>>)>);
        let is_the_nodes = move |subject: &Subject| {
            let (device, name) = match subject {
                Subject::Process(pid) => return ownership::is_node_process(&host, pid),
                Subject::Device(device) => (device, device.clone()),
                Subject::Btrfs(device) => (device, btrfs_on(device)),
            };
            devices.take_if(|(listed, _)| uptime() > *listed + DEVICES_LAST);
            match devices.get_or_insert_with(|| (uptime(), ownership::node_devices(&host))) {
                (_, Some(names)) => names.contains(&name),
                (_, None) => ownership::looks_like_the_nodes(device),
            }
        };
        Scanner::new(
            &self.log,
            self.resume.again_after.unwrap_or(self.resume.position),
            Box::new(is_the_nodes),
        )
    }

    async fn tell(&self, reading: Reading) {
        let _agent_is_stopping = self.outlet.send(Observation::Read(self.id, reading)).await;
    }

    /// Blocks.
    fn tell_from_thread(&self, reading: Reading) {
        let _agent_is_stopping = self.outlet.blocking_send(Observation::Read(self.id, reading));
    }
}
