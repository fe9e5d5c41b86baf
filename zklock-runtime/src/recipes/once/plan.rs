//! Decides which number a call is for, and whether that number is still due.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::access::{MarkAccess, MarkReading};
use super::period::{MAX_CLOCK_LEAD, Period, Periods};
use crate::call::Hold;
use crate::error::{ErrorKind, LockError};
use crate::names::mark::{self, MarkText};
use crate::recipes::inspect::unreadable;

/// When a [`Once`](crate::Once) records its run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mark {
    /// When the body has succeeded. After an error, a panic, a loss or a crash, the next caller runs it again.
    #[default]
    After,
    /// Before the body starts. It never runs twice, so a run that fails is not made up.
    Before,
}

/// Where a call's number comes from, as the caller has given it.
#[derive(Clone, Debug)]
pub(crate) enum Numbering {
    Number(i64),
    Period {
        length: Duration,
        zone: Option<Arc<str>>,
    },
    Schedule {
        expression: Arc<str>,
        zone: Option<Arc<str>>,
    },
    /// The options cannot give a number, for this reason.
    Invalid(&'static str),
}

/// The number that one call wants to run.
pub(super) enum Plan {
    Number(i64),
    Period {
        periods: Periods,
        /// The period in which the call has started.
        present: Period,
        /// The next period, if the call has started just before it.
        imminent: Option<Period>,
    },
}

/// A mark that is to be raised once the body is done.
pub(crate) struct PendingMark {
    access: MarkAccess,
    reading: MarkReading,
    number: i64,
}

impl Plan {
    /// The error says what is wrong with the call's options, or with the machine's clock.
    pub(super) fn new(numbering: &Numbering, now: SystemTime) -> Result<Self, String> {
        let now = mark::unix_milliseconds(now);
        let periods = match numbering {
            Numbering::Number(number) => return Ok(Self::Number(*number)),
            Numbering::Invalid(problem) => return Err(problem.to_string()),
            Numbering::Period { length, zone } => Periods::of_length(*length, zone.as_deref(), now)?,
            Numbering::Schedule { expression, zone } => Periods::of_schedule(expression, zone.as_deref())?,
        };
        Ok(Self::Period { present: periods.at(now)?, imminent: periods.imminent(now), periods })
    }

    /// Succeeds if the body is to run under the mutex of `hold`. Gives the number of the run, and its mark unless that
    /// has been raised already.
    pub(crate) async fn admit(self, hold: Arc<Hold>, mark: Mark) -> Result<(i64, Option<PendingMark>), LockError> {
        let mut access = MarkAccess::new(hold)?;
        let reading = access.read().await?;
        let found = reading.data.as_deref().map(MarkText::parse).transpose();
        let found = found.map_err(|problem| unreadable(access.mark_node(), problem))?;
        let DueNumber { number, wait } = self.due(found.as_ref(), reading.server_time, SystemTime::now())?;
        if !wait.is_zero() {
            access.client().engine.clock.sleep(wait).await;
        }
        access.reserve_room(&reading).await?;
        // A number is not used up for a body that can no longer begin.
        if let Some(error) = access.reason_not_held() {
            return Err(error);
        }
        let pending_mark = PendingMark { access, reading, number };
        match mark {
            Mark::After => Ok((number, Some(pending_mark))),
            Mark::Before => pending_mark.raise().await.map(|()| (number, None)),
        }
    }

    /// Compares the plan with the path's `mark`. `server_time` is in Unix milliseconds, and `now` is this machine's time.
    fn due(&self, mark: Option<&MarkText>, server_time: i64, now: SystemTime) -> Result<DueNumber, LockError> {
        let number = match self {
            Self::Number(number) => *number,
            Self::Period { present, .. } => check_clock(present, server_time).map(|()| present.number)?,
        };
        let now = mark::unix_milliseconds(now);
        let at_once = DueNumber { number, wait: Duration::ZERO };
        let Some(mark) = mark else { return Ok(at_once) };
        let (highest_number, done) = match self {
            Self::Number(_) => (number, mark.number),
            Self::Period { periods, imminent, .. } => (
                imminent.map_or(number, |next| next.number),
                periods.done_up_to(mark.number, mark::unix_milliseconds(mark.at)),
            ),
        };
        check_units(highest_number, mark.number, server_time)?;
        match self {
            _ if number > done => Ok(at_once),
            // The call's timer has fired early, and the call was meant for the next period.
            Self::Period { imminent: Some(next), .. } if next.number > done => {
                check_clock(next, server_time)?;
                Ok(DueNumber { number: next.number, wait: next.time_until_start(now) })
            }
            Self::Period { periods, .. }
                if !periods.could_have_marked(done, now.min(mark::unix_milliseconds(mark.at))) =>
            {
                Err(mark_of_another_job(number, mark, periods.last_up_to(done)))
            }
            _ => Err(already_done(number, mark)),
        }
    }
}

/// A number that has not run, and how long its run has to wait for its period.
#[derive(Debug, PartialEq, Eq)]
struct DueNumber {
    number: i64,
    wait: Duration,
}

/// Refuses a period that is far in the server's future, because its mark would block the replicas whose clocks are right.
fn check_clock(period: &Period, server_time: i64) -> Result<(), LockError> {
    if period.start.saturating_sub(server_time) <= MAX_CLOCK_LEAD {
        return Ok(());
    }
    let [start, now] = [period.start, server_time].map(mark::server_time).map(humantime::format_rfc3339_seconds);
    let message = format!(
        "by this machine's clock the period has started at {start}, but ZooKeeper's time is only {now}; \
         correct the clock that is wrong"
    );
    Err(LockError::new(ErrorKind::Config, message))
}

fn already_done(run: i64, mark: &MarkText) -> LockError {
    let MarkText { number, identity, .. } = mark;
    let at = humantime::format_rfc3339_seconds(mark.at);
    let message = format!("run {run} is done already: \"{identity}\" set the mark to {number} at {at}");
    LockError::new(ErrorKind::AlreadyDone, message)
}

/// `last_blocked` is the last period whose number is not above the mark.
fn mark_of_another_job(run: i64, mark: &MarkText, last_blocked: Option<Period>) -> LockError {
    let MarkText { number, identity, .. } = mark;
    let at = humantime::format_rfc3339_seconds(mark.at);
    let resumption =
        humantime::format_rfc3339_seconds(mark::server_time(last_blocked.map_or(i64::MAX, |last| last.end)));
    let message = format!(
        "run {run} cannot start: \"{identity}\" set the mark to {number} at {at}, which is no number of this job's period \
         or schedule; if you have just changed that, the job resumes at {resumption}, or at once after `zklock mark PATH \
         --remove`; if the mark is another job's, two jobs need two paths"
    );
    LockError::new(ErrorKind::Config, message)
}

impl PendingMark {
    pub(super) async fn raise(self) -> Result<(), LockError> {
        self.access.write(self.number, &self.reading).await
    }
}

/// Each unit of Unix time, and how many of it make a second.
const UNITS: [(&str, i64); 4] =
    [("seconds", 1), ("milliseconds", 1000), ("microseconds", 1_000_000), ("nanoseconds", 1_000_000_000)];

/// A number reads as a Unix time from September 2001, in seconds, until a year from now.
const EARLIEST_TIME: i64 = 1_000_000_000;
const YEAR: i64 = 366 * 86_400;

/// Refuses a `number` that plainly cannot be compared with the `mark`, such as Unix seconds against milliseconds.
///
/// Comparing them would skip a job for good, or repeat a run and block the replicas that use the smaller unit.
fn check_units(number: i64, mark: i64, now: i64) -> Result<(), LockError> {
    let [numbers_unit, marks_unit] = [number, mark].map(|value| unit_of_time(value, now));
    let differ = match (numbers_unit, marks_unit) {
        (Some(_), Some(_)) | (None, None) => numbers_unit != marks_unit,
        // Only one is a time. A higher number still runs, as when a path moves from versions to times.
        _ => mark / 10 > number,
    };
    if !differ {
        return Ok(());
    }
    let describe = |value: i64, unit: Option<&str>| match unit {
        Some(unit) => format!("{value}, a time in Unix {unit}"),
        None => format!("{value}, which is no Unix time"),
    };
    let message = format!(
        "the call's number is {}, but the mark is {}; give the number in the mark's unit, or change the mark with \
         `zklock mark PATH --set N` or `--remove`",
        describe(number, numbers_unit),
        describe(mark, marks_unit),
    );
    Err(LockError::new(ErrorKind::Config, message))
}

fn unit_of_time(value: i64, now: i64) -> Option<&'static str> {
    let plausible_seconds = EARLIEST_TIME..now / 1000 + YEAR;
    UNITS.into_iter().find(|(_, per_second)| plausible_seconds.contains(&(value / per_second))).map(|(unit, _)| unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;
    const DAY: i64 = 24 * HOUR;
    const SECONDS: i64 = 1_767_225_600;
    const NOW: i64 = SECONDS * 1000;

    fn plan(length: i64, zone: &str, now: i64) -> Plan {
        let numbering = Numbering::Period { length: Duration::from_millis(length as u64), zone: Some(zone.into()) };
        Plan::new(&numbering, mark::server_time(now)).unwrap()
    }

    #[test]
    fn a_period_may_start_at_most_a_minute_after_the_servers_time() {
        // The number of Tokyo's day is nine hours after its start, and that of Honolulu's day ten hours before it.
        let date = 20_000 * DAY;
        for (length, zone, start) in
            [(1000, "UTC", date), (DAY, "Asia/Tokyo", date - 9 * HOUR), (DAY, "Pacific/Honolulu", date + 10 * HOUR)]
        {
            let due = |server_time| plan(length, zone, start).due(None, server_time, mark::server_time(start));
            assert!(due(start - 60_000).is_ok_and(|due| due.number == date) && due(i64::MAX).is_ok(), "{zone}");
            assert_eq!(due(start - 60_001).unwrap_err().kind(), ErrorKind::Config, "{zone}");
        }
    }

    #[test]
    fn an_early_call_waits_for_the_next_period_but_never_for_over_a_second() {
        let mark = MarkText { number: 0, at: SystemTime::UNIX_EPOCH, token: 0, identity: String::new() };
        // In the last case, the machine's clock has been set back since the call started.
        for (now, wait) in [(HOUR - 400, 400), (HOUR + 5000, 0), (0, 1000)] {
            let due = plan(HOUR, "UTC", HOUR - 500).due(Some(&mark), HOUR, mark::server_time(now));
            assert_eq!(due.unwrap(), DueNumber { number: HOUR, wait: Duration::from_millis(wait) });
        }
    }

    #[test]
    fn times_in_two_units_are_refused_in_either_direction() {
        for (numbers_unit, numbers_scale) in UNITS {
            for (marks_unit, marks_scale) in UNITS {
                match check_units((SECONDS - 86_400) * numbers_scale, SECONDS * marks_scale, NOW) {
                    Ok(()) => assert_eq!(numbers_unit, marks_unit),
                    Err(error) => {
                        assert_ne!(numbers_unit, marks_unit);
                        let named = [numbers_unit, marks_unit, "zklock mark"];
                        assert!(named.iter().all(|word| error.to_string().contains(word)), "{error}");
                    }
                }
            }
        }
    }

    #[test]
    fn a_number_that_would_never_reach_the_mark_is_refused_if_one_of_them_is_a_time() {
        for (number, mark) in [(12, NOW), (20_260_102, NOW), (20_454, SECONDS), (NOW, 20_260_101_120_000)] {
            assert!(check_units(number, mark, NOW).is_err(), "{number} {mark}");
        }
    }

    #[test]
    fn versions_counters_and_far_times_in_one_unit_are_compared_as_they_are() {
        let far_times = [(NOW, NOW * 2), (NOW / 2, NOW), (NOW * 2, NOW)];
        let others = [(1, 5000), (i64::MIN, i64::MAX), (i64::MAX, i64::MIN), (NOW, 12), (NOW, -1), (1, 2_026_010_112)];
        for (number, mark) in far_times.into_iter().chain(others) {
            assert!(check_units(number, mark, NOW).is_ok(), "{number} {mark}");
        }
    }
}
