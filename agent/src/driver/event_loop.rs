//! The one loop: tell the core what has happened, do what it asks, wait.

use std::time::Duration;

use agent_core::{Core, Input};
use daemon::{Shutdown, server::Query, until_shared_tick};
use rules::Moment;
use tokio::{signal::unix::Signal, sync::mpsc, time::sleep};
use tracing::info;

use super::link::Link;
use crate::{
    probes::{Prober, clock},
    report::{Introspection, Reporter, Systemd},
};

pub struct Agent {
    pub core: Core,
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
            let nap = deadlines.map(clock::until).fold(until_shared_tick(), Duration::min);
            tokio::select! {
                () = shutdown.requested() => break,
                input = self.link.next() => input.into_iter().for_each(|input| self.take(input)),
                first = self.prober.next() => {
                    for observation in [first].into_iter().chain(self.prober.waiting()) {
                        self.core.handle(Input::Probes(observation), clock::now());
                    }
                }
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
        self.core.handle(input, clock::now());
        self.core.node().into_iter().for_each(|node| self.prober.observe(node));
    }

    fn act(&mut self) {
        let now = clock::now();
        self.execute_commands(now);
        self.link.send_requests(&mut self.core, now);
        // A plan may start or end a test.
        while self.execute_commands(now) {
            self.link.send_requests(&mut self.core, now);
        }
        self.reporter.take_reports(&mut self.core, self.link.client(), now);
        if self.systemd.is_present() {
            let is_decided = self.core.has_no_node() || self.core.has_decided();
            if self.link.needs_kubelet() {
                self.systemd.stop_waiting();
            }
            self.systemd.report(self.introspect().headline(), is_decided, now.uptime);
        }
    }

    /// Returns whether there were any.
    fn execute_commands(&mut self, now: Moment) -> bool {
        std::iter::from_fn(|| self.core.next_command(now)).map(|command| self.prober.execute(command)).count()
            > 0
    }

    fn introspect(&self) -> Introspection<'_> {
        Introspection {
            core: &self.core,
            reporter: &self.reporter,
            credentials_problem: self.link.problem(),
            now: clock::now(),
        }
    }
}
