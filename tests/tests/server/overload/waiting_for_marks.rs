//! The time that a call spends behind the client's other requests is no outage.

use std::time::Duration;

use tokio::task::JoinSet;
use zklock_tests::{ClientBuilder, Server, eventually, within};

use super::rig::tally;
use crate::load::under_load;

/// A session has 128 requests for marks in flight, and each call makes three. So on this link the last call waits for
/// several times `connect_timeout`, as it would behind 20,000 calls at the defaults.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_burst_of_once_calls_that_outlasts_the_connect_timeout_all_run() {
    under_load(async {
        const CALLS: usize = 2000;
        let server = Server::start().await;
        let link = server.proxy();
        let client = ClientBuilder::new(&link.address()).patient().set("connect_timeout", "2s").build();
        eventually("a connection", || async { client.check().await.is_ok() }).await;
        link.delay(Duration::from_millis(100));

        let call = |id| client.lock(format!("/orders/{id}")).once(1).run(async {});
        let calls: JoinSet<_> = (0..CALLS).map(call).collect();
        assert_eq!(tally(&within("every call", calls.join_all()).await), [(None, CALLS)].into());
        eventually("the nodes to go", || async { server.stats().await.ephemerals == 0 }).await;
    })
    .await;
}
