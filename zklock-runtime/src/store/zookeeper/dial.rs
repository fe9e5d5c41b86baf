//! Opening a connection: choosing a server, reading the credentials, and taking over the client crate's task.

use std::cell::Cell;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::timeout;
use zookeeper_client::{self as zk, SessionInfo};

use super::link::Link;
use crate::config::{AclEntry, Host, Security};
use crate::error::{ErrorKind, LockError};
use crate::os;
use crate::store::Event;

/// All that it takes to connect.
pub(crate) struct Ensemble {
    hosts: Vec<Host>,
    session_timeout: Duration,
    security: Security,
    pub(super) identity: String,
    pub(super) acl: Vec<zk::Acl>,
}

/// Why one server gave no session.
pub(super) enum Failure {
    Unreachable(String),
    Refused(String),
    Expired,
}

/// A client and its task, or what the server had against it.
pub(super) type Handshake = Result<(zk::Client, BoxFuture<'static, ()>), zk::Error>;

impl Ensemble {
    pub(crate) fn new(mut hosts: Vec<Host>, session_timeout: Duration, security: Security, identity: String) -> Self {
        fastrand::shuffle(&mut hosts);
        let acl = security.acl.iter().map(acl).collect();
        Self { hosts, session_timeout, security, identity, acl }
    }

    /// Tries each host once, starting after the one at index `last`. Gives the link and its host's index.
    pub(super) async fn dial(
        self: Arc<Self>,
        session: Option<SessionInfo>,
        last: Option<usize>,
        patience: Duration,
    ) -> Result<(Link, usize), Event> {
        // A file system can hang in the same outage, and this thread has leases to end.
        let ensemble = self.clone();
        let read = timeout(patience, tokio::task::spawn_blocking(move || ensemble.connector())).await;
        let Ok(Ok(connector)) = read else { return Err(Event::Down("reading the credentials takes too long".into())) };
        let mut connector = connector.map_err(Event::Refused)?;
        if let Some(session) = session {
            connector = connector.with_session(session);
        }
        let first = last.map_or(0, |last| last + 1);
        let (mut reasons, mut refused) = (Vec::new(), false);
        for index in (first..first + self.hosts.len()).map(|index| index % self.hosts.len()) {
            let host = &self.hosts[index];
            let reason = match self.dial_host(host, &connector, patience).await {
                Ok(link) => return Ok((link, index)),
                Err(Failure::Expired) => return Err(Event::Expired),
                Err(Failure::Unreachable(reason)) => reason,
                Err(Failure::Refused(reason)) => {
                    refused = true;
                    reason
                }
            };
            reasons.push(format!("{host}: {reason}"));
        }
        let reasons = reasons.join(", ");
        Err(if refused { Event::Refused(LockError::new(ErrorKind::Denied, reasons)) } else { Event::Down(reasons) })
    }

    /// Reads the secrets afresh, so that a rotated file takes effect at the next connection.
    fn connector(&self) -> Result<zk::Connector, LockError> {
        let mut connector = zk::Client::connector().with_session_timeout(self.session_timeout).with_fail_eagerly();
        if let Some(login) = &self.security.digest {
            connector = connector.with_auth("digest", format!("{}:{}", login.username, login.password()?).as_bytes());
        }
        #[cfg(feature = "sasl")]
        if let Some(login) = &self.security.sasl {
            connector = connector.with_sasl(zk::SaslOptions::digest_md5(login.username.clone(), login.password()?));
        }
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.security.tls {
            connector = connector.with_tls(super::tls::options(tls)?);
        }
        Ok(connector)
    }

    async fn dial_host(
        self: &Arc<Self>,
        host: &Host,
        connector: &zk::Connector,
        patience: Duration,
    ) -> Result<Link, Failure> {
        let addresses = timeout(patience, resolve(host)).await.unwrap_or_default();
        // One name may stand for several servers. TLS needs the name itself, to verify the certificate.
        let targets = match self.security.tls {
            Some(_) => addresses.first().map(|_| format!("tcp+tls://{host}")).into_iter().collect(),
            None => addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>(),
        };
        let mut failure = Failure::Unreachable("the name does not resolve".into());
        for target in targets {
            failure = match self.connect(host, connector.clone(), target, patience).await {
                Ok(Ok((client, task))) => {
                    let _ = tokio::task::spawn_blocking(move || os::disable_nagle(&addresses)).await;
                    return Ok(Link::new(client, task, self.clone()));
                }
                Ok(Err(zk::Error::SessionExpired)) => return Err(Failure::Expired),
                Ok(Err(zk::Error::AuthFailed)) => {
                    let reason = "the login failed; check the client's `sasl`, `kerberos` or `digest`";
                    return Err(Failure::Refused(reason.into()));
                }
                Ok(Err(_)) => {
                    #[cfg(feature = "tls")]
                    if let Some(tls) = &self.security.tls
                        && let Some(refusal) = super::tls::diagnose(tls, host, addresses.clone(), patience).await
                    {
                        return Err(Failure::Refused(refusal));
                    }
                    Failure::Unreachable("the connection was refused or closed".into())
                }
                Err(failure) => failure,
            };
        }
        Err(failure)
    }

    #[cfg_attr(not(feature = "kerberos"), expect(unused_variables, reason = "only Kerberos needs the host's name"))]
    async fn connect(
        &self,
        host: &Host,
        connector: zk::Connector,
        target: String,
        patience: Duration,
    ) -> Result<Handshake, Failure> {
        #[cfg(feature = "kerberos")]
        if let Some(kerberos) = &self.security.kerberos {
            return super::kerberos::connect(kerberos, host, connector, target, patience).await;
        }
        let outcome = timeout(patience, handshake(connector, &target)).await;
        outcome.map_err(|_| Failure::Unreachable(format!("no answer within {patience:?}")))
    }
}

async fn resolve(host: &Host) -> Vec<SocketAddr> {
    if let Ok(ip) = host.name.parse() {
        return vec![SocketAddr::new(ip, host.port)];
    }
    let target = (host.name.clone(), host.port);
    let found = tokio::task::spawn_blocking(move || target.to_socket_addrs()).await;
    let mut addresses: Vec<_> = found.into_iter().flatten().flatten().collect();
    fastrand::shuffle(&mut addresses);
    addresses
}

/// Connects, and catches the task that the crate would spawn on the ambient runtime.
pub(super) async fn handshake(connector: zk::Connector, target: &str) -> Handshake {
    struct Catcher(Cell<Option<spawns_core::Task>>);

    impl spawns_core::Spawn for Catcher {
        fn spawn(&self, task: spawns_core::Task) {
            self.0.set(Some(task));
        }
    }

    let mut connect = pin!(connector.connect(target));
    std::future::poll_fn(|cx| {
        let catcher = Catcher(Cell::new(None));
        let _scope = spawns_core::enter(&catcher);
        connect.as_mut().poll(cx).map(|client| {
            let (client, task) = (client?, catcher.0.take().ok_or(zk::Error::ClientClosed)?);
            Ok((client, Box::into_pin(task.future)))
        })
    })
    .await
}

fn acl(entry: &AclEntry) -> zk::Acl {
    use zk::Permission;
    let letters = [
        ('c', Permission::CREATE),
        ('d', Permission::DELETE),
        ('r', Permission::READ),
        ('w', Permission::WRITE),
        ('a', Permission::ADMIN),
    ];
    let granted = letters.into_iter().filter(|(letter, _)| entry.permissions.contains(*letter));
    zk::Acl::new(granted.fold(Permission::NONE, |all, (_, one)| all | one), zk::AuthId::new(&entry.scheme, &entry.id))
}
