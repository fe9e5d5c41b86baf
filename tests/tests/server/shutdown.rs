//! The shutdown of several registered clients. It is for good, so the test has a process of its own.

use std::time::Duration;

use zklock_runtime::{ErrorKind, LockError, client, distributed_lock};
use zklock_tests::{PATIENCE, Server, in_own_process, unique_path, within};

#[distributed_lock(path = "/<root>/second", client = "idle")]
async fn second_half(root: &str) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(path = "/<root>/first", client = "busy", bind = lock)]
async fn whole(root: &str, started: tokio::sync::oneshot::Sender<()>) -> Result<(), LockError> {
    let mut states = client("idle")?.states();
    started.send(()).unwrap();
    lock.shutdown_requested().await;
    while states.next().await.is_some() {}
    let too_late = client("closed")?.lock("/any").run(async {}).await;
    assert_eq!(too_late.unwrap_err().kind(), ErrorKind::Shutdown);
    second_half(root).await
}

#[tokio::test]
async fn a_running_body_can_use_a_client_that_had_nothing_to_wait_for() {
    in_own_process(async {
        let (server, path) = (Server::shared().await, unique_path("shutdown"));
        let tables =
            ["busy", "idle", "closed"].map(|name| format!("[clients.{name}]\nconnect = {:?}\n", server.address()));
        zklock_runtime::init(tables.concat().parse().unwrap()).unwrap();
        client("closed").unwrap().check().await.unwrap();
        client("closed").unwrap().shutdown(PATIENCE).await.unwrap();
        client("idle").unwrap().check().await.unwrap();

        let (started, has_started) = tokio::sync::oneshot::channel();
        let shutdown = async {
            has_started.await.unwrap();
            zklock_runtime::shutdown(PATIENCE).await.unwrap();
            server.observer().await.children(&format!("{path}/second")).await
        };
        let (body, left) = within("the shutdown", async { tokio::join!(whole(&path[1..], started), shutdown) }).await;
        body.unwrap();
        assert!(left.is_empty(), "{left:?}");
        assert_eq!(second_half(&path[1..]).await.unwrap_err().kind(), ErrorKind::Shutdown);
        zklock_runtime::shutdown(Duration::ZERO).await.unwrap();
    })
    .await;
}
