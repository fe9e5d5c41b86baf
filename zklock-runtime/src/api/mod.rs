//! The types and functions through which applications take locks.
//!
//! A call goes through three layers, each in a folder of its own:
//!
//! 1. A [`Lock`] collects the options. The attribute builds one too.
//! 2. [`acquire`](crate::acquire) waits for the locks, and gives a guard.
//! 3. [`run`](crate::run) polls the body under that guard. A [`LockGuard`] skips this step.

mod guard;
mod held;
mod keep_locks;
mod lock;
mod run;
mod shield;

pub use self::guard::LockGuard;
pub use self::held::{HeldLock, current};
pub use self::keep_locks::keep_locks;
pub use self::lock::Lock;
pub use self::shield::shield;
#[cfg(feature = "tower")]
pub use self::shield::{ShieldLayer, ShieldService};
