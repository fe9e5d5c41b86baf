//! Kerberos logins.

use std::fs;
use std::time::Duration;

use zklock_runtime::{Client, ErrorKind};
use zklock_tests::{
    PATIENCE, Proxy, Server, assert_fails, assert_survives_a_reconnect, eventually, opcode, unique_path, within,
};

use crate::manual::{self, example};
use crate::realm::{Realm, in_realm};
use crate::setup::{Deployment, assert_denied, assert_turned_away, replace_session};

const SERVER: &str = "zookeeper/localhost";
/// It admits clients without a login, as the harness is when it ends a session.
const LENIENT: &str = "sessionRequireClientSASLAuth=false";

/// The manual's server, with further lines in `zoo.cfg`.
async fn start(realm: &Realm, lines: &str) -> Server {
    realm.issue(SERVER, "server.keytab");
    let (dir, jaas) = (realm.file(""), realm.file("jaas.conf"));
    let login = example("Kerberos", "text").replace("zk1.example.com", "localhost");
    fs::write(&jaas, login.replace("/etc/zookeeper/", dir.to_str().unwrap())).unwrap();
    let server = manual::server("Kerberos", &dir).property("java.security.auth.login.config", jaas.display());
    server.property("java.security.krb5.conf", realm.file("krb5.conf").display()).config(lines).start().await
}

/// The manual's client, which knows the server by its name.
fn client(proxy: &Proxy) -> Client {
    Deployment::new(example("Kerberos", "toml"), &proxy.address().replace("127.0.0.1", "localhost")).client()
}

async fn assert_takes_a_lock(client: &Client) {
    within("the lock", client.lock(unique_path("kerberos")).run_confirmed(async {})).await.unwrap();
}

/// Gives the message.
async fn assert_unavailable(client: &Client, timeout: Duration) -> String {
    let call = client.lock(unique_path("kerberos")).timeout(timeout).acquire();
    assert_fails(ErrorKind::Unavailable, call).await.to_string()
}

/// The client crate's answer to this is to dial and log in again, on the thread that polls it.
async fn shut_down_as_the_connection_breaks(client: &Client, proxy: &Proxy) {
    proxy.silence_replies();
    let (closed, ()) = tokio::join!(client.shutdown(PATIENCE), async {
        eventually("the request to close", || async { proxy.requests(opcode::CLOSE_SESSION) > 0 }).await;
        proxy.reset();
    });
    closed.unwrap();
    proxy.heal();
}

#[tokio::test]
async fn the_principal_is_the_identity_in_acls() {
    in_realm(async |realm| {
        let (server, path) = (start(&realm, "").await, unique_path("kerberos"));
        let proxy = server.proxy();
        realm.log_in_as("billing");
        let _guard = within("the lock", client(&proxy).lock(&path).acquire()).await.unwrap();
        assert_fails(ErrorKind::Timeout, client(&proxy).lock(&path).try_acquire()).await;

        realm.log_in_as("reports");
        let reports = client(&proxy);
        reports.check().await.unwrap();
        assert_denied(&reports, &path).await;
    })
    .await;
}

/// To delegate, a client asks the KDC for a second ticket-granting ticket, which it then hands to the server.
#[tokio::test]
async fn a_forwardable_ticket_is_not_delegated() {
    in_realm(async |realm| {
        let server = start(&realm, "").await;
        let proxy = server.proxy();
        let client = client(&proxy);
        realm.log_in_as("billing");
        assert_survives_a_reconnect(&client, &proxy, &unique_path("kerberos")).await;
        shut_down_as_the_connection_breaks(&client, &proxy).await;
        assert_eq!(realm.services_granted(), [format!("{SERVER}@EXAMPLE.COM")].into());
    })
    .await;
}

#[tokio::test]
async fn the_keytab_is_read_again_for_a_reconnect_and_for_a_new_session() {
    in_realm(async |realm| {
        let server = start(&realm, LENIENT).await;
        let proxy = server.proxy();
        let client = client(&proxy);
        realm.log_in_as("billing");
        client.check().await.unwrap();

        realm.log_in_as("billing");
        assert_survives_a_reconnect(&client, &proxy, &unique_path("kerberos")).await;
        realm.log_in_as("billing");
        replace_session(&proxy).await;
        assert_takes_a_lock(&client).await;
    })
    .await;
}

#[tokio::test]
async fn a_missing_or_outdated_keytab_is_denied_until_it_is_mended() {
    in_realm(async |realm| {
        let server = start(&realm, "").await;
        let proxy = server.proxy();
        let client = client(&proxy);
        let message = assert_turned_away(&client, &proxy).await;
        assert!(message.contains("No Kerberos credentials") && message.contains("KRB5_CLIENT_KTNAME"), "{message}");

        realm.log_in_as("billing");
        realm.issue("billing", "elsewhere.keytab");
        let message = assert_turned_away(&client, &proxy).await;
        assert!(message.contains("no Kerberos ticket"), "{message}");

        realm.log_in_as("billing");
        assert_takes_a_lock(&client).await;
    })
    .await;
}

#[tokio::test]
async fn the_server_has_to_be_the_principal_that_the_client_expects() {
    in_realm(async |realm| {
        let server = start(&realm, "").await;
        let proxy = server.proxy();
        let expecting = |keys| {
            Deployment::with_keys(&format!("acl = \"auth::cdrwa\"\nkerberos = {{ {keys} }}"), &proxy.address()).client()
        };
        realm.log_in_as("billing");
        assert_takes_a_lock(&expecting("host = \"localhost\"")).await;

        let another = "service = \"another\", host = \"localhost\"";
        let message = assert_turned_away(&expecting(another), &proxy).await;
        assert!(message.contains("another/localhost@EXAMPLE.COM not found"), "{message}");
        realm.issue("another/localhost", "another.keytab");
        let message = assert_turned_away(&expecting(another), &proxy).await;
        assert!(message.contains("the login failed"), "{message}");
    })
    .await;
}

#[tokio::test]
async fn without_a_kdc_a_cached_ticket_serves_and_other_calls_are_unavailable() {
    in_realm(async |mut realm| {
        let server = start(&realm, "").await;
        let proxy = server.proxy();
        let first = client(&proxy);
        realm.log_in_as("billing");
        first.check().await.unwrap();
        realm.kdc.kill();
        assert_survives_a_reconnect(&first, &proxy, &unique_path("kerberos")).await;

        realm.forget_tickets();
        let message = assert_unavailable(&client(&proxy), Duration::from_secs(3)).await;
        assert!(message.contains("Cannot contact any KDC"), "{message}");
    })
    .await;
}

#[tokio::test]
async fn a_silent_kdc_costs_no_other_client_its_lease() {
    in_realm(async |mut realm| {
        let server = start(&realm, LENIENT).await;
        let proxy = server.proxy();
        realm.log_in_as("billing");
        let leaving = client(&proxy);
        leaving.check().await.unwrap();
        let bystander = Deployment::with_keys("session_timeout = \"6s\"", &server.address()).client();
        let guard = bystander.lock(unique_path("kerberos")).acquire().await.unwrap();

        realm.kdc.freeze();
        shut_down_as_the_connection_breaks(&leaving, &proxy).await;
        let beyond_its_lease = Duration::from_secs(5);
        // The ticket for this server is cached, so this login has no need of the KDC.
        assert_takes_a_lock(&client(&proxy)).await;
        realm.forget_tickets();
        let waiting = client(&proxy);
        let message = assert_unavailable(&waiting, beyond_its_lease).await;
        assert!(message.contains("from the KDC"), "{message}");
        assert!(guard.is_held());

        realm.kdc.thaw();
        assert_takes_a_lock(&waiting).await;
    })
    .await;
}
