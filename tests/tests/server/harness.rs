//! The harness does what the other tests rely on: its faults are real, and what it starts is stopped.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use tokio::time::timeout;
use zklock_tests::{
    Curator, Ensemble, Kazoo, Mode, Observer, Proxy, Server, Worker, eventually, opcode, unique_path, within,
};
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions, Error, SessionState};

const CONTENDER: CreateOptions<'static> = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
/// How long to watch for something that must not happen.
const QUIET: Duration = Duration::from_millis(200);

async fn connect(address: &str) -> Client {
    let connector = Client::connector().with_session_timeout(Duration::from_secs(30));
    within("a session", connector.connect(address)).await.unwrap()
}

#[tokio::test]
async fn a_server_keeps_its_data_until_wiped_and_takes_a_chosen_sequence_counter() {
    let server = Server::start().await;
    let observer = server.observer().await;
    observer.create("/a/b", b"kept").await;

    server.freeze();
    assert_eq!(server.mode().await, None);
    server.thaw();
    server.set_sequence_counter("/a", 2_147_483_640).await;
    assert_eq!(observer.create_contender("/a/lock-", b"").await, "/a/lock-2147483640");
    server.restart().await;
    assert_eq!(observer.data("/a/b").await.unwrap(), b"kept");
    assert_eq!(observer.create_contender("/a/lock-", b"").await, "/a/lock-2147483641");

    server.wipe();
    server.restart().await;
    let observer = server.observer().await;
    assert!(!observer.exists("/a").await);

    let (client, zxid) = (observer.client().await, server.zxid().await);
    let node = observer.create_contender("/lock-", b"").await;
    let _watch = client.get_and_watch_data(&node).await.unwrap();
    let stats = server.stats().await;
    assert_eq!((stats.ephemerals, stats.watches), (1, 1));
    assert!(server.zxid().await > zxid);
    assert!(server.sessions().await.contains(&client.session_id().0));
    assert_eq!(server.watchers().await[&node], [client.session_id().0]);
}

#[tokio::test]
async fn servers_end_when_their_test_process_is_killed() {
    const ROLE: &str = "HARNESS_TEST_IS_VICTIM";
    if std::env::var_os(ROLE).is_some() {
        let (running, frozen) = tokio::join!(Server::shared(), Server::start());
        frozen.freeze();
        println!("\nlistening on {},{}", running.address(), frozen.address());
        return std::future::pending().await;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", "harness::servers_end_when_their_test_process_is_killed"]).env(ROLE, "1");
    let mut victim = Worker::spawn(&mut command);
    let addresses = loop {
        if let Some(addresses) = victim.line().await.strip_prefix("listening on ") {
            break addresses.to_owned();
        }
    };
    let free_ports = || addresses.split(',').filter(|address| TcpListener::bind(address).is_ok()).count();
    assert_eq!(free_ports(), 0);
    victim.kill();
    eventually("both ports are free", || async { free_ports() == 2 }).await;
}

#[test]
fn a_proxy_limits_the_bandwidth_and_counts_bytes() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(&listener.local_addr().unwrap().to_string());
    proxy.limit_bandwidth(1_000_000);
    let mut client = TcpStream::connect(proxy.address()).unwrap();
    let (mut server, _) = listener.accept().unwrap();

    let (sent, mut received, start) = ([b'x'; 25_000], [0; 25_000], Instant::now());
    client.write_all(&sent).unwrap();
    server.read_exact(&mut received).unwrap();
    assert!(start.elapsed() >= Duration::from_millis(200) && received == sent);
    assert_eq!((proxy.request_bytes(), proxy.reply_bytes()), (25_000, 0));
}

#[tokio::test]
async fn a_proxy_throttles_requests_in_their_turn_and_hangs_up_on_a_chosen_one() {
    let (server, path) = (Server::shared().await, unique_path("throttled"));
    let (proxy, observer) = (server.proxy(), server.observer().await);
    let (client, prefix) = (connect(&proxy.address()).await, format!("{path}/lock-"));
    observer.create(&path, b"").await;

    proxy.throttle(opcode::CREATE2, 1);
    let create = || client.create(&prefix, b"", &CONTENDER);
    let (before, throttled, after) = tokio::join!(client.list_children(&path), create(), create());
    assert_eq!((before, throttled.unwrap_err(), after.is_ok()), (Ok(Vec::new()), Error::Throttled, true));
    assert_eq!((observer.children(&path).await.len(), proxy.accepted_connections()), (1, 1));

    proxy.hang_up_on(opcode::CREATE2);
    assert!(create().await.is_err());
    eventually("the client to be back", || async { client.list_children(&path).await.is_ok() }).await;
    assert_eq!((observer.children(&path).await.len(), proxy.accepted_connections()), (1, 2));
}

#[test]
fn a_proxy_delays_holds_back_and_resets() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(&listener.local_addr().unwrap().to_string());
    let mut client = TcpStream::connect(proxy.address()).unwrap();
    let (mut server, _) = listener.accept().unwrap();
    let receive = |stream: &mut TcpStream, bound| {
        stream.set_read_timeout(Some(bound)).unwrap();
        let mut word = [0; 4];
        stream.read_exact(&mut word).ok().map(|()| word)
    };

    proxy.delay(QUIET);
    let sent = Instant::now();
    client.write_all(b"slow").unwrap();
    assert_eq!(receive(&mut server, zklock_tests::PATIENCE), Some(*b"slow"));
    assert!(sent.elapsed() >= QUIET);

    proxy.delay(Duration::ZERO);
    proxy.silence();
    client.write_all(b"held").unwrap();
    server.write_all(b"back").unwrap();
    assert_eq!(receive(&mut server, QUIET), None);
    proxy.silence_replies();
    assert_eq!(receive(&mut server, zklock_tests::PATIENCE), Some(*b"held"));
    assert_eq!(receive(&mut client, QUIET), None);
    proxy.heal();
    assert_eq!(receive(&mut client, zklock_tests::PATIENCE), Some(*b"back"));

    assert_eq!(proxy.live_connections(), 1);
    proxy.refuse();
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    assert!(TcpStream::connect(proxy.address()).and_then(|mut refused| refused.read_exact(&mut [0])).is_err());
    assert_eq!((proxy.live_connections(), proxy.accepted_connections()), (0, 2));
}

#[tokio::test]
async fn a_proxy_loses_a_create_or_its_reply_and_expires_the_session() {
    let server = Server::shared().await;
    let (proxy, observer, path) = (server.proxy(), server.observer().await, unique_path("lost"));
    let (client, prefix) = (connect(&proxy.address()).await, format!("{path}/lock-"));

    proxy.lose_next_create_reply();
    assert_eq!(client.create(&prefix, b"", &CONTENDER).await.unwrap_err(), Error::NoNode);
    observer.create(&path, b"").await;
    assert!(client.create(&prefix, b"", &CONTENDER).await.is_err());
    assert_eq!(observer.children(&path).await.len(), 1);

    eventually("a reconnect", || async { client.sync("/").await.is_ok() }).await;
    proxy.lose_next_create_request();
    assert!(client.create(&prefix, b"", &CONTENDER).await.is_err());
    assert_eq!(observer.children(&path).await.len(), 1);

    eventually("a reconnect", || async { client.sync("/").await.is_ok() }).await;
    proxy.lose_next_create_reply();
    let mut multi = client.new_multi_writer();
    multi.add_check_version(&path, -1).unwrap();
    multi.add_create(&prefix, b"", &CONTENDER).unwrap();
    assert!(multi.commit().await.is_err());
    assert_eq!(observer.children(&path).await.len(), 2);
    assert_eq!((proxy.requests(opcode::CREATE2), proxy.requests(opcode::MULTI)), (3, 1));

    assert_eq!(proxy.sessions(), [client.session_id().0]);
    proxy.expire_sessions().await;
    assert!(observer.children(&path).await.is_empty());
    eventually("the client hears of it", || async { client.state() == SessionState::Expired }).await;
}

#[tokio::test]
async fn an_isolated_server_is_cut_off_until_healed() {
    let ensemble = Ensemble::start_with(Server::builder().tick(Duration::from_millis(500))).await;
    let faults = [Ensemble::isolate_by_silence, Ensemble::isolate_by_reset, Ensemble::isolate_unnoticed];
    for (isolate, of_leader) in faults.into_iter().flat_map(|fault| [(fault, true), (fault, false)]) {
        let victim = if of_leader { ensemble.leader().await } else { ensemble.followers().await[0] };
        let (server, path) = (ensemble.server(victim), unique_path("majority"));
        isolate(&ensemble, victim);
        eventually("the server stops serving", || async { server.mode().await.is_none() }).await;
        let leader = ensemble.leader_without(victim).await;
        ensemble.server(leader).observer().await.create(&path, b"").await;
        // Longer than the pause between two rounds of an election, in which it could find a way round the proxies.
        let rejoined = eventually("a rejoin", || async { server.mode().await.is_some() });
        assert!(timeout(Duration::from_millis(1500), rejoined).await.is_err());

        ensemble.heal();
        ensemble.wait_until_all_serve().await;
        assert!(Observer::connect(&server.address()).await.exists(&path).await);
        // Three election links and two to the leader, each counted at both ends.
        let ends = || (0..3).flat_map(|index| ensemble.peer_links(index)).map(Proxy::live_connections).sum::<usize>();
        eventually("every peer link goes through a proxy", || async { ends() == 10 }).await;
    }
}

#[tokio::test]
async fn an_ensemble_tracks_a_client_and_survives_its_leader() {
    let ensemble = Ensemble::start().await;
    let ([follower, _], leader) = (ensemble.followers().await, ensemble.leader().await);
    let links = ensemble.client_links();
    links.allow_only(follower);
    let client = connect(&links.address()).await;
    assert_eq!(links.connected_server().await, follower);
    ensemble.expire_sessions(&links).await;
    eventually("the client hears of it", || async { client.state() == SessionState::Expired }).await;

    ensemble.isolate_unnoticed(leader);
    assert_eq!(ensemble.server(leader).mode().await, Some(Mode::Leader));
    ensemble.leader_without(leader).await;
    ensemble.server(leader).kill();
    ensemble.heal();
    ensemble.server(leader).restart().await;
    assert_eq!(ensemble.server(leader).mode().await, Some(Mode::Follower));
}

#[tokio::test]
async fn each_kind_of_curator_lock_excludes_its_twin() {
    let curator = Curator::builder(&Server::shared().await.address()).namespace("n").digest("u", "p").start().await;
    curator.wait_for_state("CONNECTED").await;
    let kinds = [
        Curator::mutex,
        Curator::write,
        Curator::semaphore_mutex,
        |curator: &Curator, path: &str| curator.semaphore(path, 1),
        |curator: &Curator, path: &str| curator.multi(&[path, &format!("{path}-2")]),
    ];
    for kind in kinds {
        let path = unique_path("twins");
        let (first, second) = (kind(&curator, &path), kind(&curator, &path));
        first.acquire().await;
        assert!(!second.try_acquire(Duration::from_millis(50)).await);
        let waiting = second.acquire();
        assert!(!waiting.is_done());
        first.release().await;
        waiting.await;
    }

    let path = unique_path("downgrade");
    let (read, write) = curator.read_write(&path);
    assert!(write.release().outcome().await.unwrap_err().contains("IllegalMonitorStateException"));
    write.make_revocable().await;
    write.acquire().await;
    curator.revoke(&write.participants().await[0]).await;
    write.revoke_requested().await;
    read.acquire().await;
    write.release().await;
    assert!(curator.read(&path).try_acquire(Duration::ZERO).await);
}

#[tokio::test]
async fn the_peers_count_under_their_locks() {
    let server = Server::shared().await;
    let (curator, kazoo) = (Curator::connect(&server.address()).await, Kazoo::connect(&server.address()).await);
    let (java, python) = (unique_path("curator"), unique_path("kazoo"));
    for [first, second] in [[curator.mutex(&java), curator.mutex(&java)], [kazoo.lock(&python), kazoo.lock(&python)]] {
        first.acquire().await;
        assert!(!second.try_acquire(Duration::ZERO).await);
        assert_eq!(second.participants().await.len(), 1);
        first.release().await;

        let counter = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&counter, "0").unwrap();
        for run in [first.increment(counter.path(), 20), second.increment(counter.path(), 20)] {
            run.await;
        }
        assert_eq!(std::fs::read_to_string(&counter).unwrap(), "40");
    }
}
