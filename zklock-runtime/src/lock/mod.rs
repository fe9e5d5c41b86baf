//! Locks as callers see them: the handle, the futures that wrap a body, guards, and reentrancy.
//!
//! A call passes through these types. The attribute and the methods of [`Lock`] take the same way.
//!
//! ```text
//! Lock         What is asked for: the client, the paths and the options.                    builder.rs
//! Locked<F>    The future. It owns the body and a Call, and drops them in that order.       future.rs
//! Call         The call's state: unstarted, waiting, holding, failed or done.               call.rs
//!  |
//!  |- Waiting  The deadline, which ends the wait even if nobody polls the call.             waiting.rs
//!  |   Attempt Takes the paths in byte order: it queues in the engine, or re-enters.        attempt/
//!  |
//!  `- Holding  Polls the body, and checks before and after each poll that it may go on.     holding.rs
//!      Entry   Keeps the locks. Dropping the last reference to it releases them.            chain.rs
//!      View    Describes the locks without keeping them: one HeldPath for each path.        view.rs
//! ```
//!
//! Only `Locked` is generic, so each annotated function adds little code. A [`LockGuard`] is a `Holding` with no body,
//! and a [`HeldLock`] is one path of a `View`. The other ways to run a body wrap `Locked`: `Confirmed` waits for the
//! release, `ToCompletion` moves the call to a task when its caller is dropped, and `blocking.rs` polls it on a
//! parked thread, which `pooled.rs` takes from tokio's blocking pool. `once/` adds a stage on each side of the body,
//! for the calls that use a mark.
//!
//! # The call chain
//!
//! Each entry points to the entry in whose body its call began, and keeps that one alive. This list is the *call
//! chain*. While a body is polled, a thread-local names its entry, which is how a nested call finds the locks that it
//! may re-enter. A scoped future, or a body that outlives its caller, carries the chain to another task.
//!
//! Most chains hold a few paths, and are simply walked. A long one keeps a summary (`summary.rs`), so that the cost of a
//! call does not grow with the chain.
//!
//! # Mutexes
//!
//! No application code runs under a mutex of this module. That includes waking, cloning or dropping a task's waker,
//! and any call into the engine, which wakes tasks and logs.

mod attempt;
mod blocking;
mod builder;
mod call;
mod chain;
mod completion;
mod deadlock;
mod future;
mod guard;
mod held;
mod held_path;
mod holding;
mod lookahead;
mod once;
mod oversight;
mod persistent_map;
mod pooled;
mod relay;
mod run;
mod summary;
#[cfg(test)]
mod tests;
mod view;
mod waiting;

pub(crate) use self::blocking::block_on;
pub use self::builder::{Lock, OnLost};
pub(crate) use self::chain::note_enclosing_body;
#[cfg(feature = "testing")]
pub(crate) use self::chain::test_client_of_chain;
pub(crate) use self::completion::CallersRuntime;
#[cfg(test)]
pub(crate) use self::completion::Executor;
pub(crate) use self::future::{Confirmed, Locked};
pub use self::guard::LockGuard;
pub use self::held::{HeldLock, current};
pub(crate) use self::once::Marked;
pub use self::once::{Mark, Once, Outcome};

/// One item for each path. Most calls have one path, and then this needs no allocation.
type PerPath<T> = smallvec::SmallVec<[T; 1]>;

/// Marks one unit of the work that could grow with a chain. Tests count these in place of measuring time.
#[inline]
fn count_step() {
    #[cfg(test)]
    tests::STEPS.set(tests::STEPS.get() + 1);
}
