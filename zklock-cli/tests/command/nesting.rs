//! `zklock run` inside another one.

use zklock_tests::Worker;

use crate::site::{Site, ZKLOCK, finish};

#[tokio::test]
async fn a_run_that_would_wait_for_an_enclosing_one_fails_at_once_even_under_skip_ok() {
    let site = Site::new().await;
    for runs in [
        &["/a", "/a"][..],
        &["/a", "/a --skip-ok"],
        &["/a", "/b", "/c /a"],
        &["/r --read", "/r --write"],
        &["/p --permits 2", "/p --permits 2", "/p --permits 2"],
    ] {
        let outcome = nested(&site, runs).await;
        outcome.assert(75, "an enclosing `zklock run` holds it");
        assert_eq!(outcome.stdout, "");
    }
}

#[tokio::test]
async fn a_nested_run_that_fits_is_granted() {
    let site = Site::new().await;
    for runs in [["/a", "/b"], ["/r --read", "/r --read"], ["/p --permits 2", "/p --permits 2"]] {
        assert_eq!(nested(&site, &runs).await.stdout, "ran", "{runs:?}");
    }
}

async fn nested(site: &Site, runs: &[&str]) -> crate::site::Outcome {
    let mut command = site.program("env");
    for options in runs {
        command.args([ZKLOCK, "run"]).args(options.split(' ')).arg("--");
    }
    finish(Worker::spawn(command.args(["echo", "ran"]))).await
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_daemon_of_the_job_waits_for_the_lock_like_anybody_else() {
    let site = Site::new().await;
    let script = r#"setsid "$0" run /a --timeout 60s -- echo ran & read line"#;
    let mut outer = Worker::spawn(site.zklock("run /a -- sh -c").args([script, ZKLOCK]));
    zklock_tests::eventually("the daemon waits", || async { outer.stderr().contains("waiting for /a") }).await;
    outer.send("");
    outer.expect("ran").await;
}
