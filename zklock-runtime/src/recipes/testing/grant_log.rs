//! The grants that have reached the callers of a test's client.
//!
//! The nodes do not show whether a caller has seen its grant, and that decides what deleting one does: a caller that
//! has not just queues again.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use tokio::sync::Notify;

use crate::call::Frame;
use crate::engine::Handle;
use crate::signal::lock;

/// How many grants the history keeps.
const HISTORY_LIMIT: usize = 1_000_000;

/// One store's log, which its two clients share.
#[derive(Default)]
pub(super) struct GrantLog {
    grants: Mutex<Grants>,
    pub(super) changed: Notify,
}

#[derive(Default)]
struct Grants {
    /// The calls that hold locks now, among some that have ended.
    calls: Vec<Weak<Frame>>,
    /// The path of each grant to the code under test, oldest first.
    history: Vec<Arc<str>>,
}

/// What a test's client has and no other does: its store's log, and whether it is the client of the code under test.
#[derive(Default)]
struct Membership(OnceLock<(Arc<GrantLog>, bool)>);

pub(super) fn is_test_client(client: &Handle) -> bool {
    client.engine.is_in_process() && client.extension::<Membership>().0.get().is_some()
}

/// The hook for a call that has been granted.
pub(crate) fn note_grant(frame: &Arc<Frame>) {
    let membership = frame.client.engine.is_in_process().then(|| frame.client.extension::<Membership>());
    let Some((log, is_under_test)) = membership.as_ref().and_then(|membership| membership.0.get()) else { return };
    let mut grants = lock(&log.grants);
    if grants.calls.len() == grants.calls.capacity() {
        grants.calls.retain(|call| call.strong_count() > 0);
        let length = grants.calls.len();
        grants.calls.reserve(length);
    }
    grants.calls.push(Arc::downgrade(frame));
    if *is_under_test && grants.history.len() <= HISTORY_LIMIT {
        grants.history.extend(frame.own_nodes().map(|held| held.path.clone()));
    }
    drop(grants);
    log.changed.notify_waiters();
}

impl GrantLog {
    pub(super) fn follow(self: &Arc<Self>, client: &Handle, is_under_test: bool) {
        client.extension::<Membership>().0.get_or_init(|| (self.clone(), is_under_test));
    }

    pub(super) fn is_held(&self, path: &str, token: i64) -> bool {
        let calls: Vec<_> = lock(&self.grants).calls.iter().filter_map(Weak::upgrade).collect();
        let has_it =
            |call: &Arc<Frame>| call.position(path).is_some_and(|position| call.paths[position].token() == token);
        calls.iter().any(|call| !call.has_ended() && has_it(call))
    }

    /// `None` if there have been more grants than the history keeps.
    pub(super) fn history(&self) -> Option<Vec<String>> {
        let history = &lock(&self.grants).history;
        (history.len() <= HISTORY_LIMIT).then(|| history.iter().map(|path| path.to_string()).collect())
    }
}
