//! The lock is released on every way out, and after the body.

use std::future::{Future, pending, poll_fn};
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use zklock_runtime::{ErrorKind, Lock, LockError, current, distributed_lock};
use zklock_tests::{enqueue, kind};

use crate::store::{OnDrop, Running, Store};

on_both_stores!(
    a_return_an_error_and_a_panic_release,
    an_aborted_task_releases,
    a_runtime_that_shuts_down_releases,
    the_body_is_destroyed_while_the_lock_is_still_held,
    a_future_dropped_after_any_number_of_polls_leaves_no_node,
    a_confirmed_release_is_visible_to_everybody_at_once,
    a_clone_of_the_held_lock_does_not_keep_it,
);

#[distributed_lock(path = "/<root>")]
async fn leave(root: String, how: u8) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    tokio::task::yield_now().await;
    assert_ne!(how, 2, "the body panics");
    ["1", "x"][usize::from(how)].parse::<u8>()?;
    Ok(())
}

async fn a_return_an_error_and_a_panic_release(store: &Store) {
    for (how, expected) in [Some(true), Some(false), None].into_iter().enumerate() {
        let ended = tokio::spawn(leave(store.path[1..].into(), how as u8)).await;
        assert_eq!(ended.ok().map(|result| result.is_ok()), expected);
        store.theirs().acquire().await.unwrap().release().await;
    }
}

async fn an_aborted_task_releases(store: &Store) {
    let running = Running::under(store.ours()).await;
    running.task.abort();
    let _next = store.theirs().acquire().await.unwrap();
    assert!(running.is_destroyed() && !running.lock.is_held());
}

async fn a_runtime_that_shuts_down_releases(store: &Store) {
    let lock = store.ours();
    let held = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let running = runtime.block_on(Running::under(lock.clone()));
        runtime.block_on(enqueue(lock.acquire()));
        drop(runtime);
        running.lock
    });
    assert!(!held.await.unwrap().is_held());
    assert!(store.theirs().acquire().await.is_ok());
}

async fn the_body_is_destroyed_while_the_lock_is_still_held(store: &Store) {
    for completes in [true, false] {
        let (started, held_at_drop) = (AtomicBool::new(false), AtomicBool::new(false));
        let mut call = Box::pin(store.ours().run(async {
            let lock = current().unwrap();
            let _local = OnDrop(|| held_at_drop.store(lock.is_held(), Ordering::SeqCst));
            started.store(true, Ordering::SeqCst);
            if !completes {
                pending::<()>().await;
            }
        }));
        poll_fn(|cx| match call.as_mut().poll(cx) {
            Poll::Pending if !started.load(Ordering::SeqCst) => Poll::Pending,
            _ => Poll::Ready(()),
        })
        .await;
        drop(call);
        assert!(held_at_drop.load(Ordering::SeqCst));
    }
}

/// Gives whether the future ended within that many polls.
async fn drop_after(polls: usize, future: impl Future<Output = Result<(), LockError>>) -> bool {
    let (mut future, mut left) = (Box::pin(future), polls);
    poll_fn(|cx| {
        let Some(rest) = left.checked_sub(1) else { return Poll::Ready(false) };
        left = rest;
        match future.as_mut().poll(cx).map(Result::unwrap) {
            Poll::Ready(()) => Poll::Ready(true),
            Poll::Pending if left == 0 => Poll::Ready(false),
            Poll::Pending => Poll::Pending,
        }
    })
    .await
}

async fn a_future_dropped_after_any_number_of_polls_leaves_no_node(store: &Store) {
    let list = store.client.lock_all([store.below("a"), store.below("b")]);
    let locks = [
        store.ours(),
        store.ours().batched(),
        store.ours().read(),
        store.ours().write(),
        store.ours().permits(1),
        list,
    ];
    let body = |lock: Lock| async move {
        tokio::task::yield_now().await;
        lock.run(tokio::task::yield_now()).await.unwrap();
    };
    for (index, lock) in locks.into_iter().enumerate() {
        for polls in 0.. {
            let ended = match index {
                0 => drop_after(polls, lock.run_confirmed(body(lock.clone()))).await,
                _ => drop_after(polls, lock.run(body(lock.clone()))).await,
            };
            // A node left by the dropped call would be in this one's way for ever.
            lock.run_confirmed(async {}).await.or(lock.run(async {}).await).unwrap();
            if ended {
                assert!(polls >= 3);
                break;
            }
        }
        store.assert_nothing_left().await;
    }
}

async fn a_confirmed_release_is_visible_to_everybody_at_once(store: &Store) {
    for _ in 0..20 {
        store.ours().timeout(std::time::Duration::ZERO).run_confirmed(async {}).await.unwrap();
        store.theirs().try_acquire().await.unwrap().release().await;
    }
}

async fn a_clone_of_the_held_lock_does_not_keep_it(store: &Store) {
    let clone = store.ours().run(async { current().unwrap() }).await.unwrap();
    clone.lost().await;
    assert!(current().is_none() && store.ours().try_acquire().await.is_ok());
    assert_eq!(kind::<()>(clone.scope(async { unreachable!() }).await), ErrorKind::Lost);
}
