//! Bodies that run to their end though their caller is dropped.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use zklock_runtime::{ErrorKind, Lock, current};
use zklock_tests::{BRIEFLY, UNTIL_ANSWERED, enqueue, eventually, kind};

use crate::store::{OnDrop, Running, Store};

on_both_stores!(
    a_started_body_keeps_its_lock_and_ends_after_its_caller,
    while_its_caller_lives_the_body_runs_in_the_callers_task,
    a_call_that_is_dropped_before_its_body_starts_never_runs_it,
    a_detached_body_keeps_and_reenters_its_outer_locks,
    a_loss_anywhere_in_its_chain_stops_a_detached_body,
    an_overrun_stops_a_detached_body_before_the_release,
    an_outer_loss_drops_the_body_with_its_caller,
    the_end_of_the_runtime_stops_it,
    a_caller_that_is_dropped_outside_the_runtime_leaves_it_running,
    a_body_that_panics_releases_and_is_not_polled_again,
    a_shutdown_waits_for_a_detached_body,
    without_a_runtime_the_call_is_refused,
);

/// Drops the caller of a running body.
async fn hang_up(running: &mut Running) {
    running.task.abort();
    assert!((&mut running.task).await.unwrap_err().is_cancelled());
}

async fn detached_under(lock: Lock) -> Running {
    let mut running = Running::wrapped_in(|body| lock.run_to_completion(body)).await;
    hang_up(&mut running).await;
    assert!(!running.is_destroyed() && running.lock.is_held());
    running
}

async fn a_started_body_keeps_its_lock_and_ends_after_its_caller(store: &Store) {
    let ((started, has_started), (commit, may_commit)) = (oneshot::channel(), oneshot::channel::<()>());
    let committed = Arc::new(AtomicBool::new(false));
    let flag = committed.clone();
    let caller = tokio::spawn(store.ours().run_to_completion(async move {
        started.send(()).unwrap();
        may_commit.await.unwrap();
        flag.store(current().unwrap().is_held(), Ordering::SeqCst);
    }));
    has_started.await.unwrap();
    caller.abort();
    assert!(caller.await.is_err());

    assert_eq!(kind(store.theirs().try_acquire().await), ErrorKind::Timeout);
    let next = enqueue(store.theirs().run(async move { committed.load(Ordering::SeqCst) })).await;
    commit.send(()).unwrap();
    assert!(next.await.unwrap().unwrap(), "the next holder sees the commit");
}

async fn while_its_caller_lives_the_body_runs_in_the_callers_task(store: &Store) {
    let call = store.ours().run_to_completion(async {
        tokio::task::yield_now().await;
        // The value need not be `Send`.
        std::rc::Rc::new(tokio::task::id())
    });
    let caller = tokio::spawn(async { *call.await.unwrap() });
    assert_eq!(caller.id(), caller.await.unwrap());
}

async fn a_call_that_is_dropped_before_its_body_starts_never_runs_it(store: &Store) {
    for is_granted in [false, true] {
        let mut busy = Some(store.theirs().acquire().await.unwrap());
        let (ran, has_run) = oneshot::channel();
        let mut call = Box::pin(store.ours().run_to_completion(async { ran.send(()) }));
        assert!(call.as_mut().now_or_never().is_none());
        store.wait_for_participants(&store.path, 2).await;
        if is_granted {
            busy.take().unwrap().release().await;
        }
        drop(call);
        assert!(has_run.await.is_err());
        store.wait_for_participants(&store.path, usize::from(!is_granted)).await;
    }
}

async fn a_detached_body_keeps_and_reenters_its_outer_locks(store: &Store) {
    let (outer, inner) = (store.ours().timeout(Duration::ZERO), store.client.lock(store.below("inner")));
    let (reentered, token) = oneshot::channel();
    let mut running = Running::wrapped_in(|body| {
        let again = outer.run(async { current().unwrap().token() });
        let nested = outer.run(inner.run_to_completion(async {
            body.await;
            reentered.send(again.await).unwrap();
        }));
        async { nested.await? }
    })
    .await;
    hang_up(&mut running).await;
    assert_eq!(kind(store.theirs().try_acquire().await), ErrorKind::Timeout);
    let holder = store.theirs().participants().await.unwrap().remove(0);
    drop(running);
    assert_eq!(token.await.unwrap().unwrap(), holder.token);
}

async fn a_loss_anywhere_in_its_chain_stops_a_detached_body(store: &Store) {
    let paths = [store.below("outer"), store.below("inner")];
    for lost in &paths {
        let [outer, inner] = paths.each_ref().map(|path| store.client.lock(path));
        let nested = |body| outer.run(inner.run_to_completion(body)).map(Result::flatten);
        let mut running = Running::wrapped_in(nested).await;
        hang_up(&mut running).await;
        // The new task has to be asleep by the time of the loss, or its first poll would find it unprompted.
        assert_eq!(kind(store.rival.lock(lost).timeout(UNTIL_ANSWERED).acquire().await), ErrorKind::Timeout);
        store.wait_for_participants(lost, 1).await;
        store.lose(lost).await;
        eventually("the body to be dropped", || async { running.is_destroyed() }).await;
        store.assert_nothing_left().await;
    }
}

async fn an_overrun_stops_a_detached_body_before_the_release(store: &Store) {
    let running = detached_under(store.ours().hold_at_most(Duration::from_secs(3))).await;
    assert!(store.theirs().run(async { running.is_destroyed() }).await.unwrap());
}

async fn an_outer_loss_drops_the_body_with_its_caller(store: &Store) {
    let inner = store.client.lock(store.below("inner"));
    let running =
        Running::wrapped_in(|body| store.ours().run(inner.run_to_completion(body)).map(Result::flatten)).await;
    store.lose(&store.path).await;
    assert_eq!(running.stopped().await.kind(), ErrorKind::Lost);
}

async fn the_end_of_the_runtime_stops_it(store: &Store) {
    for caller_goes_first in [true, false] {
        let lock = store.ours();
        let ended = tokio::task::spawn_blocking(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let mut running = runtime.block_on(Running::wrapped_in(|body| lock.run_to_completion(body)));
            if caller_goes_first {
                runtime.block_on(hang_up(&mut running));
            }
            drop(runtime);
            running
        });
        let running = ended.await.unwrap();
        assert!(running.is_destroyed() && !running.lock.is_held());
    }
}

async fn a_caller_that_is_dropped_outside_the_runtime_leaves_it_running(store: &Store) {
    let ((started, has_started), (go, may_go), (ended, has_ended)) =
        (oneshot::channel(), oneshot::channel::<()>(), oneshot::channel());
    let mut call = Box::pin(store.ours().run_to_completion(async {
        started.send(()).unwrap();
        may_go.await.unwrap();
        ended.send(current().unwrap().is_held()).unwrap();
    }));
    tokio::select! {
        _ = &mut call => unreachable!(),
        _ = has_started => {}
    }
    std::thread::spawn(|| drop(call)).join().unwrap();
    go.send(()).unwrap();
    assert!(has_ended.await.unwrap());
}

async fn a_body_that_panics_releases_and_is_not_polled_again(store: &Store) {
    let (polled, mut polls) = tokio::sync::mpsc::unbounded_channel();
    let body = std::future::poll_fn(move |_| -> std::task::Poll<()> {
        polled.send(()).unwrap();
        panic!("the body panics");
    });
    assert!(tokio::spawn(store.ours().run_to_completion(body)).await.unwrap_err().is_panic());
    assert_eq!([polls.recv().await, polls.recv().await], [Some(()), None]);
    assert!(store.theirs().acquire().await.is_ok());
}

async fn a_shutdown_waits_for_a_detached_body(store: &Store) {
    let client = store.private_client("");
    let running = detached_under(client.lock(&store.path)).await;
    assert_eq!(kind(client.shutdown(BRIEFLY).await), ErrorKind::Timeout);
    assert!(running.lock.is_held());
    drop(running);
    client.shutdown(Duration::from_secs(30)).await.unwrap();
}

async fn without_a_runtime_the_call_is_refused(store: &Store) {
    let (dropped, is_dropped) = std::sync::mpsc::channel();
    let local = OnDrop(move || dropped.send(()).unwrap());
    let call = store.ours().run_to_completion(async move {
        let _local = local;
        pending::<()>().await;
    });
    let error = std::thread::spawn(|| call.now_or_never()).join().unwrap().unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("tokio runtime"), "{error}");
    assert!(!error.body_started() && is_dropped.try_recv().is_ok());
}
