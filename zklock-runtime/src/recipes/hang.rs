//! The warning about a call that was given no timeout, and seems to hang.

use std::collections::{HashSet, VecDeque};
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::inspect::participants;
use crate::call::{Obstacle, Waiting};
use crate::error::LockError;
use crate::protocol::{Holder, Refusal};
use crate::signal::lock;
use crate::time::{Moment, Wait};

/// A call is reported once it has waited for this time, and a path is reported at most once in this time.
const PERIOD: Duration = Duration::from_secs(10);

/// Logs the warning if the wait lasts. It never completes, because it never ends the call.
pub(crate) async fn report(wait: Waiting<'_>) -> LockError {
    let Waiting { client, options, began, path, .. } = wait;
    let clock = &client.engine.clock;
    if options.wait.is_none() && client.default_wait == Wait::Forever {
        clock.sleep_unasked((began + PERIOD).since(clock.now())).await;
        if client.extension::<RecentWarnings>().admit(path, clock.now()) {
            Box::pin(warn(wait)).await;
        }
    }
    pending().await
}

async fn warn(Waiting { client, options, path, obstacle, .. }: Waiting<'_>) {
    const SET_A_TIMEOUT: &str = "give the call a `timeout`, or \"forever\" if it is meant to wait";
    let (holder, remedy) = match obstacle {
        Obstacle::Queue(ticket) | Obstacle::Gate(ticket) => match ticket.explain() {
            Refusal::Busy(Holder::ThisClient(identity)) if matches!(obstacle, Obstacle::Queue(_)) => (
                Some(identity),
                "the holder is this process: if it waits for this call, make the call inside its `scope`",
            ),
            // A waiter without a timeout has not read the holder's node.
            Refusal::Busy(_) => {
                let first = participants(client, path).await.into_iter().flatten().next();
                (first.map(|first| first.identity), SET_A_TIMEOUT)
            }
            // Further requests would only add to the load of a server or a link that is behind already.
            Refusal::Unanswered | Refusal::Failed(_) => (None, "ZooKeeper has not answered; see `zklock check`"),
        },
        Obstacle::Sibling { .. } | Obstacle::SiblingsDelay => {
            (Some("a sibling in this call chain".into()), SET_A_TIMEOUT)
        }
    };
    let (client, template, holder) = (&*client.engine.name, options.template, holder.as_deref().unwrap_or("unknown"));
    tracing::warn!(client, template, path = &**path, holder, "still waiting for a lock after {PERIOD:?}; {remedy}");
}

/// The paths that one client has reported within the last period.
#[derive(Default)]
struct RecentWarnings(Mutex<Reported>);

#[derive(Default)]
struct Reported {
    paths: HashSet<Arc<str>>,
    oldest_first: VecDeque<(Moment, Arc<str>)>,
}

impl RecentWarnings {
    /// Whether `path` may be reported now. If so, it counts as reported.
    fn admit(&self, path: &Arc<str>, now: Moment) -> bool {
        let Reported { paths, oldest_first } = &mut *lock(&self.0);
        while let Some((_, old)) = oldest_first.front().filter(|(at, _)| *at + PERIOD <= now) {
            paths.remove(old);
            oldest_first.pop_front();
        }
        let is_new = paths.insert(path.clone());
        if is_new {
            oldest_first.push_back((now, path.clone()));
        }
        is_new
    }
}
