//! A distributed critical section in one line: fair, reentrant ZooKeeper locks that work beside Apache Curator.
//!
//! ```no_run
//! use zklock_runtime::{LockError, distributed_lock};
//!
//! #[distributed_lock(path = "/accounts/<id>", timeout = "5s")]
//! async fn withdraw(id: u64, amount: u64) -> Result<(), LockError> {
//!     // One caller at a time for each account, across every process and machine.
//!     Ok(())
//! }
//! ```
//!
//! The first call reads `./zklock.toml` (see [`Config`]) and connects:
//!
//! ```toml
//! [clients.default]
//! connect = "zk1:2181,zk2:2181,zk3:2181"
//! ```
//!
//! The body never runs without the lock, and the lock is released on every exit. A holder that is cut off from
//! ZooKeeper's quorum is dropped before anybody else can be granted the lock. A frozen process or a blocked thread
//! cannot be stopped by anyone: send the [`FencingToken`] with your writes to cover that.
//!
//! For paths that are known only at run time, and for guards, get a [`Lock`] from a [`client()`].
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | TLS connections, with optional client certificates |
//! | `sasl` | SASL logins with DIGEST-MD5 |
//! | `kerberos` | SASL logins with Kerberos, through the system's GSSAPI library |
//! | `metrics` | Wait and hold times, outcomes and connection state, through the `metrics` crate |
//! | `testing` | The `testing` module: a private in-process store for each of your tests |

// Imports point one way: glue -> registry, config, client -> lock -> hub -> queue -> session -> store.
mod client;
mod clock;
mod config;
mod driver;
mod error;
mod hub;
mod lock;
mod os;
mod path;
mod queue;
mod registry;
mod session;
mod signal;
#[cfg(test)]
mod simulation;
mod store;
mod telemetry;
#[cfg(feature = "testing")]
pub mod testing;
mod thread;

#[doc(hidden)]
#[path = "glue.rs"]
pub mod __private;

pub use zklock_macros::distributed_lock;

pub use self::client::{Client, Health};
pub use self::config::Config;
pub use self::error::{ErrorKind, LockError};
pub use self::lock::{FencingToken, HeldLock, Lock, LockGuard, LockKind, LockStatus, OnLost, Participant, current};
pub use self::path::encode_value;
pub use self::registry::{client, init, init_from_file, shutdown};
pub use self::session::{ConnectionState, ConnectionStates};
