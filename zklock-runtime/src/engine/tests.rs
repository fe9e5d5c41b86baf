//! What becomes of callers when the engine's own code panics.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures_util::FutureExt;

use super::{Claim, Engine, Ticket};
use crate::backend::memory::Memory;
use crate::config::Settings;
use crate::error::ErrorKind;
use crate::messages::Request;
use crate::names::Kind;
use crate::protocol::{ConnectionState, Loss, Refusal, Terms};
use crate::time::Moment;

fn engine(memory: &Memory) -> Arc<Engine> {
    let second = Duration::from_secs(1);
    Engine::in_process("test", Settings::plain(second, second), memory.clone())
}

fn claim(engine: &Arc<Engine>, dir: &str) -> Ticket {
    engine.claim(dir.into(), Terms::plain(Kind::Mutex), None, Arc::default())
}

fn assert_failed(ticket: &Ticket) {
    let Some(Err(Refusal::Failed(error))) = ticket.claim.outcome() else { panic!("it has not been refused") };
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("zklock panicked (a bug)"), "{error}");
}

/// Has `waker` woken at the claim's next change, for as long as the value lives.
fn listen(claim: &Arc<Claim>, waker: Waker) -> impl Sized + use<> {
    let claim = claim.clone();
    let mut listener = Box::pin(async move { claim.until(|_| false).await });
    assert!(listener.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
    listener
}

#[derive(Default)]
struct Counter(AtomicUsize);

impl Wake for Counter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
fn a_panic_tells_every_holder_and_grants_nothing_from_the_half_done_step() {
    let memory = Memory::new();
    let (failing, other) = (engine(&memory), engine(&memory));
    let (holder, waiter, bystander) = (claim(&failing, "/a"), claim(&failing, "/a"), claim(&failing, "/b"));
    let rival = claim(&other, "/b");
    let (wakes, mut states) = (Arc::<Counter>::default(), failing.states());
    let _listener = listen(&bystander.claim, wakes.clone().into());

    // The step releases the first claim, which would admit the second, and then breaks.
    let outcome = failing.update(|protocol| {
        protocol.release("/a", 1, crate::protocol::Ending::Clean);
        panic!("a bug");
    });
    assert!(outcome.is_err());
    assert_failed(&waiter);
    assert_failed(&claim(&failing, "/c"));
    assert!(failing.query(Request::Sync).now_or_never().unwrap().is_err());
    for ticket in [&holder, &bystander] {
        assert_eq!(ticket.claim.loss(Moment::default()), Some(Loss::EngineFailed));
    }
    assert_eq!(wakes.0.load(Ordering::Relaxed), 1);
    let seen = std::iter::from_fn(|| states.next().now_or_never().unwrap()).collect::<Vec<_>>();
    assert_eq!(seen, [ConnectionState::Connected, ConnectionState::Lost]);
    assert_eq!(failing.states().next().now_or_never(), Some(Some(ConnectionState::Lost)));

    // Its nodes stay for as long as a body may be running.
    drop((holder, waiter));
    assert!(rival.claim.outcome().is_none());
    drop(bystander);
    assert!(matches!(rival.claim.outcome(), Some(Ok(_))));
}

#[test]
fn a_panic_of_the_driver_fails_the_engine() {
    let engine = engine(&Memory::new());
    let holder = claim(&engine, "/a");
    super::driver::supervise(engine.clone(), async { panic!("a bug") }).now_or_never().unwrap();
    assert_eq!(holder.claim.loss(Moment::default()), Some(Loss::EngineFailed));
    assert_failed(&claim(&engine, "/b"));
}

#[test]
fn a_waker_that_panics_keeps_no_other_from_being_woken() {
    struct Panics;

    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic!("a broken executor");
        }
    }

    let engine = engine(&Memory::new());
    let (holder, waiter, wakes) = (claim(&engine, "/a"), claim(&engine, "/a"), Arc::<Counter>::default());
    let _listeners = [Arc::new(Panics).into(), wakes.clone().into()].map(|waker| listen(&waiter.claim, waker));
    drop(holder);
    assert_eq!(wakes.0.load(Ordering::Relaxed), 1);
    assert!(matches!(claim(&engine, "/b").claim.outcome(), Some(Ok(_))));
}
