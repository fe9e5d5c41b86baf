//! Kerberos logins, through the system's GSSAPI library.
//!
//! That library blocks while it talks to the KDC, and the client crate calls it in the middle of its handshake. So none
//! of this runs on the thread that ends leases.

use std::time::Duration;

use libgssapi::context::{ClientCtx, CtxFlags};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use zookeeper_client as zk;

use super::dial::{Failure, Handshake, handshake};
use crate::config::{Host, Kerberos};

/// `KRB5_KDC_UNREACH`, `KRB5_REALM_CANT_RESOLVE` and `KRB5KDC_ERR_SVC_UNAVAILABLE`: the causes that a retry may mend.
const OUTAGES: [i32; 3] = [-1_765_328_228, -1_765_328_164, -1_765_328_355];

/// Gets a ticket for `host`, and logs in with it at `target`.
pub(super) async fn connect(
    kerberos: &Kerberos,
    host: &Host,
    connector: zk::Connector,
    target: String,
    patience: Duration,
) -> Result<Handshake, Failure> {
    // Left alone, the crate would name the principal after the address that it is given.
    let (service, instance) = (kerberos.service.clone(), kerberos.host.as_ref().unwrap_or(&host.name));
    let principal = format!("{service}@{instance}");
    let ticket = aside(patience, move || fetch_ticket(&principal)).await;
    ticket.ok_or_else(|| Failure::Unreachable(format!("no Kerberos ticket from the KDC within {patience:?}")))??;

    let connector =
        connector.with_sasl(zk::SaslOptions::gssapi().with_username(service).with_hostname(instance.clone()));
    let runtime = Handle::current();
    let login = aside(patience, move || runtime.block_on(timeout(patience, handshake(connector, &target))).ok());
    login.await.flatten().ok_or_else(|| Failure::Unreachable(format!("no Kerberos login within {patience:?}")))
}

/// Fills the ticket cache. The crate would do that too, but report any failure as a broken connection.
fn fetch_ticket(principal: &str) -> Result<(), Failure> {
    let fetched = Name::new(principal.as_bytes(), Some(&GSS_NT_HOSTBASED_SERVICE)).and_then(|name| {
        ClientCtx::new(None, name, CtxFlags::GSS_C_MUTUAL_FLAG, Some(&GSS_MECH_KRB5)).step(None, None)
    });
    fetched.map(drop).map_err(|error| {
        let cause = format!("no Kerberos ticket for {principal}: {}", error.to_string().trim_end());
        if OUTAGES.contains(&error.minor.cast_signed()) {
            Failure::Unreachable(cause)
        } else {
            Failure::Refused(format!("{cause}; check KRB5_CLIENT_KTNAME or `klist`, and the client's `kerberos`"))
        }
    })
}

/// Runs `work` on another thread. `None` if it takes too long.
async fn aside<T: Send + 'static>(patience: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    // A call cannot be cancelled, so a silent KDC would collect every thread that other clients need for dialling.
    static THREADS: Semaphore = Semaphore::const_new(32);
    let outcome = timeout(patience, async {
        let permit = THREADS.acquire().await.ok()?;
        tokio::task::spawn_blocking(move || (work(), drop(permit)).0).await.ok()
    });
    outcome.await.ok()?
}
