//! Bodies that run once for each number, and their marks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::FutureExt;
use futures_util::future::join_all;
use zklock_runtime::{ErrorKind, Lock, Mark, OnLost, Once, current};
use zklock_tests::{UNTIL_ANSWERED, enqueue, kind};

use crate::store::{Running, Store};

on_both_stores!(
    only_a_higher_number_runs,
    of_many_callers_one_runs_and_the_others_wait_for_it,
    a_run_that_fails_panics_or_is_dropped_is_still_due,
    a_run_that_loses_its_lock_is_still_due,
    a_run_that_is_marked_before_is_never_repeated,
    a_period_is_numbered_by_its_start,
    a_body_that_outlives_its_caller_raises_the_mark,
    a_caller_that_goes_during_the_write_does_not_stop_it,
    blocking_and_confirmed_calls_raise_the_mark,
    a_holder_can_run_once_inside_its_lock_but_not_inside_a_run,
    what_has_no_single_mutex_or_no_number_is_refused,
    a_run_that_ends_during_a_shutdown_is_marked,
    marks_are_listed_lowered_and_removed,
    a_guard_marks_its_run_only_when_it_is_completed,
);

const DONE: Result<Option<i64>, ErrorKind> = Err(ErrorKind::AlreadyDone);

/// Gives the number that the body saw.
async fn attempt(once: Once) -> Result<Option<i64>, ErrorKind> {
    let body = async { Ok::<_, ()>(current().unwrap().run_number()) };
    once.run(body).await.map(Result::unwrap).map_err(|error| error.kind())
}

async fn only_a_higher_number_runs(store: &Store) {
    assert_eq!(attempt(store.ours().once(i64::MIN)).await, Ok(Some(i64::MIN)));
    assert_eq!(attempt(store.ours().once(5_u8)).await, Ok(Some(5)));
    assert_eq!(attempt(store.theirs().once(4)).await, DONE);
    let error = store.theirs().once(5).run(async {}).await.unwrap_err();
    assert_eq!((error.kind(), error.path(), error.body_started()), (ErrorKind::AlreadyDone, &*store.path, false));
    assert!(error.to_string().contains("\"the code under test\" set the mark to 5"), "{error}");
    assert_eq!(attempt(store.theirs().once(6_usize)).await, Ok(Some(6)));
    assert_eq!(attempt(store.client.lock(store.below("other")).once(1)).await, Ok(Some(1)));
    assert_eq!(store.ours().run(async { current().unwrap().run_number() }).await.unwrap(), None);
}

async fn of_many_callers_one_runs_and_the_others_wait_for_it(store: &Store) {
    for (number, order) in [(1, std::convert::identity as fn(Lock) -> Lock), (2, Lock::batched)] {
        let finished = Arc::new(AtomicUsize::new(0));
        let calls = [store.ours(), store.theirs()].into_iter().cycle().take(20).map(|lock| {
            let finished = finished.clone();
            tokio::spawn(async move {
                let body = async {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                    finished.fetch_add(1, Ordering::SeqCst);
                };
                let outcome = order(lock).once(number).run(body).await;
                assert_eq!(finished.load(Ordering::SeqCst), 1);
                outcome.err().map(|error| error.kind())
            })
        });
        let errors: Vec<_> = join_all(calls).await.into_iter().filter_map(Result::unwrap).collect();
        assert_eq!(errors, [ErrorKind::AlreadyDone; 19]);
    }
}

async fn a_run_that_fails_panics_or_is_dropped_is_still_due(store: &Store) {
    let once = store.ours().once(1);
    assert_eq!(once.run(async { Err::<(), _>("no") }).await.unwrap(), Err("no"));
    assert!(tokio::spawn(once.run(async { assert!(current().is_none()) })).await.unwrap_err().is_panic());
    let dropped = Running::wrapped_in(|body| once.run(body)).await;
    dropped.task.abort();
    assert_eq!(attempt(store.theirs().once(1)).await, Ok(Some(1)));
}

async fn a_run_that_loses_its_lock_is_still_due(store: &Store) {
    let running = Running::wrapped_in(|body| store.ours().once(1).run(body)).await;
    store.lose(&store.path).await;
    assert_eq!(running.stopped().await.kind(), ErrorKind::Lost);

    // Here only the check in the mark's transaction stands in the way.
    let running = Running::wrapped_in(|body| store.ours().on_lost(OnLost::Finish).once(1).run(body)).await;
    store.lose(&store.path).await;
    let error = running.finish().await.unwrap_err();
    assert_eq!((error.kind(), error.body_started()), (ErrorKind::Lost, true));
    assert_eq!(attempt(store.theirs().once(1)).await, Ok(Some(1)));
}

async fn a_run_that_is_marked_before_is_never_repeated(store: &Store) {
    let before = |number: i64| store.ours().once(number).mark(Mark::Before);
    assert_eq!(before(1).run(async { Err::<(), _>("no") }).await.unwrap(), Err("no"));
    assert_eq!(attempt(before(1)).await, DONE);
    let running = Running::wrapped_in(|body| before(2).run(body)).await;
    store.lose(&store.path).await;
    assert_eq!(running.stopped().await.kind(), ErrorKind::Lost);
    assert_eq!(attempt(store.theirs().once(2)).await, DONE);
}

async fn a_period_is_numbered_by_its_start(store: &Store) {
    const DAY: i64 = 86_400_000;
    let today = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64 / DAY * DAY;
    let earliest = today();
    let number = attempt(store.ours().once_per(Duration::from_millis(DAY as u64))).await.unwrap().unwrap();
    assert!(number == earliest || number == today(), "{number}");
    assert_eq!(attempt(store.theirs().once(number)).await, DONE);

    // One handle serves period after period.
    let often = store.client.lock(store.below("often")).once_per(Duration::from_millis(10));
    let first = attempt(often.clone()).await.unwrap();
    tokio::time::sleep(Duration::from_millis(10)).await;
    assert!(attempt(often).await.unwrap() > first);
}

async fn a_body_that_outlives_its_caller_raises_the_mark(store: &Store) {
    let mut running = Running::wrapped_in(|body| store.ours().once(1).run_to_completion(body)).await;
    running.task.abort();
    assert!((&mut running.task).await.unwrap_err().is_cancelled());
    let next = enqueue(attempt(store.theirs().once(1))).await;
    assert!(!running.is_destroyed());
    drop(running);
    assert_eq!(next.await.unwrap(), DONE);
}

async fn a_caller_that_goes_during_the_write_does_not_stop_it(store: &Store) {
    for number in 1..=5 {
        let (ended, has_ended) = tokio::sync::oneshot::channel();
        tokio::select! {
            _ = store.ours().once(number).run(async { ended.send(()).unwrap() }) => {}
            _ = has_ended => {}
        }
        assert_eq!(attempt(store.ours().once(number)).await, DONE);
    }
}

async fn blocking_and_confirmed_calls_raise_the_mark(store: &Store) {
    let once = store.ours().once(1);
    let twice = tokio::task::spawn_blocking(move || [(); 2].map(|()| once.run_blocking(|| ())));
    let [first, second] = twice.await.unwrap();
    assert_eq!((first.is_ok(), kind(second)), (true, ErrorKind::AlreadyDone));

    store.ours().once(2).run_confirmed(async {}).await.unwrap();
    assert_eq!(attempt(store.theirs().timeout(Duration::ZERO).once(2)).await, DONE);
}

async fn a_holder_can_run_once_inside_its_lock_but_not_inside_a_run(store: &Store) {
    let guard = store.ours().acquire().await.unwrap();
    let siblings = join_all([(); 2].map(|()| guard.scope(attempt(store.ours().once(1))))).await;
    assert_eq!(siblings.into_iter().map(Result::unwrap).collect::<Vec<_>>(), [Ok(Some(1)), DONE]);
    drop(guard);

    let outer = store.ours().once(2).run(async {
        let number = || async { current().unwrap().run_number() };
        assert_eq!(store.ours().run(number()).await.unwrap(), Some(2));
        assert_eq!(store.client.lock(store.below("plain")).run(number()).await.unwrap(), None);
        assert_eq!(attempt(store.client.lock(store.below("step")).once(9)).await, Ok(Some(9)));
        assert_eq!(kind(store.ours().set_mark(Some(9)).await), ErrorKind::WouldDeadlock);
        let error = store.ours().once(3).run(async {}).await.unwrap_err();
        assert_eq!((error.kind(), error.body_started()), (ErrorKind::WouldDeadlock, false));
    });
    outer.boxed().await.unwrap();
}

async fn what_has_no_single_mutex_or_no_number_is_refused(store: &Store) {
    let list = store.client.lock_all([store.below("a"), store.below("b")]);
    for lock in [store.ours().read(), store.ours().write(), store.ours().permits(1), list] {
        assert_eq!(kind(lock.set_mark(None).await), ErrorKind::Config);
        assert_eq!(attempt(lock.once(1)).await, Err(ErrorKind::Config));
    }
    for once in [store.ours().once(u64::MAX), store.ours().once_per(Duration::ZERO)] {
        assert_eq!(attempt(once).await, Err(ErrorKind::Config));
    }
    assert_eq!(attempt(store.client.lock("/zklock.marks/a").once(1)).await, Err(ErrorKind::InvalidPath));
    assert!(store.client.marks_under(&store.path).await.unwrap().is_empty());
}

async fn a_run_that_ends_during_a_shutdown_is_marked(store: &Store) {
    let [leaving, staying] = [(); 2].map(|()| store.private_client(""));
    let running = Running::wrapped_in(|body| leaving.lock(&store.path).once(1).run(body)).await;
    let shutdown = enqueue(async move { leaving.shutdown(zklock_tests::PATIENCE).await }).await;
    running.finish().await.unwrap();
    shutdown.await.unwrap().unwrap();
    assert_eq!(attempt(staying.lock(&store.path).once(1)).await, DONE);
}

async fn marks_are_listed_lowered_and_removed(store: &Store) {
    let (start, paths) = (SystemTime::now(), [store.path.clone(), store.below("a%2Fb"), store.below("a/b")]);
    for (number, path) in paths.iter().chain([&format!("{}-beside", store.path)]).enumerate() {
        store.client.lock(path).once(number).run(async {}).await.unwrap();
    }
    let marks = store.rival.marks_under(&store.path).await.unwrap();
    assert_eq!(marks.len(), 3);
    for (number, mark) in marks.into_iter().map(Result::unwrap).enumerate() {
        assert_eq!((&mark.path, mark.number, &*mark.identity), (&paths[number], number as i64, "the code under test"));
        assert!(start - Duration::from_secs(1) < mark.at && mark.at < SystemTime::now() + Duration::from_secs(1));
    }
    assert!(store.rival.locks_under("/").await.unwrap().iter().all(|lock| !lock.path.contains("zklock.marks")));

    let running = Running::wrapped_in(|body| store.ours().once(7).run(body)).await;
    assert_eq!(kind(store.theirs().timeout(UNTIL_ANSWERED).set_mark(None).await), ErrorKind::Timeout);
    running.finish().await.unwrap();
    store.theirs().identity("operator").set_mark(Some(5)).await.unwrap();
    assert_eq!(store.client.marks_under(&store.path).await.unwrap().remove(0).unwrap().identity, "operator");
    assert_eq!([attempt(store.ours().once(5)).await, attempt(store.ours().once(6)).await], [DONE, Ok(Some(6))]);
    for _there_and_not in 0..2 {
        store.theirs().set_mark(None).await.unwrap();
    }
    assert_eq!(attempt(store.ours().once(-1)).await, Ok(Some(-1)));
}

async fn a_guard_marks_its_run_only_when_it_is_completed(store: &Store) {
    let once = store.ours().once(1);
    drop(once.acquire().await.unwrap());
    once.acquire().await.unwrap().release().await;

    let lost = once.acquire().await.unwrap();
    store.lose(&store.path).await;
    lost.lost().await;
    assert_eq!(kind(lost.complete().await), ErrorKind::Lost);

    let run = once.acquire().await.unwrap();
    assert_eq!(run.run_number(), Some(1));
    run.complete().await.unwrap();
    assert_eq!(kind(store.theirs().timeout(Duration::ZERO).once(1).acquire().await), ErrorKind::AlreadyDone);

    drop(store.ours().once(2).mark(Mark::Before).acquire().await.unwrap());
    assert_eq!(attempt(store.theirs().once(2)).await, DONE);
}
