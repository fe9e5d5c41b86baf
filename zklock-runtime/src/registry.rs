//! The global registry, from which the attribute takes its clients.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use once_cell::sync::OnceCell;

use crate::client::{Client, shut_down};
use crate::config::Config;
use crate::error::{ErrorKind, LockError};

static REGISTRY: OnceCell<Registry> = OnceCell::new();
/// A shutdown came before the first use, so there was no client to remember it.
static SHUT_DOWN_UNFILLED: AtomicBool = AtomicBool::new(false);

struct Registry {
    config: Config,
    clients: BTreeMap<String, Client>,
}

impl Registry {
    fn new(config: Config) -> Result<Self, LockError> {
        let clients = config.names().map(|name| Ok((name.to_owned(), Client::new(&config, name)?)));
        Ok(Self { clients: clients.collect::<Result<_, LockError>>()?, config })
    }
}

/// Fills the global registry from `config`, whatever the environment says. It connects to nothing yet.
///
/// Without this call, the first use of a lock reads [`Config::from_env`].
///
/// # Errors
///
/// [`Config`](ErrorKind::Config), if the configuration is unusable or the registry is filled already.
pub fn init(config: Config) -> Result<(), LockError> {
    REGISTRY.set(Registry::new(config)?).map_err(|_| {
        let message = "the client registry is filled already; call `init` once, before the first use of a lock";
        LockError::new(ErrorKind::Config, message)
    })
}

/// [`init`] with [`Config::from_file`].
///
/// # Errors
///
/// As those two.
pub fn init_from_file(path: impl AsRef<Path>) -> Result<(), LockError> {
    init(Config::from_file(path)?)
}

/// The registered client of this name. The attribute uses `"default"` unless told otherwise.
///
/// # Errors
///
/// [`Config`](ErrorKind::Config), if there is no usable configuration or no such client in it.
pub fn client(name: &str) -> Result<Client, LockError> {
    #[cfg(feature = "testing")]
    if let Some(client) = crate::testing::stand_in() {
        return Ok(client);
    }
    if SHUT_DOWN_UNFILLED.load(Ordering::Acquire) {
        return Err(shut_down());
    }
    let registry = REGISTRY.get_or_try_init(|| Registry::new(Config::from_env()?))?;
    registry.clients.get(name).cloned().ok_or_else(|| registry.config.no_such_client(name))
}

/// [`Client::shutdown`] for every registered client at once.
///
/// # Errors
///
/// `Timeout`, if a body is still running or a release still pending after `deadline`.
pub async fn shutdown(deadline: Duration) -> Result<(), LockError> {
    #[cfg(feature = "testing")]
    if let Some(client) = crate::testing::stand_in() {
        return client.shutdown(deadline).await;
    }
    SHUT_DOWN_UNFILLED.fetch_or(REGISTRY.get().is_none(), Ordering::AcqRel);
    let clients = REGISTRY.get().into_iter().flat_map(|registry| registry.clients.values());
    let shutdowns: Vec<_> = clients.map(|client| client.shutdown(deadline)).collect();
    futures_util::future::join_all(shutdowns).await.into_iter().collect()
}
