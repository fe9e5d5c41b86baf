//! What a queue may use while it takes its steps, and how the responses to its requests find their way back.

use std::sync::Arc;

use super::directories::{Directories, Sweep};
use super::effects::Effects;
use super::session::Pool;
use super::{EphemeralId, NodeId, QueryId, QueueId};
use crate::config::Settings;
use crate::messages::WatchId;
use crate::names::{Contender, Layout};
use crate::time::Moment;

/// Why a request was sent. It comes back with the response, and when the request's watch fires.
#[derive(Clone)]
pub(super) enum Purpose {
    Queue(QueueId, QueueStep),
    Sweep(Sweep),
    Query(QueryId),
    Ephemeral(EphemeralId, EphemeralStep),
}

/// What one of a queue's requests was for.
#[derive(Clone)]
pub(super) enum QueueStep {
    /// One level of the directory, for this node.
    MakeDir(NodeId, Arc<str>),
    Create(NodeId),
    /// The directory and this node in it, together.
    CreateFirst(NodeId),
    WatchOwn(NodeId),
    /// A renewal's check of this node. Only a failure is reported.
    Check(NodeId),
    /// An audit's read of this holder's node.
    Audit(NodeId),
    RestoreIdentity(NodeId),
    Delete(NodeId),
    List,
    WatchDirectory,
    WatchPredecessor(Contender),
    ReadHolder(Contender),
    /// The directory in which our nodes of this layout look for the other layout's.
    ListOtherLayout(Layout),
    WatchOtherLayout(Layout, WatchId),
    WatchForRollover,
    DeleteForRollover,
}

/// What a request for a plain ephemeral node was for.
#[derive(Clone)]
pub(super) enum EphemeralStep {
    /// One level of the node's directory.
    MakeDir(Arc<str>),
    Create,
    List,
    Delete,
}

/// The parts of the [`Protocol`](super::Protocol) that all queues share, borrowed for one step.
pub(super) struct Context<'a> {
    pub(super) now: Moment,
    pub(super) settings: &'a Settings,
    pub(super) sessions: &'a mut Pool,
    pub(super) directories: &'a mut Directories,
    pub(super) effects: &'a mut Effects,
}
