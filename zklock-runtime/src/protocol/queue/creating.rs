//! Creating a node: the requests, their responses, and the search for a node whose response was lost.

use std::sync::Arc;

use super::node::{CreateStrategy, Creation, Deletion, NodeState, OwnNode, Placement, RefusedDirectory};
use super::rollover::Rollover;
use super::{Queue, QueueStep, operation};
use crate::error::{ErrorKind, LockError};
use crate::messages::{Fault, NewNode, Reply, Request, Response, SessionId};
use crate::names::{Contender, Layout, is_usable, path};
use crate::protocol::context::Context;
use crate::protocol::session::{Grouping, Operation, Work};
use crate::protocol::{NodeId, Refusal};

impl Queue {
    /// Sends directories, node and listing together: one round trip, for a known key or a new one.
    pub(super) fn create(&mut self, id: NodeId, strategy: CreateStrategy, lists: bool, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get_mut(id) else { return };
        let (NodeState::Creating(caller, creation), Some(session)) = (&mut node.state, cx.sessions.ready(node.session))
        else {
            return;
        };
        if !session.admits(Work::Create, self.id, cx.now) {
            return;
        }
        *creation = Creation::Sent(None);
        let view = self.views.open(node.session, cx.now);
        let new_node = NewNode {
            prefix: path::join(&self.dir, &node.prefix),
            identity: self.identities.get(*caller, cx.settings),
        };
        match caller.terms.layout(&self.dir) {
            Some(Layout::Direct) if !(lists && cx.directories.has_leases(&self.dir)) => {}
            Some(layout) => view.other_layout(layout).follows_creates = true,
            None => {}
        }
        let (missing, grouping) = match strategy {
            CreateStrategy::Optimistic => {
                (cx.directories.make_missing(&self.dir), cx.directories.forecast.grouping(&self.dir, cx.now))
            }
            CreateStrategy::Alone => (cx.directories.make_missing(&self.dir), Grouping::Alone),
            CreateStrategy::Rebuild => (cx.directories.make_all(&self.dir), Grouping::Alone),
        };
        // A stream of new keys needs one operation each instead of three, at a second round trip for a wrong guess.
        let is_likely_new =
            missing.len() == 1 && grouping == Grouping::Combinable && cx.directories.forecast.expects_new_key();
        if is_likely_new {
            let request = Request::CreateFirst { dir: self.dir.clone(), node: new_node };
            session.send(operation(self.id, request, QueueStep::CreateFirst(id)), cx.now);
            return;
        }
        for (dir, request) in missing {
            session.send(operation(self.id, request, QueueStep::MakeDir(id, dir)), cx.now);
        }
        session.send(
            Operation { grouping, ..operation(self.id, Request::Create(new_node), QueueStep::Create(id)) },
            cx.now,
        );
        // The node's number may make the listing needless. That is worth a possible second round trip if the listing
        // would be long, and in-process, where a round trip is free.
        let awaits_number = session.timing().is_none() || view.contenders.are_many_and_ours();
        view.needs.listing_after_creates |= lists && !awaits_number;
    }

    pub(super) fn on_directory_response(
        &mut self,
        id: NodeId,
        dir: Arc<str>,
        response: Response,
        cx: &mut Context<'_>,
    ) {
        match &response {
            Ok(_) if dir == self.dir => cx.directories.forecast.on_new_key(),
            Err(Fault::Exists) if dir == self.dir => cx.directories.forecast.on_existing_key(),
            _ => {}
        }
        cx.directories.on_make_response(&dir, &response);
        let refused_dir = match response {
            // A server that lacks the operation may hang up next, so this is the last chance to say why.
            Err(Fault::Refused(error)) if error.kind() == ErrorKind::Config => {
                self.refuse_node(id, Refusal::Failed(error), cx);
                return;
            }
            // The server checks the ACL first, so an existing directory may be refused too. A refusal counts only if
            // the levels below it turn out to be missing.
            Err(Fault::Refused(error)) => Some(RefusedDirectory { dir, error }),
            Err(Fault::NoNode) => return,
            Ok(_) | Err(_) => None,
        };
        if let Some(NodeState::Creating(_, Creation::Sent(last))) = self.nodes.get_mut(id).map(|node| &mut node.state) {
            *last = refused_dir;
        }
    }

    pub(super) fn on_create_response(&mut self, id: NodeId, response: Response, cx: &mut Context<'_>) {
        let refused_dir = match self.nodes.get_mut(id).map(|node| &mut node.state) {
            Some(NodeState::Creating(_, Creation::Sent(refused_dir))) => refused_dir.take(),
            _ => None,
        };
        match (response, refused_dir) {
            (Ok(Reply::Created { sequence, zxid }), _) => drop(self.on_created(id, sequence, zxid, cx)),
            (Err(Fault::Throttled | Fault::RolledBack), _) => self.create_again(id, CreateStrategy::Alone, cx),
            (Err(Fault::Refused(error)), _) => self.on_create_refused(id, &self.dir.clone(), error, cx),
            (_, Some(RefusedDirectory { dir, error })) => {
                self.on_create_refused(id, path::parent(&dir).unwrap_or(&dir), error, cx)
            }
            (_, None) => self.create_again(id, CreateStrategy::Rebuild, cx),
        }
    }

    pub(super) fn on_first_create_response(
        &mut self,
        session: SessionId,
        id: NodeId,
        response: Response,
        cx: &mut Context<'_>,
    ) {
        match response {
            Ok(Reply::Created { sequence, zxid }) => {
                cx.directories.forecast.on_new_key();
                cx.directories.on_made(&self.dir);
                // The directory is as old as the node, so this is all that a listing would show.
                if let Some(contender) = self.on_created(id, sequence, zxid, cx) {
                    self.on_listing(session, vec![contender], 1, cx);
                }
            }
            Err(Fault::Throttled | Fault::RolledBack) => {
                cx.directories.on_not_made(&self.dir);
                self.create_again(id, CreateStrategy::Alone, cx);
            }
            Err(Fault::Exists) => {
                cx.directories.forecast.on_existing_key();
                self.create_again(id, CreateStrategy::Alone, cx);
            }
            // A refusal does not count, since the directory may have been refused only because it exists.
            _ => {
                cx.directories.forecast.on_existing_key();
                self.create_again(id, CreateStrategy::Rebuild, cx);
            }
        }
    }

    /// `within` is the directory in which the server allows no new child.
    fn on_create_refused(&mut self, id: NodeId, within: &str, error: LockError, cx: &mut Context<'_>) {
        cx.directories.forecast.on_refused(within, cx.now);
        self.on_not_created(id, CreateStrategy::Rebuild, cx);
        self.refuse_node(id, Refusal::Failed(error), cx);
    }

    /// The create has to be sent again. Later callers' creates may be in flight and would overtake it, so they start
    /// again too.
    fn create_again(&mut self, id: NodeId, strategy: CreateStrategy, cx: &mut Context<'_>) {
        self.on_not_created(id, strategy, cx);
        if self.nodes.get(id).is_none() {
            return;
        }
        let later: Vec<_> = self.nodes.ungranted().iter().copied().filter(|other| *other > id).collect();
        let is_unsent = |other: &NodeId| {
            matches!(self.nodes.get(*other).map(|node| &node.state), Some(NodeState::Creating(_, Creation::Unsent(_))))
        };
        if !later.iter().all(is_unsent) {
            for other in later {
                self.requeue(other, cx);
            }
        }
    }

    /// The node is certainly not on the server.
    pub(super) fn on_not_created(&mut self, id: NodeId, strategy: CreateStrategy, cx: &mut Context<'_>) {
        match self.nodes.get_mut(id).map(|node| &mut node.state) {
            Some(NodeState::Creating(_, creation)) => *creation = Creation::Unsent(strategy),
            Some(NodeState::Releasing(..)) => self.nodes.forget(id, cx),
            _ => {}
        }
    }

    fn on_created(&mut self, id: NodeId, sequence: i64, token: Option<i64>, cx: &mut Context<'_>) -> Option<Contender> {
        let node = self.nodes.get(id)?;
        let (session, contender) = (node.session, Contender::parse(&format!("{}{sequence:010}", node.prefix))?);
        self.place(id, contender.clone(), token, cx);

        let is_watched = |id| self.nodes.get(id).is_some_and(|node| node.session == session && node.state.is_watched());
        // The node has no placement if its caller has left meanwhile.
        if let Some(view) = self.views.get_mut(session)
            && view.contenders.is_next(&contender, is_watched)
            && let Some(placement) = self.nodes.get_mut(id).and_then(|node| node.state.placement_mut())
        {
            view.contenders.push_own(contender.clone(), id);
            placement.just_seen = true;
        }
        Some(contender)
    }

    /// The node is on the server, under this name.
    fn place(&mut self, id: NodeId, contender: Contender, token: Option<i64>, cx: &mut Context<'_>) {
        let is_usable = is_usable(contender.sequence);
        let path = path::join(&self.dir, &contender.name);
        cx.directories.on_node_created(&self.dir, contender.sequence);
        self.nodes.transition(id, cx, |state| match state {
            NodeState::Creating(caller, _) => NodeState::Waiting(caller, Placement::new(contender, token)),
            NodeState::Releasing(to_tell, _) => {
                NodeState::Releasing(to_tell, Deletion::Unsent(contender, Grouping::Combinable))
            }
            other => other,
        });
        if let Some(node) = self.nodes.get(id).filter(|node| node.state.placement().is_some())
            && let Some(session) = cx.sessions.get(node.session)
        {
            session.start_using((self.id, id), path);
        }
        if !is_usable {
            self.rollover.get_or_insert(Rollover::Unsent);
            self.requeue(id, cx);
        }
    }

    /// Finds the nodes whose create's reply was lost, by their UUIDs.
    pub(super) fn find_lost_creates(&mut self, session: SessionId, listing: &[Contender], cx: &mut Context<'_>) {
        let in_doubt = self.nodes.iter().filter(|node| node.session == session && node.state.is_in_doubt());
        let find =
            |node: &OwnNode| (node.id, listing.iter().find(|other| other.name.starts_with(&node.prefix)).cloned());
        // The newest go first, so that a node that has to be created again finds out whether they have overtaken it.
        for (id, found) in in_doubt.rev().map(find).collect::<Vec<_>>() {
            match found {
                Some(contender) => self.place(id, contender, None, cx),
                None => self.create_again(id, CreateStrategy::Rebuild, cx),
            }
        }
    }
}
