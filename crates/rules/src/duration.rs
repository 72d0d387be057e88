//! Durations as Kubernetes users write and read them.

use std::{fmt, time::Duration};

use jiff::Timestamp;

/// Go's limit, about 292 years. Staying under it keeps sums of durations from overflowing.
const LONGEST: Duration = Duration::from_nanos(i64::MAX.unsigned_abs());

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a duration such as 500ms, 10s or 1h30m: {cause}")]
pub struct ParseError {
    text: String,
    cause: String,
}

/// Reads a Go duration that is not negative.
pub fn parse(text: &str) -> Result<Duration, ParseError> {
    let refuse = |cause: String| ParseError { text: crate::text::printable(text, 64), cause };
    let parsed = text.parse::<kube::core::Duration>().map_err(|error| refuse(error.to_string()))?;
    match Duration::from(parsed) {
        _ if text.trim_start_matches(['+', '-']).is_empty() => Err(refuse("it is empty".into())),
        duration if parsed.is_negative() && !duration.is_zero() => Err(refuse("it is negative".into())),
        duration if duration > LONGEST => Err(refuse("it is too long".into())),
        duration => Ok(duration),
    }
}

/// The time from `earlier` to `later`, or zero if the clock says otherwise.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    Duration::try_from(later.duration_since(earlier)).unwrap_or_default()
}

/// Kubernetes stores whole seconds; comparing with anything finer would make every write look new.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Shows a duration in at most two units: `250ms`, `41s`, `3m20s`, `2d5h`.
#[derive(Clone, Copy, Debug)]
pub struct Human(pub Duration);

impl fmt::Display for Human {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        let (major, major_unit, minor, minor_unit) = match seconds {
            0 if self.0.is_zero() => return f.write_str("0s"),
            0 => return write!(f, "{}ms", self.0.as_millis()),
            1..10 if self.0.subsec_millis() >= 100 => {
                return write!(f, "{seconds}.{}s", self.0.subsec_millis() / 100);
            }
            1..60 => return write!(f, "{seconds}s"),
            60..3600 => (seconds / 60, 'm', seconds % 60, 's'),
            3600..86400 => (seconds / 3600, 'h', seconds % 3600 / 60, 'm'),
            _ => (seconds / 86400, 'd', seconds % 86400 / 3600, 'h'),
        };
        write!(f, "{major}{major_unit}")?;
        if minor > 0 { write!(f, "{minor}{minor_unit}") } else { Ok(()) }
    }
}

/// For `#[serde(with)]` on a Go duration.
pub(crate) mod required {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &Duration, to: S) -> Result<S::Ok, S::Error> {
        super::optional::serialize(&Some(*value), to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        super::parse(&String::deserialize(from)?).map_err(Error::custom)
    }
}

/// For `#[serde(with)]` on an optional Go duration.
pub(crate) mod optional {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        value.map(kube::core::Duration::from).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Option::<String>::deserialize(from)?
            .map(|text| super::parse(&text).map_err(Error::custom))
            .transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_durations_are_read() {
        assert_eq!(parse("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse("0"), Ok(Duration::ZERO));
    }

    #[test]
    fn empty_negative_unitless_and_endless_durations_are_refused() {
        for text in ["", "-", "-1s", "10", "1d", "99999999999h"] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn durations_are_shown_in_two_units_at_most() {
        let shown = [0, 250, 1500, 41_300, 200_000, 3_600_000, 190_900_000]
            .map(|millis| Human(Duration::from_millis(millis)).to_string());
        assert_eq!(shown, ["0s", "250ms", "1.5s", "41s", "3m20s", "1h", "2d5h"]);
    }
}
