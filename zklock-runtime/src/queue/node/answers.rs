//! What replies and fired watches mean for a node.

use std::sync::Arc;
use std::time::Duration;

use super::{Node, NodeStep, OwnWatch, Stage};
use crate::error::LockError;
use crate::path;
use crate::queue::world::World;
use crate::queue::{Contender, REVOKE, contender};
use crate::store::{Answer, Fault, Reply};

/// How long to wait before asking again for a delete that was refused.
const REFUSED_DELETE_PAUSE: Duration = Duration::from_secs(1);

/// What a reply means beyond the node that asked.
pub(in crate::queue) enum Finding {
    Listing(Vec<String>),
    ObstacleGone(Arc<str>),
    OwnNodeGone,
    Refused(LockError),
    /// A released node can still not be deleted, and other holders keep its session open.
    Jammed(LockError),
    CounterExhausted,
}

impl Node {
    pub(in crate::queue) fn on_answer(
        &mut self,
        dir: &Arc<str>,
        step: NodeStep,
        answer: Answer,
        world: &mut World,
    ) -> Option<Finding> {
        match step {
            NodeStep::MakeDir(_) | NodeStep::Create | NodeStep::CreateFirst => {
                self.on_create_answer(dir, step, answer, world)
            }
            NodeStep::Find => self.on_find_answer(dir, answer, world),
            NodeStep::Delete => self.on_delete_answer(dir, answer, world),
            _ => {
                if matches!(step, NodeStep::List) {
                    self.ahead.on_list_answer();
                }
                match answer {
                    Ok(Reply::Children(children)) => Some(Finding::Listing(children)),
                    _ if self.is_live() && matches!(self.stage, Stage::Placed(_)) => {
                        self.on_read_answer(step, answer, world)
                    }
                    _ => None,
                }
            }
        }
    }

    fn on_create_answer(
        &mut self,
        dir: &Arc<str>,
        step: NodeStep,
        answer: Answer,
        world: &mut World,
    ) -> Option<Finding> {
        let Stage::Creating { denied } = &mut self.stage else { return None };
        let is_first = matches!(step, NodeStep::CreateFirst);
        if is_first || matches!(&step, NodeStep::MakeDir(made) if made == dir) {
            world.dirs.on_key(answer.is_ok());
        }
        match (step, answer) {
            (NodeStep::MakeDir(made), answer) => {
                // The server checks the ACL first, so an existing directory may be refused too. A refusal counts only
                // if the levels below it turn out to be missing.
                match answer {
                    Err(Fault::NoNode) => {}
                    Err(Fault::Refused(error)) => *denied = Some(error),
                    Err(_) => *denied = None,
                    Ok(_) => {
                        *denied = None;
                        world.dirs.on_made(&made);
                    }
                }
                None
            }
            (_, Ok(Reply::Created { sequence, zxid })) => {
                self.token = zxid;
                if is_first {
                    // The directory is as old as the node, so nobody can be ahead.
                    world.dirs.on_made(dir);
                    self.on_listing(Vec::new());
                }
                let name = format!("{}{sequence:010}", self.prefix).into();
                self.place(dir, Contender { name, marker: self.kind.marker(), sequence }, world)
            }
            (_, failure) => {
                let refusal = if let Err(Fault::Refused(error)) = failure { Some(error) } else { denied.take() };
                self.stage = Stage::Unsent { rebuild: true };
                // A multi does not tell whether the directory was refused only because it exists.
                refusal.filter(|_| !is_first).map(Finding::Refused)
            }
        }
    }

    fn on_delete_answer(&mut self, dir: &Arc<str>, answer: Answer, world: &mut World) -> Option<Finding> {
        let stage = std::mem::replace(&mut self.stage, Stage::Gone);
        let (Err(Fault::Refused(error)), Stage::Deleting(own)) = (answer, stage) else { return None };
        self.stage = Stage::Undeletable(own, world.now + REFUSED_DELETE_PAUSE);
        if !self.has_room {
            return Some(Finding::Jammed(error));
        }
        self.free_room(dir, world);
        world.sessions.get(self.session)?.retire();
        let dir = dir.to_string();
        world.later(move || tracing::error!(dir, %error, "cannot delete a released node; its session will be closed"));
        None
    }

    fn on_find_answer(&mut self, dir: &Arc<str>, answer: Answer, world: &mut World) -> Option<Finding> {
        self.stage = Stage::Unsent { rebuild: true };
        match answer {
            Ok(Reply::Children(children)) => {
                let own = Contender::parse(children.iter().find(|name| name.starts_with(&self.prefix))?)?;
                self.place(dir, own, world).or(Some(Finding::Listing(children)))
            }
            Err(Fault::Refused(error)) => {
                // The node may be there unseen, and only the end of the session will remove it.
                world.sessions.get(self.session)?.retire();
                Some(Finding::Refused(error))
            }
            _ => None,
        }
    }

    fn place(&mut self, dir: &str, own: Contender, world: &mut World) -> Option<Finding> {
        if let Some(session) = world.sessions.get(self.session).filter(|_| self.is_live()) {
            session.set_standing(self.id, Some(path::join(dir, &own.name)));
        }
        let usable = contender::is_usable(own.sequence);
        self.stage = Stage::Placed(own);
        (!usable).then_some(Finding::CounterExhausted)
    }

    fn on_read_answer(&mut self, step: NodeStep, answer: Answer, world: &mut World) -> Option<Finding> {
        match (step, answer) {
            (NodeStep::WatchAhead(name) | NodeStep::ReadHolder(name), Ok(Reply::Node(node))) => {
                self.ahead.on_identity(&name, &node.data);
            }
            (NodeStep::ReadHolder(name), Err(Fault::Refused(_))) => self.ahead.on_identity(&name, &[]),
            (NodeStep::WatchAhead(name) | NodeStep::ReadHolder(name), Err(Fault::NoNode)) => {
                if let Some((watch, session)) = self.ahead.take_watch(&name).zip(world.sessions.get(self.session)) {
                    session.unwatch(watch);
                }
                return Some(Finding::ObstacleGone(name));
            }
            (_, Ok(Reply::Node(node))) => {
                if let OwnWatch::Asked(watch) = self.own_watch {
                    self.own_watch = OwnWatch::On(watch);
                }
                self.token = Some(node.zxid);
                self.revoked |= node.data == REVOKE;
                if let Some(claim) = self.claim().filter(|_| self.revoked && self.is_granted()) {
                    world.revoke(claim);
                }
            }
            (_, Err(Fault::NoNode)) => return Some(Finding::OwnNodeGone),
            (_, Err(Fault::Refused(error))) => return Some(Finding::Refused(error)),
            _ => {}
        }
        None
    }

    /// A change of data, as by a revocation, fires a watch too: a wake-up is not a grant.
    pub(in crate::queue) fn on_fired(&mut self, step: NodeStep, deleted: bool) -> Option<Finding> {
        match step {
            NodeStep::WatchOwn => {
                self.own_watch = OwnWatch::Off;
                self.just_listed = false;
                deleted.then_some(Finding::OwnNodeGone)
            }
            NodeStep::WatchAhead(name) => {
                self.ahead.take_watch(&name);
                deleted.then_some(Finding::ObstacleGone(name))
            }
            _ => {
                self.ahead.on_dir_changed();
                None
            }
        }
    }
}
