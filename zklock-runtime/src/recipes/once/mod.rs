//! Marks, by which a body runs once in the whole fleet: a layer on the mutex.
//!
//! A path has one stored *mark*, a number. A call takes the mutex as any other does, reads the mark, and runs its body
//! only if its own number is higher. It raises the mark after the body or before it, and in either case before the
//! release. Calls without a number pass through none of this.
//!
//! | File | Holds |
//! |---|---|
//! | [`handle`] | `Once`, and the ways to run it |
//! | [`repeat`] | The timer that runs it again and again |
//! | [`plan`] | The call's number, and the decision whether it is due |
//! | [`period`] | The periods of `once_per` and `schedule`, their numbers and their time zones |
//! | [`timetable`] | The times at which a schedule fires |
//! | [`access`] | The reads and writes of the mark, why they are safe, and the limit on marks |
//! | [`by_hand`] | Setting and removing a mark |

mod access;
mod by_hand;
mod handle;
mod period;
mod plan;
mod repeat;
mod timetable;

pub use self::handle::{Once, OnceGuard, Outcome};
pub use self::plan::Mark;
pub use self::repeat::RepeatOutcome;
