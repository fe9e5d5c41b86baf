//! The ACLs that we set, and those that we meet.

use std::time::Duration;

use zklock_runtime::ErrorKind;
use zklock_tests::{Observer, Server, assert_fails, assert_survives_a_reconnect, unique_path, within};
use zookeeper_client::{Acl, Acls, AuthId, Error, Permission};

use crate::digest::{PASSWORD, PASSWORD_FILE, billing, billing_observer};
use crate::manual::example;
use crate::setup::{Deployment, assert_denied};

async fn set_acl(observer: &Observer, path: &str, acl: &[Acl]) {
    observer.client().await.set_acl(path, acl, None).await.unwrap();
}

/// Creates `path`, for the login `billing` alone.
pub(crate) async fn reserve_for_billing(server: &Server, path: &str) {
    let observer = billing_observer(server).await;
    observer.create(path, b"").await;
    set_acl(&observer, path, &Acls::creator_all()).await;
}

#[tokio::test]
async fn every_node_that_we_create_has_the_acl() {
    let (server, chroot) = (Server::shared().await, unique_path("acl"));
    let deployment = billing(&format!("{}{chroot}", server.address()), "/teams/billing");
    let (client, observer) = (deployment.client(), billing_observer(server).await);
    let _mutex = client.lock("/orders/eu/1").acquire().await.unwrap();
    let _reader = client.lock("/prices").read().acquire().await.unwrap();
    let _permit = client.lock("/pool").permits(1).acquire().await.unwrap();
    let _waiter = tokio::spawn(client.lock("/pool").permits(1).acquire());
    observer.wait_for_children(&format!("{chroot}/teams/billing/pool/leases"), 2).await;

    let (mut unseen, mut seen) = (vec![chroot], 0);
    while let Some(path) = unseen.pop() {
        let acl = observer.acl(&path).await;
        let is_ours = |entry: &Acl| entry.scheme() == "digest" && entry.id().starts_with("billing:");
        assert!(matches!(&acl[..], [entry] if is_ours(entry) && entry.permission() == Permission::ALL), "{path}");
        unseen.extend(observer.children(&path).await.iter().map(|name| format!("{path}/{name}")));
        seen += 1;
    }
    // Chroot and namespace, mutex, reader, semaphore.
    assert_eq!(seen, 3 + 4 + 2 + 6);
}

#[tokio::test]
async fn a_client_without_credentials_can_neither_take_delete_nor_revoke() {
    let (server, namespace) = (Server::shared().await, unique_path("acl"));
    let (deployment, path) = (billing(&server.address(), &namespace), format!("{namespace}/orders/1"));
    let lock = deployment.client().lock("/orders/1");
    let guard = lock.acquire().await.unwrap();
    let node = format!("{path}/{}", lock.participants().await.unwrap()[0].node);

    let stranger = Deployment::with_keys("", &server.address()).client();
    assert_denied(&stranger, &path).await;
    assert_denied(&stranger, &format!("{namespace}/another/key")).await;
    assert_fails(ErrorKind::Denied, stranger.lock(&path).permits(2).acquire()).await;
    assert_fails(ErrorKind::Denied, stranger.lock(&path).revoke()).await;
    assert_fails(ErrorKind::Denied, stranger.lock(&path).participants()).await;
    let plain = server.observer().await.client().await;
    assert_eq!(plain.delete(&node, None).await, Err(Error::NoAuth));
    assert_eq!(plain.set_data(&node, b"__REVOKE__", None).await, Err(Error::NoAuth));

    assert!(guard.is_held());
    assert!(matches!(&lock.participants().await.unwrap()[..], [holder] if !holder.revoke_requested));
}

#[tokio::test]
async fn a_world_readable_lock_can_be_seen_and_no_more() {
    let (address, path) = (Server::shared().await.address(), unique_path("acl"));
    let keys =
        "acl = [\"auth::cdrwa\", \"world:anyone:r\"]\ndigest = { username = \"billing\", password = \"inline\" }";
    let guard = Deployment::with_keys(keys, &address).client().lock(&path).acquire().await.unwrap();
    let stranger = Deployment::with_keys("", &address).client();
    assert_eq!(stranger.lock(&path).participants().await.unwrap()[0].token, guard.token());
    assert_denied(&stranger, &path).await;
    assert_fails(ErrorKind::Denied, stranger.lock(&path).revoke()).await;
}

#[tokio::test]
async fn a_forbidden_path_in_a_list_leaves_the_others_free_and_hides_from_a_walk() {
    let (server, root) = (Server::shared().await, unique_path("acl"));
    let (open, forbidden) = (format!("{root}/a"), format!("{root}/b"));
    reserve_for_billing(server, &forbidden).await;
    let client = Deployment::with_keys("", &server.address()).client();
    let error = assert_fails(ErrorKind::Denied, client.lock_all([&open, &forbidden]).acquire()).await;
    assert_eq!(error.path(), forbidden);
    server.observer().await.wait_for_children(&open, 0).await;

    let _guard = client.lock(&open).try_acquire().await.unwrap();
    let found: Vec<_> = client.locks_under(&root).await.unwrap().into_iter().map(|lock| lock.path).collect();
    assert_eq!(found, [open]);
}

#[tokio::test]
async fn an_acl_that_needs_a_login_is_denied_without_one() {
    let deployment = Deployment::with_keys("acl = [\"auth::cdrwa\"]", &Server::shared().await.address());
    let message = assert_denied(&deployment.client(), &unique_path("acl")).await;
    assert!(message.contains("`acl`"), "{message}");
}

#[tokio::test]
async fn a_directory_that_we_may_not_list_is_denied_and_keeps_no_node() {
    let (server, path) = (Server::shared().await, unique_path("acl"));
    let owner = billing_observer(server).await;
    owner.create(&path, b"").await;
    let blind = Acl::new(Permission::CREATE | Permission::DELETE, AuthId::anyone());
    set_acl(&owner, &path, &[blind, Acl::new(Permission::ALL, AuthId::authed())]).await;
    let client = Deployment::with_keys("", &server.address()).client();
    assert_denied(&client, &path).await;
    owner.wait_for_children(&path, 0).await;
}

#[tokio::test]
async fn an_acl_that_stops_a_release_leaves_no_stuck_lock() {
    let (server, path, other) = (Server::shared().await, unique_path("acl"), unique_path("acl"));
    let (observer, client) = (server.observer().await, Deployment::with_keys("", &server.address()).client());
    observer.create(&path, b"").await;
    set_acl(&observer, &path, &[Acl::new(Permission::CREATE | Permission::READ | Permission::ADMIN, AuthId::anyone())])
        .await;
    for _ in 0..3 {
        within("the lock", client.lock(&path).run(async {})).await.unwrap();
        observer.wait_for_children(&path, 0).await;
    }

    // A caller that is queued already must not keep alive the session whose end it waits for.
    let (lock, rival) = (client.lock(&path), Deployment::with_keys("", &server.address()).client().lock(&path));
    let first = lock.acquire().await.unwrap();
    let second = tokio::spawn(rival.run(async {}));
    observer.wait_for_children(&path, 2).await;
    let third = tokio::spawn(lock.run(async {}));
    observer.wait_for_children(&path, 3).await;
    drop(first);
    for waiter in [second, third] {
        within("a waiter's turn", waiter).await.unwrap().unwrap();
    }
    observer.wait_for_children(&path, 0).await;

    // Closing the session must not take another lock from its holder. Meanwhile the delete is asked for again.
    let bystander = client.lock(&other).acquire().await.unwrap();
    within("the lock", lock.run(async {})).await.unwrap();
    within("another lock", client.lock(unique_path("acl")).run_confirmed(async {})).await.unwrap();
    let outsider = tokio::spawn(rival.run(async {}));
    observer.wait_for_children(&path, 2).await;
    let behind_it = within("a refusal", lock.run(async {})).await.unwrap_err();
    assert_eq!(behind_it.kind(), ErrorKind::Denied, "only the bystander's end could let the outsider in");
    set_acl(&observer, &path, &Acls::anyone_all()).await;
    within("the outsider's turn", outsider).await.unwrap().unwrap();
    observer.wait_for_children(&path, 0).await;
    assert!(bystander.is_held());
    assert_eq!(observer.children(&other).await.len(), 1);
}

#[tokio::test]
async fn the_lease_works_for_a_client_that_may_touch_only_its_own_subtree() {
    const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
    let server = Server::start().await;
    reserve_for_billing(&server, "/teams/billing").await;
    let admin = Observer::connect_as(&server.address(), "admin", "admin").await;
    for path in ["/teams", "/zookeeper", "/"] {
        set_acl(&admin, path, &Acls::creator_all()).await;
    }
    assert_eq!(billing_observer(&server).await.client().await.list_children("/").await, Err(Error::NoAuth));

    let proxy = server.proxy();
    let toml = format!("{}session_timeout = \"{SESSION_TIMEOUT:?}\"", example("Digest and ACLs", "toml"));
    let deployment = Deployment::new(&toml, &proxy.address());
    deployment.write(PASSWORD_FILE, PASSWORD);
    let client = deployment.client();
    assert_eq!(within("the check", client.check()).await.unwrap().session_timeout, Some(SESSION_TIMEOUT));
    client.lock("/orders/1").run(tokio::time::sleep(3 * SESSION_TIMEOUT)).await.unwrap();
    assert_survives_a_reconnect(&client, &proxy, "/orders/1").await;
    assert_eq!(proxy.sessions().len(), 1);
}
