//! All of a client's queues, and which of them have something to do. An idle queue costs no time.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use super::QueueId;
use super::context::Context;
use super::queue::Queue;
use super::session::trim;
use crate::time::Moment;

struct Scheduled {
    queue: Queue,
    /// Whether it is in [`Queues::changed`].
    is_changed: bool,
    /// Its moment in [`Queues::timers`], or `NEVER`.
    timer: Moment,
}

#[derive(Default)]
pub(super) struct Queues {
    by_id: BTreeMap<QueueId, Box<Scheduled>>,
    by_dir: HashMap<Arc<str>, QueueId>,
    last_id: QueueId,
    /// The queues that have learnt something since they last advanced.
    changed: VecDeque<QueueId>,
    timers: BTreeSet<(Moment, QueueId)>,
}

impl Queues {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    /// Whether callers wait for a rollover. They have no node, but they need a session.
    pub(super) fn await_a_rollover(&self) -> bool {
        self.iter().any(Queue::is_in_rollover)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Queue> {
        self.by_id.values().map(|scheduled| &scheduled.queue)
    }

    pub(super) fn get(&self, dir: &str) -> Option<&Queue> {
        Some(&self.by_id.get(self.by_dir.get(dir)?)?.queue)
    }

    /// The queue with this id, which will advance afterwards.
    pub(super) fn change(&mut self, id: QueueId) -> Option<&mut Queue> {
        let scheduled = self.by_id.get_mut(&id)?;
        if !std::mem::replace(&mut scheduled.is_changed, true) {
            self.changed.push_back(id);
        }
        Some(&mut scheduled.queue)
    }

    /// The queue for `dir`, which will advance afterwards.
    pub(super) fn change_in(&mut self, dir: &str) -> Option<&mut Queue> {
        self.change(*self.by_dir.get(dir)?)
    }

    /// The id of the queue for `dir`, which is made if there is none.
    pub(super) fn open(&mut self, dir: &Arc<str>, cx: &mut Context<'_>) -> QueueId {
        *self.by_dir.entry(dir.clone()).or_insert_with(|| {
            self.last_id += 1;
            cx.directories.enter(dir);
            let queue = Queue::new(self.last_id, dir.clone());
            self.by_id.insert(self.last_id, Box::new(Scheduled { queue, is_changed: false, timer: Moment::NEVER }));
            self.last_id
        })
    }

    /// Visits every queue, so use it only for events that concern a whole session.
    pub(super) fn change_all(&mut self, mut tell: impl FnMut(&mut Queue)) {
        for (&id, scheduled) in &mut self.by_id {
            tell(&mut scheduled.queue);
            if !std::mem::replace(&mut scheduled.is_changed, true) {
                self.changed.push_back(id);
            }
        }
    }

    pub(super) fn next_timer(&self) -> Moment {
        self.timers.first().map_or(Moment::NEVER, |(at, _)| *at)
    }

    pub(super) fn run_timers(&mut self, now: Moment) {
        while self.next_timer() <= now
            && let Some((_, id)) = self.timers.pop_first()
        {
            if let Some(scheduled) = self.by_id.get_mut(&id) {
                scheduled.timer = Moment::NEVER;
            }
            self.change(id);
        }
    }

    /// Lets each changed queue take its steps, and forgets those that have become empty.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) {
        while let Some(id) = self.changed.pop_front() {
            let Some(scheduled) = self.by_id.get_mut(&id) else { continue };
            scheduled.is_changed = false;
            let due = scheduled.queue.advance(cx);
            if scheduled.queue.is_empty() {
                self.timers.remove(&(scheduled.timer, id));
                self.by_dir.remove(scheduled.queue.dir());
                cx.directories.leave(scheduled.queue.dir(), cx.now);
                self.by_id.remove(&id);
            } else if due < scheduled.timer {
                // A timer is only ever moved forward. One that rings too early costs one idle step.
                self.timers.remove(&(scheduled.timer, id));
                self.timers.insert((due, id));
                scheduled.timer = due;
            }
        }
        trim(&mut self.changed);
        if self.by_dir.is_empty() {
            self.by_dir.shrink_to(64);
        }
    }
}
