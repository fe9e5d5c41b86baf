//! The attribute on actix-web handlers, whose futures are not `Send`.

use std::rc::Rc;
use std::time::Duration;

use actix_web::error::InternalError;
use actix_web::http::StatusCode;
use actix_web::{App, post, test, web};
use zklock_runtime::testing::TestStore;
use zklock_runtime::{LockError, distributed_lock};

/// A 503 invites a retry, which is safe only if the handler's body never started.
fn lock_failed<T>(error: LockError) -> actix_web::Result<T> {
    // The message names hosts and holders, which is for the log and not for callers.
    tracing::warn!("{error}");
    let status = if error.body_started() { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::SERVICE_UNAVAILABLE };
    Err(InternalError::new("the order's lock failed", status).into())
}

#[post("/orders/{id}/ship")]
#[distributed_lock(path = "/orders/<id>", timeout = "0s", bind = lock, on_lock_error = lock_failed)]
async fn ship(id: web::Path<u64>) -> actix_web::Result<String> {
    let reply = Rc::new(format!("shipped under {}", lock.path()));
    tokio::time::sleep(Duration::from_secs(1)).await; // Stands for the work.
    Ok(reply.to_string())
}

#[actix_web::test]
async fn a_handler_runs_under_its_lock_and_not_without_it() {
    tokio::time::pause();
    let store = TestStore::install();
    let app = test::init_service(App::new().service(ship)).await;
    let post = |uri| test::TestRequest::post().uri(uri).to_request();

    let other_process = store.hold("/orders/7").await.unwrap();
    assert_eq!(test::call_service(&app, post("/orders/7/ship")).await.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(test::call_and_read_body(&app, post("/orders/8/ship")).await, "shipped under /orders/8");
    drop(other_process);
    assert_eq!(test::call_and_read_body(&app, post("/orders/7/ship")).await, "shipped under /orders/7");
}

#[actix_web::test]
async fn a_lock_that_is_lost_during_the_body_invites_no_retry() {
    tokio::time::pause();
    let store = TestStore::install();
    let app = test::init_service(App::new().service(ship)).await;
    let request = test::call_service(&app, test::TestRequest::post().uri("/orders/7/ship").to_request());
    let lose = async {
        store.wait_until_held("/orders/7").await;
        assert!(store.lose("/orders/7"));
    };
    let (response, ()) = tokio::join!(request, lose);
    assert_eq!(response.status(), StatusCode::INTERNAL_SERVER_ERROR);
}
