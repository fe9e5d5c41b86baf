//! `shield` lets the locked bodies of a dropped future finish, and nothing else.

use std::future::pending;
use std::time::Duration;

use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use zklock_runtime::{ErrorKind, LockError, current, distributed_lock, shield};
use zklock_tests::{BRIEFLY, kind};

use crate::store::{OnDrop, Running, Store};

on_both_stores!(
    a_body_that_borrows_finishes_and_the_rest_is_dropped,
    with_no_body_running_the_future_is_dropped_at_once,
    after_the_drop_only_nested_bodies_start,
    a_waiting_call_gives_way_to_the_running_body,
    a_loss_and_an_overrun_still_stop_a_body,
    a_shutdown_waits_for_the_body,
    bodies_that_a_refused_call_starves_are_cut_short,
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

async fn a_body_that_borrows_finishes_and_the_rest_is_dropped(store: &Store) {
    let (service, (answer, answered)) = (Service { path: store.path.clone() }, oneshot::channel());
    let (rest, rest_is_dropped) = oneshot::channel::<()>();
    let mut running = Running::wrapped_in(|body| {
        shield(async move {
            let _rest = rest;
            answer.send(service.work(&String::from("commit"), body).await?).unwrap();
            pending().await
        })
    })
    .await;
    hang_up(&mut running.task).await;
    assert_eq!(kind(store.theirs().try_acquire().await), ErrorKind::Timeout);
    assert!(!running.is_destroyed());

    drop(running);
    assert_eq!(answered.await.unwrap(), "commit held: true");
    assert!(rest_is_dropped.await.is_err());
    assert!(store.theirs().acquire().await.is_ok(), "a body that has finished has no lock delay");
}

async fn with_no_body_running_the_future_is_dropped_at_once(store: &Store) {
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

async fn after_the_drop_only_nested_bodies_start(store: &Store) {
    let [outer, nested, later] = ["outer", "nested", "later"].map(|name| store.client.lock(store.below(name)));
    let ((nested_ran, has_nested_run), (later_ran, has_later_run)) = (oneshot::channel(), oneshot::channel());
    let mut running = Running::wrapped_in(|body| {
        shield(async move {
            // The guard is taken before the drop, so only the start of its scope is left to be refused.
            let guard = later.acquire().await?;
            outer.run(body.then(|()| nested.run(async { nested_ran.send(()).unwrap() }))).await??;
            guard.scope(async { later_ran.send(()).unwrap() }).await
        })
    })
    .await;
    hang_up(&mut running.task).await;
    drop(running);
    assert!(has_nested_run.await.is_ok() && has_later_run.await.is_err());
}

/// The waiting call must neither start, nor keep the lock that the running body goes on to need.
async fn a_waiting_call_gives_way_to_the_running_body(store: &Store) {
    let (outer, wanted) = (store.client.lock(store.below("outer")), store.ours());
    let busy = store.theirs().acquire().await.unwrap();
    let ((waiter_ran, has_waiter_run), (finished, has_finished)) = (oneshot::channel(), oneshot::channel());
    let mut running = Running::wrapped_in(|body| {
        let waiter = wanted.run_to_completion(async { waiter_ran.send(()).unwrap() });
        let body = outer.run(body.then(move |()| wanted.run(async { finished.send(()).unwrap() })));
        shield(join(waiter, body).map(|(waiter, _)| waiter))
    })
    .await;
    hang_up(&mut running.task).await;
    assert!(has_waiter_run.await.is_err());
    // The refused call must not make the shield give up on a body that is still being polled.
    assert_eq!(
        kind(store.rival.lock(store.below("outer")).timeout(Duration::from_millis(1500)).acquire().await),
        ErrorKind::Timeout
    );
    drop((busy, running));
    assert!(has_finished.await.is_ok());
}

async fn a_loss_and_an_overrun_still_stop_a_body(store: &Store) {
    let lock = store.ours().lock_delay(Duration::ZERO);
    for (lock, is_lost) in [(lock.clone(), true), (lock.hold_at_most(Duration::from_secs(2)), false)] {
        let mut running = Running::wrapped_in(|body| shield(lock.run(body))).await;
        hang_up(&mut running.task).await;
        if is_lost {
            store.lose(&store.path).await;
        }
        zklock_tests::eventually("the body to be dropped", || async { running.is_destroyed() }).await;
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

async fn bodies_that_a_refused_call_starves_are_cut_short(store: &Store) {
    let [first, next] = ["first", "next"].map(|name| store.client.lock(store.below(name)));
    let (starved, (started, has_started)) = (store.ours().lock_delay(Duration::ZERO), oneshot::channel());
    let mut running = Running::wrapped_in(|body| {
        let endless = async { started.send(()).map(|()| pending()).unwrap().await };
        let mut calls = FuturesUnordered::from_iter([starved.run(endless).boxed(), first.run(body).boxed()]);
        shield(async move {
            while calls.next().await.is_some() {
                next.run(async {}).await?;
            }
            Ok(())
        })
    })
    .await;
    has_started.await.unwrap();
    hang_up(&mut running.task).await;
    drop(running);
    assert!(store.theirs().acquire().await.is_ok());
}
