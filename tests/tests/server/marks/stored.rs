//! The mark as a node: its place, its text, its ACL, and its neighbours.

use std::time::Duration;

use zklock_runtime::{ErrorKind, current};
use zklock_tests::{ClientBuilder, Curator, Observer, Server, eventually, patient_client, unique_path, within};
use zookeeper_client::{Acl, AuthId, Permission};

use super::{mark_node, runs};

#[tokio::test]
async fn the_mark_is_a_persistent_text_in_the_namespace_and_outlives_the_locks_directory() {
    let (server, namespace) = (Server::shared().await, unique_path("format"));
    let client =
        ClientBuilder::new(&server.address()).set("namespace", &namespace).set("identity", "billing-2").build();
    let call = client.lock("/jobs/invoices").once(42).run(async { Ok::<_, ()>(current().unwrap().token()) });
    let token = within("the call", call).await.unwrap().unwrap();
    let at = humantime::format_rfc3339_millis(client.marks_under("/").await.unwrap().remove(0).unwrap().at);

    let observer = server.observer().await;
    eventually("the sweep", || async { observer.children(&namespace).await == ["zklock.marks"] }).await;
    assert!(client.locks_under("/").await.unwrap().is_empty());
    client.shutdown(zklock_tests::PATIENCE).await.unwrap();
    assert_eq!(observer.children(&format!("{namespace}/zklock.marks")).await, ["jobs%2Finvoices"]);
    let text = observer.data(&format!("{namespace}/zklock.marks/jobs%2Finvoices")).await.unwrap();
    let expected = format!("zklock mark, version 1\nnumber: 42\nat: {at}\ntoken: {token}\nby: billing-2");
    assert_eq!(String::from_utf8(text).unwrap(), expected);
}

#[tokio::test]
async fn a_mark_that_cannot_be_read_stops_the_job_until_it_is_set() {
    let (server, path) = (Server::shared().await, unique_path("damaged"));
    let (client, observer) = (patient_client(&server.address()), server.observer().await);
    for text in ["", "7", "zklock mark, version 2\nnumber: 0"] {
        observer.create(&mark_node(&path), text.as_bytes()).await;
        let error = client.lock(&path).once(1).run(async {}).await.unwrap_err();
        assert_eq!((error.kind(), error.body_started()), (ErrorKind::Config, false), "{error}");
        assert!(error.to_string().contains(&mark_node(&path)), "{error}");
        assert_eq!(client.marks_under(&path).await.unwrap().remove(0).unwrap_err().path(), path);
    }
    client.lock(&path).set_mark(Some(0)).await.unwrap();
    assert!(runs(client.lock(&path), 1).await);
}

#[tokio::test]
async fn marks_that_are_deleted_by_hand_during_a_run_are_made_again() {
    let (server, namespace) = (Server::shared().await, unique_path("by-hand"));
    let lock = ClientBuilder::new(&server.address()).set("namespace", &namespace).build().lock("/job");
    let observer = server.observer().await;
    assert!(runs(lock.clone(), 1).await);
    let delete = async {
        assert!(observer.delete(&format!("{namespace}/zklock.marks/job")).await);
        assert!(observer.delete(&format!("{namespace}/zklock.marks")).await);
    };
    lock.clone().once(2).run(delete).await.unwrap();
    assert!(!runs(lock, 2).await);
}

#[tokio::test]
async fn the_mark_has_the_clients_acl_and_needs_no_more_than_a_lock_does() {
    let (server, namespace) = (Server::shared().await, unique_path("acl"));
    let password = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&password, "secret").unwrap();
    let digest = format!("digest = {{ username = \"billing\", password_file = {:?} }}", password.path());
    let client = ClientBuilder::new(&server.address())
        .set("namespace", &namespace)
        .toml("acl = [\"auth::cdr\"]")
        .toml(&digest)
        .build();
    assert!(runs(client.lock("/job"), 1).await && runs(client.lock("/job"), 2).await);
    assert!(!runs(client.lock("/job"), 2).await);

    let observer = Observer::connect_as(&server.address(), "billing", "secret").await;
    for node in ["zklock.marks", "zklock.marks/job"] {
        let acl = observer.acl(&format!("{namespace}/{node}")).await;
        let granted = Permission::CREATE | Permission::DELETE | Permission::READ;
        assert!(matches!(&acl[..], [entry] if entry.scheme() == "digest" && entry.permission() == granted), "{acl:?}");
    }
}

#[tokio::test]
async fn a_client_that_may_not_read_or_write_the_mark_is_denied_before_its_body() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    let all_but_read = Permission::CREATE | Permission::DELETE | Permission::WRITE;
    for (node, permission) in [
        ("/zklock.marks/job", all_but_read),
        ("/zklock.marks", Permission::READ | Permission::CREATE),
        ("/zklock.marks", Permission::READ | Permission::DELETE),
    ] {
        let namespace = unique_path("denied");
        let lock = ClientBuilder::new(&server.address()).set("namespace", &namespace).build().lock("/job");
        assert!(runs(lock.clone(), 1).await);
        let acl = [Acl::new(permission, AuthId::anyone())];
        observer.client().await.set_acl(&format!("{namespace}{node}"), &acl, None).await.unwrap();
        let error = lock.once(2).run(async {}).await.unwrap_err();
        assert_eq!((error.kind(), error.body_started()), (ErrorKind::Denied, false), "{error}");
        assert!(error.to_string().contains("zklock.marks"), "{error}");
    }
}

#[tokio::test]
async fn a_quota_that_is_used_up_refuses_before_the_body_and_lets_a_mark_be_removed() {
    let server = Server::builder().property("zookeeper.enforceQuota", true).start().await;
    let observer = server.observer().await;
    // Each has room for the directory and two marks.
    for (namespace, limit) in [("/bytes", "byteHardLimit=260"), ("/count", "countHardLimit=3")] {
        let client =
            ClientBuilder::new(&server.address()).set("namespace", namespace).set("identity", "billing-2").build();
        let quota = format!("/zookeeper/quota{namespace}/zklock.marks");
        observer.create(&format!("{namespace}/zklock.marks"), b"").await;
        observer.create(&format!("{quota}/zookeeper_limits"), format!("count=-1,bytes=-1=;{limit}").as_bytes()).await;
        observer.create(&format!("{quota}/zookeeper_stats"), b"count=1,bytes=0").await;
        let lock = |path: &str| client.lock(path);
        assert!(runs(lock("/a"), i64::MAX).await && runs(lock("/b"), i64::MAX).await);

        let error = lock("/c").once(1).run(async {}).await.unwrap_err();
        assert_eq!((error.kind(), error.body_started()), (ErrorKind::Overloaded, false), "{error}");
        lock("/a").set_mark(None).await.unwrap();
        assert!(runs(lock("/c"), 1).await);
    }
}

#[tokio::test]
async fn curator_shares_the_mutex_and_does_not_see_the_mark() {
    let (server, path) = (Server::shared().await, unique_path("curator"));
    let (curator, lock) = (Curator::connect(&server.address()).await, patient_client(&server.address()).lock(&path));
    let theirs = curator.mutex(&path);
    let body = async { assert!(!theirs.try_acquire(Duration::from_millis(100)).await) };
    lock.clone().once(1).run_confirmed(body).await.unwrap();

    theirs.acquire().await;
    assert_eq!(theirs.participants().await.len(), 1);
    let busy = lock.clone().timeout(Duration::ZERO).once(2).run(async {}).await;
    assert_eq!(busy.unwrap_err().kind(), ErrorKind::Timeout);
    theirs.release().await;
    assert!(!runs(lock.clone(), 1).await && runs(lock, 2).await);
}
