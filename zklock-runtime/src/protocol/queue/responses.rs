//! What the server's responses and notifications mean for a queue.

use std::sync::Arc;
use std::time::Duration;

use super::contenders::Contenders;
use super::node::{CreateStrategy, Creation, Deletion, NodeState, OwnWatch, Placement, RefusedDirectory};
use super::rollover::Rollover;
use super::{Queue, QueueStep};
use crate::error::{ErrorKind, LockError};
use crate::messages::{Fault, Reply, Response, SessionId};
use crate::names::{Contender, REVOKE, is_usable, path};
use crate::protocol::context::{Context, Purpose};
use crate::protocol::session::Batching;
use crate::protocol::{Effect, Loss, NodeId, Note, Refusal};

/// How long to wait before asking again for a delete that was refused.
const REFUSED_DELETE_PAUSE: Duration = Duration::from_secs(1);

impl Queue {
    pub(in crate::protocol) fn on_response(
        &mut self,
        session: SessionId,
        step: QueueStep,
        response: Response,
        cx: &mut Context<'_>,
    ) {
        match step {
            QueueStep::MakeDir(node, dir) => self.on_directory_response(node, dir, response, cx),
            QueueStep::Create(node) => self.on_create_response(node, response, cx),
            QueueStep::CreateFirst(node) => self.on_first_create_response(session, node, response, cx),
            QueueStep::WatchOwn(node) | QueueStep::Check(node) => self.on_own_node_response(node, response, cx),
            QueueStep::Audit(node) => match (response, self.views.get_mut(session)) {
                (Ok(_), _) => {}
                (Err(Fault::Throttled), Some(view)) => view.must_list = true,
                (failure, _) => self.on_own_node_response(node, failure, cx),
            },
            QueueStep::RestoreIdentity(node) if matches!(response, Err(Fault::Throttled)) => {
                self.on_identity_overwritten(node)
            }
            // If an ACL forbids the write, the holder stays unnamed. If the node has gone, its watch says so.
            QueueStep::RestoreIdentity(_) => {}
            QueueStep::Delete(node) => self.on_delete_response(node, response, cx),
            QueueStep::List | QueueStep::WatchDirectory => self.on_listing_response(session, &step, response, cx),
            QueueStep::WatchPredecessor(_) | QueueStep::ReadHolder(_) => {
                self.on_predecessor_response(session, step, response, cx)
            }
            QueueStep::ListOtherLayout(ours) => self.on_other_layout_listing(session, ours, response, cx),
            QueueStep::WatchOtherLayout(ours, watch) => {
                if let Some(view) = self.views.get_mut(session) {
                    view.other_layout(ours).on_read(watch, response);
                }
            }
            QueueStep::WatchForRollover | QueueStep::DeleteForRollover => {
                self.on_rollover_response(session, response, cx)
            }
        }
    }

    /// A change of data, as by a revocation, fires a watch too. So a wake-up is not a grant.
    pub(in crate::protocol) fn on_fired(
        &mut self,
        id: SessionId,
        step: QueueStep,
        deleted: bool,
        cx: &mut Context<'_>,
    ) {
        let (view, Some(session)) = (self.views.get_mut(id), cx.sessions.get(id)) else { return };
        match (step, view) {
            (QueueStep::WatchOwn(node), _) if deleted => self.on_own_node_gone(node, cx),
            (QueueStep::WatchOwn(node), _) => self.watch_own_again(node),
            (QueueStep::WatchPredecessor(contender), Some(view)) => {
                view.forget_requests(&contender, session);
                if deleted {
                    view.contenders.remove_foreign(&contender);
                }
            }
            (QueueStep::WatchDirectory, Some(view)) => view.forget_directory_watch(session),
            (QueueStep::WatchOtherLayout(ours, _), Some(view)) => view.other_layout(ours).forget(session),
            (QueueStep::WatchForRollover, _) => self.restart_rollover(id, cx),
            _ => {}
        }
    }

    fn on_directory_response(&mut self, id: NodeId, dir: Arc<str>, response: Response, cx: &mut Context<'_>) {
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

    fn on_create_response(&mut self, id: NodeId, response: Response, cx: &mut Context<'_>) {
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

    fn on_first_create_response(&mut self, session: SessionId, id: NodeId, response: Response, cx: &mut Context<'_>) {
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
    pub(super) fn create_again(&mut self, id: NodeId, strategy: CreateStrategy, cx: &mut Context<'_>) {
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
        let contender = Contender::parse(&format!("{}{sequence:010}", node.prefix))?;
        self.place(id, contender.clone(), token, cx);
        Some(contender)
    }

    /// The node is on the server, under this name.
    pub(super) fn place(&mut self, id: NodeId, contender: Contender, token: Option<i64>, cx: &mut Context<'_>) {
        let is_usable = is_usable(contender.sequence);
        let path = path::join(&self.dir, &contender.name);
        cx.directories.on_node_created(&self.dir, contender.sequence);
        self.nodes.transition(id, cx, |state| match state {
            NodeState::Creating(caller, _) => NodeState::Waiting(caller, Placement::new(contender, token)),
            NodeState::Releasing(to_tell, _) => {
                NodeState::Releasing(to_tell, Deletion::Unsent(contender, Batching::Batchable))
            }
            other => other,
        });
        if let Some(node) = self.nodes.get(id).filter(|node| node.state.placement().is_some())
            && let Some(session) = cx.sessions.get(node.session)
        {
            session.start_using((self.id, id), path, Purpose::Queue(self.id, QueueStep::Check(id)));
        }
        if !is_usable {
            self.rollover.get_or_insert(Rollover::Unsent);
            self.requeue(id, cx);
        }
    }

    fn on_own_node_response(&mut self, id: NodeId, response: Response, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get_mut(id) else { return };
        let holder = if let NodeState::Held(caller, _) = node.state { Some(caller.id) } else { None };
        let Some(placement) = node.state.placement_mut() else { return };
        match (response, holder) {
            (Ok(Reply::Node(node)), _) => {
                if let OwnWatch::Asked(watch) = placement.watch {
                    placement.watch = OwnWatch::On(watch);
                }
                placement.token = Some(node.zxid);
                if node.data == REVOKE {
                    self.on_identity_overwritten(id);
                    if let Some(holder) = holder {
                        cx.effects.push(Effect::Revoked(holder));
                    }
                }
            }
            (Err(Fault::NoNode), _) => self.on_own_node_gone(id, cx),
            (Err(Fault::Refused(_)), Some(_)) => self.lose(id, Loss::Unwatchable, cx),
            (Err(Fault::Refused(error)), None) => self.refuse_node(id, Refusal::Failed(error), cx),
            _ => self.watch_own_again(id),
        }
    }

    fn watch_own_again(&mut self, id: NodeId) {
        if let Some(placement) = self.nodes.get_mut(id).and_then(|node| node.state.placement_mut()) {
            placement.watch = OwnWatch::Off;
            placement.just_seen = false;
            self.nodes.add_pending(id);
        }
    }

    /// Somebody has deleted a node of ours. The directory may have gone with it, so nothing known of it holds.
    fn on_own_node_gone(&mut self, id: NodeId, cx: &mut Context<'_>) {
        self.lose(id, Loss::NodeDeleted, cx);
        for view in self.views.iter_mut() {
            view.contenders = Contenders::default();
        }
    }

    fn on_predecessor_response(&mut self, id: SessionId, step: QueueStep, response: Response, cx: &mut Context<'_>) {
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

    fn on_delete_response(&mut self, id: NodeId, response: Response, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get_mut(id) else { return };
        let NodeState::Releasing(_, deletion) = &mut node.state else { return };
        let Deletion::Sent(contender) = deletion else { return };
        match response {
            Err(Fault::Throttled | Fault::RolledBack) => {
                *deletion = Deletion::Unsent(contender.clone(), Batching::Alone);
                self.nodes.add_pending(id);
            }
            Err(Fault::Refused(error)) => {
                *deletion = Deletion::Refused(contender.clone(), cx.now + REFUSED_DELETE_PAUSE);
                self.nodes.add_pending(id);
                cx.directories.forecast.on_refused(&self.dir, cx.now);
                self.on_undeletable(id, error, cx);
            }
            _ => self.nodes.forget(id, cx),
        }
    }

    /// Only the end of its session will remove this released node, so that session is retired.
    pub(super) fn on_undeletable(&mut self, id: NodeId, error: LockError, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get(id) else { return };
        if node.reservation.is_some() {
            if let Some(session) = cx.sessions.get(node.session) {
                session.retire();
            }
            self.nodes.free_room(id, cx);
            cx.effects.log(Note::UndeletableNode { dir: self.dir.clone(), error });
        } else if self.nodes.ungranted().iter().any(|waiter| self.waits_for_another_client(*waiter)) {
            // Other holders keep the session open. A waiter might be nested in one of them, and would wait for ever.
            self.refuse(|_, _| true, &Refusal::Failed(error), cx);
        }
    }

    fn waits_for_another_client(&self, id: NodeId) -> bool {
        let Some(node) = self.nodes.get(id) else { return false };
        let (NodeState::Waiting(caller, placement), Some(view)) = (&node.state, self.views.get(node.session)) else {
            return false;
        };
        let obstacles = view.contenders.obstacles(id, &placement.contender, caller.terms.kind);
        placement.blocked && obstacles.is_some_and(|obstacles| obstacles.foreign().next().is_some())
    }
}
