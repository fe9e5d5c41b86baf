//! Deadlock detection: finding cycles of calls, each of which holds what the one before it waits for.
//!
//! A call that holds locks and has waited for a second makes a [`WaitRegistration`]. While a client has any, it runs a
//! [`round`] a few times a second:
//!
//! 1. The round follows the published notices, from the lock that a wait wants to what its holders want, and so on.
//! 2. For each lock that a wait holds and somebody else wants, the round publishes a [notice](crate::names::Notice).
//!
//! # Confirming a cycle
//!
//! A notice outlives its wait until its delete arrives, which takes long if its process is cut off. So a cycle of
//! notices proves nothing by itself. Each wait that finds itself in one *acknowledges* it, with a second notice which
//! states the zxid of the cycle's newest notice. Every wait had begun by that zxid, and a wait that acknowledges it was
//! still going on afterwards. Once all have done so, there was a moment at which all of them waited together.
//!
//! The wait with the newest notice is the one that fails. It needs everybody's acknowledgement, so the others have seen
//! its notice, and none of them takes itself for the newest.
//!
//! Each file imports only from those below it.
//!
//! | File | Holds |
//! |---|---|
//! | [`registration`] | The call path's entry, and each wait's timer |
//! | [`detector`] | A client's waits, and when a round runs for them |
//! | [`round`] | The steps of one round |
//! | [`notice_watches`] | Which of many wanted locks have notices |
//! | [`budget`] | A client's room for notices |
//! | [`wait`] | One wait and its notices |
//! | [`search`] | Reading notices |
//! | [`ring`] | A cycle as users see it |
//! | [`graph`] | The wait-for graph that the notices describe; no I/O |
//! | [`components`] | The strongly connected components of a graph |
//! | [`resources`] | What a call holds, and what it waits for |

mod budget;
mod components;
mod detector;
mod graph;
mod notice_watches;
mod registration;
mod resources;
mod ring;
mod round;
mod search;
mod wait;

pub(crate) use self::registration::WaitRegistration;
pub(crate) use self::resources::{HeldResource, WantedResource};
pub use self::ring::{Ring, RingWait};
pub(crate) use self::search::cycles_through;
