//! What one waiting node knows of the contenders in its way, and its watches on them.

use std::sync::Arc;

use super::node::{Mail, NodeStep};
use super::{Contender, Kind, REVOKE};
use crate::path;
use crate::session::NodeId;
use crate::store::{Request, WatchId};

pub(super) struct Obstacle {
    pub(super) contender: Contender,
    /// A live node of this client. It needs no watch: we learn of its release before the server does.
    pub(super) local: Option<NodeId>,
}

#[derive(Default)]
pub(super) struct Ahead {
    /// From a listing that showed our node, less those since known to be gone. `None` when a listing is needed.
    obstacles: Option<Vec<Obstacle>>,
    /// The last listing showed others in the way, and is out of date.
    was_blocked: bool,
    listing: bool,
    watches: Vec<(Arc<str>, WatchId)>,
    dir_watch: Option<WatchId>,
    /// Obstacles whose data was asked for, with the identity once it has come.
    identities: Vec<(Arc<str>, Option<String>)>,
    holder_asked: bool,
}

impl Ahead {
    pub(super) fn admits(&self, kind: Kind) -> bool {
        self.obstacles.as_ref().is_some_and(|obstacles| kind.admits(obstacles.len()))
    }

    /// Whether somebody has been seen in the way.
    pub(super) fn blocks(&self, kind: Kind) -> bool {
        !self.admits(kind) && (self.obstacles.is_some() || self.was_blocked)
    }

    /// Whether it waits for another client's node, as far as it knows.
    pub(super) fn is_behind_stranger(&self) -> bool {
        self.obstacles.as_ref().map_or(self.was_blocked, |all| all.iter().any(|other| other.local.is_none()))
    }

    pub(super) fn is_listing(&self) -> bool {
        self.listing
    }

    /// The identity of the first in the way, where known. It is empty if the node does not tell.
    pub(super) fn holder<'a>(&'a self, own_identity: &'a str) -> Option<&'a str> {
        let first = self.obstacles.as_ref()?.first()?;
        if first.local.is_some() {
            return Some(own_identity);
        }
        self.identities.iter().find(|(name, _)| *name == first.contender.name)?.1.as_deref()
    }

    pub(super) fn on_list_answer(&mut self) {
        self.listing = false;
    }

    pub(super) fn on_listing(&mut self, obstacles: Vec<Obstacle>) {
        self.identities.retain(|(name, _)| obstacles.iter().any(|obstacle| obstacle.contender.name == *name));
        self.obstacles = Some(obstacles);
    }

    pub(super) fn on_identity(&mut self, name: &str, data: &[u8]) {
        if let Some((_, identity)) = self.identities.iter_mut().find(|(asked, _)| &**asked == name) {
            let data = if data == REVOKE { &[] } else { &data[..data.len().min(256)] };
            *identity = Some(String::from_utf8_lossy(data).into_owned());
        }
    }

    /// The watch on `name` is spent. Gives it, if there was one.
    pub(super) fn take_watch(&mut self, name: &str) -> Option<WatchId> {
        let index = self.watches.iter().position(|(watched, _)| &**watched == name)?;
        Some(self.watches.swap_remove(index).1)
    }

    pub(super) fn on_dir_changed(&mut self) {
        self.dir_watch = None;
    }

    /// Another client's node is gone.
    pub(super) fn on_gone(&mut self, name: &str, kind: Kind) {
        let Some(obstacles) = &mut self.obstacles else { return };
        let Some(index) = obstacles.iter().position(|obstacle| &*obstacle.contender.name == name) else { return };
        let gone = obstacles.remove(index).contender;
        // Those before it have probably gone too. One listing tells, where watching them would take a round trip each.
        let is_watched = |name: &Arc<str>| self.watches.iter().any(|(watched, _)| watched == name);
        let stale = obstacles[..index].iter().any(|other| other.local.is_none() && !is_watched(&other.contender.name));
        if stale || kind.must_list_after(gone.marker) {
            (self.obstacles, self.was_blocked) = (None, true);
        }
    }

    pub(super) fn on_local_released(&mut self, node: NodeId) {
        self.obstacles.iter_mut().for_each(|obstacles| obstacles.retain(|obstacle| obstacle.local != Some(node)));
    }

    /// A node of ours is no longer watched by its owner, so it has to be watched like a stranger's.
    pub(super) fn on_local_dead(&mut self, node: NodeId) {
        for obstacle in self.obstacles.iter_mut().flatten().filter(|obstacle| obstacle.local == Some(node)) {
            obstacle.local = None;
        }
    }

    pub(super) fn list(&mut self, mail: &mut Mail<'_>) {
        self.listing = true;
        mail.send(Request::List(mail.dir.clone(), None), NodeStep::List);
    }

    /// Asks for what it takes to learn when the way is free (if the caller `waits`), and who holds (if it `wonders`).
    pub(super) fn follow(&mut self, kind: Kind, waits: bool, wonders: bool, mail: &mut Mail<'_>) {
        let Some(obstacles) = &self.obstacles else {
            if !self.listing && !mail.listing_is_coming {
                self.list(mail);
            }
            return;
        };
        if kind.admits(obstacles.len()) {
            return self.unwatch(mail);
        }
        let dir = mail.dir;
        if waits && matches!(kind, Kind::Permit(_)) && self.dir_watch.is_none() {
            self.dir_watch = Some(mail.watch(|watch| Request::List(dir.clone(), watch), NodeStep::WatchDir));
        }

        let count = if waits { kind.watched(obstacles.iter().rev().map(|other| other.contender.marker)) } else { 0 };
        let nearest = obstacles.iter().rev().take(count).take_while(|other| other.local.is_none());
        let wanted = nearest.map(|other| &other.contender.name);
        for (_, watch) in self.watches.extract_if(.., |(name, _)| !wanted.clone().any(|wanted| wanted == name)) {
            mail.session.unwatch(watch);
        }
        for name in wanted {
            if !self.watches.iter().any(|(watched, _)| watched == name) {
                let step = NodeStep::WatchAhead(name.clone());
                self.watches.push((name.clone(), mail.watch(|w| Request::Read(path::join(dir, name), w), step)));
                if !self.identities.iter().any(|(asked, _)| asked == name) {
                    self.identities.push((name.clone(), None));
                }
            }
        }

        // A waiter asks once, and only the first of this client's. One that will not wait asks until it knows.
        let is_first = || obstacles.iter().all(|other| other.local.is_none());
        if let Some(Obstacle { contender: Contender { name, .. }, local: None }) = obstacles.first()
            && (!waits || (wonders && is_first() && !std::mem::replace(&mut self.holder_asked, true)))
            && !self.identities.iter().any(|(asked, _)| asked == name)
        {
            self.identities.push((name.clone(), None));
            mail.send(Request::Read(path::join(dir, name), None), NodeStep::ReadHolder(name.clone()));
        }
    }

    pub(super) fn unwatch(&mut self, mail: &mut Mail<'_>) {
        let watches = self.watches.drain(..).map(|(_, watch)| watch).chain(self.dir_watch.take());
        watches.for_each(|watch| mail.session.unwatch(watch));
    }
}
