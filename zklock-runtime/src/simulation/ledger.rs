//! Who is inside which lock, checked at each entry.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use super::network::Network;
use crate::queue::Kind;

pub(super) type Tally = BTreeMap<String, u64>;

/// A stay inside a lock, which lasts while any of its work is alive.
#[derive(Debug)]
pub(super) struct Stay {
    pub(super) path: String,
    pub(super) kind: Kind,
    pub(super) token: i64,
    pub(super) batched: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) tally: Tally,
    stays: Vec<Weak<Stay>>,
    history: Vec<(String, Kind, i64)>,
    /// The tokens under which a body was cut short.
    spoiled: Vec<i64>,
    last_call: u64,
    /// The latest call served, for each process and path.
    served: BTreeMap<(usize, String), u64>,
}

impl Ledger {
    pub(super) fn count(&mut self, what: &str) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    pub(super) fn next_call(&mut self) -> u64 {
        self.last_call += 1;
        self.last_call
    }

    pub(super) fn check_local_order(&mut self, process: usize, path: &str, call: u64) {
        let before = self.served.insert((process, path.into()), call);
        assert!(before < Some(call), "call {call} on {path} was overtaken in its own process by {before:?}");
    }

    pub(super) fn spoil(&mut self, token: i64) {
        self.spoiled.push(token);
    }

    pub(super) fn enter(&mut self, stay: Stay, network: &Network) -> Rc<Stay> {
        let Stay { path, kind, token, batched } = &stay;
        assert!(!network.unusable.contains(token), "{stay:?} was granted at the counter's end");
        if network.sabotaged.contains(token) {
            self.count("excused");
            return self.stay(stay);
        }
        assert!(network.tree.ephemerals().iter().any(|(_, node)| node.zxid == *token), "{stay:?} has no node");
        assert!(!self.spoiled.contains(token), "{stay:?} reuses the token of a body that was cut short");

        let conflicts = |other: Kind| !(*kind == Kind::Read && other == Kind::Read);
        let inside = self.stays.iter().filter_map(Weak::upgrade);
        let others: Vec<_> = inside
            .filter(|other| other.path == *path && conflicts(other.kind) && !network.sabotaged.contains(&other.token))
            .collect();
        let room = if let Kind::Permit(permits) = kind { *permits as usize } else { 1 };
        assert!(others.len() < room, "{stay:?} entered while {others:?} were inside");

        let earlier = self.history.iter().filter(|(on, other, _)| on == path && conflicts(*other) && room == 1);
        match earlier.map(|(.., token)| *token).max() {
            Some(highest) if highest == *token && *batched => self.count("batch shared"),
            highest => assert!(highest < Some(*token), "{stay:?} was served after token {highest:?}"),
        }
        self.history.push((path.clone(), *kind, *token));
        self.count(format!("{kind:?}").trim_end_matches(|c: char| !c.is_alphabetic()));
        self.stay(stay)
    }

    /// Records a stay without checking it.
    pub(super) fn stay(&mut self, stay: Stay) -> Rc<Stay> {
        let stay = Rc::new(stay);
        self.stays.push(Rc::downgrade(&stay));
        stay
    }
}
