//! The one loop: tell the core what has happened, do what it asks, wait.

use std::time::Duration;

use agent_core::{Core, Input};
use daemon::{Shutdown, server::Query, until_shared_tick};
use tokio::{signal::unix::Signal, sync::mpsc, time::sleep};
use tracing::info;

use super::{clock::Clock, link::Link};
use crate::{
    probes::Prober,
    report::{Introspection, Reporter, Systemd},
};

pub struct Agent {
    pub core: Core,
    pub clock: Clock,
    pub link: Link,
    pub prober: Prober,
    pub reporter: Reporter,
    pub systemd: Systemd,
    pub queries: mpsc::Receiver<Query>,
    pub hangup: Signal,
}

impl Agent {
    pub async fn run(mut self, mut shutdown: Shutdown) {
        loop {
            self.act();
            let deadlines = self.core.next_deadline().into_iter().chain(self.systemd.deadlines());
            // The tick bounds how late a jump of the clock is noticed.
            let nap = deadlines.map(|at| self.clock.until(at)).fold(until_shared_tick(), Duration::min);
            tokio::select! {
                () = shutdown.requested() => break,
                input = self.link.next() => self.take(input),
                () = self.prober.changed() => {}
                Some(query) = self.queries.recv() => {
                    let answer = self.introspect().answer(query.route);
                    query.answer(answer);
                }
                _ = self.hangup.recv() => {
                    self.prober.reload();
                    self.link.connector.reload();
                }
                () = sleep(nap) => {}
            }
        }
        self.systemd.stop();
        info!("stopping; the Node stays as it is");
    }

    fn take(&mut self, input: Input) {
        if let (Input::Connected { .. }, Some(client)) = (&input, self.link.client()) {
            let config = self.core.config();
            self.prober.connect(client.clone(), &config.node_name, &config.boot);
        }
        self.core.handle(input, self.clock.now());
        self.prober.observe(self.core.node());
    }

    fn act(&mut self) {
        let (now, config_error) = (self.clock.now(), self.prober.config_error().map(ToString::to_string));
        let (verdicts, bookmarks) = (self.prober.verdicts(), self.prober.bookmarks());
        self.core.handle(Input::Verdicts { verdicts, bookmarks, config_error }, now);
        self.link.send_requests(&mut self.core, now);
        self.reporter.take_reports(&mut self.core, self.link.client(), now);
        for (reason, notice) in self.prober.take_notices(now.uptime) {
            self.reporter.notice(&self.core, self.link.client(), reason, &notice);
        }
        if self.systemd.is_present() {
            let is_decided = self.core.has_no_node() || self.core.has_decided();
            self.systemd.report(self.introspect().headline(), is_decided, now.uptime);
        }
    }

    fn introspect(&self) -> Introspection<'_> {
        Introspection {
            core: &self.core,
            prober: &self.prober,
            reporter: &self.reporter,
            credentials_problem: self.link.connector.problem(),
            now: self.clock.now(),
        }
    }
}
