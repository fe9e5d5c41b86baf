//! Kerberos logins, through the system's GSSAPI library.
//!
//! That library blocks while it talks to the KDC, and the client crate calls it in the middle of its handshake. So none
//! of this runs on the thread that ends leases.

use std::time::Duration;

use libgssapi::context::{ClientCtx, CtxFlags};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE};
use tokio::runtime::Handle;
use tokio::time::timeout;
use zookeeper_client as zk;

use super::blocking::Threads;
use super::handshake::{Connected, Failure, handshake};
use crate::config::{Host, Kerberos};

/// `KRB5_KDC_UNREACH`, `KRB5_REALM_CANT_RESOLVE` and `KRB5KDC_ERR_SVC_UNAVAILABLE`: the causes that a retry may mend.
const OUTAGES: [i32; 3] = [-1_765_328_228, -1_765_328_164, -1_765_328_355];

static GSSAPI_THREADS: Threads = Threads::new(32);

/// Gets a ticket for `host`, and logs in with it at `target`. Each of the two may take `limit`.
pub(super) async fn connect(
    kerberos: &Kerberos,
    host: &Host,
    connector: zk::Connector,
    target: &str,
    limit: Duration,
) -> Result<Connected, Failure> {
    // The client crate would name the principal after the address that it is given.
    let (service, instance) = (kerberos.service.clone(), kerberos.host.as_ref().unwrap_or(&host.name));
    let principal = format!("{service}@{instance}");
    match timeout(limit, GSSAPI_THREADS.run(move || fetch_ticket(&principal))).await {
        Ok(Some(fetched)) => fetched?,
        _ => return Err(Failure::Unreachable(format!("no Kerberos ticket from the KDC within {limit:?}"))),
    }

    let connector =
        connector.with_sasl(zk::SaslOptions::gssapi().with_username(service).with_hostname(instance.clone()));
    let (runtime, target) = (Handle::current(), target.to_owned());
    let login = GSSAPI_THREADS.run(move || runtime.block_on(timeout(limit, handshake(connector, &target))));
    match timeout(limit, login).await {
        Ok(Some(Ok(outcome))) => outcome,
        _ => Err(Failure::Unreachable(format!("no Kerberos login within {limit:?}"))),
    }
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
