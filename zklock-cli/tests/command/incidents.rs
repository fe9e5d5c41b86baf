//! `zklock status --watch`, `zklock break`, and the completions.

use std::process::Stdio;

use serde_json::Value;
use zklock_tests::{Worker, eventually};

use crate::site::{Site, ZKLOCK, finish};

/// Reads lines of JSON until the participants are these, each as `path state identity`.
async fn wait_for_report(watch: &mut Worker, wanted: &[&str]) {
    loop {
        let locks: Vec<Value> = serde_json::from_str(&watch.line().await).unwrap();
        let mut shown = Vec::new();
        for lock in &locks {
            for one in lock["participants"].as_array().unwrap() {
                shown.push(
                    [&lock["path"], &one["state"], &one["identity"]].map(|field| field.as_str().unwrap()).join(" "),
                );
            }
        }
        if shown == wanted {
            return;
        }
    }
}

#[tokio::test]
async fn watch_prints_a_line_of_json_after_each_change_and_outlasts_an_outage() {
    let site = Site::with("connect_timeout = '5s'").await;
    let mut watch = Worker::spawn(&mut site.zklock("status --watch --json"));
    watch.expect("[]").await;
    let holder = site.rival.lock("/a/b").acquire().await.unwrap();
    wait_for_report(&mut watch, &["/a/b holding rival"]).await;
    let waiter = tokio::spawn(site.rival.lock("/a/b").identity("next").acquire());
    wait_for_report(&mut watch, &["/a/b holding rival", "/a/b waiting next"]).await;

    site.proxy.refuse();
    eventually("the outage to be reported", || async { watch.stderr().contains("still watching") }).await;
    drop(holder);
    let next = waiter.await.unwrap().unwrap();
    site.proxy.heal();
    wait_for_report(&mut watch, &["/a/b holding next"]).await;
    drop(next);
    wait_for_report(&mut watch, &[]).await;
}

#[tokio::test]
async fn watch_prints_a_table_under_the_time_of_each_change() {
    let site = Site::new().await;
    let mut watch = Worker::spawn(&mut site.zklock("status /a --watch"));
    humantime::parse_rfc3339(&watch.line().await).unwrap();
    watch.expect("no lock is held at or below /a").await;
    watch.expect("").await;
    let _holder = site.rival.lock("/a").acquire().await.unwrap();
    humantime::parse_rfc3339(&watch.line().await).unwrap();
    assert!(watch.line().await.starts_with("PATH"));
    assert!(watch.line().await.ends_with("rival"));
}

#[tokio::test]
async fn watch_ends_if_nobody_reads_it_or_it_cannot_start() {
    let site = Site::new().await;
    let (_, closed) = std::io::pipe().unwrap();
    let output = site.zklock("status --watch").stdout(closed).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    site.call("status /a//b --watch").await.assert(64, "/a//b");

    let site = Site::with("connect_timeout = '300ms'").await;
    site.proxy.refuse();
    site.call("status --watch").await.assert(69, "ZooKeeper");
}

#[tokio::test]
async fn status_says_when_a_process_may_have_more_waiters_than_it_shows() {
    let site = Site::new().await;
    let _holder = site.rival.lock("/a").acquire().await.unwrap();
    assert!(!site.call("status").await.stdout.contains("more callers"));
    let _waiters: Vec<_> = (0..20).map(|_| tokio::spawn(site.rival.lock("/a").acquire())).collect();
    site.wait_for_queue("/a", 17).await;
    let table = site.call("status").await.stdout;
    assert!(table.ends_with("\n/a: more callers may be waiting inside rival, which queues 16 at a time"), "{table}");
    let locks: Value = serde_json::from_str(&site.call("status --json").await.stdout).unwrap();
    assert_eq!(locks[0]["participants"][16]["more_may_wait"], true);
    assert_eq!(locks[0]["participants"][15]["more_may_wait"], Value::Null);
}

#[tokio::test]
async fn break_removes_the_holder_with_that_token_and_says_what_it_risks() {
    let site = Site::new().await;
    let mut stuck = site.run("/a --on-revoke ignore", "echo $ZKLOCK_TOKEN; sleep 60");
    let arguments = format!("break /a --token {}", stuck.line().await);
    let next = tokio::spawn(site.rival.lock("/a").acquire());
    site.wait_for_queue("/a", 2).await;

    site.call("break /a").await.assert(64, "--token");
    site.call(&arguments.replace("/a", "/b")).await.assert(1, "no node of /b has token");
    let broken = site.call(&arguments).await;
    broken.assert(0, "the old holder may still be at work");
    assert!(broken.stdout.starts_with("deleted the node of holder default"), "{broken:#?}");
    finish(stuck).await.assert(76, "");

    let next = next.await.unwrap().unwrap();
    site.call(&arguments).await.assert(1, "no node of /a has token");
    assert_eq!(site.queue("/a").await[0].token, next.token());
    assert!(site.call("break --help").await.stdout.contains("may still be at work"));
}

#[tokio::test]
async fn completions_need_no_configuration_and_work_in_bash() {
    let site = Site::new().await;
    std::fs::remove_file(site.file("zklock.toml")).unwrap();
    for shell in ["zsh", "fish"] {
        let script = site.call(&format!("completions {shell}")).await;
        assert!(script.code == Some(0) && script.stdout.contains("hold-at-most"), "{script:#?}");
    }
    site.call("completions cobol").await.assert(64, "bash");
    let complete = r#"eval "$("$0" completions bash)"; COMP_WORDS=(zklock status --wa); COMP_CWORD=2
        _zklock zklock --wa status; echo "${COMPREPLY[@]}""#;
    let completed = finish(Worker::spawn(site.program("bash").args(["-c", complete, ZKLOCK]))).await;
    assert_eq!(completed.stdout, "--watch", "{completed:#?}");
}

#[tokio::test]
async fn a_ring_is_reported_though_no_queue_changes_after_it_has_closed() {
    let site = Site::new().await;
    let mut watch = Worker::spawn(&mut site.zklock("status --watch --json"));
    watch.expect("[]").await;
    let _guard = site.rival.lock_all(["/a", "/b"]).acquire().await.unwrap();
    let _waiter = tokio::spawn(site.rival.lock("/b").acquire());
    while serde_json::from_str::<Value>(&watch.line().await).unwrap()[1]["participants"][1].is_null() {}
    crate::deadlocks::stage_a_standing_deadlock(&site).await;
    let report = loop {
        let locks: Value = serde_json::from_str(&watch.line().await).unwrap();
        if locks[0]["rings"].is_array() {
            break locks;
        }
    };
    assert_eq!(report[0]["rings"][0][0]["waits_for"], "/b");
}

#[tokio::test]
async fn status_ranks_the_five_busiest_locks_by_waiters_and_then_by_wait() {
    let site = Site::new().await;
    let (mut holders, mut waiters) = (Vec::new(), Vec::new());
    for (path, count) in [("/idle", 0), ("/z", 1), ("/b", 3), ("/c", 20), ("/d", 2), ("/e", 4), ("/a", 1)] {
        holders.push(site.rival.lock(path).acquire().await.unwrap());
        waiters.extend((0..count).map(|_| tokio::spawn(site.rival.lock(path).acquire())));
        site.wait_for_queue(path, 1 + count.min(16)).await;
    }
    let table = site.call("status").await.stdout;
    let busiest =
        table.lines().filter_map(|line| line.strip_prefix("busiest: ")?.split_once(" waiting, the first for "));
    let busiest: Vec<_> = busiest.map(|(count, _)| count).collect();
    assert_eq!(busiest, ["/c has 16 or more", "/e has 4", "/b has 3", "/d has 2", "/z has 1"]);
}
