//! Times as an operator writes them in a filter.

use humantime_serde::re::humantime::parse_duration;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::evidence::Timestamp;

/// A time without a zone is in UTC.
pub(crate) fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(parse_duration(text).ok()?).ok();
    text.parse()
        .ok()
        .or_else(in_utc)
        .or_else(ago)
        .ok_or("give a date as 2027-01-31, a time as 2027-01-31T08:00Z, or an age as 24h")
}
