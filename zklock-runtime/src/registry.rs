//! The global registry, from which the attribute takes its clients.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{join, join_all};
use once_cell::sync::OnceCell;

use crate::client::Client;
use crate::config::Config;
use crate::engine::shut_down;
use crate::error::{ErrorKind, LockError};

static REGISTRY: OnceCell<Registry> = OnceCell::new();
/// A shutdown came before the first use, so there was no client to remember it.
static SHUT_DOWN_UNFILLED: AtomicBool = AtomicBool::new(false);

struct Registry {
    config: Config,
    clients: BTreeMap<String, Client>,
    /// Whether [`init`] filled it, and not the first use of a lock.
    #[cfg_attr(not(feature = "testing"), expect(dead_code))]
    is_explicit: bool,
}

impl Registry {
    fn new(config: Config) -> Result<Self, LockError> {
        let clients = config.names().map(|name| Ok((name.to_owned(), Client::new(&config, name)?)));
        Ok(Self { clients: clients.collect::<Result<_, LockError>>()?, config, is_explicit: false })
    }
}

/// Fills the global registry from `config`. It connects to nothing yet.
///
/// Without this call, the first use of a lock reads [`Config::from_env`].
///
/// # Errors
///
/// [`Config`](ErrorKind::Config), if the configuration is unusable or the registry is filled already. Also if `config`
/// was parsed or deserialised, and a `ZKLOCK_` variable is set for one of its keys. Variables do not change such a
/// configuration, so this process might not exclude those that follow them. A `ZKLOCK_CONNECT` or `ZKLOCK_NAMESPACE`
/// that says the same as `config` is no error.
///
/// # Examples
///
/// ```
/// # fn main() -> Result<(), zklock_runtime::LockError> {
/// zklock_runtime::init("[clients.default]\nconnect = \"in-process\"".parse()?)?;
/// assert!(zklock_runtime::client("default")?.is_in_process());
/// # Ok(()) }
/// ```
pub fn init(config: Config) -> Result<(), LockError> {
    config.check_against_variables()?;
    REGISTRY.set(Registry { is_explicit: true, ..Registry::new(config)? }).map_err(|_| {
        let message = "the client registry is filled already; call `init` once, before the first use of a lock";
        LockError::new(ErrorKind::Config, message)
    })
}

/// [`init`] with [`Config::from_file`], which applies the `ZKLOCK_` variables over the file.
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
    match crate::recipes::testing::stand_in() {
        Some(client) => return Ok(client),
        None => crate::recipes::testing::check_for_escape(REGISTRY.get().is_some_and(|registry| registry.is_explicit))?,
    }
    if SHUT_DOWN_UNFILLED.load(Ordering::Acquire) {
        return Err(shut_down());
    }
    let registry = REGISTRY.get_or_try_init(|| Registry::new(Config::from_env()?))?;
    registry.clients.get(name).cloned().ok_or_else(|| registry.config.no_such_client(name))
}

/// [`Client::shutdown`] for every registered client at once.
///
/// Call it as soon as the signal to stop comes, and not after your server has drained, so that waiting requests fail at
/// once. Running bodies can take further locks from any of the clients until they end.
///
/// # Errors
///
/// `Timeout`, if a body is still running or a release still pending after `deadline`.
///
/// # Examples
///
/// ```no_run
/// # async fn serve() {}
/// # async fn stop_requested() {}
/// # async fn example() -> Result<(), zklock_runtime::LockError> {
/// tokio::spawn(serve());
/// stop_requested().await; // SIGTERM or Ctrl-C.
/// zklock_runtime::shutdown(std::time::Duration::from_secs(10)).await?;
/// # Ok(()) }
/// ```
pub async fn shutdown(deadline: Duration) -> Result<(), LockError> {
    #[cfg(feature = "testing")]
    if let Some(client) = crate::recipes::testing::stand_in() {
        return client.shutdown(deadline).await;
    }
    SHUT_DOWN_UNFILLED.fetch_or(REGISTRY.get().is_none(), Ordering::AcqRel);
    let clients: Vec<_> = REGISTRY.get().into_iter().flat_map(|registry| registry.clients.values()).collect();
    // A client with no holder closes at once, yet a body that runs under another client may still need it.
    for client in &clients {
        client.0.engine.set_may_reopen(true);
        client.0.begin_shutdown();
    }
    // These come first, so that an error names a client whose own bodies are still running.
    let first_closings = clients.iter().map(|client| client.closed_within(deadline, client.0.engine.closed()));
    // Once each client has been closed for a moment, the bodies have ended. What they took last may still be going.
    let last_closings = clients.iter().map(|client| {
        client.closed_within(deadline, async {
            join_all(clients.iter().map(|other| other.0.engine.closed())).await;
            client.0.engine.set_may_reopen(false);
            client.0.engine.closed().await;
        })
    });
    let (first, last) = join(join_all(first_closings), join_all(last_closings)).await;
    first.into_iter().chain(last).collect()
}
