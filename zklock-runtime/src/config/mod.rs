//! The configuration. Its format is stored by users, so every later release has to read it.

mod client;
mod security;
mod source;
mod target;
mod values;

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use serde::Deserialize;

pub(crate) use self::client::ClientConfig;
#[cfg(feature = "kerberos")]
pub(crate) use self::security::Kerberos;
pub(crate) use self::security::{AclEntry, Security};
pub(crate) use self::target::{Host, Target};
#[cfg(feature = "tls")]
pub(crate) use self::{security::Tls, source::read_text};
use crate::error::{ErrorKind, LockError};

const FILE_VARIABLE: &str = "ZKLOCK_CONFIG";
const CONNECT_VARIABLE: &str = "ZKLOCK_CONNECT";
const DEFAULT_FILE: &str = "zklock.toml";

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
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    clients: BTreeMap<String, values::Table<ClientConfig>>,
    /// The file that this came from, for error messages.
    #[serde(skip)]
    origin: Option<source::Origin>,
}

impl Config {
    /// Reads a TOML file. Relative paths in it start from its directory.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config), naming the file, the line and the remedy.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, LockError> {
        let path = path.as_ref();
        let mut config = source::parse(&source::read_text(path)?, &path.display().to_string())?;
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
        config.clients.values_mut().for_each(|client| client.0.anchor(absolute.parent().unwrap_or(path)));
        Ok(config)
    }

    /// Reads the file named by `ZKLOCK_CONFIG`, or else `./zklock.toml`. `ZKLOCK_CONNECT` replaces the default
    /// client's `connect`, and is enough alone.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config), for a bad file, or saying where it looked.
    pub fn from_env() -> Result<Self, LockError> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let in_variable = |name| move |error: LockError| invalid(format!("{error} (from {name})"));
        let connect = variable(CONNECT_VARIABLE);
        let config = match variable(FILE_VARIABLE) {
            Some(file) => Self::from_file(file).map_err(in_variable(FILE_VARIABLE))?,
            None if Path::new(DEFAULT_FILE).symlink_metadata().is_ok() => Self::from_file(DEFAULT_FILE)?,
            None if connect.is_some() => Self::default(),
            None => {
                let file = std::path::absolute(DEFAULT_FILE).unwrap_or_else(|_| DEFAULT_FILE.into());
                return Err(invalid(format!(
                    "no configuration: {FILE_VARIABLE} and {CONNECT_VARIABLE} are not set, and there is no {}; \
                     create it with `[clients.default]` and `connect = \"host:2181\"`, or set one of the two",
                    file.display()
                )));
            }
        };
        match connect {
            Some(connect) => {
                config.with_connect("default", &connect.to_string_lossy()).map_err(in_variable(CONNECT_VARIABLE))
            }
            None => Ok(config),
        }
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

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.clients.keys().map(String::as_str)
    }

    pub(crate) fn client(&self, name: &str) -> Result<(&ClientConfig, &Target), LockError> {
        let client = &self.clients.get(name).ok_or_else(|| self.no_such_client(name))?.0;
        let mistake = |what: &str| {
            let place = self.origin.as_ref().map(|origin| origin.place_of(name)).unwrap_or_default();
            invalid(format!("{place}client `{name}` {what}"))
        };
        if client.has_two_sasl_logins() {
            return Err(mistake("has both `sasl` and `kerberos`; keep the one that its servers ask for"));
        }
        // Checked only now, since `ZKLOCK_CONNECT` may have supplied it.
        let target =
            client.connect.as_ref().ok_or_else(|| mistake("has no `connect`; add `connect = \"host:2181\"` to it"))?;
        Ok((client, target))
    }

    pub(crate) fn no_such_client(&self, name: &str) -> LockError {
        let place = self.origin.as_ref().map_or("the configuration", |origin| &origin.name);
        let others = self.names().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
        let others = if others.is_empty() { others } else { format!(", or use one of {others}") };
        invalid(format!("{place} has no client `{name}`; add a `[clients.{name}]` table with a `connect`{others}"))
    }
}

/// Parses TOML.
impl FromStr for Config {
    type Err = LockError;

    fn from_str(text: &str) -> Result<Self, LockError> {
        source::parse(text, "the configuration")
    }
}

fn invalid(message: String) -> LockError {
    LockError::new(ErrorKind::Config, message)
}

#[cfg(test)]
mod tests;
