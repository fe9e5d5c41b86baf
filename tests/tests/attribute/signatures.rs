//! Signatures and neighbours that need care, with the remedies that the manual gives.

use std::fmt::Display;
use std::pin::Pin;

use async_recursion::async_recursion;
use futures_util::{StreamExt, stream};
use tracing::instrument;
use zklock_runtime::testing::TestStore;
use zklock_runtime::{LockError, distributed_lock};

use crate::held_path;

#[tokio::test]
async fn parameters_and_fields_may_be_configured_away() {
    struct Pair {
        a: String,
        #[cfg(not(test))]
        b: String,
    }

    #[distributed_lock(path = "/<a>")]
    async fn run(
        #[cfg_attr(test, cfg(not(test)))] _gone: String,
        #[cfg_attr(true, allow(unused), cfg_attr(test, cfg(false)))] _gone_too: String,
        #[cfg_attr(not(test), cfg(false))] kept: String,
        Pair {
            a,
            #[cfg(not(test))]
                b: _b,
        }: Pair,
    ) -> Result<String, LockError> {
        Ok(kept + &held_path())
    }

    let _store = TestStore::install();
    assert_eq!(run("k".into(), Pair { a: "a".into() }).await.unwrap(), "k/a");
}

#[test]
fn the_lock_is_listed_before_an_attribute_that_removes_async() {
    #[distributed_lock(path = "/main")]
    #[tokio::main(flavor = "current_thread")]
    async fn main() -> Result<String, LockError> {
        descend(2).await
    }
    #[distributed_lock(path = "/tree/<depth>")]
    #[async_recursion]
    async fn descend(depth: u8) -> Result<String, LockError> {
        if depth == 0 { Ok(held_path()) } else { descend(depth - 1).await }
    }

    let _store = TestStore::install();
    assert_eq!(main().unwrap(), "/tree/0");
}

#[tokio::test]
async fn behind_impl_trait_the_handler_and_the_body_are_coerced_and_inferred() {
    trait IntoResponse: Display {}
    impl IntoResponse for String {}

    #[distributed_lock(path = "/<id>", on_lock_error = |_| Box::new("refused"))]
    async fn coerced(id: &str) -> impl Display {
        Box::new(1) as Box<dyn Display>
    }
    #[distributed_lock(path = "/<id>", on_lock_error = |_| "refused".into())]
    async fn inferred(id: &str) -> impl IntoResponse {
        held_path()
    }
    #[distributed_lock(path = "/<id>", on_lock_error = |_| String::from("refused"))]
    async fn diverging(id: &str) -> impl IntoResponse {
        panic!("the body ran without a lock")
    }
    #[distributed_lock(path = "/<id>", on_lock_error = |_| Err(409))]
    async fn fallible(id: &str) -> Result<impl IntoResponse, u16> {
        Ok(held_path())
    }

    let _store = TestStore::install();
    assert_eq!([coerced("a").await.to_string(), inferred("a").await.to_string()], ["1", "/a"]);
    let refused = [coerced("").await.to_string(), inferred("").await.to_string(), diverging("").await.to_string()];
    assert_eq!(refused, ["refused"; 3]);
    assert_eq!((fallible("a").await.unwrap().to_string(), fallible("").await.err()), ("/a".into(), Some(409)));
}

#[tokio::test]
async fn a_mock_is_made_from_the_trait_and_the_lock_is_on_the_impl() {
    #[mockall::automock]
    trait Ledger {
        async fn post(&self, id: u64) -> Result<String, LockError>;
    }
    struct Real;
    impl Ledger for Real {
        #[distributed_lock(path = "/ledger/<id>")]
        async fn post(&self, id: u64) -> Result<String, LockError> {
            Ok(held_path())
        }
    }

    let _store = TestStore::install();
    let mut mock = MockLedger::new();
    mock.expect_post().returning(|_| Ok("mocked".into()));
    assert_eq!([Real.post(1).await.unwrap(), mock.post(1).await.unwrap()], ["/ledger/1", "mocked"]);
}

#[tokio::test]
async fn a_returned_stream_runs_unlocked_unless_it_owns_a_guard() {
    #[distributed_lock(path = "/rows")]
    async fn unlocked() -> Result<impl futures_util::Stream<Item = u8>, LockError> {
        Ok(stream::iter([1, 2, 3]))
    }
    async fn guarded() -> Result<impl futures_util::Stream<Item = u8>, LockError> {
        let guard = zklock_runtime::client("default")?.lock("/rows").acquire().await?;
        Ok(stream::iter([1, 2, 3]).take_until(async move { guard.lost().await }))
    }

    let store = TestStore::install();
    let _rows = unlocked().await.unwrap();
    assert!(!store.is_held("/rows"));
    let mut rows = Box::pin(guarded().await.unwrap());
    assert_eq!((rows.next().await, store.lose("/rows"), rows.next().await), (Some(1), true, None));
}

#[tokio::test]
async fn a_boxed_call_restarts_the_compilers_count_of_depth() {
    type Boxed = Pin<Box<dyn Future<Output = Result<String, LockError>> + Send>>;

    macro_rules! nest {
        ($last:ident; $end:expr) => {
            fn $last() -> Boxed {
                Box::pin($end)
            }
        };
        ($outer:ident $inner:ident $($more:ident)*; $end:expr) => {
            #[distributed_lock(path = "/res")]
            #[instrument]
            async fn $outer() -> Result<String, LockError> {
                $inner().await
            }
            nest!($inner $($more)*; $end);
        };
    }
    nest!(a b c d e f; g());
    nest!(g h i j k l; m());
    nest!(m n o p q r; async { Ok(held_path()) });

    let _store = TestStore::install();
    assert_eq!(tokio::spawn(a()).await.unwrap().unwrap(), "/res");
}
