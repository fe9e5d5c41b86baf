//! `shield` runs a request whole or not at all.

use std::time::Duration;

use futures_util::future::join;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use zklock_runtime::{ErrorKind, LockError, current, distributed_lock, shield};
use zklock_tests::{BRIEFLY, eventually, kind};

use crate::store::{OnDrop, Running, Store};

on_both_stores!(
    a_body_that_borrows_finishes_and_so_does_the_rest,
    a_hang_up_during_the_first_call_leaves_the_second_to_run,
    a_hang_up_between_two_calls_leaves_the_second_to_wait,
    a_waiting_guard_and_a_body_that_wants_its_path_both_end,
    a_slow_consumer_of_a_stream_of_calls_sees_them_all_finish,
    the_rest_of_a_request_keeps_the_locks_around_its_shield,
    a_shutdown_waits_for_a_request_between_its_calls,
    a_shutdown_spares_a_waiter_whose_request_has_begun_since,
    before_its_first_lock_the_future_is_dropped_at_once,
    a_loss_and_an_overrun_still_stop_a_body,
    a_shutdown_waits_for_the_body,
);

/// A test that waited this out would time out.
const ENDLESS: Duration = Duration::from_secs(90);

async fn hang_up<T>(request: &mut JoinHandle<T>) {
    request.abort();
    assert!(request.await.is_err_and(|error| error.is_cancelled()));
}

struct Service {
    path: String,
}

impl Service {
    #[distributed_lock(path = "<self.path..>", lock_delay = ENDLESS)]
    async fn work(&self, name: &str, body: impl Future<Output = ()>) -> Result<String, LockError> {
        body.await;
        Ok(format!("{name} held: {}", current().unwrap().is_held()))
    }
}

async fn a_body_that_borrows_finishes_and_so_does_the_rest(store: &Store) {
    let (service, (answer, answered)) = (Service { path: store.path.clone() }, oneshot::channel());
    let (rest, has_rest_run) = oneshot::channel();
    let mut running = Running::wrapped_in(|body| {
        shield(async move {
            answer.send(service.work(&String::from("commit"), body).await?).unwrap();
            tokio::task::yield_now().await;
            rest.send(()).unwrap();
            Ok(())
        })
    })
    .await;
    hang_up(&mut running.task).await;
    assert_eq!(kind(store.theirs().try_acquire().await), ErrorKind::Timeout);
    assert!(!running.is_destroyed());

    drop(running);
    assert_eq!(answered.await.unwrap(), "commit held: true");
    assert!(has_rest_run.await.is_ok());
    assert!(store.theirs().acquire().await.is_ok(), "a body that has finished has no lock delay");
}

async fn before_its_first_lock_the_future_is_dropped_at_once(store: &Store) {
    assert_eq!(shield(store.ours().run(async { 7 })).await.unwrap(), 7);

    let _busy = store.theirs().acquire().await.unwrap();
    let (dropped, is_dropped) = std::sync::mpsc::channel();
    let local = OnDrop(move || dropped.send(()).unwrap());
    let mut waiting = Box::pin(shield(store.ours().run(async move { drop(local) })));
    assert!(waiting.as_mut().now_or_never().is_none());
    store.wait_for_participants(&store.path, 2).await;
    drop(waiting);
    assert!(is_dropped.try_recv().is_ok());
    store.wait_for_participants(&store.path, 1).await;
}

async fn a_loss_and_an_overrun_still_stop_a_body(store: &Store) {
    let lock = store.ours().lock_delay(Duration::ZERO);
    for (lock, is_lost) in [(lock.clone(), true), (lock.hold_at_most(Duration::from_secs(2)), false)] {
        let mut running = Running::wrapped_in(|body| shield(lock.run(body))).await;
        hang_up(&mut running.task).await;
        if is_lost {
            store.lose(&store.path).await;
        }
        eventually("the body to be dropped", || async { running.is_destroyed() }).await;
    }
}

async fn a_shutdown_waits_for_the_body(store: &Store) {
    let client = store.private_client("");
    let mut running = Running::wrapped_in(|body| shield(client.lock(&store.path).run(body))).await;
    hang_up(&mut running.task).await;
    assert_eq!(kind(client.shutdown(BRIEFLY).await), ErrorKind::Timeout);
    assert!(running.lock.is_held());
    drop(running);
    client.shutdown(Duration::from_secs(30)).await.unwrap();
}

async fn a_hang_up_during_the_first_call_leaves_the_second_to_run(store: &Store) {
    let [charge, reserve] = ["card", "goods"].map(|name| store.client.lock(store.below(name)));
    let (reserved, is_reserved) = oneshot::channel();
    let mut running = Running::wrapped_in(|body| {
        shield(async move {
            charge.run(body).await?;
            reserve.run(async { reserved.send(()).unwrap() }).await
        })
    })
    .await;
    hang_up(&mut running.task).await;
    drop(running);
    assert!(is_reserved.await.is_ok());
}

/// The first lock is taken in a shield further in, which has ended by the time of the hang-up.
async fn a_hang_up_between_two_calls_leaves_the_second_to_wait(store: &Store) {
    let (charge, reserve) = (store.client.lock(store.below("card")), store.ours());
    let (busy, (reserved, is_reserved)) = (store.theirs().acquire().await.unwrap(), oneshot::channel());
    let mut request = tokio::spawn(shield(async move {
        charge.run_to_completion(async {}).await?;
        reserve.run(async { reserved.send(()).unwrap() }).await
    }));
    store.wait_for_participants(&store.path, 2).await;
    hang_up(&mut request).await;
    drop(busy);
    assert!(is_reserved.await.is_ok());
}

async fn a_waiting_guard_and_a_body_that_wants_its_path_both_end(store: &Store) {
    let (x, y) = (store.ours(), store.client.lock(store.below("y")));
    let (busy, (ended, have_ended)) = (store.theirs().acquire().await.unwrap(), oneshot::channel());
    let mut running = Running::wrapped_in(|body| {
        shield(async move {
            let guarded = async { x.acquire().await?.scope(async {}).await };
            let (guarded, nested) = join(guarded, y.run(body.then(|()| x.run(async {})))).await;
            ended.send(guarded.and(nested.flatten())).unwrap();
            Ok(())
        })
    })
    .await;
    store.wait_for_participants(&store.path, 2).await;
    hang_up(&mut running.task).await;
    drop((running, busy));
    have_ended.await.unwrap().unwrap();
}

async fn a_slow_consumer_of_a_stream_of_calls_sees_them_all_finish(store: &Store) {
    let [first, second, third] = ["1", "2", "3"].map(|name| store.client.lock(store.below(name)));
    let ((started, has_started), (go, may_go)) = (oneshot::channel(), oneshot::channel::<()>());
    let (counted, count) = oneshot::channel();
    let mut running = Running::wrapped_in(|body| {
        let slow = async { drop((started.send(()), may_go.await)) };
        let calls = [first.run(body).boxed(), second.run(slow).boxed(), third.run(async {}).boxed()];
        shield(async move {
            let (mut outcomes, mut go, mut finished) = (stream::iter(calls).buffer_unordered(2), Some(go), 0);
            while let Some(outcome) = outcomes.next().await {
                finished += usize::from(outcome.is_ok());
                // No body is polled while the consumer is at work.
                if finished == 2 {
                    tokio::time::sleep(Duration::from_millis(2500)).await;
                    drop(go.take());
                }
            }
            counted.send(finished).unwrap();
            Ok(())
        })
    })
    .await;
    has_started.await.unwrap();
    hang_up(&mut running.task).await;
    drop(running);
    assert_eq!(count.await, Ok(3));
}

async fn the_rest_of_a_request_keeps_the_locks_around_its_shield(store: &Store) {
    let (outer, inner) = (store.ours().lock_delay(Duration::ZERO), store.client.lock(store.below("inner")));
    let mut running = Running::wrapped_in(|rest| outer.run(shield(inner.run(async {}).then(|_| rest)))).await;
    hang_up(&mut running.task).await;
    assert_eq!(kind(store.theirs().try_acquire().await), ErrorKind::Timeout);
    assert!(!running.is_destroyed());
    store.lose(&store.path).await;
    eventually("the rest to be dropped", || async { running.is_destroyed() }).await;
}

async fn a_shutdown_waits_for_a_request_between_its_calls(store: &Store) {
    let client = store.private_client("");
    let (lock, (between, is_between)) = (client.lock(&store.path), oneshot::channel());
    let ((go, may_go), (ran, has_run)) = (oneshot::channel::<()>(), oneshot::channel());
    let mut request = tokio::spawn(shield(async move {
        between.send(lock.run_confirmed(async {}).await).unwrap();
        let _ = may_go.await;
        ran.send(lock.run_to_completion(async {}).await).unwrap();
    }));
    is_between.await.unwrap().unwrap();
    hang_up(&mut request).await;
    assert_eq!(kind(client.shutdown(BRIEFLY).await), ErrorKind::Timeout);
    assert_eq!(kind(shield(client.lock(&store.path).run(async {})).await), ErrorKind::Shutdown);
    drop(go);
    has_run.await.unwrap().unwrap();
    client.shutdown(Duration::from_secs(30)).await.unwrap();
}

async fn a_shutdown_spares_a_waiter_whose_request_has_begun_since(store: &Store) {
    let (client, other) = (store.private_client(""), store.private_client(""));
    let busy = other.lock(&store.path).acquire().await.unwrap();
    let (waiter, free) = (client.lock(&store.path), client.lock(store.below("free")));
    let running = Running::wrapped_in(|body| {
        shield(join(waiter.run(async {}), free.run(body)).map(|(waiter, free)| waiter.and(free)))
    })
    .await;
    assert_eq!(kind(client.shutdown(BRIEFLY).await), ErrorKind::Timeout);
    drop(busy);
    running.finish().await.unwrap();
    client.shutdown(Duration::from_secs(30)).await.unwrap();
}
