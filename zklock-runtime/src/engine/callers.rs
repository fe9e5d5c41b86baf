//! The claims and queries that await the protocol's effects, and the carrying out of those effects.
//!
//! An effect is carried out in two halves. Under the engine's mutex its result is written where the caller will find
//! it. Whatever may run application code is collected in a [`Deferred`], which runs once the mutex is free.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use tokio::sync::oneshot;

use super::claim::Claim;
use super::telemetry;
use crate::error::LockError;
use crate::messages::{Fault, Response};
use crate::protocol::{ClaimId, Effect, Loss, Note, QueryId, Refusal};
use crate::signal::{Flag, contain_panic};

#[derive(Default)]
pub(super) struct Callers {
    /// From the submission until nothing of the claim is left on the server.
    pub(super) claims: BTreeMap<ClaimId, Arc<Claim>>,
    pub(super) queries: BTreeMap<QueryId, oneshot::Sender<Response>>,
    /// The flags that each watch sets when it fires, in this order: its own, and the one that its owner waits for.
    pub(super) watches: BTreeMap<QueryId, [Arc<Flag>; 2]>,
}

impl Callers {
    pub(super) fn apply(&mut self, effect: Effect, deferred: &mut Deferred) {
        match effect {
            Effect::Granted(id, grant) => self.tell(id, deferred, |claim| claim.decide(Ok(grant))),
            Effect::Refused(id, refusal) => self.tell(id, deferred, |claim| claim.decide(Err(refusal))),
            Effect::MustWait(id) => self.tell(id, deferred, Claim::report_wait),
            Effect::Lost(id, loss) => {
                if let Some(claim) = self.claims.get(&id) {
                    lose(claim, loss, deferred);
                }
            }
            Effect::Revoked(id) => self.tell(id, deferred, Claim::revoke),
            Effect::Cleared(id) => {
                self.tell(id, deferred, Claim::clear);
                self.claims.remove(&id);
            }
            Effect::Responded(id, response) => {
                if let Some(query) = self.queries.remove(&id) {
                    deferred.responses.push((query, response));
                }
            }
            Effect::Outdated(id) => {
                for flag in self.watches.remove(&id).into_iter().flatten() {
                    deferred.raise(&flag);
                }
            }
            Effect::Log(note) => deferred.notes.push(note),
        }
    }

    fn tell(&self, id: ClaimId, deferred: &mut Deferred, write: impl FnOnce(&Claim)) {
        if let Some(claim) = self.claims.get(&id) {
            write(claim);
            deferred.claims.push(claim.clone());
        }
    }

    /// The engine has failed: every holder has lost its lock, and every waiter and query is refused.
    pub(super) fn fail_all(&mut self, error: &LockError, deferred: &mut Deferred) {
        for claim in self.claims.values() {
            lose(claim, Loss::EngineFailed, deferred);
            claim.decide(Err(Refusal::Failed(error.clone())));
            if claim.is_released() {
                claim.clear();
            }
        }
        for flag in std::mem::take(&mut self.watches).into_values().flatten() {
            deferred.raise(&flag);
        }
        for query in std::mem::take(&mut self.queries).into_values() {
            deferred.responses.push((query, Err(Fault::Refused(error.clone()))));
        }
    }
}

fn lose(claim: &Arc<Claim>, loss: Loss, deferred: &mut Deferred) {
    claim.lose(loss);
    deferred.raise(&claim.loss_flag);
    deferred.claims.push(claim.clone());
}

/// What has to wait until the engine's mutex is free, because wakers and log subscribers may run any code.
#[derive(Default)]
#[must_use]
pub(super) struct Deferred {
    /// The claims and the flags whose waiters are to be woken.
    pub(super) claims: Vec<Arc<Claim>>,
    flags: Vec<Arc<Flag>>,
    /// The driver, or the in-process store's other clients.
    pub(super) wakers: Vec<Waker>,
    pub(super) responses: Vec<(oneshot::Sender<Response>, Response)>,
    pub(super) notes: Vec<Note>,
}

impl Deferred {
    /// Sets `flag` now, and wakes its waiters afterwards.
    fn raise(&mut self, flag: &Arc<Flag>) {
        flag.set();
        self.flags.push(flag.clone());
    }

    /// Holders hear first, since a subscriber may block.
    pub(super) fn run(self) {
        self.flags.iter().for_each(|flag| flag.raised.notify_waiters());
        self.claims.iter().for_each(|claim| claim.changed.notify_waiters());
        for waker in self.wakers {
            contain_panic(|| waker.wake());
        }
        for (query, response) in self.responses {
            contain_panic(|| drop(query.send(response)));
        }
        for note in self.notes {
            contain_panic(|| telemetry::log(note));
        }
    }
}
