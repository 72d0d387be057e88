//! The small values of a probe file, each checked as it is read.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

/// Reads a type through its `FromStr`, whether the file has a string or a number there.
macro_rules! scalar {
    ($type:ty, $schema:tt) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::values::parse_scalar(deserializer)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use scalar;

pub(crate) fn parse_scalar<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    from: D,
) -> Result<T, D::Error> {
    String::deserialize(from)?.parse().map_err(de::Error::custom)
}

/// Templates and JSON encoders may write 3 as `3.0`.
pub(crate) fn whole_number<T: FromStr>(text: &str) -> Option<T> {
    text.trim().strip_suffix(".0").unwrap_or(text.trim()).parse().ok()
}

/// A Go duration or plain seconds, above zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Duration);
scalar!(Span, {"type": ["string", "number"], "examples": ["10s", "1m30s", 2.5]});

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let span = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => rules::duration::parse(text).ok(),
        };
        match span {
            None => Err(format!("`{text}` is not a duration; write one such as 500ms, 10s or 1m30s")),
            Some(Duration::ZERO) => Err("a duration cannot be zero; write one such as 1s".into()),
            Some(span) if span > Duration::from_hours(24) => {
                Err(format!("`{text}` is over the limit of 24h"))
            }
            Some(span) => Ok(Self(span)),
        }
    }
}

/// The pause between two runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval(pub Duration);
scalar!(Interval, {"type": ["string", "number"], "examples": ["10s", "100ms", 30]});

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse()? {
            Span(span) if span >= Duration::from_millis(100) => Ok(Self(span)),
            _ => Err(format!("the interval `{text}` is too short; write 100ms or more")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Count(pub u32);
scalar!(Count, {"type": ["integer", "string"], "minimum": 1});

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        whole_number(text)
            .filter(|&count| count > 0)
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a count; write a whole number from 1"))
    }
}

/// A number with a Kubernetes suffix, such as `10Gi` or `500m`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Quantity(pub f64);
scalar!(Quantity, {"type": ["string", "number"], "examples": [8, "10Gi", "500m"]});

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let suffix = &text[number.len()..];
        let power = |units: [&str; 6], suffix| {
            units.iter().zip(1..).find(|(unit, _)| **unit == suffix).map(|it| it.1)
        };
        let scale = |number: f64| match suffix.strip_suffix('B').unwrap_or(suffix) {
            "" => Some(number),
            "m" => Some(number / 1e3),
            "K" => Some(number * 1e3),
            unit => power(["k", "M", "G", "T", "P", "E"], unit)
                .map(|n| number * 1e3_f64.powi(n))
                .or_else(|| power(BINARY_UNITS, unit).map(|n| number * 1024_f64.powi(n))),
        };
        let value = number.trim().parse().ok().and_then(scale).filter(|v| v.is_finite() && *v >= 0.0);
        value
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a quantity; write one such as 8, 500M or 10Gi"))
    }
}

const BINARY_UNITS: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// A whole number of bytes or inodes.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Size(pub u64);
scalar!(Size, {"type": ["string", "number"], "examples": ["10Gi", "500M"]});

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Quantity(value) = text.parse()?;
        // Half a byte would always be there.
        match text.trim().trim_end_matches('B').strip_suffix('m') {
            Some(number) => Err(format!("the m of `{text}` means thousandths; did you mean {number}Mi?")),
            None => Ok(Self(value.ceil() as u64)),
        }
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let power = self.0.max(1).ilog(1024);
        let Some(unit) = power.checked_sub(1).and_then(|index| BINARY_UNITS.get(index as usize)) else {
            return write!(f, "{} bytes", self.0);
        };
        write!(f, "{}{unit}", (self.0 as f64 / 1024_u64.pow(power) as f64 * 10.0).round() / 10.0)
    }
}

/// A size, or a share of some total.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Absolute(Size),
    Percent(f64),
}
scalar!(Amount, {"type": ["string", "number"], "examples": ["10Gi", "15%"]});

impl Amount {
    pub fn of(self, total: u64) -> u64 {
        match self {
            Self::Absolute(Size(size)) => size,
            Self::Percent(percent) => (total as f64 * percent / 100.0).ceil() as u64,
        }
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(number) = text.trim().strip_suffix('%') else { return text.parse().map(Self::Absolute) };
        let percent = number.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
        percent.map(Self::Percent).ok_or_else(|| format!("`{text}` is not a share; write 0% to 100%"))
    }
}

impl Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Absolute(size) => size.fmt(f),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// The name of something on the node or in the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Name(pub String);
scalar!(Name, {"type": "string", "minLength": 1});

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            "" => Err("a name cannot be empty".into()),
            name if name.contains(char::is_control) => Err("a name cannot hold control characters".into()),
            name => Ok(Self(name.into())),
        }
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The reason of a condition or an Event.
#[derive(Clone, Debug, PartialEq)]
pub struct Reason(pub String);
scalar!(Reason, {"type": "string", "pattern": "^[A-Za-z][A-Za-z0-9_.:-]{0,127}$", "examples": ["GPULost"]});

impl FromStr for Reason {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let is_word = text.chars().all(|c| c.is_ascii_alphanumeric() || "_.:-".contains(c));
        match is_word && text.len() <= 128 && text.starts_with(|c: char| c.is_ascii_alphabetic()) {
            true => Ok(Self(text.into())),
            false => Err(format!(
                "a reason is one word of up to 128 characters, such as GPULost; this is `{text}`"
            )),
        }
    }
}

/// An absolute path on the host. It is checked as text, since `Path` follows the rules of the system at hand.
#[derive(Clone, Debug, PartialEq)]
pub struct HostPath(PathBuf);
scalar!(HostPath, {"type": "string", "pattern": "^/"});

impl FromStr for HostPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.starts_with('/') {
            return Err(format!("`{text}` is not an absolute path; begin it with /"));
        }
        if text.contains(char::is_control) {
            return Err("a path cannot hold control characters, such as a line break".into());
        }
        Ok(Self(text.into()))
    }
}

impl std::ops::Deref for HostPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Display for HostPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_go_style_or_plain_seconds() {
        for (text, millis) in [("10", 10_000), ("2.5", 2500), ("1m30s", 90_000), ("250ms", 250)] {
            assert_eq!(text.parse(), Ok(Span(Duration::from_millis(millis))), "{text}");
        }
        for text in ["0", "0s", "-1", "nan", "inf", "1e30", "25h", "ten", ""] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn quantities_take_kubernetes_suffixes() {
        let gi = 1024_f64.powi(3);
        let cases = [
            ("8", 8.0),
            ("500m", 0.5),
            ("10Gi", 10.0 * gi),
            ("1.5 GiB", 1.5 * gi),
            ("2G", 2e9),
            ("1e3", 1e3),
        ];
        for (text, value) in cases {
            assert_eq!(text.parse(), Ok(Quantity(value)), "{text}");
        }
        for text in ["", "Gi", "-1", "10g", "1,5Gi", "inf", "1e999"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn amounts_are_sizes_or_shares() {
        assert_eq!("15%".parse::<Amount>().unwrap().of(1000), 150);
        assert_eq!("1Ki".parse::<Amount>().unwrap().of(1), 1024);
        assert!("101%".parse::<Amount>().is_err());
        assert!("500m".parse::<Amount>().unwrap_err().contains("500Mi"));
        let shown = [0, 1023, 1536, 10 << 30, u64::MAX].map(|size| Size(size).to_string());
        assert_eq!(shown, ["0 bytes", "1023 bytes", "1.5Ki", "10Gi", "16Ei"]);
    }
}
