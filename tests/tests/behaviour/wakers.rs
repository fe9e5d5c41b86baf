//! A task's waker is application code: it may panic, or call back into the library.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::sync::mpsc;
use zklock_runtime::{ErrorKind, LockError, LockGuard};
use zklock_tests::{enqueue, kind};

use crate::store::Store;

on_both_stores!(
    a_waker_that_panics_does_not_keep_its_siblings_from_being_woken,
    a_waker_may_poll_the_call_whose_deadline_has_woken_it,
);

type Call = Pin<Box<dyn Future<Output = Result<LockGuard, LockError>> + Send>>;

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

fn poll_with(call: &mut Call, on_wake: impl Fn() + Send + Sync + 'static) {
    assert!(call.as_mut().poll(&mut Context::from_waker(&Arc::new(OnWake(on_wake)).into())).is_pending());
}

async fn a_waker_that_panics_does_not_keep_its_siblings_from_being_woken(store: &Store) {
    let siblings = store.ours().write().run(async {
        let first = store.ours().write().acquire().await.unwrap();
        let mut broken: Call = Box::pin(store.ours().read().acquire());
        poll_with(&mut broken, || panic!("the waker panics"));
        let (mut sound, (woken, mut wakes)): (Call, _) =
            (Box::pin(store.ours().read().acquire()), mpsc::unbounded_channel());
        poll_with(&mut sound, move || woken.send(()).unwrap());
        drop(first);
        assert!(wakes.try_recv().is_ok());
        assert!(sound.await.is_ok());
    });
    siblings.await.unwrap();
}

/// Withdrawing a list at its deadline grants its first path to the next caller, whose waker runs there and then.
async fn a_waker_may_poll_the_call_whose_deadline_has_woken_it(store: &Store) {
    let _busy = store.rival.lock(store.below("b")).acquire().await.unwrap();
    let list = store.client.lock_all([store.below("a"), store.below("b")]).timeout(Duration::from_secs(4));
    let list: Arc<Mutex<Call>> = Arc::new(Mutex::new(Box::pin(list.acquire())));
    let poll_list = {
        let list = list.clone();
        move |waker: &Waker| list.lock().unwrap().as_mut().poll(&mut Context::from_waker(waker))
    };
    let lock_b = store.rival.lock(store.below("b"));
    zklock_tests::eventually("the list to wait for its second path", || async {
        assert!(poll_list(Waker::noop()).is_pending());
        lock_b.participants().await.unwrap().len() == 2
    })
    .await;

    let (polled, mut outcomes) = mpsc::unbounded_channel();
    let mut next: Call = Box::pin(store.client.lock(store.below("a")).acquire());
    let poll_again = poll_list.clone();
    poll_with(&mut next, move || drop(polled.send(poll_again(Waker::noop()))));
    let outcome = match outcomes.recv().await.unwrap() {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => std::future::poll_fn(|cx| poll_list(cx.waker())).await,
    };
    assert_eq!(kind(outcome), ErrorKind::Timeout);
    let after = enqueue(store.rival.lock(store.below("a")).acquire()).await;
    drop(next.await.unwrap());
    assert!(after.await.unwrap().is_ok());
}
