//! Holders in processes of their own, which compete, freeze, die and exit.

use std::fs;
use std::process::Command;
use std::time::Duration;

use tempfile::NamedTempFile;
use zklock_runtime::current;
use zklock_tests::{
    ClientBuilder, SHORT_SESSION, Server, Worker, eventually, patient_client, short_session_client, unique_path,
};

use crate::caller::{Caller, cycle};
use crate::kinds::{Resource, for_every_kind, on_a_runtime_of_its_own};
use crate::leftovers::assert_no_node_left;

pub(crate) const LONG_SESSION: Duration = Duration::from_secs(40);

fn file_with(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

/// Starts the `contender` program, whose source lists the commands, and waits until it is connected.
pub(crate) async fn contender(connect: &str, session_timeout: Duration, root: &str) -> Worker {
    let config = file_with(&ClientBuilder::new(connect).duration("session_timeout", session_timeout).text());
    let mut command = Command::new(env!("CARGO_BIN_EXE_contender"));
    let mut worker = Worker::spawn(command.arg(config.path()).arg(&root[1..]));
    worker.expect("ready").await;
    worker
}

async fn hold(worker: &mut Worker, resource: &Resource) -> i64 {
    worker.send(&format!("hold {:?}", resource.kind));
    worker.line().await.strip_prefix("holding ").unwrap().parse().unwrap()
}

#[tokio::test]
async fn processes_that_count_in_one_file_lose_no_update() {
    let (server, root, counter) = (Server::shared().await, unique_path("count"), file_with("0"));
    let mut workers = Vec::new();
    for _ in 0..4 {
        workers.push(contender(&server.address(), LONG_SESSION, &root).await);
    }
    workers.iter_mut().for_each(|worker| worker.send(&format!("count 100 {}", counter.path().display())));
    for worker in &mut workers {
        worker.expect("done").await;
    }
    assert_eq!(fs::read_to_string(&counter).unwrap(), "400");
    assert_no_node_left(&server.observer().await, &root).await;
}

#[tokio::test]
async fn the_schedule_that_loses_an_update_without_the_lock_loses_none_with_it() {
    let (server, root) = (Server::shared().await, unique_path("schedule"));
    let observer = server.observer().await;
    let mut first = contender(&server.address(), LONG_SESSION, &root).await;
    let mut second = contender(&server.address(), LONG_SESSION, &root).await;
    for (command, total) in [("step-unlocked", "1"), ("step", "2")] {
        let counter = file_with("0");
        let line = format!("{command} {}", counter.path().display());
        first.send(&line);
        first.expect("read").await;
        // The second gets as far as it can before the first writes.
        second.send(&line);
        if command == "step" {
            observer.wait_for_children(&format!("{root}/lock"), 2).await;
        } else {
            second.expect("read").await;
        }
        first.send("write");
        first.expect("done").await;
        if command == "step" {
            second.expect("read").await;
        }
        second.send("write");
        second.expect("done").await;
        assert_eq!(fs::read_to_string(&counter).unwrap(), total);
    }
    assert_no_node_left(&observer, &root).await;
}

#[tokio::test]
async fn a_frozen_holder_is_not_polled_again_and_is_fenced_off_also_in_a_new_parent() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let (rival, path) = (patient_client(&server.address()), resource.path());
        let mut worker = contender(&server.address(), SHORT_SESSION, &resource.root).await;
        let frozen_token = hold(&mut worker, &resource).await;
        let parent = observer.stat(&path).await.unwrap().czxid;

        worker.freeze();
        assert!(i64::from(cycle(&resource.rival(&rival)).await) > frozen_token);
        eventually("the parent to go", || async { !observer.exists(&path).await }).await;
        let mut successor = Caller::holding(&resource.rival(&rival)).await;
        assert_ne!(observer.stat(&path).await.unwrap().czxid, parent);
        assert!(i64::from(successor.lock().await.token()) > frozen_token);

        // The body finds this line waiting, should it be polled.
        worker.send("go-on");
        worker.thaw();
        worker.expect("failed: Lost, body started: true").await;
        successor.finish().await;
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}

#[tokio::test]
async fn the_lock_of_a_killed_holder_passes_on() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let rival = patient_client(&server.address());
        let mut worker = contender(&server.address(), SHORT_SESSION, &resource.root).await;
        let token = hold(&mut worker, &resource).await;
        worker.kill();
        assert!(i64::from(cycle(&resource.rival(&rival)).await) > token);
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}

#[tokio::test]
async fn a_blocked_runtime_keeps_its_session_and_its_lock() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let link = server.proxy();
        let client = short_session_client(&link.address());
        let call = resource.lock(&client).run(async {
            std::thread::sleep(SHORT_SESSION * 3 / 2);
            current().unwrap().is_held()
        });
        assert!(on_a_runtime_of_its_own(async || call.await).await.unwrap());
        assert_eq!(link.sessions().len(), 1);
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}

#[tokio::test]
async fn an_exit_waits_for_pending_releases() {
    let server = Server::shared().await;
    let observer = server.observer().await;
    for exit in ["release-and-return", "release-and-exit"] {
        let (link, root) = (server.proxy(), unique_path("exit"));
        let mut worker = contender(&link.address(), LONG_SESSION, &root).await;
        link.delay(Duration::from_millis(50));
        worker.send(exit);
        worker.wait_for_success().await;
        // What is still on its way is lost, and the session is far from its expiry.
        link.refuse();
        assert_eq!(observer.children(&format!("{root}/lock")).await, [""; 0], "after {exit}");
        assert!(!observer.exists(&root).await, "the directories are left after {exit}");
    }
}

#[tokio::test]
async fn an_exit_waits_out_the_lock_delay_and_then_deletes_the_node() {
    let server = Server::shared().await;
    let (observer, root) = (server.observer().await, unique_path("exit"));
    let mut worker = contender(&server.address(), LONG_SESSION, &root).await;
    let start = std::time::Instant::now();
    worker.send("return-while-holding");
    worker.expect("holding").await;
    // The session is far from its expiry, so only the exiting process can have deleted the node.
    let next = patient_client(&server.address()).lock(format!("{root}/lock")).timeout(LONG_SESSION / 2);
    assert!(next.run(async { start.elapsed() }).await.unwrap() >= Duration::from_secs(2));
    worker.wait_for_success().await;
    assert_no_node_left(&observer, &root).await;
}

#[tokio::test]
async fn an_exit_leaves_the_node_of_a_running_body() {
    let server = Server::shared().await;
    let (link, observer, root) = (server.proxy(), server.observer().await, unique_path("exit"));
    let mut worker = contender(&link.address(), LONG_SESSION, &root).await;
    worker.send("exit-while-holding");
    worker.wait_for_success().await;
    eventually("the server to have read all", || async { link.live_connections() == 0 }).await;
    assert_eq!(observer.children(&format!("{root}/lock")).await.len(), 0);
    assert_eq!(observer.children(&format!("{root}/held")).await.len(), 1);

    link.expire_sessions().await;
    assert_no_node_left(&observer, &root).await;
}
