//! The cost of long call chains, counted in steps: links made or passed, paths checked, and nodes of an index.

use std::cell::Cell;
use std::future::{Future, pending};
use std::pin::Pin;
use std::time::Duration;

use futures_util::FutureExt;

use super::{HeldLock, Lock, LockGuard, current};
use crate::backend::memory::Memory;
use crate::config::ClientConfig;
use crate::engine::{Engine, Handle};
use crate::{Client, LockError};

thread_local! {
    pub(super) static STEPS: Cell<usize> = const { Cell::new(0) };
}

fn client() -> Client {
    let config = ClientConfig::in_process("test");
    let engine = Engine::in_process("default", config.settings(), Memory::new());
    Client(Handle::new(engine, String::new(), config.default_wait(), true))
}

/// The in-process store answers inline, so nothing here has to wait.
fn now<T>(call: impl Future<Output = Result<T, LockError>>) -> T {
    call.now_or_never().expect("it does not wait").unwrap()
}

fn on_stack_of<T: Send>(bytes: usize, work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|threads| {
        std::thread::Builder::new().stack_size(bytes).spawn_scoped(threads, work).unwrap().join().unwrap()
    })
}

/// Ten times the size may take fifteen times the steps, which allows for a logarithm. A quadratic job takes a hundred.
#[track_caller]
fn assert_linear(size: usize, job: impl Fn(usize) + Sync) {
    let [small, large] = [size / 10, size].map(|size| {
        on_stack_of(512 << 20, || {
            job(size);
            STEPS.get()
        })
    });
    assert!(small >= size / 10 && large <= 15 * small, "{small} steps, and {large} at ten times the size");
}

fn paths(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("/p/{n}")).collect()
}

/// Takes the locks one inside the other, and runs `innermost` in the last.
fn nest<'a>(locks: &'a [Lock], innermost: &'a dyn Fn()) -> Pin<Box<dyn Future<Output = Result<(), LockError>> + 'a>> {
    Box::pin(async move {
        let Some((first, rest)) = locks.split_first() else {
            innermost();
            return Ok(());
        };
        first.run(nest(rest, innermost)).await?
    })
}

#[test]
fn reentering_each_path_of_a_list_is_linear() {
    assert_linear(2000, |size| {
        let client = client();
        let guard = now(client.lock_all(paths(size)).acquire());
        for held in guard.locks() {
            let token = now(guard.scope(client.lock(held.path()).run(token()))).unwrap();
            assert!(token == held.token() && held.is_held());
        }
    });
}

async fn token() -> crate::FencingToken {
    current().unwrap().token()
}

#[test]
fn reentering_each_of_many_nested_paths_is_linear() {
    assert_linear(2000, |size| {
        let client = client();
        let locks: Vec<_> = paths(size).iter().map(|path| client.lock(path).timeout(Duration::ZERO)).collect();
        now(nest(&locks, &|| {
            let tokens: Vec<_> = locks.iter().map(|lock| now(lock.run(token()))).collect();
            assert!(tokens.is_sorted_by(|outer, inner| outer < inner));
        }));
    });
}

#[test]
fn taking_further_locks_inside_a_long_list_is_linear() {
    assert_linear(2000, |size| {
        let client = client();
        let further = client.lock("/further").hold_at_most(Duration::from_secs(3600));
        now(client.lock_all(paths(size)).run(async {
            for _ in 0..size {
                now(further.run(async {}));
            }
        }));
    });
}

#[test]
fn deep_reentry_is_linear_with_limits_and_across_clients_too() {
    assert_linear(10_000, |size| now(nest(&vec![client().lock("/deep"); size], &|| {})));
    assert_linear(10_000, |size| {
        let pair = [client(), client()].map(|client| client.lock("/deep").hold_at_most(Duration::from_secs(3600)));
        now(nest(&pair.into_iter().cycle().take(size).collect::<Vec<_>>(), &|| {}));
    });
}

#[test]
fn cancelling_a_deep_reentry_is_linear() {
    fn stall(lock: &Lock, depth: usize) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(
            async move { if depth == 0 { pending().await } else { lock.run(stall(lock, depth - 1)).await.unwrap() } },
        )
    }
    assert_linear(10_000, |size| assert!(stall(&client().lock("/deep"), size).now_or_never().is_none()));
}

#[test]
fn a_task_that_reenters_and_scopes_its_successor_is_linear() {
    struct Successor(Pin<Box<dyn Future<Output = Result<Option<Successor>, LockError>>>>);

    /// Re-enters, and scopes the next one through the innermost lock or through `outermost`.
    fn step(lock: Lock, outermost: Option<HeldLock>, left: usize) -> Pin<Box<dyn Future<Output = Option<Successor>>>> {
        Box::pin(async move {
            tokio::task::yield_now().await;
            let scope_next = async {
                let through = outermost.clone().or_else(current)?;
                Some(Successor(Box::pin(through.scope(step(lock.clone(), outermost, left.checked_sub(1)?)))))
            };
            lock.run(scope_next).await.unwrap()
        })
    }

    for through_outermost in [false, true] {
        assert_linear(4000, |size| {
            let lock = client().lock("/relay");
            let guard = now(lock.acquire());
            let outermost = through_outermost.then(|| HeldLock::clone(&guard));
            let mut next = Some(Successor(Box::pin(guard.scope(step(lock, outermost, size)))));
            while let Some(Successor(mut task)) = next {
                assert!(task.as_mut().now_or_never().is_none(), "it waits once, and so listens for a loss");
                next = now(task);
            }
        });
    }
}

#[test]
fn a_long_chain_is_dropped_on_a_small_stack() {
    on_stack_of(256 << 10, || {
        let lock = client().lock("/long");
        let mut guard: LockGuard = now(lock.acquire());
        for _ in 0..10_000 {
            guard = now(guard.scope(lock.acquire())).unwrap();
        }
        // The guard keeps the entries, and the handle then keeps the views.
        let handle = HeldLock::clone(&guard);
        drop(guard);
        assert!(!handle.is_held());
        drop(handle);
        drop(now(lock.try_acquire()));
    });
}
