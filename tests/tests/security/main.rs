//! Logins, ACLs and TLS, on real servers that are set up as docs/configuration.md says.

mod acl;
mod certificates;
mod deadlocks;
mod digest;
#[cfg(feature = "kerberos")]
mod kerberos;
mod lookups;
mod manual;
#[cfg(feature = "kerberos")]
mod realm;
#[path = "../server/resolver.rs"]
mod resolver;
mod sasl;
mod secrets;
mod setup;
mod slow_files;
mod tls;
