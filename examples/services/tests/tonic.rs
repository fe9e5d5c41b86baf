//! The attribute on a tonic handler, under `#[tonic::async_trait]`, called over a real connection.

use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Request, Response, Status};
use zklock_runtime::testing::TestStore;
use zklock_runtime::{LockError, distributed_lock};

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
    // gRPC clients retry `Unavailable`, which is safe only if no body has started.
    Err(Status::new(if error.any_body_started() { Code::Unknown } else { Code::Unavailable }, error.to_string()))
}

struct Warehouse;

#[tonic::async_trait]
impl Orders for Warehouse {
    #[distributed_lock(
        path = "/orders/<request.get_ref().order_id>",
        timeout = "0s",
        bind = lock,
        on_lock_error = to_status
    )]
    async fn ship(&self, request: Request<ShipRequest>) -> Result<Response<ShipReply>, Status> {
        Ok(Response::new(ShipReply { lock_path: lock.path().into() }))
    }
}

#[tokio::test]
async fn a_handler_runs_under_its_lock_and_not_without_it() {
    let store = TestStore::install();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = format!("http://{}", incoming.local_addr().unwrap());
    tokio::spawn(Server::builder().serve_with_incoming(OrdersServer::new(Warehouse), incoming));
    let mut client = OrdersClient::connect(address).await.unwrap();

    let other_process = store.hold("/orders/7").await.unwrap();
    assert_eq!(client.ship(ShipRequest { order_id: 7 }).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(client.ship(ShipRequest { order_id: 8 }).await.unwrap().get_ref().lock_path, "/orders/8");
    drop(other_process);
    assert_eq!(client.ship(ShipRequest { order_id: 7 }).await.unwrap().get_ref().lock_path, "/orders/7");
}
