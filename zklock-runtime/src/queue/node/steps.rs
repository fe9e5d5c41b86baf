//! What a node does next, given what is known.

use std::sync::Arc;

use super::{Mail, Node, NodeStep, OwnWatch, Stage};
use crate::path;
use crate::queue::claim::{Claim, Grant, Patience, Refusal};
use crate::queue::dirs::Dirs;
use crate::queue::world::World;
use crate::queue::{Contender, Kind, Marker};
use crate::store::{Request, SessionId};

/// What the older nodes of a line mean for the next one.
pub(in crate::queue) struct Position {
    may_create: bool,
    /// One of ours is in the directory. Until then creates may fail for want of it, so they go singly to keep the order.
    anchored: bool,
    /// A session that has a listing of this directory under way.
    lists: Option<SessionId>,
    behind_waiter: bool,
    /// The first of them that waits for another client's node.
    scout: Option<(i64, Marker)>,
}

impl Position {
    pub(in crate::queue) fn first(nodes: &[Node], may_create: bool) -> Self {
        let anchored = nodes.iter().any(|node| node.is_live() && matches!(node.stage, Stage::Placed(_)));
        let lists = nodes.iter().find(|node| node.ahead.is_listing()).map(|node| node.session);
        Self { may_create, anchored, lists, behind_waiter: false, scout: None }
    }

    /// Only our first waiter follows other clients' nodes. Those that have to wait for it anyway can rest.
    fn may_rest(&self, kind: Kind, own: &Contender) -> bool {
        let is_behind = |(sequence, marker)| sequence < own.sequence && kind.minds(marker);
        !matches!(kind, Kind::Permit(_)) && self.scout.is_some_and(is_behind)
    }

    pub(in crate::queue) fn pass(&mut self, node: &Node) {
        self.lists = self.lists.or(node.ahead.is_listing().then_some(node.session));
        if !node.is_waiting() {
            return;
        }
        self.behind_waiter = true;
        match &node.stage {
            Stage::Creating { .. } => self.may_create &= self.anchored,
            Stage::Placed(own) if node.ahead.is_behind_stranger() => {
                self.scout.get_or_insert((own.sequence, own.marker));
            }
            Stage::Placed(_) => {}
            _ => self.may_create = false,
        }
    }
}

impl Node {
    /// Takes the next step. Gives a refusal if its caller will not wait for the contender that is in the way.
    pub(in crate::queue) fn advance(
        &mut self,
        dir: &Arc<str>,
        position: &Position,
        world: &mut World,
    ) -> Option<Refusal> {
        let just_listed = std::mem::take(&mut self.just_listed);
        if self.caller.is_none() && matches!(self.stage, Stage::Unsent { .. }) {
            self.stage = Stage::Gone;
        }
        let listing_is_coming = position.lists == Some(self.session);
        let mail = &mut Mail { session: world.sessions.ready(self.session)?, dir, node: self.id, listing_is_coming };
        match (&self.stage, self.claim()) {
            (Stage::Unsent { rebuild }, Some(claim)) if position.may_create => {
                // Behind a waiter of our own there is time, and one later listing serves several nodes.
                let with_listing = !position.behind_waiter || claim.patience == Patience::Try;
                self.create(*rebuild, with_listing, &mut world.dirs, mail);
            }
            (Stage::Unsure { looking: false }, _) => {
                mail.send(Request::List(dir.clone(), None), NodeStep::Find);
                self.stage = Stage::Unsure { looking: true };
            }
            (Stage::Undeletable(_, retry), _) if world.now < *retry => {}
            (Stage::Placed(own) | Stage::Undeletable(own, _), None) => {
                mail.send(Request::Delete(path::join(dir, &own.name)), NodeStep::Delete);
                self.stage = Stage::Deleting(own.clone());
            }
            (Stage::Placed(own), Some(claim)) if !self.dead => {
                let (claim, waits) = (claim.clone(), claim.patience != Patience::Try);
                if self.is_waiting() && !(waits && position.may_rest(self.kind, own)) {
                    self.ahead.follow(self.kind, waits, claim.patience == Patience::Limited, mail);
                    if self.ahead.admits(self.kind) {
                        self.grant(&claim, just_listed, dir, world);
                    } else if let Some(holder) = self.ahead.holder(&world.identity).filter(|_| !waits) {
                        return Some(Refusal::Busy(Some(holder.to_owned())));
                    }
                }
                self.watch_own(dir, world);
            }
            _ => {}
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

    /// Nobody is in the way. Grants the lock, if the node is known to exist and the lease allows it.
    fn grant(&mut self, claim: &Claim, just_listed: bool, dir: &Arc<str>, world: &mut World) {
        // Without a fresh listing, only the silence of our own watch says that the node is still there.
        let exists = just_listed || matches!(self.own_watch, OwnWatch::On(_));
        let lease = world.sessions.get(self.session).and_then(|session| session.lease_for_grant(world.now).cloned());
        let (true, Some(token), Some(lease)) = (exists, self.token, lease) else { return };
        // A watch that is on may fire within the delay too, and has to be set again after it.
        if self.first_granted.is_none() {
            world.reminders.push_back((world.now + world.watch_delay, dir.clone()));
        }
        self.first_granted.get_or_insert(world.now);
        if self.revoked {
            world.revoke(claim);
        }
        world.decide(claim, Ok(Grant { token, lease }));
    }

    fn watch_own(&mut self, dir: &Arc<str>, world: &mut World) {
        let can_wait = self.is_granted() && self.first_granted.is_some_and(|at| world.now < at + world.watch_delay);
        if let (OwnWatch::Off, Stage::Placed(own), false) = (self.own_watch, &self.stage, can_wait)
            && let Some(session) = world.sessions.ready(self.session)
        {
            let read = |watch| Request::Read(path::join(dir, &own.name), watch);
            let mut mail = Mail { session, dir, node: self.id, listing_is_coming: false };
            self.own_watch = OwnWatch::Asked(mail.watch(read, NodeStep::WatchOwn));
        }
    }
}
