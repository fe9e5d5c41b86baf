//! The store seam: the few node operations that locks need, as messages.
//!
//! A store carries out [`Command`]s and reports [`Event`]s, for each of a client's sessions. It decides nothing: it
//! neither retries nor reconnects. On one link, replies come in the order of their requests, and a watch never fires
//! before the reply that set it.

pub(crate) mod memory;
pub(crate) mod tree;
pub(crate) mod zookeeper;

use std::sync::Arc;
use std::time::Duration;

use crate::error::LockError;

/// Names one of a client's sessions, and those that replace it when it expires.
pub(crate) type SessionId = u64;
pub(crate) type WatchId = u64;

/// The data of the directories that zklock makes. It tells every zklock client that it may remove them.
pub(crate) const DIR_MARK: &[u8] = b"zklock";

#[derive(Debug)]
pub(crate) enum Command {
    /// Drops the link, if there is one, and tries each server once, giving each `patience` to answer.
    Dial {
        /// Whether to carry on the session of the last link, or to start a new one.
        resume: bool,
        patience: Duration,
    },
    Send(Request),
    Unwatch(WatchId),
    /// Ends the session, and answers [`Event::Closed`].
    Close,
}

#[derive(Clone, Debug)]
pub(crate) enum Request {
    Sync,
    /// Changes nothing, yet passes through the quorum as a write.
    Check(Arc<str>),
    MakeDir {
        path: Arc<str>,
        persistent: bool,
    },
    /// Creates an ephemeral, sequential node from this prefix, holding the client's identity.
    Create(Arc<str>),
    /// Makes a new directory and creates the first node in it, or does neither.
    CreateFirst {
        dir: Arc<str>,
        prefix: Arc<str>,
    },
    List(Arc<str>, Option<WatchId>),
    Read(Arc<str>, Option<WatchId>),
    Write(Arc<str>, &'static [u8]),
    Delete(Arc<str>),
    /// Deletes all of them or none.
    DeleteAll(Vec<Arc<str>>),
}

#[derive(Debug)]
pub(crate) enum Reply {
    Done,
    /// Some servers give no zxid within a multi.
    Created {
        sequence: i64,
        zxid: Option<i64>,
    },
    Children(Vec<String>),
    Node(NodeData),
}

#[derive(Clone, Debug)]
pub(crate) struct NodeData {
    pub(crate) data: Vec<u8>,
    pub(crate) zxid: i64,
    pub(crate) created_ms: i64,
    pub(crate) owner: i64,
}

/// A definite answer that the request changed nothing. An unknown outcome is an [`Event::Down`] instead.
#[derive(Clone, Debug)]
pub(crate) enum Fault {
    NoNode,
    Exists,
    NotEmpty,
    /// Asking again will not help.
    Refused(LockError),
}

pub(crate) type Answer = Result<Reply, Fault>;

#[derive(Debug)]
pub(crate) enum Event {
    /// The dial succeeded. A store without a negotiated timeout never expires a session.
    Up {
        timeout: Option<Duration>,
    },
    /// The dial failed or the link broke, for this reason. Its watches are void, and unanswered requests may or may not
    /// have taken effect.
    Down(String),
    /// The server no longer knows the session that was to be resumed.
    Expired,
    /// No server would have us with these credentials.
    Refused(LockError),
    Answer(Answer),
    Fired {
        watch: WatchId,
        deleted: bool,
    },
    Closed,
}
