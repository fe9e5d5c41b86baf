//! A cycle of waits as users see it.

use std::fmt;

use super::graph::{BlockedHolder, HolderId, WaitGraph};

/// A message names so many of a cycle's waits.
const MOST_SHOWN: usize = 16;

/// A deadlock, as [`Client::rings`](crate::Client::rings) finds it.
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
    /// Whether a timeout will end this wait, and so the deadlock. For a reader that only a queued writer keeps out, the
    /// writer's timeout counts too, and another library's writer is taken to have one.
    pub has_deadline: bool,
}

impl Ring {
    /// `root` is the chroot and namespace of the client that looks.
    pub(super) fn new(graph: &WaitGraph, cycle: &[HolderId], root: &str) -> Self {
        let relative = |dir: &str| dir.strip_prefix(root).filter(|path| path.starts_with('/')).unwrap_or(dir).into();
        let describe = |(holder, next): (&BlockedHolder, &BlockedHolder)| RingWait {
            identity: holder.notice.identity.clone(),
            holds: relative(&holder.dir),
            waits_for: relative(&holder.notice.wants_dir),
            has_deadline: holder.has_deadline(next.notice.holds_as_reader),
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
