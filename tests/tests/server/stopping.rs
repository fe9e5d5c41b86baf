//! Processes that stop while they are busy: after a `shutdown` that gave up, by `process::exit`, and by `kill -9`.

use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;
use zklock_tests::{ClientBuilder, Server, Worker, eventually, patient_client, unique_path, within};

/// Starts the `stopper` program, whose source lists the scenes. It reads the file when it starts.
fn stopper(settings: ClientBuilder, path: &str, scene: &str) -> (Worker, NamedTempFile) {
    let config = NamedTempFile::new().unwrap();
    std::fs::write(&config, settings.text()).unwrap();
    (Worker::spawn(Command::new(env!("CARGO_BIN_EXE_stopper")).arg(config.path()).args([path, scene])), config)
}

#[tokio::test]
async fn the_lock_of_a_body_that_outlasts_the_shutdown_stays_after_the_exit_until_the_session_expires() {
    const SESSION: Duration = Duration::from_secs(12);
    let (server, path) = (Server::shared().await, unique_path("slow-body"));
    let settings = ClientBuilder::new(&server.address()).duration("session_timeout", SESSION);
    let (mut worker, _config) = stopper(settings, &path, "slow-body");
    worker.expect("holding").await;
    let stopped = Instant::now();
    worker.send("stop");
    worker.wait_for_success().await;
    assert_eq!(server.observer().await.children(&path).await.len(), 1, "the exit has released the lock");

    let rival = patient_client(&server.address());
    drop(within("the lock to pass on", rival.lock(&path).acquire()).await.unwrap());
    // As after a crash, the server counts from the last request, which is at most a renewal before the exit.
    assert!(stopped.elapsed() >= SESSION * 3 / 4, "{:?}", stopped.elapsed());
}

#[tokio::test]
async fn an_exit_ends_and_takes_no_more_locks_while_bodies_keep_being_cut_short() {
    let (server, path) = (Server::shared().await, unique_path("busy-exit"));
    let (mut worker, _config) = stopper(ClientBuilder::new(&server.address()), &path, "busy-exit");
    for line in ["granted", "granted", "granted", "exiting"] {
        worker.expect(line).await;
    }
    worker.wait_for_success().await;
    assert_eq!(worker.remaining_lines().await, [""; 0]);
    // The exit has waited for the delays that had begun before it.
    assert_eq!(server.observer().await.children(&format!("{path}/0")).await, [""; 0]);
}

#[tokio::test]
async fn the_server_reaps_every_directory_of_a_process_that_is_killed_while_it_takes_new_keys() {
    let server = Server::builder()
        .property("znode.container.checkIntervalMs", 100)
        .property("znode.container.maxPerMinute", 6_000_000)
        .start()
        .await;
    for _ in 0..6 {
        let proxy = server.proxy();
        let (mut worker, _config) = stopper(ClientBuilder::new(&proxy.address()), "/keys", "new-keys");
        worker.expect("busy").await;
        worker.kill();
        proxy.expire_sessions().await;
    }
    let observer = server.observer().await;
    eventually("the directories to go", || async { !observer.exists("/keys").await }).await;
}
