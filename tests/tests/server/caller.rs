//! A call on a task of its own, whose body runs until it is told to end and notes when it lived.

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinHandle;
use zklock_runtime::{ErrorKind, FencingToken, HeldLock, Lock, LockError, current};
use zklock_tests::within;

#[derive(Default)]
struct Life {
    started: Option<(Instant, HeldLock)>,
    told_to_end: bool,
    ended: Option<Instant>,
}

/// The test's side of a body.
#[derive(Clone, Default)]
pub(crate) struct Body(watch::Sender<Life>);

impl Body {
    /// The future to run under a lock.
    pub(crate) async fn run(self) {
        struct Alive(Body);

        impl Drop for Alive {
            fn drop(&mut self) {
                self.0.0.send_modify(|life| life.ended = Some(Instant::now()));
            }
        }

        let mut life = self.0.subscribe();
        self.0.send_modify(|life| life.started = Some((Instant::now(), current().expect("a locked body"))));
        let _alive = Alive(self);
        drop(life.wait_for(|life| life.told_to_end).await);
    }

    pub(crate) async fn started(&self) -> (Instant, HeldLock) {
        let mut life = self.0.subscribe();
        let life = within("a body to start", life.wait_for(|life| life.started.is_some())).await;
        life.unwrap().started.clone().unwrap()
    }

    pub(crate) fn has_started(&self) -> bool {
        self.0.borrow().started.is_some()
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.has_started() && self.0.borrow().ended.is_none()
    }

    pub(crate) fn end(&self) {
        self.0.send_modify(|life| life.told_to_end = true);
    }

    /// Waits for `next` to start, and asserts that this body was gone by then and had the lower token.
    pub(crate) async fn assert_precedes(&self, next: &Self) {
        let ((_, first), (next_started, second)) = (self.started().await, next.started().await);
        let ended = self.0.borrow().ended.expect("two holders: the first body is still alive");
        assert!(ended <= next_started, "two holders for {:?}", ended - next_started);
        assert!(first.token() < second.token(), "{first:?} came before {second:?}");
    }
}

pub(crate) struct Caller {
    pub(crate) body: Body,
    call: JoinHandle<Result<(), LockError>>,
}

impl Caller {
    pub(crate) fn start(lock: &Lock) -> Self {
        let body = Body::default();
        Self { call: tokio::spawn(lock.run(body.clone().run())), body }
    }

    /// Starts a call and waits for its grant.
    pub(crate) async fn holding(lock: &Lock) -> Self {
        let mut caller = Self::start(lock);
        caller.lock().await;
        caller
    }

    /// Waits for the grant.
    pub(crate) async fn lock(&mut self) -> HeldLock {
        tokio::select! {
            biased;
            (_, lock) = self.body.started() => lock,
            outcome = &mut self.call => panic!("the call ended with {outcome:?} before its body started"),
        }
    }

    /// Asserts that the lock stays held for `span` from now.
    pub(crate) async fn assert_keeps_lock_for(&mut self, span: Duration) {
        let lock = self.lock().await;
        if tokio::time::timeout(span, lock.lost()).await.is_ok() {
            panic!("the holder lost its lock: {:?}", (&mut self.call).await);
        }
        assert!(self.body.is_alive());
    }

    /// Waits for the grant, ends the body, and asserts that the call succeeds.
    pub(crate) async fn finish(mut self) -> FencingToken {
        let token = self.lock().await.token();
        self.body.end();
        within("a call to end", self.call).await.unwrap().unwrap();
        token
    }

    pub(crate) async fn cancel(self) {
        self.call.abort();
        assert!(self.call.await.unwrap_err().is_cancelled());
    }

    /// Waits for the call to fail because its running body lost the lock.
    pub(crate) async fn expect_lost(self) {
        assert_lost(within("a holder to be stopped", self.call).await.unwrap());
    }
}

#[track_caller]
pub(crate) fn assert_lost(outcome: Result<(), LockError>) {
    let error = outcome.unwrap_err();
    assert_eq!((error.kind(), error.body_started()), (ErrorKind::Lost, true), "{error}");
}

/// Lets the callers end one by one, and asserts that each had the lock alone and in this order.
pub(crate) async fn assert_served_in_order(callers: impl IntoIterator<Item = Caller>) {
    let mut callers = callers.into_iter().peekable();
    while let Some(caller) = callers.next() {
        let body = caller.body.clone();
        caller.finish().await;
        if let Some(next) = callers.peek_mut() {
            next.lock().await;
            body.assert_precedes(&next.body).await;
        }
    }
}

/// Takes the lock and releases it.
pub(crate) async fn cycle(lock: &Lock) -> FencingToken {
    Caller::start(lock).finish().await
}
