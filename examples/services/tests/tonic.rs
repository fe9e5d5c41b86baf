//! The attribute on a tonic handler, under `#[tonic::async_trait]`, and under `ShieldLayer`, called over a real connection.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Request, Response, Status};
use tower::timeout::TimeoutLayer;
use zklock_runtime::testing::TestStore;
use zklock_runtime::{LockError, ShieldLayer, distributed_lock};
use zklock_tests::eventually;

use self::generated::orders_client::OrdersClient;
use self::generated::orders_server::{Orders, OrdersServer};

#[allow(unreachable_pub)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/shop.Orders.rs"));
}

/// Which order to ship.
#[derive(Clone, prost::Message)]
pub struct ShipRequest {
    #[prost(uint64, tag = "1")]
    order_id: u64,
}

/// The lock under which it was shipped.
#[derive(Clone, prost::Message)]
pub struct ShipReply {
    #[prost(string, tag = "1")]
    lock_path: String,
}

/// `Status` is not ours to give a `From<LockError>`, so `on_lock_error` converts.
fn to_status<T>(error: LockError) -> Result<T, Status> {
    // gRPC clients retry `Unavailable`, which is safe only if the body never started.
    let code = if error.body_started() { Code::Unknown } else { Code::Unavailable };
    // The message names hosts and holders, which is for the log and not for callers.
    tracing::warn!("{error}");
    Err(Status::new(code, "the order's lock failed"))
}

/// An order is shipped as soon as there is a parcel for it.
struct Warehouse {
    parcels: Arc<Semaphore>,
}

#[tonic::async_trait]
impl Orders for Warehouse {
    #[distributed_lock(
        path = "/orders/<request.get_ref().order_id>",
        timeout = "0s",
        bind = lock,
        on_lock_error = to_status
    )]
    async fn ship(&self, request: Request<ShipRequest>) -> Result<Response<ShipReply>, Status> {
        self.parcels.acquire().await.map_err(|_| Status::internal("closed"))?.forget();
        Ok(Response::new(ShipReply { lock_path: lock.path().into() }))
    }
}

/// Where the server's timeout lies, which drops a request as a client that cancels does.
#[derive(Clone, Copy, Debug)]
enum Layers {
    BuiltInTimeout,
    BuiltInTimeoutAndShield,
    TimeoutThenShield,
    ShieldThenTimeout,
}

async fn serve(parcels: &Arc<Semaphore>, limit: Duration, layers: Layers) -> OrdersClient<Channel> {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = format!("http://{}", incoming.local_addr().unwrap());
    let orders = OrdersServer::new(Warehouse { parcels: parcels.clone() });
    let (server, shield, timeout) = (Server::builder(), ShieldLayer::new(), TimeoutLayer::new(limit));
    match layers {
        Layers::BuiltInTimeout => tokio::spawn(server.timeout(limit).serve_with_incoming(orders, incoming)),
        Layers::BuiltInTimeoutAndShield => {
            tokio::spawn(server.timeout(limit).layer(shield).serve_with_incoming(orders, incoming))
        }
        Layers::TimeoutThenShield => {
            tokio::spawn(server.layer(timeout).layer(shield).serve_with_incoming(orders, incoming))
        }
        Layers::ShieldThenTimeout => {
            tokio::spawn(server.layer(shield).layer(timeout).serve_with_incoming(orders, incoming))
        }
    };
    OrdersClient::connect(address).await.unwrap()
}

#[tokio::test]
async fn a_handler_runs_under_its_lock_and_not_without_it() {
    let store = TestStore::install();
    let mut client = serve(&Arc::new(Semaphore::new(2)), zklock_tests::PATIENCE, Layers::TimeoutThenShield).await;

    let other_process = store.hold("/orders/7").await.unwrap();
    assert_eq!(client.ship(ShipRequest { order_id: 7 }).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(client.ship(ShipRequest { order_id: 8 }).await.unwrap().get_ref().lock_path, "/orders/8");
    drop(other_process);
    assert_eq!(client.ship(ShipRequest { order_id: 7 }).await.unwrap().get_ref().lock_path, "/orders/7");
}

#[tokio::test]
async fn a_handler_that_times_out_finishes_only_if_the_timeout_lies_outside_the_shield() {
    for (layers, finishes) in [
        (Layers::BuiltInTimeout, false),
        (Layers::BuiltInTimeoutAndShield, true),
        (Layers::TimeoutThenShield, true),
        (Layers::ShieldThenTimeout, false),
    ] {
        let (store, parcels) = (TestStore::install(), Arc::new(Semaphore::new(0)));
        let mut client = serve(&parcels, Duration::from_millis(100), layers).await;
        client.ship(ShipRequest { order_id: 7 }).await.unwrap_err();
        assert!(store.is_held("/orders/7"), "{layers:?}");

        parcels.add_permits(1);
        eventually("the lock to be released", || async { !store.is_held("/orders/7") }).await;
        let has_shipped = parcels.available_permits() == 0;
        assert_eq!(has_shipped, finishes, "{layers:?}");
    }
}
