//! Where a client takes its locks: the `connect` and `namespace` settings.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use serde::Deserialize;

use super::stray_syntax;
use super::values::{Strings, Text};
use crate::names::path;

const IN_PROCESS: &str = "in-process";
const DEFAULT_PORT: u16 = 2181;
const FORM: &str =
    "write `connect` as \"host:2181,other:2181\", with a chroot only after the last, or as \"in-process\"";

/// The store that a client takes its locks in.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(try_from = "Strings")]
pub(crate) enum Target {
    InProcess,
    Servers { hosts: Vec<Host>, chroot: Prefix },
}

/// One server of `connect`, by its name or its address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    pub(crate) name: String,
    pub(crate) port: u16,
}

impl TryFrom<Strings> for Target {
    type Error = String;

    fn try_from(list: Strings) -> Result<Self, String> {
        list.0.join(",").parse()
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text == IN_PROCESS {
            return Ok(Self::InProcess);
        }
        let before_comment = stray_syntax::comment(text).map_or(text, |(start, _)| &text[..start]);
        if before_comment.contains("://") || before_comment.contains('@') {
            // The message does not quote the text, which may hold a password.
            return Err(format!(
                "`connect` is no URL, and takes no scheme, no credentials and no `@placeholder@`; {FORM}"
            ));
        }
        stray_syntax::refuse(text)?;
        let (hosts, chroot) = text.split_once('/').unwrap_or((text, ""));
        let hosts = hosts.split(',').map(str::trim).filter(|host| !host.is_empty());
        let hosts: Vec<_> =
            hosts.map(|host| Host::parse(host).ok_or_else(|| bad_host(host))).collect::<Result<_, _>>()?;
        if hosts.is_empty() {
            return Err(format!("`connect` names no server; {FORM}"));
        } else if has_server(chroot) {
            return Err(format!("a separator, a server or a port follows the chroot in {text:?}; {FORM}"));
        }
        Ok(Self::Servers { hosts, chroot: chroot.parse()? })
    }
}

fn bad_host(text: &str) -> String {
    let is_ipv6 = |text: &str| text.parse::<Ipv6Addr>().is_ok();
    match text.rsplit_once(':').filter(|(address, _)| is_ipv6(address)) {
        Some((address, port)) => {
            format!(
                "in {text:?} the port cannot be told from the IPv6 address; use brackets, as in \"[{address}]:{port}\""
            )
        }
        None if is_ipv6(text) => format!("an IPv6 address goes in brackets, as in \"[{text}]:{DEFAULT_PORT}\""),
        None => format!("{text:?} is not a host and port; {FORM}"),
    }
}

/// Whether more of the list has ended up in the chroot: `prod,zk2`, `prod zk2:2181`, `prod zk2/prod` or `prod:2181`.
fn has_server(chroot: &str) -> bool {
    let is_port = |text: &str| text.len() >= 4 && text.parse::<u16>().is_ok();
    let has_port = chroot.split([' ', '/']).any(|word| word.rsplit_once(':').is_some_and(|(_, end)| is_port(end)));
    let repeats = chroot.split_once(' ').is_some_and(|(first, rest)| rest.ends_with(&format!("/{first}")));
    chroot.contains(',') || has_port || repeats
}

impl Host {
    fn parse(text: &str) -> Option<Self> {
        let (name, port) = match text.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']').filter(|(ip, _)| ip.parse::<Ipv6Addr>().is_ok())?,
            None => {
                let (name, port) = text.split_at(text.find(':').unwrap_or(text.len()));
                let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
                // A bare number is a port without its host, which a resolver would read as an address.
                let is_number = name.chars().all(|c| c.is_ascii_digit());
                Some((name, port)).filter(|_| is_name && !is_number && name != IN_PROCESS)?
            }
        };
        let port = if port.is_empty() { DEFAULT_PORT } else { port.strip_prefix(':')?.trim().parse().ok()? };
        (port != 0).then(|| Self { name: name.to_owned(), port })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

/// A chroot or a namespace: empty, or a path with a slash before each segment.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(try_from = "Text")]
pub(crate) struct Prefix(pub(super) String);

impl TryFrom<Text> for Prefix {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        text.parse()
    }
}

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        stray_syntax::refuse(text)?;
        let path = match text.trim().trim_matches('/') {
            "" => return Ok(Self::default()),
            inner => format!("/{inner}"),
        };
        if path.ends_with(',') {
            return Err(format!("{text:?} has a leftover separator (`,`) at its end; remove it"));
        } else if let Some(refused) = path.chars().find(|&character| path::server_refuses(character)) {
            return Err(format!("ZooKeeper refuses the character U+{:04X} in {text:?}; remove it", u32::from(refused)));
        }
        match path::parse(&path) {
            Ok(parsed) if *parsed == path => Ok(Self(path)),
            _ => Err(format!("{text:?} is not a ZooKeeper path; write one such as \"billing\" or \"teams/billing\"")),
        }
    }
}
