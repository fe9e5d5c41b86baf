//! Divides time into the periods of `once_per` or `schedule`, and gives each period its number.
//!
//! A period of whole days, months or years follows the calendar of a time zone. Its number is its first *date* at 00:00
//! UTC, in Unix milliseconds, so machines in different zones agree on the number of a date. A period of any other length
//! is a fixed span of time, and a schedule's period lasts from one firing to the next. The number of those is their start.
//! Lengths count from the start of 1970, and weeks from the Monday before it.
//!
//! Every time in this file is in Unix milliseconds, and every error says what the caller has to mend.

use std::time::Duration;

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp};

use super::timetable::Timetable;

/// The durations that stand for a calendar month and a calendar year. They are what `"1month"` and `"1year"` parse to.
pub(super) const MONTH: Duration = Duration::from_secs(2_630_016);
pub(super) const YEAR: Duration = Duration::from_secs(31_557_600);

const DAY: i64 = 86_400_000;
const FIRST_DATE: Date = date(1970, 1, 1);
/// The first date was a Thursday. Weeks started on that day up to release 0.2.
const MONDAY_TO_THURSDAY: i64 = 3;

/// How far a period may start after the server's time.
pub(super) const MAX_CLOCK_LEAD: i64 = 60_000;

/// A timer counts as early if it fires at most this long before a period, and at most a hundredth of the period.
const MAX_EARLINESS: i64 = 1000;

/// The sequence of all periods of one job.
#[derive(Clone, Debug)]
pub(super) enum Periods {
    Fixed { length: i64 },
    Calendar { step: CalendarStep, zone: TimeZone, average_length: i64 },
    Scheduled(Box<Timetable>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CalendarStep {
    Days(i64),
    Months(i64),
}

/// One period. It includes its `start`, and not its `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Period {
    pub(super) number: i64,
    pub(super) start: i64,
    pub(super) end: i64,
}

impl Periods {
    /// Without a `zone`, calendar periods follow the machine's.
    pub(super) fn of_length(duration: Duration, zone: Option<&str>, now: i64) -> Result<Self, String> {
        if duration.is_zero() || !duration.subsec_nanos().is_multiple_of(1_000_000) {
            return Err("`once_per` must be a whole number of milliseconds, and at least one".into());
        }
        let (length, zone) = (milliseconds(duration), zone.map(named_zone).transpose()?);
        if let Some(step) = CalendarStep::of(length) {
            return Ok(Self::Calendar { step, zone: zone.map_or_else(machine_zone, Ok)?, average_length: length });
        }
        if zone.is_some_and(|zone| offsets_in_coming_year(&zone, now).any(|offset| offset % length != 0)) {
            return Err(format!(
                "periods of {} count from midnight UTC, so they do not follow the clocks of this `zone`; give the local \
                 times as a `schedule`, such as \"0 9,18 * * *\", or remove `zone`",
                humantime::format_duration(duration)
            ));
        }
        Ok(Self::Fixed { length })
    }

    pub(super) fn of_schedule(expression: &str, zone: Option<&str>) -> Result<Self, String> {
        let zone = zone.ok_or(
            "a `schedule` needs a `zone`, such as \"Europe/Berlin\" or \"UTC\", so that all replicas agree on its times",
        )?;
        Ok(Self::Scheduled(Box::new(Timetable::new(expression, named_zone(zone)?)?)))
    }

    /// The period that includes `time`.
    pub(super) fn at(&self, time: i64) -> Result<Period, String> {
        let period = match self {
            _ if time < 0 => None,
            Self::Fixed { length } => {
                let start = time - time % length;
                Some(Period { number: start, start, end: start.saturating_add(*length) })
            }
            Self::Calendar { step, zone, .. } => date_at(time, zone).and_then(|today| step.period_of(today, zone)),
            Self::Scheduled(timetable) => {
                timetable.firings_around(time).map(|[start, end]| Period { number: start, start, end })
            }
        };
        period.ok_or_else(|| "this machine's clock is before 1970, or thousands of years ahead; set it".into())
    }

    /// The period with the highest number that is at most `number`.
    pub(super) fn last_up_to(&self, number: i64) -> Option<Period> {
        match self {
            Self::Calendar { step, zone, .. } => step.period_of(date_at(number, &TimeZone::UTC)?, zone),
            _ => self.at(number).ok(),
        }
    }

    /// The period for which a call at `time` was meant, if its timer fired early. `None` if the next period is too far off.
    pub(super) fn imminent(&self, time: i64) -> Option<Period> {
        let Period { start, end, .. } = self.at(time).ok()?;
        if end - time > MAX_EARLINESS.min(end.saturating_sub(start) / 100) {
            return None;
        }
        self.at(end).ok()
    }

    /// The number up to which the periods are done, according to a mark with this `number` that was set at `set_at`.
    ///
    /// That is the mark's number, except in two kinds of mark that earlier releases have stored. One for a Thursday counts
    /// for the week in which that lies. One for months or years of average length counts for the month of its run,
    /// although such a period can start in the month before.
    pub(super) fn done_up_to(&self, number: i64, set_at: i64) -> i64 {
        let Self::Calendar { step, average_length, .. } = self else { return number };
        let is_old_number = number > 0 && number % average_length == 0;
        match step {
            CalendarStep::Days(_) if step.is_weeks() && is_old_number => number - MONDAY_TO_THURSDAY * DAY,
            CalendarStep::Months(_) if is_old_number && !is_first_of_month(number) => match self.at(set_at) {
                Ok(period) if set_at - set_at % average_length == number => period.number,
                _ => number,
            },
            _ => number,
        }
    }

    /// Whether a mark with this `number`, which is known to have been there at `seen_at`, could be one of these periods'.
    pub(super) fn could_have_marked(&self, number: i64, seen_at: i64) -> bool {
        // East of Greenwich a day's number lies hours after its start. No other kind of period is marked so far ahead.
        let is_date_of_calendar = number % DAY == 0 && number.saturating_sub(seen_at) > MAX_CLOCK_LEAD;
        let is_own_number = self.last_up_to(number).is_some_and(|period| period.number == number);
        is_own_number && (matches!(self, Self::Calendar { .. }) || !is_date_of_calendar)
    }
}

impl Period {
    pub(super) fn includes(&self, time: i64) -> bool {
        (self.start..self.end).contains(&time)
    }

    /// How long a call that has started just before this period still has to wait at `now`.
    pub(super) fn time_until_start(&self, now: i64) -> Duration {
        // The upper bound matters if the machine's clock has been set back since the call started.
        Duration::from_millis(self.start.saturating_sub(now).clamp(0, MAX_EARLINESS).unsigned_abs())
    }
}

impl CalendarStep {
    /// The calendar step that a `length` in milliseconds stands for, if any.
    fn of(length: i64) -> Option<Self> {
        let [month, year] = [MONTH, YEAR].map(milliseconds);
        if length % year % month == 0 {
            Some(Self::Months(length / year * 12 + length % year / month))
        } else if length % month == 0 {
            Some(Self::Months(length / month))
        } else {
            (length % DAY == 0).then_some(Self::Days(length / DAY))
        }
    }

    fn is_weeks(self) -> bool {
        matches!(self, Self::Days(days) if days % 7 == 0)
    }

    fn period_of(self, date: Date, zone: &TimeZone) -> Option<Period> {
        let (elapsed, step) = match self {
            Self::Days(step) => (date.duration_since(FIRST_DATE).as_hours() / 24, step),
            Self::Months(step) => ((i64::from(date.year()) - 1970) * 12 + i64::from(date.month()) - 1, step),
        };
        let head_start = if self.is_weeks() { MONDAY_TO_THURSDAY } else { 0 };
        let before_period = elapsed - (elapsed + head_start).rem_euclid(step);
        let first_date = self.date_after(before_period)?;
        let next_first_date = self.date_after(before_period + step);
        Some(Period {
            number: start_of(first_date, &TimeZone::UTC)?,
            start: start_of(first_date, zone)?,
            end: next_first_date.and_then(|date| start_of(date, zone)).unwrap_or(i64::MAX),
        })
    }

    /// The date that is `count` days or months after the first of 1970. `None` beyond the year 9999.
    fn date_after(self, count: i64) -> Option<Date> {
        let span = match self {
            Self::Days(_) => Span::new().try_days(count),
            Self::Months(_) => Span::new().try_months(count),
        };
        FIRST_DATE.checked_add(span.ok()?).ok()
    }
}

/// The first instant of `date`. Where a change of the clocks skips midnight, that is the instant of the change.
fn start_of(date: Date, zone: &TimeZone) -> Option<i64> {
    zone.to_timestamp(date.into()).ok().map(Timestamp::as_millisecond)
}

fn date_at(time: i64, zone: &TimeZone) -> Option<Date> {
    Timestamp::from_millisecond(time).ok().map(|time| zone.to_datetime(time).date())
}

fn is_first_of_month(number: i64) -> bool {
    number % DAY == 0 && date_at(number, &TimeZone::UTC).is_some_and(|date| date.day() == 1)
}

fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

const ZONE_REMEDY: &str =
    "write a name such as \"Europe/Berlin\" or \"UTC\", and install tzdata if the machine has no zone data";

fn named_zone(name: &str) -> Result<TimeZone, String> {
    // A machine without zone data knows no name at all, and UTC has to work there too.
    if ["UTC", "Etc/UTC"].iter().any(|utc| utc.eq_ignore_ascii_case(name)) {
        return Ok(TimeZone::UTC);
    }
    let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| format!("this machine does not know the time zone \"{name}\"; {ZONE_REMEDY}"))
}

/// The zone in `TZ`, or else the one that the machine is set to. A machine that is set to none works as UTC.
pub(super) fn machine_zone() -> Result<TimeZone, String> {
    TimeZone::try_system().or_else(|_| {
        let Some(variable) = std::env::var_os("TZ") else { return Ok(TimeZone::UTC) };
        named_zone(variable.to_string_lossy().trim_start_matches(':')).map_err(|_| {
            format!("the variable `TZ` is {variable:?}, which this machine cannot read as a time zone; {ZONE_REMEDY}")
        })
    })
}

/// The offsets from UTC, in milliseconds, that `zone` has in the year from `now`.
fn offsets_in_coming_year(zone: &TimeZone, now: i64) -> impl Iterator<Item = i64> {
    const LEAP_YEAR: SignedDuration = SignedDuration::from_hours(366 * 24);
    let now = Timestamp::from_millisecond(now).unwrap_or_default();
    let changes = zone.following(now).take_while(move |change| now.duration_until(change.timestamp()) < LEAP_YEAR);
    let offsets = changes.map(|change| change.offset()).chain([zone.to_offset(now)]);
    offsets.map(|offset| i64::from(offset.seconds()) * 1000)
}

#[cfg(test)]
mod tests;
