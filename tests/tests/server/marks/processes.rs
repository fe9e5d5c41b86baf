//! Processes that are killed, and processes whose clocks are wrong.

use std::process::Command;
use std::time::Duration;

use tempfile::NamedTempFile;
use zklock_tests::{ClientBuilder, Server, Worker, command_with_skewed_clock, eventually, patient_client, unique_path};

use super::runs;

/// A process that locks `{root}/lock`, and whose clock is `skew` milliseconds ahead.
async fn contender(connect: &str, root: &str, skew: i64) -> Worker {
    start(command_with_skewed_clock(env!("CARGO_BIN_EXE_contender"), skew), connect, root).await
}

async fn start(mut command: Command, connect: &str, root: &str) -> Worker {
    let config = NamedTempFile::new().unwrap();
    std::fs::write(&config, ClientBuilder::new(connect).set("session_timeout", "40s").text()).unwrap();
    let mut worker = Worker::spawn(command.arg(config.path()).arg(&root[1..]));
    worker.expect("ready").await;
    worker
}

#[tokio::test]
async fn a_kill_between_the_body_and_the_mark_leaves_the_run_due_unless_it_was_marked_before() {
    let server = Server::shared().await;
    for (mark, is_due) in [("after", true), ("before", false)] {
        let (proxy, root) = (server.proxy(), unique_path("killed"));
        let mut worker = contender(&proxy.address(), &root, 0).await;
        worker.send(&format!("once {mark}"));
        worker.expect("running").await;
        proxy.silence();
        worker.send("go-on");
        worker.expect("went on").await;
        worker.kill();
        proxy.refuse();
        proxy.expire_sessions().await;
        assert_eq!(runs(patient_client(&server.address()).lock(format!("{root}/lock")), 1).await, is_due);
    }
}

#[tokio::test]
async fn replicas_with_skewed_clocks_run_each_period_once() {
    let (address, root) = (Server::shared().await.address(), unique_path("skew"));
    let mut workers = Vec::new();
    for skew in [-700, 0, 450] {
        workers.push(contender(&address, &root, skew).await);
    }
    let mut periods: Vec<i64> = Vec::new();
    while periods.len() < 8 {
        for worker in &mut workers {
            worker.send("once-per 200ms");
            let line = worker.line().await;
            if let Some(number) = line.strip_prefix("running ") {
                periods.push(number.parse().unwrap());
                worker.expect("done").await;
            } else {
                assert_eq!(line, "failed: AlreadyDone, body started: false");
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(periods.is_sorted_by(|a, b| a < b) && periods.iter().all(|start| start % 200 == 0), "{periods:?}");
}

#[tokio::test]
async fn a_clock_that_is_far_ahead_is_refused_and_blocks_nobody() {
    let (address, root) = (Server::shared().await.address(), unique_path("ahead"));
    let mut wrong = contender(&address, &root, 600_000).await;
    wrong.send("once-per 1s");
    wrong.expect("failed: Config, body started: false").await;
    let lock = patient_client(&address).lock(format!("{root}/lock"));
    lock.once_per(Duration::from_secs(1)).run(async {}).await.unwrap();
}

#[tokio::test]
async fn a_repeated_job_follows_a_clock_that_is_stepped_back_and_forward() {
    const DAY: i64 = 86_400_000;
    let (address, root) = (Server::shared().await.address(), unique_path("stepped"));
    let (client, dir) = (patient_client(&address), tempfile::tempdir().unwrap());
    let set_clock_to_noon_of = |day: i64| {
        let skew = (day * DAY + DAY / 2 - jiff::Timestamp::now().as_millisecond()) / 1000;
        std::fs::write(dir.path().join("next"), format!("{skew:+}")).unwrap();
        std::fs::rename(dir.path().join("next"), dir.path().join("skew")).unwrap();
    };
    let mut command = command_with_skewed_clock(env!("CARGO_BIN_EXE_contender"), 1);
    command
        .env_remove("FAKETIME")
        .env("FAKETIME_TIMESTAMP_FILE", dir.path().join("skew"))
        .env("FAKETIME_NO_CACHE", "1");

    // The clock starts far ahead, and must not record its own day as the start.
    let today = jiff::Timestamp::now().as_millisecond() / DAY;
    set_clock_to_noon_of(today + 100);
    let mut worker = start(command, &address, &root).await;
    worker.send("repeat @daily");
    eventually("the start's mark", || async { !client.marks_under(&root).await.unwrap().is_empty() }).await;
    assert!(client.marks_under(&root).await.unwrap().remove(0).unwrap().number <= (today + 1) * DAY);

    let lock = client.lock(format!("{root}/lock"));
    lock.set_mark(Some((today - 10) * DAY)).await.unwrap();
    for day in [today - 9, today - 8, today - 2] {
        set_clock_to_noon_of(day);
        worker.expect(&format!("running {}", day * DAY)).await;
        // The next step has to come while the job sleeps.
        eventually("the release", || async { lock.participants().await.unwrap().is_empty() }).await;
    }
}
