//! What `Once::repeat` costs the ensemble, and how it gets through outages and crashes.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use zklock_runtime::{Client, ErrorKind, Once, current};
use zklock_tests::{
    ClientBuilder, PATIENCE, Server, eventually, opcode, patient_client, short_session_client, unique_path, within,
};

/// 29 February 2020.
const OLD_LEAP_DAY: i64 = 1_582_934_400_000;
const HOUR: i64 = 3_600_000;

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

fn on_leap_days(client: &Client, path: &str) -> Once {
    client.lock(path).schedule("0 0 29 2 *").zone("UTC")
}

/// Repeats a body that reports its number, and then works for this long.
fn repeat(once: Once, work: Duration) -> UnboundedReceiver<i64> {
    let (sender, numbers) = unbounded_channel();
    tokio::spawn(once.repeat(move || {
        let _ = sender.send(current().unwrap().run_number().unwrap());
        tokio::time::sleep(work)
    }));
    numbers
}

#[tokio::test]
async fn an_idle_job_sends_nothing_but_what_keeps_any_session_alive() {
    let server = Server::shared().await;
    let (link, observer, path) = (server.proxy(), server.observer().await, unique_path("idle"));
    let client = short_session_client(&link.address());
    client.lock(&path).set_mark(Some(OLD_LEAP_DAY)).await.unwrap();
    let mut numbers = repeat(on_leap_days(&client, &path), Duration::ZERO);
    within("the run", numbers.recv()).await.unwrap();
    eventually("the idle directory to go", || async { !observer.exists(&path).await }).await;

    let pings = || link.requests(opcode::PING);
    let wait_for_pings = async |count| {
        let wanted = pings() + count;
        eventually("pings", || async { pings() >= wanted }).await;
        link.request_counts()
            .into_iter()
            .filter(|(code, _)| ![opcode::PING, opcode::SYNC].contains(code))
            .collect::<Vec<_>>()
    };
    assert_eq!(wait_for_pings(1).await, wait_for_pings(4).await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_thousand_schedules_that_fire_together_all_run() {
    let client = patient_client(&(Server::shared().await.address() + &unique_path("thousand")));
    // The schedule fires once in this year. A job that starts too late for it on a slow machine makes it up.
    let firing = Timestamp::from_second(Timestamp::now().as_second() + 8).unwrap();
    let expression = firing.strftime("%-S %-M %-H %-d %-m *").to_string();
    let locks: Vec<_> = (0..1000).map(|job| client.lock(format!("/{job}"))).collect();
    let earlier = firing.as_millisecond() - 3000 * 24 * HOUR;
    futures_util::future::try_join_all(locks.iter().map(|lock| lock.set_mark(Some(earlier)))).await.unwrap();

    let (sender, mut runs) = unbounded_channel();
    for (job, lock) in locks.into_iter().enumerate() {
        let sender = sender.clone();
        tokio::spawn(lock.schedule(&expression).zone("UTC").repeat(move || {
            let _ = sender.send((job, current().unwrap().run_number().unwrap()));
            async {}
        }));
    }
    let mut have_run = BTreeSet::new();
    while have_run.len() < 1000 {
        let (job, number) = within("a run", runs.recv()).await.unwrap();
        assert!(number != firing.as_millisecond() || have_run.insert(job), "job {job} ran twice");
    }
    client.shutdown(PATIENCE).await.unwrap();
}

#[tokio::test]
async fn an_outage_at_the_start_or_later_is_ridden_out_and_its_latest_run_is_made_up() {
    let link = Server::shared().await.proxy();
    link.refuse();
    let client = ClientBuilder::new(&link.address()).set("connect_timeout", "1s").build();
    let mut numbers = repeat(client.lock(unique_path("outage")).once_per(Duration::from_secs(1)), Duration::ZERO);
    for _ in 0..2 {
        for _ in 0..3 {
            eventually("an outage", || async { client.check().await.is_err() }).await;
        }
        while numbers.try_recv().is_ok() {}
        let healed = now();
        link.heal();
        assert!(within("a run", numbers.recv()).await.unwrap() > healed - 1000);
        link.refuse();
    }
}

#[tokio::test]
async fn the_run_of_a_replica_that_dies_is_made_by_a_standby() {
    let (server, path) = (Server::shared().await, unique_path("dies"));
    let (link, standby) = (server.proxy(), patient_client(&server.address()));
    standby.lock(&path).set_mark(Some(OLD_LEAP_DAY)).await.unwrap();
    let mut doomed = repeat(on_leap_days(&short_session_client(&link.address()), &path), Duration::MAX);
    let number = within("the run", doomed.recv()).await;
    let mut survivor = repeat(on_leap_days(&standby, &path), Duration::ZERO);
    link.silence();
    assert_eq!(within("the second try", survivor.recv()).await, number);
}

#[tokio::test]
async fn a_client_that_may_not_write_its_mark_hears_so_at_the_start() {
    let (server, root) = (Server::shared().await, unique_path("denied"));
    let observer = server.observer().await;
    observer.create(&root, b"").await;
    let read_only = zookeeper_client::CreateMode::Persistent.with_acls(zookeeper_client::Acls::anyone_read());
    observer.client().await.create(&format!("{root}/zklock.marks"), b"", &read_only).await.unwrap();
    let job = on_leap_days(&patient_client(&(server.address() + &root)), "/job").repeat(|| async {});
    assert_eq!(within("the error", job).await.unwrap_err().kind(), ErrorKind::Denied);
}
