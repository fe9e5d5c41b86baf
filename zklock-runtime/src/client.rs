//! A named connection to one ensemble.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::memory::Memory;
use crate::backend::zookeeper::Ensemble;
use crate::config::{Config, Target};
use crate::engine::ConnectionStates;
use crate::engine::driver;
use crate::engine::{Engine, Handle};
use crate::error::{ErrorKind, LockError};
use crate::lock::Lock;
use crate::messages::{NewNode, Request};
use crate::protocol::Timing;
use crate::time::Moment;

/// A handle to one configured client. Clones are cheap and share its sessions.
///
/// Get the one that the attribute uses from [`client`](crate::client()). It connects on first use, and replaces an
/// expired session by itself.
///
/// # Examples
///
/// ```no_run
/// # async fn example() -> Result<(), zklock_runtime::LockError> {
/// use std::time::Duration;
///
/// let client = zklock_runtime::client("default")?;
/// client.check().await?; // At start-up, so that a wrong address shows at once.
/// client.lock("/reports/7").timeout(Duration::from_secs(5)).run(async { /* … */ }).await?;
/// client.shutdown(Duration::from_secs(10)).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Handle>);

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
        let engine = match target {
            Target::InProcess => Engine::in_process(name, settings, Memory::global()),
            Target::Servers { hosts, .. } => {
                let (timeout, identity) = (settings.tuning.session_timeout, settings.identity.clone());
                driver::start(name, settings, Ensemble::new(hosts.clone(), timeout, config.security(), identity))?
            }
        };
        Ok(Self(Handle::new(engine, root, config.default_wait())))
    }

    /// Its name in the configuration.
    pub fn name(&self) -> &str {
        &self.0.engine.name
    }

    /// Its chroot and namespace, below which all its paths lie; `"/"` if it has neither.
    ///
    /// Two clients exclude each other on a path only if their roots are the same.
    pub fn root(&self) -> String {
        let root = self.0.locate("", "");
        if root.is_empty() { "/".to_owned() } else { root.to_string() }
    }

    /// Whether this is the in-process store, which excludes nobody outside this process.
    pub fn is_in_process(&self) -> bool {
        self.0.engine.is_in_process()
    }

    /// A handle to the mutex at `path`. Nothing is sent, and a bad path is reported, only when the handle is used.
    ///
    /// Each `/` separates segments; pass untrusted values through [`encode_value`](crate::encode_value).
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client, tenant: &str) -> Result<(), zklock_runtime::LockError> {
    /// let lock = client.lock(format!("/tenants/{}", zklock_runtime::encode_value(tenant)));
    /// lock.run(async { /* one caller at a time for this tenant */ }).await?;
    /// # Ok(()) }
    /// ```
    pub fn lock(&self, path: impl AsRef<str>) -> Lock {
        self.lock_all([path])
    }

    /// A handle that takes all of `paths` or none, in an order that cannot deadlock with another such call.
    pub fn lock_all(&self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Lock {
        Lock::new(Ok(self.0.clone()), paths)
    }

    /// The connection's states from now on, starting with the current one if it has ever connected.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # async fn example(client: zklock_runtime::Client) -> Result<(), zklock_runtime::LockError> {
    /// let mut states = client.states();
    /// while let Some(state) = states.next().await {
    ///     println!("ZooKeeper: {state:?}");
    /// }
    /// # Ok(()) }
    /// ```
    pub fn states(&self) -> ConnectionStates {
        self.0.engine.states()
    }

    /// Connects if need be and proves that the ensemble has a quorum, for start-up and readiness probes.
    ///
    /// It changes no node and needs no permission, so it does not test ACLs. A server's audit log shows it as failed creates.
    /// In an outage it takes `connect_timeout` to fail, which is longer than most probes wait.
    ///
    /// # Errors
    ///
    /// `Unavailable` after `connect_timeout`, `Denied` for a failed login or certificate, `Config` for unusable
    /// credentials or for a server that is too old or allows no ephemeral nodes, or `Shutdown`.
    pub async fn check(&self) -> Result<Health, LockError> {
        let engine = &self.0.engine;
        let deadline = engine.clock.now() + engine.connect_timeout;
        // This request connects. It is limited to `connect_timeout`, and its error says why no server answered.
        engine.query(Request::Sync).await?;
        let query_by_deadline = async |request, reason| {
            let response = engine.clock.within(deadline.since(engine.clock.now()), engine.query(request)).await;
            response.unwrap_or_else(|| Err(crate::protocol::unreachable(reason)))
        };
        // ZooKeeper 3.5 has no read-only multi. This one reads a node that does not exist, which no ACL can forbid.
        let missing = format!("/zklock-check-{}", uuid::Uuid::new_v4());
        let read = Request::ReadAll(vec![Request::Read(missing.as_str().into(), None)]);
        query_by_deadline(read, "the server does not answer a read").await?;
        // A server that is cut off still answers reads, so two writes follow. Their parent does not exist, and their
        // refusal passes through the quorum as any write does.
        let write = async |request| match query_by_deadline(request, "the server reaches no quorum").await {
            Err(error) if error.kind() != ErrorKind::Denied => Err(error),
            _ => Ok(()),
        };
        // A local session may not be allowed an ephemeral node, and ZooKeeper 3.4 knows no containers.
        let ephemeral = NewNode { prefix: format!("{missing}/ephemeral-").into(), identity: None };
        write(Request::Create(ephemeral)).await?;
        let written_at = engine.clock.now();
        write(Request::MakeDir { path: format!("{missing}/container").into(), persistent: false }).await?;
        let round_trip = engine.clock.now().since(written_at);
        let timing = engine.timing();
        let (lease, stop_margin) = (timing.map(Timing::lease), timing.map(Timing::margin));
        Ok(Health { session_timeout: timing.map(|timing| timing.0), lease, stop_margin, round_trip })
    }

    /// Fails waiters and new calls with `Shutdown`, lets running bodies end, and closes each session after its last.
    ///
    /// Call it as soon as the signal to stop comes, so that the next holders need not wait for this session to expire.
    ///
    /// A running body can still take further locks, and hears of the shutdown through
    /// [`shutdown_requested`](crate::HeldLock::shutdown_requested). If bodies take locks from several registered
    /// clients, use the global [`shutdown`](crate::shutdown), which keeps each client usable until the last body ends.
    ///
    /// # Errors
    ///
    /// `Timeout`, if that takes longer than `deadline`. The bodies keep their locks, and the rest happens later.
    /// Such a body is known to be slow. So if it is then cut short, as by the end of `main`, its lock passes on only
    /// after a session timeout, as it would after a crash. The exit does not wait for that.
    pub async fn shutdown(&self, deadline: Duration) -> Result<(), LockError> {
        self.0.begin_shutdown();
        self.closed_within(deadline, self.0.engine.closed()).await
    }

    /// Starts removing the idle directories now, and gives whether they and all released nodes are gone.
    ///
    /// It spares zklock's own tests and benchmark the seconds for which such directories are kept.
    #[doc(hidden)]
    pub fn remove_idle_directories(&self) -> bool {
        self.0.engine.update(|protocol| protocol.clean_up_by(Moment::NEVER)).unwrap_or(true)
    }

    /// Waits for `closing`, which is this client's part of a shutdown.
    pub(crate) async fn closed_within(
        &self,
        deadline: Duration,
        closing: impl Future<Output = ()>,
    ) -> Result<(), LockError> {
        self.0.engine.clock.within(deadline, closing).await.ok_or_else(|| {
            let _ = self.0.engine.update(|protocol| protocol.on_shutdown_given_up());
            let message = format!(
                "client `{}` still holds or is releasing a lock after {deadline:?}; end its bodies and guards first",
                self.name()
            );
            LockError::new(ErrorKind::Timeout, message)
        })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("name", &self.name()).finish_non_exhaustive()
    }
}
