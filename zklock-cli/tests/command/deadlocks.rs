//! Deadlocks in `zklock status`.

use serde_json::{Value, json};
use zklock_tests::{Server, store_notice};

use crate::site::Site;

/// A live call would end its deadlock at once, so these notices stand for frozen holders of `/a` and `/b`.
pub(crate) async fn stage_a_standing_deadlock(site: &Site) {
    let observer = Server::shared().await.observer().await;
    let [a, b] = ["a", "b"].map(|name| format!("{}/{name}", site.root));
    store_notice(&observer, "one\u{202e}", (&a, "exclusive"), &b, true).await;
    store_notice(&observer, "rival", (&b, "exclusive"), &a, false).await;
}

#[tokio::test]
async fn status_shows_a_ring_and_not_its_notices() {
    let site = Site::new().await;
    let _guard = site.rival.lock_all(["/a", "/b"]).acquire().await.unwrap();
    stage_a_standing_deadlock(&site).await;

    let table = site.call("status").await.stdout;
    let lines: Vec<_> = table.lines().filter(|line| !line.starts_with("busiest:")).collect();
    let [_, _, _, ring] = lines[..] else { panic!("{table}") };
    assert!(
        ring.is_ascii() && ring.ends_with("holds /a and waits for /b, \"rival\" holds /b and waits for /a"),
        "{ring}"
    );

    let locks: Value = serde_json::from_str(&site.call("status /b --json").await.stdout).unwrap();
    let expected = json!([[
        { "identity": "rival", "holds": "/b", "waits_for": "/a", "has_deadline": false },
        { "identity": "one\u{202e}", "holds": "/a", "waits_for": "/b", "has_deadline": true },
    ]]);
    assert_eq!(locks[0]["rings"], expected);
}
