//! One long wait of a call that holds locks: its notices, and what has been found out about it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::resources::{HeldResource, HeldResources, Resource, WantedResource};
use super::ring::Ring;
use crate::engine::{Engine, EphemeralNode, Handle};
use crate::error::ErrorKind;
use crate::names::{Access, Kind, Notice};
use crate::signal::{Signal, lock};
use crate::time::Moment;

/// A notice is read back so often, since somebody may have deleted or overwritten it.
const AUDIT_INTERVAL: Duration = Duration::from_secs(4);

/// A writer that is queued ahead of a waiting reader.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct WriterAhead {
    /// The name of its node or, among re-entries, of its wait.
    pub(super) name: Arc<str>,
    pub(super) is_unlimited: bool,
}

/// The notices about one held resource.
pub(super) struct PublishedNotice {
    pub(super) held: HeldResource,
    at: Moment,
    /// When the nodes were created, or last read back.
    audited_at: Moment,
    /// The text of the latest notice.
    notice: Notice,
    first: EphemeralNode,
    acknowledgement: Option<EphemeralNode>,
}

impl PublishedNotice {
    pub(super) fn nodes(&self) -> impl Iterator<Item = &EphemeralNode> {
        std::iter::once(&self.first).chain(&self.acknowledgement)
    }

    /// Whether it has to be published anew, if at all. One that an ACL forbids is kept, and so not tried again.
    fn has_lapsed(&self) -> bool {
        self.held.node().is_none()
            || self.nodes().filter_map(EphemeralNode::failure).any(|why| why != ErrorKind::Denied)
    }
}

pub(super) struct NestedWait {
    /// Counts the waits of one client.
    pub(super) number: u64,
    pub(super) client: Arc<Handle>,
    pub(super) wanted: WantedResource,
    pub(super) has_deadline: bool,
    pub(super) held: HeldResources,
    /// Raised when the call has to fail, and when the wait is over.
    pub(super) signal: Signal,
    /// Nodes are made and dropped outside this mutex.
    state: Mutex<NestedWaitState>,
}

#[derive(Default)]
struct NestedWaitState {
    /// The wait's name in notices. A reader gets a new one when the writer ahead of it changes, since that is another wait.
    name: Arc<str>,
    writer: Option<WriterAhead>,
    published: Vec<PublishedNotice>,
    /// The confirmed cycle in which the last round found the wait.
    cycle: Option<Ring>,
    phase: WaitPhase,
    /// Whether a round has looked at all that the wait holds.
    has_had_first_round: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum WaitPhase {
    #[default]
    Waiting,
    /// The wait has been chosen to end its cycle, and its caller has not been polled since.
    Failing,
    Over,
}

fn new_name(number: u64) -> Arc<str> {
    format!("{number}@{}", uuid::Uuid::new_v4().simple()).into()
}

impl NestedWait {
    pub(super) fn new(
        number: u64,
        client: Arc<Handle>,
        wanted: WantedResource,
        has_deadline: bool,
        held: HeldResources,
    ) -> Self {
        let state = Mutex::new(NestedWaitState { name: new_name(number), ..NestedWaitState::default() });
        Self { number, client, wanted, has_deadline, held, signal: Signal::default(), state }
    }

    fn engine(&self) -> &Arc<Engine> {
        &self.client.engine
    }

    pub(super) fn name(&self) -> Arc<str> {
        lock(&self.state).name.clone()
    }

    /// A claim may have been decided long before its caller is polled.
    pub(super) fn is_waiting(&self) -> bool {
        let is_decided = self.wanted.turn == 0 && self.wanted.claim.outcome().is_some();
        !is_decided && lock(&self.state).phase == WaitPhase::Waiting
    }

    /// Whether no round has looked at all that the wait holds yet.
    pub(super) fn is_new(&self) -> bool {
        !lock(&self.state).has_had_first_round
    }

    pub(super) fn note_first_round(&self) {
        lock(&self.state).has_had_first_round = true;
    }

    pub(super) fn writer(&self) -> Option<WriterAhead> {
        lock(&self.state).writer.clone()
    }

    pub(super) fn set_writer(&self, writer: Option<WriterAhead>) {
        let mut state = lock(&self.state);
        if state.writer != writer {
            (state.writer, state.name, state.cycle) = (writer, new_name(self.number), None);
            state.has_had_first_round = false;
            drop(state);
            self.withdraw(|_| true);
        }
    }

    /// The resources that have notices, each with the moment at which its first notice was published.
    pub(super) fn published(&self) -> Vec<(HeldResource, Moment)> {
        self.withdraw(PublishedNotice::has_lapsed);
        lock(&self.state).published.iter().map(|published| (published.held.clone(), published.at)).collect()
    }

    pub(super) fn withdraw(&self, is_chosen: impl Fn(&PublishedNotice) -> bool) {
        let withdrawn: Vec<_> = lock(&self.state).published.extract_if(.., |published| is_chosen(published)).collect();
        drop(withdrawn);
    }

    pub(super) fn publish(&self, held: HeldResource, identity: String) {
        let wants = match (self.wanted.kind, self.writer()) {
            (Kind::Read, None) => Access::Read,
            (Kind::Read, Some(writer)) if writer.is_unlimited => Access::ReadBehindUnlimitedWriter,
            (Kind::Read, Some(_)) => Access::ReadBehindWriter,
            _ => Access::Exclusive,
        };
        let notice = Notice {
            wait: self.name(),
            seen: 0,
            has_deadline: self.has_deadline,
            holds_as_reader: held.kind == Kind::Read,
            holds_turn: held.turn,
            wants,
            wants_turn: self.wanted.turn,
            wants_dir: self.wanted.claim.dir.clone(),
            identity,
        };
        let Some(first) = self.post(&held.claim.dir, &notice) else { return };
        let at = self.engine().clock.now();
        let published = PublishedNotice { held, at, audited_at: at, notice, first, acknowledgement: None };
        let mut state = lock(&self.state);
        if state.phase != WaitPhase::Over {
            state.published.push(published);
        }
    }

    /// Makes known that the wait is still going on, now that the notice with the zxid `seen` has been read.
    pub(super) fn acknowledge(&self, resource: &Resource, seen: i64) {
        let is_due =
            |published: &&mut PublishedNotice| published.held.resource() == *resource && published.notice.seen < seen;
        let notice = lock(&self.state).published.iter_mut().find(is_due).map(|published| published.notice.clone());
        let Some(notice) = notice.map(|notice| Notice { seen, ..notice }) else { return };
        let Some(node) = self.post(&resource.0, &notice) else { return };
        let mut node = Some(node);
        if let Some(published) = lock(&self.state).published.iter_mut().find(is_due) {
            published.notice = notice;
            std::mem::swap(&mut published.acknowledgement, &mut node);
        }
    }

    /// Gives `None` if the wait is over, or if there is no room for the node just now.
    fn post(&self, dir: &str, notice: &Notice) -> Option<EphemeralNode> {
        if !self.is_waiting() {
            return None;
        }
        self.engine().create_ephemeral(Notice::directory(dir), Notice::node_prefix(), notice.to_string().into())
    }

    /// The paths of the notices that are due to be read back.
    pub(super) fn take_due_audits(&self, now: Moment) -> Vec<Arc<str>> {
        let mut paths = Vec::new();
        for published in lock(&self.state).published.iter_mut().filter(|one| one.audited_at + AUDIT_INTERVAL <= now) {
            published.audited_at = now;
            paths.extend(published.nodes().filter_map(EphemeralNode::path).cloned());
        }
        paths
    }

    pub(super) fn set_cycle(&self, cycle: Option<Ring>) {
        lock(&self.state).cycle = cycle;
    }

    pub(super) fn fail(&self, cycle: Ring) {
        let mut state = lock(&self.state);
        if state.phase == WaitPhase::Waiting {
            (state.phase, state.cycle) = (WaitPhase::Failing, Some(cycle));
        }
        drop(state);
        self.signal.raise();
    }

    /// The confirmed cycle that the last round found this wait in.
    pub(super) fn cycle(&self) -> Option<Ring> {
        lock(&self.state).cycle.clone()
    }

    /// The cycle that this wait has been chosen to end by failing.
    pub(super) fn cycle_to_end(&self) -> Option<Ring> {
        let state = lock(&self.state);
        state.cycle.clone().filter(|_| state.phase == WaitPhase::Failing)
    }

    pub(super) fn is_over(&self) -> bool {
        lock(&self.state).phase == WaitPhase::Over
    }

    /// Ends the wait, and withdraws all its notices.
    pub(super) fn end(&self) {
        let over = NestedWaitState { phase: WaitPhase::Over, ..NestedWaitState::default() };
        let leftovers = std::mem::replace(&mut *lock(&self.state), over);
        drop(leftovers);
        self.signal.raise();
    }
}
