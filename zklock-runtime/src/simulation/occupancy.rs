//! Who is inside which lock, checked at each entry.
//!
//! Two overlaps are excused, since no library can prevent them. One is with a holder whose node was deleted by force.
//! The other is with a body that began before its own process was paused, and that body must never be polled again.
//!
//! A body that is cut short may have sent a write, which lands a little later. Nobody may enter before that.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::Tally;
use super::process::PauseRecord;
use crate::backend::tree::Tree;
use crate::names::Kind;
use crate::time::Moment;

/// A stay inside a lock, which lasts while any of its work is alive.
#[derive(Clone, Debug)]
pub(super) struct Stay {
    path: String,
    kind: Kind,
    token: i64,
    is_batched: bool,
    /// The pauses of the holder's process, and how many it had had when the stay began.
    pauses: Rc<PauseRecord>,
    earlier_pauses: u64,
    /// Set once somebody else has entered beside this stay, during a pause.
    is_overtaken: Cell<bool>,
}

impl Stay {
    pub(super) fn new(path: &str, kind: Kind, token: i64, is_batched: bool, pauses: Rc<PauseRecord>) -> Self {
        let earlier_pauses = pauses.count.get();
        Self { path: path.into(), kind, token, is_batched, pauses, earlier_pauses, is_overtaken: Cell::new(false) }
    }

    pub(super) fn assert_may_run(&self) {
        assert!(!self.is_overtaken.get(), "{self:?} ran on after its pause, though its lock had passed on");
    }

    fn is_caught_in_pause(&self) -> bool {
        self.pauses.is_unaware.get() && self.pauses.count.get() > self.earlier_pauses
    }

    /// How many stays that conflict the lock admits at once.
    fn capacity(&self) -> usize {
        if let Kind::Permit(permits) = self.kind { permits as usize } else { 1 }
    }

    fn conflicts_with(&self, path: &str, kind: Kind) -> bool {
        self.path == path && !(self.kind == Kind::Read && kind == Kind::Read)
    }
}

#[derive(Default)]
pub(super) struct Occupancy {
    pub(super) tally: Tally,
    /// Makes the callers switch the lock delay off.
    pub(super) skips_lock_delay: bool,
    /// The nodes that were removed by force, each with its token.
    sabotaged: Vec<(Arc<str>, i64)>,
    stays: Vec<Weak<Stay>>,
    history: Vec<(String, Kind, i64)>,
    /// The paths and tokens under which a body was cut short.
    spoiled: BTreeSet<(String, i64)>,
    /// The stays that were cut short, each with the moment at which its write lands.
    late_writes: Vec<(Stay, Moment)>,
    last_call: u64,
    /// The latest call served, and how many calls have been overtaken, for each process and path.
    served: BTreeMap<(usize, String), (u64, usize)>,
}

impl Occupancy {
    pub(super) fn without_lock_delay() -> Self {
        Self { skips_lock_delay: true, ..Self::default() }
    }

    pub(super) fn count(&mut self, what: &str) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    pub(super) fn next_call(&mut self) -> u64 {
        self.last_call += 1;
        self.last_call
    }

    /// Checks that no more calls of a process are overtaken on a path than have stepped back there.
    pub(super) fn check_local_order(&mut self, process: usize, path: &str, call: u64, step_backs: usize) {
        let (latest, overtaken) = self.served.entry((process, path.into())).or_default();
        *overtaken += usize::from(call < *latest);
        assert!(*overtaken <= step_backs, "call {call} on {path} was overtaken in its own process by {latest}");
        *latest = call.max(*latest);
    }

    pub(super) fn note_cut_short(&mut self, stay: &Stay) {
        self.spoiled.insert((stay.path.clone(), stay.token));
    }

    pub(super) fn note_late_write(&mut self, stay: &Stay, lands: Moment) {
        self.count("late write");
        self.late_writes.push((stay.clone(), lands));
    }

    /// Checks that no write of an earlier stay is still on its way as `stay` begins.
    pub(super) fn check_late_writes(&mut self, stay: &Stay, now: Moment) {
        self.late_writes.retain(|(writer, lands)| now < *lands && find_node(&self.sabotaged, writer).is_none());
        let writers = self.late_writes.iter().filter(|(writer, _)| writer.conflicts_with(&stay.path, stay.kind));
        let tokens: BTreeSet<_> = writers.map(|(writer, _)| writer.token).collect();
        let is_excused = find_node(&self.sabotaged, stay).is_some();
        assert!(is_excused || tokens.len() < stay.capacity(), "{stay:?} entered before a late write had landed");
    }

    pub(super) fn note_sabotage(&mut self, node: Arc<str>, token: i64) {
        self.sabotaged.push((node, token));
    }

    pub(super) fn enter(&mut self, stay: Stay, tree: &Tree) -> Rc<Stay> {
        let nodes: Vec<_> = tree.ephemerals().into_iter().map(|(node, stat)| (node, stat.zxid)).collect();
        let node = find_node(&nodes, &stay).or(find_node(&self.sabotaged, &stay));
        let node = node.unwrap_or_else(|| panic!("{stay:?} has no node"));
        let sequence: i32 = node[node.len() - 10..].parse().unwrap();
        assert!(sequence < i32::MAX - 100, "{stay:?} was granted at the counter's end");

        if find_node(&self.sabotaged, &stay).is_some() {
            self.count("excused by sabotage");
        } else {
            self.check_exclusion(&stay, &nodes);
            self.check_token(&stay);
            self.count(format!("{:?}", stay.kind).trim_end_matches(|c: char| !c.is_alphabetic()));
        }
        self.enter_unchecked(stay)
    }

    fn check_exclusion(&mut self, stay: &Stay, nodes: &[(Arc<str>, i64)]) {
        self.stays.retain(|other| other.strong_count() > 0);
        let inside = self.stays.iter().filter_map(Weak::upgrade);
        let (paused, others): (Vec<_>, Vec<_>) = inside
            .filter(|other| other.conflicts_with(&stay.path, stay.kind) && find_node(&self.sabotaged, other).is_none())
            .partition(|other| other.is_caught_in_pause() && find_node(nodes, other).is_none());
        for other in paused {
            other.is_overtaken.set(true);
            self.count("excused by a pause");
        }
        assert!(others.len() < stay.capacity(), "{stay:?} entered while {others:?} were inside");
    }

    fn check_token(&mut self, stay: &Stay) {
        let is_spoiled = self.spoiled.contains(&(stay.path.clone(), stay.token));
        assert!(!is_spoiled, "{stay:?} reuses the token of a body that was cut short");
        if matches!(stay.kind, Kind::Permit(_)) {
            return;
        }
        let earlier = self.history.iter().filter(|(path, kind, _)| stay.conflicts_with(path, *kind));
        match earlier.map(|(.., token)| *token).max() {
            Some(highest) if highest == stay.token && stay.is_batched => self.count("batch shared"),
            highest => assert!(highest < Some(stay.token), "{stay:?} was served after token {highest:?}"),
        }
        self.history.push((stay.path.clone(), stay.kind, stay.token));
    }

    pub(super) fn enter_unchecked(&mut self, stay: Stay) -> Rc<Stay> {
        let stay = Rc::new(stay);
        self.stays.push(Rc::downgrade(&stay));
        stay
    }
}

/// The path of the stay's node. The nodes of one multi share a zxid, so the token alone does not identify it.
fn find_node<'a>(nodes: &'a [(Arc<str>, i64)], stay: &Stay) -> Option<&'a str> {
    let is_inside = |node: &str| node.strip_prefix(&stay.path).is_some_and(|rest| rest.starts_with('/'));
    nodes.iter().find(|(node, token)| *token == stay.token && is_inside(node)).map(|(node, _)| &**node)
}
