//! Digest logins.

use std::time::Duration;

use zklock_runtime::ErrorKind;
use zklock_tests::{
    Curator, Observer, Server, assert_fails, assert_survives_a_reconnect, reconnect, unique_path, within,
};

use crate::acl::reserve_for_billing;
use crate::manual::example;
use crate::setup::{Deployment, assert_denied, replace_session};

pub(crate) const PASSWORD: &str = "digest: s3cret with spaces ";
pub(crate) const PASSWORD_FILE: &str = "zookeeper-password";

/// The manual's example, with a namespace of the test's own.
pub(crate) fn billing(connect: &str, namespace: &str) -> Deployment {
    let toml = example("Digest and ACLs", "toml").replace("teams/billing", &namespace[1..]);
    let deployment = Deployment::new(&toml, connect);
    deployment.write(PASSWORD_FILE, &format!("{PASSWORD}\n"));
    deployment
}

pub(crate) async fn billing_observer(server: &Server) -> Observer {
    Observer::connect_as(&server.address(), "billing", PASSWORD).await
}

#[tokio::test]
async fn a_wrong_password_is_denied() {
    let (server, namespace) = (Server::shared().await, unique_path("digest"));
    let (right, wrong) = (billing(&server.address(), &namespace), billing(&server.address(), &namespace));
    wrong.write(PASSWORD_FILE, PASSWORD.trim());
    right.client().lock("/orders/1").run_confirmed(async {}).await.unwrap();
    let message = assert_denied(&wrong.client(), "/orders/1").await;
    assert!(message.contains("credentials"), "{message}");
}

#[tokio::test]
async fn the_login_applies_again_after_a_reconnect_and_on_a_new_session() {
    let proxy = Server::shared().await.proxy();
    let deployment = billing(&proxy.address(), &unique_path("digest"));
    let client = deployment.client();
    assert_survives_a_reconnect(&client, &proxy, "/orders/1").await;
    assert_eq!(proxy.sessions().len(), 1);
    replace_session(&proxy).await;
    within("the lock", client.lock("/orders/1").run(async {})).await.unwrap();
}

#[tokio::test]
async fn the_password_file_is_read_afresh_at_a_reconnect_and_for_a_new_session() {
    let (server, namespace) = (Server::shared().await, unique_path("digest"));
    reserve_for_billing(server, &namespace).await;
    let proxy = server.proxy();
    let deployment = billing(&proxy.address(), &namespace);
    deployment.write(PASSWORD_FILE, "outdated");
    let client = deployment.client();
    assert_denied(&client, "/orders/1").await;

    deployment.write(PASSWORD_FILE, &format!("{PASSWORD}\r\n"));
    reconnect(&client, &proxy).await;
    client.lock("/orders/1").run_confirmed(async {}).await.unwrap();
    assert_eq!(proxy.sessions().len(), 1);

    deployment.write(PASSWORD_FILE, "outdated");
    replace_session(&proxy).await;
    assert_denied(&client, "/orders/1").await;
}

#[tokio::test]
async fn a_holder_that_reconnects_as_somebody_else_loses_the_lock_and_leaves_no_node() {
    let (server, namespace) = (Server::shared().await, unique_path("digest"));
    let (proxy, observer) = (server.proxy(), billing_observer(server).await);
    let deployment = billing(&proxy.address(), &namespace);
    let client = deployment.client();
    let guard = client.lock("/orders/1").acquire().await.unwrap();
    deployment.write(PASSWORD_FILE, "another");
    proxy.reset();
    within("the loss", guard.lost()).await;
    assert_eq!(observer.children(&format!("{namespace}/orders/1")).await.len(), 1, "the holder is still alive");
    drop(guard);
    observer.wait_for_children(&format!("{namespace}/orders/1"), 0).await;
}

#[tokio::test]
async fn a_missing_password_is_a_config_error_that_names_its_source() {
    let address = Server::shared().await.address();
    for (key, source) in [("password_file", "no-such-file"), ("password_env", "ZKLOCK_NO_SUCH_VARIABLE")] {
        let keys = format!("acl = \"auth::cdrwa\"\ndigest = {{ username = \"billing\", {key} = \"{source}\" }}");
        let lock = Deployment::with_keys(&keys, &address).client().lock(unique_path("digest"));
        let error = assert_fails(ErrorKind::Config, lock.acquire()).await;
        assert!(error.to_string().contains(source), "{error}");
    }
}

#[tokio::test]
async fn curator_with_the_same_login_shares_the_lock() {
    let (address, namespace) = (Server::shared().await.address(), unique_path("digest"));
    let (deployment, curator) = (billing(&address, &namespace), Curator::builder(&address));
    let theirs = curator.digest("billing", PASSWORD).start().await.mutex(&format!("{namespace}/orders/1"));
    let ours = deployment.client().lock("/orders/1");
    let guard = ours.acquire().await.unwrap();
    assert!(!theirs.try_acquire(Duration::ZERO).await);
    guard.release().await;
    theirs.acquire().await;
    assert_fails(ErrorKind::Timeout, ours.try_acquire()).await;
}
