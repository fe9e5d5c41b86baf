//! After any outage a client works again by itself, and says how it stands meanwhile.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::net::TcpListener;
use zklock_runtime::ConnectionState::{Connected, Lost, Reconnected, Suspended};
use zklock_runtime::ErrorKind;
use zklock_tests::{
    ClientBuilder, Ensemble, Mode, SHORT_SESSION, Server, default_client, eventually, opcode, patient_client,
    short_session_client, unique_path, within,
};

use crate::caller::{Caller, assert_served_in_order, cycle};
use crate::kinds::{Kind, Together, for_every_kind};
use crate::leftovers::assert_no_node_left;

#[tokio::test]
async fn an_application_may_start_before_zookeeper() {
    let (server, together) = (Server::start().await, Together::new());
    server.kill();
    for_every_kind(async |resource| {
        let client = patient_client(&server.address());
        let error = resource.lock(&client).timeout(Duration::from_millis(200)).run(async {}).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");

        let waiting = Caller::start(&resource.lock(&client));
        together.once(async || server.restart().await).await;
        waiting.finish().await;
        resource.assert_no_node_left(&server.observer().await).await;
    })
    .await;
}

#[tokio::test]
async fn a_client_works_again_after_an_outage_longer_than_its_session() {
    let (server, together) = (Server::start().await, Together::new());
    let (client, observer) = (short_session_client(&server.address()), server.observer().await);
    for_every_kind(async |resource| {
        let mut holder = resource.holder(&resource.lock(&client), &observer).await;
        let token = holder.lock().await.token();
        let waiter = resource.waiter(&resource.rival(&client), &observer).await;

        together.once(async || server.kill()).await;
        holder.expect_lost().await;
        tokio::time::sleep(SHORT_SESSION).await;
        // The restart revives the session, and with it the node of the holder that has gone.
        together.once(async || server.restart().await).await;
        assert!(waiter.finish().await > token);
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}

#[tokio::test]
async fn a_client_works_again_after_the_servers_data_is_wiped() {
    let (server, together) = (Server::start().await, Together::new());
    let client = ClientBuilder::new(&server.address()).set("namespace", "app").set("connect_timeout", "60s").build();
    for_every_kind(async |resource| {
        // Puts the client far ahead of the empty server, which refuses those who have seen more than it has.
        for _ in 0..20 {
            cycle(&resource.lock(&client)).await;
        }
        let (stored, observer) = (resource.in_namespace("app"), server.observer().await);
        let holder = stored.holder(&resource.lock(&client), &observer).await;
        let waiter = stored.waiter(&resource.rival(&client), &observer).await;
        drop(observer);

        together.once(async || server.wipe()).await;
        together.once(async || server.restart().await).await;
        holder.expect_lost().await;
        waiter.finish().await;
        cycle(&resource.lock(&client)).await;
        assert_no_node_left(&server.observer().await, "/app").await;
    })
    .await;
}

#[tokio::test]
async fn an_expiry_stops_the_holder_and_later_calls_work() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let link = server.proxy();
        let client = patient_client(&link.address());
        let mut holder = Caller::holding(&resource.lock(&client)).await;
        let token = holder.lock().await.token();

        link.expire_sessions().await;
        holder.expect_lost().await;
        assert!(cycle(&resource.lock(&client)).await > token);
        assert_eq!(link.sessions().len(), 2);
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}

#[tokio::test]
async fn a_waiter_whose_session_expires_queues_again_at_the_back() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let link = server.proxy();
        let (client, other) = (patient_client(&link.address()), patient_client(&server.address()));
        let holder = resource.holder(&resource.rival(&other), &observer).await;
        let expired = resource.waiter(&resource.lock(&client), &observer).await;
        let behind = resource.waiter(&resource.rival(&other), &observer).await;
        let before = resource.queue(&observer).await;

        link.expire_sessions().await;
        assert!(!resource.wait_for_queue(&observer, 3).await.contains(&before[1]));
        assert_served_in_order([holder, behind, expired]).await;
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}

#[tokio::test]
async fn the_states_tell_a_blip_from_an_expiry_and_end_at_shutdown() {
    let server = Server::shared().await;
    let (link, path) = (server.proxy(), unique_path("states"));
    let client = patient_client(&link.address());
    let mut states = client.states();
    let mut next = async || within("a state", states.next()).await;
    cycle(&client.lock(&path)).await;
    assert_eq!(next().await, Some(Connected));

    link.refuse();
    assert_eq!(next().await, Some(Suspended));
    link.heal();
    assert_eq!(next().await, Some(Reconnected));

    link.refuse();
    link.expire_sessions().await;
    link.heal();
    assert_eq!([next().await, next().await, next().await], [Suspended, Lost, Reconnected].map(Some));

    assert_no_node_left(&server.observer().await, &path).await;
    client.shutdown(zklock_tests::PATIENCE).await.unwrap();
    assert_eq!(next().await, None);
}

#[tokio::test]
async fn an_outage_that_outlasts_the_lease_is_reported_as_lost_while_it_lasts() {
    let server = Server::shared().await;
    let (link, path) = (server.proxy(), unique_path("states"));
    let client = short_session_client(&link.address());
    let holder = Caller::holding(&client.lock(&path)).await;
    let mut states = client.states();
    let mut next = async || within("a state", states.next()).await.unwrap();
    next().await;

    link.silence();
    assert_eq!([next().await, next().await], [Suspended, Lost]);
    holder.expect_lost().await;
    link.heal();
    assert_eq!(next().await, Reconnected);
    assert_no_node_left(&server.observer().await, &path).await;
}

#[tokio::test]
async fn a_cut_off_leader_fails_the_check_and_grants_nothing_and_tokens_rise_under_the_next() {
    let (ensemble, together) = (Ensemble::start().await, Together::new());
    let leader = ensemble.leader().await;
    let client = ClientBuilder::new(&ensemble.server(leader).address()).set("connect_timeout", "3s").build();
    eventually("the check to pass", || async { client.check().await.is_ok() }).await;
    for_every_kind(async |resource| {
        let lock = resource.lock(&client);
        let before = cycle(&lock).await;

        together.once(async || ensemble.isolate_unnoticed(leader)).await;
        let (checked, tried) = tokio::join!(client.check(), lock.try_acquire());
        assert_eq!([checked.unwrap_err().kind(), tried.unwrap_err().kind()], [ErrorKind::Unavailable; 2]);
        assert_eq!(ensemble.server(leader).mode().await, Some(Mode::Leader));

        let successor = ensemble.server(ensemble.leader_without(leader).await);
        together.once(async || ensemble.heal()).await;
        let other = patient_client(&successor.address());
        assert!(cycle(&resource.rival(&other)).await > before);
        eventually("the check to pass again", || async { client.check().await.is_ok() }).await;
        resource.assert_no_node_left(&ensemble.observer().await).await;
    })
    .await;
}

#[tokio::test]
async fn the_pause_between_dials_grows_with_jitter_up_to_its_cap() {
    const FIRST: Duration = Duration::from_millis(50);
    const CAP: Duration = Duration::from_millis(400);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let settings = format!("retry_backoff = \"{FIRST:?}\"\nmax_retry_backoff = \"{CAP:?}\"\nconnect_timeout = \"2m\"");
    let client = ClientBuilder::new(&listener.local_addr().unwrap().to_string()).toml(&settings).build();
    let caller = Caller::start(&client.lock("/never"));

    // Without the cap, these dials would take over an hour.
    let mut dials = Vec::new();
    within("twenty dials", async {
        while dials.len() < 20 {
            let _closed_after_the_reading = listener.accept().await.unwrap();
            dials.push(Instant::now());
        }
    })
    .await;
    let pauses: Vec<_> = dials.windows(2).map(|pair| pair[1] - pair[0]).collect();
    // Load can only lengthen a pause, so every bound here but the last is safe from it.
    for (failures, pause) in pauses.iter().enumerate() {
        assert!(*pause >= (FIRST * (1 << failures)).min(CAP) / 2, "{pauses:?}");
    }
    let capped = &pauses[3..];
    let (shortest, longest) = (capped.iter().min().unwrap(), capped.iter().max().unwrap());
    assert!(*shortest < CAP && *longest - *shortest > CAP / 10, "no jitter in {pauses:?}");
    caller.cancel().await;
}

#[tokio::test]
async fn an_idle_client_writes_nothing() {
    let server = Server::start().await;
    let link = server.proxy();
    let (client, observer) = (short_session_client(&link.address()), server.observer().await);
    for_every_kind(async |resource| {
        cycle(&resource.lock(&client)).await;
        eventually("the directory to go", || async { !observer.exists(&resource.root).await }).await;
    })
    .await;

    let (zxid, syncs) = (server.zxid().await, link.requests(opcode::SYNC));
    eventually("a session timeout's worth of renewals", || async { link.requests(opcode::SYNC) > syncs + 6 }).await;
    assert_eq!(server.zxid().await, zxid);
    assert_eq!(link.sessions().len(), 1);
    assert_eq!(server.stats().await.ephemerals, 0);
}

#[tokio::test]
async fn a_parent_that_others_keep_deleting_is_made_again() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let (client, vandal) = (default_client(&server.address()), observer.client().await);
        let (lock, path) = (resource.lock(&client), resource.path());
        let dirs = [format!("{path}/locks"), format!("{path}/leases"), format!("{}/second", resource.root), path];
        let deletions = std::cell::Cell::new(0);

        let delete = async {
            loop {
                let outcomes = join_all(dirs.iter().map(|dir| vandal.delete(dir, None))).await;
                deletions.set(deletions.get() + outcomes.iter().flatten().count());
                let _refused_unless_empty = vandal.delete(&resource.root, None).await;
            }
        };
        let acquire = async {
            let mut last = cycle(&lock).await;
            while deletions.get() < 50 {
                let token = if resource.kind == Kind::Batched {
                    // A batched lock cannot confirm its release.
                    let token = cycle(&lock).await;
                    resource.wait_for_queue(&observer, 0).await;
                    token
                } else {
                    lock.run_confirmed(async { zklock_runtime::current().unwrap().token() }).await.unwrap()
                };
                assert!(std::mem::replace(&mut last, token) < token);
            }
        };
        tokio::select! {
            () = delete => {}
            () = within("fifty deletions of a parent", acquire) => {}
        }
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}
