//! The grants that have reached a client's callers. Only the client of a `TestStore` keeps this.
//!
//! The nodes do not show whether a caller has seen its grant, and that decides what deleting one does: a caller that
//! has not just queues again.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::signal::{Listener, Signal, lock};

/// How many grants the history keeps.
const HISTORY_LIMIT: usize = 1_000_000;

#[derive(Default)]
pub(crate) struct GrantLog {
    grants: Mutex<Grants>,
    granted: Signal,
}

#[derive(Default)]
struct Grants {
    /// How many calls hold each path and token now. Callers in a batch share both.
    holders: BTreeMap<(Arc<str>, i64), usize>,
    /// The path of each grant, oldest first.
    history: Vec<Arc<str>>,
    history_overflowed: bool,
}

impl GrantLog {
    pub(crate) fn granted(&self, path: &Arc<str>, token: i64) {
        let mut grants = lock(&self.grants);
        *grants.holders.entry((path.clone(), token)).or_default() += 1;
        if grants.history.len() < HISTORY_LIMIT {
            grants.history.push(path.clone());
        } else {
            grants.history_overflowed = true;
        }
        drop(grants);
        self.granted.raise();
    }

    pub(crate) fn released(&self, path: &Arc<str>, token: i64) {
        let grant = (path.clone(), token);
        let mut grants = lock(&self.grants);
        if let Some(holders) = grants.holders.remove(&grant).filter(|holders| *holders > 1) {
            grants.holders.insert(grant, holders - 1);
        }
    }

    pub(crate) fn is_held(&self, path: &Arc<str>, token: i64) -> bool {
        lock(&self.grants).holders.contains_key(&(path.clone(), token))
    }

    /// `None` if there have been more grants than the history keeps.
    pub(crate) fn history(&self) -> Option<Vec<String>> {
        let grants = lock(&self.grants);
        (!grants.history_overflowed).then(|| grants.history.iter().map(|path| path.to_string()).collect())
    }

    /// Listens for the next grant.
    pub(crate) fn listener(&self) -> Listener {
        self.granted.listener()
    }
}
