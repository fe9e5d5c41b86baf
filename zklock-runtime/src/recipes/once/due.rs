//! The locks of a run that is due, and the raising of its mark.

use std::task::{Context, Poll};

use super::plan::PendingMark;
use crate::chain::CallContext;
use crate::error::{ErrorKind, LockError};
use crate::run::{BodyGuard, BodyLocks};

/// The mutex of a body that runs once, and its mark, unless that was raised beforehand.
pub(crate) struct DueRun {
    pub(crate) guard: BodyGuard,
    pub(crate) pending_mark: Option<Box<PendingMark>>,
}

impl BodyLocks for DueRun {
    fn has_started(&self) -> bool {
        self.guard.has_started()
    }

    fn before_poll(&mut self) -> Result<CallContext, LockError> {
        self.guard.before_poll()
    }

    fn after_poll(&mut self, has_failed: Poll<bool>, cx: &mut Context<'_>) -> Result<(), LockError> {
        self.guard.after_poll(has_failed, cx)
    }
}

/// Records a run whose work is over. The write goes on even if this future is dropped.
pub(crate) async fn raise_mark(pending_mark: Option<Box<PendingMark>>) -> Result<(), LockError> {
    let Some(pending_mark) = pending_mark else { return Ok(()) };
    pending_mark.raise().outcome().await.map_err(|cause| {
        LockError::new(ErrorKind::Lost, format!("the body has ended, but its run may not be marked as done: {cause}"))
    })
}
