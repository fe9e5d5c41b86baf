//! Deadlock detection: finding cycles of calls, each of which waits for what the next one holds.
//!
//! A call that has waited for a second makes a [`WaitRegistration`]. While a client has any, it runs a [`round`] a few
//! times a second. A cycle is ended in three steps, each of which takes a round:
//!
//! 1. **Publish.** If somebody wants a lock that a waiting call holds, the call says what it waits for in a
//!    [notice](crate::names::Notice) beside that lock.
//! 2. **Acknowledge.** The call follows the notices from the lock that it wants. If they lead back to its own, it
//!    publishes a second notice, which states the zxid of the newest notice that it has met.
//! 3. **Fail.** Once all the calls of a cycle have acknowledged its newest notice, the call with that notice fails.
//!
//! # Why there is no false alarm
//!
//! A notice outlives its wait until its delete arrives, which takes long if its process is cut off. So a cycle of
//! notices proves nothing by itself. But every wait had begun by the zxid of the newest notice, and a wait that
//! acknowledges that zxid was still going on afterwards. So there was a moment at which all of them waited together.
//!
//! # Why one call fails
//!
//! A cycle has one newest notice, and every process agrees on which that is. Timeouts play no part in the choice.
//!
//! Release 0.2.0 publishes and acknowledges in the same way, and its calls fail only if they are the newest of a cycle.
//! So it never adds a second victim. But it leaves a cycle in which any wait has a timeout to that timeout. If the
//! newest call of such a cycle runs 0.2.0, no other call fails in its place.
//!
//! | File | Holds |
//! |---|---|
//! | [`hook`] | What a waiting call holds and wants. Start reading here |
//! | [`detector`] | A client's waits, and when a round runs for them |
//! | [`round`] | The steps of one round, and their bounds |
//! | [`wait`] | One wait: what it holds, what it wants, and its notices |
//! | [`search`] | Reading the notices |
//! | [`graph`] | The cycles that the notices describe, without I/O |
//! | [`ring`] | A cycle as users see it |

mod detector;
mod graph;
mod hook;
mod ring;
mod round;
mod search;
mod wait;

pub(crate) use self::hook::until_chosen_as_victim;
pub use self::ring::{Ring, RingWait};
