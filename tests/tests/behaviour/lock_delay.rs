//! A body that is cut short keeps its lock for a while, so that a write which it has sent can land.

use std::future::pending;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use zklock_runtime::{ErrorKind, Lock, LockError, distributed_lock};
use zklock_tests::{BRIEFLY, enqueue, kind};

use crate::store::{Running, Store};

on_both_stores!(
    by_default_the_attribute_keeps_its_lock_for_two_seconds,
    the_body_goes_at_once_and_the_node_stays,
    local_waiters_and_a_batch_wait_it_out,
    every_exclusive_kind_has_it,
    an_overrun_has_it,
    the_end_of_the_runtime_has_it_even_for_a_body_that_may_finish,
    a_scope_that_is_cut_short_has_it,
    a_scope_has_the_delay_of_its_own_lock_inside_a_reader,
    a_sibling_waits_it_out,
    a_nested_body_delays_the_locks_around_it,
    a_shutdown_waits_it_out,
    a_return_a_panic_a_waiter_a_reader_and_a_guard_have_none,
    zero_releases_at_once,
);

const DELAY: Duration = Duration::from_millis(700);
/// A test that waited this out would time out.
const ENDLESS: Duration = Duration::from_secs(90);

/// Drops the caller of a running body. Gives a moment just before that.
async fn cut_short(mut running: Running) -> Instant {
    let before = Instant::now();
    running.task.abort();
    assert!((&mut running.task).await.unwrap_err().is_cancelled());
    assert!(running.is_destroyed());
    before
}

async fn assert_delayed(next: Lock, since: Instant, delay: Duration) {
    let waited = next.run(async { since.elapsed() }).await.unwrap();
    assert!(waited >= delay, "the lock passed on after {waited:?}");
}

async fn by_default_the_attribute_keeps_its_lock_for_two_seconds(store: &Store) {
    #[distributed_lock(path = "<path..>", timeout = "20s")]
    async fn plain(path: String, body: impl Future<Output = ()>) -> Result<(), LockError> {
        body.await;
        Ok(())
    }
    #[distributed_lock(path = "<path..>", lock_delay = "0s")]
    async fn immediate(path: String, body: impl Future<Output = ()>) -> Result<(), LockError> {
        body.await;
        Ok(())
    }

    let cut = cut_short(Running::wrapped_in(|body| plain(store.path.clone(), body)).await).await;
    assert_delayed(store.theirs(), cut, Duration::from_secs(2)).await;
    cut_short(Running::wrapped_in(|body| immediate(store.path.clone(), body)).await).await;
    assert!(store.ours().try_acquire().await.is_ok());
}

async fn the_body_goes_at_once_and_the_node_stays(store: &Store) {
    let delay = 4 * DELAY;
    let running = Running::under(store.ours().lock_delay(delay)).await;
    let lock = running.lock.clone();
    let cut = cut_short(running).await;
    assert!(!lock.is_held());
    let own = store.ours().try_acquire().await;
    assert!(own.is_err_and(|error| error.to_string().contains("`lock_delay`")) || cut.elapsed() >= delay);
    assert_delayed(store.theirs(), cut, delay).await;
}

async fn local_waiters_and_a_batch_wait_it_out(store: &Store) {
    for lock in [store.ours(), store.ours().batched()] {
        let running = Running::under(lock.clone().lock_delay(DELAY)).await;
        let next = enqueue(lock.run(async { Instant::now() })).await;
        let cut = cut_short(running).await;
        assert!(next.await.unwrap().unwrap() >= cut + DELAY);
    }
}

async fn every_exclusive_kind_has_it(store: &Store) {
    let (paths, last) = ([store.below("a"), store.below("b")], store.rival.lock(store.below("b")));
    let (written, pool) = (store.below("written"), store.below("pool"));
    let pairs = [
        (store.client.lock_all(paths), last),
        (store.client.lock(&written).write(), store.rival.lock(&written).read()),
        (store.client.lock(&pool).permits(1), store.rival.lock(&pool).permits(1)),
    ];
    let check = async |(ours, theirs): (Lock, Lock)| {
        assert_delayed(theirs, cut_short(Running::under(ours.lock_delay(DELAY)).await).await, DELAY).await;
    };
    futures_util::future::join_all(pairs.map(check)).await;
}

async fn an_overrun_has_it(store: &Store) {
    let start = Instant::now();
    let overrun = store.ours().hold_at_most(BRIEFLY).lock_delay(DELAY).run(pending::<()>()).await;
    assert_eq!(kind(overrun), ErrorKind::Overrun);
    assert_delayed(store.theirs(), start, BRIEFLY + DELAY).await;
}

async fn the_end_of_the_runtime_has_it_even_for_a_body_that_may_finish(store: &Store) {
    let lock = store.ours().lock_delay(DELAY);
    let ended = tokio::task::spawn_blocking(move || {
        // The in-process store must not need this runtime's timer, during its end or after it.
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let _running = runtime.block_on(Running::wrapped_in(|body| lock.run_to_completion(body)));
        let before = Instant::now();
        drop(runtime);
        before
    });
    assert_delayed(store.theirs(), ended.await.unwrap(), DELAY).await;
}

async fn a_scope_that_is_cut_short_has_it(store: &Store) {
    let guard = store.ours().lock_delay(DELAY).acquire().await.unwrap();
    let cut = cut_short(Running::wrapped_in(|body| guard.scope(body)).await).await;
    guard.release().await;
    assert!(cut.elapsed() >= DELAY && store.theirs().try_acquire().await.is_ok());
}

async fn a_scope_has_the_delay_of_its_own_lock_inside_a_reader(store: &Store) {
    let outer = store.ours().lock_delay(DELAY).run(async {
        let (lock, reader) = (zklock_runtime::current().unwrap(), store.client.lock(store.below("shared")).read());
        reader.run(async { cut_short(Running::wrapped_in(|body| lock.scope(body)).await).await }).await
    });
    assert_delayed(store.theirs(), outer.await.unwrap().unwrap(), DELAY).await;
}

async fn a_sibling_waits_it_out(store: &Store) {
    let siblings = store.ours().run(async {
        let cut = Instant::now();
        assert!(store.ours().lock_delay(DELAY).run(pending::<()>()).now_or_never().is_none());
        let tried = store.ours().try_acquire().await;
        assert!(tried.is_err_and(|error| error.to_string().contains("was cut short")) || cut.elapsed() >= DELAY);
        assert_delayed(store.ours(), cut, DELAY).await;
    });
    siblings.await.unwrap();
}

async fn a_nested_body_delays_the_locks_around_it(store: &Store) {
    for inner in [store.ours(), store.client.lock(store.below("inner"))] {
        let outer = store.ours().lock_delay(Duration::ZERO).run(async {
            let lock = zklock_runtime::current().unwrap();
            let inner = inner.lock_delay(DELAY);
            cut_short(Running::wrapped_in(|body| lock.scope(inner.run(body)).map(Result::flatten)).await).await
        });
        assert_delayed(store.theirs(), outer.await.unwrap(), DELAY).await;
    }
}

async fn a_shutdown_waits_it_out(store: &Store) {
    let client = store.private_client("lock_delay = \"700ms\"");
    let cut = cut_short(Running::under(client.lock(&store.path)).await).await;
    client.shutdown(Duration::from_secs(30)).await.unwrap();
    assert!(cut.elapsed() >= DELAY);
    assert!(store.private_client("").lock(&store.path).try_acquire().await.is_ok());
}

async fn a_return_a_panic_a_waiter_a_reader_and_a_guard_have_none(store: &Store) {
    let lock = store.ours().lock_delay(ENDLESS);
    let assert_free = async || drop(store.theirs().acquire().await.unwrap());

    lock.run(tokio::task::yield_now()).await.unwrap();
    assert_free().await;

    let panics = lock.run(async {
        tokio::task::yield_now().await;
        panic!("the body panics");
    });
    assert!(tokio::spawn(panics).await.is_err_and(|error| error.is_panic()));
    assert_free().await;

    let busy = store.theirs().acquire().await.unwrap();
    let waiter = enqueue(lock.run(pending::<()>())).await;
    waiter.abort();
    assert!(waiter.await.is_err());
    drop(busy);
    assert_free().await;

    drop(lock.acquire().await.unwrap());
    assert_free().await;

    let shared = store.below("shared");
    cut_short(Running::under(store.client.lock(&shared).read().lock_delay(ENDLESS)).await).await;
    assert!(store.rival.lock(&shared).write().acquire().await.is_ok());
}

async fn zero_releases_at_once(store: &Store) {
    let client = store.private_client("lock_delay = \"90s\"");
    cut_short(Running::under(client.lock(&store.path).lock_delay(Duration::ZERO)).await).await;
    assert!(client.lock(&store.path).acquire().await.is_ok());
}
