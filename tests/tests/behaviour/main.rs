//! What callers are promised, checked on the in-process store and on a real ZooKeeper server by the same tests.

/// Runs each of these `async fn(Store)` as two tests.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        on_both_stores!(@ in_process: $($test)*);
        on_both_stores!(@ zookeeper: $($test)*);
    };
    (@ $store:ident: $($test:ident)*) => {
        mod $store {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                let store = crate::store::Store::$store(stringify!($test)).await;
                zklock_tests::within("the test to end", super::$test(&store)).await;
                store.assert_nothing_left().await;
            }
        )*}
    };
}

mod blocking;
mod cancellation;
mod combining;
mod deadlocks;
mod exclusion;
mod exits;
mod first_use;
mod giving_up;
mod identity;
mod in_process_only;
mod keep_locks;
mod kinds;
mod latch;
mod lifecycle;
mod lock_delay;
mod long_chains;
mod loss;
mod mixed_kinds;
mod nesting;
mod numbered_keys;
mod once;
mod periods;
mod reentrancy;
mod repeat;
mod share;
mod shield;
mod store;
mod test_store_escape;
mod threads;
mod wakers;
mod watching;
