//! The thread that tells holders of a loss keeps running whatever it meets.

use std::time::Duration;

use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};
use zklock_runtime::ErrorKind;
use zklock_tests::{ClientBuilder, Server, in_own_process, make_hanging_file, unique_path, within};

/// As a formatter does when its output has gone away.
struct PanicsOnWarnings;

impl<S: tracing::Subscriber> Layer<S> for PanicsOnWarnings {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let is_ours = std::thread::current().name() == Some("zklock");
        assert!(!is_ours || *event.metadata().level() > tracing::Level::WARN, "the log is broken");
    }
}

#[tokio::test]
async fn a_log_subscriber_that_panics_does_not_hide_a_loss() {
    in_own_process(async {
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(PanicsOnWarnings)).unwrap();
        let proxy = Server::shared().await.proxy();
        let lock = ClientBuilder::new(&proxy.address()).set("session_timeout", "6s").build().lock(unique_path("log"));
        let guard = lock.acquire().await.unwrap();
        proxy.silence();
        within("the loss", guard.lost()).await;
        drop(guard);
        proxy.heal();
        assert!(within("the lock again", lock.acquire()).await.is_ok());
    })
    .await;
}

#[tokio::test]
async fn a_password_file_that_hangs_does_not_hide_a_loss() {
    let (proxy, dir) = (Server::shared().await.proxy(), tempfile::tempdir().unwrap());
    let file = dir.path().join("password");
    std::fs::write(&file, "secret").unwrap();
    let client = ClientBuilder::new(&proxy.address())
        .set("session_timeout", "6s")
        .set("acl", "world:anyone:cdrwa")
        .toml(&format!("digest = {{ username = \"u\", password_file = {file:?} }}"))
        .build();
    let running = client.lock(unique_path("password")).run(async {
        std::fs::remove_file(&file).unwrap();
        make_hanging_file(&file);
        proxy.reset();
        tokio::time::sleep(Duration::MAX).await;
    });
    assert_eq!(within("the loss", running).await.unwrap_err().kind(), ErrorKind::Lost);
}

#[tokio::test]
async fn a_release_gets_through_a_link_that_is_slower_than_the_limit_on_silence() {
    let (server, path) = (Server::shared().await, unique_path("slow"));
    let proxy = server.proxy();
    let client = ClientBuilder::new(&proxy.address()).set("session_timeout", "6s").build();
    let guard = client.lock(&path).acquire().await.unwrap();
    proxy.delay(Duration::from_millis(400));
    proxy.reset();
    drop(guard);
    server.observer().await.wait_for_children(&path, 0).await;
    assert_eq!(proxy.sessions().len(), 1, "the node went by a delete, not by an expiry");
}
