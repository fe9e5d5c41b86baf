//! One call: from its options to its guard, and running its body under that guard.
//!
//! A lock belongs to a *call chain*, not to a thread or a task. Each granted call has a [`Frame`], and while its body is
//! polled a thread-local [`Context`] lists the frames of the chain. That is how a nested call finds what it may re-enter.
//!
//! | File | Holds |
//! |---|---|
//! | [`options`] | What a call asks for |
//! | [`acquire`](mod@acquire) | The wait for its paths, which gives a [`Guard`]. Start reading here |
//! | [`run`] | The one future that polls a body |
//! | [`guard`] | [`Guard`] and [`Hold`], which keep the locks |
//! | [`frame`] | [`Frame`] and [`HeldPath`], which describe the locks and keep nothing |
//! | [`context`] | The thread-local, and the hooks through which a recipe takes part in a call |
//! | [`ahead`] | How a list of free paths takes one round trip |
//! | [`siblings`] | How re-entries on one path take turns |
//! | [`errors`] | What a call says when it gives up |
//!
//! A call costs time in proportion to its depth, but not to the length of a list further out. No application code runs
//! under a blocking mutex here. That includes any call into the engine, which wakes tasks and logs.

mod acquire;
mod ahead;
mod context;
mod errors;
mod frame;
mod guard;
mod options;
mod run;
mod siblings;
#[cfg(test)]
mod tests;

pub(crate) use self::acquire::{Obstacle, Waiting, acquire, acquire_directly};
pub(crate) use self::context::{Context, GuardOwner, Hooks, UnitOfWork};
pub(crate) use self::errors::timeout;
pub(crate) use self::frame::{
    Frame, Frames, HeldPath, joined, reason_to_stop, recheck_on_change, until_reason_to_stop,
};
pub(crate) use self::guard::{Guard, Hold, Progress};
pub use self::options::OnLost;
pub(crate) use self::options::{Options, Purpose, Reentry};
pub(crate) use self::run::{Finished, Locked};

#[cfg(test)]
thread_local!(static STEPS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

/// Marks one unit of the work that could grow with a list or a chain. Tests count these in place of measuring time.
fn count_step() {
    #[cfg(test)]
    STEPS.set(STEPS.get() + 1);
}
