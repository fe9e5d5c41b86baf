//! Reads whose responses are large: the listing of a crowded directory, or a node with much data.
//!
//! The size of a response is not known before it has arrived, and a backend reports only whole responses. A large one
//! on a narrow link therefore looks like a silent server, and it holds up the renewal behind it. A session learns two
//! things from such responses, and keeps them across its connections.
//!
//! **An allowance for every listing, and one for every read of data.** It follows the bytes by which recent responses exceeded their estimates. It counts
//! against the window and the size of a multi, so that many large responses arrive one by one, with renewals between.
//!
//! **A [`ReadSpeed`] for each path that has been slow.**
//!
//! ```text
//!          the connection is given        again                again
//! Prompt --------------------------> Suspect -----> Overdue --------> Refused
//!    |     up while it is awaited                    ^   ^---------------'  one session timeout later
//!    '-----------------------------> Slow -----------'
//!          it arrives, but slowly           the connection is given up
//! ```
//!
//! Any response that arrives leads back to `Prompt` or `Slow`.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::{ErrorKind, LockError};
use crate::messages::{Fault, Reply, Request, Response};
use crate::time::Moment;

/// A new session knows nothing of its directories, so it lists only a few of them at once.
const FIRST_LISTING_ALLOWANCE: usize = 8 * 1024;
/// With this allowance, a new connection has one read in flight at a time.
const LARGEST_ALLOWANCE: usize = 64 * 1024;
/// A smaller response is never slow because of its size.
pub(super) const LARGE_RESPONSE: usize = 4 * 1024;
/// A session remembers so many paths. One that it forgets costs a reconnection to learn again.
const MAX_PATHS: usize = 4096;

/// What a read asks for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ReadTarget {
    Children(Arc<str>),
    Data(Arc<str>),
}

impl ReadTarget {
    /// `None` if the request's response has a known size.
    pub(super) fn of(request: &Request) -> Option<Self> {
        match request {
            Request::List(path, _) => Some(Self::Children(path.clone())),
            Request::Read(path, _) => Some(Self::Data(path.clone())),
            _ => None,
        }
    }

    /// The request that is sent in place of a refused read, so that the refusal keeps its place among the responses.
    pub(super) fn substitute(&self) -> Request {
        match self {
            Self::Children(dir) => Request::ListOwn(dir.clone()),
            Self::Data(_) => Request::Sync,
        }
    }

    /// The response to a refused read, given the response to its substitute.
    pub(super) fn refusal(&self, substitute: Response) -> Response {
        let too_large = |what: String, remedy: &str| {
            let message = format!(
                "{what} is too large to arrive within the session's lease on this link; {remedy}, \
                 or raise `session_timeout`"
            );
            LockError::new(ErrorKind::Overloaded, message)
        };
        Err(match (self, substitute?) {
            (Self::Children(dir), Reply::Children(own)) => Fault::TooManyChildren {
                error: too_large(format!("the listing of {dir}"), "keep fewer nodes in that directory"),
                own,
            },
            (Self::Children(path) | Self::Data(path), _) => {
                Fault::Refused(too_large(format!("the data of {path}"), "store less in that node"))
            }
        })
    }
}

/// How a request's response is expected to arrive, and so how the request is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadSpeed {
    Prompt,
    /// The response may be slow, or its last server may just have died. The read shares no multi, and gets more time.
    Suspect,
    /// As `Suspect`, and the lease is renewed just before the read, so that it has the most time.
    Slow,
    /// As `Slow`, for the last time unless it arrives.
    Overdue,
    /// The read is not sent before this moment. It would block the connection until other holders lose their locks.
    Refused(Moment),
}

impl ReadSpeed {
    pub(super) fn gets_more_time(self) -> bool {
        self != Self::Prompt
    }

    pub(super) fn needs_fresh_lease(self) -> bool {
        matches!(self, Self::Slow | Self::Overdue)
    }
}

#[derive(Default)]
pub(super) struct LargeReads {
    /// `None` until a listing has arrived or has been given up.
    listing_allowance: Option<usize>,
    data_allowance: usize,
    /// No entry is `Prompt`.
    speeds: BTreeMap<ReadTarget, ReadSpeed>,
}

impl LargeReads {
    /// The bytes to expect of a read's response beyond its own estimate.
    pub(super) fn allowance(&self, target: &ReadTarget) -> usize {
        match target {
            ReadTarget::Children(_) => self.listing_allowance.unwrap_or(FIRST_LISTING_ALLOWANCE),
            ReadTarget::Data(_) => self.data_allowance,
        }
    }

    fn set_allowance(&mut self, target: &ReadTarget, bytes: usize) {
        match target {
            ReadTarget::Children(_) => self.listing_allowance = Some(bytes),
            ReadTarget::Data(_) => self.data_allowance = bytes,
        }
    }

    /// Whether the allowance for listings rests on no listing yet.
    pub(super) fn is_guessing(&self) -> bool {
        self.listing_allowance.is_none()
    }

    pub(super) fn speed(&self, target: &ReadTarget, now: Moment) -> ReadSpeed {
        match self.speeds.get(target) {
            None => ReadSpeed::Prompt,
            Some(ReadSpeed::Refused(until)) if *until <= now => ReadSpeed::Overdue,
            Some(speed) => *speed,
        }
    }

    /// A response of `bytes` has arrived where `estimate` were expected, apart from the allowance.
    pub(super) fn on_response(&mut self, target: &ReadTarget, bytes: usize, estimate: usize, took_long: bool) {
        if took_long && bytes >= LARGE_RESPONSE {
            // This path is paced by itself from now on, so it says nothing about the others.
            return self.remember(target.clone(), ReadSpeed::Slow);
        }
        self.speeds.remove(target);
        let allowance = bytes.saturating_sub(estimate).max(self.allowance(target) * 3 / 4);
        self.set_allowance(target, allowance.min(LARGEST_ALLOWANCE));
    }

    /// The connection has been given up while this read was awaited. If the read is now refused, that lasts `until`.
    pub(super) fn on_given_up(&mut self, target: &ReadTarget, now: Moment, until: Moment) {
        self.set_allowance(target, LARGEST_ALLOWANCE);
        let next = match self.speed(target, now) {
            ReadSpeed::Prompt => ReadSpeed::Suspect,
            ReadSpeed::Suspect | ReadSpeed::Slow => ReadSpeed::Overdue,
            ReadSpeed::Overdue => ReadSpeed::Refused(until),
            refused @ ReadSpeed::Refused(_) => refused,
        };
        self.remember(target.clone(), next);
    }

    fn remember(&mut self, target: ReadTarget, speed: ReadSpeed) {
        if self.speeds.len() >= MAX_PATHS && !self.speeds.contains_key(&target) {
            self.speeds.pop_first();
        }
        self.speeds.insert(target, speed);
    }
}
