//! A claim, which is one caller's request for the lock in one directory, and what can become of it.

use std::sync::Arc;

use super::session::Lease;
use crate::error::{ErrorKind, LockError};
use crate::messages::SessionId;
use crate::names::{self, Kind, LEASES, Layout};

/// Names a claim. Ids rise in the order in which claims are submitted.
pub(crate) type ClaimId = u64;

/// What a claim asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) kind: Kind,
    pub(crate) patience: Patience,
    /// Whether the claim may take over the node of the batched claim before it.
    pub(crate) batched: bool,
    /// Whether the claim is made within work that has begun, such as a running body. A shutdown then lets it through.
    pub(crate) has_begun_work: bool,
    /// Whether the caller is told when the claim has somebody in its way.
    pub(crate) reports_wait: bool,
    /// Whether the claim is for a semaphore's gate, which is no lock on the gate's own path.
    pub(crate) is_gate: bool,
    /// The function that makes the call. A default identity names it.
    pub(crate) function: Option<&'static str>,
}

impl Terms {
    /// The terms of a call that has no options and no timeout.
    #[cfg(test)]
    pub(crate) fn plain(kind: Kind) -> Self {
        let (batched, has_begun_work, reports_wait, is_gate, function) = Default::default();
        Self { kind, patience: Patience::Unlimited, batched, has_begun_work, reports_wait, is_gate, function }
    }

    /// Where this claim's node in `dir` lies, as seen from its lock's path. `None` if the node stands for no lock.
    pub(super) fn layout(self, dir: &str) -> Option<Layout> {
        match self.kind {
            _ if self.is_gate => None,
            Kind::Permit(_) => dir.ends_with(LEASES).then_some(Layout::Permits),
            _ => Some(Layout::Direct),
        }
    }

    /// The name of a new node for this claim, without the number that the server appends.
    pub(super) fn node_prefix(self) -> String {
        match (self.kind, self.patience) {
            _ if self.is_gate => names::gate_prefix(),
            (Kind::Write, Patience::Unlimited) => names::unlimited_writer_prefix(),
            (kind, _) => kind.node_prefix(),
        }
    }
}

/// How long a claim waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    /// The claim is refused as soon as somebody is known to be in the way.
    Try,
    /// The caller withdraws the claim at a deadline of its own.
    Limited,
    /// The claim is refused only after `connect_timeout` without a server.
    Unlimited,
}

/// How a caller's work under its claim has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Clean,
    /// The body was cut short or lost its lock, and may have requests in flight. No other caller may get its token.
    CutShort,
    /// The claim was made ahead, and its call has taken it back. That call has not given up.
    Withdrawn,
}

pub(crate) struct Grant {
    pub(crate) token: i64,
    /// The name of the granted node, and the session that has it.
    pub(crate) node: Arc<str>,
    pub(crate) session: SessionId,
    pub(crate) lease: Arc<Lease>,
    /// Whether somebody was in the way at first.
    pub(crate) contended: bool,
}

/// Why a claim has not been granted.
#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    /// Somebody is in the way.
    Busy(Holder),
    /// The connection is sound, and the server has not answered yet.
    Unanswered,
    Failed(LockError),
}

/// Who is in a claim's way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    Unknown,
    /// Another caller of this client, whose node shows this identity.
    ThisClient(String),
    /// The identity in another client's node. It is empty if the node does not tell.
    Other(String),
}

/// Why a granted claim no longer holds its lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    /// The node may well exist still, but that can no longer be proved.
    LeaseLapsed,
    SessionEnded,
    NodeDeleted,
    /// An ACL forbids reading the node.
    Unwatchable,
    /// zklock's own code has panicked.
    EngineFailed,
    /// The lock belongs to the process from which this one was forked.
    Forked,
}

/// The error of a call that gets no response from ZooKeeper.
pub(crate) fn unreachable(why: &str) -> LockError {
    let message = format!("ZooKeeper is unavailable ({why}); check the ensemble and the client's `connect`");
    LockError::new(ErrorKind::Unavailable, message)
}
