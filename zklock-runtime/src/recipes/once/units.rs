//! Notices that a call counts in another unit than its path's mark, such as Unix seconds against milliseconds.
//!
//! Comparing such numbers would skip a job for good, or repeat a run and block the replicas that use the smaller unit.

use crate::error::{ErrorKind, LockError};

/// Each unit of Unix time, and how many of it make a second.
const UNITS: [(&str, i64); 4] =
    [("seconds", 1), ("milliseconds", 1000), ("microseconds", 1_000_000), ("nanoseconds", 1_000_000_000)];

/// A number reads as a Unix time from September 2001, in seconds, until a year from now.
const EARLIEST_TIME: i64 = 1_000_000_000;
const YEAR: i64 = 366 * 86_400;

/// Refuses a `number` that plainly cannot be compared with the `mark`. `now` is in Unix milliseconds.
pub(super) fn check(number: i64, mark: i64, now: i64) -> Result<(), LockError> {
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

    const SECONDS: i64 = 1_767_225_600;
    const NOW: i64 = SECONDS * 1000;

    #[test]
    fn times_in_two_units_are_refused_in_either_direction() {
        for (numbers_unit, numbers_scale) in UNITS {
            for (marks_unit, marks_scale) in UNITS {
                match check((SECONDS - 86_400) * numbers_scale, SECONDS * marks_scale, NOW) {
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
            assert!(check(number, mark, NOW).is_err(), "{number} {mark}");
        }
    }

    #[test]
    fn versions_counters_and_far_times_in_one_unit_are_compared_as_they_are() {
        let far_times = [(NOW, NOW * 2), (NOW / 2, NOW), (NOW * 2, NOW)];
        let others = [(1, 5000), (i64::MIN, i64::MAX), (i64::MAX, i64::MIN), (NOW, 12), (NOW, -1), (1, 2_026_010_112)];
        for (number, mark) in far_times.into_iter().chain(others) {
            assert!(check(number, mark, NOW).is_ok(), "{number} {mark}");
        }
    }
}
