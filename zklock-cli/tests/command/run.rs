//! `zklock run`: waiting, and what passes through.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use zklock_runtime::LockKind;
use zklock_tests::{Server, Signal, Worker, eventually};

use crate::site::{Site, ZKLOCK, finish};

#[tokio::test]
async fn the_exit_status_passes_through_and_no_node_stays() {
    let site = Site::new().await;
    for (script, code) in [("true", 0), ("exit 42", 42), ("kill -TERM $$", 143), ("kill -KILL $$", 137)] {
        let outcome = finish(site.run("/a --quiet", script)).await;
        assert_eq!((outcome.code, &*outcome.stderr), (Some(code), ""), "{script}");
        assert!(site.queue("/a").await.is_empty());
    }
}

#[tokio::test]
async fn arguments_pass_as_they_are() {
    let site = Site::new().await;
    let mut command = site.zklock(r"run /a -- printf [%s]\n --timeout -- $HOME;*");
    let outcome = finish(Worker::spawn(command.args(["two words", ""]).arg(OsStr::from_bytes(b"\xff")))).await;
    assert_eq!(outcome.stdout, "[--timeout]\n[--]\n[$HOME;*]\n[two words]\n[]\n[\u{fffd}]");
}

#[tokio::test]
async fn the_command_has_stdin_and_a_token_for_each_path() {
    let site = Site::new().await;
    let mut zklock = site.run("/b /a", "echo $ZKLOCK_TOKEN: $ZKLOCK_TOKENS; read line; echo got $line");
    let tokens = zklock.line().await;
    let (a, b) = (site.queue("/a").await[0].token, site.queue("/b").await[0].token);
    assert_eq!(tokens, format!("{b}: {b} {a}"));
    zklock.send("this");
    zklock.expect("got this").await;
    zklock.wait_for_success().await;
}

#[tokio::test]
async fn each_option_takes_its_kind_of_lock() {
    let site = Site::new().await;
    let kinds = [("", LockKind::Mutex, 1), ("--write", LockKind::Write, 1), ("--permits 2", LockKind::Semaphore, 2)];
    for (option, kind, room) in kinds.into_iter().chain([("--read", LockKind::Read, 3)]) {
        let (path, mut holders) = (format!("/{kind:?}"), Vec::new());
        for _ in 0..room {
            let mut holder = site.run(&format!("{path} {option}"), "echo in; read line");
            holder.expect("in").await;
            holders.push(holder);
        }
        assert!(site.queue(&path).await.iter().all(|one| one.kind == kind && one.is_holder));
        let option = option.replace("read", "write");
        site.call(&format!("run {path} {option} --timeout 0s -- true")).await.assert(75, &path);
    }
}

#[tokio::test]
async fn it_says_whom_it_waits_for_and_runs_in_its_turn() {
    let site = Site::new().await;
    let guard = site.rival.lock("/a").acquire().await.unwrap();
    site.call("run /a --timeout 0s -- echo ran").await.assert(75, "rival");
    let mut zklock = site.run("/a --timeout forever", "echo ran");
    eventually("it names the holder", || async { zklock.stderr() == "zklock: waiting for /a, held by rival\n" }).await;
    assert_eq!(zklock.try_line(), None);
    drop(guard);
    zklock.expect("ran").await;
}

#[tokio::test]
async fn a_signal_ends_the_wait_and_leaves_no_node() {
    let site = Site::new().await;
    let _guard = site.rival.lock("/b").acquire().await.unwrap();
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let mut zklock = site.run("/a /b", "echo ran");
        site.wait_for_queue("/b", 2).await;
        zklock.signal(signal);
        let status = zklock.wait().await;
        // When the tests run in a terminal's foreground, zklock dies of SIGINT itself.
        let signal = std::os::unix::process::ExitStatusExt::signal(&status);
        assert_eq!(status.code().or(signal.map(|signal| 128 + signal)), Some(code));
        assert!(zklock.remaining_lines().await.is_empty());
        assert_eq!((site.queue("/a").await.len(), site.queue("/b").await.len()), (0, 1));
    }
}

#[tokio::test]
async fn signals_pass_through_and_the_lock_stays_until_the_command_ends() {
    let site = Site::new().await;
    let script = "for s in TERM USR1; do trap \"echo $s\" $s; done; echo in; until [ -e stop ]; do sleep 0.05; done";
    let mut zklock = site.run("/a", script);
    zklock.expect("in").await;
    // Suspending zklock alone would leave the command running with no lease.
    zklock.signal(Signal::TSTP);
    for (signal, name) in [(Signal::TERM, "TERM"), (Signal::USR1, "USR1")] {
        zklock.signal(signal);
        zklock.expect(name).await;
    }
    assert_eq!(site.queue("/a").await.len(), 1);
    std::fs::write(site.file("stop"), "").unwrap();
    zklock.wait().await;
    assert!(site.queue("/a").await.is_empty());
}

#[tokio::test]
async fn under_nohup_a_hangup_does_not_end_the_wait() {
    let site = Site::new().await;
    let guard = site.rival.lock("/a").acquire().await.unwrap();
    let mut zklock = Worker::spawn(site.program("nohup").args([ZKLOCK, "run", "/a", "--", "echo", "ran"]));
    site.wait_for_queue("/a", 2).await;
    zklock.signal(Signal::HUP);
    drop(guard);
    zklock.expect("ran").await;
}

#[tokio::test]
async fn a_revocation_sends_sigterm_unless_it_is_to_be_ignored() {
    let site = Site::new().await;
    let script = "trap 'exit 9' TERM; echo in; until [ -e stop ]; do sleep 0.05; done";
    let mut willing = site.run("/a /b", script);
    willing.expect("in").await;
    let token = site.queue("/b").await[0].token;
    assert_eq!(
        site.call("revoke /b").await.stdout,
        format!("asked holder default, with token {token}, to let go of /b")
    );
    finish(willing).await.assert(9, "asked for the lock back");

    let mut deaf = site.run("/a --on-revoke ignore", script);
    deaf.expect("in").await;
    site.call("revoke /a").await.assert(0, "");
    eventually("it reports the request", || async { deaf.stderr().contains("the command goes on") }).await;
    std::fs::write(site.file("stop"), "").unwrap();
    deaf.wait_for_success().await;
    site.call("revoke /a").await.assert(1, "nobody holds /a");
}

#[tokio::test]
async fn each_failure_has_its_exit_code_and_runs_nothing() {
    let site = Site::with("connect_timeout = '50s'").await;
    let observer = Server::shared().await.observer().await;
    let closed = format!("{}/closed", site.root);
    observer.create(&closed, b"").await;
    let mut acl = observer.acl(&closed).await;
    acl[0] = zookeeper_client::Acl::new(zookeeper_client::Permission::READ, acl[0].auth_id().clone());
    observer.client().await.set_acl(&closed, &acl, None).await.unwrap();

    for (arguments, code, cause) in [
        ("/a -- ./missing", 127, "cannot run `./missing`"),
        ("/a -- ./zklock.toml", 126, "cannot run `./zklock.toml`"),
        ("/a touch ran", 64, "<COMMAND>"),
        ("/a --read --write -- touch ran", 64, "--write"),
        ("/a --timeout 5 -- touch ran", 64, "unit"),
        ("/a --permits 0 -- touch ran", 64, "--permits"),
        ("relative -- touch ran", 64, "relative"),
        ("/closed -- touch ran", 77, "/closed"),
        ("/a --connect in-process -- touch ran", 78, "in-process store"),
        ("/a --client other -- touch ran", 78, "no client `other`"),
        ("/a --config missing.toml -- touch ran", 78, "missing.toml"),
    ] {
        site.call(&format!("run {arguments}")).await.assert(code, cause);
    }
    assert!(site.queue("/a").await.is_empty());
    site.proxy.silence();
    site.call("run /a --timeout 300ms -- touch ran").await.assert(69, "/a");
    assert!(!site.file("ran").exists());
}

#[tokio::test]
async fn a_command_in_shell_syntax_is_told_that_there_is_no_shell() {
    let site = Site::new().await;
    for program in ["echo a | wc -c", "true;true", "LANG=C", "~/backup", "$HOME/backup", "cd"] {
        let outcome = finish(Worker::spawn(site.zklock("run /a --").arg(program))).await;
        outcome.assert(127, "no shell");
        outcome.assert(127, "sh -c");
    }
    assert!(!site.call("run /a -- ./missing").await.stderr.contains("shell"));
}
