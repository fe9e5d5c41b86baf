//! Ensembles whose sessions are local to one server until they are upgraded.

use zklock_runtime::ErrorKind;
use zklock_tests::{Ensemble, Server, patient_client};

async fn ensemble(upgrades: bool) -> Ensemble {
    let local = Server::builder().config("localSessionsEnabled=true");
    Ensemble::start_with(local.config(format!("localSessionsUpgradingEnabled={upgrades}"))).await
}

#[tokio::test]
async fn the_check_fails_if_sessions_cannot_be_upgraded() {
    let ensemble = ensemble(false).await;
    for server in 0..3 {
        let error = patient_client(&ensemble.server(server).address()).check().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert!(error.to_string().contains("localSessionsUpgradingEnabled=true"), "{error}");
    }
}

#[tokio::test]
async fn the_check_passes_and_locks_work_if_sessions_can_be_upgraded() {
    let ensemble = ensemble(true).await;
    let client = patient_client(&ensemble.address());
    client.check().await.unwrap();
    client.lock("/lock").run(async {}).await.unwrap();
}
