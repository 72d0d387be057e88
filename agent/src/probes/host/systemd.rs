//! Questions to systemd, over the system bus.

use probe_config::address::Socket;
use zbus::zvariant::{OwnedObjectPath, OwnedValue};

use super::context::Context;
use super::net;
use super::root::Host;
use crate::probes::outcome::Problem;

const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";
const SYSTEMD: Option<&str> = Some("org.freedesktop.systemd1");

/// Name, description, load state, active state, sub-state, alias, object, and three fields about jobs.
type Row = (String, String, String, String, String, String, OwnedObjectPath, u32, String, OwnedObjectPath);

pub struct Unit {
    pub name: String,
    pub load: String,
    pub active: String,
    pub sub: String,
    pub has_job: bool,
    object: OwnedObjectPath,
}

pub struct Bus {
    connection: zbus::Connection,
    host: Host,
}

impl Bus {
    pub async fn connect(cx: &mut Context) -> Result<Self, Problem> {
        let (socket, host) = (SYSTEM_BUS.parse::<Socket>().map_err(no_bus)?, cx.shared.host.clone());
        let stream = net::connect_unix(&socket, cx).await;
        let stream = stream.map_err(|it| if it.certain { no_bus(it.message) } else { it })?;
        let connection = zbus::connection::Builder::unix_stream(stream).build().await;
        Ok(Self { connection: connection.map_err(|error| problem(&host, error))?, host })
    }

    /// A name that cannot be a unit's is left out.
    pub async fn units(&self, names: Vec<String>) -> Result<Vec<Unit>, Problem> {
        let (object, manager) = ("/org/freedesktop/systemd1", Some("org.freedesktop.systemd1.Manager"));
        let reply =
            self.connection.call_method(SYSTEMD, object, manager, "ListUnitsByNames", &(names,)).await;
        let rows = reply.and_then(|reply| reply.body().deserialize::<Vec<Row>>());
        let unit = |(name, _, load, active, sub, _, object, job, ..): Row| Unit {
            name,
            load,
            active,
            sub,
            has_job: job != 0,
            object,
        };
        Ok(rows.map_err(|error| problem(&self.host, error))?.into_iter().map(unit).collect())
    }

    /// A property that is a count or a time, of the interface `Unit` or `Service`.
    pub async fn number(&self, unit: &Unit, interface: &str, property: &str) -> Result<u64, Problem> {
        let (properties, wanted) =
            ("org.freedesktop.DBus.Properties", (format!("org.freedesktop.systemd1.{interface}"), property));
        let reply =
            self.connection.call_method(SYSTEMD, &unit.object, Some(properties), "Get", &wanted).await;
        let number = reply.and_then(|reply| {
            let value: OwnedValue = reply.body().deserialize()?;
            Ok(u64::try_from(&value).or_else(|_| u32::try_from(&value).map(Into::into))?)
        });
        number.map_err(|error| problem(&self.host, error))
    }

    /// What `timedatectl` shows. The bus starts systemd-timedated for it, which ends again when idle.
    pub async fn is_clock_synchronized(&self) -> Result<bool, Problem> {
        let (name, object) = ("org.freedesktop.timedate1", "/org/freedesktop/timedate1");
        let (properties, wanted) = (Some("org.freedesktop.DBus.Properties"), (name, "NTPSynchronized"));
        let reply = self.connection.call_method(Some(name), object, properties, "Get", &wanted).await;
        let answer = reply.and_then(|reply| Ok(bool::try_from(reply.body().deserialize::<OwnedValue>()?)?));
        answer.map_err(|error| match error {
            zbus::Error::MethodError(..) => {
                Problem::unknown("NoTimedated", format!("cannot ask systemd-timedated: {error}"))
            }
            error => problem(&self.host, error),
        })
    }
}

/// Without the bus a unit may be fine all the same.
fn no_bus(why: String) -> Problem {
    Problem::unknown("NoBus", format!("cannot ask systemd: {why}; is dbus running?"))
}

fn problem(host: &Host, error: zbus::Error) -> Problem {
    match error {
        zbus::Error::MethodError(name, ..) if name.ends_with(".AccessDenied") => {
            host.denied("ask systemd over D-Bus")
        }
        error => no_bus(error.to_string()),
    }
}
