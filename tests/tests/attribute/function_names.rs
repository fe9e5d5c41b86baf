//! A default identity names the locked function. An identity that the user has set stays as it is.

use futures_util::future::{FutureExt, try_join_all};
use zklock_runtime::testing::TestStore;
use zklock_runtime::{LockError, client, current, distributed_lock};

use crate::registered_clients::register;

/// The identity in the node of the innermost lock.
async fn shown(name: &str) -> Result<String, LockError> {
    let mut participants = client(name)?.lock(current().unwrap().path()).participants().await?;
    Ok(participants.remove(0).identity)
}

#[distributed_lock(path = "/named/type", client = name)]
async fn r#type(name: &str) -> Result<String, LockError> {
    shown(name).await
}

#[tokio::test]
async fn the_default_identity_ends_with_the_function() {
    register();
    let identity = r#type("eu").await.unwrap();
    assert!(identity.ends_with(&format!(":{} attribute::function_names::type", std::process::id())), "{identity}");
}

#[tokio::test]
async fn an_identity_on_the_call_or_in_the_configuration_stays_exactly_as_set() {
    #[distributed_lock(path = "/named/leader", client = "eu", identity = "10.0.0.7:80")]
    async fn lead() -> Result<String, LockError> {
        shown("eu").await
    }

    register();
    assert_eq!(lead().await.unwrap(), "10.0.0.7:80");
    let _store = TestStore::install();
    assert_eq!(r#type("default").await.unwrap(), "the code under test");
}

#[tokio::test]
async fn a_long_name_keeps_its_end_within_the_limit_of_an_identity() {
    register();
    for end in ["::f", "::fn", "::fun"] {
        let lock = client("eu").unwrap().lock("/named/long").function(("東".repeat(100) + end).leak());
        let identity = lock.run(shown("eu")).await.unwrap().unwrap();
        assert!(identity.ends_with(end) && (254..=256).contains(&identity.len()), "{identity}");
    }
}

#[tokio::test]
async fn batched_calls_from_different_functions_share_a_node() {
    #[distributed_lock(path = "/named/batch", client = "eu", order = "batched")]
    async fn first() -> Result<(), LockError> {
        Ok(())
    }
    #[distributed_lock(path = "/named/batch", client = "eu", order = "batched")]
    async fn second() -> Result<(), LockError> {
        Ok(())
    }

    register();
    let lock = client("eu").unwrap().lock("/named/batch");
    let guard = lock.acquire().await.unwrap();
    let mut calls = try_join_all([first().boxed(), second().boxed(), first().boxed()]);
    assert!((&mut calls).now_or_never().is_none());
    let participants = lock.participants().await.unwrap();
    assert_eq!(participants.len(), 2);
    assert!(participants[1].identity.ends_with("::first (batched)"), "{participants:?}");
    drop(guard);
    calls.await.unwrap();
}
