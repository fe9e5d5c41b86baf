//! Logins, ACLs and TLS, on real servers that are set up as docs/security.md says.

mod acl;
mod certificates;
mod digest;
#[cfg(feature = "kerberos")]
mod kerberos;
mod manual;
#[cfg(feature = "kerberos")]
mod realm;
mod sasl;
mod secrets;
mod setup;
mod tls;
