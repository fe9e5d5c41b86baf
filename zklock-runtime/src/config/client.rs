//! One client's table, its defaults, and the plain values that the engine gets from it.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use super::acl::Acl;
use super::security::{Kerberos, Login, Sasl, Security, Tls};
use super::target::{Prefix, Target};
use super::values::{self, Identity, Table};
use crate::os;
use crate::time::Wait;

/// This is long enough for a key that a process uses about once a second to keep its directory from one call to the next.
const DIR_LINGER: Duration = Duration::from_secs(4);
/// This is longer than most bodies, and short enough for a deleted node to be noticed promptly.
const WATCH_DELAY: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ClientConfig {
    pub(super) connect: Option<Target>,
    namespace: Prefix,
    #[serde(deserialize_with = "values::positive_duration")]
    session_timeout: Duration,
    #[serde(deserialize_with = "values::positive_duration")]
    connect_timeout: Duration,
    #[serde(deserialize_with = "values::wait")]
    default_timeout: Wait,
    #[serde(deserialize_with = "values::lock_delay")]
    lock_delay: Duration,
    identity: Option<Identity>,
    #[serde(deserialize_with = "values::positive_duration")]
    retry_backoff: Duration,
    #[serde(deserialize_with = "values::positive_duration")]
    max_retry_backoff: Duration,
    #[serde(deserialize_with = "values::session_count")]
    max_sessions: u8,
    acl: Acl,
    digest: Option<Table<Login>>,
    sasl: Option<Table<Sasl>>,
    kerberos: Option<Table<Kerberos>>,
    tls: Option<Table<Tls>>,
    /// Where the table starts in its file, for error messages.
    #[serde(skip)]
    pub(super) line: Option<usize>,
}

impl Default for ClientConfig {
    fn default() -> Self {
        Self {
            connect: None,
            namespace: Prefix::default(),
            session_timeout: Duration::from_secs(20),
            connect_timeout: Duration::from_secs(10),
            default_timeout: Wait::Forever,
            lock_delay: Duration::from_secs(2),
            identity: None,
            retry_backoff: Duration::from_millis(50),
            max_retry_backoff: Duration::from_secs(1),
            max_sessions: 8,
            acl: Acl::default(),
            digest: None,
            sasl: None,
            kerberos: None,
            tls: None,
            line: None,
        }
    }
}

/// A client whose keys make sense together.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Table<ClientConfig>")]
pub(super) struct CheckedClient(pub(super) ClientConfig);

impl TryFrom<Table<ClientConfig>> for CheckedClient {
    type Error = &'static str;

    fn try_from(Table(client): Table<ClientConfig>) -> Result<Self, Self::Error> {
        let has_login = client.digest.is_some() || client.sasl.is_some() || client.kerberos.is_some();
        if client.sasl.is_some() && client.kerberos.is_some() {
            return Err("this client has both `sasl` and `kerberos`; keep the one that its servers ask for");
        } else if has_login && !client.acl.is_given() {
            return Err("this client has a login but no `acl`, so anybody could delete its nodes; add `acl = \
                 \"auth::cdrwa\"` to admit only this login, or `acl = \"world:anyone:cdrwa\"` to admit everybody \
                 (the variable is ZKLOCK_ACL)");
        }
        Ok(Self(client))
    }
}

impl ClientConfig {
    #[cfg(any(test, feature = "testing"))]
    pub(crate) fn in_process(identity: &str) -> Self {
        Self { connect: Some(Target::InProcess), identity: Some(Identity(identity.into())), ..Self::default() }
    }

    pub(crate) fn settings(&self) -> Settings {
        // The in-process store has no timer to do anything later.
        let (linger, watch_delay) = match &self.connect {
            Some(Target::Servers { .. }) => (DIR_LINGER, WATCH_DELAY),
            _ => (Duration::ZERO, Duration::ZERO),
        };
        let host_and_pid = || format!("{}:{}", os::hostname().unwrap_or_else(|| "unknown".into()), std::process::id());
        Settings {
            identity: self.identity.clone().map_or_else(host_and_pid, |identity| identity.0),
            identity_is_default: self.identity.is_none(),
            root: self.root_with(None, None),
            linger,
            watch_delay,
            lock_delay: self.lock_delay,
            tuning: Tuning {
                session_timeout: self.session_timeout,
                connect_timeout: self.connect_timeout,
                first_backoff: self.retry_backoff,
                longest_backoff: self.max_retry_backoff.max(self.retry_backoff),
                max_sessions: self.max_sessions.into(),
            },
            seed: fastrand::u64(..),
        }
    }

    /// The root that this client would have with another `connect` or `namespace`, where one is given.
    pub(super) fn root_with(&self, connect: Option<&Target>, namespace: Option<&Prefix>) -> String {
        let chroot = match connect.or(self.connect.as_ref()) {
            Some(Target::Servers { chroot, .. }) => &chroot.0,
            _ => "",
        };
        format!("{chroot}{}", namespace.unwrap_or(&self.namespace).0)
    }

    pub(crate) fn default_wait(&self) -> Wait {
        self.default_timeout
    }

    pub(crate) fn security(&self) -> Security {
        Security {
            digest: self.digest.clone().map(|table| table.0),
            sasl: self.sasl.clone().map(|table| table.0.0),
            kerberos: self.kerberos.clone().map(|table| table.0),
            tls: self.tls.clone().map(|table| table.0),
            acl: self.acl.entries(),
        }
    }

    /// The variables that `password_env` names.
    pub(super) fn password_variables(&self) -> impl Iterator<Item = String> {
        let Security { digest, sasl, .. } = self.security();
        [digest, sasl].into_iter().flatten().filter_map(Login::into_password_variable)
    }

    /// Makes relative file names start from `dir`.
    pub(super) fn anchor(&mut self, dir: &Path) {
        self.digest.iter_mut().for_each(|table| table.0.anchor(dir));
        self.sasl.iter_mut().for_each(|table| table.0.0.anchor(dir));
        self.tls.iter_mut().for_each(|table| table.0.anchor(dir));
    }
}

/// One client's settings as plain values, with every default filled in.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) identity: String,
    /// Whether the user has set no identity, so that a node may name its caller's function too.
    pub(crate) identity_is_default: bool,
    /// Chroot and namespace, or empty.
    pub(crate) root: String,
    /// How long an unused directory is kept for the next call.
    pub(crate) linger: Duration,
    /// How long a holder's node may go unwatched after it was last seen. A body that ends sooner saves the request.
    pub(crate) watch_delay: Duration,
    /// How long a body that was cut short keeps its lock, unless its call says otherwise.
    pub(crate) lock_delay: Duration,
    pub(crate) tuning: Tuning,
    pub(crate) seed: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub(crate) session_timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) first_backoff: Duration,
    pub(crate) longest_backoff: Duration,
    pub(crate) max_sessions: usize,
}

#[cfg(test)]
impl Settings {
    /// A client with one session, no root and no delays.
    pub(crate) fn plain(timeout: Duration, backoff: Duration) -> Self {
        let tuning = Tuning {
            session_timeout: timeout,
            connect_timeout: timeout,
            first_backoff: backoff,
            longest_backoff: backoff,
            max_sessions: 1,
        };
        let (identity, identity_is_default, root, linger, watch_delay, lock_delay, seed) = Default::default();
        Self { identity, identity_is_default, root, linger, watch_delay, lock_delay, tuning, seed }
    }
}
