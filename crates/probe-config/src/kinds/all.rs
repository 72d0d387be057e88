use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use super::{Check, Validate};
use crate::values::Reason;

const MAX_MEMBERS: usize = 16;

/// Passes when each of several checks does. The first that fails gives the reason.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
pub struct All(pub Vec<Member>);

#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "MemberEntry")]
pub struct Member {
    pub check: Check,
    pub fail_reason: Option<Reason>,
}

macro_rules! member {
    ($($name:ident: $kind:ident,)*) => {
        /// Exactly one kind of check.
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        struct MemberEntry {
            /// The condition's reason when this check fails.
            fail_reason: Option<Reason>,
            $($name: Option<super::$name::$kind>,)*
        }

        impl TryFrom<MemberEntry> for Member {
            type Error = &'static str;

            fn try_from(entry: MemberEntry) -> Result<Self, Self::Error> {
                let mut checks = [$(entry.$name.map(|kind| Check::$kind(kind.into())),)*].into_iter().flatten();
                match (checks.next(), checks.next()) {
                    (Some(check), None) => Ok(Self { check, fail_reason: entry.fail_reason }),
                    _ => Err("give each item of `all` one kind, such as `- file: {path: /run/ready}`"),
                }
            }
        }
    };
}
crate::with_kinds!(member);

impl JsonSchema for Member {
    fn schema_name() -> Cow<'static, str> {
        "Member".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = MemberEntry::json_schema(generator);
        // Nesting is refused, and a schema without a circle is easier on every tool.
        schema.get_mut("properties").and_then(|fields| fields.as_object_mut()?.remove("all"));
        schema
    }
}

impl Validate for All {
    fn validate(&self) -> Result<(), String> {
        if !(1..=MAX_MEMBERS).contains(&self.0.len()) {
            return Err(format!("list 1 to {MAX_MEMBERS} checks"));
        }
        if self.0.iter().filter(|member| member.check.counts_occurrences()).count() > 1 {
            return Err(
                "only one check may be `log` or `restarts`; give the other a condition of its own".into()
            );
        }
        let has = |test: fn(&Check) -> bool| self.0.iter().any(|member| test(&member.check));
        if has(Check::counts_occurrences) && has(|check| check.tracked().is_some()) {
            return Err("`log` and `restarts` cannot go with `rises`, `pci`, `rdma` or `ethernet`; \
                        give each a condition of its own"
                .into());
        }
        self.0.iter().try_for_each(|Member { check, .. }| match check {
            _ if check.needs_cluster() || matches!(check, Check::All(_)) => {
                Err(format!("`{}` cannot be one of its checks; give it a condition of its own", check.name()))
            }
            _ => check.validate().map_err(|error| format!("`{}`: {error}", check.name())),
        })
    }
}
