//! The life of one of our nodes: create, find again after a lost reply, watch, grant, delete.

mod answers;
mod steps;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub(super) use self::answers::Finding;
pub(super) use self::steps::Position;
use super::ahead::{Ahead, Obstacle};
use super::claim::{Claim, ClaimId, Loss};
use super::world::{Purpose, World};
use super::{Contender, Kind};
use crate::clock::Moment;
use crate::error::LockError;
use crate::session::{NodeId, Session};
use crate::store::{Request, SessionId, WatchId};

/// How long the callers of one process may pass a batched node among themselves.
const BATCH_SLICE: Duration = Duration::from_millis(10);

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
