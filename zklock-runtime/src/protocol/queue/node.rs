//! One of our nodes, and the states of its life.
//!
//! ```text
//! Creating --> Waiting --> Held --> Lost
//!     |           |  ^------|        |        Held --> Waiting: a batched node passes to the next caller
//!     v           v         v        v
//!     +-------> Releasing <-+--------+ --> forgotten, once the server has confirmed the delete
//! ```
//!
//! A node leaves for `Releasing` when its caller is done with it or can no longer use it. One that was never sent is
//! forgotten at once.

use super::QueuedClaim;
use crate::error::LockError;
use crate::messages::{SessionId, WatchId};
use crate::names::Contender;
use crate::protocol::session::{Grouping, Reservation};
use crate::protocol::{ClaimId, NodeId};
use crate::time::Moment;

pub(super) struct OwnNode {
    pub(super) id: NodeId,
    pub(super) session: SessionId,
    /// The name without its number. Its UUID is this node's alone, which is how a listing shows whose node it is.
    pub(super) prefix: String,
    /// `None` once the node is left to the end of its session.
    pub(super) reservation: Option<Reservation>,
    /// Only [`Nodes`](super::nodes::Nodes) moves a node from one state to another.
    pub(super) state: NodeState,
}

pub(super) enum NodeState {
    Creating(QueuedClaim, Creation),
    /// The node is on the server, and has not been granted.
    Waiting(QueuedClaim, Placement),
    Held(QueuedClaim, Placement),
    /// The holder has been told that the node is gone or as good as gone. The body may be alive, so it is not deleted.
    Lost(QueuedClaim, Contender),
    /// All that remains is to delete the node. The claim, if there is one, is told when that is done.
    Releasing(Option<ClaimId>, Deletion),
}

pub(super) enum Creation {
    Unsent(CreateStrategy),
    /// The create is in flight. If the last directory that was sent before it has been refused, here is why.
    Sent(Option<RefusedDirectory>),
    /// The node may exist under a number that we do not know. The next listing tells.
    ReplyLost,
}

/// How a create is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CreateStrategy {
    /// With the directories that may be missing, and perhaps in a multi with other queues' writes.
    Optimistic,
    /// In a request of its own, because the last one was not carried out.
    Alone,
    /// After every level of its directory, because one has turned out to be missing.
    Rebuild,
}

/// A directory that the server has refused to make.
pub(super) struct RefusedDirectory {
    pub(super) dir: std::sync::Arc<str>,
    pub(super) error: LockError,
}

/// What is known of a node that is on the server and in use.
pub(super) struct Placement {
    pub(super) contender: Contender,
    /// Unknown after a lost reply, until the node has been read.
    pub(super) token: Option<i64>,
    pub(super) watch: OwnWatch,
    /// A response has shown the node since its queue last advanced.
    pub(super) just_seen: bool,
    /// Somebody was in the node's way when its queue last advanced.
    pub(super) blocked: bool,
    /// The holder's identity has been asked for, for the message of a timeout.
    pub(super) asked_for_holder: bool,
    /// The [other layout](super::other_layout) of its path is known to have no older node.
    pub(super) is_clear_of_other_layout: bool,
    /// Present once somebody has asked the node's caller to let go.
    pub(super) revocation: Option<Revocation>,
    /// When the node was first granted. The callers of a batch follow each other for a short time from then.
    pub(super) first_granted: Option<Moment>,
}

impl Placement {
    pub(super) fn new(contender: Contender, token: Option<i64>) -> Self {
        Self {
            contender,
            token,
            watch: OwnWatch::Off,
            just_seen: false,
            blocked: false,
            asked_for_holder: false,
            is_clear_of_other_layout: false,
            revocation: None,
            first_granted: None,
        }
    }
}

#[derive(Default)]
pub(super) struct Revocation {
    /// The request has replaced the identity in the node, and no write to put it back has been sent.
    pub(super) must_restore_identity: bool,
    pub(super) warning: Warning,
}

/// The warning that a holder logs if it ignores a revocation.
#[derive(Clone, Copy, Default)]
pub(super) enum Warning {
    #[default]
    NotScheduled,
    Due(Moment),
    Logged,
}

/// The watch on the node itself, which reports its deletion or a revocation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OwnWatch {
    Off,
    /// To be set at this moment, if the node is still in use then.
    Deferred(Moment),
    Asked(WatchId),
    On(WatchId),
}

pub(super) enum Deletion {
    /// The create is still in flight, so the node's number is not known yet.
    AwaitingCreate,
    /// The create's reply was lost. The next listing tells whether there is anything to delete.
    AwaitingListing,
    Unsent(Contender, Grouping),
    Sent(Contender),
    /// An ACL forbids the delete. It is sent again from this moment on, until the node's retired session closes.
    Refused(Contender, Moment),
}

impl NodeState {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Creating(..) => "creating",
            Self::Waiting(..) => "waiting",
            Self::Held(..) => "held",
            Self::Lost(..) => "lost",
            Self::Releasing(..) => "releasing",
        }
    }

    /// Whether the diagram at the head of this file has that arrow.
    pub(super) fn may_follow(&self, earlier: &str) -> bool {
        matches!(
            (earlier, self),
            ("creating", Self::Creating(..) | Self::Waiting(..))
                | ("waiting", Self::Waiting(..) | Self::Held(..))
                | ("held", Self::Waiting(..) | Self::Lost(..))
                | (_, Self::Releasing(..))
        )
    }

    pub(super) fn caller(&self) -> Option<QueuedClaim> {
        match self {
            Self::Creating(caller, _) | Self::Waiting(caller, _) | Self::Held(caller, _) | Self::Lost(caller, _) => {
                Some(*caller)
            }
            Self::Releasing(..) => None,
        }
    }

    /// The caller, if it has not been granted yet.
    pub(super) fn waiter(&self) -> Option<QueuedClaim> {
        match self {
            Self::Creating(caller, _) | Self::Waiting(caller, _) => Some(*caller),
            Self::Held(..) | Self::Lost(..) | Self::Releasing(..) => None,
        }
    }

    pub(super) fn placement(&self) -> Option<&Placement> {
        match self {
            Self::Waiting(_, placement) | Self::Held(_, placement) => Some(placement),
            Self::Creating(..) | Self::Lost(..) | Self::Releasing(..) => None,
        }
    }

    pub(super) fn placement_mut(&mut self) -> Option<&mut Placement> {
        match self {
            Self::Waiting(_, placement) | Self::Held(_, placement) => Some(placement),
            Self::Creating(..) | Self::Lost(..) | Self::Releasing(..) => None,
        }
    }

    pub(super) fn is_watched(&self) -> bool {
        self.placement().is_some_and(|placement| matches!(placement.watch, OwnWatch::On(_)))
    }

    /// Whether only a listing can tell if the node exists.
    pub(super) fn is_in_doubt(&self) -> bool {
        matches!(self, Self::Creating(_, Creation::ReplyLost) | Self::Releasing(_, Deletion::AwaitingListing))
    }
}
