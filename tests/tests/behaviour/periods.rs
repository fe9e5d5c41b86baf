//! Calendar periods, schedules, early timers, units, and the removal of marks.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::civil::Date;
use zklock_runtime::{ErrorKind, LockError, Once, current, distributed_lock};
use zklock_tests::kind;

use crate::store::Store;

on_both_stores!(
    a_day_a_month_and_a_year_are_numbered_by_their_first_date_in_the_zone,
    a_date_that_has_run_in_the_east_does_not_run_again_in_the_west,
    the_attribute_takes_calendar_periods_and_a_zone,
    a_zone_that_is_unknown_or_has_no_period_is_refused,
    a_schedule_is_numbered_by_its_latest_firing_in_the_attribute_and_on_a_lock,
    a_schedule_that_is_wrong_or_has_no_zone_is_refused,
    a_run_is_not_skipped_in_silence_for_another_jobs_mark,
    a_timer_that_fires_early_runs_the_next_period_once_it_has_begun,
    a_number_in_another_unit_than_the_mark_is_refused,
    a_mark_is_removed_only_if_it_is_old_enough,
);

const DAY: Duration = Duration::from_secs(86_400);
/// These zones are 25 hours apart, so they never have the same date.
const EAST: &str = "Pacific/Kiritimati";
const WEST: &str = "Pacific/Pago_Pago";

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

async fn run_number(once: Once) -> Result<i64, LockError> {
    once.run(async { current().unwrap().run_number().ok_or(()) }).await.map(Result::unwrap)
}

/// Asserts that `run` gets the number of `first_date(today)`. Midnight may pass during the call.
async fn assert_runs_for(zone: &str, first_date: fn(Date) -> Date, run: impl Future<Output = Result<i64, LockError>>) {
    let expected = || {
        let today = Timestamp::now().in_tz(zone).unwrap().date();
        first_date(today).in_tz("UTC").unwrap().timestamp().as_millisecond()
    };
    let (before, number, after) = (expected(), run.await.unwrap(), expected());
    assert!(number == before || number == after, "{number} is not {before} in {zone}");
}

async fn a_day_a_month_and_a_year_are_numbered_by_their_first_date_in_the_zone(store: &Store) {
    for zone in [EAST, WEST, "UTC"] {
        let once = |period: Duration| store.client.lock(store.below(&format!("{zone}/{period:?}"))).once_per(period);
        assert_runs_for(zone, |today| today, run_number(once(DAY).zone(zone))).await;
        assert_runs_for(zone, Date::first_of_month, run_number(once(Once::MONTH).zone(zone))).await;
        assert_runs_for(zone, Date::first_of_year, run_number(once(Once::YEAR).zone(zone))).await;
    }
}

async fn a_date_that_has_run_in_the_east_does_not_run_again_in_the_west(store: &Store) {
    let western_date = run_number(store.ours().once_per(DAY).zone(WEST)).await.unwrap();
    assert!(run_number(store.theirs().once_per(DAY).zone(EAST)).await.unwrap() > western_date);
    assert_eq!(kind(run_number(store.ours().once_per(DAY).zone(WEST)).await), ErrorKind::AlreadyDone);
}

async fn the_attribute_takes_calendar_periods_and_a_zone(store: &Store) {
    #[distributed_lock(path = "<root..>/monthly", once_per = "1month", zone = "Pacific/Kiritimati", bind = lock)]
    async fn monthly(root: &str) -> Result<i64, LockError> {
        Ok(lock.run_number().unwrap())
    }
    #[distributed_lock(path = "<root..>/<zone>", once_per = "1d", zone = zone, bind = lock)]
    async fn daily(root: &str, zone: String) -> Result<i64, LockError> {
        drop(zone);
        Ok(lock.run_number().unwrap())
    }

    assert_runs_for(EAST, Date::first_of_month, monthly(&store.path)).await;
    for zone in [EAST, WEST] {
        assert_runs_for(zone, |today| today, daily(&store.path, zone.into())).await;
    }
}

async fn a_zone_that_is_unknown_or_has_no_period_is_refused(store: &Store) {
    let error = run_number(store.ours().once_per(DAY).zone("Europe/Berln")).await.unwrap_err();
    assert_eq!((error.kind(), error.path(), error.body_started()), (ErrorKind::Config, &*store.path, false));
    assert!(error.to_string().contains("\"Europe/Berln\""), "{error}");
    assert_eq!(kind(run_number(store.ours().once(1).zone("UTC")).await), ErrorKind::Config);
}

async fn a_schedule_is_numbered_by_its_latest_firing_in_the_attribute_and_on_a_lock(store: &Store) {
    #[distributed_lock(path = "<path..>", schedule = "0 0 29 FEB *", zone = "Asia/Tokyo", bind = lock)]
    async fn literal(path: &str) -> Result<i64, LockError> {
        Ok(lock.run_number().unwrap())
    }
    #[distributed_lock(path = "<path..>", schedule = expression, zone = "Asia/Tokyo")]
    async fn computed(path: &str, expression: String) -> Result<(), LockError> {
        drop(expression);
        Ok(())
    }

    let number = literal(&store.path).await.unwrap();
    let firing = Timestamp::from_millisecond(number).unwrap().in_tz("Asia/Tokyo").unwrap();
    assert_eq!(firing.strftime("%m-%d %T").to_string(), "02-29 00:00:00");
    assert!((0..1461 * DAY.as_millis() as i64).contains(&(now() - number)), "{firing}");
    assert_eq!(kind(computed(&store.path, "0 0 0 29 2 *".into()).await), ErrorKind::AlreadyDone);
    assert_eq!(
        kind(run_number(store.theirs().schedule("0 0 29 2 *").zone("Asia/Tokyo")).await),
        ErrorKind::AlreadyDone
    );
}

async fn a_schedule_that_is_wrong_or_has_no_zone_is_refused(store: &Store) {
    for (once, cause) in [
        (store.ours().schedule("0 24 * * *").zone("UTC"), "the hour"),
        (store.ours().schedule("0 0 31 4 *").zone("UTC"), "never fire"),
        (store.ours().schedule("@daily").zone("Europe/Berln"), "Europe/Berln"),
        (store.ours().schedule("@daily"), "needs a `zone`"),
    ] {
        let error = run_number(once).await.unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Config, &*store.path));
        assert!(error.to_string().contains(cause), "{error}");
    }
}

async fn a_run_is_not_skipped_in_silence_for_another_jobs_mark(store: &Store) {
    store.theirs().set_mark(Some((now() + 60_000) | 1)).await.unwrap();
    for once in [store.ours().once_per(DAY), store.ours().schedule("@daily").zone("UTC")] {
        let error = run_number(once).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains("two paths"), "{error}");
    }
}

async fn a_timer_that_fires_early_runs_the_next_period_once_it_has_begun(store: &Store) {
    store.ours().set_mark(Some(0)).await.unwrap();
    // The first period of this length has the number 0, and ends in a moment. An odd length is no calendar period.
    let next_period = (now() + 700) | 1;
    let call = async |lock: zklock_runtime::Lock| {
        let body = async { Ok::<_, ()>((current().unwrap().run_number(), now() >= next_period)) };
        lock.once_per(Duration::from_millis(next_period as u64)).run(body).await.map_err(|error| error.kind())
    };
    let (ours, theirs) = tokio::join!(call(store.ours()), call(store.theirs()));
    let outcomes = [ours, theirs];
    assert!(outcomes.contains(&Ok(Ok((Some(next_period), true)))), "{outcomes:?}");
    assert!(outcomes.contains(&Err(ErrorKind::AlreadyDone)), "{outcomes:?}");
}

async fn a_number_in_another_unit_than_the_mark_is_refused(store: &Store) {
    run_number(store.ours().once_per(DAY)).await.unwrap();
    for number in [now() / 1000, now() * 1000, 12] {
        let error = run_number(store.ours().once(number)).await.unwrap_err();
        assert_eq!((error.kind(), error.body_started()), (ErrorKind::Config, false), "{error}");
        assert!(error.to_string().contains("zklock mark"), "{error}");
    }
}

async fn a_mark_is_removed_only_if_it_is_old_enough(store: &Store) {
    assert!(!store.ours().remove_mark(None).await.unwrap());
    for age in [None, Some(Duration::ZERO)] {
        run_number(store.ours().once(1)).await.unwrap();
        assert!(!store.theirs().remove_mark(Some(DAY)).await.unwrap());
        assert!(!store.theirs().remove_mark(Some(Duration::MAX)).await.unwrap());
        assert_eq!(store.rival.list_marks(&store.path).await.unwrap().paths(), [&*store.path]);
        zklock_tests::eventually("the removal", || async { store.theirs().remove_mark(age).await.unwrap() }).await;
        assert!(store.rival.list_marks(&store.path).await.unwrap().paths().is_empty());
    }
}
