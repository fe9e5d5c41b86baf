//! One long wait: what its call chain holds, what it waits for, and the notices that say so.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::graph::Resource;
use super::ring::Ring;
use crate::engine::{Claim, EphemeralNode, Handle, Ticket};
use crate::error::ErrorKind;
use crate::names::{Access, Kind, Notice};
use crate::protocol::ClaimId;
use crate::signal::lock;
use crate::time::Moment;

/// A [`Resource`] that a call chain keeps until its wait is over.
#[derive(Clone)]
pub(crate) struct HeldResource {
    pub(crate) claim: Arc<Claim>,
    pub(crate) kind: Kind,
    /// 0 for the lock itself.
    pub(crate) turn: u64,
    /// Whether the chain has taken the lock through another client than the one that waits.
    pub(crate) is_of_other_client: bool,
}

impl HeldResource {
    pub(super) fn resource(&self) -> Resource {
        (self.claim.dir.clone(), self.turn)
    }

    /// The name of the lock's node, unless that node is known to be gone.
    pub(super) fn node(&self) -> Option<&Arc<str>> {
        let grant = self.claim.grant()?;
        (!self.claim.has_lost_node()).then_some(&grant.node)
    }
}

/// The [`Resource`] that a call waits for.
pub(crate) struct WantedResource {
    /// The call's own claim or, if it waits for a turn, the claim that it would re-enter.
    pub(super) claim: Arc<Claim>,
    pub(super) claim_id: Option<ClaimId>,
    /// 0 for the lock itself.
    pub(super) turn: u64,
    /// Of the calls that wait for one turn, those with a lower number are ahead.
    pub(super) arrival: u64,
    pub(super) kind: Kind,
}

impl WantedResource {
    /// The lock in whose queue `ticket` keeps the call.
    pub(crate) fn node(ticket: &Ticket, kind: Kind) -> Self {
        Self { claim: ticket.claim.clone(), claim_id: ticket.id, turn: 0, arrival: 0, kind }
    }

    /// A turn to re-enter the lock that `claim` holds.
    pub(crate) fn turn(claim: Arc<Claim>, turn: u64, arrival: u64, kind: Kind) -> Self {
        Self { claim, claim_id: None, turn, arrival, kind }
    }

    pub(super) fn resource(&self) -> Resource {
        (self.claim.dir.clone(), self.turn)
    }
}

/// A writer that is queued ahead of a waiting reader.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct WriterAhead {
    /// The name of its node or, among re-entries, of its wait.
    pub(super) name: Arc<str>,
    pub(super) is_unlimited: bool,
}

/// The notices about one held resource.
pub(super) struct Published {
    pub(super) held: HeldResource,
    /// The text of the latest notice.
    notice: Notice,
    first: EphemeralNode,
    acknowledgement: Option<EphemeralNode>,
}

impl Published {
    fn nodes(&self) -> impl Iterator<Item = &EphemeralNode> {
        std::iter::once(&self.first).chain(&self.acknowledgement)
    }

    /// The paths of the nodes that are known to have been created.
    pub(super) fn paths(&self) -> impl Iterator<Item = &Arc<str>> {
        self.nodes().filter_map(EphemeralNode::path)
    }

    /// Whether it has to be published anew, if at all. One that an ACL forbids is kept, and so not tried again.
    pub(super) fn has_lapsed(&self) -> bool {
        self.held.node().is_none()
            || self.nodes().filter_map(EphemeralNode::failure).any(|why| why != ErrorKind::Denied)
    }
}

/// Lists what a call chain holds. It is a function, because many waits may share one long chain.
type ListHeld = Box<dyn Fn() -> Vec<HeldResource> + Send + Sync>;

pub(super) struct LongWait {
    /// Counts the waits of this process.
    pub(super) number: u64,
    pub(super) client: Arc<Handle>,
    pub(super) wanted: WantedResource,
    pub(super) has_deadline: bool,
    pub(super) held: ListHeld,
    /// Nodes are made and dropped outside this mutex, since both enter the engine.
    state: Mutex<WaitState>,
}

#[derive(Default)]
struct WaitState {
    /// The wait's name in notices. A reader gets a new one when the writer ahead of it changes, since that is another wait.
    name: Arc<str>,
    writer: Option<WriterAhead>,
    published: Vec<Published>,
    /// When a round last asked whether anybody wants what the wait holds, or else when the wait was registered.
    checked_at: Moment,
    /// Tells the call to fail. It is gone once it has done so.
    verdict: Option<oneshot::Sender<Ring>>,
    is_over: bool,
}

fn new_name(number: u64) -> Arc<str> {
    format!("{number}@{}", uuid::Uuid::new_v4().simple()).into()
}

impl LongWait {
    /// The receiver gets the cycle if the call has to fail.
    pub(super) fn new(
        client: Arc<Handle>,
        wanted: WantedResource,
        has_deadline: bool,
        held: ListHeld,
    ) -> (Arc<Self>, oneshot::Receiver<Ring>) {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = oneshot::channel();
        let state = Mutex::new(WaitState {
            name: new_name(number),
            checked_at: client.engine.clock.now(),
            verdict: Some(sender),
            ..WaitState::default()
        });
        (Arc::new(Self { number, client, wanted, has_deadline, held, state }), receiver)
    }

    pub(super) fn name(&self) -> Arc<str> {
        lock(&self.state).name.clone()
    }

    /// A claim may have been decided long before its caller is polled.
    pub(super) fn is_waiting(&self) -> bool {
        let is_decided = self.wanted.turn == 0 && self.wanted.claim.outcome().is_some();
        !is_decided && !lock(&self.state).is_over
    }

    pub(super) fn checked_at(&self) -> Moment {
        lock(&self.state).checked_at
    }

    pub(super) fn set_checked_at(&self, now: Moment) {
        lock(&self.state).checked_at = now;
    }

    pub(super) fn writer(&self) -> Option<WriterAhead> {
        lock(&self.state).writer.clone()
    }

    pub(super) fn set_writer(&self, writer: Option<WriterAhead>) {
        let mut state = lock(&self.state);
        if state.writer != writer {
            state.writer = writer;
            state.name = new_name(self.number);
            drop(state);
            self.withdraw(|_| true);
        }
    }

    /// The resources that have notices.
    pub(super) fn published(&self) -> Vec<HeldResource> {
        lock(&self.state).published.iter().map(|published| published.held.clone()).collect()
    }

    pub(super) fn notice_paths(&self) -> Vec<Arc<str>> {
        lock(&self.state).published.iter().flat_map(Published::paths).cloned().collect()
    }

    pub(super) fn withdraw(&self, is_chosen: impl Fn(&Published) -> bool) {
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
        let published = Published { held, notice, first, acknowledgement: None };
        let mut state = lock(&self.state);
        if !state.is_over {
            state.published.push(published);
        }
    }

    /// Makes known that the wait is still going on, now that the notice with the zxid `seen` has been read.
    pub(super) fn acknowledge(&self, held: &HeldResource, seen: i64) {
        let resource = held.resource();
        let is_due = |published: &&mut Published| published.held.resource() == resource && published.notice.seen < seen;
        let latest = lock(&self.state).published.iter_mut().find(is_due).map(|published| published.notice.clone());
        let Some(notice) = latest.map(|latest| Notice { seen, ..latest }) else { return };
        let Some(node) = self.post(&held.claim.dir, &notice) else { return };
        let mut to_delete = Some(node);
        if let Some(published) = lock(&self.state).published.iter_mut().find(is_due) {
            published.notice = notice;
            std::mem::swap(&mut published.acknowledgement, &mut to_delete);
        }
    }

    /// Gives `None` if the wait is over, or if there is no room for the node just now.
    fn post(&self, dir: &str, notice: &Notice) -> Option<EphemeralNode> {
        if !self.is_waiting() {
            return None;
        }
        self.client.engine.create_ephemeral(Notice::directory(dir), Notice::node_prefix(), notice.to_string().into())
    }

    /// Tells the call to fail. The deadlock stands until the call is polled, and so do its notices.
    pub(super) fn fail(&self, cycle: Ring) {
        let verdict = lock(&self.state).verdict.take();
        if let Some(verdict) = verdict {
            let _ = verdict.send(cycle);
        }
    }

    /// Ends the wait, and withdraws all its notices.
    pub(super) fn end(&self) {
        let over = WaitState { is_over: true, ..WaitState::default() };
        let leftovers = std::mem::replace(&mut *lock(&self.state), over);
        drop(leftovers);
    }
}
