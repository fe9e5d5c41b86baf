//! SASL logins.

use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;
use tokio::sync::OnceCell;
use zklock_runtime::{LockError, distributed_lock};
use zklock_tests::{Server, Worker, assert_survives_a_reconnect, eventually, unique_path, within};

use crate::manual::{self, example};
use crate::setup::{Deployment, assert_denied, assert_turned_away, replace_session};

pub(crate) const PASSWORD: &str = "change-me";

/// The manual's server, with further lines in `zoo.cfg`.
async fn start(lines: &str) -> Server {
    // The server reads the file as it starts.
    let dir = TempDir::new().unwrap();
    let jaas = dir.path().join("jaas.conf");
    fs::write(&jaas, example("SASL", "text")).unwrap();
    let server = manual::server("SASL", dir.path()).property("java.security.auth.login.config", jaas.display());
    server.config(lines).start().await
}

pub(crate) async fn server() -> &'static Server {
    static SERVER: OnceCell<Server> = OnceCell::const_new();
    SERVER.get_or_init(|| start("")).await
}

/// It admits clients without a login, as the harness is when it ends a session.
async fn lenient_server() -> &'static Server {
    static SERVER: OnceCell<Server> = OnceCell::const_new();
    SERVER.get_or_init(|| start("sessionRequireClientSASLAuth=false")).await
}

/// The manual's example, with the password in a file.
pub(crate) fn login(connect: &str, username: &str, password: &str) -> Deployment {
    let toml = example("SASL", "toml")
        .replace("password_env = \"ZOOKEEPER_PASSWORD\"", "password_file = \"password\"")
        .replace("username = \"billing\"", &format!("username = {username:?}"));
    let deployment = Deployment::new(&toml, connect);
    deployment.write("password", password);
    deployment
}

#[distributed_lock(path = "/from-the-environment")]
async fn locked() -> Result<(), LockError> {
    Ok(())
}

/// A process cannot safely change its own environment, so the test runs itself again with the variables set.
#[tokio::test]
async fn the_attribute_logs_in_with_a_password_from_the_environment() {
    const IS_CHILD: &str = "SASL_TEST_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        return println!("\noutcome: {:?}", within("the lock", locked()).await.map_err(|error| error.kind()));
    }
    let deployment = Deployment::new(example("SASL", "toml"), &server().await.address());
    for (password, outcome) in [(PASSWORD, "outcome: Ok(())"), ("wrong", "outcome: Err(Denied)")] {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "sasl::the_attribute_logs_in_with_a_password_from_the_environment", "--nocapture"]);
        command.env(IS_CHILD, "1").env("ZKLOCK_CONFIG", deployment.file("zklock.toml")).env_remove("ZKLOCK_CONNECT");
        let lines = Worker::spawn(command.env("ZOOKEEPER_PASSWORD", password)).remaining_lines().await;
        assert!(lines.iter().any(|line| line == outcome), "{lines:?}");
    }
}

#[tokio::test]
async fn a_wrong_password_or_an_unknown_user_is_denied_without_retries() {
    let (strict, lenient) = tokio::join!(server(), lenient_server());
    for (server, username) in [(strict, "billing"), (strict, "nobody"), (lenient, "billing")] {
        let proxy = server.proxy();
        let deployment = login(&proxy.address(), username, "wrong");
        let message = assert_turned_away(&deployment.client(), &proxy).await;
        assert!(message.contains("`sasl`"), "{message}");
    }
}

#[tokio::test]
async fn a_client_without_a_login_is_denied_without_retries() {
    let proxy = server().await.proxy();
    let message = assert_turned_away(&Deployment::with_keys("", &proxy.address()).client(), &proxy).await;
    assert!(message.contains("`sasl`"), "{message}");
}

#[tokio::test]
async fn the_acl_keeps_another_user_out() {
    // The server keeps one user name for all logins in progress, so two users must not log in to it at once.
    let server = start("").await;
    let (address, path) = (server.address(), unique_path("sasl"));
    let (billing, reports) = (login(&address, "billing", PASSWORD), login(&address, "reports", "change-me-too"));
    let _guard = billing.client().lock(&path).acquire().await.unwrap();
    let reports = reports.client();
    reports.check().await.unwrap();
    assert_denied(&reports, &path).await;
}

#[tokio::test]
async fn the_login_applies_again_after_a_reconnect_and_on_a_new_session() {
    let (proxy, path) = (lenient_server().await.proxy(), unique_path("sasl"));
    let deployment = login(&proxy.address(), "billing", PASSWORD);
    let client = deployment.client();
    assert_survives_a_reconnect(&client, &proxy, &path).await;
    replace_session(&proxy).await;
    within("the lock", client.lock(&path).run(async {})).await.unwrap();
}

#[tokio::test]
async fn a_denied_client_recovers_once_its_password_file_is_mended() {
    let (address, path) = (server().await.address(), unique_path("sasl"));
    let deployment = login(&address, "billing", "outdated");
    let client = deployment.client();
    assert_denied(&client, &path).await;
    deployment.write("password", PASSWORD);
    within("the lock", client.lock(&path).run(async {})).await.unwrap();
}

#[tokio::test]
async fn a_holder_keeps_its_lock_if_the_password_file_is_mended_within_the_lease() {
    let (proxy, path) = (server().await.proxy(), unique_path("sasl"));
    let deployment = login(&proxy.address(), "billing", PASSWORD);
    let client = deployment.client();
    let guard = client.lock(&path).acquire().await.unwrap();
    deployment.write("password", "half-way through a rotation");
    proxy.reset();
    assert_denied(&client, &unique_path("sasl")).await;

    deployment.write("password", PASSWORD);
    eventually("the login works again", || async { client.check().await.is_ok() }).await;
    assert_eq!(client.lock(&path).participants().await.unwrap()[0].token, guard.token());
    assert!(guard.is_held());
}
