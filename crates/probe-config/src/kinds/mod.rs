//! The kinds of probe, a file each: its fields, and the checks that span them.
//!
//! The doc comments on those fields become the descriptions in the JSON schema.

use std::fmt::Display;

use crate::expected::Expected;

/// Calls a macro with the one list of kinds: the key in a probe file, which names the module too, and the type.
#[macro_export]
macro_rules! with_kinds {
    ($then:ident) => {
        $then! {
            http: Http,
            tcp: Tcp,
            grpc: Grpc,
            metric: Metric,
            exec: Exec,
            file: File,
            process: Process,
            hung: Hung,
            systemd: Systemd,
            cri: Cri,
            mount: Mount,
            disk: Disk,
            memory: Memory,
            usage: Usage,
            clock: Clock,
            nvidia: Nvidia,
            interface: Interface,
            pci: Pci,
            rdma: Rdma,
            ethernet: Ethernet,
            storage: Storage,
            pod: Pod,
            csi: Csi,
            resource: Resource,
            dra: Dra,
            log: Log,
            restarts: Restarts,
            all: All,
        }
    };
}

trait Validate {
    /// The checks that span fields. Each field has checked itself while it was read.
    fn validate(&self) -> Result<(), String> {
        Ok(())
    }
}

macro_rules! check {
    ($($name:ident: $kind:ident,)*) => {
        $(pub mod $name;)*

        #[derive(Clone, PartialEq)]
        pub enum Check {
            $($kind(Box<$name::$kind>),)*
        }

        impl Check {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$kind(_) => stringify!($name),)*
                }
            }

            pub(crate) fn validate(&self) -> Result<(), String> {
                match self {
                    $(Self::$kind(kind) => kind.validate(),)*
                }
            }
        }
    };
}
with_kinds!(check);

impl Check {
    /// Itself, or the members of `all`.
    pub fn parts(&self) -> Vec<&Self> {
        match self {
            Self::All(all) => all.0.iter().map(|member| &member.check).collect(),
            single => vec![single],
        }
    }

    pub(crate) fn needs_cluster(&self) -> bool {
        matches!(self, Self::Pod(_) | Self::Csi(_) | Self::Resource(_) | Self::Dra(_))
    }

    /// Whether it counts what has happened, rather than look at how things are.
    pub fn counts_occurrences(&self) -> bool {
        self.parts().iter().any(|part| matches!(part, Self::Log(_) | Self::Restarts(_)))
    }

    /// What it looks at, if it compares that with earlier looks. A digest of this is stored, so it must never change.
    pub fn tracked(&self) -> Option<String> {
        let counter = |place: &dyn Display, expected: &Option<Expected>| {
            let Expected { rises, matches, .. } = expected.as_ref()?;
            rises.map(|rises| format!("{place} {} {rises}", matches.as_ref().map_or("", |it| it.0.as_str())))
        };
        match self {
            Self::File(file) => counter(&file.path, &file.content),
            Self::Http(http) => counter(&http.url, &http.body),
            Self::Metric(it) => it.rises.map(|rises| format!("{} {it} {rises}", it.url)),
            Self::Pci(pci) => Some(format!("{pci} {}", pci.count.is_some())),
            Self::Rdma(rdma) => Some(format!("{rdma} {}", rdma.count.is_some())),
            Self::Ethernet(ethernet) => Some(format!("ethernet {}", ethernet.flaps)),
            _ => None,
        }
    }
}
