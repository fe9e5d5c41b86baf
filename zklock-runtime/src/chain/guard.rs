//! The guard: what acquiring a lock gives, and what every way to use a lock builds on.

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use super::call::Call;
use super::hold::Hold;
use crate::engine::telemetry::{self, CallRecord};
use crate::error::LockError;

/// How far the work under a guard has got. It decides what dropping the guard does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// No body has been polled. This is also the state of a `LockGuard`, whose work zklock does not see.
    NotStarted,
    /// The body is being polled. A guard that is dropped in this state is dropped by the body's panic.
    Polling,
    /// The body is waiting. A guard that is dropped in this state has been cut short, so the lock delay applies.
    Suspended,
    Returned,
    /// The body has returned an error, and its caller is no longer there to see it.
    FailedUnseen,
}

/// One share in a [`Hold`]: that of a body, of a scoped future, or of a `LockGuard`.
pub(crate) struct Guard {
    pub(crate) hold: Arc<Hold>,
    pub(crate) progress: Progress,
    /// The least lock delay, whatever that of the innermost call is. A scope has the delay of the lock that it is for.
    pub(crate) least_delay: Duration,
    /// `None` for a re-entry or a scope, which take no lock and are not counted as one.
    record: Option<Box<CallRecord>>,
}

impl Guard {
    pub(crate) fn new(hold: Arc<Hold>, record: Option<Box<CallRecord>>) -> Self {
        let mut guard = Self { hold, progress: Progress::NotStarted, least_delay: Duration::ZERO, record };
        if let (Some(record), Some(first)) = (&mut guard.record, guard.hold.call.paths.first()) {
            record.granted(&first.path, first.token);
        }
        guard
    }

    pub(crate) fn call(&self) -> &Arc<Call> {
        &self.hold.call
    }

    /// Records in `error` whether the body had started, and which body is around it.
    pub(crate) fn note_what_has_run(&self, error: LockError) -> LockError {
        error.with_body_started(self.progress != Progress::NotStarted)
    }

    /// Releases, and makes `error` the outcome of the call. It is for an error that comes before or after the body.
    pub(crate) fn fail(mut self, error: LockError) -> LockError {
        let error = self.note_what_has_run(error.at(self.call().first_path()));
        self.progress = Progress::Returned;
        if let Some(mut record) = self.record.take() {
            record.end(Some(&error));
        }
        error
    }

    /// Releases at once, and gives a wait for the server to have deleted the nodes.
    ///
    /// The wait lasts at most `connect_timeout`, after any lock delay.
    pub(crate) fn release(self) -> impl Future<Output = ()> + Send + use<> {
        let call = self.call().clone();
        drop(self);
        let claims: Vec<_> = call.own_nodes().map(|node| node.claim.clone()).collect();
        let delay = call.delay_end().map_or(Duration::ZERO, |end| end.since(call.now()));
        let engine = call.client.engine.clone();
        async move {
            let all_deleted = async {
                for claim in &claims {
                    claim.signal.until(|| claim.is_cleared()).await;
                }
            };
            if engine.clock.within(delay.saturating_add(engine.connect_timeout), all_deleted).await.is_none() {
                tracing::warn!(client = &*engine.name, "a release is not confirmed yet; it goes on in the background");
            }
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let call = &self.hold.call;
        match self.progress {
            Progress::Returned => {}
            Progress::Suspended => call.taint_chain(call.lock_delay().max(self.least_delay)),
            Progress::NotStarted | Progress::Polling => call.taint_chain(Duration::ZERO),
            Progress::FailedUnseen => {
                telemetry::body_failed_unseen(&call.client.engine.name, call.options.template, call.first_path());
            }
        }
        if let Some(record) = &mut self.record {
            match (call.reason_not_held(), self.progress) {
                (Some(error), _) => record.end(Some(&error)),
                (None, Progress::NotStarted | Progress::Returned) => record.end(None),
                (None, Progress::FailedUnseen) => record.fail(),
                // A record counts its call as cancelled unless it is told otherwise.
                (None, Progress::Polling | Progress::Suspended) => {}
            }
        }
    }
}
