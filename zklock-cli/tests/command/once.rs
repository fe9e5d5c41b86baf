//! `zklock run --once`, `zklock mark`, and the marks in `zklock status`.

use serde_json::{Value, json};
use zklock_tests::Server;

use crate::site::{Site, finish};

#[tokio::test]
async fn only_exit_status_zero_counts_as_done() {
    let site = Site::new().await;
    finish(site.run("/a --once 7", "exit 3")).await.assert(3, "");
    finish(site.run("/a --once 7", "kill -KILL $$")).await.assert(137, "");
    site.call("run /a --once 7 -- ./missing").await.assert(127, "missing");
    let outcome = finish(site.run("/a --once 7", "echo $ZKLOCK_RUN_NUMBER")).await;
    assert_eq!((outcome.code, &*outcome.stdout), (Some(0), "7"));
    for number in ["7", "-1"] {
        let outcome = finish(site.run(&format!("/a --once {number}"), "echo ran")).await;
        outcome.assert(73, "done already");
        assert_eq!(outcome.stdout, "");
    }
    assert!(site.queue("/a").await.is_empty());
}

#[tokio::test]
async fn a_run_that_is_marked_before_is_not_repeated() {
    let site = Site::new().await;
    finish(site.run("/a --once 1 --mark before", "exit 3")).await.assert(3, "");
    finish(site.run("/a --once 1", "true")).await.assert(73, "done already");
}

#[tokio::test]
async fn a_run_that_loses_its_lock_is_stopped_and_is_still_due() {
    let site = Site::new().await;
    let mut zklock = site.run("/a --once 1", "trap 'exit 0' TERM; echo in; read line");
    zklock.expect("in").await;
    let node = format!("{}/a/{}", site.root, site.queue("/a").await[0].node);
    assert!(Server::shared().await.observer().await.delete(&node).await);
    finish(zklock).await.assert(76, "lost");
    finish(site.run("/a --once 1", "true")).await.assert(0, "");
}

#[tokio::test]
async fn cron_entries_run_the_job_once_and_the_others_succeed_in_silence() {
    let site = Site::new().await;
    let entry = |script| site.run("/a --once-per 1000years --timeout 0s --skip-ok", script);
    let is_skipped = async || {
        let outcome = finish(entry("echo ran")).await;
        assert_eq!((outcome.code, &*outcome.stdout, &*outcome.stderr), (Some(0), "", ""));
    };
    // The command's own status is not taken for zklock's.
    finish(entry("exit 75")).await.assert(75, "");
    let mut first = entry("echo $ZKLOCK_RUN_NUMBER; read line");
    first.expect("0").await;
    is_skipped().await;
    first.send("");
    first.wait_for_success().await;
    is_skipped().await;

    site.proxy.refuse();
    site.call("run /a --once 1 --timeout 200ms --skip-ok -- true").await.assert(69, "unavailable");
}

#[tokio::test]
async fn options_that_cannot_run_once_are_refused() {
    let site = Site::new().await;
    for (options, named) in [
        ("--once 1 --once-per 1h", "--once-per"),
        ("--once 1 --write", "--write"),
        ("--once-per 1h --permits 2", "--permits"),
        ("--once-per 0s", "millisecond"),
        ("--mark before", "--once"),
        ("/b --once 1", "one path"),
    ] {
        site.call(&format!("run /a {options} -- true")).await.assert(64, named);
    }
    site.call("mark /a").await.assert(64, "--remove");
}

#[tokio::test]
async fn status_shows_marks_and_mark_lowers_or_removes_them() {
    let site = Site::new().await;
    for path in ["/a", "/b"] {
        finish(site.run(&format!("{path} --once 7"), "true")).await.assert(0, "");
    }
    Server::shared().await.observer().await.create(&format!("{}/zklock.marks/c", site.root), b"?").await;
    let at = site.rival.marks_under("/a").await.unwrap().remove(0).unwrap().at;
    let guard = site.rival.lock("/b").acquire().await.unwrap();

    let status = site.call("status").await;
    status.assert(0, "lock /c: its mark");
    let line = format!("mark: /a is at 7, set at {} by default\n", humantime::format_rfc3339_seconds(at));
    assert!(status.stdout.contains(&line), "{status:?}");
    let locks: Value = serde_json::from_str(&site.call("status --json").await.stdout).unwrap();
    let mark = json!({ "number": 7, "identity": "default", "at": humantime::format_rfc3339_millis(at).to_string() });
    assert_eq!(locks[0], json!({ "path": "/a", "participants": [], "mark": mark }));
    assert_eq!((&locks[1]["mark"]["number"], &locks[1]["participants"][0]["identity"]), (&json!(7), &json!("rival")));

    site.call("mark /b --remove --timeout 0s").await.assert(75, "held by");
    guard.release().await;
    site.call("mark /b --remove").await.assert(0, "");
    site.call("mark /a --set 5").await.assert(0, "");
    for (options, code) in [("/b --once -3", 0), ("/a --once 5", 73), ("/a --once 6", 0)] {
        finish(site.run(options, "true")).await.assert(code, "");
    }
}
