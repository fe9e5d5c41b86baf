//! Checks schedules against a walk through a year, minute by minute, which shares no code with them.

use fastrand::Rng;

use super::*;

const MINUTE: i64 = 60_000;

fn time(text: &str) -> i64 {
    text.parse::<Timestamp>().unwrap().as_millisecond()
}

fn timetable(expression: &str, zone: &str) -> Timetable {
    Timetable::new(expression, TimeZone::get(zone).unwrap()).unwrap()
}

/// A field's text, and a bit for each value that it stands for.
struct Field {
    text: String,
    values: u64,
}

impl Field {
    /// Half of the values are `favourites`. With `names`, which start at `first`, some are written as words.
    fn random(rng: &mut Rng, (first, last): (u8, u8), favourites: &[u8], names: &[&str], stars_in_ten: u8) -> Self {
        let bits = |from, to, step: u8| (from..=to).step_by(step.into()).fold(0, |bits, value: u8| bits | 1 << value);
        if rng.u8(..10) < stars_in_ten {
            let step = if rng.u8(..3) == 0 { rng.u8(2..=last / 2) } else { 1 };
            let text = if step == 1 { "*".into() } else { format!("*/{step}") };
            return Self { text, values: bits(first, last, step) };
        }
        let (mut items, mut values) = (Vec::new(), 0);
        for _ in 0..rng.u8(1..=3) {
            let from = if rng.bool() { *rng.choice(favourites).unwrap() } else { rng.u8(first..=last) };
            let (to, step) = (rng.u8(from..=last), rng.u8(2..=4));
            let name = names.get(usize::from(from - first)).filter(|_| rng.bool());
            let (item, its_values) = match rng.u8(..4) {
                0 => (format!("{from}-{to}"), bits(from, to, 1)),
                1 => (format!("{from}-{to}/{step}"), bits(from, to, step)),
                _ => (name.map_or(from.to_string(), |name| name.to_string()), 1 << from),
            };
            items.push(item);
            values |= its_values;
        }
        Self { text: items.join(","), values }
    }

    fn has(&self, value: i8) -> bool {
        self.values >> value & 1 == 1
    }

    fn is_starred(&self) -> bool {
        self.text.starts_with('*')
    }
}

/// The five fields of a line in a crontab.
struct Line([Field; 5]);

impl Line {
    /// The favourite values are those at which clocks change.
    fn random(rng: &mut Rng) -> Self {
        Self([
            Field::random(rng, (0, 59), &[0, 15, 30, 59], &[], 2),
            Field::random(rng, (0, 23), &[23, 0, 1, 2, 3], &[], 2),
            Field::random(rng, (1, 31), &[1, 28, 29], &[], 7),
            Field::random(rng, (1, 12), &[3, 4, 10], &["jan", "FEB", "Mar", "APR"], 8),
            Field::random(rng, (0, 7), &[0, 6, 7], &["SUN", "mon", "TUE", "WED", "THU", "FRI", "Sat"], 5),
        ])
    }

    fn text(&self) -> String {
        self.0.each_ref().map(|field| &*field.text).join(" ")
    }

    fn matches(&self, wall: DateTime) -> bool {
        let [minute, hour, day, month, weekday] = &self.0;
        if !(minute.has(wall.minute()) && hour.has(wall.hour()) && month.has(wall.month())) {
            return false;
        }
        let is_day = day.has(wall.day());
        let from_monday = wall.weekday().to_monday_one_offset();
        let is_weekday = weekday.has(from_monday) || weekday.has(from_monday % 7);
        if day.is_starred() || weekday.is_starred() { is_day && is_weekday } else { is_day || is_weekday }
    }

    /// Does what a cron daemon does, which wakes each minute.
    fn firings(&self, year: &[Minute]) -> Vec<i64> {
        let follows_the_wall_clock = self.0[0].is_starred() || self.0[1].is_starred();
        let fires = |minute: &&Minute| match follows_the_wall_clock {
            true => self.matches(minute.wall),
            false => minute.is_new && self.matches(minute.wall) || minute.skipped.iter().any(|at| self.matches(*at)),
        };
        year.iter().filter(fires).map(|minute| minute.time).collect()
    }
}

struct Minute {
    time: i64,
    wall: DateTime,
    /// Whether the wall clock shows this for the first time.
    is_new: bool,
    /// What the wall clock has just jumped over.
    skipped: Vec<DateTime>,
}

fn walk_through_2026(zone: &str) -> Vec<Minute> {
    let (zone, start) = (TimeZone::get(zone).unwrap(), time("2026-01-01T00:00Z"));
    let wall_at = |time| zone.to_datetime(Timestamp::from_millisecond(time).unwrap());
    let (mut year, mut expected) = (Vec::new(), wall_at(start));
    for time in (0..365 * 24 * 60).map(|minutes| start + minutes * MINUTE) {
        let (wall, mut skipped) = (wall_at(time), Vec::new());
        while expected < wall {
            skipped.push(expected);
            expected += SignedDuration::from_mins(1);
        }
        year.push(Minute { time, wall, is_new: wall == expected, skipped });
        expected = expected.max(wall + SignedDuration::from_mins(1));
    }
    year
}

fn assert_agrees_with_the_walk(zone: &str, seed: u64) {
    let (year, mut rng) = (walk_through_2026(zone), Rng::with_seed(seed));
    let changes = year.windows(2).filter(|pair| pair[0].wall.duration_until(pair[1].wall).as_mins() != 1);
    let changes: Vec<_> = changes.map(|pair| pair[1].time).collect();
    assert_eq!(changes.len(), 2, "{zone}");
    let mut checked = 0;
    for line in std::iter::repeat_with(|| Line::random(&mut rng)).take(40).collect::<Vec<_>>() {
        let (text, firings) = (line.text(), line.firings(&year));
        if firings.is_empty() {
            continue;
        }
        let mut times: Vec<_> =
            (0..30).flat_map(|_| [rng.choice(&year).unwrap().time, *rng.choice(&firings).unwrap()]).collect();
        times.extend(changes.iter().flat_map(|change| (-9..=9).map(move |step| change + step * 15 * MINUTE)));
        let timetable = timetable(&text, zone);
        for time in times.into_iter().flat_map(|time| [time - 1, time, time + 1500]) {
            let fired = firings.partition_point(|firing| *firing <= time);
            if (1..firings.len()).contains(&fired) {
                let (expected, shown) = ([firings[fired - 1], firings[fired]], Timestamp::from_millisecond(time));
                assert_eq!(timetable.firings_around(time), Some(expected), "{text:?} in {zone} at {shown:?}");
                checked += 1;
            }
        }
    }
    assert!(checked > 5000, "{checked}");
}

#[test]
fn seeded_schedules_agree_with_the_walk_where_clocks_change_by_whole_hours() {
    assert_agrees_with_the_walk("Europe/Berlin", 1);
    assert_agrees_with_the_walk("Antarctica/Troll", 2);
}

#[test]
fn seeded_schedules_agree_with_the_walk_where_clocks_change_by_half_an_hour() {
    assert_agrees_with_the_walk("Australia/Lord_Howe", 3);
}

#[test]
fn seeded_schedules_agree_with_the_walk_where_clocks_change_at_midnight() {
    assert_agrees_with_the_walk("America/Santiago", 4);
    assert_agrees_with_the_walk("America/Havana", 5);
    assert_agrees_with_the_walk("America/Nuuk", 6);
}

#[test]
fn these_schedules_fire_at_these_times() {
    let berlin = "Europe/Berlin";
    for (expression, zone, firings) in [
        ("30 2 * * *", berlin, ["2026-03-28T02:30+01", "2026-03-29T03:00+02", "2026-03-30T02:30+02"]),
        ("30 2 * * *", berlin, ["2026-10-24T02:30+02", "2026-10-25T02:30+02", "2026-10-26T02:30+01"]),
        ("0 0-4/2 * * *", berlin, ["2026-10-25T00:00+02", "2026-10-25T02:00+02", "2026-10-25T04:00+01"]),
        ("*/15 * * * *", berlin, ["2026-10-25T02:45+02", "2026-10-25T02:00+01", "2026-10-25T02:15+01"]),
        ("@hourly", berlin, ["2026-10-25T02:00+02", "2026-10-25T02:00+01", "2026-10-25T03:00+01"]),
        ("30 23 * * SAT", "America/Nuuk", ["2026-03-21T23:30-02", "2026-03-29T00:00-01", "2026-04-04T23:30-01"]),
        ("*/20 * * * * *", "UTC", ["2026-01-01T00:00:40Z", "2026-01-01T00:01:00Z", "2026-01-01T00:01:20Z"]),
        ("@weekly", "UTC", ["2026-06-07T00:00Z", "2026-06-14T00:00Z", "2026-06-21T00:00Z"]),
        ("0 0 29 2 *", "UTC", ["2096-02-29T00:00Z", "2104-02-29T00:00Z", "2108-02-29T00:00Z"]),
        ("0 0 */2 * MON", "UTC", ["2026-06-01T00:00Z", "2026-06-15T00:00Z", "2026-06-29T00:00Z"]),
        ("0 0 0 L * ?", "UTC", ["2026-01-31T00:00Z", "2026-02-28T00:00Z", "2026-03-31T00:00Z"]),
        ("0 0 * * FRI#2", "UTC", ["2026-06-12T00:00Z", "2026-07-10T00:00Z", "2026-08-14T00:00Z"]),
    ] {
        let (timetable, [first, second, third]) = (timetable(expression, zone), firings.map(time));
        assert_eq!(timetable.firings_around(second - 1), Some([first, second]), "{expression}");
        assert_eq!(timetable.firings_around(second), Some([second, third]), "{expression}");
    }
}

#[test]
fn a_time_out_of_range_has_no_firings() {
    for expression in ["@daily", "@hourly"] {
        for time in [time("9999-12-30T00:00Z"), i64::MAX] {
            assert_eq!(timetable(expression, "Asia/Tokyo").firings_around(time), None);
        }
    }
}
