//! Divides time into the periods of `once_per`, and gives each period its number.
//!
//! A period of whole days, months or years follows the calendar of a time zone. Its number is its first *date* at 00:00
//! UTC, in Unix milliseconds, so machines in different zones agree on the number of a date. Any other period is a fixed
//! span of time, and its number is its start. All periods count from the start of 1970.
//!
//! Every time in this file is in Unix milliseconds, and every error says what the caller has to mend.

use std::time::Duration;

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

/// The durations that stand for a calendar month and a calendar year. They are what `"1month"` and `"1year"` parse to.
pub(crate) const MONTH: Duration = Duration::from_secs(2_630_016);
pub(crate) const YEAR: Duration = Duration::from_secs(31_557_600);

const DAY: i64 = 86_400_000;
const FIRST_DATE: Date = date(1970, 1, 1);

/// A timer counts as early if it fires at most this long before a period, and at most a hundredth of the period.
const MAX_EARLINESS: i64 = 1000;

/// The sequence of all periods of one length.
#[derive(Clone, Debug)]
pub(crate) struct Periods {
    /// The length in milliseconds. For a calendar period, it is the average length.
    length: i64,
    calendar: Option<(CalendarStep, TimeZone)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CalendarStep {
    Days(i64),
    Months(i64),
}

/// One period. It includes its `start`, and not its `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Period {
    pub(crate) number: i64,
    pub(crate) start: i64,
    pub(crate) end: i64,
}

impl Periods {
    /// Without a `zone`, calendar periods follow the machine's zone, or UTC if the machine has none.
    pub(crate) fn new(length: Duration, zone: Option<&str>) -> Result<Self, String> {
        if length.is_zero() || !length.subsec_nanos().is_multiple_of(1_000_000) {
            return Err("`once_per` must be a whole number of milliseconds, and at least one".into());
        }
        let zone = zone.map(find_zone).transpose()?;
        let length = milliseconds(length);
        let calendar = CalendarStep::of(length).map(|step| (step, zone.unwrap_or_else(TimeZone::system)));
        Ok(Self { length, calendar })
    }

    /// The period that includes `time`.
    pub(crate) fn at(&self, time: i64) -> Result<Period, String> {
        let period = match &self.calendar {
            _ if time < 0 => None,
            Some((step, zone)) => step.period_at(time, zone),
            None => {
                let start = time - time % self.length;
                Some(Period { number: start, start, end: start.saturating_add(self.length) })
            }
        };
        period.ok_or_else(|| "this machine's clock is not in 1970 to 9999; set it".into())
    }

    /// The period for which a call at `time` was meant, if its timer fired early. `None` if the next period is too far off.
    pub(crate) fn imminent(&self, time: i64) -> Option<Period> {
        let end = self.at(time).ok()?.end;
        if end - time > MAX_EARLINESS.min(self.length / 100) {
            return None;
        }
        self.at(end).ok()
    }

    /// The number up to which the periods are done, according to a mark with this `number` that was set at `set_at`.
    ///
    /// That is the mark's number, except in a mark for months or years of average length, which release 0.1 stored. Such
    /// a period can start in the month before its run, and the month of the run must not run again.
    pub(crate) fn done_up_to(&self, number: i64, set_at: i64) -> i64 {
        let Some((CalendarStep::Months(_), _)) = self.calendar else { return number };
        let is_of_average_period = number % self.length == 0 && set_at - set_at % self.length == number;
        match self.at(set_at) {
            Ok(period) if is_of_average_period && !is_first_of_month(number) => number.max(period.number),
            _ => number,
        }
    }
}

impl Period {
    /// How long a call that has started just before this period still has to wait at `now`.
    pub(crate) fn time_until_start(&self, now: i64) -> Duration {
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

    fn period_at(self, time: i64, zone: &TimeZone) -> Option<Period> {
        let today = zone.to_datetime(Timestamp::from_millisecond(time).ok()?).date();
        let (elapsed, step) = match self {
            Self::Days(step) => (today.duration_since(FIRST_DATE).as_hours() / 24, step),
            Self::Months(step) => ((i64::from(today.year()) - 1970) * 12 + i64::from(today.month()) - 1, step),
        };
        let before_period = elapsed - elapsed.rem_euclid(step);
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

fn is_first_of_month(number: i64) -> bool {
    number % DAY == 0
        && Timestamp::from_millisecond(number).is_ok_and(|time| TimeZone::UTC.to_datetime(time).day() == 1)
}

fn find_zone(name: &str) -> Result<TimeZone, String> {
    // A machine without zone data knows no name at all, and UTC has to work there too.
    if ["UTC", "Etc/UTC"].iter().any(|utc| utc.eq_ignore_ascii_case(name)) {
        return Ok(TimeZone::UTC);
    }
    TimeZone::get(name).map_err(|_| {
        format!(
            "this machine does not know the time zone \"{name}\"; write a name such as \"Europe/Berlin\" or \"UTC\", \
             and install tzdata if the machine has no zone data"
        )
    })
}

fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests;
