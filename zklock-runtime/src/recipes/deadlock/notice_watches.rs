//! Which of many wanted locks have notices beside them.
//!
//! A round cannot list the notices of thousands of wanted locks, and most locks have none. So a client that wants more
//! locks than one search starts at watches whether their notice directories exist. The watches only decide where to
//! search first, and nothing that they tell is part of the proof of a cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;

use crate::engine::{Engine, WatchTicket};
use crate::messages::Reply;
use crate::names::Notice;
use crate::protocol::Aspect;

/// This leaves two thirds of the client's watches to the application.
const MAX_WATCHES: usize = 32 * 1024;
/// One round sets at most so many watches.
const MAX_NEW_WATCHES: usize = 4096;
/// So many watches are requested at once, so that the application's own do not queue behind them.
const WIDTH: usize = 64;

/// What is known of the notices beside a lock, from the most promising to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Activity {
    /// This round has found the notice directory for the first time.
    New,
    /// The notice directory exists.
    Ongoing,
    /// The notice directory is not watched.
    Unknown,
    /// The notice directory does not exist.
    Quiet,
}

/// The watches, by the directories of the wanted locks. Dropping them calls the engine, so no mutex may be held then.
#[derive(Default)]
pub(super) struct NoticeWatches(BTreeMap<Arc<str>, (Activity, WatchTicket)>);

impl NoticeWatches {
    pub(super) fn activity(&self, dir: &str) -> Activity {
        self.0.get(dir).map_or(Activity::Unknown, |(activity, _)| *activity)
    }

    /// Watches the notice directories of the locks in `dirs`, the first ones first, and of no other locks.
    pub(super) async fn update(&mut self, engine: &Arc<Engine>, dirs: &[Arc<str>]) {
        let (wanted, mut fired) = (dirs.iter().collect::<BTreeSet<_>>(), Vec::new());
        self.0.retain(|dir, (activity, ticket)| {
            *activity = (*activity).max(Activity::Ongoing);
            if ticket.is_outdated() && wanted.contains(dir) {
                fired.push(dir.clone());
            }
            wanted.contains(dir) && !ticket.is_outdated()
        });
        let mut distinct = BTreeSet::new();
        let missing = fired.iter().chain(dirs).filter(|dir| !self.0.contains_key(*dir) && distinct.insert(*dir));
        let missing: Vec<_> = missing.take(MAX_NEW_WATCHES.min(MAX_WATCHES - self.0.len())).cloned().collect();

        // Each round asks the tickets which watches have fired, so nobody waits for this flag.
        let changes = Arc::default();
        for some in missing.chunks(WIDTH) {
            let watch = |dir: &Arc<str>| engine.watch(Notice::directory(dir), Aspect::Existence, &changes);
            let (responses, watched_before) =
                (join_all(some.iter().map(watch).collect::<Vec<_>>()).await, self.0.len());
            for (dir, response) in some.iter().zip(responses) {
                if let Ok(Some((Reply::Exists(exists), ticket))) = response {
                    self.0.insert(dir.clone(), (if exists { Activity::New } else { Activity::Quiet }, ticket));
                }
            }
            // The client is cut off, shut down or out of watches. The search itself may still work.
            if self.0.len() == watched_before {
                return;
            }
        }
    }
}
