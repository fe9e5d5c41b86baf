//! What a listing of the directory means for a queue, and when a quiet directory is listed again.
//!
//! A session's replies come in order. So a listing speaks for every node of that session whose create was answered
//! before it, or was sent on an earlier connection.

use std::collections::HashMap;

use super::contenders::{ContenderEntry, Contenders};
use super::node::{CreateStrategy, NodeState, OwnNode};
use super::{Queue, QueueStep, operation};
use crate::error::LockError;
use crate::messages::{Fault, Reply, Request, Response, SessionId};
use crate::names::{Contender, LEASES, Layout, path};
use crate::protocol::context::Context;
use crate::protocol::session::Work;
use crate::protocol::{Loss, Note, Refusal};

/// Up to so many holders each read their own node. A listing may be far larger, but it serves any number of them.
const FEW_HOLDERS: usize = 8;

impl Queue {
    pub(super) fn on_listing_response(
        &mut self,
        id: SessionId,
        step: &QueueStep,
        response: Response,
        cx: &mut Context<'_>,
    ) {
        let (Some(view), Some(session)) = (self.views.get_mut(id), cx.sessions.get(id)) else { return };
        view.listings_in_flight -= 1;
        if response.is_err() && matches!(step, QueueStep::WatchDirectory) {
            view.forget_directory_watch(session);
        }
        match response {
            Ok(Reply::Children(children)) => {
                view.has_leases = children.iter().any(|name| *name == LEASES[1..]);
                cx.directories.set_has_leases(&self.dir, view.has_leases);
                self.on_listing(id, Contender::in_order(&children), children.len(), cx);
            }
            Err(Fault::NoNode) => self.on_listing(id, Vec::new(), 0, cx),
            Err(Fault::Refused(error)) => self.on_listing_refused(id, &error, cx),
            Err(Fault::TooManyChildren { error, own }) => {
                self.find_lost_creates(id, &Contender::in_order(&own), cx);
                self.on_listing_refused(id, &error, cx);
            }
            // The waiters that still need a listing ask for it again.
            _ => {}
        }
    }

    /// Takes the listing of the directory in which our nodes of the layout `ours` look for the other layout's.
    pub(super) fn on_other_layout_listing(
        &mut self,
        id: SessionId,
        ours: Layout,
        response: Response,
        cx: &mut Context<'_>,
    ) {
        let (Some(view), Some(session)) = (self.views.get_mut(id), cx.sessions.get(id)) else { return };
        let other = view.other_layout(ours);
        if other.on_listing(response, session) {
            for waiter in self.nodes.ungranted().to_vec() {
                if let Some(node) = self.nodes.get_mut(waiter).filter(|node| node.session == id)
                    && let NodeState::Waiting(caller, placement) = &mut node.state
                {
                    placement.is_clear_of_other_layout |= caller.terms.layout(&self.dir) == Some(ours);
                }
            }
        } else if let Some(node) = other.oldest_name()
            && cx.directories.take_warning(cx.now)
        {
            cx.effects.log(Note::OtherKindOfLock { dir: self.dir.clone(), node: node.clone() });
        }
    }

    /// `names` is the number of all the directory's children, contenders or not.
    pub(super) fn on_listing(
        &mut self,
        session: SessionId,
        listing: Vec<Contender>,
        names: usize,
        cx: &mut Context<'_>,
    ) {
        self.find_lost_creates(session, &listing, cx);
        self.warn_of_other_kinds(&listing, cx);
        let highest_number = listing.last().map(|last| last.sequence);
        let contenders = Contenders::new(self.identify(listing), highest_number);

        let mut missing = Vec::new();
        for id in self.nodes.ids_on(session) {
            let Some(placement) = self.nodes.get_mut(id).and_then(|node| node.state.placement_mut()) else { continue };
            if !contenders.contains(&placement.contender) {
                missing.push(id);
            } else if placement.first_granted.is_none() {
                placement.just_seen = true;
            }
        }
        self.views.open(session, cx.now).on_listing(contenders, names, cx.now);
        for id in missing {
            self.lose(id, Loss::NodeDeleted, cx);
        }
    }

    /// Tells our contenders from others', and leaves out those that we have released: they are in nobody's way.
    fn identify(&self, listing: Vec<Contender>) -> Vec<ContenderEntry> {
        let by_prefix: HashMap<&str, &OwnNode> = self.nodes.iter().map(|node| (&*node.prefix, node)).collect();
        let entry = |contender: Contender| {
            let node = by_prefix.get(contender.name.trim_end_matches(|c: char| c.is_ascii_digit()));
            let own = match node.map(|node| (node.id, &node.state)) {
                Some((_, NodeState::Releasing(..))) => return None,
                Some((id, NodeState::Waiting(..) | NodeState::Held(..))) => Some(id),
                // A node that another session is still creating, or that its holder has lost, has to be watched.
                Some((_, NodeState::Creating(..) | NodeState::Lost(..))) | None => None,
            };
            Some(ContenderEntry { contender, own })
        };
        listing.into_iter().filter_map(entry).collect()
    }

    fn warn_of_other_kinds(&self, listing: &[Contender], cx: &mut Context<'_>) {
        let first_waiter = self.nodes.ungranted().iter().find_map(|id| self.nodes.get(*id)?.state.placement());
        if let Some(own) = first_waiter
            && let Some(other) = listing.iter().find(|other| other.may_overlook(own.contender.marker))
            && cx.directories.take_warning(cx.now)
        {
            cx.effects.log(Note::OtherKindOfLock { dir: self.dir.clone(), node: other.name.clone() });
        }
    }

    /// Waiters cannot go on without a listing. Holders can, since their own watches tell them of a loss.
    fn on_listing_refused(&mut self, session: SessionId, error: &LockError, cx: &mut Context<'_>) {
        if let Some(view) = self.views.get_mut(session) {
            view.on_listing(Contenders::default(), 0, cx.now);
        }
        for id in self.nodes.ids_on(session) {
            let Some(state) = self.nodes.get(id).map(|node| &node.state) else { continue };
            let is_waiting = matches!(state, NodeState::Waiting(..));
            let is_in_doubt = state.is_in_doubt();
            // A node in doubt may be there unseen, and only the end of its session will remove it.
            if is_in_doubt && let Some(session) = cx.sessions.get(session) {
                session.retire();
                self.on_not_created(id, CreateStrategy::Rebuild, cx);
            }
            if is_waiting || is_in_doubt {
                self.refuse_node(id, Refusal::Failed(error.clone()), cx);
            }
        }
    }

    /// Looks again at a quiet directory, since a server drops a watch in silence if the client may no longer read the
    /// node. That is after half the session timeout if somebody waits, and otherwise after the whole session timeout.
    pub(super) fn run_audits(&mut self, cx: &mut Context<'_>) {
        let (holders, has_waiters) = (self.nodes.holders(), !self.nodes.ungranted().is_empty());
        if holders == 0 && !has_waiters {
            return;
        }
        for view in self.views.iter_mut() {
            let Some(session) = cx.sessions.get(view.session) else { continue };
            let Some(timing) = session.timing() else { continue };
            let due = match has_waiters {
                true => view.listed_at + timing.lease(),
                false => view.listed_at.max(view.holders_read_at) + timing.0,
            };
            if cx.now < due {
                self.due = self.due.min(due);
                continue;
            }
            // An audit begins only at the queue's turn, so none is left over when the callers have gone meanwhile.
            if view.must_list || !session.admits(Work::FollowUp, self.id, cx.now) {
                continue;
            }
            if has_waiters || holders > FEW_HOLDERS {
                view.audit(session);
                continue;
            }
            for node in self.nodes.iter().filter(|node| node.session == view.session) {
                if let NodeState::Held(_, placement) = &node.state {
                    let request = Request::Read(path::join(&self.dir, &placement.contender.name), None);
                    session.send(operation(self.id, request, QueueStep::Audit(node.id)), cx.now);
                }
            }
            view.holders_read_at = cx.now;
            self.due = self.due.min(cx.now + timing.0);
        }
    }
}
