//! No lost notification jams a queue.
//!
//! Since 3.8.4 and 3.9.2, a server drops a watch in silence if its client may not read the node when the watch fires.
//! Debian's 3.8.0 has that change too. Older servers deliver the watch, and the results here have to be the same.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::timeout;
use zklock_runtime::{Client, ErrorKind, LockError};
use zklock_tests::{ClientBuilder, Observer, Server, eventually, patient_client, unique_path, within};
use zookeeper_client::{Acl, AuthId, Permission};

use crate::caller::{Body, Caller};
use crate::kinds::{Kind, Resource, for_every_kind};
use crate::leftovers::assert_no_node_left;

const SESSION_TIMEOUT: Duration = Duration::from_secs(8);
/// A waiter takes about half its session timeout to notice. The rest is for a loaded machine.
const NOTICE: Duration = SESSION_TIMEOUT;

fn client(server: &Server) -> Client {
    ClientBuilder::new(&server.address()).duration("session_timeout", SESSION_TIMEOUT).build()
}

async fn forbid_reading(observer: &Observer, path: &str) {
    let rest = Permission::CREATE | Permission::DELETE | Permission::WRITE | Permission::ADMIN;
    observer.client().await.set_acl(path, &[Acl::new(rest, AuthId::anyone())], None).await.unwrap();
}

/// The first waiter either gets the lock or is told that an ACL is in its way.
async fn assert_leaves_the_head(call: JoinHandle<Result<(), LockError>>) {
    let outcome = timeout(NOTICE, call).await.expect("the first waiter stays at the head of a free lock");
    if let Err(error) = outcome.unwrap() {
        assert!(error.kind() == ErrorKind::Denied && error.to_string().contains("ACL"), "{error}");
    }
}

async fn wait_for_watchers(server: &Server, node: &str, count: usize) {
    eventually("the watches to be set", || async { server.watchers().await.get(node).map_or(0, Vec::len) >= count })
        .await;
}

#[tokio::test]
async fn a_holder_whose_node_becomes_unreadable_is_told_of_the_acl_and_the_queue_moves_on() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let [holding, first, second] = [(); 3].map(|()| client(server));
        let body = Body::default();
        let holder = tokio::spawn(resource.lock(&holding).run(body.clone().run()));
        body.started().await;
        let node = resource.wait_for_queue(&observer, 1).await.remove(0);
        let head = tokio::spawn(resource.rival(&first).run(async {}));
        resource.wait_for_queue(&observer, 2).await;
        let behind = resource.waiter(&resource.rival(&second), &observer).await;
        // A waiter for a permit watches the directory instead of the holder's node.
        wait_for_watchers(server, &node, if resource.kind == Kind::Permit { 1 } else { 2 }).await;

        forbid_reading(&observer, &node).await;
        let error = within("the holder to be stopped", holder).await.unwrap().unwrap_err();
        let (dir, name) = node.rsplit_once('/').unwrap();
        eventually("the holder's node to go", || async { observer.children(dir).await.iter().all(|it| it != name) })
            .await;
        assert_leaves_the_head(head).await;
        body.assert_precedes(&behind.body).await;
        behind.finish().await;

        assert_eq!((error.kind(), error.body_started()), (ErrorKind::Lost, true), "{error}");
        assert!(error.to_string().contains("ACL") && !error.to_string().contains("quorum"), "{error}");
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}

#[tokio::test]
async fn the_queue_moves_on_when_another_librarys_holder_becomes_unreadable_and_then_leaves() {
    let server = Server::shared().await;
    let (observer, path) = (server.observer().await, unique_path("unreadable"));
    observer.create(&path, b"").await;
    let node = observer.create_contender(&format!("{path}/_c_foreign-lock-"), b"").await;
    let head = tokio::spawn(client(server).lock(&path).run(async {}));
    wait_for_watchers(server, &node, 1).await;
    let behind = Caller::start(&client(server).lock(&path));
    observer.wait_for_children(&path, 3).await;

    forbid_reading(&observer, &node).await;
    assert!(observer.delete(&node).await);
    assert_leaves_the_head(head).await;
    behind.finish().await;
    assert_no_node_left(&observer, &path).await;
}

#[tokio::test]
async fn a_waiter_for_a_permit_does_not_hang_when_the_directory_that_it_watches_becomes_unreadable() {
    let server = Server::shared().await;
    let (observer, resource) = (server.observer().await, Resource::new(Kind::Permit));
    let leases = format!("{}/leases", resource.path());
    let holder = resource.holder(&resource.lock(&patient_client(&server.address())), &observer).await;
    let waiting = client(server);
    let head = tokio::spawn(resource.lock(&waiting).run(async {}));
    observer.wait_for_children(&leases, 2).await;
    // The server answers a session in order, so the waiter's listing has set its watch after this.
    for _ in 0..2 {
        waiting.check().await.unwrap();
    }

    forbid_reading(&observer, &leases).await;
    holder.finish().await;
    assert_leaves_the_head(head).await;
    observer.wait_for_children(&format!("{}/locks", resource.path()), 0).await;
}
