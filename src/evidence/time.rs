//! The times of a manifest.

use std::fmt;

use compact_str::CompactString;
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An instant, written in RFC 3339 in UTC with nine fraction digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub Timestamp);

impl Time {
    /// The time of an OTLP span.
    pub fn from_unix_nanos(nanos: u64) -> Self {
        const SECOND: u64 = 1_000_000_000;
        // Any u64 of nanoseconds is before the year 2555, and so in range.
        let time = Timestamp::new((nanos / SECOND) as i64, (nanos % SECOND) as i32);
        Self(time.unwrap_or(Timestamp::MAX))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(9));
        PRINTER.print_timestamp(&self.0, jiff::fmt::StdFmtWrite(f)).map_err(|_| fmt::Error)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = CompactString::deserialize(deserializer)?;
        text.parse().map(Self).map_err(de::Error::custom)
    }
}

/// Reads an RFC 3339 time, and none of the other spellings of ISO 8601.
pub(super) fn parse_rfc3339(text: &str) -> Option<Timestamp> {
    let shape: String =
        text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c.to_ascii_uppercase() }).collect();
    let rest = shape.strip_prefix("0000-00-00T00:00:00")?;
    let zone = rest.strip_prefix(".0").map_or(rest, |rest| rest.trim_start_matches('0'));
    let (time, offset) = text.split_at_checked(text.len().checked_sub(zone.len())?)?;
    if !matches!(zone, "Z" | "+00:00" | "-00:00") || offset.get(1..3) > Some("23") {
        return None;
    }
    // The library reads nine fraction digits at most.
    let text = [time.get(..29).unwrap_or(time), offset].concat();
    // The last days of the year 9999, a customary "never", are beyond the library's range.
    let never = text.starts_with("9999-12-3").then_some(Timestamp::MAX);
    text.parse().ok().or(never)
}
