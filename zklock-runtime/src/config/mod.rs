//! The configuration. Its format is stored by users, so every later release has to read it.

mod acl;
mod client;
mod document;
mod environment;
mod security;
mod stray_syntax;
mod target;
mod text_file;
mod values;

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use serde::Deserialize;

pub(crate) use self::acl::AclEntry;
use self::client::CheckedClient;
pub(crate) use self::client::{ClientConfig, Settings, Tuning};
use self::document::Document;
use self::environment::Variables;
#[cfg(feature = "kerberos")]
pub(crate) use self::security::Kerberos;
pub(crate) use self::security::Security;
pub(crate) use self::target::{Host, Target};
#[cfg(feature = "tls")]
pub(crate) use self::{security::Tls, text_file::read_text};
use crate::error::{ErrorKind, LockError};

const DEFAULT_CLIENT: &str = "default";
/// What messages call a configuration that comes from no file.
const UNNAMED: &str = "the configuration";

/// Named clients, as in `zklock.toml`. It is `Deserialize`, so it can be part of an application's own configuration.
///
/// ```
/// let config: zklock_runtime::Config = r#"
///     [clients.default]
///     connect = "zk1:2181,zk2:2181,zk3:2181"
///     namespace = "billing"
/// "#.parse()?;
/// zklock_runtime::init(config)?;
/// # Ok::<(), zklock_runtime::LockError>(())
/// ```
///
/// # Keys
///
/// | Key | Meaning | Default |
/// |---|---|---|
/// | `connect` | The servers, as `host:port` in a list or in one string with commas. The port defaults to 2181, an IPv6 address goes in brackets, and the last server may end in a chroot, as in `zk3:2181/prod`. `"in-process"` needs no server, and excludes nobody outside this process. | required |
/// | `namespace` | A prefix for every path, like Curator's. With the chroot it makes the [root](crate::Client::root), which zklock creates if it is missing. | none |
/// | `session_timeout` | The timeout to ask the server for. The server may grant another. | `"20s"` |
/// | `connect_timeout` | How long a call without a timeout waits while no server can be reached. It also limits a try, `confirm_release` and `check`. | `"10s"` |
/// | `default_timeout` | The `timeout` of calls that give none. | `"forever"` |
/// | `lock_delay` | How long a body that was cut short keeps its lock, so that a write it has sent can land. `"0s"` releases at once. | `"2s"` |
/// | `identity` | The name that other contenders and `zklock status` see. | `host:pid` and the function |
/// | `retry_backoff`, `max_retry_backoff` | The first and the longest pause between attempts to connect. The pause doubles, and jitter shortens it by up to half. While a holder's lease is running out, it is at most 1/40 of the session timeout. | `"50ms"`, `"1s"` |
/// | `max_sessions` | How many sessions the client may open, from 1 to 255. | `8` |
/// | `acl` | The ACL of every node that the client creates, as `scheme:id:permissions` in a list or in one string with commas. A client with a login has to give it: `"auth::cdrwa"` admits only that login. | `"world:anyone:cdrwa"` |
/// | `digest`, `sasl` | A login: `username`, and one of `password`, `password_env` and `password_file`. The password is read again for each connection, without the blank lines around it. | none |
/// | `kerberos` | A login as the process's own principal. `service` and `host` name the servers' principal, and default to `zookeeper` and each server's name. It excludes `sasl`. | none |
/// | `tls` | `ca_file`, with the certificates to trust, and optionally the client's `cert_file` and `key_file`, all in PEM. | none |
///
/// `sasl`, `kerberos` and `tls` need the Cargo features of those names. A duration needs a unit, as in `"1m 30s"`.
///
/// Text that another tool has left in `connect` or `namespace` is refused, since it would become part of the root: a
/// comment, a quote, a separator, an unfilled placeholder or an invisible character. So is a password, user name or
/// namespace that arrives as a number, as figment's variable `007` does. An accent that is stored apart from its letter is
/// refused too, unless the file spells it as an escape, as in `"e\u0301"`.
///
/// The locks of `"in-process"` are shared by all such clients of the process. Their tokens start from the wall clock, so they
/// rise across restarts. Their deadlines use the caller's tokio timer, which has to be enabled.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    clients: BTreeMap<String, CheckedClient>,
    /// The file that this configuration came from, for error messages.
    #[serde(skip)]
    origin: Option<String>,
    /// Whether the `ZKLOCK_` variables have been applied.
    #[serde(skip)]
    variables_applied: bool,
}

impl Config {
    /// Reads a TOML file, and applies the `ZKLOCK_` variables over it as [`from_env`](Self::from_env) does.
    ///
    /// Relative paths in the file start from its directory. It may have up to 2 MiB, and so may each file that it names.
    /// It may have a byte order mark, UTF-16 or Windows line ends.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config), naming the file and line or the variable, and the remedy.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, LockError> {
        Variables::of_this_process().into_config(Some(path.as_ref()), None)
    }

    /// [`from_file`](Self::from_file) for a program's own `--connect` option, which replaces the servers of the client
    /// `name`. The file need not have that client.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config), for a bad file, variable or `connect`.
    pub fn from_file_with_connect(path: impl AsRef<Path>, name: &str, connect: &str) -> Result<Self, LockError> {
        Variables::of_this_process().into_config(Some(path.as_ref()), Some((name, connect)))
    }

    /// Reads the file named by `ZKLOCK_CONFIG`, or else `./zklock.toml`, and then the variables.
    ///
    /// `ZKLOCK_` and a key in upper case sets that key of the default client, over the file: `ZKLOCK_NAMESPACE`, or
    /// `ZKLOCK_DIGEST_PASSWORD_FILE` for a nested key. `ZKLOCK_CONNECT` is enough without a file, and replaces the file's
    /// chroot too. A blank variable counts as unset, so `ZKLOCK_NAMESPACE=/` clears the file's namespace. A relative path
    /// in a variable starts from the working directory. A password variable replaces the file's password, however the
    /// file gives it.
    ///
    /// A `ZKLOCK_` variable is an error if it is unknown, or if there is no default client for it to set. Exempt are
    /// `ZKLOCK_VERSION`, and those that `password_env` names, that `zklock run` sets, or that Kubernetes sets for a service.
    ///
    /// ```no_run
    /// // A mistake now stops the start, and not the first call.
    /// zklock_runtime::init(zklock_runtime::Config::from_env()?)?;
    /// # Ok::<(), zklock_runtime::LockError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config), for a bad file or variable, or saying where it looked.
    pub fn from_env() -> Result<Self, LockError> {
        Variables::of_this_process().into_config(None, None)
    }

    /// [`from_env`](Self::from_env) and then [`with_connect`](Self::with_connect), for a program's own `--connect`
    /// option. It needs neither a file nor `ZKLOCK_CONNECT`.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config), for a bad file, variable or `connect`.
    pub fn from_env_with_connect(name: &str, connect: &str) -> Result<Self, LockError> {
        Variables::of_this_process().into_config(None, Some((name, connect)))
    }

    /// Sets the `connect` of the client `name`, which is added if there is none.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config), if `connect` is malformed.
    pub fn with_connect(mut self, name: &str, connect: &str) -> Result<Self, LockError> {
        self.clients.entry(name.to_owned()).or_default().0.connect = Some(connect.parse().map_err(invalid)?);
        Ok(self)
    }

    /// Refuses this configuration for the global registry if it would ignore a variable.
    pub(crate) fn check_against_variables(&self) -> Result<(), LockError> {
        Variables::of_this_process().check(self)
    }

    /// Makes relative file names start from the directory of `file`.
    fn anchor(&mut self, file: &Path) {
        let absolute = std::path::absolute(file).unwrap_or_else(|_| file.into());
        for client in self.clients.values_mut() {
            client.0.anchor(absolute.parent().unwrap_or(file));
        }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.clients.keys().map(String::as_str)
    }

    pub(crate) fn client(&self, name: &str) -> Result<(&ClientConfig, &Target), LockError> {
        let client = &self.clients.get(name).ok_or_else(|| self.no_such_client(name))?.0;
        // A missing `connect` is an error only now, since `with_connect` may supply it after the file has been read.
        let target = client.connect.as_ref().ok_or_else(|| {
            let place = self.origin.as_deref().unwrap_or(UNNAMED);
            let line = client.line.map(|line| format!(", line {line}")).unwrap_or_default();
            invalid(format!("{place}{line}: client `{name}` has no `connect`; add `connect = \"host:2181\"` to it"))
        })?;
        Ok((client, target))
    }

    pub(crate) fn no_such_client(&self, name: &str) -> LockError {
        let place = self.origin.as_deref().unwrap_or(UNNAMED);
        let others = self.names().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
        let others = if others.is_empty() { others } else { format!(", or use one of {others}") };
        invalid(format!("{place} has no client `{name}`; add a `[clients.{name}]` table with a `connect`{others}"))
    }
}

/// Parses TOML. No variable is applied.
impl FromStr for Config {
    type Err = LockError;

    fn from_str(text: &str) -> Result<Self, LockError> {
        Document::parse(text, UNNAMED)?.check()
    }
}

fn invalid(message: String) -> LockError {
    LockError::new(ErrorKind::Config, message)
}

#[cfg(test)]
mod tests;
