//! Guesses, from recent responses, about which writes will succeed. A wrong guess costs a round trip and nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::ancestry;
use crate::protocol::session::Grouping;
use crate::time::Moment;

/// After this many new keys in a row, the next one is expected to be new as well.
const SHORTEST_STREAK: u32 = 4;
const LONGEST_STREAK: u32 = 1024;
/// How long the writes below a directory go alone after one of them was refused.
const SUSPICION: Duration = Duration::from_secs(60);
/// With more suspect directories than this, every write goes alone for a while.
const MAX_SUSPECTS: usize = 1024;

pub(in crate::protocol) struct Forecast {
    new_keys_in_a_row: u32,
    /// The streak that a guess needs. It doubles with each wrong guess, so a mix of old and new keys soon gets no guesses.
    streak_needed: u32,
    /// Directories below which a write has been refused, and until when that counts.
    suspects: BTreeMap<Arc<str>, Moment>,
    all_suspect_until: Moment,
}

impl Default for Forecast {
    fn default() -> Self {
        Self {
            new_keys_in_a_row: 0,
            streak_needed: SHORTEST_STREAK,
            suspects: BTreeMap::new(),
            all_suspect_until: Moment::default(),
        }
    }
}

impl Forecast {
    pub(in crate::protocol) fn expects_new_key(&self) -> bool {
        self.new_keys_in_a_row >= self.streak_needed
    }

    pub(in crate::protocol) fn on_new_key(&mut self) {
        self.new_keys_in_a_row = self.new_keys_in_a_row.saturating_add(1);
        if self.new_keys_in_a_row >= LONGEST_STREAK {
            self.streak_needed = SHORTEST_STREAK;
        }
    }

    pub(in crate::protocol) fn on_existing_key(&mut self) {
        if self.expects_new_key() {
            self.streak_needed = (self.streak_needed * 2).min(LONGEST_STREAK);
        }
        self.new_keys_in_a_row = 0;
    }

    /// A write in or below `dir` has been refused, as by an ACL or a quota.
    pub(in crate::protocol) fn on_refused(&mut self, dir: &str, now: Moment) {
        if self.suspects.len() >= MAX_SUSPECTS {
            self.suspects.retain(|_, until| *until > now);
        }
        if self.suspects.len() >= MAX_SUSPECTS {
            self.suspects.clear();
            self.all_suspect_until = now + SUSPICION;
        }
        self.suspects.insert(dir.into(), now + SUSPICION);
    }

    /// Whether a write in `dir` may share a multi, which its failure would roll back.
    pub(in crate::protocol) fn grouping(&self, dir: &str, now: Moment) -> Grouping {
        let is_suspect = |dir| self.suspects.get(dir).is_some_and(|until| now < *until);
        let goes_alone = now < self.all_suspect_until || ancestry(dir).any(is_suspect);
        if goes_alone { Grouping::Alone } else { Grouping::Combinable }
    }
}
