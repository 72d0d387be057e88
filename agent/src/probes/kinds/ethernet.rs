use agent_core::probes::Sample;
use futures_util::future::BoxFuture;
use probe_config::expected::Rises;
use probe_config::kinds::ethernet::Ethernet;
use rules::duration::Human;

use super::Sampled;
use crate::probes::host::context::Context;
use crate::probes::host::sysfs::Sysfs;
use crate::probes::host::{content, timeouts};
use crate::probes::outcome::Problem;

impl Sampled for Ethernet {
    fn sample<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Result<Sample, Problem>> {
        let limit = self.flaps;
        Box::pin(cx.on_host(move |host| look(limit, &Sysfs::of(host)?)))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::unknown("the kernel", limit)
    }
}

fn look(limit: Rises, sysfs: &Sysfs) -> Result<Sample, Problem> {
    let mut counts = Vec::new();
    for name in sysfs.list("class/net")? {
        let path = |attribute: &str| format!("class/net/{name}/{attribute}");
        // The links of pods and virtual machines come and go with them: virtual ones, virtual functions, subfunctions,
        // and the ports that stand for those on a card's switch, such as pf0vf3.
        if !sysfs.has(&path("device"))
            || sysfs.has(&path("device/physfn"))
            || sysfs.has(&path("device/sfnum"))
        {
            continue;
        }
        let port = sysfs.read_if_supported(&path("phys_port_name"))?.unwrap_or_default();
        if port.contains("vf") || port.contains("sf") {
            continue;
        }
        let flaps = sysfs.number(&path("carrier_changes"))?.map(|changes| (changes / 2) as f64);
        let name = format!("the count of flaps of {name}");
        counts.extend(flaps.map(|flaps| content::count("LinkFlapping", name, flaps, limit)));
    }
    let outcome = Ok(format!("links of network cards: {}", counts.len()));
    Ok(Sample { counts, ..outcome.into() })
}
