//! The call chain: which locks the running code holds.
//!
//! A lock belongs to a chain of nested calls, not to a thread or a task. Each granted call points to the call in whose
//! body it began. While a body is polled, a thread-local names its call, which is how a nested call finds the locks
//! that it may re-enter.
//!
//! | Type | Role |
//! |---|---|
//! | [`HeldPath`] | One path that a call holds |
//! | [`Call`] | Describes a granted call and the chain around it. It keeps no lock, so it can go anywhere |
//! | [`Hold`] | Keeps a call's locks, and those of the calls around it. Dropping the last reference releases them |
//! | [`Guard`] | One user's share in a hold. When it is dropped, it records how that user's work has ended |
//! | [`CallContext`] | The thread-local: the running call, and any `keep_locks` or `shield` around it |
//!
//! Every question about a chain walks it, so a call costs time in proportion to its depth. It does not cost more for
//! a long list of paths further out. Inside `keep_locks`, each kept call that a call re-enters adds to its depth.
//!
//! No application code runs under a mutex of this module. That includes waking, cloning or dropping a task's waker,
//! and any call into the engine, which wakes tasks and logs.

mod call;
mod context;
mod guard;
mod held_path;
mod hold;
mod kept;
mod running_bodies;
mod siblings;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::call::OnLost;
pub(crate) use self::call::{Call, CallOptions};
pub(crate) use self::context::CallContext;
pub(crate) use self::guard::{Guard, Progress};
pub(crate) use self::held_path::HeldPath;
pub(crate) use self::hold::{Chain, Hold, PathHold};
pub(crate) use self::kept::{KeptLocks, KeptReservation};
pub(crate) use self::running_bodies::{BodyRegistration, RunningBodies};

/// One item for each path. Most calls have one path, and then this needs no allocation.
pub(crate) type PerPath<T> = smallvec::SmallVec<[T; 1]>;

/// Drops the links that only `first` keeps alive. It uses a loop, since a long chain would overflow the stack.
///
/// `detach` takes a link's references to other links. Inner links are dropped before outer ones.
fn drop_without_recursion<T>(first: &mut T, detach: impl Fn(&mut T) -> [Option<Arc<T>>; 2]) {
    let mut pending: smallvec::SmallVec<[Arc<T>; 2]> = detach(first).into_iter().flatten().collect();
    while let Some(link) = pending.pop() {
        if let Some(mut link) = Arc::into_inner(link) {
            pending.extend(detach(&mut link).into_iter().flatten());
        }
    }
}

#[cfg(test)]
thread_local!(static STEPS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

/// Marks one unit of the work that could grow with a list of paths. Tests count these in place of measuring time.
#[inline]
fn count_step() {
    #[cfg(test)]
    STEPS.set(STEPS.get() + 1);
}
