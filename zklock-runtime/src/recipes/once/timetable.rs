//! The times at which a schedule fires in its time zone. They are in Unix milliseconds, and are whole seconds.
//!
//! When the clocks change, the rules are those of cron(8). A job whose minute or hour starts with `*` fires whenever the
//! wall clock matches. A job at fixed times fires when the wall clock first reaches or passes each of them: so just after
//! a missing hour, and only in the first of a repeated one.
//!
//! For fixed times croner is asked only about wall clocks. Given the zone, it would drop a run whose missing hour ends at
//! midnight, as in Greenland.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use zklock_cron::Expression;

const SECOND: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Debug)]
pub(super) struct Timetable {
    expression: Expression,
    zone: TimeZone,
}

impl Timetable {
    pub(super) fn new(expression: &str, zone: TimeZone) -> Result<Self, String> {
        Ok(Self { expression: zklock_cron::parse(expression)?, zone })
    }

    /// The latest firing at or before `time`, and the first one after it. `None` if `time` is out of range.
    pub(super) fn firings_around(&self, time: i64) -> Option<[i64; 2]> {
        let (cron, time) = (&self.expression.cron, Timestamp::from_second(time / 1000).ok()?);
        let firings = if self.expression.is_at_fixed_times {
            let reached = self.highest_wall_clock(time)?;
            let latest = cron.find_previous_occurrence(&reached, true).ok()?;
            let next = cron.find_next_occurrence(&reached, false).ok()?;
            [self.first_reaching(latest)?, self.first_reaching(next)?]
        } else {
            let time = time.to_zoned_datetime(self.zone.clone());
            let latest = cron.find_previous_occurrence(&time, true).ok()?;
            let next = cron.find_next_occurrence(&time, false).ok()?;
            [latest.timestamp(), next.timestamp()]
        };
        Some(firings.map(Timestamp::as_millisecond))
    }

    /// The most that the wall clock has shown up to `time`. In a repeated hour, that is more than it shows at `time`.
    fn highest_wall_clock(&self, time: Timestamp) -> Option<DateTime> {
        let shown = self.zone.to_datetime(time);
        let Some(last_change) = self.zone.preceding(time.checked_add(SECOND).ok()?).next() else { return Some(shown) };
        Some(shown.max(self.zone.to_datetime(last_change.timestamp().checked_sub(SECOND).ok()?)))
    }

    /// The first instant at which the wall clock shows `wanted`, or jumps over it.
    fn first_reaching(&self, wanted: DateTime) -> Option<Timestamp> {
        let earliest = self.zone.to_ambiguous_timestamp(wanted).earlier().ok()?;
        if self.zone.to_datetime(earliest) == wanted {
            return Some(earliest);
        }
        self.zone.following(earliest).next().map(|change| change.timestamp())
    }
}

#[cfg(test)]
mod tests;
