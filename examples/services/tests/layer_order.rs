//! A timeout has to lie outside `ShieldLayer`. `Router` and `ServiceBuilder` write that in opposite orders.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Request, StatusCode};
use axum::routing::get;
use tower::{ServiceBuilder, ServiceExt};
use tower_http::timeout::TimeoutLayer;
use zklock_runtime::testing::TestStore;
use zklock_runtime::{ShieldLayer, distributed_lock};

const WORK: Duration = Duration::from_secs(5);

#[distributed_lock(path = "/orders/7", on_lock_error = |error| panic!("{error}"))]
async fn ship(State(has_shipped): State<Arc<AtomicBool>>) {
    tokio::time::sleep(WORK).await;
    has_shipped.store(true, SeqCst);
}

fn timeout() -> TimeoutLayer {
    TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::from_secs(1))
}

/// Whether the handler runs to its end after its request has timed out.
async fn finishes(add_layers: impl FnOnce(Router) -> Router) -> bool {
    let _store = TestStore::install();
    let has_shipped = Arc::new(AtomicBool::new(false));
    let router = add_layers(Router::new().route("/", get(ship)).with_state(has_shipped.clone()));
    let response = router.oneshot(Request::new(Body::empty())).await.unwrap();
    assert_eq!(response.status(), StatusCode::GATEWAY_TIMEOUT);
    tokio::time::sleep(WORK).await;
    has_shipped.load(SeqCst)
}

#[tokio::test(start_paused = true)]
async fn on_a_router_the_shield_comes_first() {
    assert!(finishes(|router| router.layer(ShieldLayer::new()).layer(timeout())).await);
    assert!(!finishes(|router| router.layer(timeout()).layer(ShieldLayer::new())).await);
}

#[tokio::test(start_paused = true)]
async fn in_a_service_builder_the_shield_comes_last() {
    assert!(finishes(|router| router.layer(ServiceBuilder::new().layer(timeout()).layer(ShieldLayer::new()))).await);
    assert!(!finishes(|router| router.layer(ServiceBuilder::new().layer(ShieldLayer::new()).layer(timeout()))).await);
}
