//! Credentials and TLS.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::acl::AclEntry;
use super::invalid;
use super::text_file::{read_text, without_blank_lines};
use super::values::{Strings, Text};
use crate::error::LockError;

#[derive(Clone)]
pub(crate) struct Security {
    pub(crate) digest: Option<Login>,
    pub(crate) sasl: Option<Login>,
    #[cfg_attr(not(feature = "kerberos"), expect(dead_code, reason = "the configuration refuses it"))]
    pub(crate) kerberos: Option<Kerberos>,
    pub(crate) tls: Option<Tls>,
    pub(crate) acl: Vec<AclEntry>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "LoginKeys")]
pub(crate) struct Login {
    pub(crate) username: String,
    password: Password,
}

#[derive(Clone)]
enum Password {
    Inline(String),
    Variable(String),
    File(PathBuf),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LoginKeys {
    username: Text,
    password: Option<Strings>,
    password_env: Option<String>,
    password_file: Option<PathBuf>,
}

impl TryFrom<LoginKeys> for Login {
    type Error = &'static str;

    fn try_from(keys: LoginKeys) -> Result<Self, Self::Error> {
        let password =
            match (keys.password.map(|text| <[String; 1]>::try_from(text.0)), keys.password_env, keys.password_file) {
                (Some(Ok([text])), None, None) => Password::Inline(text),
                (None, Some(name), None) => Password::Variable(name),
                (None, None, Some(file)) => Password::File(file),
                _ => return Err("give exactly one of `password`, `password_env` and `password_file`"),
            };
        let Text(username) = keys.username;
        if username.is_empty() {
            return Err("a login needs a `username`");
        } else if username.contains(':') {
            return Err("`username` must be a name without `:`; the password has a key of its own");
        }
        Ok(Self { username, password })
    }
}

impl Login {
    /// Reads the password afresh from its file or variable, so that a replaced one takes effect.
    pub(crate) fn password(&self) -> Result<String, LockError> {
        let (text, source) = match &self.password {
            Password::Inline(text) => return Ok(text.clone()),
            Password::Variable(name) => {
                let source = format!("the variable {name}, which `password_env` names,");
                (std::env::var(name).map_err(|_| invalid(format!("{source} is not set to text")))?, source)
            }
            Password::File(file) => (read_text(file)?, file.display().to_string()),
        };
        // ZooKeeper accepts any `digest` password. With an empty one, anybody could log in as the owner of our nodes.
        match without_blank_lines(&text) {
            "" => Err(invalid(format!("{source} holds no password; put the password in it"))),
            password => Ok(password.to_owned()),
        }
    }

    pub(super) fn into_password_variable(self) -> Option<String> {
        if let Password::Variable(name) = self.password { Some(name) } else { None }
    }

    pub(super) fn anchor(&mut self, dir: &Path) {
        if let Password::File(file) = &mut self.password {
            *file = dir.join(&file);
        }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// A DIGEST-MD5 login.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Login")]
pub(super) struct Sasl(pub(super) Login);

impl TryFrom<Login> for Sasl {
    type Error = String;

    fn try_from(login: Login) -> Result<Self, String> {
        require_feature(cfg!(feature = "sasl"), "sasl").map(|()| Self(login))
    }
}

/// The servers' principal, `service/host`. The client's own comes from the process's keytab or ticket cache.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "KerberosKeys")]
#[cfg_attr(not(feature = "kerberos"), expect(dead_code, reason = "the configuration refuses it"))]
pub(crate) struct Kerberos {
    pub(crate) service: String,
    /// The host part of the principal. `None` stands for each server's own name.
    pub(crate) host: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KerberosKeys {
    service: Option<String>,
    host: Option<String>,
}

impl TryFrom<KerberosKeys> for Kerberos {
    type Error = String;

    fn try_from(keys: KerberosKeys) -> Result<Self, String> {
        require_feature(cfg!(feature = "kerberos"), "kerberos")?;
        let is_stray = |c: char| "/@".contains(c) || c.is_whitespace() || c.is_control();
        if keys.service.iter().chain(&keys.host).any(|part| part.is_empty() || part.contains(is_stray)) {
            return Err(
                "for servers with the principal zookeeper/zk.example.com@REALM, write `service = \"zookeeper\"` \
                        and `host = \"zk.example.com\"`; the realm comes from krb5.conf"
                    .into(),
            );
        }
        Ok(Self { service: keys.service.unwrap_or_else(|| "zookeeper".into()), host: keys.host })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "TlsKeys")]
pub(crate) struct Tls {
    pub(crate) ca_file: PathBuf,
    /// The client's certificate and key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TlsKeys {
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
}

impl TryFrom<TlsKeys> for Tls {
    type Error = String;

    fn try_from(keys: TlsKeys) -> Result<Self, String> {
        require_feature(cfg!(feature = "tls"), "tls")?;
        if keys.cert_file.is_some() != keys.key_file.is_some() {
            return Err("give both `cert_file` and `key_file`, or neither".into());
        }
        let ca_file = keys.ca_file.ok_or("add `ca_file`, the PEM certificates that the servers' must chain to")?;
        Ok(Self { ca_file, identity: keys.cert_file.zip(keys.key_file) })
    }
}

impl Tls {
    pub(super) fn anchor(&mut self, dir: &Path) {
        let identity = self.identity.iter_mut().flat_map(|(cert, key)| [cert, key]);
        identity.chain([&mut self.ca_file]).for_each(|file| *file = dir.join(&file));
    }
}

fn require_feature(enabled: bool, name: &str) -> Result<(), String> {
    enabled.then_some(()).ok_or_else(|| {
        format!("`{name}` needs the `{name}` feature; add `features = [\"{name}\"]` to the zklock-runtime dependency")
    })
}
