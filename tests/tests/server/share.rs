//! What a group stores, what a change costs, and a group under faults.

use std::time::Duration;

use futures_util::future::try_join_all;
use zklock_runtime::ErrorKind;
use zklock_tests::{ClientBuilder, Group, Server, eventually, opcode, patient_client, short_session_client, within};

#[tokio::test]
async fn version_1_of_the_stored_format_is_pinned() {
    let server = Server::shared().await;
    let (group, observer) = (Group::new(&server.address(), 7), server.observer().await);
    let member = group.join_with(ClientBuilder::new(&group.connect).patient().set("identity", "host-1").build());
    group.settle_at(&[7]).await;
    let only_node = async |name: &str| {
        let dir = format!("{}/{name}", group.path);
        let node = observer.wait_for_children(&dir, 1).await.remove(0);
        let data = String::from_utf8(observer.data(&format!("{dir}/{node}")).await.unwrap()).unwrap();
        (node.contains("__READ__"), data, observer.stat(&format!("{dir}/{node}")).await.unwrap().czxid)
    };
    let id = only_node("group/members").await.2;
    for (name, is_read_lock, data) in [
        ("6", false, "host-1"),
        ("group/terms", true, "zklock-share/1 shards=7"),
        ("group/members", true, "host-1"),
        ("group/coordinator", false, "host-1"),
        (&format!("group/assigned/{id}"), true, "0:v3"),
        (&format!("group/accepted/{id}"), true, "0:v3"),
    ] {
        let node = only_node(name).await;
        assert_eq!((node.0, &*node.1), (is_read_lock, data), "{name}");
    }
    member.shut_down().await;
}

#[tokio::test]
async fn a_group_with_a_later_format_is_refused() {
    let group = Group::new(&Server::shared().await.address(), 7);
    let terms = group.client().lock(format!("{}/group/terms", group.path)).read();
    let _theirs = terms.identity("zklock-share/2 shards=7").acquire().await.unwrap();
    let error = within("the refusal", group.join().run).await.unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("zklock-share/2"), "{error}");
}

#[tokio::test]
async fn a_worker_that_is_about_to_withdraw_does_not_take_a_good_one_with_it() {
    let group = Group::new(&Server::shared().await.address(), 4);
    let first = group.join();
    group.settle_at(&[4]).await;
    let terms = group.client().lock(format!("{}/group/terms", group.path)).read();
    let wrong = terms.clone().identity("zklock-share/1 shards=5").acquire().await.unwrap();
    let second = group.join();
    eventually("its terms", || async { terms.participants().await.unwrap().len() == 3 }).await;
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert_eq!(group.shares(), [4]);
    wrong.release().await;
    group.settle_at(&[2, 2]).await;
    tokio::join!(first.shut_down(), second.shut_down());
}

/// A revocation overwrites a worker's terms until that worker writes them back, which takes long if it is cut off.
#[tokio::test]
async fn a_worker_does_not_start_while_a_revocation_hides_the_groups_count() {
    let server = Server::shared().await;
    let (group, observer) = (Group::new(&server.address(), 8), server.observer().await);
    let dir = format!("{}/group/terms", group.path);
    observer.create(&dir, b"").await;
    let running = observer.create_contender(&format!("{dir}/_c_1-__READ__"), b"__REVOKE__").await;
    let newcomer = group.join();
    observer.wait_for_children(&dir, 2).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(group.shares(), [0; 0]);

    observer.set_data(&running, b"zklock-share/1 shards=4").await;
    observer.wait_for_children(&dir, 1).await;
    assert!(observer.delete(&running).await);
    group.settle_at(&[8]).await;
    newcomer.shut_down().await;
}

#[tokio::test]
async fn a_member_whose_shards_stay_reads_nothing_when_another_joins() {
    let server = Server::shared().await;
    let (group, link) = (Group::new(&server.address(), 4), server.proxy());
    let mut members = vec![group.join()];
    group.settle_at(&[4]).await;
    members.push(group.join());
    group.settle_at(&[2, 2]).await;
    members.push(group.join_with(patient_client(&link.address())));
    group.settle_at(&[2, 1, 1]).await;
    let reads = || {
        [opcode::GET_CHILDREN, opcode::GET_CHILDREN2, opcode::GET_DATA, opcode::MULTI_READ]
            .map(|code| link.requests(code))
    };
    let is_quiet = || async {
        let before = reads();
        tokio::time::sleep(Duration::from_millis(500)).await;
        reads() == before
    };
    eventually("the third member to fall quiet", is_quiet).await;

    let before = reads();
    members.push(group.join());
    assert_eq!(group.settle_at(&[1; 4]).await, 1);
    assert_eq!(reads(), before);
    for member in members {
        member.shut_down().await;
    }
}

#[tokio::test]
async fn a_coordinator_that_is_cut_off_stops_before_the_others_take_over_and_joins_again_later() {
    let server = Server::shared().await;
    let (group, link) = (Group::new(&server.address(), 32), server.proxy());
    let cut_off = group.join_with(short_session_client(&link.address()));
    group.settle_at(&[32]).await;
    let others = [group.join(), group.join()];
    group.settle_at(&[11, 11, 10]).await;

    let orphans = group.share_of(1);
    link.silence();
    assert_eq!(group.settle_at(&[16, 16]).await, orphans);
    link.heal();
    assert_eq!(group.settle_at(&[11, 11, 10]).await, 10);
    for member in others.into_iter().chain([cut_off]) {
        member.shut_down().await;
    }
    group.assert_nothing_left().await;
}

#[tokio::test]
async fn an_outage_that_outlasts_the_connect_timeout_but_not_the_lease_stops_no_shard() {
    let server = Server::shared().await;
    let (group, link) = (Group::new(&server.address(), 4), server.proxy());
    let hasty = ClientBuilder::new(&link.address()).patient().set("connect_timeout", "500ms");
    let mut members = vec![group.join_with(hasty.build()), group.join_with(hasty.build())];
    group.settle_at(&[2, 2]).await;
    link.refuse();
    eventually("an outage", || async { members[1].client.check().await.is_err() }).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    link.heal();
    members.push(group.join());
    assert_eq!(group.settle_at(&[2, 1, 1]).await, 1);
    for member in members {
        member.shut_down().await;
    }
}

#[tokio::test]
async fn a_worker_with_another_count_takes_over_from_one_that_has_crashed() {
    let server = Server::shared().await;
    let (group, link) = (Group::new(&server.address(), 8), server.proxy());
    let crashed = group.join_with(short_session_client(&link.address()));
    group.settle_at(&[8]).await;
    link.silence();
    crashed.run.abort();
    let mut other = group.clone();
    other.count = 3;
    let successor = other.join();
    group.settle_at(&[3]).await;
    successor.shut_down().await;
}

/// If each worker of a crowd read the terms of all the others first, the last would hear of the limit very late.
#[tokio::test]
async fn a_worker_past_the_limit_hears_so_without_reading_the_others_terms() {
    let server = Server::shared().await;
    let (group, link) = (Group::new(&server.address(), 2), server.proxy());
    let terms = group.client().lock(format!("{}/group/terms", group.path)).read().identity("zklock-share/1 shards=2");
    let _others = try_join_all((0..1024).map(|_| terms.clone().wait_forever().acquire())).await.unwrap();
    let error = within("the refusal", group.join_with(patient_client(&link.address())).run).await.unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("1024 workers"), "{error}");
    // The path of each node alone has about 100 bytes.
    assert!(link.request_bytes() < 10_000, "{}", link.request_bytes());
}
