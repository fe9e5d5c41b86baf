//! The steps of the nodes that have not been granted: following the predecessors, and the grant.
//!
//! These nodes are few, and they take their steps from the oldest to the newest.

use std::time::Duration;

use super::node::{Creation, NodeState, OwnWatch, Placement};
use super::other_layout::Clearance;
use super::view::DirectoryView;
use super::{Queue, QueueStep, QueuedClaim, SendOutcome};
use crate::messages::{Fault, Reply, Response, SessionId};
use crate::names::{Contender, Kind, Layout, identity_in};
use crate::protocol::context::Context;
use crate::protocol::{Effect, Grant, Holder, NodeId, Patience, Refusal};
use crate::time::Moment;

/// With so many abandoned nodes still to delete, a queue creates no more. Callers that time out one after another
/// would otherwise each leave one.
const MAX_ABANDONED_NODES: usize = 32;
/// A waiter that is going to list again before its turn puts its own watch off for so many times `watch_delay`.
const WATCH_DELAYS_FAR_BACK: u32 = 5;

/// What the earlier waiters of a queue mean for the next one.
struct EarlierWaiters {
    /// Whether a create that is sent now gets a number after all of theirs.
    are_created: bool,
    /// Whether a node of ours keeps the directory in place. Until then a create may fail for want of it, and be
    /// overtaken by the next, so creates go one at a time.
    have_directory: bool,
    exist: bool,
    /// The first earlier waiter that waits for another client's node.
    first_watcher: Option<Contender>,
}

impl EarlierWaiters {
    /// Whether an earlier waiter watches other clients' nodes for this one, which has to wait for that waiter anyway.
    fn watch_for(&self, caller: QueuedClaim, own: &Contender) -> bool {
        let kind = caller.terms.kind;
        let is_ahead =
            |first_watcher: &Contender| first_watcher.sequence < own.sequence && kind.minds(first_watcher.marker);
        caller.terms.patience != Patience::Try
            && !matches!(kind, Kind::Permit(_))
            && self.first_watcher.as_ref().is_some_and(is_ahead)
    }
}

/// What a waiting node does next.
enum WaiterAction {
    /// The node may well be granted by the listing that is coming, and then needs no watch on itself for now.
    AwaitListing,
    Wait,
    Grant,
    Refuse(Refusal),
}

impl Queue {
    /// Advances each waiter. Gives whether a node has left the waiters so that a caller from the backlog can get one.
    pub(super) fn advance_waiters(&mut self, cx: &mut Context<'_>) -> bool {
        let ungranted = self.nodes.ungranted().to_vec();
        let is_placed = |id: &NodeId| self.nodes.get(*id).is_some_and(|node| node.state.placement().is_some());
        let mut earlier = EarlierWaiters {
            are_created: self.rollover.is_none() && self.nodes.abandoned() < MAX_ABANDONED_NODES,
            have_directory: self.nodes.holders() > 0 || ungranted.iter().any(is_placed),
            exist: false,
            first_watcher: None,
        };
        for &id in &ungranted {
            self.advance_waiter(id, &mut earlier, cx);
            let Some(node) = self.nodes.get(id) else { continue };
            match node.state {
                NodeState::Creating(_, Creation::Sent(_)) => earlier.are_created &= earlier.have_directory,
                NodeState::Creating(..) => earlier.are_created = false,
                _ => {}
            }
            earlier.exist |= node.state.waiter().is_some();
        }
        self.nodes.ungranted().len() < ungranted.len() && !self.backlog.is_empty()
    }

    fn advance_waiter(&mut self, id: NodeId, earlier: &mut EarlierWaiters, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get(id) else { return };
        let Some(caller) = node.state.waiter() else { return };
        let session = node.session;
        if cx.sessions.ready(session).is_none() {
            if let Some(refusal) = self.outage_refusal(caller, session, cx) {
                self.refuse_node(id, refusal, cx);
            }
            return;
        }
        match node.state {
            NodeState::Creating(_, Creation::Unsent(strategy)) if earlier.are_created => {
                // Behind an exclusive waiter of our own there is time, and one later listing serves several nodes.
                let lists = !earlier.exist || caller.terms.kind.is_shared() || caller.terms.patience == Patience::Try;
                self.create(id, strategy, lists, cx);
            }
            NodeState::Waiting(..) => {
                match self.check_waiter(id, session, earlier, cx) {
                    WaiterAction::AwaitListing => return,
                    WaiterAction::Wait => {}
                    WaiterAction::Grant if self.give_ups.must_step_back(caller, cx.now) => {
                        self.step_back(id, caller, cx)
                    }
                    WaiterAction::Grant => self.grant(id, cx),
                    WaiterAction::Refuse(refusal) => self.refuse_node(id, refusal, cx),
                }
                if let Some(NodeState::Waiting(_, placement)) = self.nodes.get_mut(id).map(|node| &mut node.state) {
                    placement.just_seen = false;
                    if let SendOutcome::NotBefore(moment) = self.watch_own(id, cx) {
                        self.due = self.due.min(moment);
                    }
                }
            }
            _ => {}
        }
    }

    /// Looks at what is in a waiting node's way, and tells its view what it needs to learn more.
    fn check_waiter(
        &mut self,
        id: NodeId,
        session: SessionId,
        earlier: &mut EarlierWaiters,
        cx: &Context<'_>,
    ) -> WaiterAction {
        let is_behind_ours = earlier.exist || self.nodes.holders() > 0;
        let Some(NodeState::Waiting(caller, placement)) = self.nodes.get_mut(id).map(|node| &mut node.state) else {
            return WaiterAction::Wait;
        };
        let view = self.views.open(session, cx.now);
        let relies_on_earlier = earlier.watch_for(*caller, &placement.contender);
        let Some(obstacles) = view.contenders.obstacles(id, &placement.contender, caller.terms.kind) else {
            view.needs.listing |= !relies_on_earlier;
            placement.just_seen = false;
            let may_be_free = !relies_on_earlier && (caller.terms.kind.is_shared() || !is_behind_ours);
            return if may_be_free { WaiterAction::AwaitListing } else { WaiterAction::Wait };
        };
        if relies_on_earlier {
            placement.blocked = true;
            return WaiterAction::Wait;
        }
        let are_outdated = obstacles.are_outdated(|contender| view.is_watching(contender));
        placement.blocked = are_outdated || !obstacles.admit();
        let lists_again = obstacles.outnumber_watches() || (are_outdated && placement.watch != OwnWatch::Off);
        defer_own_watch(placement, lists_again, view.listed_at, cx.settings.watch_delay);
        if !placement.blocked {
            return pass_other_layout(*caller, placement, view, &self.dir, cx);
        }
        if earlier.first_watcher.is_none() && (are_outdated || obstacles.foreign().next().is_some()) {
            earlier.first_watcher = Some(placement.contender.clone());
        }
        if are_outdated {
            view.needs.listing = true;
            view.needs.keeps_watches = true;
            return WaiterAction::Wait;
        }
        let (caller, predecessors) = (*caller, obstacles.to_watch());
        let first = obstacles.iter().next().map(|first| (first.contender.clone(), first.own));
        if caller.terms.patience == Patience::Try {
            return match first.and_then(|(first, own)| self.find_out_who(session, first, own, cx)) {
                Some(holder) => WaiterAction::Refuse(Refusal::Busy(holder)),
                None => WaiterAction::Wait,
            };
        }
        if let Err(error) = view.watch(caller.terms.kind, predecessors) {
            return WaiterAction::Refuse(Refusal::Failed(error));
        }
        // Only the first of our waiters asks who holds, and only once. It is for the message of a timeout.
        let asks = caller.terms.patience == Patience::Limited && !earlier.exist && !placement.asked_for_holder;
        placement.asked_for_holder |= asks;
        if asks && let Some((first, None)) = first {
            view.needs.identities.push(first);
        }
        WaiterAction::Wait
    }

    /// Nobody is in the way. Grants the lock, if the node is known to exist and the lease allows it.
    fn grant(&mut self, id: NodeId, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get_mut(id) else { return };
        let is_watched = node.state.is_watched();
        let (NodeState::Waiting(caller, placement), Some(session)) = (&mut node.state, cx.sessions.get(node.session))
        else {
            return;
        };
        // The silence of its watch says that the node is still there. Without a watch, it must have been seen so lately
        // that a deletion is noticed as soon as a holder's would be.
        let exists =
            is_watched || placement.just_seen || matches!(placement.watch, OwnWatch::Deferred(until) if cx.now < until);
        let (true, Some(token), Some(lease)) = (exists, placement.token, session.lease_for_grant(cx.now)) else {
            return;
        };
        if placement.revocation.is_some() {
            cx.effects.push(Effect::Revoked(caller.id));
        }
        self.to_notify.remove(caller.id);
        let grant = Grant {
            token,
            node: placement.contender.name.clone(),
            session: node.session,
            lease: lease.clone(),
            contended: caller.id <= self.contended,
        };
        cx.effects.push(Effect::Granted(caller.id, grant));
        placement.just_seen = false;
        placement.first_granted.get_or_insert(cx.now);
        // A body that is shorter than the delay saves the request.
        if placement.watch == OwnWatch::Off {
            placement.watch = OwnWatch::Deferred(cx.now + cx.settings.watch_delay);
        }
        self.nodes.transition(id, cx, |state| match state {
            NodeState::Waiting(caller, placement) => NodeState::Held(caller, placement),
            other => other,
        });
    }

    pub(super) fn on_predecessor_response(
        &mut self,
        id: SessionId,
        step: QueueStep,
        response: Response,
        cx: &mut Context<'_>,
    ) {
        let (Some(view), Some(session)) = (self.views.get_mut(id), cx.sessions.get(id)) else { return };
        let (QueueStep::WatchPredecessor(contender) | QueueStep::ReadHolder(contender)) = &step else { return };
        match response {
            Ok(Reply::Node(node)) => view.on_identity(contender, &node.data),
            Err(Fault::Refused(_)) if matches!(step, QueueStep::ReadHolder(_)) => view.on_identity(contender, &[]),
            failure => {
                view.forget_requests(contender, session);
                match failure {
                    Err(Fault::NoNode) => view.contenders.remove_foreign(contender),
                    Err(Fault::Refused(error)) => view.unwatchable = Some((contender.clone(), error)),
                    _ => {}
                }
            }
        }
    }
}

/// Saves the request that watches a waiter's own node, where a second listing shows that node shortly before its turn.
/// That is one request in seven when four or more processes hand a lock over quickly.
///
/// A node that is next in line is watched `watch_delay` after the last listing, as a holder's is. A waiter that has
/// only one listing, since few are ahead of it, sets its watch at once.
fn defer_own_watch(placement: &mut Placement, lists_again: bool, listed_at: Moment, watch_delay: Duration) {
    placement.watch = match placement.watch {
        OwnWatch::Off | OwnWatch::Deferred(_) if lists_again => {
            OwnWatch::Deferred(listed_at + watch_delay * WATCH_DELAYS_FAR_BACK)
        }
        OwnWatch::Deferred(_) => OwnWatch::Deferred(listed_at + watch_delay),
        unchanged => unchanged,
    };
}

/// Decides for a node that has nobody in its way in its own directory, `dir`.
fn pass_other_layout(
    caller: QueuedClaim,
    placement: &mut Placement,
    view: &mut DirectoryView,
    dir: &str,
    cx: &Context<'_>,
) -> WaiterAction {
    let layout = caller.terms.layout(dir).filter(|layout| *layout == Layout::Permits || view.has_leases);
    let clearance = match layout {
        Some(layout) if !placement.is_clear_of_other_layout => view.other_layout(layout).clearance(placement.token),
        _ => Clearance::Clear,
    };
    placement.is_clear_of_other_layout = matches!(clearance, Clearance::Clear);
    placement.blocked = matches!(clearance, Clearance::Behind(_));
    match clearance {
        Clearance::Clear => WaiterAction::Grant,
        Clearance::Listing => {
            // That listing may be slow, and the node counts as seen only for as long as a holder goes without a watch.
            if std::mem::take(&mut placement.just_seen) && placement.watch == OwnWatch::Off {
                placement.watch = OwnWatch::Deferred(cx.now + cx.settings.watch_delay);
            }
            WaiterAction::AwaitListing
        }
        Clearance::Behind(data) if caller.terms.patience == Patience::Try => {
            WaiterAction::Refuse(Refusal::Busy(Holder::Other(identity_in(data))))
        }
        Clearance::Behind(_) | Clearance::Unknown => WaiterAction::Wait,
        Clearance::Unreadable(error) => WaiterAction::Refuse(Refusal::Failed(error.clone())),
    }
}
