//! Converts between wire timestamps and `jiff`'s.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use prost_types::Timestamp;

pub fn to_wire(time: jiff::Timestamp) -> Timestamp {
    let (seconds, nanos) = (time.as_second(), time.subsec_nanosecond());
    Timestamp { seconds, nanos }.normalized()
}

/// `None` for a time outside the years -9999 to 9999.
pub fn from_wire(time: &Timestamp) -> Option<jiff::Timestamp> {
    jiff::Timestamp::new(time.seconds, time.nanos).ok()
}

/// Keeps every date that is computed from a duration within what certificates can hold.
const LONGEST: Duration = Duration::from_secs(3650 * 24 * 60 * 60);

/// A length of time as people write it: `90s`, `15m`, `1h 30m`, `30d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let span = text.trim().parse::<Span>().ok();
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .and_then(|duration| Duration::try_from(duration).ok())
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or_else(|| format!("{text:?} is not a time like 90s, 15m, 12h or 30d, up to 3650d"))
}
