//! One directory's queue, as far as this client takes part in it.
//!
//! A caller first joins the [`backlog`]. When few enough wait before it, it gets a [`node`], which is created on the server with
//! the next sequence number. A listing of the directory then shows the [`contenders`] before it. If none is in its way
//! it is granted. Otherwise it watches its nearest predecessors, and looks again when they go. On its release the node
//! is deleted, however long that takes.
//!
//! Inputs only record facts. [`Queue::advance`] then takes every step that the facts allow.
//!
//! | File | Topic |
//! |---|---|
//! | [`callers`] | Callers join, get a node and leave |
//! | [`creating`] | A node is created |
//! | [`listing`] | The directory is listed |
//! | [`waiting`] | A node follows its predecessors, and is granted |
//! | [`holding`] | A node is watched, and may be revoked or lost |
//! | [`releasing`] | A node is deleted |
//! | [`refusals`] | Who is refused, and what the others are told about their wait |
//! | [`give_ups`] | A waiter that is about to give up lets later callers go first |
//! | [`other_layout`] | A semaphore and another kind of lock on one path wait for each other |
//! | [`rollover`] | The directory's sequence counter has reached its end |
//! | [`events`] | The server's inputs, for one request and for a whole session |

mod backlog;
mod callers;
mod contenders;
mod creating;
mod events;
mod give_ups;
mod holding;
mod listing;
mod node;
mod nodes;
mod other_layout;
mod refusals;
mod releasing;
mod rollover;
mod view;
mod waiting;

use std::sync::Arc;

use self::backlog::{Backlog, ClaimsByKind};
use self::callers::Identities;
pub(crate) use self::callers::MAX_WAITING_NODES;
use self::give_ups::GiveUps;
use self::node::NodeState;
use self::nodes::Nodes;
use self::rollover::Rollover;
use self::view::DirectoryViews;
use super::context::{Context, Purpose, QueueStep};
use super::session::Operation;
use super::{ClaimId, QueueId, Terms};
use crate::messages::Request;
use crate::time::Moment;

/// With so many listings in flight, a create goes without one. A burst of creates then shares a few listings.
const MAX_LISTINGS_IN_FLIGHT: usize = 2;

/// A claim, as its queue knows it.
#[derive(Clone, Copy, Debug)]
pub(super) struct QueuedClaim {
    pub(super) id: ClaimId,
    pub(super) terms: Terms,
    pub(super) since: Moment,
    /// Its place in the backlog. That is its id, unless it has [stepped back](give_ups) behind later claims.
    place: ClaimId,
}

impl QueuedClaim {
    pub(super) fn new(id: ClaimId, terms: Terms, since: Moment) -> Self {
        Self { id, terms, since, place: id }
    }

    fn has_stepped_back(self) -> bool {
        self.place != self.id
    }
}

/// What has come of an attempt to send a node's watch or delete.
enum SendOutcome {
    /// The node has nothing more to send until its next input.
    Done,
    NotBefore(Moment),
    /// The window is full, and the queue has been parked.
    Parked,
}

#[derive(Default)]
pub(super) struct Queue {
    id: QueueId,
    dir: Arc<str>,
    backlog: Backlog,
    nodes: Nodes,
    identities: Identities,
    give_ups: GiveUps,
    views: DirectoryViews,
    rollover: Option<Rollover>,
    /// The waiting claims that are still to be told if somebody is in their way.
    to_notify: ClaimsByKind,
    newest_claim: ClaimId,
    /// The claims up to this one have had somebody in their way.
    contended: ClaimId,
    /// When the queue has to advance again even if nothing happens. Each step that waits for a moment lowers it.
    due: Moment,
}

impl Queue {
    pub(super) fn new(id: QueueId, dir: Arc<str>) -> Self {
        Self { id, nodes: Nodes::new(dir.clone()), dir, due: Moment::NEVER, ..Self::default() }
    }

    pub(super) fn dir(&self) -> &str {
        &self.dir
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.backlog.is_empty()
    }

    pub(super) fn has_pending_release(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.state, NodeState::Releasing(..)))
    }

    /// Takes every step that has become possible. Gives the moment at which there will be more to do.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) -> Moment {
        self.due = Moment::NEVER;
        // Deletes go first, so that they are ahead of this queue's next creates on the wire.
        self.send_watches_and_deletes(cx);
        self.refuse_overdue_backlog(cx);
        loop {
            self.assign_nodes(cx);
            if !self.advance_waiters(cx) {
                break;
            }
        }
        self.report_contention(cx);
        self.send_watches_and_deletes(cx);
        self.due = self.due.min(self.nodes.next_deferred_at());
        self.run_audits(cx);
        for view in self.views.iter_mut() {
            if let Some(session) = cx.sessions.ready(view.session) {
                view.send_needed_requests(self.id, &self.dir, session, cx.now);
            }
        }
        self.advance_rollover(cx);
        debug_assert!(self.nodes.is_consistent(), "the index of {} does not match its nodes", self.dir);
        debug_assert!(self.due > cx.now, "{} would advance again and again", self.dir);
        self.due
    }

    /// Takes the steps of the nodes that no longer wait.
    fn send_watches_and_deletes(&mut self, cx: &mut Context<'_>) {
        self.nodes.resume_deferred(cx.now);
        let mut last = 0;
        while let Some(id) = self.nodes.pending_after(last) {
            last = id;
            let progress = match self.nodes.get(id).map(|node| &node.state) {
                Some(NodeState::Held(..)) => match self.watch_own(id, cx) {
                    SendOutcome::Done => self.follow_revocation(id, cx),
                    unfinished => unfinished,
                },
                Some(NodeState::Releasing(..)) => self.delete(id, cx),
                _ => SendOutcome::Done,
            };
            match progress {
                SendOutcome::Done => self.nodes.remove_pending(id),
                SendOutcome::NotBefore(moment) => self.nodes.defer(id, moment),
                SendOutcome::Parked => return,
            }
        }
    }
}

/// An operation whose response comes back to this queue.
fn operation(queue: QueueId, request: Request, step: QueueStep) -> Operation {
    Operation { queue: Some(queue), ..Operation::new(request, Purpose::Queue(queue, step)) }
}
