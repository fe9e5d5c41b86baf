//! A watch under faults, and what it costs the server.

use std::time::Duration;

use futures_util::future::try_join_all;
use zklock_runtime::{ErrorKind, LockError, Participant, Watch};
use zklock_tests::{
    ClientBuilder, Observer, Server, eventually, opcode, patient_client, short_session_client, unique_path, within,
};
use zookeeper_client::{Acl, AuthId, Permission};

/// Far below the 40 s after which a patient client reads everything again, so that this cannot hide a missed change.
const PROMPTLY: Duration = Duration::from_secs(20);

async fn next(watch: &mut Watch<Vec<Participant>>) -> Result<Vec<String>, LockError> {
    let state = tokio::time::timeout(PROMPTLY, watch.next()).await.expect("the watch has missed a change").unwrap();
    Ok(state?.into_iter().map(|participant| participant.identity).collect())
}

async fn until(watch: &mut Watch<Vec<Participant>>, wanted: &[&str]) {
    while next(watch).await.unwrap() != wanted {}
}

async fn permit(observer: &Observer, path: &str, permission: Permission) {
    observer.client().await.set_acl(path, &[Acl::new(permission, AuthId::anyone())], None).await.unwrap();
}

#[tokio::test]
async fn a_watch_carries_on_across_a_reconnection_a_new_session_and_throttling() {
    let server = Server::shared().await;
    let (proxy, path) = (server.proxy(), unique_path("watch"));
    let (lock, mut watch) =
        (patient_client(&server.address()).lock(&path), patient_client(&proxy.address()).lock(&path).watch());
    until(&mut watch, &[]).await;

    proxy.refuse();
    let guard = lock.clone().identity("in the outage").acquire().await.unwrap();
    proxy.heal();
    until(&mut watch, &["in the outage"]).await;

    proxy.expire_sessions().await;
    drop(guard);
    let guard = lock.clone().identity("in a new session").acquire().await.unwrap();
    until(&mut watch, &["in a new session"]).await;
    assert!(proxy.sessions().len() > 1);

    proxy.throttle(opcode::GET_CHILDREN, 2);
    drop(guard);
    let guard = lock.identity("throttled").acquire().await.unwrap();
    until(&mut watch, &["throttled"]).await;

    // The listing is in flight when its connection breaks.
    proxy.hang_up_on(opcode::GET_CHILDREN);
    let connections = proxy.accepted_connections();
    guard.release().await;
    let heal = async {
        eventually("a reconnection", || async { proxy.accepted_connections() > connections }).await;
        proxy.heal();
    };
    tokio::join!(heal, until(&mut watch, &[]));
}

#[tokio::test]
async fn a_long_outage_is_reported_once_and_the_state_follows_it() {
    let server = Server::shared().await;
    let (proxy, path) = (server.proxy(), unique_path("watch"));
    let _guard = patient_client(&server.address()).lock(&path).identity("a").acquire().await.unwrap();
    let mut watch = ClientBuilder::new(&proxy.address()).set("connect_timeout", "1s").build().lock(&path).watch();
    while next(&mut watch).await.is_err() {}

    proxy.refuse();
    let error = next(&mut watch).await.unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Unavailable, &*path));
    assert!(tokio::time::timeout(Duration::from_secs(3), watch.next()).await.is_err());
    proxy.heal();
    assert_eq!(next(&mut watch).await.unwrap(), ["a"]);
}

#[tokio::test]
async fn a_change_costs_a_few_requests_and_a_quiet_lock_none() {
    let server = Server::shared().await;
    let (proxy, path) = (server.proxy(), unique_path("watch"));
    let lock = patient_client(&server.address()).lock(&path).read();
    let _readers = try_join_all((0..100).map(|_| lock.acquire())).await.unwrap();
    let mut watch = patient_client(&proxy.address()).lock(&path).watch();
    assert_eq!(next(&mut watch).await.unwrap().len(), 100);
    let reads = || [opcode::GET_CHILDREN, opcode::GET_DATA, opcode::MULTI_READ].map(|opcode| proxy.requests(opcode));
    assert_eq!(reads(), [1, 100, 0]);

    assert!(tokio::time::timeout(Duration::from_secs(1), watch.next()).await.is_err());
    assert_eq!(reads(), [1, 100, 0]);
    let _another = lock.acquire().await.unwrap();
    assert_eq!(next(&mut watch).await.unwrap().len(), 101);
    assert_eq!(reads(), [2, 101, 0]);
}

#[tokio::test]
async fn a_dropped_watch_leaves_nothing_on_the_server() {
    let server = Server::start().await;
    let (observer, client) = (server.observer().await, patient_client(&server.address()));
    observer.create("/held", b"").await;
    observer.create_contender("/held/_c_0-lock-", b"a").await;
    let mut watch = client.lock_all(["/held", "/missing/too"]).watch();
    until(&mut watch, &["a"]).await;
    assert_eq!(server.stats().await.watches, 3);
    drop(watch);
    eventually("the watches to go", || async { server.stats().await.watches == 0 }).await;

    // These are dropped at any point of their first survey.
    for polls in 0..20 {
        let mut watch = client.lock_all(["/held", "/missing/too"]).watch();
        let _ = tokio::time::timeout(Duration::from_micros(300 * polls), watch.next()).await;
    }
    client.lock("/held").participants().await.unwrap();
    eventually("the watches to go", || async { server.stats().await.watches == 0 }).await;
}

/// A server drops a watch in silence if its client may not read the node when the watch fires.
#[tokio::test]
async fn a_watch_that_the_server_has_dropped_is_set_again() {
    let server = Server::shared().await;
    let (observer, path) = (server.observer().await, unique_path("watch"));
    observer.create(&path, b"").await;
    let mut watch = short_session_client(&server.address()).lock(&path).watch();
    until(&mut watch, &[]).await;

    let all_but_reading = Permission::CREATE | Permission::DELETE | Permission::WRITE | Permission::ADMIN;
    permit(&observer, &path, all_but_reading).await;
    observer.create_contender(&format!("{path}/_c_0-lock-"), b"unseen").await;
    permit(&observer, &path, Permission::ALL).await;
    until(&mut watch, &["unseen"]).await;

    permit(&observer, &path, all_but_reading).await;
    assert_eq!(next(&mut watch).await.unwrap_err().kind(), ErrorKind::Denied);
    permit(&observer, &path, Permission::ALL).await;
    assert_eq!(next(&mut watch).await.unwrap(), ["unseen"]);
}

#[tokio::test]
async fn force_release_says_that_an_acl_forbids_it() {
    let server = Server::shared().await;
    let (observer, path) = (server.observer().await, unique_path("break"));
    observer.create(&path, b"").await;
    observer.create_contender(&format!("{path}/_c_0-lock-"), b"").await;
    permit(&observer, &path, Permission::READ | Permission::ADMIN).await;
    let lock = patient_client(&server.address()).lock(&path);
    let token = lock.participants().await.unwrap()[0].token;
    let error = within("the refusal", lock.force_release(token)).await.unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Denied, &*path));
    permit(&observer, &path, Permission::ALL).await;
    assert!(lock.force_release(token).await.unwrap());
}
