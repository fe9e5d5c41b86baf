//! Long lists cost time in proportion to their length, counted in steps. Deep chains cost at most their depth squared.

use std::future::{Future, pending};
use std::pin::Pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::STEPS;
use crate::backend::memory::Memory;
use crate::config::ClientConfig;
use crate::engine::{Engine, Handle};
use crate::{Client, ErrorKind, HeldLock, Lock, LockError, LockGuard, current};

fn client() -> Client {
    let config = ClientConfig::in_process("test");
    let engine = Engine::in_process("default", config.settings(), Memory::new());
    Client(Handle::new(engine, String::new(), config.default_wait()))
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

/// The most calls that can nest around one more. A small stack would overflow if such a chain were dropped by recursion.
const DEEP: usize = 999;

/// Nested bodies poll each other, so they need a stack for their own frames.
fn with_a_large_stack(job: impl FnOnce() + Send) {
    on_stack_of(512 << 20, job);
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
    assert_linear(10_000, |size| {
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
fn each_of_many_nested_paths_can_be_reentered() {
    with_a_large_stack(|| {
        let client = client();
        let locks: Vec<_> = paths(DEEP).iter().map(|path| client.lock(path).timeout(Duration::ZERO)).collect();
        now(nest(&locks, &|| {
            let tokens: Vec<_> = locks.iter().map(|lock| now(lock.run(token()))).collect();
            assert!(tokens.is_sorted_by(|outer, inner| outer < inner));
        }));
    });
}

#[test]
fn taking_further_locks_inside_a_long_list_is_linear() {
    assert_linear(10_000, |size| {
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
fn keeping_many_locks_is_linear() {
    assert_linear(10_000, |size| {
        let client = client();
        let keeping = crate::keep_locks(async {
            for path in paths(size) {
                client.lock(path).run(async {}).await.unwrap();
                // Each poll of the `keep_locks` checks its locks.
                tokio::task::yield_now().await;
            }
        });
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(keeping).unwrap();
    });
}

#[test]
fn a_list_over_kept_paths_is_linear() {
    assert_linear(10_000, |size| {
        let client = client();
        now(crate::keep_locks(async {
            paths(size).iter().for_each(|path| now(client.lock(path).run(async {})));
            now(client.lock_all(paths(size)).run(async {}));
        }));
    });
}

#[test]
fn calls_nest_1000_deep_and_no_deeper() {
    with_a_large_stack(|| {
        let locks = vec![client().lock("/deep"); 1001];
        now(nest(&locks[1..], &|| {}));
        now(crate::keep_locks(nest(&locks[1..], &|| {}))).unwrap();
        let too_deep = nest(&locks, &|| unreachable!()).now_or_never().unwrap().unwrap_err();
        assert_eq!((too_deep.kind(), too_deep.path()), (ErrorKind::Overloaded, "/deep"));
    });
}

/// Each level waits once, so the innermost is polled through all the others each time.
#[test]
fn nested_shields_that_wait_cost_their_depth_squared() {
    fn descend(lock: Lock, depth: usize) -> BoxFuture<'static, ()> {
        let inner = lock.clone();
        let body = async move {
            tokio::task::yield_now().await;
            if depth > 0 {
                descend(inner, depth - 1).await;
            }
        };
        lock.run_to_completion(body).map(Result::unwrap).boxed()
    }
    for keeps_locks in [false, true] {
        let [small, large] = [30, 300].map(|depth| {
            on_stack_of(512 << 20, || {
                let calls = descend(client().lock("/a"), depth);
                let calls = if keeps_locks { crate::keep_locks(calls).map(Result::unwrap).boxed() } else { calls };
                tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(calls);
                STEPS.get()
            })
        });
        assert!(large <= 150 * small, "{small} steps, and {large} at ten times the depth");
    }
}

#[test]
fn deep_reentry_works_with_limits_and_across_clients_too() {
    with_a_large_stack(|| now(nest(&vec![client().lock("/deep"); DEEP], &|| {})));
    with_a_large_stack(|| {
        let pair = [client(), client()].map(|client| client.lock("/deep").hold_at_most(Duration::from_secs(3600)));
        now(nest(&pair.into_iter().cycle().take(DEEP).collect::<Vec<_>>(), &|| {}));
    });
}

#[test]
fn a_deep_reentry_can_be_cancelled() {
    fn stall(lock: &Lock, depth: usize) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(
            async move { if depth == 0 { pending().await } else { lock.run(stall(lock, depth - 1)).await.unwrap() } },
        )
    }
    with_a_large_stack(|| assert!(stall(&client().lock("/deep"), DEEP).now_or_never().is_none()));
}

#[test]
fn a_long_line_of_tasks_can_each_reenter_and_scope_the_next() {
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
        on_stack_of(256 << 10, || {
            let lock = client().lock("/relay");
            let guard = now(lock.acquire());
            let outermost = through_outermost.then(|| HeldLock::clone(&guard));
            let mut next = Some(Successor(Box::pin(guard.scope(step(lock, outermost, DEEP / 2)))));
            while let Some(Successor(mut task)) = next {
                assert!(task.as_mut().now_or_never().is_none(), "it waits once, and so listens for a loss");
                next = now(task);
            }
        });
    }
}

#[test]
fn a_long_chain_is_dropped_on_a_small_stack() {
    on_stack_of(128 << 10, || {
        let lock = client().lock("/long");
        let mut guard: LockGuard = now(lock.acquire());
        for _ in 0..DEEP {
            guard = now(guard.scope(lock.acquire())).unwrap();
        }
        // The guard keeps the holds, and the handle then keeps the calls.
        let handle = HeldLock::clone(&guard);
        drop(guard);
        assert!(!handle.is_held());
        drop(handle);
        drop(now(lock.try_acquire()));
    });
}
