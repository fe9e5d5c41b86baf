//! The attribute on actix-web handlers, whose futures are not `Send`.

use std::rc::Rc;

use actix_web::http::StatusCode;
use actix_web::{App, ResponseError, post, test, web};
use zklock_runtime::testing::TestStore;
use zklock_runtime::{LockError, distributed_lock};

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct ApiError(#[from] LockError);

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        StatusCode::SERVICE_UNAVAILABLE
    }
}

#[post("/orders/{id}/ship")]
#[distributed_lock(path = "/orders/<id>", timeout = "0s", bind = lock)]
async fn ship(id: web::Path<u64>) -> Result<String, ApiError> {
    let reply = Rc::new(format!("shipped under {}", lock.path()));
    actix_web::rt::task::yield_now().await;
    Ok(reply.to_string())
}

#[actix_web::test]
async fn a_handler_runs_under_its_lock_and_not_without_it() {
    let store = TestStore::install();
    let app = test::init_service(App::new().service(ship)).await;
    let post = |uri| test::TestRequest::post().uri(uri).to_request();

    let other_process = store.hold("/orders/7").await.unwrap();
    assert_eq!(test::call_service(&app, post("/orders/7/ship")).await.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(test::call_and_read_body(&app, post("/orders/8/ship")).await, "shipped under /orders/8");
    drop(other_process);
    assert_eq!(test::call_and_read_body(&app, post("/orders/7/ship")).await, "shipped under /orders/7");
}
