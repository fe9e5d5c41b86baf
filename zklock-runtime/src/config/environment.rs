//! The `ZKLOCK_` variables: they can name the file, and they set keys of its default client.
//!
//! They apply however the file is named. Otherwise two services with one file and one environment could have different
//! roots, and would not exclude each other. For the same reason, a variable that has no effect is an error.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::document::Document;
use super::text_file::{read_text, without_blank_lines};
use super::{ClientConfig, Config, DEFAULT_CLIENT, UNNAMED, invalid};
use crate::error::LockError;

const PREFIX: &str = "ZKLOCK_";
const FILE_VARIABLE: &str = "ZKLOCK_CONFIG";
const CONNECT_VARIABLE: &str = "ZKLOCK_CONNECT";
const NAMESPACE_VARIABLE: &str = "ZKLOCK_NAMESPACE";
const DEFAULT_FILE: &str = "zklock.toml";
const APPLY_THE_VARIABLES: &str =
    "read the configuration with `Config::from_file` or `Config::from_env`, which apply the variables";
/// These variables set no key. `zklock run` sets the first three for its command, and a Dockerfile often sets the fourth.
const EXEMPT: [&str; 5] = ["ZKLOCK_TOKEN", "ZKLOCK_TOKENS", "ZKLOCK_RUN_NUMBER", "ZKLOCK_VERSION", FILE_VARIABLE];

/// Every key of a client. A test checks that none is missing.
pub(super) const KEYS: [&str; 24] = [
    "connect",
    "namespace",
    "session_timeout",
    "connect_timeout",
    "default_timeout",
    "lock_delay",
    "identity",
    "retry_backoff",
    "max_retry_backoff",
    "max_sessions",
    "acl",
    "digest.username",
    "digest.password",
    "digest.password_env",
    "digest.password_file",
    "sasl.username",
    "sasl.password",
    "sasl.password_env",
    "sasl.password_file",
    "kerberos.service",
    "kerberos.host",
    "tls.ca_file",
    "tls.cert_file",
    "tls.key_file",
];

/// The `ZKLOCK_` variables, by name. One that is empty or blank counts as unset.
pub(super) struct Variables(BTreeMap<String, OsString>);

impl Variables {
    pub(super) fn of_this_process() -> Self {
        Self::new(std::env::vars_os())
    }

    pub(super) fn new(all: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let set = all.into_iter().filter(|(_, value)| !value.as_encoded_bytes().trim_ascii().is_empty());
        let named = set.map(|(name, value)| (name.to_string_lossy().into_owned(), value));
        Self(named.filter(|(name, _)| name.starts_with(PREFIX)).collect())
    }

    /// Reads `file`, or else the one that the environment names, and applies the variables over it.
    ///
    /// `given` is a client's name and a `connect` for it, which outranks both the file and the variables.
    pub(super) fn into_config(mut self, file: Option<&Path>, given: Option<(&str, &str)>) -> Result<Config, LockError> {
        let gives_default = given.is_some_and(|(client, _)| client == DEFAULT_CLIENT);
        if gives_default {
            self.0.remove(CONNECT_VARIABLE);
        }
        let named_file = self.0.get(FILE_VARIABLE).filter(|_| file.is_none()).map(PathBuf::from);
        let local_file = || Some(PathBuf::from(DEFAULT_FILE)).filter(|file| file.symlink_metadata().is_ok());
        let file = file.map(PathBuf::from).or(named_file.clone()).or_else(local_file);
        let blame = |error: LockError| match named_file {
            Some(_) => invalid(format!("{error} (from {FILE_VARIABLE})")),
            None => error,
        };
        let text = file.as_deref().map(read_text).transpose().map_err(blame)?.unwrap_or_default();
        let name = file.as_ref().map_or_else(|| UNNAMED.to_owned(), |file| file.display().to_string());
        let mut document = Document::parse(&text, &name).map_err(blame)?;

        let keys = self.keys(document.password_variables())?;
        let has_connect = self.0.contains_key(CONNECT_VARIABLE);
        if file.is_none() && !has_connect && given.is_none() {
            return Err(no_configuration());
        }
        let has_default = document.has_default_client() || has_connect || gives_default;
        for (key, variable) in keys {
            if !has_default {
                return Err(no_default_client(variable));
            }
            document.set(key, value_for(key, variable, &self.0[variable])?, variable);
        }
        let mut config = document.check()?;
        config.variables_applied = true;
        if let Some(file) = file {
            config.anchor(&file);
        }
        match given {
            Some((client, connect)) => config.with_connect(client, connect),
            None => Ok(config),
        }
    }

    /// Refuses a `config` to which the variables were not applied, unless all that they do is to confirm its servers and root.
    pub(super) fn check(&self, config: &Config) -> Result<(), LockError> {
        if config.variables_applied {
            return Ok(());
        }
        let passwords = config.clients.values().flat_map(|client| client.0.password_variables());
        for (key, variable) in self.keys(passwords.collect())? {
            let client = config.clients.get(DEFAULT_CLIENT).ok_or_else(|| no_default_client(variable))?;
            self.check_root(&client.0)?;
            let is_confirmation = match variable {
                CONNECT_VARIABLE => self.parse(variable)? == client.0.connect,
                _ => variable == NAMESPACE_VARIABLE,
            };
            if !is_confirmation {
                return Err(invalid(format!(
                    "{variable} has no effect on the configuration given to `init`; unset it and give `{key}` there, \
                     or {APPLY_THE_VARIABLES}"
                )));
            }
        }
        Ok(())
    }

    fn check_root(&self, client: &ClientConfig) -> Result<(), LockError> {
        let (connect, namespace) = (self.parse(CONNECT_VARIABLE)?, self.parse(NAMESPACE_VARIABLE)?);
        let (own_root, named_root) =
            (client.root_with(None, None), client.root_with(connect.as_ref(), namespace.as_ref()));
        if own_root == named_root {
            return Ok(());
        }
        let names = [CONNECT_VARIABLE, NAMESPACE_VARIABLE].into_iter().filter(|name| self.0.contains_key(*name));
        let [own_root, named_root] = [&own_root, &named_root].map(|root| if root.is_empty() { "/" } else { root });
        Err(invalid(format!(
            "the configuration given to `init` has the root {own_root:?}, but the environment ({}) makes it \
             {named_root:?}, and processes with different roots do not exclude each other; make the two agree, or \
             {APPLY_THE_VARIABLES}",
            names.collect::<Vec<_>>().join(", ")
        )))
    }

    /// The value of the variable `name`, if it is set.
    fn parse<T: FromStr<Err = String>>(&self, name: &str) -> Result<Option<T>, LockError> {
        let parse = |value| text_of(name, value)?.parse().map_err(|cause| invalid(format!("{cause} (from {name})")));
        self.0.get(name).map(parse).transpose()
    }

    /// The keys that the variables set, each with its variable. An unknown variable is an error.
    ///
    /// `passwords` are the variables that the configuration names in `password_env`.
    fn keys(&self, mut passwords: Vec<String>) -> Result<Vec<(&'static str, &str)>, LockError> {
        // A variable that holds a login's password is nothing else, even if its name is that of a key.
        let pointers = self.0.iter().filter(|(name, _)| key_of(name).is_some_and(|key| key.ends_with("_env")));
        passwords.extend(pointers.map(|(_, value)| value.to_string_lossy().trim().to_owned()));

        let mut keys = Vec::new();
        for (name, value) in &self.0 {
            if !passwords.contains(name) && !EXEMPT.contains(&name.as_str()) && !is_service_link(name, value) {
                keys.push((key_of(name).ok_or_else(|| unknown_variable(name))?, name.as_str()));
            }
        }
        Ok(keys)
    }
}

fn variable_of(key: &str) -> String {
    format!("{PREFIX}{}", key.replace('.', "_").to_ascii_uppercase())
}

fn key_of(variable: &str) -> Option<&'static str> {
    KEYS.into_iter().find(|key| variable_of(key) == variable)
}

/// Whether Kubernetes has set this variable to announce a service named `zklock` or `zklock-something`.
///
/// Each pod gets `<SERVICE>_SERVICE_HOST`, `<SERVICE>_SERVICE_PORT[_<NAME>]`, `<SERVICE>_PORT` and
/// `<SERVICE>_PORT_<number>_<protocol>[_<PART>]`. The value of `<SERVICE>_PORT` is a URL. With a plain number it is
/// somebody's attempt at a setting, which is refused.
fn is_service_link(variable: &str, value: &OsString) -> bool {
    let words: Vec<_> = variable.split('_').collect();
    (0..words.len()).any(|start| match words[start..] {
        ["SERVICE", "HOST"] | ["SERVICE", "PORT", ..] | ["PORT", _, "TCP" | "UDP" | "SCTP", ..] => true,
        ["PORT"] => value.to_string_lossy().contains("://"),
        _ => false,
    })
}

fn text_of<'a>(variable: &str, value: &'a OsString) -> Result<&'a str, LockError> {
    let problem = match value.to_str() {
        None => "the value is not UTF-8",
        Some(text) if text.split_once(PREFIX).is_some_and(|(_, rest)| rest.contains('=')) => {
            "the value holds another variable; give each a line of its own, which ends in a line feed"
        }
        Some(text) => return Ok(text),
    };
    Err(invalid(format!("{problem} (from {variable})")))
}

fn value_for(key: &str, variable: &str, value: &OsString) -> Result<String, LockError> {
    let text = text_of(variable, value)?;
    if key.ends_with(".password") {
        // Spaces may be part of a password. A line ending is left over from the file that the value came from.
        return Ok(without_blank_lines(text).to_owned());
    }
    // A file that a variable names is found from the working directory, not from the configuration's.
    Ok(if key.ends_with("_file") { absolute(text.trim()) } else { text.trim().to_owned() })
}

fn absolute(file: &str) -> String {
    std::path::absolute(Path::new(file)).map_or_else(|_| file.to_owned(), |file| file.display().to_string())
}

fn unknown_variable(variable: &str) -> LockError {
    let written = variable[PREFIX.len()..].to_ascii_lowercase();
    let likeness = |key: &str| strsim::jaro_winkler(&written, &key.replace('.', "_"));
    let nearest = KEYS.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default();
    let suggestion = if likeness("config") > likeness(nearest) {
        format!("{FILE_VARIABLE} names the file")
    } else {
        format!("the nearest key is `{nearest}`, which {} sets", variable_of(nearest))
    };
    invalid(format!("the variable {} is unknown; {suggestion}; correct its name, or unset it", variable.escape_debug()))
}

fn no_default_client(variable: &str) -> LockError {
    invalid(format!(
        "{variable} has no effect: it sets `{}` of the client `default`, and there is none; unset it, and give that key \
         in the table of the client that you mean",
        key_of(variable).unwrap_or_default()
    ))
}

fn no_configuration() -> LockError {
    let for_tests = "; in a test, call `zklock_runtime::testing::TestStore::install()` first, and keep what it gives";
    invalid(format!(
        "no configuration: {FILE_VARIABLE} and {CONNECT_VARIABLE} are not set, and there is no {}; \
         create it with `[clients.default]` and `connect = \"host:2181\"`, or set one of the two{}",
        absolute(DEFAULT_FILE),
        if cfg!(feature = "testing") { for_tests } else { "" }
    ))
}
