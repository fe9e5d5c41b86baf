//! Connection states, for logs and dashboards.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_util::{StreamExt, stream};
use tokio::sync::Notify;

use super::telemetry;
use crate::protocol::ConnectionState;
use crate::signal::{contain_panic, lock, until};

/// A stream that falls further behind than this misses the oldest states.
const MAX_STATES_KEPT: usize = 1024;

/// A client's recent states, which its streams read at their own pace.
#[derive(Default)]
pub(super) struct StateLog {
    history: Mutex<History>,
    pub(super) changed: Notify,
}

#[derive(Default)]
struct History {
    recent: VecDeque<ConnectionState>,
    /// How many states came before those.
    forgotten: usize,
    has_ended: bool,
}

impl StateLog {
    /// Records a state. The engine calls this under its mutex, to keep the order, and [`Self::announce`] afterwards.
    pub(super) fn push(&self, state: ConnectionState) {
        let mut history = lock(&self.history);
        if history.recent.len() == MAX_STATES_KEPT {
            history.recent.pop_front();
            history.forgotten += 1;
        }
        history.recent.push_back(state);
    }

    /// Records that the client has shut down or failed, and that no more states will come.
    pub(super) fn end(&self) {
        lock(&self.history).has_ended = true;
    }

    fn latest(&self) -> Option<ConnectionState> {
        lock(&self.history).recent.back().copied()
    }

    /// Tells the log and the metrics of a new state.
    pub(super) fn announce(&self, client: &Arc<str>, state: ConnectionState) {
        contain_panic(|| telemetry::log_connection(client, state));
        // Another thread may be setting the gauge too. Whoever finishes last leaves it at the latest state.
        let mut shown = None;
        while let Some(latest) = self.latest().filter(|latest| shown != Some(*latest)) {
            contain_panic(|| telemetry::set_connection_gauge(client, latest));
            shown = Some(latest);
        }
    }

    /// A stream that starts with the latest state.
    pub(super) fn subscribe(self: &Arc<Self>) -> ConnectionStates {
        let history = lock(&self.history);
        let next = history.forgotten + history.recent.len();
        // A client that has failed goes on saying so. One that has shut down has nothing more to say.
        let repeats_latest = !history.has_ended || history.recent.back() == Some(&ConnectionState::Lost);
        let next = if repeats_latest { next.saturating_sub(1) } else { next };
        let states = stream::unfold((self.clone(), next), async |(log, next)| {
            let (state, position) = until(&log.changed, || log.state_from(next)).await?;
            Some((state, (log, position + 1)))
        });
        ConnectionStates(Box::pin(states.fuse()))
    }

    /// The first state that is kept at or after `position`, and its position. `Some(None)` says that none will come.
    fn state_from(&self, position: usize) -> Option<Option<(ConnectionState, usize)>> {
        let history = lock(&self.history);
        let position = position.max(history.forgotten);
        let found = history.recent.get(position - history.forgotten).map(|state| (*state, position));
        (found.is_some() || history.has_ended).then_some(found)
    }
}

/// The state to report when the protocol's state is `current`, if that is news.
pub(super) fn change(reported: Option<ConnectionState>, current: Option<ConnectionState>) -> Option<ConnectionState> {
    use ConnectionState::{Connected, Lost, Reconnected, Suspended};
    match (reported, current?) {
        (Some(Suspended | Lost), Connected) => Some(Reconnected),
        (Some(Reconnected), Connected) | (Some(Lost), _) => None,
        (reported, current) => (reported != Some(current)).then_some(current),
    }
}

/// A [`Stream`] of a client's states. See [`Client::states`](crate::Client::states).
///
/// One that is more than 1,024 states behind misses the oldest of them.
pub struct ConnectionStates(Pin<Box<dyn Stream<Item = ConnectionState> + Send + Sync>>);

impl ConnectionStates {
    /// The next state, or `None` once the client has shut down. Cancel safe.
    pub async fn next(&mut self) -> Option<ConnectionState> {
        self.0.next().await
    }
}

impl fmt::Debug for ConnectionStates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectionStates").finish_non_exhaustive()
    }
}

impl Stream for ConnectionStates {
    type Item = ConnectionState;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().0.poll_next_unpin(cx)
    }
}
