//! Wakers that panic, or call back into zklock.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use zklock_runtime::{ErrorKind, LockGuard};
use zklock_tests::{in_own_process, within};

use super::Scene;
use crate::caller::Caller;

/// Runs an action whenever it is woken, and notes that it was.
struct ActingWaker<A> {
    action: A,
    was_woken: AtomicBool,
}

impl<A: Fn()> Wake for ActingWaker<A> {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, Ordering::SeqCst);
        (self.action)();
    }
}

/// Drives `future` as an executor would whose waker runs `action`. It is polled again only once that waker is woken.
async fn drive<F: Future>(mut future: Pin<&mut F>, action: impl Fn() + Send + Sync + 'static) -> F::Output {
    let acting = Arc::new(ActingWaker { action, was_woken: AtomicBool::new(false) });
    let waker = Waker::from(acting.clone());
    assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending(), "there was nothing to wake");
    let polls = async {
        loop {
            while !acting.was_woken.swap(false, Ordering::SeqCst) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
        }
    };
    within("the future to be woken and to end", polls).await
}

fn panics() {
    panic!("the waker is broken");
}

/// Queues behind a rival, which then releases.
async fn be_granted_with(scene: &Scene, action: impl Fn() + Send + Sync + 'static) -> LockGuard {
    let holder = Caller::holding(&scene.rival.lock(scene.path("a"))).await;
    let release = async {
        scene.observer.wait_for_children(&scene.path("a"), 2).await;
        holder.finish().await;
    };
    let acquire = pin!(scene.lock("a").acquire());
    tokio::join!(drive(acquire, action), release).0.unwrap()
}

#[tokio::test]
async fn a_panic_at_a_grant_harms_nobody_else() {
    in_own_process(async {
        let scene = Scene::new().await;
        assert!(be_granted_with(&scene, panics).await.is_held());
        scene.assert_the_library_lives().await;
    })
    .await;
}

#[tokio::test]
async fn a_panic_at_a_deadline_harms_nobody_else() {
    in_own_process(async {
        let scene = Scene::new().await;
        let holder = Caller::holding(&scene.rival.lock(scene.path("a"))).await;
        let outcome = drive(pin!(scene.lock("a").timeout(Duration::from_secs(2)).acquire()), panics).await;
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Timeout);
        holder.finish().await;

        let limited = scene.lock("b").hold_at_most(Duration::from_millis(200));
        let outcome = drive(pin!(limited.run(std::future::pending::<()>())), panics).await;
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Overrun);
        scene.assert_the_library_lives().await;
    })
    .await;
}

/// The bystander's loss is part of the same event as the others, and it is neither the first nor the last path.
#[tokio::test]
async fn a_panic_at_a_loss_or_a_new_state_hides_the_loss_from_nobody_else() {
    in_own_process(async {
        let scene = Scene::new().await;
        let hears_of_its_loss = async |guard: LockGuard| drive(pin!(guard.lost()), panics).await;
        let (first, last) = (scene.lock("a").acquire().await.unwrap(), scene.lock("z").acquire().await.unwrap());
        let mut states = scene.client.states();
        states.next().await;
        let next_state = pin!(states.next());
        tokio::join!(
            hears_of_its_loss(first),
            hears_of_its_loss(last),
            drive(next_state, panics),
            scene.assert_the_library_lives()
        );
    })
    .await;
}

#[tokio::test]
async fn a_waker_may_call_back_into_zklock() {
    in_own_process(async {
        let scene = Scene::new().await;
        let (client, lock) = (scene.client.clone(), scene.lock("from-the-waker"));
        let guard = std::sync::Mutex::new(Some(scene.lock("released-by-the-waker").acquire().await.unwrap()));
        let calls_back = move || {
            drop(guard.lock().unwrap().take());
            drop((client.states(), lock.acquire().now_or_never()));
        };
        assert!(be_granted_with(&scene, calls_back).await.is_held());
        scene.assert_the_library_lives().await;
    })
    .await;
}
