//! The kinds of probe, a file each: its fields, and the checks that span them.
//!
//! The doc comments on those fields become the descriptions in the JSON schema.

/// Calls a macro with the one list of kinds: the key in a probe file, which names the module too, and the type.
#[macro_export]
macro_rules! with_kinds {
    ($then:ident) => {
        $then! {
            http: Http,
            tcp: Tcp,
            grpc: Grpc,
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
}
