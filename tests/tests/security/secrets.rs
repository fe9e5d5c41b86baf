//! No secret shows in `Debug` output, errors or logs.

use zklock_runtime::{Config, ErrorKind};
use zklock_tests::{Proxy, Server, Trace, assert_fails, assert_survives_a_reconnect, unique_path};

use crate::setup::{Deployment, assert_denied};
use crate::{digest, sasl, tls};

/// Checks `shown`, and all that any crate has logged down to trace level, for the secrets as text and as bytes.
fn assert_hidden(secrets: &[&str], shown: &[String]) {
    let traces = Trace::all();
    for target in ["zklock_runtime", "zookeeper_client"] {
        assert!(traces.iter().any(|trace| trace.target.starts_with(target)), "nothing of {target} was recorded");
    }
    let texts: Vec<_> = traces.iter().map(|trace| format!("{trace:?}")).chain(shown.iter().cloned()).collect();
    for secret in secrets {
        let decimal = format!("{:?}", secret.as_bytes());
        let hex: String = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
        for form in [secret, decimal.trim_matches(['[', ']']), &hex] {
            assert_eq!(texts.iter().find(|text| text.contains(form)), None);
        }
    }
}

/// Takes a lock across a reconnect, and gives the `Debug` output of everything on the way.
async fn exercise(deployment: &Deployment, proxy: &Proxy) -> Vec<String> {
    let (client, path) = (deployment.client(), unique_path("secrets"));
    assert_survives_a_reconnect(&client, proxy, &path).await;
    let (lock, health) = (client.lock(&path), client.check().await.unwrap());
    let guard = lock.acquire().await.unwrap();
    let busy = assert_fails(ErrorKind::Timeout, lock.try_acquire()).await;
    vec![format!("{:?}", (deployment.config(), &client, &lock, health, guard, busy, lock.participants().await))]
}

#[tokio::test]
async fn digest_passwords_and_their_hashes_stay_hidden() {
    let (server, namespace) = (Server::shared().await, unique_path("secrets"));
    let proxy = server.proxy();
    let mut shown = exercise(&digest::billing(&proxy.address(), &namespace), &proxy).await;

    let hashed = digest::billing_observer(server).await.acl(&namespace).await[0].id().to_owned();
    let keys = format!(
        "acl = [\"digest:{hashed}:cdrwa\"]\ndigest = {{ username = \"billing\", password = \"an-inline-secret\" }}"
    );
    let inline = Deployment::with_keys(&keys, &server.address());
    shown.push(format!("{:#?}", inline.config()));
    shown.push(assert_denied(&inline.client(), &namespace).await);
    assert_hidden(&[digest::PASSWORD.trim(), "an-inline-secret", hashed.split_once(':').unwrap().1], &shown);
}

#[tokio::test]
async fn sasl_passwords_stay_hidden() {
    let server = sasl::server().await;
    let proxy = server.proxy();
    let mut shown = exercise(&sasl::login(&proxy.address(), "billing", sasl::PASSWORD), &proxy).await;
    let wrong = sasl::login(&server.address(), "billing", "a-mistyped-secret");
    shown.push(assert_denied(&wrong.client(), &unique_path("secrets")).await);
    assert_hidden(&[sasl::PASSWORD, "a-mistyped-secret"], &shown);
}

#[tokio::test]
async fn private_keys_stay_hidden() {
    let proxy = Proxy::start(&tls::mutual_server().await.secure_address());
    let identity = tls::AUTHORITY.issue("billing", &[]);
    let deployment = tls::mutual(&proxy.address(), &identity);
    let mut shown = exercise(&deployment, &proxy).await;

    let key: Vec<_> = identity.key.lines().filter(|line| !line.starts_with('-') && line.len() > 16).collect();
    for broken in [identity.key.replace("-----END", "END"), identity.key.replace('\n', " ")] {
        deployment.write("client.key", &broken);
        shown.push(format!("{:?}", assert_fails(ErrorKind::Config, deployment.client().check()).await));
    }
    assert_hidden(&key, &shown);
}

#[test]
fn an_error_in_the_line_of_a_password_does_not_quote_it() {
    for line in [
        "digest = { username = \"billing\", password = \"8675309\", typo = 1 }",
        "digest = { username = \"billing\", password = 8675309 }",
        "digest = { username = \"billing\", password = \"8675309 }",
        "digest = { username = \"billing:8675309\", password = \"\" }",
        "digest = \"billing:8675309\"",
        "sasl = \"billing:8675309\"",
        "acl = [\"digest:billing:8675309\"]",
    ] {
        let error = format!("[clients.default]\n{line}").parse::<Config>().unwrap_err();
        assert!(!format!("{error} {error:?}").contains("8675309"), "{error}");
    }
}
