//! Which waiting callers are refused, and what a caller is told about why it is still waiting.

use super::node::NodeState;
use super::view::DirectoryView;
use super::{Queue, QueuedClaim};
use crate::messages::SessionId;
use crate::names::{Contender, Kind};
use crate::protocol::context::Context;
use crate::protocol::{ClaimId, Effect, Holder, NodeId, Patience, Refusal, unreachable};

impl Queue {
    /// Refuses the waiting callers that `is_chosen` picks, given the session on which each depends.
    pub(in crate::protocol) fn refuse(
        &mut self,
        is_chosen: impl Fn(QueuedClaim, Option<SessionId>) -> bool,
        refusal: &Refusal,
        cx: &mut Context<'_>,
    ) {
        let session = self.session_of_backlog();
        for caller in self.backlog.iter().filter(|caller| is_chosen(*caller, session)).collect::<Vec<_>>() {
            self.backlog.remove(caller.id);
            cx.effects.push(Effect::Refused(caller.id, refusal.clone()));
        }
        for id in self.nodes.ungranted().to_vec() {
            let Some(node) = self.nodes.get(id) else { continue };
            if node.state.waiter().is_some_and(|caller| is_chosen(caller, Some(node.session))) {
                self.refuse_node(id, refusal.clone(), cx);
            }
        }
    }

    /// The session of the node behind which the backlog waits.
    fn session_of_backlog(&self) -> Option<SessionId> {
        if self.backlog.is_empty() { None } else { self.nodes.last_in_use().map(|node| node.session) }
    }

    /// Notes who has somebody in its way, tells those who have asked, and refuses those who only try.
    pub(super) fn report_contention(&mut self, cx: &mut Context<'_>) {
        // A rollover lasts until the directory is empty, so no call may keep its later claims during one.
        for claim in self.to_notify.of_kinds(|kind| self.rollover.is_some() || self.is_busy_for(kind)) {
            self.to_notify.remove(claim);
            cx.effects.push(Effect::MustWait(claim));
        }
        if !self.is_busy_for(Kind::Mutex) {
            return;
        }
        self.contended = self.newest_claim;
        for claim in self.backlog.tries.of_kinds(|kind| self.is_busy_for(kind)) {
            // A connection that works now has shown the lock to be busy, however often it broke before.
            let is_connected = self.session_of_backlog().is_some_and(|session| cx.sessions.ready(session).is_some());
            let refusal = if is_connected { self.busy(cx) } else { self.explain(claim, cx) };
            self.backlog.remove(claim);
            cx.effects.push(Effect::Refused(claim, refusal));
        }
        // While the counter is being reset, callers with a node are not sent anywhere either.
        if self.rollover.as_ref().is_some_and(|rollover| rollover.is_occupied()) {
            for id in self.nodes.ungranted().to_vec() {
                let waiter = self.nodes.get(id).and_then(|node| node.state.waiter());
                if waiter.is_some_and(|waiter| waiter.terms.patience == Patience::Try) {
                    self.refuse_node(id, Refusal::Busy(Holder::Unknown), cx);
                }
            }
        }
    }

    /// Whether a newcomer of this kind is known to have somebody in its way.
    fn is_busy_for(&self, kind: Kind) -> bool {
        let is_blocked =
            |id: &NodeId| self.nodes.get(*id).and_then(|node| node.state.placement()).is_some_and(|at| at.blocked);
        self.nodes.holders_against(kind) >= kind.limit()
            || self.rollover.as_ref().is_some_and(|rollover| rollover.is_occupied())
            || self.nodes.ungranted().iter().any(is_blocked)
    }

    /// Refuses the backlog's callers that have no deadline and have been without a server for `connect_timeout`.
    pub(super) fn refuse_overdue_backlog(&mut self, cx: &mut Context<'_>) {
        while let Some(caller) = self.backlog.first_unlimited() {
            let any_down =
                || cx.sessions.iter().find(|(_, session)| session.connection.outage().is_some()).map(|(id, _)| id);
            let Some(session) = self.session_of_backlog().or_else(any_down) else { return };
            let Some(refusal) = self.outage_refusal(caller, session, cx) else { return };
            self.backlog.remove(caller.id);
            cx.effects.push(Effect::Refused(caller.id, refusal));
        }
    }

    /// The refusal of a caller without a deadline, once its session's outage has lasted too long for it.
    pub(super) fn outage_refusal(
        &mut self,
        caller: QueuedClaim,
        session: SessionId,
        cx: &mut Context<'_>,
    ) -> Option<Refusal> {
        let session = cx.sessions.get(session).filter(|_| caller.terms.patience == Patience::Unlimited)?;
        let due = session.connection.outage()?.max(caller.since) + cx.settings.tuning.connect_timeout;
        if cx.now < due {
            self.due = self.due.min(due);
            return None;
        }
        Some(Refusal::Failed(unreachable(session.connection.trouble(cx.now).unwrap_or_default())))
    }

    /// The number of a caller's node. One in the backlog will come after every node that there is now.
    pub(in crate::protocol) fn place_of(&self, claim: ClaimId) -> Option<i64> {
        match self.nodes.of_claim(claim) {
            Some(node) => Some(node.state.placement()?.contender.sequence),
            None => self.backlog.get(claim).map(|_| i64::MAX),
        }
    }

    /// Why this caller has not been granted the lock so far.
    pub(in crate::protocol) fn explain(&self, claim: ClaimId, cx: &mut Context<'_>) -> Refusal {
        let node = self.nodes.of_claim(claim);
        let session = node.map(|node| node.session).or_else(|| self.session_of_backlog());
        if let Some(trouble) = session.and_then(|id| cx.sessions.get(id)?.connection.trouble(cx.now)) {
            return Refusal::Failed(unreachable(trouble));
        }
        let caller = node.and_then(|node| node.state.caller()).or_else(|| self.backlog.get(claim));
        // Holders of a shared lock make its queue contended, but only one that is in its way may fail a try.
        if caller.is_some_and(|caller| caller.terms.patience == Patience::Try && !self.is_busy_for(caller.terms.kind)) {
            return Refusal::Unanswered;
        }
        let would_wait =
            |caller: QueuedClaim| self.views.iter().any(|view| view.contenders.would_block(caller.terms.kind));
        let is_listed = node.is_some_and(|node| node.state.placement().is_some());
        if claim > self.contended && (is_listed || !caller.is_some_and(would_wait)) {
            return Refusal::Unanswered;
        }
        self.busy(cx)
    }

    /// Who owns a node that is in a waiter's way. If that is not known yet, the node is read.
    pub(super) fn find_out_who(
        &mut self,
        session: SessionId,
        obstacle: Contender,
        own: Option<NodeId>,
        cx: &Context<'_>,
    ) -> Option<Holder> {
        if let Some(own) = own {
            return Some(Holder::ThisClient(self.identities.shown_by(self.nodes.get(own), cx.settings)));
        }
        let view = self.views.get_mut(session)?;
        let holder = view.holder(&obstacle);
        view.needs.identities.push(obstacle);
        holder
    }

    /// The refusal that names who is in the way, as far as that is known.
    fn busy(&self, cx: &Context<'_>) -> Refusal {
        if self.nodes.holders() > 0 {
            let held = self.nodes.iter().find(|node| matches!(node.state, NodeState::Held(..)));
            return Refusal::Busy(Holder::ThisClient(self.identities.shown_by(held, cx.settings)));
        }
        let first_ahead = |view: &DirectoryView| {
            let first = view.contenders.first().filter(|first| first.own.is_none())?;
            view.holder(&first.contender)
        };
        let first = self.views.iter().find_map(|view| view.holder_in_other_layout().or_else(|| first_ahead(view)));
        Refusal::Busy(first.unwrap_or(Holder::Unknown))
    }
}
