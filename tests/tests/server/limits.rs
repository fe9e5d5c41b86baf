//! The server's limits: the end of a sequence counter, and a session's room for paths.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use zklock_runtime::{ConnectionState, ErrorKind, LockGuard};
use zklock_tests::{
    ClientBuilder, Observer, Server, default_client, eventually, in_own_process, opcode, patient_client,
    wait_for_state, within,
};

use crate::caller::{Caller, cycle};
use crate::leftovers::assert_no_node_left;

const DIR: &str = "/worn";
/// No lock is granted on a number above this.
const LAST_USABLE: i32 = i32::MAX - 65_536;

async fn server_with_counter_at(next: i32) -> (Server, Observer) {
    let server = Server::start().await;
    let observer = server.observer().await;
    observer.create(DIR, b"").await;
    server.set_sequence_counter(DIR, next).await;
    (server, observer)
}

/// Runs 16 calls at once from two clients, and asserts that each was alone, on a sound number and a higher token.
async fn contend(server: &Server, observer: &Observer) {
    let clients = [patient_client(&server.address()), patient_client(&server.address())];
    let last_token = tokio::sync::Mutex::new(None);
    let body = async || {
        let token = zklock_runtime::current().unwrap().token();
        let mut last_token = last_token.try_lock().expect("two holders");
        assert!(last_token.replace(token) < Some(token));
        for name in observer.children(DIR).await {
            if observer.stat(&format!("{DIR}/{name}")).await.is_some_and(|stat| stat.czxid == i64::from(token)) {
                let number: i32 = name.split_once("-lock-").unwrap().1.parse().unwrap();
                return assert!((0..=LAST_USABLE).contains(&number), "granted on {name}");
            }
        }
        panic!("the holder has no node");
    };
    let calls = clients.iter().cycle().take(16).map(|client| client.lock(DIR).run(body()));
    within("all calls to be served", try_join_all(calls)).await.unwrap();
    assert_no_node_left(observer, DIR).await;
}

#[tokio::test]
async fn a_directory_near_the_end_of_its_counter_is_drained_and_made_anew() {
    let (server, observer) = server_with_counter_at(LAST_USABLE - 4).await;
    let worn = observer.stat(DIR).await.unwrap().czxid;
    contend(&server, &observer).await;
    assert_ne!(observer.stat(DIR).await.map(|stat| stat.czxid), Some(worn));
}

#[tokio::test]
async fn a_stuck_counter_grants_nothing_until_the_last_holder_has_left() {
    let (server, observer) = server_with_counter_at(i32::MAX).await;
    // Ours get this same number or negative ones, so none of them sorts after it.
    let foreign = observer.create_contender(&format!("{DIR}/_c_foreign-lock-"), b"").await;
    let client = patient_client(&server.address());
    // A call that the server has not answered by its deadline is `Unavailable`, and a new server is slow at first.
    assert_eq!(client.lock(DIR).try_acquire().await.unwrap_err().kind(), ErrorKind::Timeout);
    let lock = client.lock(DIR).timeout(Duration::from_secs(3));
    let (first, second, third) = tokio::join!(lock.acquire(), lock.acquire(), lock.try_acquire());
    assert_eq!([first, second, third].map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::Timeout; 3]);

    assert!(observer.delete(&foreign).await);
    contend(&server, &observer).await;
}

#[tokio::test]
async fn a_worn_directory_with_other_children_gives_exhausted_until_they_go() {
    let (server, observer) = server_with_counter_at(i32::MAX - 100).await;
    let child = format!("{DIR}/settings");
    observer.create(&child, b"kept").await;
    let client = patient_client(&server.address());
    let error = within("the call to fail", client.lock(DIR).acquire()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}");
    assert!(error.to_string().contains("delete it"), "{error}");
    assert_no_node_left(&observer, DIR).await;

    assert!(observer.delete(&child).await);
    cycle(&client.lock(DIR)).await;
    assert_no_node_left(&observer, DIR).await;
}

/// It runs in a process of its own. All clients of a process share zklock's thread, which this much work, unoptimised
/// on a loaded machine, can keep from the short leases of the other tests.
#[tokio::test]
async fn ten_thousand_locks_are_held_across_a_reconnect_and_the_extra_session_closes_after_them() {
    in_own_process(hold_ten_thousand_locks()).await;
}

async fn hold_ten_thousand_locks() {
    const LOCKS: u64 = 10_000;
    let server = Server::start().await;
    let (link, observer) = (server.proxy(), server.observer().await);
    let (client, nodes_at_first) = (default_client(&link.address()), server.stats().await.nodes);
    let calls = (0..LOCKS).map(|id| tokio::spawn(client.lock(format!("/billing/accounts/{id:012}")).acquire()));
    let outcomes = within("all grants", try_join_all(calls)).await.unwrap();
    let guards: Vec<_> = outcomes.into_iter().map(Result::unwrap).collect();
    let (sessions, mut states) = (link.sessions(), client.states());
    assert!(sessions.len() > 1);

    link.refuse();
    wait_for_state(&mut states, ConnectionState::Suspended).await;
    eventually("the server to drop the watches", || async { server.stats().await.watches == 0 }).await;
    link.heal();
    eventually("every node to be watched again", || async { server.stats().await.watches == LOCKS }).await;
    let (last, others) = guards.split_last().unwrap();
    observer.delete(&format!("{}/{}", last.path(), observer.children(last.path()).await[0])).await;
    within("a deletion to be noticed", last.lost()).await;
    let lease = client.check().await.unwrap().lease.unwrap();
    assert!(tokio::time::timeout(lease, others[0].lost()).await.is_err());
    assert!(others.iter().all(|guard| guard.is_held()));
    assert_eq!(link.sessions(), sessions);

    drop(guards);
    eventually("every node and directory to go", || async { server.stats().await.nodes == nodes_at_first }).await;
    eventually("the extra sessions to close", || async { link.live_connections() == 1 }).await;
    assert_eq!(link.requests(opcode::CLOSE_SESSION), sessions.len() as u64 - 1);
    assert_eq!(server.stats().await.watches, 0);
}

#[tokio::test]
async fn a_full_client_fails_at_once_and_the_end_of_its_session_leaves_the_server_up() {
    let server = Server::start().await;
    let (link, observer) = (server.proxy(), server.observer().await);
    let client = ClientBuilder::new(&link.address()).toml("max_sessions = 1").build();
    let lock = |id: usize| client.lock(format!("/full/{id:01000}"));
    let mut guards: Vec<LockGuard> = Vec::new();
    let error = loop {
        match lock(guards.len()).acquire().await {
            Ok(guard) => guards.push(guard),
            Err(error) => break error,
        }
        assert!(guards.len() < 1000, "one session has taken over 1 MiB of paths");
    };
    assert_eq!(error.kind(), ErrorKind::Overloaded, "{error}");
    assert!(error.to_string().contains("max_sessions") && guards.len() > 700, "{error}");
    let refused = lock(guards.len()).acquire().now_or_never().expect("the first poll gives the refusal");
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Overloaded);

    guards.pop().unwrap().release().await;
    let holder = Caller::holding(&lock(guards.len())).await;

    link.expire_sessions().await;
    holder.expect_lost().await;
    assert!(guards.iter().all(|guard| !guard.is_held()));
    assert_eq!(server.stats().await.ephemerals, 0);
    // The transaction that ended the session has to be loadable too.
    server.restart().await;
    drop(guards);
    eventually("the client to connect", || async { client.check().await.is_ok() }).await;
    cycle(&lock(0)).await;
    assert_no_node_left(&observer, "/full").await;
}
