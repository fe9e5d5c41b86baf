//! Passing each response and each fired watch on to the step that has asked for it.

use super::{Queue, QueueStep};
use crate::messages::{Fault, Response, SessionId};
use crate::protocol::context::Context;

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
}
