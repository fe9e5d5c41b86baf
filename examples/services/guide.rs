//! The program of docs/guide.md, built from that page. tests/accounts/guide.rs runs it on real servers.

include!(concat!(env!("OUT_DIR"), "/guide.rs"));

/// What the guide's error handling makes of handlers that a reader might add.
#[cfg(test)]
mod tests {
    use zklock_runtime::testing::TestStore;

    use super::*;

    #[distributed_lock(path = "/cards/1", timeout = "0s")]
    async fn charge() -> Result<(), LockError> {
        Ok(())
    }

    #[distributed_lock(path = "/stock/1", timeout = "0s")]
    async fn reserve() -> Result<(), LockError> {
        Ok(())
    }

    async fn order() -> Outcome {
        charge().await?;
        reserve().await?;
        Ok(StatusCode::NO_CONTENT)
    }

    #[distributed_lock(path = "/orders/1", on_lock_error = lock_failed)]
    async fn locked_order(work: impl Future<Output = Outcome>) -> Outcome {
        work.await
    }

    #[tokio::test]
    async fn a_busy_lock_after_a_charge_invites_no_retry() {
        let store = TestStore::install();
        let _another_process = store.hold("/stock/1").await.unwrap();
        assert_eq!(order().await.into_response().status(), StatusCode::INTERNAL_SERVER_ERROR);
        assert_eq!(locked_order(order()).await.into_response().status(), StatusCode::INTERNAL_SERVER_ERROR);
    }

    #[tokio::test]
    async fn a_lock_that_is_lost_during_the_body_invites_no_retry() {
        let store = TestStore::install();
        let work = async {
            assert!(store.lose("/orders/1"));
            std::future::pending().await
        };
        assert_eq!(locked_order(work).await.into_response().status(), StatusCode::INTERNAL_SERVER_ERROR);
    }
}
