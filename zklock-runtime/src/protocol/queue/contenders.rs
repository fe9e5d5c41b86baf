//! The contenders in a directory as one session knows them.
//!
//! The knowledge starts from a listing. Contenders are struck off as they are known to be gone, and a node of ours is
//! added if its number shows that nobody has come in between. So if one of our nodes is here, every contender before
//! it is here too, with one exception: a Curator writer that downgrades leaves a read node in its own place.

use crate::names::{Contender, Kind, Marker};
use crate::protocol::NodeId;

/// A listing of so many contenders costs more than a round trip on most links.
const MANY: usize = 64;

pub(super) struct ContenderEntry {
    pub(super) contender: Contender,
    /// Set for a node of ours that is in use. It needs no watch, since we learn of its release before the server does.
    pub(super) own: Option<NodeId>,
}

#[derive(Default)]
pub(super) struct Contenders {
    /// The contenders, in the order in which they are served.
    entries: Vec<ContenderEntry>,
    /// The highest number up to which nobody has been missed.
    complete_to: Option<i64>,
    /// The highest number among other clients' contenders that have been struck off.
    last_gone: Option<i64>,
    /// Another client's writer has been struck off, and may have left a read node behind.
    writer_gone: bool,
}

/// What is in the way of one of our nodes.
pub(super) struct Obstacles<'a> {
    contenders: &'a Contenders,
    /// The contenders up to the node's number, itself included.
    earlier: &'a [ContenderEntry],
    node: NodeId,
    kind: Kind,
}

impl Contenders {
    /// Our released nodes are left out of `entries`, but count towards the `highest_number` of their listing.
    pub(super) fn new(entries: Vec<ContenderEntry>, highest_number: Option<i64>) -> Self {
        Self { entries, complete_to: highest_number, last_gone: None, writer_gone: false }
    }

    pub(super) fn first(&self) -> Option<&ContenderEntry> {
        self.entries.first()
    }

    fn position(&self, contender: &Contender) -> Option<usize> {
        let start = self.entries.partition_point(|entry| entry.contender.sequence < contender.sequence);
        let mut peers = self.entries[start..].iter().take_while(|entry| entry.contender.sequence == contender.sequence);
        peers.position(|entry| entry.contender.name == contender.name).map(|offset| start + offset)
    }

    pub(super) fn contains(&self, contender: &Contender) -> bool {
        self.position(contender).is_some()
    }

    /// Other clients' contenders may have gone unnoticed, if nobody has been watching them.
    fn are_all_ours(&self) -> bool {
        self.entries.iter().all(|entry| entry.own.is_some())
    }

    pub(super) fn are_many_and_ours(&self) -> bool {
        self.entries.len() >= MANY && self.are_all_ours()
    }

    /// Whether a listing could show nobody else before this new node of ours.
    ///
    /// That spares a process from listing all its earlier permits for each new one. A watched node of ours shows that the
    /// directory has not been removed and made anew since its listing.
    pub(super) fn is_next(&self, contender: &Contender, is_watched: impl Fn(NodeId) -> bool) -> bool {
        self.complete_to == Some(contender.sequence - 1)
            && self.are_all_ours()
            && self.entries.iter().filter_map(|entry| entry.own).any(is_watched)
    }

    /// Adds a node of ours that [is next](Self::is_next).
    pub(super) fn push_own(&mut self, contender: Contender, node: NodeId) {
        self.complete_to = Some(contender.sequence);
        self.entries.push(ContenderEntry { contender, own: Some(node) });
    }

    /// A node of ours has been released. Its body is over, so our later nodes need not wait for the delete.
    pub(super) fn remove_own(&mut self, contender: &Contender) {
        if let Some(position) = self.position(contender) {
            self.entries.remove(position);
        }
    }

    /// Another client's node is gone.
    pub(super) fn remove_foreign(&mut self, contender: &Contender) {
        if let Some(position) = self.position(contender) {
            self.entries.remove(position);
            self.last_gone = self.last_gone.max(Some(contender.sequence));
            self.writer_gone |= contender.marker == Marker::Write;
        }
    }

    /// A node of ours is no longer watched by its holder, so its successors have to watch it like another client's.
    pub(super) fn disown(&mut self, contender: &Contender) {
        if let Some(position) = self.position(contender) {
            self.entries[position].own = None;
        }
    }

    /// Whether a newcomer of this kind would have to wait.
    pub(super) fn would_block(&self, kind: Kind) -> bool {
        !kind.may_hold(self.entries.iter().map(|entry| &entry.contender))
    }

    /// What is in the way of one of our nodes. `None` if the node is not among the known contenders.
    pub(super) fn obstacles(&self, node: NodeId, own: &Contender, kind: Kind) -> Option<Obstacles<'_>> {
        self.position(own)?;
        // One with the very same number counts as earlier.
        let end = self.entries.partition_point(|entry| entry.contender.sequence <= own.sequence);
        Some(Obstacles { contenders: self, earlier: &self.entries[..end], node, kind })
    }
}

impl<'a> Obstacles<'a> {
    /// The obstacles, from the first in the queue to the nearest.
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &'a ContenderEntry> + use<'a> {
        let (node, kind) = (self.node, self.kind);
        self.earlier.iter().filter(move |entry| entry.own != Some(node) && kind.minds(entry.contender.marker))
    }

    /// Whether the grant rule lets the node pass.
    pub(super) fn admit(&self) -> bool {
        self.kind.may_hold(self.iter().map(|entry| &entry.contender))
    }

    pub(super) fn foreign(&self) -> impl Iterator<Item = &'a ContenderEntry> + use<'a> {
        self.iter().filter(|entry| entry.own.is_none())
    }

    /// The other clients' nodes that the node has to watch, from the nearest on.
    pub(super) fn to_watch(&self) -> Vec<Contender> {
        let count = self.kind.watched(self.iter().rev().map(|entry| entry.contender.marker));
        let nearest = self.iter().rev().take(count);
        nearest.take_while(|entry| entry.own.is_none()).map(|entry| entry.contender.clone()).collect()
    }

    /// Whether a mutex has more of other clients' nodes right before it than the two that it watches.
    pub(super) fn outnumber_watches(&self) -> bool {
        let is_foreign_mutex = |entry: &&ContenderEntry| entry.own.is_none() && entry.contender.marker == Marker::Mutex;
        self.kind == Kind::Mutex && self.iter().rev().take(3).filter(is_foreign_mutex).count() == 3
    }

    /// Whether only a new listing can say what is in the way.
    pub(super) fn are_outdated(&self, is_watched: impl Fn(&Contender) -> bool) -> bool {
        if self.contenders.writer_gone && self.kind != Kind::Read {
            return true;
        }
        // If a predecessor was deleted, earlier nodes probably were too, so list again. Watching them would take a
        // round trip each.
        let Some(last_gone) = self.contenders.last_gone else { return false };
        let mut earlier = self.foreign().take_while(|entry| entry.contender.sequence < last_gone);
        earlier.any(|entry| !is_watched(&entry.contender))
    }
}
