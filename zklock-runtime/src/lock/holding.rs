//! Running a body under locks that have been granted, and stopping it when they are lost.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::call::Keeper;
use super::chain::{self, Entry};
use super::view::View;
use crate::engine::telemetry::CallRecord;
use crate::error::LockError;
use crate::signal::{self, Listener};

/// One body's, scoped future's or guard's share in an entry.
pub(super) struct Holding {
    entry: Arc<Entry>,
    role: Role,
    progress: Progress,
    listeners: Vec<Listener>,
    record: Option<CallRecord>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The call that made the entry. The body around it polls it, and listens for the outer locks itself.
    Call,
    /// That call, in a task of its own after its caller was dropped.
    Detached,
    /// A scoped future, on any task. `in_body` is false if only a guard is around it.
    Scope { in_body: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    NotStarted,
    Started,
    Completed,
}

impl Holding {
    pub(super) fn new(entry: Arc<Entry>, record: Option<CallRecord>) -> Self {
        let mut holding =
            Self { entry, role: Role::Call, progress: Progress::NotStarted, listeners: Vec::new(), record };
        if let (Some(record), Some(first)) = (&mut holding.record, holding.entry.view.paths.first()) {
            record.granted(&first.path, first.token);
        }
        holding
    }

    /// A share in the chain of `entry`, joined to the chain of the body that is running.
    pub(super) fn scope(entry: Arc<Entry>) -> Self {
        let caller = chain::current();
        let in_body = caller.is_some() || entry.view.keeper == Keeper::Body || entry.view.outer.is_some();
        let mut holding = Self::new(entry.joined_to(caller), None);
        holding.role = Role::Scope { in_body };
        holding
    }

    pub(super) fn view(&self) -> &Arc<View> {
        &self.entry.view
    }

    /// A further share in the locks.
    pub(super) fn entry(&self) -> Arc<Entry> {
        self.entry.clone()
    }

    /// Makes `error`, which a layer above the lock has found, the outcome of this call. No body is running.
    pub(super) fn end_with(&mut self, error: LockError) -> LockError {
        let error = self.note_what_has_run(error.at(self.view().first_path()));
        if let Some(mut record) = self.record.take() {
            record.end(Some(&error));
        }
        self.progress = Progress::Completed;
        error
    }

    /// Polls `body`, unless it must not go on. An error means that the caller has to drop it.
    pub(super) fn poll<F: Future>(
        &mut self,
        body: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<F::Output, LockError>> {
        self.check()?;
        self.progress = Progress::Started;
        let polled = chain::inside(&self.entry, || body.poll(cx));
        if polled.is_pending() {
            self.listen(cx);
        }
        // A body that ends after the loss has done some of its work without the lock.
        self.check()?;
        if polled.is_ready() {
            self.progress = Progress::Completed;
        }
        polled.map(Ok)
    }

    /// Logs nothing: a subscriber may block, and the body has to be dropped first.
    fn check(&self) -> Result<(), LockError> {
        let reason = match (self.role, self.progress) {
            // `on_lost = "finish"` lets a body run on without its lock, but not begin without it.
            (Role::Call, Progress::NotStarted) => self.view().reason_not_held(),
            _ => self.view().reason_to_stop(),
        };
        reason.map_or(Ok(()), |error| Err(self.note_what_has_run(error)))
    }

    /// Records in `error` whether this body had started, and which body is around it.
    pub(super) fn note_what_has_run(&self, error: LockError) -> LockError {
        let error = error.with_body_started(self.progress != Progress::NotStarted);
        let enclosing = match self.role {
            Role::Call | Role::Detached => self.view().outer.as_ref(),
            Role::Scope { in_body } => in_body.then(|| self.view()),
        };
        match enclosing {
            Some(link) => error.inside(link.call().first_path()),
            None => error,
        }
    }

    fn listen(&mut self, cx: &mut Context<'_>) {
        if self.listeners.is_empty() {
            self.listeners = match self.role {
                Role::Call => self.view().own_listeners(),
                Role::Detached | Role::Scope { .. } => self.view().chain_listeners(),
            };
        }
        signal::arm_all(&mut self.listeners, cx);
    }

    /// Prepares the body to go on without its caller. Gives false if it has not started, or has to stop anyway.
    pub(super) fn detach(&mut self) -> bool {
        let goes_on = self.progress == Progress::Started && self.view().reason_to_stop().is_none();
        if goes_on {
            self.role = Role::Detached;
            self.listeners.clear();
        }
        goes_on
    }

    /// For a guard, whose work is not seen from here.
    pub(super) fn mark_completed(&mut self) {
        self.progress = Progress::Completed;
    }

    /// Releases, and gives a wait, bounded by `connect_timeout`, for the server to have deleted the nodes.
    pub(super) fn release(self) -> impl Future<Output = ()> + Send + use<> {
        let claims: Vec<_> = self.view().own_nodes().map(|node| node.claim.clone()).collect();
        let engine = self.view().client.engine.clone();
        drop(self);
        async move {
            let all_cleared = async {
                for claim in &claims {
                    signal::until(vec![claim.signal.listener()], || claim.is_cleared().then_some(())).await;
                }
            };
            if engine.clock.within(engine.connect_timeout, all_cleared).await.is_none() {
                tracing::warn!(client = &*engine.name, "a release is not confirmed yet; it goes on in the background");
            }
        }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        if self.progress != Progress::Completed {
            self.entry.view.taint();
        }
        if let Some(record) = &mut self.record {
            match self.entry.view.reason_not_held() {
                Some(error) => record.end(Some(&error)),
                // The record counts a body that was cut short as cancelled.
                None if self.progress == Progress::Started => {}
                None => record.end(None),
            }
        }
    }
}
