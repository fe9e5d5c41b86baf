//! The claims that an attempt makes before their turn, so that a free list or permit takes one round trip.
//!
//! An attempt may queue on all its nodes at once, but it must not *wait* like that: it would deadlock with anybody who
//! takes the same nodes one by one. So as soon as a claim has to wait, those after it are given up. The claim's own
//! signal does that, so it happens even if nobody polls the call.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Wake, Waker};

use crate::engine::{Claim, Ticket};
use crate::signal::{Listener, lock};

/// The claims for the nodes that follow the one in turn, in order and without a gap, each with its place in the row.
type Row = Mutex<VecDeque<(usize, Ticket)>>;

pub(super) struct Lookahead {
    row: Option<Arc<Row>>,
    /// One for each claim of the row, and one for the claim before it.
    tripwires: Vec<Listener>,
    /// How many claims to make ahead. After a wait it starts again from none, and grows by one with each grant, so a
    /// list of busy paths wastes at most two claims for each path.
    reach: usize,
}

impl Default for Lookahead {
    fn default() -> Self {
        Self { row: None, tripwires: Vec::new(), reach: usize::MAX }
    }
}

impl Lookahead {
    /// The claim for the node whose turn has come, if it was made ahead.
    pub(super) fn take_next(&mut self) -> Option<Ticket> {
        lock(self.row.as_ref()?).pop_front().map(|(_, ticket)| ticket)
    }

    /// Makes the claims that are `following` the one in turn, until one is known to have to wait.
    pub(super) fn start_row(&mut self, in_turn: &Ticket, mut following: impl Iterator<Item = Ticket>) {
        let mut row = VecDeque::new();
        let mut must_wait = in_turn.claim.must_wait();
        while !must_wait
            && row.len() < self.reach
            && let Some(ticket) = following.next()
        {
            must_wait = ticket.claim.must_wait();
            row.push_back((row.len() + 1, ticket));
        }
        if row.is_empty() {
            return;
        }
        let claims: Vec<_> = std::iter::once(in_turn)
            .chain(row.iter().map(|(_, ticket)| ticket))
            .map(|ticket| ticket.claim.clone())
            .collect();
        let row = Arc::new(Mutex::new(row));
        let arm = |(place, claim): (usize, Arc<Claim>)| {
            let mut listener = claim.signal.listener();
            let tripwire = Waker::from(Arc::new(Tripwire { row: Arc::downgrade(&row), place, claim }));
            listener.arm(&mut Context::from_waker(&tripwire));
            // The claim may have been told before the listener was armed.
            tripwire.wake();
            listener
        };
        self.tripwires = claims.into_iter().enumerate().map(arm).collect();
        self.row = Some(row);
    }

    /// The node in turn has been granted.
    pub(super) fn on_grant(&mut self) {
        self.reach = self.reach.saturating_add(1);
    }

    /// The node in turn has somebody in its way, or the attempt starts that path again.
    pub(super) fn give_up(&mut self) {
        if let Some(row) = self.row.take() {
            give_up_after(&row, 0);
        }
        self.tripwires.clear();
        self.reach = 0;
    }
}

impl Drop for Lookahead {
    /// A tripwire may hold on to the row for a moment, and the releases have to start now.
    fn drop(&mut self) {
        self.give_up();
    }
}

/// Gives up the rest of the row if the claim at this place has to wait.
struct Tripwire {
    row: Weak<Row>,
    place: usize,
    claim: Arc<Claim>,
}

impl Wake for Tripwire {
    fn wake(self: Arc<Self>) {
        if self.claim.must_wait()
            && let Some(row) = self.row.upgrade()
        {
            give_up_after(&row, self.place);
        }
    }
}

fn give_up_after(row: &Row, place: usize) {
    let mut row = lock(row);
    let kept = row.partition_point(|(own, _)| *own <= place);
    let given_up = row.split_off(kept);
    // Dropping a ticket calls into the engine, which must not happen under a mutex.
    drop(row);
    drop(given_up);
}
