//! Credentials on a file system that is slow or hangs.

use std::fs;
use std::time::Duration;

use zklock_runtime::ErrorKind;
use zklock_tests::{Server, assert_fails, make_hanging_file, unique_path, within};

use crate::setup::Deployment;

/// A client whose password file is a pipe, and that gives a read 1.6 s at most.
async fn with_hanging_password() -> Deployment {
    let keys = "session_timeout = \"4s\"\nacl = \"world:anyone:cdrwa\"\ndigest = { username = \"billing\", password_file = \"password\" }";
    let deployment = Deployment::with_keys(keys, &Server::shared().await.address());
    make_hanging_file(&deployment.file("password"));
    deployment
}

#[tokio::test]
async fn a_read_that_ends_too_late_for_its_dial_serves_the_next() {
    let deployment = with_hanging_password().await;
    let client = deployment.client();
    let call = client.lock(unique_path("files")).timeout(Duration::from_secs(3)).acquire();
    let error = assert_fails(ErrorKind::Unavailable, call).await;
    assert!(error.to_string().contains("reading the credentials takes longer than"), "{error}");
    // A pipe gives its text once. A read for each dial would get an empty password or none.
    fs::write(deployment.file("password"), "secret").unwrap();
    within("the connection", client.check()).await.unwrap();
}

#[tokio::test]
async fn a_read_that_never_ends_does_not_hide_a_file_that_replaces_it() {
    let deployment = with_hanging_password().await;
    let client = deployment.client();
    let call = client.lock(unique_path("files")).timeout(Duration::from_secs(2)).acquire();
    assert_fails(ErrorKind::Unavailable, call).await;
    deployment.write("password", "secret");
    within("the connection", client.check()).await.unwrap();
}
