//! Removing idle directories.
//!
//! A directory is kept for a few seconds after its last use, so that the next call on its key need not make it again.
//! The client then reads it, and deletes it on two conditions:
//!
//! - It bears zklock's mark. Directories that others have made stay.
//! - Nobody has created a node in it since our last one. A later user still expects the directory to exist, and
//!   would lose a round trip if it went. That user removes it in turn. In case it cannot, as when it is a Curator
//!   client, we look once more, and delete the directory if it has been unused meanwhile.
//!
//! At a shutdown, and when too many directories are idle, the second condition is waived. The directories that we have
//! made then need no read at all. Reads and deletes go in batches.

use std::collections::VecDeque;

use super::{Directories, Idle, LastUse, Presence};
use crate::messages::{DIR_MARK, Fault, NodeData, Reply, Request, Response, SessionId};
use crate::names::path;
use crate::protocol::context::Purpose;
use crate::protocol::session::{Grouping, Operation, Session, trim};
use crate::time::Moment;

/// With more idle directories than this, the oldest are removed before their time.
pub(in crate::protocol) const MAX_IDLE_DIRECTORIES: usize = 4096;
/// The most directories that one request removes.
const BATCH_SIZE: usize = 64;
/// The most bytes of paths in such a request.
const BATCH_BYTES: usize = 16 * 1024;

/// One operation of a sweep, while it is in flight.
#[derive(Clone)]
pub(in crate::protocol) struct Sweep {
    step: SweepStep,
    bytes: usize,
    sent: Moment,
}

#[derive(Clone)]
enum SweepStep {
    Read(Idle),
    Delete(Vec<Idle>),
}

impl Directories {
    /// When to sweep on this session.
    pub(in crate::protocol) fn next_sweep(&self, session: &Session) -> Moment {
        if !self.may_send(session) {
            Moment::NEVER
        } else if self.to_delete.is_empty() && self.to_delete_singly.is_empty() {
            self.batch_gathered_at()
        } else {
            Moment::default()
        }
    }

    /// When to take up idle directories. It is somewhat after the first is due, so that a batch can gather.
    fn batch_gathered_at(&self) -> Moment {
        match self.idle.keys().next() {
            None => Moment::NEVER,
            Some(_) if self.is_urgent() => Moment::default(),
            Some((due, _)) => *due + self.linger / 8,
        }
    }

    /// Whether idle directories have to go before they are due.
    fn is_urgent(&self) -> bool {
        self.linger.is_zero() || self.idle.len() > MAX_IDLE_DIRECTORIES
    }

    /// Sweeps take at most half of the window, so that they neither hold up locks nor fall behind them.
    fn may_send(&self, session: &Session) -> bool {
        self.bytes_in_flight.values().sum::<usize>() < session.window_size() / 2
    }

    /// Whether any directory is still to be removed, or a request for that is in flight.
    pub(in crate::protocol) fn has_unswept(&self) -> bool {
        !(self.idle.is_empty() && self.to_delete.is_empty() && self.to_delete_singly.is_empty())
            || self.bytes_in_flight.values().any(|bytes| *bytes > 0)
    }

    /// Makes every idle directory due at once, whoever has used it last.
    pub(in crate::protocol) fn expire_idle(&mut self) {
        for ((_, epoch), dir) in std::mem::take(&mut self.idle) {
            let idle = Idle { dir, epoch };
            if let Some(known) = self.still_idle(&idle) {
                known.last_use = LastUse::Unknown;
                self.schedule(idle, Moment::default());
            }
        }
    }

    /// Sends what is due.
    pub(in crate::protocol) fn sweep(&mut self, id: SessionId, session: &mut Session, now: Moment) {
        if now < self.next_sweep(session) {
            return;
        }
        // Responses lead to further steps. Those must not take a few newly due directories along each time.
        let cutoff = if now >= self.batch_gathered_at() { now } else { Moment::default() };
        while self.may_send(session) {
            let steps = self.next_steps(cutoff);
            if steps.is_empty() {
                break;
            }
            for step in steps {
                let (request, grouping) = match &step {
                    SweepStep::Read(idle) => (Request::Read(idle.dir.clone(), None), Grouping::Combinable),
                    SweepStep::Delete(batch) => match &batch[..] {
                        [only] => (Request::Delete(only.dir.clone()), Grouping::Alone),
                        _ => (Request::DeleteAll(batch.iter().map(|idle| idle.dir.clone()).collect()), Grouping::Alone),
                    },
                };
                let bytes = request.estimated_bytes();
                *self.bytes_in_flight.entry(id).or_default() += bytes;
                session.send(
                    Operation { grouping, ..Operation::new(request, Purpose::Sweep(Sweep { step, bytes, sent: now })) },
                    now,
                );
            }
        }
        trim(&mut self.to_delete);
        trim(&mut self.to_delete_singly);
    }

    /// The operations for one batch of directories. There are none if nothing is due by `cutoff`.
    fn next_steps(&mut self, cutoff: Moment) -> Vec<SweepStep> {
        if let Some(delete) = self.take_delete(|this| &mut this.to_delete_singly, 1) {
            return vec![delete];
        }
        let mut steps = if self.to_delete.is_empty() { self.take_due(cutoff) } else { Vec::new() };
        steps.extend(self.take_delete(|this| &mut this.to_delete, BATCH_SIZE));
        steps
    }

    /// Takes a batch of the directories that are due. Gives the reads of those that cannot be deleted unseen.
    fn take_due(&mut self, cutoff: Moment) -> Vec<SweepStep> {
        let is_urgent = self.is_urgent();
        let (mut reads, mut bytes) = (Vec::new(), 0);
        while reads.len() + self.to_delete.len() < BATCH_SIZE
            && bytes < BATCH_BYTES
            && let Some(first) = self.idle.first_entry().filter(|first| is_urgent || first.key().0 <= cutoff)
        {
            let ((_, epoch), dir) = first.remove_entry();
            bytes += dir.len();
            let idle = Idle { dir, epoch };
            let Some(known) = self.still_idle(&idle) else { continue };
            if is_urgent {
                known.last_use = LastUse::Unknown;
            }
            if known.presence == Presence::MadeByUs && known.last_use == LastUse::Unknown {
                self.to_delete.push_back(idle);
            } else {
                reads.push(SweepStep::Read(idle));
            }
        }
        reads
    }

    /// One request that deletes at most `limit` directories of a list. Those that are in use again are left out.
    fn take_delete(&mut self, list: fn(&mut Self) -> &mut VecDeque<Idle>, limit: usize) -> Option<SweepStep> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < limit
            && bytes < BATCH_BYTES
            && let Some(idle) = list(self).pop_front()
        {
            if let Some(known) = self.still_idle(&idle) {
                known.presence = Presence::MaybeMissing;
                bytes += idle.dir.len();
                batch.push(idle);
            }
        }
        (!batch.is_empty()).then_some(SweepStep::Delete(batch))
    }

    pub(in crate::protocol) fn on_response(&mut self, session: SessionId, sweep: Sweep, response: Response) {
        if let Some(bytes) = self.bytes_in_flight.get_mut(&session) {
            *bytes -= sweep.bytes;
        }
        match (sweep.step, response) {
            (SweepStep::Read(idle), Ok(Reply::Node(node))) if node.data == DIR_MARK => {
                self.on_read(idle, &node, sweep.sent)
            }
            (SweepStep::Read(idle), Err(Fault::Throttled)) => self.schedule(idle, Moment::default()),
            (SweepStep::Read(idle), _) => self.forget(&idle),
            (SweepStep::Delete(batch), Err(fault)) if batch.len() > 1 || matches!(fault, Fault::Throttled) => {
                self.to_delete_singly.extend(batch);
            }
            (SweepStep::Delete(batch), _) => batch.iter().for_each(|idle| self.forget(idle)),
        }
    }

    /// Decides what becomes of an idle directory that bears zklock's mark.
    fn on_read(&mut self, idle: Idle, node: &NodeData, read_at: Moment) {
        let (linger, Some(known)) = (self.linger, self.still_idle(&idle)) else { return };
        match known.last_use {
            _ if linger.is_zero() => self.to_delete.push_back(idle),
            LastUse::Ours { next_sequence } if next_sequence != node.next_sequence => {
                known.last_use = LastUse::Others { next_sequence: node.next_sequence };
                // The later user may remove the directory before our next look at it.
                known.presence = Presence::MaybeMissing;
                self.schedule(idle, read_at + linger);
            }
            // A lower number shows a directory that was made anew, perhaps by us, and may have no later user.
            LastUse::Others { next_sequence } if next_sequence < node.next_sequence => self.forget(&idle),
            _ => self.to_delete.push_back(idle),
        }
    }

    fn forget(&mut self, idle: &Idle) {
        if self.still_idle(idle).is_none() {
            return;
        }
        self.known.remove(&idle.dir);
        // The parent has been idle for as long as this directory, so it is due at once.
        if let Some(parent) = path::parent(&idle.dir) {
            self.remove_user(parent, Moment::default());
        }
    }

    /// A connection has ended. If sweeps were in flight on it, every unused directory is scheduled again.
    pub(in crate::protocol) fn on_disconnect(&mut self, session: SessionId) {
        if self.bytes_in_flight.remove(&session).is_none_or(|bytes| bytes == 0) {
            return;
        }
        self.to_delete.clear();
        self.to_delete_singly.clear();
        let unused = self.known.iter().filter(|(dir, known)| known.users == 0 && !self.is_root(dir));
        self.idle = unused.map(|(dir, known)| ((known.due, known.epoch), dir.clone())).collect();
    }
}
