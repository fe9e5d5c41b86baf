//! Locks for code that is not async, and blocking work inside an async body.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use zklock_runtime::{ErrorKind, OnLost, current};
use zklock_tests::{BRIEFLY, enqueue, kind};

use crate::store::{OnDrop, Room, Store};

on_both_stores!(
    an_async_body_inside_a_blocking_one_stops_at_the_loss_of_its_lock,
    threads_without_a_runtime_exclude_each_other_and_async_callers,
    nested_blocking_calls_reenter_and_other_threads_do_not,
    a_blocking_wait_ends_at_its_deadline_and_leaves_no_node,
    a_blocking_body_that_ends_after_a_loss_fails_unless_it_may_finish,
    a_blocking_body_that_overruns_keeps_the_lock_and_then_fails,
    a_nested_wait_ends_when_the_blocking_body_around_it_overruns,
    a_blocking_body_that_panics_releases,
    a_blocking_call_from_async_code_panics_and_takes_nothing,
    a_spawned_closure_keeps_the_whole_chain_after_its_caller_has_timed_out,
    a_spawned_closure_starts_at_once_and_reenters,
    a_spawned_closure_never_begins_after_the_loss,
    a_queued_closure_frees_the_lock_once_it_can_no_longer_begin,
    a_spawned_closure_that_ends_after_the_loss_gives_no_value,
    a_spawned_closures_panic_reaches_the_awaiter,
    a_spawned_closure_needs_a_runtime_and_a_living_holder,
    a_closure_of_a_holder_that_has_overrun_and_ended_gives_lost_while_the_pool_is_busy,
);

/// Runs `work` on a thread that has no runtime.
fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = std::thread::Result<T>> {
    let thread = std::thread::spawn(work);
    async { tokio::task::spawn_blocking(|| thread.join()).await.unwrap() }
}

fn wait_for_the_loss() {
    while current().unwrap().is_held() {
        std::thread::sleep(Duration::from_millis(2));
    }
}

async fn threads_without_a_runtime_exclude_each_other_and_async_callers(store: &Store) {
    let room = Room::default();
    let threads = [store.ours(), store.ours(), store.theirs()].map(|lock| {
        let room = room.clone();
        on_thread(move || {
            for _ in 0..10 {
                lock.run_blocking(|| room.visit_blocking()).unwrap();
                let _guard = lock.acquire_blocking().unwrap();
                room.visit_blocking();
            }
        })
    });
    assert!(join_all((0..20).map(|_| store.ours().run(room.visit()))).await.iter().all(Result::is_ok));
    assert!(join_all(threads).await.iter().all(Result::is_ok));
    assert_eq!(room.most(), 1);
}

async fn nested_blocking_calls_reenter_and_other_threads_do_not(store: &Store) {
    let (lock, other) = (store.ours().timeout(Duration::ZERO), store.client.lock(store.below("other")));
    let nested = on_thread(move || {
        let token = || current().unwrap().token();
        let body = || {
            assert_eq!(other.run_blocking(|| lock.run_blocking(token)).unwrap().unwrap(), token());
            std::thread::scope(|threads| threads.spawn(|| kind(lock.run_blocking(|| ()))).join().unwrap())
        };
        (lock.run_blocking(body).unwrap(), current().is_none())
    });
    assert_eq!(nested.await.unwrap(), (ErrorKind::Timeout, true));
}

async fn a_blocking_wait_ends_at_its_deadline_and_leaves_no_node(store: &Store) {
    let _busy = store.theirs().acquire().await.unwrap();
    let lock = store.ours().timeout(Duration::from_secs(2));
    assert_eq!(kind(on_thread(move || lock.run_blocking(|| ())).await.unwrap()), ErrorKind::Timeout);
    store.wait_for_participants(&store.path, 1).await;
}

async fn a_blocking_body_that_ends_after_a_loss_fails_unless_it_may_finish(store: &Store) {
    for (on_lost, expected) in [(OnLost::Cancel, Err((ErrorKind::Lost, true))), (OnLost::Finish, Ok(()))] {
        let (lock, (started, has_started)) = (store.ours().on_lost(on_lost), oneshot::channel());
        let thread = on_thread(move || {
            lock.run_blocking(|| {
                started.send(()).unwrap();
                wait_for_the_loss();
            })
        });
        has_started.await.unwrap();
        store.lose(&store.path).await;
        assert_eq!(thread.await.unwrap().map_err(|error| (error.kind(), error.body_started())), expected);
    }
}

async fn a_blocking_body_that_overruns_keeps_the_lock_and_then_fails(store: &Store) {
    let (lock, theirs) = (store.ours().hold_at_most(Duration::from_secs(1)), store.theirs().timeout(Duration::ZERO));
    let thread = on_thread(move || {
        lock.run_blocking(|| {
            wait_for_the_loss();
            assert_eq!(kind(std::thread::spawn(move || theirs.acquire_blocking()).join().unwrap()), ErrorKind::Timeout);
        })
    });
    assert_eq!(kind(thread.await.unwrap()), ErrorKind::Overrun);
}

async fn a_nested_wait_ends_when_the_blocking_body_around_it_overruns(store: &Store) {
    let busy = store.rival.lock(store.below("busy")).acquire().await.unwrap();
    let (outer, inner) = (store.ours().hold_at_most(Duration::from_secs(1)), store.client.lock(busy.path()));
    let thread =
        on_thread(move || outer.run_blocking(|| assert_eq!(kind(inner.run_blocking(|| ())), ErrorKind::Overrun)));
    assert_eq!(kind(thread.await.unwrap()), ErrorKind::Overrun);
    assert!(store.theirs().acquire().await.is_ok());
}

async fn a_blocking_body_that_panics_releases(store: &Store) {
    let lock = store.ours();
    assert!(on_thread(move || lock.run_blocking(|| panic!("the body panics"))).await.is_err());
    assert!(store.theirs().acquire().await.is_ok());
}

async fn a_blocking_call_from_async_code_panics_and_takes_nothing(store: &Store) {
    let [run, acquire, pooled] = [(); 3].map(|()| store.ours());
    for task in [
        tokio::spawn(async move { drop(run.run_blocking(|| unreachable!())) }),
        tokio::spawn(async move { drop(acquire.acquire_blocking()) }),
    ] {
        let panic = task.await.unwrap_err().into_panic();
        assert!(panic.downcast_ref::<&str>().unwrap().contains("make the call inside `spawn_blocking`"));
    }
    assert!(store.theirs().participants().await.unwrap().is_empty());
    tokio::task::block_in_place(|| pooled.run_blocking(|| ())).unwrap();
    tokio::task::spawn_blocking(move || pooled.run_blocking(|| ())).await.unwrap().unwrap();
}

async fn a_spawned_closure_keeps_the_whole_chain_after_its_caller_has_timed_out(store: &Store) {
    let paths = [store.below("outer"), store.below("inner")];
    let [outer, inner] = paths.each_ref().map(|path| store.client.lock(path));
    let ((started, has_started), (go, may_go)) = (oneshot::channel(), mpsc::channel::<()>());
    let has_returned = Arc::new(AtomicBool::new(false));
    let flag = has_returned.clone();
    let captured = OnDrop(move || flag.store(true, Ordering::SeqCst));
    let work = move || {
        let _captured = captured;
        started.send(()).unwrap();
        let _ = may_go.recv();
    };
    tokio::select! {
        _ = outer.run(inner.run(async { current().unwrap().spawn_blocking(work).await })) => unreachable!(),
        _ = has_started => {}
    }

    for path in &paths {
        assert_eq!(kind(store.rival.lock(path).try_acquire().await), ErrorKind::Timeout);
    }
    let mut next = enqueue(store.rival.lock_all(&paths).run(async move { has_returned.load(Ordering::SeqCst) })).await;
    assert!(tokio::time::timeout(BRIEFLY, &mut next).await.is_err());
    drop(go);
    assert!(next.await.unwrap().unwrap(), "the next holder runs after the thread");
}

async fn a_spawned_closure_starts_at_once_and_reenters(store: &Store) {
    let guard = store.ours().acquire().await.unwrap();
    let (again, (done, is_done)) = (store.ours().timeout(Duration::ZERO), oneshot::channel());
    drop(guard.spawn_blocking(move || done.send(again.run_blocking(|| current().unwrap().token()))));
    assert_eq!(is_done.await.unwrap().unwrap(), guard.token());
    assert_eq!(guard.spawn_blocking(|| 42).await.unwrap(), 42);
}

async fn a_spawned_closure_never_begins_after_the_loss(store: &Store) {
    for on_lost in [OnLost::Cancel, OnLost::Finish] {
        let guard = store.ours().on_lost(on_lost).acquire().await.unwrap();
        // The pool's only thread is busy, so the closure has to queue.
        let pool = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
        let (go, may_go) = mpsc::channel::<()>();
        pool.spawn_blocking(move || may_go.recv());
        let queued = {
            let _context = pool.enter();
            guard.spawn_blocking(|| ())
        };
        store.lose(&store.path).await;
        guard.lost().await;
        drop(go);
        let outcome = queued.await;
        pool.shutdown_background();
        assert_eq!(outcome.map_err(|error| (error.kind(), error.body_started())), Err((ErrorKind::Lost, false)));
    }
}

fn pool_of_one_thread() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).max_blocking_threads(1).build().unwrap()
}

async fn a_queued_closure_frees_the_lock_once_it_can_no_longer_begin(store: &Store) {
    let guard = store.ours().hold_at_most(Duration::from_secs(1)).acquire().await.unwrap();
    let pool = pool_of_one_thread();
    // The pool's only thread waits for the lock that the queued closure keeps.
    let theirs = store.theirs().timeout(Duration::from_secs(20));
    let waiter = pool.spawn_blocking(move || theirs.run_blocking(|| ()));
    let queued = {
        let _context = pool.enter();
        guard.spawn_blocking(|| ())
    };
    drop(guard);
    let (waiter, queued) = (waiter.await.unwrap(), queued.await);
    pool.shutdown_background();
    waiter.unwrap();
    assert_eq!(queued.map_err(|error| (error.kind(), error.body_started())), Err((ErrorKind::Overrun, false)));
}

async fn a_spawned_closure_that_ends_after_the_loss_gives_no_value(store: &Store) {
    let (guard, (started, has_started)) = (store.ours().acquire().await.unwrap(), oneshot::channel());
    let work = guard.spawn_blocking(|| {
        started.send(()).unwrap();
        wait_for_the_loss();
    });
    has_started.await.unwrap();
    store.lose(&store.path).await;
    let error = work.await.unwrap_err();
    assert_eq!((error.kind(), error.body_started()), (ErrorKind::Lost, true));
}

async fn a_spawned_closures_panic_reaches_the_awaiter(store: &Store) {
    let body = async { current().unwrap().spawn_blocking(|| -> () { panic!("the closure panics") }).await };
    let panic = tokio::spawn(store.ours().run(body)).await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"the closure panics"));
}

async fn a_spawned_closure_needs_a_runtime_and_a_living_holder(store: &Store) {
    let guard = store.ours().acquire().await.unwrap();
    let lock = zklock_runtime::HeldLock::clone(&guard);
    let outside = std::thread::scope(|threads| threads.spawn(|| lock.spawn_blocking(|| ())).join().unwrap());
    assert_eq!(kind(outside.await), ErrorKind::Config);
    guard.release().await;
    assert_eq!(kind(lock.spawn_blocking(|| ()).await), ErrorKind::Lost);
}

async fn a_closure_of_a_holder_that_has_overrun_and_ended_gives_lost_while_the_pool_is_busy(store: &Store) {
    let guard = store.ours().hold_at_most(Duration::from_millis(50)).acquire().await.unwrap();
    let lock = zklock_runtime::HeldLock::clone(&guard);
    zklock_tests::eventually("the overrun", || async { !lock.is_held() }).await;
    guard.release().await;

    // The pool's only thread is busy until the closure has been dropped.
    let (pool, (keeps_busy, is_dropped)) = (pool_of_one_thread(), oneshot::channel::<()>());
    pool.spawn_blocking(|| is_dropped.blocking_recv());
    let refused = {
        let _context = pool.enter();
        lock.spawn_blocking(move || drop(keeps_busy))
    };
    let outcome = refused.await;
    pool.shutdown_background();
    assert_eq!(kind(outcome), ErrorKind::Lost);
}

async fn an_async_body_inside_a_blocking_one_stops_at_the_loss_of_its_lock(store: &Store) {
    let (outer, inner) = (store.ours(), store.client.lock(store.below("inner")).lock_delay(Duration::ZERO));
    let ((started, has_started), (stopped, has_stopped)) = (oneshot::channel(), oneshot::channel());
    let runtime = tokio::runtime::Handle::current();
    let endless = async { started.send(()).map(|()| std::future::pending::<()>()).unwrap().await };
    std::thread::spawn(move || outer.run_blocking(|| stopped.send(runtime.block_on(inner.run(endless))).unwrap()));
    has_started.await.unwrap();
    store.lose(&store.path).await;
    assert_eq!(kind(has_stopped.await.unwrap()), ErrorKind::Lost);
}
