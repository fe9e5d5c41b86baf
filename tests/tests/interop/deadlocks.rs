//! Deadlock detection beside Curator and kazoo.

use zklock_runtime::ErrorKind;
use zklock_tests::{unique_path, within};

use crate::fleet::{IDENTITY, client, curator, kazoo, observer};

#[tokio::test]
async fn a_ring_ends_with_their_waiters_in_it_and_they_see_nothing_of_it() {
    let (root, one, another, observer) = (unique_path("ring"), client().await, client().await, observer().await);
    let [a, b] = ["a", "b"].map(|name| format!("{root}/{name}"));
    let (java, python) = (curator().await.mutex(&a), kazoo().await.lock(&b));
    let (first, second) = (one.lock(&a).acquire().await.unwrap(), another.lock(&b).acquire().await.unwrap());
    let grants = (java.acquire(), python.acquire());
    observer.wait_for_children(&a, 2).await;
    observer.wait_for_children(&b, 2).await;

    let mut first_waiter = tokio::spawn(first.scope(one.lock(&b).run(async {})));
    observer.wait_for_children(&format!("{a}%waits"), 1).await;
    assert_eq!(observer.children(&a).await.len(), 2);
    let nodes = java.participants().await;
    assert_eq!((nodes.len(), observer.data(&nodes[0]).await), (2, Some(IDENTITY.into())));
    assert_eq!(python.participants().await[0], IDENTITY);

    // The newest wait is the one that fails.
    let error = within("the ring to end", second.scope(another.lock(&a).run(async {}))).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WouldDeadlock);
    drop(second);
    grants.1.await;
    python.release().await;
    within("the other call", &mut first_waiter).await.unwrap().unwrap().unwrap();
    drop(first);
    grants.0.await;
    java.release().await;
}
