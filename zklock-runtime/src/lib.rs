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
//! ZooKeeper's quorum is dropped before anybody else can be granted the lock. No library can stop a frozen process or a
//! blocked thread, so send the [`FencingToken`] with your writes to cover that.
//!
//! # Rules for a service
//!
//! 1. **Take locks before database connections.** Otherwise waiters can empty the pool that the holder needs.
//! 2. **Invite a retry only from the handler's own `on_lock_error`.** [`LockError`] says why.
//! 3. **Let a request finish when its client hangs up,** with [`shield`] or `ShieldLayer`.
//! 4. **Call [`shutdown`] as soon as the signal to stop comes.** Waiters then fail at once, and holders can finish.
//! 5. **Install a `tracing` subscriber.** Otherwise you will not hear of a lost lock or a long wait.
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Lock a fn | [`distributed_lock`] |
//! | Lock a block, or a path that is known only at run time | [`client()`], and then [`Lock`] |
//! | Take several locks at once | A list of paths in the attribute, or [`Client::lock_all`] |
//! | Get the token, or take the lock along into a task or a thread | [`HeldLock`] |
//! | Keep locks until the caller's transaction has committed | [`keep_locks`] |
//! | Run a job on one replica, on a schedule or once for each version | [`Once::repeat`], [`Once`] |
//! | Elect a leader, and follow it | [`Lock::identity`], [`Lock::watch`] |
//! | Share shards out among workers | [`Client::share`] |
//! | See who holds a lock | [`Lock::participants`], or the command `zklock status` |
//! | Test without a server | `testing::TestStore` |
//!
//! The repository's `docs/` folder has a guide, the guarantees, recipes, and advice for operators.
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
//! | `tower` | `ShieldLayer`, which lets an axum or tonic request finish after a hang-up |

// The layers are listed in `docs/internals/architecture.md`. Each imports only from those below it.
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
