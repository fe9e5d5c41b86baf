//! Words that all processes share: the phase of a run, its count of cycles, and the exclusion check.
//!
//! `peers/CuratorWorker.java` uses the same layout and the same operations.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, ensure};

/// Names the board's file, and makes this executable a worker.
pub(crate) const BOARD_VARIABLE: &str = "BENCHMARK_BOARD";

const PHASE: usize = 0;
const CYCLES: usize = 8;
const OVERLAPS: usize = 16;
const OUT_OF_TURN: usize = 17;
const FIRST_SLOT: usize = 24;
/// A cache line. The first word counts the bodies inside, and the second is the last ticket.
const SLOT_WORDS: usize = 8;
/// No run has more callers, and the ordinary load has no more keys.
const SLOTS: usize = 10_000;

#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Phase {
    Ramp = 0,
    Measure = 1,
    Stop = 2,
}

#[derive(Clone, Copy)]
pub(crate) struct Board(&'static [AtomicI64]);

impl Board {
    pub(crate) fn map(file: &File) -> io::Result<Self> {
        crate::os::map_words(file, FIRST_SLOT + SLOTS * SLOT_WORDS).map(Self)
    }

    pub(crate) fn reset(self) {
        self.0.iter().for_each(|word| word.store(0, SeqCst));
    }

    pub(crate) fn phase(self) -> Phase {
        [Phase::Ramp, Phase::Measure, Phase::Stop][self.0[PHASE].load(SeqCst) as usize]
    }

    pub(crate) fn set_phase(self, phase: Phase) {
        self.0[PHASE].store(phase as i64, SeqCst);
    }

    pub(crate) fn cycles(self) -> u64 {
        self.0[CYCLES].load(SeqCst) as u64
    }

    /// The body of every contender. Callers of one key share a `slot`, and `ticket` is the node's place in the queue.
    /// A lock that has no queue gives 0.
    ///
    /// Bodies this short seldom overlap even with no lock at all, but they do run out of turn, so both are counted.
    pub(crate) fn body(self, slot: usize, ticket: i64) {
        self.enter(slot, ticket);
        self.leave(slot);
    }

    pub(crate) fn leave(self, slot: usize) {
        self.0[FIRST_SLOT + slot * SLOT_WORDS].fetch_sub(1, SeqCst);
    }

    pub(crate) fn enter(self, slot: usize, ticket: i64) {
        let slot = &self.0[FIRST_SLOT + slot * SLOT_WORDS..];
        if slot[0].fetch_add(1, SeqCst) != 0 {
            self.0[OVERLAPS].fetch_add(1, SeqCst);
        }
        if slot[1].swap(ticket, SeqCst) > ticket {
            self.0[OUT_OF_TURN].fetch_add(1, SeqCst);
        }
        self.0[CYCLES].fetch_add(1, SeqCst);
    }

    pub(crate) fn check_exclusion(self) -> Result<()> {
        let [overlaps, out_of_turn] = [OVERLAPS, OUT_OF_TURN].map(|word| self.0[word].load(SeqCst));
        ensure!(
            overlaps + out_of_turn == 0,
            "exclusion violated: of {} bodies, {overlaps} overlapped another and {out_of_turn} ran out of turn",
            self.cycles()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Board;

    fn two_views() -> [Board; 2] {
        let file = tempfile::tempfile().unwrap();
        [(); 2].map(|()| Board::map(&file).unwrap())
    }

    #[test]
    fn bodies_in_turn_or_on_different_keys_pass() {
        let [one, other] = two_views();
        one.enter(1, 9);
        [(one, 3), (other, 3), (one, 4)].into_iter().for_each(|(board, ticket)| board.body(0, ticket));
        other.check_exclusion().unwrap();
        assert_eq!(other.cycles(), 4);
    }

    #[test]
    fn an_overlap_is_caught() {
        let [one, other] = two_views();
        one.enter(0, 1);
        other.body(0, 2);
        assert!(one.check_exclusion().unwrap_err().to_string().contains("1 overlapped another and 0 ran"));
    }

    #[test]
    fn a_body_out_of_turn_is_caught() {
        let [one, other] = two_views();
        one.body(0, 2);
        other.body(0, 1);
        assert!(one.check_exclusion().unwrap_err().to_string().contains("0 overlapped another and 1 ran"));
    }
}
