//! A cycle of waits as users see it.

use std::collections::BTreeSet;
use std::fmt;

use super::graph::{BlockedHolder, HolderId, WaitGraph};
use super::search::{KnownNotices, Reader};
use crate::client::Client;
use crate::engine::Handle;
use crate::error::LockError;
use crate::messages::Request;
use crate::names::Access;
use crate::recipes::inspect::LockStatus;

/// A message names so many of a cycle's waits.
const MOST_SHOWN: usize = 16;

/// A deadlock, as [`Client::rings`] finds it: a cycle of calls, each of which waits for a lock that the next one holds.
///
/// zklock ends it about two seconds after it has closed, whatever the timeouts of its calls. One call, as a rule the one
/// that closed the cycle, fails with [`WouldDeadlock`](crate::ErrorKind::WouldDeadlock), and the others go on.
///
/// Its `Display` form quotes text that other processes wrote: escape it before printing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ring {
    /// Each waits for what the next one holds, and the last for what the first holds.
    pub waits: Vec<RingWait>,
}

/// One waiting call of a [`Ring`]. Paths are without the client's chroot and namespace, unless they lie outside those.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RingWait {
    /// The identity in the node that it holds, as its owner wrote it: escape it before printing.
    pub identity: String,
    /// The path that its call chain holds.
    pub holds: String,
    /// The path that it waits for.
    pub waits_for: String,
    /// Whether this wait has a timeout, which ends the deadlock if nothing else does. For a reader that only a queued
    /// writer keeps out, the writer's timeout counts too, and another library's writer is taken to have one.
    pub has_deadline: bool,
}

impl Client {
    /// The deadlocks in which a holder of one of [these locks](Self::locks_under) takes part, in any process.
    ///
    /// A deadlock shows from the moment at which its calls have confirmed it, and one of them fails just after that. So
    /// the list is mostly empty. A deadlock stays in it if the call that has to fail cannot: its task is not polled, its
    /// process is frozen, or it runs zklock 0.2.0, which leaves the deadlock to a [timeout](RingWait::has_deadline).
    ///
    /// # Errors
    ///
    /// `Unavailable` after `connect_timeout`, or `Shutdown`. What an ACL hides is passed over.
    pub async fn rings(&self, locks: &[LockStatus]) -> Result<Vec<Ring>, LockError> {
        let client = &self.0;
        let dirs: BTreeSet<_> = locks.iter().map(|lock| client.locate(&lock.path, "")).collect();
        client.engine.query(Request::Sync).await?;
        let graph = Reader::new(&client.engine).search(dirs.iter().cloned(), &mut KnownNotices::new()).await?;

        let (mut rings, mut shown) = (Vec::new(), BTreeSet::new());
        for (id, holder) in graph.holders.iter().enumerate() {
            if dirs.contains(&holder.dir)
                && !shown.contains(&id)
                && let Some(cycle) = graph.cycle(id)
            {
                rings.push(Ring::new(&graph, &cycle, client));
                shown.extend(cycle);
            }
        }
        Ok(rings)
    }
}

impl Ring {
    /// The cycle with its paths as `client` names them.
    pub(super) fn new(graph: &WaitGraph, cycle: &[HolderId], client: &Handle) -> Self {
        let root = client.locate("", "");
        let relative = |dir: &str| dir.strip_prefix(&*root).filter(|path| path.starts_with('/')).unwrap_or(dir).into();
        let describe = |(holder, next): (&BlockedHolder, &BlockedHolder)| {
            let writer_has_deadline = next.notice.holds_as_reader && holder.notice.wants == Access::ReadBehindWriter;
            RingWait {
                identity: holder.notice.identity.clone(),
                holds: relative(&holder.dir),
                waits_for: relative(&holder.notice.wants_dir),
                has_deadline: holder.notice.has_deadline || writer_has_deadline,
            }
        };
        let holders = cycle.iter().map(|id| &graph.holders[*id]);
        Self { waits: holders.clone().zip(holders.cycle().skip(1)).map(describe).collect() }
    }
}

impl fmt::Display for Ring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (place, wait) in self.waits.iter().take(MOST_SHOWN).enumerate() {
            let separator = if place == 0 { "" } else { ", " };
            write!(f, "{separator}\"{}\" holds {} and waits for {}", wait.identity, wait.holds, wait.waits_for)?;
        }
        if self.waits.len() > MOST_SHOWN {
            write!(f, ", and {} more", self.waits.len() - MOST_SHOWN)?;
        }
        Ok(())
    }
}
