//! A named connection to one ensemble.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{Config, Target};
use crate::error::{ErrorKind, LockError};
use crate::hub::Hub;
use crate::lock::{Lock, LockStatus, Wait};
use crate::session::{ConnectionStates, Timing};
use crate::store::Request;
use crate::store::memory::Memory;
use crate::store::zookeeper::Ensemble;
use crate::{driver, lock};

/// A handle to one configured client. Clones are cheap and share its sessions.
///
/// Get the one that the attribute uses from [`client`](crate::client()). It connects on first use, and replaces an
/// expired session by itself.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub(crate) hub: Arc<Hub>,
    /// Chroot and namespace, or empty.
    root: String,
    pub(crate) default_wait: Wait,
    in_process: bool,
    /// Set on the clients of a `TestStore`.
    #[cfg(feature = "testing")]
    pub(crate) uptake: std::sync::OnceLock<Arc<crate::testing::Uptake>>,
}

/// The result of [`Client::check`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// The timeout that the server granted, which may differ from the one asked for. `None` in-process.
    pub session_timeout: Option<Duration>,
    /// The longest that a holder goes on without proof of a quorum. `None` in-process.
    pub lease: Option<Duration>,
    /// The least time between a holder being told that its lease has run out and anybody else being granted the lock.
    pub stop_margin: Option<Duration>,
    /// How long one write took.
    pub round_trip: Duration,
}

impl Client {
    /// Makes a client outside the global registry, with sessions of its own. The attribute does not use it.
    ///
    /// It shuts down once its last clone and its last lock are dropped.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config), if `config` has no usable client of that name.
    pub fn new(config: &Config, name: &str) -> Result<Self, LockError> {
        let (config, target) = config.client(name)?;
        let settings = config.settings();
        let root = settings.root.clone();
        let hub = match target {
            Target::InProcess => Hub::in_process(name, settings, Memory::global()),
            Target::Servers { hosts, .. } => {
                let (timeout, identity) = (settings.tuning.session_timeout, settings.identity.clone());
                driver::start(name, settings, Ensemble::new(hosts.clone(), timeout, config.security(), identity))?
            }
        };
        Ok(Self::with_hub(hub, root, config.default_wait(), matches!(target, Target::InProcess)))
    }

    pub(crate) fn with_hub(hub: Arc<Hub>, root: String, default_wait: Wait, in_process: bool) -> Self {
        Self(Arc::new(Inner {
            hub,
            root,
            default_wait,
            in_process,
            #[cfg(feature = "testing")]
            uptake: Default::default(),
        }))
    }

    /// Its name in the configuration.
    pub fn name(&self) -> &str {
        &self.0.hub.name
    }

    /// Whether this is the in-process store, which excludes nobody outside this process.
    pub fn is_in_process(&self) -> bool {
        self.0.in_process
    }

    /// A handle to the mutex at `path`. Nothing is sent, and a bad path is reported, only when the handle is used.
    ///
    /// Each `/` separates segments; pass untrusted values through [`encode_value`](crate::encode_value).
    pub fn lock(&self, path: impl AsRef<str>) -> Lock {
        self.lock_all([path])
    }

    /// A handle that takes all of `paths` or none, in an order that cannot deadlock with another such call.
    pub fn lock_all(&self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Lock {
        Lock::new(self.clone(), paths)
    }

    /// Every lock that has a holder or a waiter at or below `path` (`"/"` for all), other clients' too, by path.
    ///
    /// It walks the tree, so it is no snapshot, and it passes over the parts that ACLs hide.
    ///
    /// # Errors
    ///
    /// `InvalidPath`, `Unavailable`, or `Denied` if `path` itself is hidden.
    pub async fn locks_under(&self, path: &str) -> Result<Vec<LockStatus>, LockError> {
        lock::locks_under(self, path).await
    }

    /// The connection's states from now on, starting with the current one if it has ever connected.
    pub fn states(&self) -> ConnectionStates {
        self.0.hub.states()
    }

    /// Connects if need be and proves that the ensemble has a quorum, for start-up and readiness probes.
    ///
    /// # Errors
    ///
    /// `Unavailable` after `connect_timeout`, `Denied` for a failed login or certificate, `Config`, or `Shutdown`.
    pub async fn check(&self) -> Result<Health, LockError> {
        let hub = &self.0.hub;
        let start = hub.clock.now();
        hub.query(Request::Sync).await?;
        let connected = hub.clock.now();
        let left = hub.connect_timeout.saturating_sub(connected.since(start));
        // A server that is cut off still answers reads. An ACL's refusal has passed the quorum like any write.
        match hub.clock.within(left, hub.query(Request::Check("/".into()))).await {
            Some(Err(error)) if error.kind() != ErrorKind::Denied => return Err(error),
            None => return Err(crate::queue::unreachable("the server reaches no quorum")),
            Some(_) => {}
        }
        let round_trip = hub.clock.now().since(connected);
        let timing = hub.update(|engine| engine.timing());
        let (lease, stop_margin) = (timing.map(Timing::lease), timing.map(Timing::margin));
        Ok(Health { session_timeout: timing.map(|timing| timing.0), lease, stop_margin, round_trip })
    }

    /// Fails waiters and new calls with `Shutdown`, lets running bodies end, and closes each session after its last.
    ///
    /// # Errors
    ///
    /// `Timeout`, if that takes longer than `deadline`. The bodies keep their locks, and the rest happens later.
    pub async fn shutdown(&self, deadline: Duration) -> Result<(), LockError> {
        self.0.begin_shutdown();
        self.0.hub.clock.within(deadline, self.0.hub.finished()).await.ok_or_else(|| {
            let message = format!(
                "client `{}` still holds or is releasing a lock after {deadline:?}; end its bodies and guards first",
                self.name()
            );
            LockError::new(ErrorKind::Timeout, message)
        })
    }

    /// Where `path`, and then `suffix`, is on the server.
    pub(crate) fn locate(&self, path: &str, suffix: &str) -> Arc<str> {
        [&self.0.root, path, suffix].concat().into()
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

pub(crate) fn shut_down() -> LockError {
    LockError::new(ErrorKind::Shutdown, "the client has been shut down and takes no more locks")
}

impl Inner {
    fn begin_shutdown(&self) {
        self.hub.update(|engine| engine.bar(Some(shut_down())));
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.begin_shutdown();
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("name", &self.name()).finish_non_exhaustive()
    }
}
