//! The generated code trips no lint and allows none. Clippy's half of this is checked when clippy runs.

#![forbid(
    unused,
    unreachable_code,
    unused_qualifications,
    unused_results,
    trivial_casts,
    let_underscore_drop,
    unsafe_code
)]
#![forbid(clippy::all, clippy::pedantic, clippy::nursery, clippy::shadow_reuse, clippy::let_underscore_untyped)]

use zklock_runtime::{LockError, distributed_lock};

#[distributed_lock(path = ["/a/<id>", "/b/<name.len()>/<name..>"], client = client, timeout = "60s", bind = (a, _))]
async fn everything(id: u8, name: String, client: &str, _guard: Vec<u8>) -> Result<bool, LockError> {
    const EXPECTED: &str = "/a/1";
    tokio::task::yield_now().await;
    Ok(a.path() == EXPECTED)
}

#[rustfmt::skip]
#[distributed_lock(path = "/res", permits = 3, on_lock_error = drop)]
async fn one_line() { tokio::task::yield_now().await }

#[distributed_lock(path = "/res")]
async fn inner_attribute() -> Result<u8, LockError> {
    #![expect(non_snake_case)]
    let Shouted = 1;
    Ok(Shouted + 1)
}

#[distributed_lock(path = "/res/<id>")]
async fn conditional(#[cfg(not(test))] _absent: String, #[cfg(test)] id: u8) -> Result<u8, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/<p..>/<n>", values(p = "a/b"), each(n = ids.iter()), on_cancel = "finish", bind = all)]
async fn computed(ids: Vec<u8>) -> Result<usize, LockError> {
    tokio::task::yield_now().await;
    Ok(all.len() + ids.into_iter().map(usize::from).sum::<usize>())
}

#[distributed_lock(path = "/<n>", values(n = id + 1), blocking = true, on_lock_error = |_| 0)]
fn blocking(id: u8) -> impl std::fmt::Display {
    id
}

#[test]
fn forbidden_lints_do_not_stop_a_blocking_fn() {
    let _store = zklock_runtime::testing::TestStore::install();
    assert_eq!(blocking(1).to_string(), "1");
}

#[test]
fn forbidden_lints_do_not_stop_the_build() {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let _store = zklock_runtime::testing::TestStore::install();
        one_line().await;
        assert_eq!(computed(vec![1, 2]).await.unwrap(), 5);
        assert!(everything(1, "n".to_owned(), "eu", Vec::new()).await.unwrap());
        assert_eq!((inner_attribute().await.unwrap(), conditional(3).await.unwrap()), (2, 3));
    });
}
