//! One directory's queue, as far as this client takes part in it.
//!
//! A caller first joins the [`backlog`]. When there is room, it gets a [`node`], which is created on the server with
//! the next sequence number. A listing of the directory then shows the [`contenders`] before it. If none is in its way
//! it is granted. Otherwise it watches its nearest predecessors, and looks again when they go. On its release the node
//! is deleted, however long that takes.
//!
//! Inputs only record facts. [`Queue::advance`] then takes every step that the facts allow.
//!
//! | File | Holds |
//! |---|---|
//! | [`callers`] | The callers' inputs: joining and leaving |
//! | [`refusals`] | Who is refused, and why the others still wait |
//! | [`responses`], [`listing`] | The server's inputs: responses and fired watches |
//! | [`sessions`] | The inputs that concern a whole session |
//! | [`waiters`] | The steps up to the grant |
//! | [`give_ups`] | Which waiter lets later callers go first, because it is about to give up |
//! | [`other_layout`] | Waiting for a semaphore on the path of another kind of lock, and the reverse |
//! | [`watch_and_delete`] | The steps after it: the holder's watch, and the delete |
//! | [`audits`] | Looking again at a directory that has been quiet for long |
//! | [`revocation`] | The steps of a holder that has been asked to let go |
//! | [`rollover`] | The steps at the end of the directory's sequence counter |

mod audits;
mod backlog;
mod by_kind;
mod callers;
mod contenders;
mod give_ups;
mod identities;
mod listing;
mod node;
mod nodes;
mod other_layout;
mod refusals;
mod responses;
mod revocation;
mod rollover;
mod sessions;
mod view;
mod waiters;
mod watch_and_delete;

use std::sync::Arc;

use self::backlog::Backlog;
use self::by_kind::ClaimsByKind;
pub(crate) use self::callers::MAX_WAITING_NODES;
use self::give_ups::GiveUps;
use self::identities::Identities;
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
        Self {
            id,
            nodes: Nodes::new(dir.clone()),
            dir,
            backlog: Backlog::default(),
            identities: Identities::default(),
            give_ups: GiveUps::default(),
            views: DirectoryViews::default(),
            rollover: None,
            to_notify: ClaimsByKind::default(),
            newest_claim: 0,
            contended: 0,
            due: Moment::NEVER,
        }
    }

    pub(super) fn dir(&self) -> &str {
        &self.dir
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.backlog.is_empty()
    }

    pub(super) fn has_pending_release(&self) -> bool {
        self.nodes.releasing() > 0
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
}

/// An operation whose response comes back to this queue.
fn operation(queue: QueueId, request: Request, step: QueueStep) -> Operation<Purpose> {
    Operation { queue: Some(queue), ..Operation::new(request, Purpose::Queue(queue, step)) }
}
