//! TLS, with and without client certificates.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use tempfile::TempDir;
use tokio::sync::OnceCell;
use zklock_runtime::{Config, ErrorKind};
use zklock_tests::{
    Proxy, Server, Worker, assert_fails, assert_survives_a_reconnect, eventually, make_hanging_file, unique_path,
    within,
};

use crate::certificates::{Authority, Identity};
use crate::manual::{self, example};
use crate::setup::{Deployment, assert_denied, assert_turned_away};

pub(crate) const SERVER_ONLY: &str = "TLS";
const MUTUAL: &str = "Client certificates";

pub(crate) static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| Authority::new("trusted"));

/// A server as under `heading` in the manual, with a certificate for `host`, and the files that it reads.
pub(crate) async fn start(heading: &str, host: &str) -> (Server, TempDir) {
    start_as(heading, AUTHORITY.issue("server", &[host])).await
}

async fn start_as(heading: &str, identity: Identity) -> (Server, TempDir) {
    // In the target directory, since a static's files are never removed.
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(dir.path().join("server.pem"), identity.key + &identity.certificate).unwrap();
    fs::write(dir.path().join("ca.pem"), AUTHORITY.certificate()).unwrap();
    (manual::server(heading, dir.path()).start().await, dir)
}

async fn server_only_server() -> &'static Server {
    static SERVER: OnceCell<(Server, TempDir)> = OnceCell::const_new();
    &SERVER.get_or_init(|| start(SERVER_ONLY, "127.0.0.1")).await.0
}

pub(crate) async fn mutual_server() -> &'static Server {
    static SERVER: OnceCell<(Server, TempDir)> = OnceCell::const_new();
    &SERVER.get_or_init(|| start(MUTUAL, "127.0.0.1")).await.0
}

pub(crate) fn trusting(connect: &str, authority: &Authority) -> Deployment {
    let deployment = Deployment::new(example(SERVER_ONLY, "toml"), connect);
    deployment.write("ca.pem", &authority.certificate());
    deployment
}

pub(crate) fn mutual(connect: &str, identity: &Identity) -> Deployment {
    let deployment = Deployment::new(example(MUTUAL, "toml"), connect);
    deployment.write("ca.pem", &AUTHORITY.certificate());
    install(&deployment, identity);
    deployment
}

fn install(deployment: &Deployment, identity: &Identity) {
    deployment.write("client.pem", &identity.certificate);
    deployment.write("client.key", &identity.key);
}

#[tokio::test]
async fn a_lock_over_tls_excludes_and_survives_a_reconnect() {
    let (server, path) = (server_only_server().await, unique_path("tls"));
    let proxy = Proxy::start(&server.secure_address());
    let deployment = trusting(&proxy.address(), &AUTHORITY);
    let client = deployment.client();
    assert_survives_a_reconnect(&client, &proxy, &path).await;

    let _guard = client.lock(&path).acquire().await.unwrap();
    let plain = Deployment::with_keys("", &server.address()).client();
    assert_fails(ErrorKind::Timeout, plain.lock(&path).try_acquire()).await;
    assert_eq!(proxy.total_requests(), 0, "the proxy could read a request");
}

#[tokio::test]
async fn a_client_certificate_is_the_identity_in_acls() {
    let (server, path) = (mutual_server().await, unique_path("tls"));
    let proxy = Proxy::start(&server.secure_address());
    let billing = mutual(&proxy.address(), &AUTHORITY.issue("billing", &[]));
    let client = billing.client();
    assert_survives_a_reconnect(&client, &proxy, &path).await;

    let _guard = client.lock(&path).acquire().await.unwrap();
    let reports = mutual(&server.secure_address(), &AUTHORITY.issue("reports", &[]));
    let other = reports.client();
    other.check().await.unwrap();
    assert_denied(&other, &path).await;
}

#[tokio::test]
async fn an_untrusted_server_certificate_is_denied() {
    let proxy = Proxy::start(&server_only_server().await.secure_address());
    let deployment = trusting(&proxy.address(), &Authority::new("another"));
    let message = assert_turned_away(&deployment.client(), &proxy).await;
    assert!(message.contains("UnknownIssuer"), "{message}");
}

#[tokio::test]
async fn a_server_certificate_that_a_list_in_the_ca_file_revokes_is_denied() {
    let identity = AUTHORITY.issue("server", &["127.0.0.1"]);
    let [revokes_it, revokes_another] =
        [&identity, &AUTHORITY.issue("another", &[])].map(|revoked| AUTHORITY.revocation_list(revoked));
    let (server, _files) = start_as(SERVER_ONLY, identity).await;
    let deployment = trusting(&server.secure_address(), &AUTHORITY);
    let client = deployment.client();
    deployment.write("ca.pem", &(AUTHORITY.certificate() + &revokes_it));
    let message = assert_denied(&client, &unique_path("tls")).await;
    assert!(message.contains("Revoked"), "{message}");

    deployment.write("ca.pem", &(AUTHORITY.certificate() + &revokes_another));
    within("the lock", client.lock(unique_path("tls")).run(async {})).await.unwrap();
}

#[tokio::test]
async fn a_server_certificate_for_another_name_is_denied() {
    let (server, _files) = start(SERVER_ONLY, "another.invalid").await;
    let proxy = Proxy::start(&server.secure_address());
    let deployment = trusting(&proxy.address(), &AUTHORITY);
    let message = assert_turned_away(&deployment.client(), &proxy).await;
    assert!(message.contains("not valid for name"), "{message}");
}

#[tokio::test]
async fn a_host_name_is_verified_as_written_and_not_by_its_address() {
    let by_name = |server: &Server| trusting(&server.secure_address().replace("127.0.0.1", "localhost"), &AUTHORITY);
    let (named, _files) = start(SERVER_ONLY, "localhost").await;
    within("the lock", by_name(&named).client().lock(unique_path("tls")).run(async {})).await.unwrap();

    let deployment = by_name(server_only_server().await);
    let message = assert_denied(&deployment.client(), &unique_path("tls")).await;
    assert!(message.contains("not valid for name"), "{message}");
}

#[tokio::test]
async fn a_server_certificate_with_its_name_only_as_the_common_name_is_denied() {
    let (server, _files) = start_as(SERVER_ONLY, AUTHORITY.issue("localhost", &[])).await;
    let deployment = trusting(&server.secure_address().replace("127.0.0.1", "localhost"), &AUTHORITY);
    let message = assert_denied(&deployment.client(), &unique_path("tls")).await;
    assert!(message.contains("not valid for name"), "{message}");
}

/// Runs again in a process of its own, since a process installs a provider only once.
#[tokio::test]
async fn an_application_can_install_its_rustls_provider_until_the_first_connection() {
    const ADDRESS: &str = "TLS_TEST_SERVER";
    const AUTHORITY_PEM: &str = "TLS_TEST_AUTHORITY";
    let Ok(address) = env::var(ADDRESS) else {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", "tls::an_application_can_install_its_rustls_provider_until_the_first_connection"]);
        child.env(ADDRESS, server_only_server().await.secure_address()).env(AUTHORITY_PEM, AUTHORITY.certificate());
        let lines = Worker::spawn(&mut child).remaining_lines().await;
        return assert!(lines.iter().any(|line| line.contains("ok. 1 passed")), "{lines:?}");
    };
    let deployment = Deployment::new(example(SERVER_ONLY, "toml"), &address);
    deployment.write("ca.pem", &env::var(AUTHORITY_PEM).unwrap());
    let client = deployment.client();
    let mut provider = aws_lc_rs::default_provider();
    provider.kx_groups.reverse();
    let groups = format!("{:?}", provider.kx_groups);
    provider.install_default().unwrap();
    within("the connection", client.check()).await.unwrap();
    assert_eq!(format!("{:?}", CryptoProvider::get_default().unwrap().kx_groups), groups);
}

#[tokio::test]
async fn a_missing_client_certificate_is_denied() {
    let proxy = Proxy::start(&mutual_server().await.secure_address());
    let deployment = trusting(&proxy.address(), &AUTHORITY);
    let message = assert_turned_away(&deployment.client(), &proxy).await;
    assert!(message.contains("TLS"), "{message}");
}

#[tokio::test]
async fn an_untrusted_client_certificate_is_denied_until_its_files_are_replaced() {
    let proxy = Proxy::start(&mutual_server().await.secure_address());
    let deployment = mutual(&proxy.address(), &Authority::new("another").issue("billing", &[]));
    let client = deployment.client();
    let message = assert_turned_away(&client, &proxy).await;
    assert!(message.contains("TLS"), "{message}");
    install(&deployment, &AUTHORITY.issue("billing", &[]));
    within("the lock", client.lock(unique_path("tls")).run(async {})).await.unwrap();
}

#[tokio::test]
async fn an_unusable_file_is_a_config_error_that_names_it() {
    let (address, another_key) = (mutual_server().await.secure_address(), AUTHORITY.issue("billing", &[]).key);
    let not_a_certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let broken_revocation_list = AUTHORITY.certificate() + &not_a_certificate.replace("CERTIFICATE", "X509 CRL");
    for (file, text) in [
        ("ca.pem", ""),
        ("ca.pem", not_a_certificate),
        ("ca.pem", &broken_revocation_list),
        ("client.pem", "no PEM"),
        ("client.key", "no PEM"),
        ("client.key", &another_key),
    ] {
        let deployment = mutual(&address, &AUTHORITY.issue("billing", &[]));
        deployment.write(file, text);
        let error = assert_fails(ErrorKind::Config, deployment.client().check()).await;
        assert!(error.to_string().contains(file), "{error}");
    }
}

#[tokio::test]
async fn a_file_that_hangs_after_a_failed_handshake_does_not_hide_a_loss() {
    let proxy = Proxy::start(&server_only_server().await.secure_address());
    let toml = format!("{}\nsession_timeout = \"6s\"", example(SERVER_ONLY, "toml"));
    let deployment = Deployment::new(&toml, &proxy.address());
    deployment.write("ca.pem", &AUTHORITY.certificate());
    let guard = deployment.client().lock(unique_path("tls")).acquire().await.unwrap();
    make_hanging_file(&deployment.file("pipe"));

    let before = proxy.accepted_connections();
    proxy.silence();
    proxy.reset();
    // The first connection may be the client crate's own attempt, which is dropped unused.
    eventually("the next handshake", || async { proxy.accepted_connections() > before + 1 }).await;
    fs::rename(deployment.file("pipe"), deployment.file("ca.pem")).unwrap();
    proxy.reset();
    within("the loss", guard.lost()).await;
}

#[tokio::test]
async fn tls_never_falls_back_to_plain_text_on_a_plain_port() {
    let proxy = Server::shared().await.proxy();
    let deployment = trusting(&proxy.address(), &AUTHORITY);
    let client = deployment.client();
    let call = client.lock(unique_path("tls")).timeout(Duration::from_secs(2)).acquire();
    assert_fails(ErrorKind::Unavailable, call).await;
    eventually("several attempts", || async { proxy.accepted_connections() > 4 }).await;
    assert_eq!((proxy.sessions(), proxy.total_requests()), (Vec::new(), 0));
}

#[tokio::test]
async fn connect_cannot_ask_for_plain_text() {
    let server = server_only_server().await;
    let (plain, secure) = (server.address(), server.secure_address());
    for connect in [format!("tcp://{plain}"), format!("{secure},tcp://{plain}")] {
        let in_file = Config::from_file(trusting(&connect, &AUTHORITY).file("zklock.toml"));
        let replaced = trusting(&secure, &AUTHORITY).config().with_connect("default", &connect);
        for error in [in_file.unwrap_err(), replaced.unwrap_err()] {
            assert!(error.kind() == ErrorKind::Config && error.to_string().contains("scheme"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_plain_client_on_the_tls_port_is_unavailable() {
    let client = Deployment::with_keys("", &server_only_server().await.secure_address()).client();
    let call = client.lock(unique_path("tls")).timeout(Duration::from_secs(2)).acquire();
    assert_fails(ErrorKind::Unavailable, call).await;
}
