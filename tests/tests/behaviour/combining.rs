//! What travels together: the operations of different callers, and the nodes of one list or permit.

use std::time::Duration;

use futures_util::future::{join_all, poll_immediate, try_join_all};
use zklock_runtime::{Client, ConnectionState, ErrorKind, LockGuard};
use zklock_tests::{
    ClientBuilder, Observer, Proxy, Server, enqueue, eventually, opcode, unique_path, wait_for_state, within,
};
use zookeeper_client::{Acl, AuthId, Permission};

use crate::store::Store;

on_both_stores!(a_list_that_has_to_wait_gives_up_its_later_paths, a_permit_that_waits_at_the_gate_leaves_no_lease);

async fn a_list_that_has_to_wait_gives_up_its_later_paths(store: &Store) {
    let [first, second, third] = ["1", "2", "3"].map(|name| store.below(name));
    // The rival takes the same paths one by one, and has got as far as the second.
    let rivals_second = store.rival.lock(&second).acquire().await.unwrap();
    // It is polled once, and then not until the rival is done.
    let mut list = std::pin::pin!(store.client.lock_all([&first, &second, &third]).acquire());
    assert!(poll_immediate(&mut list).await.is_none());
    eventually("the list to queue", || async { store.rival.lock(&second).participants().await.unwrap().len() == 2 })
        .await;
    let rivals_third = store.rival.lock(&third).acquire().await.unwrap();
    drop((rivals_second, rivals_third));
    assert_eq!(list.await.unwrap().locks().len(), 3);
}

async fn a_permit_that_waits_at_the_gate_leaves_no_lease(store: &Store) {
    let gate = store.rival.lock(store.below("locks"));
    let at_gate = gate.acquire().await.unwrap();
    let waiter = enqueue(store.ours().permits(1).acquire()).await;
    eventually("the waiter to queue", || async { gate.participants().await.unwrap().len() == 2 }).await;
    // As the gate's holder would, this takes the one permit.
    eventually("the permit to be free", || async { store.theirs().permits(1).try_acquire().await.is_ok() }).await;
    assert!(!waiter.is_finished());
    drop(at_gate);
    drop(waiter.await.unwrap().unwrap());
}

const KEYS: usize = 40;

/// A client behind a slow link, and keys whose directories exist and stay.
struct Scene {
    link: Proxy,
    client: Client,
    observer: Observer,
    keys: Vec<String>,
}

impl Scene {
    async fn new(name: &str) -> Self {
        let (server, root) = (Server::shared().await, unique_path(name));
        let (link, observer) = (server.proxy(), server.observer().await);
        let keys: Vec<_> = (0..KEYS).map(|key| format!("{root}/{key}")).collect();
        for key in &keys {
            observer.create(key, b"").await;
        }
        let client = ClientBuilder::new(&link.address()).set("session_timeout", "40s").build();
        client.check().await.unwrap();
        link.delay(Duration::from_millis(20));
        Self { link, client, observer, keys }
    }

    /// Starts `work` while the client has no connection. Its operations are then all ready together at the reconnection,
    /// however fast or slow the machine is.
    async fn together<T>(&self, work: impl Future<Output = T>) -> T {
        let mut states = self.client.states();
        self.link.refuse();
        wait_for_state(&mut states, ConnectionState::Suspended).await;
        tokio::join!(biased; work, async { self.link.heal() }).0
    }

    async fn acquire_all(&self) -> Vec<LockGuard> {
        try_join_all(self.keys.iter().map(|key| self.client.lock(key).acquire())).await.unwrap()
    }

    async fn assert_tokens_are_zxids(&self, guards: &[LockGuard]) {
        for guard in guards {
            let nodes = self.observer.wait_for_children(guard.path(), 1).await;
            let stat = self.observer.stat(&format!("{}/{}", guard.path(), nodes[0])).await.unwrap();
            assert_eq!(i64::from(guard.token()), stat.czxid);
        }
    }
}

#[tokio::test]
async fn callers_on_different_keys_share_requests_and_get_rising_tokens() {
    let scene = Scene::new("combined").await;
    let first = scene.together(scene.acquire_all()).await;
    scene.assert_tokens_are_zxids(&first).await;
    let earlier: Vec<_> = first.iter().map(|guard| guard.token()).collect();
    scene.together(join_all(first.into_iter().map(LockGuard::release))).await;
    let second = scene.together(scene.acquire_all()).await;
    scene.assert_tokens_are_zxids(&second).await;
    assert!(second.iter().zip(earlier).all(|(guard, earlier)| guard.token() > earlier));

    let singles = [opcode::CREATE2, opcode::GET_CHILDREN, opcode::DELETE].map(|opcode| scene.link.requests(opcode));
    assert!(singles.iter().sum::<u64>() < 5 * KEYS as u64 / 2, "{singles:?} of {} went alone", 5 * KEYS);
    assert!(scene.link.requests(opcode::MULTI_READ) > 1);
}

#[tokio::test]
async fn a_lost_reply_to_shared_creates_leaves_one_node_for_each_caller() {
    let scene = Scene::new("combined-lost").await;
    scene.link.silence_replies();
    let (guards, ()) = tokio::join!(scene.acquire_all(), async {
        scene.observer.wait_for_children(&scene.keys[KEYS - 1], 1).await;
        scene.link.refuse();
        scene.link.heal();
    });
    assert!(scene.link.requests(opcode::MULTI) > 0);
    scene.assert_tokens_are_zxids(&guards).await;
}

#[tokio::test]
async fn a_forbidden_path_fails_alone_and_stops_spoiling_groups() {
    let scene = Scene::new("combined-forbidden").await;
    let read_only = [Acl::new(Permission::READ, AuthId::anyone())];
    scene.observer.client().await.set_acl(&scene.keys[KEYS - 5], &read_only, None).await.unwrap();
    let round = async || {
        let calls = scene.keys.iter().map(|key| scene.client.lock(key).run_confirmed(async {}));
        let outcomes = scene.together(join_all(calls)).await;
        let failed =
            outcomes.iter().enumerate().filter_map(|(key, outcome)| Some((key, outcome.as_ref().err()?.kind())));
        assert_eq!(failed.collect::<Vec<_>>(), [(KEYS - 5, ErrorKind::Denied)]);
    };
    round().await;
    let alone_at_first = scene.link.requests(opcode::CREATE2);
    for _ in 0..4 {
        round().await;
    }
    let alone = scene.link.requests(opcode::CREATE2) - alone_at_first;
    assert!(alone < 2 * KEYS as u64, "{alone} of {} creates went alone", 4 * KEYS);
}

#[tokio::test]
async fn a_list_and_a_permit_queue_on_all_their_nodes_before_any_reply() {
    let scene = Scene::new("at-once").await;
    let (paths, pool) = (&scene.keys[1..], &scene.keys[0]);
    scene.link.silence_replies();
    let list = enqueue(scene.client.lock_all(paths).acquire()).await;
    let permit = enqueue(scene.client.lock(pool).permits(2).acquire()).await;
    let directories = paths.iter().cloned().chain([format!("{pool}/locks"), format!("{pool}/leases")]);
    for directory in directories {
        scene.observer.wait_for_children(&directory, 1).await;
    }
    assert_eq!(scene.link.accepted_connections(), 1, "the nodes were made before the silent link was given up");
    scene.link.heal();
    assert!(within("the list", list).await.unwrap().is_ok() && within("the permit", permit).await.unwrap().is_ok());
}
