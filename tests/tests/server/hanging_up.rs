//! A server, or something in front of it, accepts sessions but hangs up on one particular request.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use zklock_runtime::ErrorKind;
use zklock_tests::{ClientBuilder, Server, eventually, opcode, within};

use crate::caller::cycle;
use crate::kinds::for_every_kind;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[tokio::test]
async fn the_dials_back_off_and_the_call_fails_after_the_connect_timeout_and_says_why() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let hangs_up_on = async |code: i32| {
            let (link, resource) = (server.proxy(), resource.part(&code.to_string()));
            let client = ClientBuilder::new(&link.address()).duration("connect_timeout", CONNECT_TIMEOUT).build();
            eventually("the client to connect", || async { client.check().await.is_ok() }).await;
            let earlier_dials = link.accepted_connections();
            link.hang_up_on(code);

            let start = Instant::now();
            let error = within("the call to fail", resource.lock(&client).acquire()).await.unwrap_err();
            let (took, dials) = (start.elapsed(), (link.accepted_connections() - earlier_dials) as u64);
            let report = format!("opcode {code}: {dials} dials in {took:?}: {error}");
            assert!(error.kind() == ErrorKind::Unavailable && took < 3 * CONNECT_TIMEOUT, "{report}");
            // A loaded machine may get through too few dials to tell a habit from an accident.
            assert!(error.to_string().contains("hanging up") || (dials <= 2 && report.contains("broke")), "{report}");
            // Five pauses reach the longest of 1 s, and jitter may halve each. Each dial can count twice, since the
            // client crate opens a connection of its own after a hang-up, which zklock closes unused.
            assert!((1..=2 * (8 + 2 * took.as_secs())).contains(&dials), "{report}");

            link.heal();
            eventually("the client to connect", || async { client.check().await.is_ok() }).await;
            cycle(&resource.lock(&client)).await;
            resource.assert_no_node_left(&observer).await;
        };
        join_all([opcode::CREATE_CONTAINER, opcode::CREATE2, opcode::GET_CHILDREN].map(hangs_up_on)).await;
    })
    .await;
}
