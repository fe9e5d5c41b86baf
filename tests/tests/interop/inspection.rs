//! Each side lists the other's contenders.

use zklock_runtime::LockKind::{Mutex, Read, Semaphore, Write};
use zklock_runtime::{LockKind, Participant};
use zklock_tests::unique_path;

use crate::fleet::{IDENTITY, client, curator, kazoo, observer};
use crate::party::Request;

fn roles(participants: &[Participant]) -> Vec<(LockKind, bool)> {
    participants.iter().map(|participant| (participant.kind, participant.is_holder)).collect()
}

#[tokio::test]
async fn participants_are_the_same_nodes_in_the_same_order_as_curators() {
    let (path, curator, observer) = (unique_path("inspect"), curator().await, observer().await);
    let (holder, lock) = (curator.mutex(&path), client().await.lock(&path));
    holder.acquire().await;
    let _ours = Request::ours(&lock);
    observer.wait_for_children(&path, 2).await;
    let _theirs = curator.mutex(&path).acquire();
    observer.wait_for_children(&path, 3).await;

    let participants = lock.participants().await.unwrap();
    assert_eq!(roles(&participants), [(Mutex, true), (Mutex, false), (Mutex, false)]);
    assert_eq!(participants[1].identity, IDENTITY);
    let nodes: Vec<_> = participants.iter().map(|participant| format!("{path}/{}", participant.node)).collect();
    assert_eq!(nodes, holder.participants().await);
    for (participant, node) in participants.iter().zip(nodes) {
        assert_eq!(participant.identity.as_bytes(), observer.data(&node).await.unwrap());
        assert_eq!(i64::from(participant.token), observer.stat(&node).await.unwrap().czxid);
    }
}

#[tokio::test]
async fn curator_lists_our_readers_writers_and_permits() {
    let (path, curator, client) = (unique_path("inspect"), curator().await, client().await);
    let lock = client.lock(&path);
    let _reader = lock.clone().read().acquire().await.unwrap();
    let _writer = Request::ours(&lock.write());
    let nodes = observer().await.wait_for_children(&path, 2).await;
    assert_eq!(curator.read(&path).participants().await, [format!("{path}/{}", nodes[0])]);
    assert_eq!(curator.write(&path).participants().await, [format!("{path}/{}", nodes[1])]);

    let path = unique_path("inspect");
    let _permit = client.lock(&path).permits(2).acquire().await.unwrap();
    let leases = observer().await.wait_for_children(&format!("{path}/leases"), 1).await;
    assert_eq!(curator.semaphore(&path, 2).participants().await, leases);
}

#[tokio::test]
async fn locks_under_shows_curators_and_kazoos_locks() {
    let (root, curator, observer) = (unique_path("inspect"), curator().await, observer().await);
    let [mutex, python, semaphore, shared] = ["a/mutex", "b", "c", "d"].map(|name| format!("{root}/{name}"));
    curator.mutex(&mutex).acquire().await;
    kazoo().await.lock(&python).acquire().await;
    curator.read(&shared).acquire().await;
    curator.read(&shared).acquire().await;
    let _writer = curator.write(&shared).acquire();
    observer.wait_for_children(&shared, 3).await;
    curator.semaphore(&semaphore, 1).acquire().await;
    let _waiters = [curator.semaphore(&semaphore, 1).acquire(), curator.semaphore(&semaphore, 1).acquire()];
    observer.wait_for_children(&format!("{semaphore}/locks"), 2).await;
    observer.wait_for_children(&format!("{semaphore}/leases"), 2).await;

    let locks = client().await.locks_under(&root).await.unwrap();
    let found: Vec<_> = locks.iter().map(|lock| (lock.path.clone(), roles(&lock.participants))).collect();
    let expected = [
        (mutex, vec![(Mutex, true)]),
        (python, vec![(Mutex, true)]),
        (semaphore, vec![(Semaphore, true), (Semaphore, false), (Semaphore, false)]),
        (shared, vec![(Read, true), (Read, true), (Write, false)]),
    ];
    assert_eq!(found, expected);
    assert_eq!(locks[1].participants[0].identity, "kazoo");
}
