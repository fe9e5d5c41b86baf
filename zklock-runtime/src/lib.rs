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
//! | `tower` | `ShieldLayer`, which lets the locked bodies of an axum or tonic request finish after a hang-up |

// The layers are listed in `docs/architecture.md`. Each imports only from those below it.
mod backend;
mod call;
mod client;
mod config;
mod engine;
mod error;
mod held;
#[cfg(test)]
mod interleavings;
mod lock;
mod messages;
mod names;
mod os;
mod protocol;
mod recipes;
mod registry;
mod signal;
#[cfg(test)]
mod simulation;
mod time;

#[doc(hidden)]
#[path = "macro_support.rs"]
pub mod __private;

pub use zklock_macros::distributed_lock;

pub use self::call::OnLost;
pub use self::client::{Client, Health};
pub use self::config::Config;
pub use self::engine::ConnectionStates;
pub use self::error::{ErrorKind, LockError};
pub use self::held::{HeldLock, LockGuard, current};
pub use self::lock::Lock;
pub use self::names::FencingToken;
pub use self::names::path::encode_value;
pub use self::protocol::ConnectionState;
pub use self::recipes::deadlock::{Ring, RingWait};
pub use self::recipes::inspect::{LockKind, LockStatus, MarkList, MarkStatus, Participant, Watch};
pub use self::recipes::keep::keep_locks;
pub use self::recipes::once::{Mark, Once, OnceGuard, Outcome, RepeatOutcome};
pub use self::recipes::share::Share;
pub use self::recipes::shield::shield;
#[cfg(feature = "tower")]
pub use self::recipes::shield::{ShieldLayer, ShieldService};
#[cfg(feature = "testing")]
pub use self::recipes::testing;
pub use self::registry::{client, init, init_from_file, shutdown};
