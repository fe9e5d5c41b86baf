//! Finds the time zone of a period or a schedule. A zone that has been named is never replaced by a guess.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const REMEDY: &str =
    "write a name such as \"Europe/Berlin\" or \"UTC\", and install tzdata if the machine has no zone data";

pub(super) fn named(name: &str) -> Result<TimeZone, String> {
    // A machine without zone data knows no name at all, and UTC has to work there too.
    if ["UTC", "Etc/UTC"].iter().any(|utc| utc.eq_ignore_ascii_case(name)) {
        return Ok(TimeZone::UTC);
    }
    let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| format!("this machine does not know the time zone \"{name}\"; {REMEDY}"))
}

/// The zone in `TZ`, or else the one that the machine is set to. A machine that is set to none works as UTC.
pub(super) fn of_machine() -> Result<TimeZone, String> {
    TimeZone::try_system().or_else(|_| {
        let Some(variable) = std::env::var_os("TZ") else { return Ok(TimeZone::UTC) };
        named(variable.to_string_lossy().trim_start_matches(':')).map_err(|_| {
            format!("the variable `TZ` is {variable:?}, which this machine cannot read as a time zone; {REMEDY}")
        })
    })
}

/// The offsets from UTC, in milliseconds, that `zone` has in the year from `now`.
pub(super) fn offsets_in_coming_year(zone: &TimeZone, now: i64) -> impl Iterator<Item = i64> {
    const YEAR: SignedDuration = SignedDuration::from_hours(366 * 24);
    let now = Timestamp::from_millisecond(now).unwrap_or_default();
    let changes = zone.following(now).take_while(move |change| now.duration_until(change.timestamp()) < YEAR);
    let offsets = changes.map(|change| change.offset()).chain([zone.to_offset(now)]);
    offsets.map(|offset| i64::from(offset.seconds()) * 1000)
}
