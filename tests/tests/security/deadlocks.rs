//! The notices of nested waiters under ACLs.

use std::time::Duration;

use zklock_runtime::ErrorKind;
use zklock_tests::{Server, unique_path, within};

use crate::acl::reserve_for_billing;
use crate::digest::{billing, billing_observer};
use crate::setup::Deployment;

#[tokio::test]
async fn a_notice_has_the_acl_and_a_ring_ends_under_it() {
    let (server, namespace) = (Server::shared().await, unique_path("ring"));
    let (deployment, observer) = (billing(&server.address(), &namespace), billing_observer(server).await);
    let (one, another) = (deployment.client(), deployment.client());
    let (first, second) = (one.lock("/a").acquire().await.unwrap(), another.lock("/b").acquire().await.unwrap());
    let _rival = tokio::spawn(another.lock("/a").run(async {}));
    let _waiter = tokio::spawn(first.scope(one.lock("/b").run(async {})));

    let dir = format!("{namespace}/a%waits");
    let notice = format!("{dir}/{}", observer.wait_for_children(&dir, 1).await[0]);
    let acl = observer.acl(&format!("{namespace}/a")).await;
    assert_eq!(
        (acl[0].scheme(), observer.acl(&dir).await, observer.acl(&notice).await),
        ("digest", acl.clone(), acl.clone())
    );

    let error = within("the ring to end", second.scope(another.lock("/a").run(async {}))).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WouldDeadlock);
    assert!(error.to_string().contains("holds /a and waits for /b"), "{error}");
}

#[tokio::test]
async fn a_client_that_may_not_publish_detects_nothing_and_goes_on_waiting() {
    let (server, root) = (Server::shared().await, unique_path("ring"));
    let [a, b] = ["a", "b"].map(|name| format!("{root}/{name}"));
    for path in [&a, &b] {
        reserve_for_billing(server, &format!("{path}%waits")).await;
    }
    let client = Deployment::with_keys("", &server.address()).client();
    let (first, second) = (client.lock(&a).acquire().await.unwrap(), client.lock(&b).acquire().await.unwrap());
    let unlimited = tokio::spawn(first.scope(client.lock(&b).run(async {})));
    let waited = tokio::time::timeout(Duration::from_secs(4), second.scope(client.lock(&a).run(async {}))).await;
    assert!(waited.is_err() && !unlimited.is_finished() && first.is_held() && second.is_held());
    drop(second);
    within("the other call", unlimited).await.unwrap().unwrap().unwrap();
}
