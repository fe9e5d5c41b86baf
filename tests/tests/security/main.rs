//! Logins, ACLs and TLS, on real servers that are set up as docs/security.md says.

mod acl;
mod certificates;
mod digest;
mod manual;
mod sasl;
mod secrets;
mod setup;
mod tls;
