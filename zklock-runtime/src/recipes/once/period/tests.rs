use jiff::ToSpan;

use super::*;

const HOUR: i64 = 3_600_000;
/// The start of 2026.
const NOW: i64 = 1_767_225_600_000;

fn periods(length: &str, zone: &str) -> Periods {
    Periods::of_length(humantime::parse_duration(length).unwrap(), Some(zone), NOW).unwrap()
}

fn length_of(text: &str) -> i64 {
    milliseconds(humantime::parse_duration(text).unwrap())
}

fn time(text: &str) -> i64 {
    text.parse::<Timestamp>().unwrap().as_millisecond()
}

fn number_of(date: Date) -> i64 {
    start_of(date, &TimeZone::UTC).unwrap()
}

fn dates(first: Date, last: Date) -> impl Iterator<Item = Date> {
    first.series(1.day()).take_while(move |date| *date <= last)
}

/// When a cron in `zone` fires on `date`. If the clocks skip that time, it fires after the change.
fn cron(date: Date, (hour, minute): (i8, i8), zone: &str) -> i64 {
    date.at(hour, minute, 0, 0).in_tz(zone).unwrap().timestamp().as_millisecond()
}

#[test]
fn a_daily_cron_gets_the_number_of_its_date_on_every_day_of_the_year() {
    // Santiago, Havana and Beirut change their clocks at midnight, and Lord Howe by half an hour.
    let east = ["Europe/London", "Europe/Berlin", "Asia/Beirut", "Asia/Kolkata", "Australia/Lord_Howe"];
    let west = ["Atlantic/Azores", "America/Santiago", "America/Havana", "America/New_York", "America/Los_Angeles"];
    for zone in east.into_iter().chain(west).chain(["Pacific/Kiritimati", "Pacific/Pago_Pago", "UTC"]) {
        let days = periods("1d", zone);
        for date in dates(date(2024, 1, 1), date(2024, 12, 31)) {
            for at in [(0, 0), (0, 30), (2, 30), (16, 30), (19, 30), (23, 59)] {
                let time = cron(date, at, zone);
                let period = days.at(time).unwrap();
                assert_eq!(period.number, number_of(date), "{zone} {date} {at:?}");
                assert!((period.start..period.end).contains(&time), "{zone} {date} {at:?}");
            }
        }
    }
}

#[test]
fn the_day_of_a_clock_change_is_one_period_of_23_or_25_hours() {
    for (zone, start, hours) in [
        ("Europe/Berlin", "2026-03-29T00:00+01", 23),
        ("Europe/Berlin", "2026-10-25T00:00+02", 25),
        ("Australia/Sydney", "2026-10-04T00:00+10", 23),
        ("Australia/Sydney", "2026-04-05T00:00+11", 25),
        ("America/New_York", "2026-03-08T00:00-05", 23),
        ("America/New_York", "2026-11-01T00:00-04", 25),
        // The first of these days has no midnight, and the second has two.
        ("America/Havana", "2024-03-10T01:00-04", 23),
        ("America/Havana", "2024-11-03T00:00-04", 25),
    ] {
        let (days, start) = (periods("24h", zone), time(start));
        let day = days.at(start).unwrap();
        assert_eq!((day.start, day.end), (start, start + hours * HOUR), "{zone}");
        assert!((0..hours).all(|hour| days.at(start + hour * HOUR).unwrap() == day), "{zone}");
        assert_eq!(days.at(day.end).unwrap().number, day.number + DAY, "{zone}");
    }
}

#[test]
fn a_date_that_a_zone_skips_has_no_period() {
    let next = periods("1d", "Pacific/Apia").imminent(time("2011-12-29T23:59:59.5-10")).unwrap();
    assert_eq!(next.number, number_of(date(2011, 12, 31)));
}

#[test]
fn months_quarters_and_years_start_on_their_first_date() {
    for zone in ["UTC", "Pacific/Auckland", "America/Los_Angeles"] {
        let [months, quarters, years, twelve_months] =
            ["1month", "3months", "1year", "12months"].map(|length| periods(length, zone));
        // 2028 is a leap year, and 2100 is not.
        for day in dates(date(2027, 1, 1), date(2029, 1, 1)).chain(dates(date(2100, 2, 27), date(2100, 3, 1))) {
            for time in [(0, 0), (23, 59)].map(|at| cron(day, at, zone)) {
                let number = |periods: &Periods| periods.at(time).unwrap().number;
                let quarter = date(day.year(), (day.month() - 1) / 3 * 3 + 1, 1);
                assert_eq!(number(&months), number_of(day.first_of_month()), "{zone} {day}");
                assert_eq!(number(&quarters), number_of(quarter), "{zone} {day}");
                assert_eq!([number(&years), number(&twelve_months)], [number_of(day.first_of_year()); 2]);
            }
        }
    }
}

#[test]
fn the_units_of_a_duration_decide_which_calendar_step_it_is() {
    use CalendarStep::{Days, Months};
    let step = |length| CalendarStep::of(length_of(length));
    assert_eq!(["30d", "365d", "2w", "48h"].map(step), [Days(30), Days(365), Days(14), Days(2)].map(Some));
    assert_eq!(["18months", "1y 6months", "4y", "25months"].map(step), [18, 18, 48, 25].map(Months).map(Some));
    assert_eq!(["12h", "36h", "1d 1ms", "1month 1d"].map(step), [None; 4]);
}

/// Stored marks have these numbers, so they can never change.
#[test]
fn on_utc_all_but_weeks_months_and_years_are_multiples_of_their_length() {
    let mut rng = fastrand::Rng::with_seed(1);
    for text in ["1ms", "7s", "1h", "36h", "1d", "2d", "30d", "365d"] {
        let (periods, length) = (periods(text, "UTC"), length_of(text));
        for time in [0, length - 1, length].into_iter().chain([(); 200].map(|()| rng.i64(0..1 << 42))) {
            let start = time - time % length;
            assert_eq!(periods.at(time).unwrap(), Period { number: start, start, end: start + length });
        }
    }
}

#[test]
fn weeks_start_on_monday_and_a_mark_for_a_thursday_counts_for_the_week_in_which_it_lies() {
    for (text, zone) in [("1w", "UTC"), ("7d", "Pacific/Auckland"), ("2w", "America/Los_Angeles")] {
        let (weeks, length) = (periods(text, zone), length_of(text));
        for day in dates(date(2026, 1, 1), date(2026, 12, 31)) {
            let week = weeks.at(cron(day, (0, 0), zone)).unwrap();
            let first_date = date_at(week.number, &TimeZone::UTC).unwrap();
            assert_eq!(first_date.weekday(), jiff::civil::Weekday::Monday);
            assert_eq!(week.start, cron(first_date, (0, 0), zone));
            assert!((week.number..week.number + length).contains(&number_of(day)), "{text} {day}");

            let thursday = number_of(day) - number_of(day) % length;
            assert_eq!(weeks.done_up_to(thursday, number_of(day)), thursday - 3 * DAY);
            assert!(weeks.could_have_marked(thursday - 3 * DAY, number_of(day)));
        }
    }
}

#[test]
fn a_mark_is_a_jobs_own_only_if_the_job_could_have_set_it() {
    let nightly = Periods::of_schedule("0 22 * * *", Some("Europe/Berlin")).unwrap();
    let [hours, days, months] = ["1h", "1d", "1month"].map(|length| periods(length, "Australia/Sydney"));
    for (periods, number, seen_at, is_own) in [
        (&days, "2026-01-05T00:00Z", "2026-01-04T13:05Z", true),
        (&days, "2026-01-05T02:55Z", "2026-01-05T02:55Z", false),
        (&months, "2026-01-05T00:00Z", "2026-01-05T00:00Z", false),
        (&hours, "2026-01-05T00:00Z", "2026-01-04T23:59Z", true),
        (&hours, "2026-01-05T00:00Z", "2026-01-04T13:05Z", false),
        // Somebody has raised the mark by hand, to skip some runs.
        (&hours, "2026-01-05T06:00Z", "2026-01-04T13:05Z", true),
        (&nightly, "2026-01-05T21:00Z", "2026-01-05T21:00Z", true),
        (&nightly, "2026-01-05T22:00Z", "2026-01-05T22:00Z", false),
    ] {
        assert_eq!(periods.could_have_marked(time(number), time(seen_at)), is_own, "{number} at {seen_at}");
    }
    for periods in [nightly, hours, days, months] {
        assert!(!periods.could_have_marked(i64::MAX, NOW) && !periods.could_have_marked(i64::MIN, NOW));
    }
}

#[test]
fn a_zone_is_refused_if_a_period_would_ignore_it_in_any_season() {
    let is_taken =
        |(length, zone)| Periods::of_length(humantime::parse_duration(length).unwrap(), Some(zone), NOW).is_ok();
    let ignored = [("12h", "Asia/Singapore"), ("1h", "Asia/Kolkata"), ("2h", "Europe/London"), ("36h", "Asia/Tokyo")];
    let harmless = [("8h", "Asia/Singapore"), ("30m", "Asia/Kolkata"), ("1h", "Europe/London"), ("36h", "UTC")];
    assert_eq!([ignored.map(is_taken), harmless.map(is_taken)], [[false; 4], [true; 4]]);
}

#[test]
fn the_repeated_hour_is_a_period_of_its_own() {
    let hours = periods("1h", "Europe/Berlin");
    let [summer, winter] = ["2026-10-25T02:30+02", "2026-10-25T02:30+01"].map(|at| hours.at(time(at)).unwrap().number);
    assert_eq!(winter - summer, HOUR);
}

#[test]
fn the_next_period_is_imminent_in_the_last_second_or_the_last_hundredth() {
    let midnight = time("2026-04-01T00:00+02");
    for (length, earliness) in [("1month", 1000), ("1d", 1000), ("1h", 1000), ("1m", 600), ("1s", 10)] {
        let periods = periods(length, "Europe/Berlin");
        let next = Some(periods.at(midnight).unwrap());
        let imminent = [earliness + 1, earliness, 1, 0].map(|before| periods.imminent(midnight - before));
        assert_eq!(imminent, [None, next, next, None], "{length}");
    }
}

#[test]
fn a_stored_mark_for_an_average_month_counts_for_the_month_of_its_run() {
    let months = periods("1month", "UTC");
    for day in dates(date(2025, 1, 1), date(2030, 12, 31)) {
        let run = cron(day, (6, 0), "UTC");
        let done = months.done_up_to(run - run % length_of("1month"), run);
        let month = months.at(run).unwrap();
        assert!((month.number..month.end).contains(&done), "{day}");
    }
    // Any other mark counts only for its own number, however late it was set.
    let [july, august] = ["2026-07-01T00:00Z", "2026-08-01T00:10Z"].map(time);
    assert_eq!([july, july - 1, 0].map(|number| months.done_up_to(number, august)), [july, july - 1, 0]);
    // Every fourth calendar year starts together with an average year.
    let year = time("2026-01-01T00:00Z");
    assert_eq!(periods("1y", "UTC").done_up_to(year, time("2027-01-01T00:10Z")), year);
}

#[test]
fn extreme_lengths_and_clocks_give_a_period_or_an_error() {
    for length in [Duration::from_secs(u64::MAX), 1000 * YEAR, 1_000_000 * YEAR, Duration::from_secs(86_400 << 30)] {
        let zone = if CalendarStep::of(milliseconds(length)).is_some() { "Asia/Tokyo" } else { "UTC" };
        let periods = Periods::of_length(length, Some(zone), NOW).unwrap();
        assert_eq!((periods.at(time("2026-01-01T00:00Z")).unwrap().number, periods.imminent(1 << 40)), (0, None));
    }
    for length in [Duration::ZERO, Duration::from_micros(1500)] {
        assert!(Periods::of_length(length, None, NOW).is_err());
    }
    assert!(periods("1d", "UTC").at(-1).is_err() && periods("1d", "UTC").at(i64::MAX).is_err());
}

#[test]
fn an_unknown_zone_is_named_whatever_the_length() {
    for (length, zone) in [(YEAR, "Europe/Berln"), (Duration::from_secs(1), "CEST"), (MONTH, ""), (MONTH, "../UTC")] {
        let error = Periods::of_length(length, Some(zone), NOW).unwrap_err();
        assert!(error.contains(&format!("\"{zone}\"")), "{error}");
    }
    assert!(Periods::of_length(MONTH, Some("europe/berlin"), NOW).is_ok());
}
