//! Lost requests and replies, and followers that lag.

use std::time::Duration;

use futures_util::future::try_join_all;
use zklock_runtime::{Client, ErrorKind, LockGuard, Mark};
use zklock_tests::{
    ClientBuilder, ClientLinks, Ensemble, Server, eventually, opcode, patient_client, unique_path, within,
};

use super::{mark_node, runs};

#[tokio::test]
async fn a_lost_reply_to_the_write_is_looked_up() {
    let server = Server::shared().await;
    let (proxy, observer, path) = (server.proxy(), server.observer().await, unique_path("lost-reply"));
    let lock = patient_client(&proxy.address()).lock(&path);
    // The first write creates the mark, the second replaces it, and after the third the session is gone.
    for number in 1..=3 {
        let is_written = || async {
            let text = observer.data(&mark_node(&path)).await.unwrap_or_default();
            String::from_utf8(text).unwrap().contains(&format!("number: {number}\n"))
        };
        let lose_the_reply = async {
            eventually("the mark", is_written).await;
            proxy.refuse();
            if number == 3 {
                proxy.expire_sessions().await;
            }
            proxy.heal();
        };
        let call = lock.clone().once(number).run(async { proxy.silence_replies() });
        within("the call", async { tokio::join!(call, lose_the_reply) }).await.0.unwrap();
        assert!(!runs(lock.clone(), number).await);
    }
}

#[tokio::test]
async fn a_write_that_never_arrives_is_not_taken_for_that_of_the_next_holder() {
    let server = Server::shared().await;
    let (proxy, path) = (server.proxy(), unique_path("lost-request"));
    let (ended, has_ended) = tokio::sync::oneshot::channel();
    let call = patient_client(&proxy.address()).lock(&path).once(1).run(async {
        proxy.silence();
        ended.send(()).unwrap();
    });
    let overtake = async {
        has_ended.await.unwrap();
        proxy.refuse();
        proxy.expire_sessions().await;
        assert!(runs(patient_client(&server.address()).lock(&path), 1).await);
        proxy.heal();
    };
    let error = within("the call", async { tokio::join!(call, overtake) }).await.0.unwrap_err();
    assert_eq!((error.kind(), error.body_started()), (ErrorKind::Lost, true), "{error}");
}

#[tokio::test]
async fn a_write_is_sent_again_after_a_reset_or_throttling_though_its_caller_has_gone() {
    let server = Server::shared().await;
    let (proxy, path) = (server.proxy(), unique_path("resent"));
    let (ended, has_ended) = tokio::sync::oneshot::channel();
    let call = patient_client(&proxy.address()).lock(&path).once(1).run(async {
        proxy.refuse();
        ended.send(()).unwrap();
    });
    tokio::select! {
        outcome = call => panic!("it ended without a server: {outcome:?}"),
        _ = has_ended => {}
    }
    proxy.heal();
    let lock = patient_client(&proxy.address()).lock(&path);
    assert!(!runs(lock.clone(), 1).await);

    within("the call", lock.clone().once(2).run(async { proxy.throttle(opcode::MULTI, 2) })).await.unwrap();
    assert!(!runs(lock, 2).await);
}

#[tokio::test]
async fn a_write_that_finds_no_server_ends_as_lost() {
    let proxy = Server::shared().await.proxy();
    let client = ClientBuilder::new(&proxy.address()).set("session_timeout", "6s").set("connect_timeout", "3s").build();
    eventually("a connection", || async { client.check().await.is_ok() }).await;
    let call = client.lock(unique_path("no-server")).once(1).run(async { proxy.refuse() });
    let error = within("the call", call).await.unwrap_err();
    assert_eq!((error.kind(), error.body_started()), (ErrorKind::Lost, true), "{error}");
    assert!(error.to_string().contains("may or may not"), "{error}");
}

#[tokio::test]
async fn the_next_holder_sees_the_mark_whichever_server_lags() {
    let ensemble = Ensemble::start().await;
    let (leader, [lagging, _]) = (ensemble.leader().await, ensemble.followers().await);
    let [ahead, behind] = [leader, lagging].map(|index| patient_client(&ensemble.server(index).address()));
    let (split, _links, _guards) = client_with_a_full_session_on(&ensemble, lagging, patient_client).await;
    behind.check().await.unwrap();
    for link in ensemble.peer_links(lagging) {
        link.delay(Duration::from_millis(400));
    }

    let path = long_path("job", 0);
    for (number, next) in [(1, &behind), (2, &split), (3, &split)] {
        assert!(runs(ahead.lock(&path), number).await);
        assert!(!runs(next.lock(&path), number).await);
    }
}

#[tokio::test]
async fn a_successor_on_another_session_waits_for_a_write_that_may_still_arrive() {
    let ensemble = Ensemble::start().await;
    let impatient_client =
        |connect: &str| ClientBuilder::new(connect).set("session_timeout", "40s").set("connect_timeout", "3s").build();
    let (client, links, mut guards) = client_with_a_full_session_on(&ensemble, 0, impatient_client).await;
    guards.swap_remove(0).release().await;
    let cut_the_first_session_off = async {
        links.to(0).refuse();
        links.to(1).refuse_new();
        links.to(2).refuse_new();
    };
    let error = within("the call", client.lock("/job").once(1).run(cut_the_first_session_off)).await.unwrap_err();
    assert!(error.to_string().contains("may or may not"), "{error}");

    let successor = client.lock("/job").timeout(Duration::from_secs(2)).run(async {}).await;
    assert_eq!(successor.map_err(|error| error.kind()), Err(ErrorKind::Timeout));
    links.heal();
    assert!(runs(client.lock("/job"), 1).await);
}

#[tokio::test]
async fn hold_at_most_starts_with_the_body_however_long_the_mark_takes() {
    let proxy = Server::shared().await.proxy();
    let lock = patient_client(&proxy.address()).lock(unique_path("slow-mark"));
    // Reading and writing the mark takes four round trips, which is longer than the limit.
    proxy.delay(Duration::from_millis(150));
    let once = lock.clone().hold_at_most(Duration::from_secs(1)).once(1).mark(Mark::Before);
    let ran = within("the call", once.run(async { Ok::<_, ()>("ran") })).await;
    assert_eq!(ran.unwrap(), Ok("ran"));
    assert!(!runs(lock, 1).await);
}

#[tokio::test]
async fn a_number_is_not_used_up_for_a_body_that_can_no_longer_begin() {
    let proxy = Server::shared().await.proxy();
    let lock = patient_client(&proxy.address()).lock(unique_path("too-late"));
    let outer = within("the lock", lock.clone().hold_at_most(Duration::from_millis(300)).acquire()).await.unwrap();
    // Reading the mark takes three round trips, and the lock around the call runs out meanwhile.
    proxy.delay(Duration::from_millis(150));
    let call = outer.scope(lock.clone().once(1).mark(Mark::Before).acquire());
    let error = within("the call", call).await.and_then(|run| run).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Overrun, "{error}");
    drop(outer);
    assert!(runs(lock, 1).await);
}

fn long_path(name: &str, index: usize) -> String {
    format!("/{name}/{index:04}{}", "x".repeat(990))
}

/// A client whose first session is on this server and has no room for a long path. Its second is on another server.
async fn client_with_a_full_session_on(
    ensemble: &Ensemble,
    server: usize,
    new_client: fn(&str) -> Client,
) -> (Client, ClientLinks, Vec<LockGuard>) {
    for attempt in 0..30 {
        let links = ensemble.client_links();
        let client = new_client(&links.address());
        links.allow_only(server);
        eventually("a connection", || async { client.check().await.is_ok() }).await;
        links.heal();
        let locks = (0..800).map(|index| client.lock(long_path(&format!("{attempt:03}"), index)).acquire());
        let guards = within("the locks", try_join_all(locks)).await.unwrap();
        if links.servers_in_use().len() == 2 {
            return (client, links, guards);
        }
    }
    panic!("the second session was never on another server");
}
