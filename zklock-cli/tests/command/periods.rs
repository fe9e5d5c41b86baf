//! `--once-per`, `--schedule` and `--zone` on chosen dates: changes of the clocks, month ends, early timers, and stored marks.

use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use zklock_tests::{Server, Worker, command_with_skewed_clock, store_marks};

use crate::site::{Site, finish};

/// `time` is in UTC, such as `2026-03-28 00:30`.
fn parse(time: &str) -> SystemTime {
    humantime::parse_rfc3339_weak(&format!("{time}:00")).unwrap()
}

fn unix_milliseconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// The run number of a period that starts on this date.
fn number(date: &str) -> Option<i64> {
    Some(unix_milliseconds(parse(&format!("{date} 00:00"))))
}

/// `zklock run OPTIONS` on a machine in `zone`, whose clock shows this UTC `time`. The job prints its number.
fn job_at(site: &Site, zone: &str, time: &str, options: &str) -> Command {
    with_clock(site.zklock(&format!("run {options} -- printenv ZKLOCK_RUN_NUMBER")), zone, time)
}

fn with_clock(mut command: Command, zone: &str, time: &str) -> Command {
    let skew = unix_milliseconds(parse(time)) - unix_milliseconds(SystemTime::now());
    let skewed = command_with_skewed_clock("", skew);
    command.envs(skewed.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("TZ", zone);
    command
}

/// The number for which the job ran, or `None` if that was done already.
async fn run(mut job: Command) -> Option<i64> {
    let outcome = finish(Worker::spawn(&mut job)).await;
    assert!(matches!(outcome.code, Some(0 | 73)), "{outcome:?}");
    outcome.stdout.parse().ok()
}

#[tokio::test]
async fn a_daily_cron_runs_on_each_date_when_the_clocks_change() {
    let site = Site::new().await;
    // Each run is a time in UTC, and the local date at that time.
    let london_at_00_30 = [
        ("2026-03-28 00:30", "2026-03-28"),
        ("2026-03-29 00:30", "2026-03-29"),
        ("2026-03-29 23:30", "2026-03-30"),
        ("2026-03-30 23:30", "2026-03-31"),
    ];
    let sydney_at_10_30 = [
        ("2025-04-04 23:30", "2025-04-05"),
        ("2025-04-06 00:30", "2025-04-06"),
        ("2025-10-04 00:30", "2025-10-04"),
        ("2025-10-04 23:30", "2025-10-05"),
    ];
    let new_york_at_19_30 = [
        ("2025-03-09 00:30", "2025-03-08"),
        ("2025-03-09 23:30", "2025-03-09"),
        ("2025-11-01 23:30", "2025-11-01"),
        ("2025-11-03 00:30", "2025-11-02"),
    ];
    for (zone, runs) in [
        ("Europe/London", london_at_00_30),
        ("Australia/Sydney", sydney_at_10_30),
        ("America/New_York", new_york_at_19_30),
    ] {
        for (time, date) in runs {
            assert_eq!(run(job_at(&site, zone, time, &format!("/{zone} --once-per 1d"))).await, number(date), "{zone}");
        }
    }
}

/// A Kubernetes CronJob fires in both passes of the hour that the end of summer time repeats.
#[tokio::test]
async fn a_timer_that_fires_twice_in_the_repeated_hour_runs_the_day_once() {
    let site = Site::new().await;
    let at = |time| run(job_at(&site, "UTC", time, "/a --once-per 1d --zone Europe/London"));
    assert_eq!(at("2025-10-25 23:00").await, number("2025-10-26"));
    assert_eq!([at("2025-10-26 00:30").await, at("2025-10-26 01:30").await, at("2025-10-26 23:59").await], [None; 3]);
    assert_eq!(at("2025-10-27 00:01").await, number("2025-10-27"));
}

#[tokio::test]
async fn a_fleet_in_mixed_zones_runs_each_date_once() {
    let site = Site::new().await;
    // Each machine's cron fires at 00:30 of its own time.
    for (zone, time, date) in [
        ("Asia/Tokyo", "2025-06-09 15:30", Some("2025-06-10")),
        ("Europe/Berlin", "2025-06-09 22:30", None),
        ("America/Los_Angeles", "2025-06-10 07:30", None),
        ("Europe/Berlin", "2025-06-10 22:30", Some("2025-06-11")),
        ("UTC", "2025-06-11 00:30", None),
        ("America/Los_Angeles", "2025-06-12 07:30", Some("2025-06-12")),
    ] {
        assert_eq!(run(job_at(&site, zone, time, "/a --once-per 1d")).await, date.and_then(number), "{zone} {time}");
    }
}

#[tokio::test]
async fn a_monthly_job_runs_once_in_each_calendar_month() {
    let site = Site::new().await;
    for (time, month) in [
        ("2024-01-31 22:59", Some("2024-01-01")),
        ("2024-01-31 23:01", Some("2024-02-01")),
        ("2024-02-29 22:59", None),
        ("2024-02-29 23:01", Some("2024-03-01")),
        ("2026-02-04 03:00", Some("2026-02-01")),
        ("2026-03-04 03:00", Some("2026-03-01")),
        ("2026-07-01 03:00", Some("2026-07-01")),
        ("2026-07-04 03:00", None),
        ("2026-07-31 03:00", None),
    ] {
        let job = job_at(&site, "Europe/Berlin", time, "/a --once-per 1month");
        assert_eq!(run(job).await, month.and_then(number), "{time}");
    }
}

#[tokio::test]
async fn an_hourly_timer_that_fires_just_early_runs_the_coming_hour() {
    let site = Site::new().await;
    let hour = |hour| Some(unix_milliseconds(parse(&format!("2026-01-05 {hour}:00"))));
    for (time, ran) in [
        ("09:00:00.002", hour("09")),
        ("09:59:58.900", None),
        ("09:59:59.995", hour("10")),
        ("09:59:59.996", None),
        ("10:00:00.001", None),
        // The hour from 11:00 has not run, so this call is late for it, and not early for the next.
        ("11:59:59.995", hour("11")),
    ] {
        let mut job = job_at(&site, "UTC", "2026-01-05 00:00", "/a --once-per 1h --timeout 0s");
        // A time without an offset stops the clock.
        job.env("FAKETIME", format!("2026-01-05 {time}"));
        assert_eq!(run(job).await, ran, "{time}");
    }
}

#[tokio::test]
async fn a_tz_that_cannot_be_read_is_refused_where_it_would_count() {
    let site = Site::new().await;
    for zone in ["\"Europe/London\"", ":/no/zone/data", "Nowhere/Land"] {
        let mut daily = job_at(&site, zone, "2026-03-29 23:30", "/a --once-per 1d --skip-ok");
        finish(Worker::spawn(&mut daily)).await.assert(78, "`TZ`");
        finish(Worker::spawn(site.zklock("check").env("TZ", zone))).await.assert(78, "`TZ`");
    }
    for options in ["/b --once-per 1h", "/c --once-per 1d --zone UTC"] {
        assert_eq!(run(job_at(&site, "Nowhere/Land", "2026-03-30 00:30", options)).await, number("2026-03-30"));
    }
    for (zone, day) in [("", 1), (":UTC", 2), ("UTC0", 3)] {
        let job = job_at(&site, zone, &format!("2025-06-0{day} 23:58"), "/d --once-per 1d");
        assert_eq!(run(job).await, number(&format!("2025-06-0{day}")));
    }
}

#[tokio::test]
async fn check_shows_the_machines_zone() {
    let site = Site::new().await;
    let outcome = finish(Worker::spawn(site.zklock("check").env("TZ", "Asia/Tokyo"))).await;
    assert!(outcome.code == Some(0) && outcome.stdout.contains("time zone        Asia/Tokyo"), "{outcome:?}");
}

#[tokio::test]
async fn utc_needs_no_zone_data_and_an_unknown_zone_is_named() {
    let site = Site::new().await;
    // The site's directory stands in for the machine's zone data, and has no zone.
    let without_zone_data = |time, options| {
        let mut job = job_at(&site, "UTC", time, &format!("/a --once-per 1d {options}"));
        job.env("TZDIR", site.file(""));
        job
    };
    assert_eq!(run(without_zone_data("2025-06-04 23:58", "")).await, number("2025-06-04"));
    assert_eq!(run(without_zone_data("2025-06-05 23:58", "--zone UTC")).await, number("2025-06-05"));
    finish(Worker::spawn(&mut without_zone_data("2025-06-06 23:58", "--zone Asia/Tokyo"))).await.assert(78, "tzdata");
    site.call("run /b --once-per 1d --zone Europe/Berln --skip-ok -- true").await.assert(78, "\"Europe/Berln\"");
    for options in ["--zone UTC", "--once 1 --zone UTC"] {
        site.call(&format!("run /b {options} -- true")).await.assert(64, "--zone");
    }
}

/// The numbers here are those that releases 0.1 and 0.2 stored for a run on Thursday 2 July 2026 at 06:00 UTC.
#[tokio::test]
async fn marks_of_earlier_releases_keep_their_periods_done() {
    let (site, observer) = (Site::new().await, Server::shared().await.observer().await);
    for (period, stored, last_call, next_date) in [
        ("1h", 1_782_972_000_000, "2026-07-02 06:58", "2026-07-03"),
        ("1d", 1_782_950_400_000, "2026-07-02 23:58", "2026-07-03"),
        // Their weeks started on a Thursday, which counts for the week in which it lies.
        ("1w", 1_782_950_400_000, "2026-07-05 23:58", "2026-07-06"),
        ("2w", 1_782_950_400_000, "2026-07-12 23:58", "2026-07-13"),
        ("3months", 1_782_864_000_000, "2026-09-30 23:58", "2026-10-01"),
        // This month of average length, which release 0.1 counted, started on 4 June.
        ("1month", 1_780_520_832_000, "2026-07-31 23:58", "2026-08-01"),
    ] {
        store_marks(&observer, &site.root, [format!("/{period}")], stored, parse("2026-07-02 06:00")).await;
        let options = format!("/{period} --once-per {period}");
        assert_eq!(run(job_at(&site, "UTC", last_call, &options)).await, None, "{period}");
        let next_call = format!("{next_date} 00:01");
        assert_eq!(run(job_at(&site, "UTC", &next_call, &options)).await, number(next_date), "{period}");
    }
}

#[tokio::test]
async fn a_number_in_another_unit_than_the_mark_is_an_error_that_skip_ok_does_not_hide() {
    let site = Site::new().await;
    site.call("run /a --once-per 1d -- true").await.assert(0, "");
    let in_seconds = format!("run /a --once {} --skip-ok -- echo ran", unix_milliseconds(SystemTime::now()) / 1000);
    site.call(&in_seconds).await.assert(78, "zklock mark");
    site.call("mark /a --remove").await.assert(0, "");
    assert_eq!(site.call(&in_seconds).await.stdout, "ran");
    site.call("run /a --once-per 1d --skip-ok -- true").await.assert(78, "Unix seconds");
}

#[tokio::test]
async fn a_weekly_job_that_is_made_up_on_thursday_still_runs_next_monday() {
    let site = Site::new().await;
    let at = |time| run(job_at(&site, "Europe/Berlin", time, "/a --once-per 1w"));
    assert_eq!(at("2026-06-04 09:00").await, number("2026-06-01"));
    assert_eq!([at("2026-06-07 21:58").await, at("2026-06-08 01:00").await], [None, number("2026-06-08")]);
}

#[tokio::test]
async fn another_jobs_mark_is_an_error_that_skip_ok_does_not_hide() {
    let site = Site::new().await;
    let nightly = "--schedule @daily --zone Asia/Tokyo";
    for (zone, (first, first_time), (second, second_time), resumption) in [
        ("UTC", ("--once-per 5m", "2026-06-01 02:55"), ("--once-per 1d", "2026-06-01 03:00"), "2026-06-02T00:00:00Z"),
        ("UTC", ("--once-per 1d", "2026-06-03 03:00"), ("--once-per 1w", "2026-06-03 04:00"), "2026-06-08T00:00:00Z"),
        ("UTC", ("--once-per 1h", "2026-06-01 03:00"), (nightly, "2026-06-01 04:00"), "2026-06-01T15:00:00Z"),
        // It is 00:05 in Sydney, and the number of that date lies eleven hours ahead.
        ("Australia/Sydney", ("--once-per 1d", "2026-01-04 13:05"), ("--once-per 1h", "2026-01-04 14:05"), "05T01:00"),
    ] {
        assert!(run(job_at(&site, zone, first_time, &format!("/a {first}"))).await.is_some());
        let mut job = job_at(&site, zone, second_time, &format!("/a {second} --skip-ok"));
        let outcome = finish(Worker::spawn(&mut job)).await;
        outcome.assert(78, resumption);
        outcome.assert(78, "two paths");
        site.call("mark /a --remove").await.assert(0, "");
    }
}

#[tokio::test]
async fn a_zone_that_a_period_would_ignore_is_refused() {
    let site = Site::new().await;
    site.call("run /a --once-per 12h --zone Asia/Singapore -- true").await.assert(78, "schedule");
    site.call("run /a --once-per 8h --zone Asia/Singapore -- true").await.assert(0, "");
}

#[tokio::test]
async fn a_period_in_other_words_is_told_the_right_ones() {
    let site = Site::new().await;
    for (period, remedy) in [("1M", "1month"), ("weekly", "1w"), ("@daily", "--schedule")] {
        site.call(&format!("run /a --once-per {period} -- true")).await.assert(64, remedy);
    }
}

#[tokio::test]
async fn hourly_tries_run_a_nightly_schedule_once_each_night_and_make_up_the_latest_run() {
    let site = Site::new().await;
    let at = |time| {
        let mut job = site.zklock("run /a --zone Europe/Berlin --schedule");
        job.args(["0 22 * * *", "--", "printenv", "ZKLOCK_RUN_NUMBER"]);
        run(with_clock(job, "Asia/Tokyo", time))
    };
    for (time, firing) in [
        ("2026-03-27 21:00", Some("2026-03-27 21:00")),
        ("2026-03-27 23:00", None),
        ("2026-03-28 00:00", None),
        ("2026-03-28 21:00", Some("2026-03-28 21:00")),
        // The clocks have gone forward.
        ("2026-03-29 20:00", Some("2026-03-29 20:00")),
        ("2026-04-03 08:00", Some("2026-04-02 20:00")),
        ("2026-04-03 09:00", None),
    ] {
        assert_eq!(at(time).await, firing.map(parse).map(unix_milliseconds), "{time}");
    }
    let status = site.call("status").await.stdout;
    assert!(status.contains(&format!("mark: /a is at {}", unix_milliseconds(parse("2026-04-02 20:00")))), "{status}");
}

#[tokio::test]
async fn a_schedule_needs_a_zone_and_no_other_number() {
    let site = Site::new().await;
    for (options, code, named) in [
        ("--schedule @daily", 64, "--zone"),
        ("--schedule @daily --zone UTC --once-per 1d", 64, "--once-per"),
        ("--schedule @daily --zone UTC /b", 64, "one path"),
        ("--schedule @reboot --zone UTC --skip-ok", 78, "@daily"),
    ] {
        site.call(&format!("run /a {options} -- true")).await.assert(code, named);
    }
}
