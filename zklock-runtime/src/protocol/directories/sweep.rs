//! Removing idle directories.
//!
//! Any zklock client removes an empty directory that bears zklock's mark, so the last one out cleans up. Directories
//! that others have made stay. We know our own without reading the mark, and remove them in batches.

use std::sync::Arc;

use super::{Belief, Directories, Directory};
use crate::messages::{Answer, DIR_MARK, Fault, Reply, Request, SessionId};
use crate::names::path;
use crate::protocol::context::Purpose;
use crate::protocol::session::{Company, Operation, Session, trim};
use crate::time::Moment;

/// The most directories that one request removes.
const BATCH_SIZE: usize = 64;
/// The most bytes of paths in such a request.
const BATCH_BYTES: usize = 16 * 1024;

/// A directory, as it was when it fell idle.
#[derive(Clone)]
pub(in crate::protocol) struct Idle {
    pub(super) dir: Arc<str>,
    pub(super) epoch: u64,
}

#[derive(Clone)]
pub(in crate::protocol) struct Sweep {
    step: SweepStep,
    bytes: usize,
}

#[derive(Clone)]
enum SweepStep {
    ReadMark(Idle),
    Remove(Vec<Idle>),
}

impl Directories {
    /// When to sweep on this session. It is somewhat after the first directory is due, so that a batch can gather.
    pub(in crate::protocol) fn next_sweep(&self, session: &Session<Purpose>) -> Moment {
        match self.idle.front() {
            _ if !self.has_capacity(session) => Moment::NEVER,
            _ if !self.doubtful.is_empty() => Moment::default(),
            Some((since, _)) => *since + (self.linger + self.linger / 8),
            None => Moment::NEVER,
        }
    }

    /// Sweeps take at most half of the window, so that they neither hold up locks nor fall behind them.
    fn has_capacity(&self, session: &Session<Purpose>) -> bool {
        self.sweeping.values().sum::<usize>() < session.window_size() / 2
    }

    pub(in crate::protocol) fn sweep(&mut self, id: SessionId, session: &mut Session<Purpose>, now: Moment) {
        if now < self.next_sweep(session) {
            return;
        }
        while self.has_capacity(session)
            && let Some(step) = self.next_step(now)
        {
            let (request, company) = match &step {
                SweepStep::ReadMark(idle) => (Request::Read(idle.dir.clone(), None), Company::Shared),
                SweepStep::Remove(batch) => match &batch[..] {
                    [] => continue,
                    [only] => (Request::Delete(only.dir.clone()), Company::Alone),
                    _ => (Request::DeleteAll(batch.iter().map(|idle| idle.dir.clone()).collect()), Company::Alone),
                },
            };
            let bytes = request.estimated_bytes();
            *self.sweeping.entry(id).or_default() += bytes;
            session.send(Operation { company, ..Operation::new(request, Purpose::Sweep(Sweep { step, bytes })) }, now);
        }
        trim(&mut self.idle);
        trim(&mut self.doubtful);
    }

    fn next_step(&mut self, now: Moment) -> Option<SweepStep> {
        while let Some(idle) = self.doubtful.pop_front() {
            if let Some(known) = self.still_idle(&idle) {
                known.belief = Belief::Missing;
                return Some(SweepStep::Remove(vec![idle]));
            }
        }
        let (mut batch, mut bytes, mut others) = (Vec::new(), 0, Vec::new());
        while batch.len() < BATCH_SIZE
            && bytes < BATCH_BYTES
            && others.len() < BATCH_SIZE
            && self.idle.front().is_some_and(|(since, _)| *since + self.linger <= now)
            && let Some((since, idle)) = self.idle.pop_front()
        {
            match self.still_idle(&idle) {
                Some(known) if known.belief == Belief::MadeByUs => {
                    known.belief = Belief::Missing;
                    bytes += idle.dir.len();
                    batch.push(idle);
                }
                Some(_) if batch.is_empty() => return Some(SweepStep::ReadMark(idle)),
                Some(_) => others.push((since, idle)),
                None => {}
            }
        }
        // Those that were passed over to fill the batch come next.
        for other in others.into_iter().rev() {
            self.idle.push_front(other);
        }
        (!batch.is_empty()).then_some(SweepStep::Remove(batch))
    }

    /// The directory, unless it has been used since it fell idle.
    fn still_idle(&mut self, idle: &Idle) -> Option<&mut Directory> {
        self.known.get_mut(&idle.dir).filter(|known| known.epoch == idle.epoch)
    }

    pub(in crate::protocol) fn on_answer(&mut self, session: SessionId, sweep: Sweep, answer: Answer) {
        if let Some(bytes) = self.sweeping.get_mut(&session) {
            *bytes -= sweep.bytes;
        }
        match (sweep.step, answer) {
            (SweepStep::ReadMark(idle), Ok(Reply::Node(node))) if node.data == DIR_MARK => {
                self.doubtful.push_back(idle)
            }
            (SweepStep::ReadMark(idle), Err(Fault::Throttled)) => self.idle.push_front((Moment::default(), idle)),
            (SweepStep::ReadMark(idle), _) => self.forget(&idle),
            (SweepStep::Remove(batch), Err(fault)) if batch.len() > 1 || matches!(fault, Fault::Throttled) => {
                self.doubtful.extend(batch);
            }
            (SweepStep::Remove(batch), _) => {
                for idle in &batch {
                    self.forget(idle);
                }
            }
        }
    }

    fn forget(&mut self, idle: &Idle) {
        if self.still_idle(idle).is_none() {
            return;
        }
        self.known.remove(&idle.dir);
        // The parent has been idle for as long as this one, so it is due at once or with the next in line.
        if let Some(parent) = path::parent(&idle.dir) {
            self.leave(parent, Moment::default());
        }
    }

    /// A connection has ended. If sweeps were in flight on it, every unused directory is due again.
    pub(in crate::protocol) fn on_disconnect(&mut self, session: SessionId) {
        if self.sweeping.remove(&session).is_none_or(|bytes| bytes == 0) {
            return;
        }
        let unused = self.known.iter().filter(|(dir, known)| known.users == 0 && !self.is_root(dir));
        let due = unused.map(|(dir, known)| (Moment::default(), Idle { dir: dir.clone(), epoch: known.epoch }));
        self.idle = due.collect();
    }
}
