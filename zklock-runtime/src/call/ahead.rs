//! Claims that a call makes before their turn, so that a free list or permit takes one round trip.
//!
//! A call may queue on all its nodes at once, but it must not *wait* like that: it would deadlock with anybody who takes
//! the same nodes one by one. So as soon as a claim has to wait, a task gives up those after it, even if nobody polls the call.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::engine::{Ticket, task};
use crate::protocol::Ending;
use crate::signal::lock;

/// The claims that follow the one being awaited, in order and without a gap. Dropping this gives them up.
#[derive(Default)]
pub(super) struct ClaimsAhead(Option<Arc<Mutex<VecDeque<Ticket>>>>);

impl ClaimsAhead {
    /// Makes the claims that follow `awaited`, as far as the first that is known to have to wait.
    pub(super) fn new(awaited: &Ticket, mut following: impl Iterator<Item = Ticket>) -> Self {
        let mut tickets = VecDeque::new();
        while !tickets.back().unwrap_or(awaited).claim.must_wait()
            && let Some(ticket) = following.next()
        {
            tickets.push_back(ticket);
        }
        if tickets.is_empty() {
            return Self(None);
        }
        let claims: Vec<_> = std::iter::once(awaited).chain(&tickets).map(|ticket| ticket.claim.clone()).collect();
        let tickets = Arc::new(Mutex::new(tickets));
        let ahead = Self(Some(tickets.clone()));
        drop(task::spawn(async move {
            for (position, claim) in claims.iter().enumerate() {
                claim.until(|claim| claim.must_wait() || claim.outcome().is_some() || claim.is_cleared()).await;
                if claim.must_wait() {
                    return give_up_last(&tickets, claims.len() - position - 1);
                }
            }
        }));
        ahead
    }

    pub(super) fn take_next(&mut self) -> Option<Ticket> {
        lock(self.0.as_ref()?).pop_front()
    }
}

impl Drop for ClaimsAhead {
    fn drop(&mut self) {
        self.0.iter().for_each(|tickets| give_up_last(tickets, usize::MAX));
    }
}

fn give_up_last(tickets: &Mutex<VecDeque<Ticket>>, count: usize) {
    let mut tickets = lock(tickets);
    let kept = tickets.len().saturating_sub(count);
    let given_up = tickets.split_off(kept);
    // A release calls into the engine, which must not happen under a mutex.
    drop(tickets);
    given_up.into_iter().for_each(|mut ticket| ticket.release(Ending::Withdrawn, None));
}
