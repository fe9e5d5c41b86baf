//! The life of one of our nodes: create, find again after a lost reply, watch, grant, delete.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::ahead::{Ahead, Obstacle};
use super::claim::{Claim, ClaimId, Grant, Loss, Patience, Refusal};
use super::dirs::Dirs;
use super::world::{Purpose, World};
use super::{Contender, Kind, Marker, REVOKE, contender};
use crate::clock::Moment;
use crate::error::LockError;
use crate::path;
use crate::session::{NodeId, Session};
use crate::store::{Answer, Fault, Reply, Request, SessionId, WatchId};

/// How long the callers of one process may pass a batched node among themselves.
const BATCH_SLICE: Duration = Duration::from_millis(10);
/// How long to wait before asking again for a delete that was refused.
const REFUSED_DELETE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) enum NodeStep {
    MakeDir(Arc<str>),
    Create,
    CreateFirst,
    Find,
    List,
    WatchDir,
    WatchOwn,
    WatchAhead(Arc<str>),
    ReadHolder(Arc<str>),
    Delete,
}

/// Sends requests whose replies come back to one node.
pub(super) struct Mail<'a> {
    pub(super) session: &'a mut Session<Purpose>,
    pub(super) dir: &'a Arc<str>,
    node: NodeId,
    /// Another node has asked this session for a listing, which will serve this one too.
    pub(super) listing_is_coming: bool,
}

impl Mail<'_> {
    pub(super) fn send(&mut self, request: Request, step: NodeStep) {
        self.session.send(request, Purpose::Node(self.dir.clone(), self.node, step));
    }

    pub(super) fn watch(&mut self, request: impl FnOnce(Option<WatchId>) -> Request, step: NodeStep) -> WatchId {
        self.session.watch(request, Purpose::Node(self.dir.clone(), self.node, step))
    }
}

pub(super) enum Stage {
    /// Nothing is on the server. `rebuild` is set once a directory has turned out to be missing.
    Unsent {
        rebuild: bool,
    },
    /// `denied` is the refusal, if any, of the directory that was asked for last.
    Creating {
        denied: Option<LockError>,
    },
    /// The create's reply was lost, so the node may exist under a number that we do not know.
    Unsure {
        looking: bool,
    },
    Placed(Contender),
    Deleting(Contender),
    /// An ACL forbids the delete. It is asked for again from then on, until its retired session closes.
    Undeletable(Contender, Moment),
    Gone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OwnWatch {
    Off,
    Asked(WatchId),
    On(WatchId),
}

/// What a reply means beyond the node that asked.
pub(super) enum Finding {
    Listing(Vec<String>),
    ObstacleGone(Arc<str>),
    OwnNodeGone,
    Refused(LockError),
    CounterExhausted,
}

/// What the older nodes of a line mean for the next one.
#[derive(Default)]
pub(super) struct Position {
    pub(super) may_create: bool,
    /// A session that has a listing of this directory under way.
    pub(super) lists: Option<SessionId>,
    pub(super) behind_waiter: bool,
    /// The first of them that waits for another client's node.
    pub(super) scout: Option<(i64, Marker)>,
}

impl Position {
    pub(super) fn pass(&mut self, node: &Node, anchored: bool) {
        self.lists = self.lists.or(node.ahead.is_listing().then_some(node.session));
        if !node.is_waiting() {
            return;
        }
        self.behind_waiter = true;
        match &node.stage {
            Stage::Creating { .. } => self.may_create &= anchored,
            Stage::Placed(own) if node.ahead.is_behind_stranger() => {
                self.scout.get_or_insert((own.sequence, own.marker));
            }
            Stage::Placed(_) => {}
            _ => self.may_create = false,
        }
    }
}

pub(super) struct Node {
    pub(super) id: NodeId,
    pub(super) session: SessionId,
    pub(super) kind: Kind,
    /// The name without its number. Its UUID is this node's alone, and the node dies with its session.
    pub(super) prefix: String,
    pub(super) stage: Stage,
    /// `None` once released: all that remains is to delete it.
    pub(super) caller: Option<(ClaimId, Arc<Claim>)>,
    /// The claim to tell when the node is gone.
    pub(super) released_by: Option<Arc<Claim>>,
    /// Its holder has lost it for good, but its body may be alive, so it is not deleted yet.
    pub(super) dead: bool,
    pub(super) ahead: Ahead,
    /// A listing has shown the node just now.
    just_listed: bool,
    has_room: bool,
    own_watch: OwnWatch,
    token: Option<i64>,
    revoked: bool,
    first_granted: Option<Moment>,
}

impl Node {
    pub(super) fn new(id: NodeId, session: SessionId, caller: (ClaimId, Arc<Claim>)) -> Self {
        let kind = caller.1.kind;
        Self {
            id,
            session,
            kind,
            prefix: format!("_c_{}-{}", uuid::Uuid::new_v4(), kind.marker().text()),
            stage: Stage::Unsent { rebuild: false },
            caller: Some(caller),
            released_by: None,
            dead: false,
            ahead: Ahead::default(),
            just_listed: false,
            has_room: true,
            own_watch: OwnWatch::Off,
            token: None,
            revoked: false,
            first_granted: None,
        }
    }

    pub(super) fn claim(&self) -> Option<&Arc<Claim>> {
        self.caller.as_ref().map(|(_, claim)| claim)
    }

    pub(super) fn is_live(&self) -> bool {
        self.caller.is_some() && !self.dead
    }

    pub(super) fn is_granted(&self) -> bool {
        self.claim().is_some_and(|claim| claim.outcome().is_some())
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.claim().is_some_and(|claim| claim.outcome().is_none())
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.is_waiting() && self.ahead.blocks(self.kind)
    }

    /// Whether the next batched caller may have this node.
    pub(super) fn can_be_passed_on(&self, now: Moment) -> bool {
        let sound = self.claim().is_some_and(|claim| claim.batched && !claim.is_tainted() && claim.loss(now).is_none());
        sound && !self.dead && self.first_granted.is_none_or(|first| !self.revoked && now < first + BATCH_SLICE)
    }

    /// Takes the next step. Gives a refusal if its caller will not wait for the contender that is in the way.
    pub(super) fn advance(&mut self, dir: &Arc<str>, position: &Position, world: &mut World) -> Option<Refusal> {
        let just_listed = std::mem::take(&mut self.just_listed);
        if self.caller.is_none() && matches!(self.stage, Stage::Unsent { .. }) {
            self.stage = Stage::Gone;
        }
        let listing_is_coming = position.lists == Some(self.session);
        let mail = &mut Mail { session: world.sessions.ready(self.session)?, dir, node: self.id, listing_is_coming };
        let (claim, rests) = match (&self.stage, self.claim()) {
            (Stage::Unsent { rebuild }, Some(claim)) if position.may_create => {
                // Behind a waiter of our own there is time, and one later listing serves several nodes.
                self.create(
                    *rebuild,
                    !position.behind_waiter || claim.patience == Patience::Try,
                    &mut world.dirs,
                    mail,
                );
                return None;
            }
            (Stage::Unsure { looking: false }, _) => {
                mail.send(Request::List(dir.clone(), None), NodeStep::Find);
                self.stage = Stage::Unsure { looking: true };
                return None;
            }
            (Stage::Undeletable(_, retry), _) if world.now < *retry => return None,
            (Stage::Placed(own) | Stage::Undeletable(own, _), None) => {
                mail.send(Request::Delete(path::join(dir, &own.name)), NodeStep::Delete);
                self.stage = Stage::Deleting(own.clone());
                return None;
            }
            (Stage::Placed(own), Some(claim)) if !self.dead => {
                // Only our first waiter follows other clients' nodes. Those that have to wait for it anyway can rest.
                let rests = position.scout.is_some_and(|(sequence, marker)| {
                    sequence < own.sequence && self.kind.minds(marker) && !matches!(self.kind, Kind::Permit(_))
                });
                (claim.clone(), rests)
            }
            _ => return None,
        };

        let waits = claim.patience != Patience::Try;
        let mut grant = None;
        if claim.outcome().is_none() && !(rests && waits) {
            self.ahead.follow(self.kind, waits, claim.patience == Patience::Limited, mail);
            if !self.ahead.admits(self.kind) {
                if let Some(holder) = self.ahead.holder(&world.identity).filter(|_| !waits) {
                    return Some(Refusal::Busy(Some(holder.to_owned())));
                }
            } else if just_listed || matches!(self.own_watch, OwnWatch::On(_)) {
                // Without a fresh listing, only the silence of our own watch says that the node is still there.
                let lease = mail.session.lease_for_grant(world.now).cloned();
                grant = self.token.zip(lease).map(|(token, lease)| Grant { token, lease });
            }
        }

        if let (OwnWatch::Off, Stage::Placed(own)) = (self.own_watch, &self.stage) {
            let first_granted = self.first_granted.or(grant.is_some().then_some(world.now));
            let is_held = grant.is_some() || claim.outcome().is_some();
            match first_granted.map(|at| at + world.watch_delay).filter(|&due| is_held && world.now < due) {
                Some(due) => world.reminders.extend(grant.is_some().then(|| (due, dir.clone()))),
                None => {
                    let read = |watch| Request::Read(path::join(dir, &own.name), watch);
                    self.own_watch = OwnWatch::Asked(mail.watch(read, NodeStep::WatchOwn));
                }
            }
        }
        if let Some(grant) = grant {
            self.first_granted.get_or_insert(world.now);
            if self.revoked {
                world.revoke(&claim);
            }
            world.decide(&claim, Ok(grant));
        }
        None
    }

    /// Directories, node and listing go out together: one round trip, for a known key or a new one.
    fn create(&mut self, rebuild: bool, with_listing: bool, dirs: &mut Dirs, mail: &mut Mail<'_>) {
        let (missing, prefix) = (dirs.make(mail.dir, rebuild), path::join(mail.dir, &self.prefix));
        self.stage = Stage::Creating { denied: None };
        // A stream of new keys needs one request each instead of three, at a second round trip for a wrong guess.
        if missing.len() == 1 && !rebuild && dirs.expects_new_key() && mail.session.is_loaded() {
            return mail.send(Request::CreateFirst { dir: mail.dir.clone(), prefix }, NodeStep::CreateFirst);
        }
        missing.into_iter().for_each(|(dir, request)| mail.send(request, NodeStep::MakeDir(dir)));
        mail.send(Request::Create(prefix), NodeStep::Create);
        if with_listing {
            self.ahead.list(mail);
        }
    }

    pub(super) fn on_answer(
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
            NodeStep::Delete => match (answer, std::mem::replace(&mut self.stage, Stage::Gone)) {
                (Err(Fault::Refused(error)), Stage::Deleting(own)) => {
                    self.stage = Stage::Undeletable(own, world.now + REFUSED_DELETE_PAUSE);
                    if self.has_room {
                        let dir = dir.clone();
                        world.later(move || tracing::error!(dir = &*dir, %error, "cannot delete a released node; its session will be closed"));
                    }
                    self.free_room(dir, world);
                    world.sessions.get(self.session)?.retire();
                    None
                }
                _ => None,
            },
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
    pub(super) fn on_fired(&mut self, step: NodeStep, deleted: bool) -> Option<Finding> {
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

    pub(super) fn on_link_down(&mut self) {
        (self.ahead, self.own_watch, self.just_listed) = (Ahead::default(), OwnWatch::Off, false);
        match &self.stage {
            Stage::Creating { .. } | Stage::Unsure { .. } => self.stage = Stage::Unsure { looking: false },
            Stage::Deleting(own) => self.stage = Stage::Placed(own.clone()),
            Stage::Unsent { .. } | Stage::Placed(_) | Stage::Undeletable(..) | Stage::Gone => {}
        }
    }

    pub(super) fn on_listing(&mut self, obstacles: Vec<Obstacle>) {
        self.ahead.on_listing(obstacles);
        self.just_listed = true;
    }

    /// A session can be closed once none of its room is taken.
    pub(super) fn free_room(&mut self, dir: &str, world: &mut World) {
        if std::mem::take(&mut self.has_room) {
            world.sessions.free(self.session, dir);
        }
    }

    /// The holder's node is gone, or as good as gone.
    pub(super) fn die(&mut self, loss: Loss, dir: &Arc<str>, world: &mut World) {
        self.claim().inspect(|claim| claim.void.store(true, Ordering::Release));
        self.lose(loss, world);
        self.stand_down(dir, world);
        self.dead = true;
    }

    /// Tells a holder that its lock is lost.
    pub(super) fn lose(&self, loss: Loss, world: &mut World) {
        if let Some(claim) = self.claim().filter(|_| self.is_granted()) {
            world.lose(claim, loss);
        }
    }

    /// Stops following the queue. The watch on the node itself is left to its deletion, which saves a request.
    pub(super) fn stand_down(&mut self, dir: &Arc<str>, world: &mut World) {
        let Some(session) = world.sessions.get(self.session) else { return };
        session.set_standing(self.id, None);
        if let OwnWatch::Asked(watch) | OwnWatch::On(watch) = std::mem::replace(&mut self.own_watch, OwnWatch::Off) {
            session.forget(watch);
        }
        self.ahead.unwatch(&mut Mail { session, dir, node: self.id, listing_is_coming: false });
    }
}
