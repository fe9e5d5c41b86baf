//! One round: all that a client does for its long waits, within fixed bounds.
//!
//! Where the waits need more than the bounds allow, a round starts with those that are likely to be in a cycle. A cycle
//! is closed by its newest wait, so each new wait is looked at once in full, and publishes its notices. The waits behind
//! it find those notices and publish their own, and so on around the cycle. The rest of a round goes to waits that are
//! chosen at random, so every cycle has its turn in the end.
//!
//! The steps keep their order: a wait acknowledges only what was read *before* its locks were checked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;

use super::budget::{HeldByWait, NoticeBudget, NoticeCandidate};
use super::graph::{HolderId, WaitGraph};
use super::notice_watches::{Activity, NoticeWatches};
use super::resources::{ContenderListings, Resource};
use super::ring::Ring;
use super::search::{CountingReader, KnownNotices};
use super::wait::{NestedWait, WriterAhead};
use crate::engine::Engine;
use crate::error::LockError;
use crate::messages::{Reply, Request};
use crate::names::{Kind, Marker, Notice, REVOKE, is_unlimited_writer, path};
use crate::time::Moment;

/// A search starts at so many of the wanted locks at most.
const MAX_STARTS: usize = 256;
/// So many of those may be locks whose watches report no notices. A server can drop a watch in silence.
const MAX_QUIET_STARTS: usize = 16;
/// Once the new waits of a round hold so many resources, older new waits are left to the next round.
const MAX_HELD_BY_NEW_WAITS: usize = 4096;
/// Once a round has gone through so many resources of the other waits, it leaves the remaining waits to later rounds.
const MAX_CONSIDERED: usize = 16 * 1024;
/// For so many of those resources at most, a round asks whether anybody wants them.
const MAX_CANDIDATES: usize = 256;
/// So many of the waits behind one blocked holder are preferred, so that a crowd does not take the whole round.
const MAX_PREFERRED_PER_LOCK: usize = 8;
/// A notice quotes so many characters of an identity.
const IDENTITY_CHARS: usize = 200;

/// What one round leaves to the next. Dropping it calls the engine, so no mutex may be held then.
#[derive(Default)]
pub(super) struct RoundMemory {
    known: KnownNotices,
    watches: NoticeWatches,
}

pub(super) struct DetectionRound<'a> {
    engine: &'a Arc<Engine>,
    reader: CountingReader<'a>,
    /// The client's waits, in a random order.
    waits: Vec<Arc<NestedWait>>,
    /// What those waits wait for.
    wanted_here: BTreeSet<Resource>,
    memory: RoundMemory,
    start: Moment,
    rng: Rng,
}

impl<'a> DetectionRound<'a> {
    pub(super) fn new(
        engine: &'a Arc<Engine>,
        mut waits: Vec<Arc<NestedWait>>,
        memory: RoundMemory,
        start: Moment,
    ) -> Self {
        let mut rng = Rng::with_seed(start.0);
        rng.shuffle(&mut waits);
        Self { engine, reader: CountingReader::new(engine), waits, wanted_here: BTreeSet::new(), memory, start, rng }
    }

    /// Gives what the next round needs, and the number of reads apart from those that each wait costs once.
    pub(super) fn finish(self) -> (RoundMemory, u32) {
        (self.memory, self.reader.reads)
    }

    pub(super) async fn run(&mut self) -> Result<(), LockError> {
        for decided in self.waits.extract_if(.., |wait| !wait.is_waiting()) {
            decided.withdraw(|_| true);
        }
        self.wanted_here = self.waits.iter().map(|wait| wait.wanted.resource()).collect();
        self.audit_notices().await?;
        let published: Vec<_> = self.published().into_iter().map(|(subject, _)| subject).collect();
        let graph = self.search(&published).await?;

        let mut covered = published.iter().map(HeldByWait::key).collect();
        let (new_waits, mut candidates) = self.new_candidates(&graph, &mut covered)?;
        let others = self.other_candidates(&graph, &mut covered);
        let own_holders = own_holders(&published, &graph);
        let checked = others.iter().map(|other| &other.subject).chain(own_holders.iter().map(|(own, _)| own));
        let mut listings = self.reader.list(lock_directories(checked)).await?;
        let mut of_new_waits = lock_directories(candidates.iter().map(|new| &new.subject));
        of_new_waits.retain(|dir| !listings.contains_key(dir));
        listings.extend(CountingReader::new(self.engine).list(of_new_waits).await?);

        self.find_writers(&published).await?;
        let in_cycles = self.confirm_cycles(&own_holders, &graph, &listings);

        candidates.extend(others);
        candidates.retain(|candidate| self.is_contended(&candidate.subject, &listings));
        candidates.sort_by_key(|candidate| !candidate.is_sought);
        let admitted = self.budget(&graph, &in_cycles).admit(candidates, self.start);
        self.find_writers(&admitted).await?;
        self.publish(admitted).await?;
        new_waits.iter().for_each(|wait| wait.note_first_round());
        Ok(())
    }

    /// Withdraws the notices that somebody has deleted or overwritten, so that they are published anew.
    async fn audit_notices(&mut self) -> Result<(), LockError> {
        let due = self
            .waits
            .iter()
            .flat_map(|wait| wait.take_due_audits(self.start).into_iter().map(move |path| (wait, path)));
        let due: Vec<_> = due.collect();
        let replies = self.reader.read(due.iter().map(|(_, path)| Request::Read(path.clone(), None)).collect()).await?;
        for ((wait, path), reply) in due.into_iter().zip(replies) {
            if !matches!(reply, Some(Reply::Node(node)) if Notice::parse(&node.data).is_some()) {
                wait.withdraw(|published| published.nodes().any(|node| node.path() == Some(&path)));
            }
        }
        Ok(())
    }

    /// The subjects of all the client's notices, each with the moment at which it was published.
    fn published(&self) -> Vec<(HeldByWait, Moment)> {
        let mut all = Vec::new();
        for wait in &self.waits {
            all.extend(wait.published().into_iter().map(|(held, at)| (HeldByWait { wait: wait.clone(), held }, at)));
        }
        all
    }

    /// Follows the notices from the wanted locks. The waits that have published come first, since only they can be
    /// found to be in a cycle.
    async fn search(&mut self, published: &[HeldByWait]) -> Result<WaitGraph, LockError> {
        let mut newest_first: Vec<_> = self.waits.iter().collect();
        newest_first.sort_by_key(|wait| Reverse(wait.number));
        let mut dirs = wanted_directories(newest_first);
        let watches = &mut self.memory.watches;
        watches.update(self.engine, if dirs.len() > MAX_STARTS { &dirs } else { &[] }).await;

        let of_publishers: BTreeSet<_> = published.iter().map(|subject| &subject.wait.wanted.claim.dir).collect();
        self.rng.shuffle(&mut dirs);
        let (quiet, mut starts): (Vec<_>, Vec<_>) =
            dirs.into_iter().partition(|dir| watches.activity(dir) == Activity::Quiet);
        starts.sort_by_cached_key(|dir| (!of_publishers.contains(dir), watches.activity(dir)));
        starts.extend(quiet.into_iter().take(MAX_QUIET_STARTS));
        starts.truncate(MAX_STARTS);
        self.reader.search(starts, &mut self.memory.known).await
    }

    /// The waits that no round has looked at yet, newest first, and what they hold.
    ///
    /// A wait is left until it has its place in its queue. So of two waits, the later one is sure to see the other.
    fn new_candidates(
        &self,
        graph: &WaitGraph,
        covered: &mut BTreeSet<(u64, Resource)>,
    ) -> Result<(Vec<Arc<NestedWait>>, Vec<NoticeCandidate>), LockError> {
        let mut new: Vec<_> = self.waits.iter().filter(|wait| wait.is_new()).collect();
        self.engine.update(|protocol| {
            new.retain(|wait| {
                wait.wanted.claim_id.is_none_or(|id| protocol.place_in_queue(&wait.wanted.claim.dir, id).is_some())
            });
        })?;
        new.sort_by_key(|wait| Reverse(wait.number));
        let (mut waits, mut candidates) = (Vec::new(), Vec::new());
        for wait in new {
            waits.push(wait.clone());
            candidates.extend(self.candidates_of(wait, true, graph, covered));
            if candidates.len() >= MAX_HELD_BY_NEW_WAITS {
                break;
            }
        }
        Ok((waits, candidates))
    }

    /// Some more resources that have no notice. Sought ones come first, as they may complete a cycle. Next come those
    /// of the waits behind a holder that is blocked itself, as they may be a part of one.
    fn other_candidates(&mut self, graph: &WaitGraph, covered: &mut BTreeSet<(u64, Resource)>) -> Vec<NoticeCandidate> {
        let mut places: BTreeMap<_, _> =
            graph.holders.iter().map(|holder| (holder.holds(), MAX_PREFERRED_PER_LOCK)).collect();
        let (preferred, rest): (Vec<_>, Vec<_>) = self.waits.iter().partition(|wait| {
            places.get_mut(&wait.wanted.resource()).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
        });
        let mut candidates = Vec::new();
        for wait in preferred.iter().chain(&rest) {
            candidates.extend(self.candidates_of(wait, false, graph, covered));
            if candidates.len() >= MAX_CONSIDERED {
                break;
            }
        }
        let preferred: BTreeSet<_> = preferred.iter().map(|wait| wait.number).collect();
        self.rng.shuffle(&mut candidates);
        candidates.sort_by_cached_key(|other| (!other.is_sought, !preferred.contains(&other.subject.wait.number)));
        candidates.truncate(MAX_CANDIDATES);
        candidates
    }

    /// The resources that `wait` still holds and that are not `covered` yet.
    fn candidates_of(
        &self,
        wait: &Arc<NestedWait>,
        is_new: bool,
        graph: &WaitGraph,
        covered: &mut BTreeSet<(u64, Resource)>,
    ) -> Vec<NoticeCandidate> {
        ((wait.held)().into_iter())
            .map(|held| HeldByWait { wait: wait.clone(), held })
            .filter(|subject| subject.held.node().is_some() && covered.insert(subject.key()))
            .map(|subject| NoticeCandidate { is_sought: self.is_sought(&subject, graph), is_new, subject })
            .collect()
    }

    fn is_sought(&self, subject: &HeldByWait, graph: &WaitGraph) -> bool {
        let resource = subject.held.resource();
        graph.is_wanted(&resource) || self.wanted_here.contains(&resource)
    }

    /// Whether somebody may be waiting for the resource. A batched caller waits for a holder of its own client without
    /// a node, and so does a re-entry.
    fn is_contended(&self, HeldByWait { held, .. }: &HeldByWait, listings: &ContenderListings) -> bool {
        held.rivals(listings).is_some_and(|mut rivals| {
            held.turn != 0
                || held.is_of_other_client
                || self.wanted_here.contains(&held.resource())
                || rivals.any(|rival| held.kind.minds(rival.marker))
        })
    }

    /// Tells each waiting reader among these which writer is ahead of it now.
    async fn find_writers(&mut self, subjects: &[HeldByWait]) -> Result<(), LockError> {
        let readers = subjects.iter().map(|subject| &subject.wait).filter(|wait| wait.wanted.kind == Kind::Read);
        let readers: BTreeMap<_, _> = readers.map(|wait| (wait.number, wait)).collect();
        let listings = self.reader.list(wanted_directories(readers.values().copied())).await?;
        for reader in readers.into_values() {
            reader.set_writer(self.writer_ahead(reader, &listings));
        }
        Ok(())
    }

    /// The writer that keeps a waiting reader from joining those who read. One without a limit is preferred.
    fn writer_ahead(&self, reader: &NestedWait, listings: &ContenderListings) -> Option<WriterAhead> {
        let writers: Vec<_> = match reader.wanted.claim_id {
            None => (self.waits.iter())
                .filter(|other| other.wanted.arrival < reader.wanted.arrival && other.wanted.kind != Kind::Read)
                .filter(|other| other.wanted.turn == reader.wanted.turn && other.is_waiting())
                .map(|other| WriterAhead { name: other.name(), is_unlimited: !other.has_deadline })
                .collect(),
            Some(claim) => {
                let dir = &reader.wanted.claim.dir;
                let place = self.engine.update(|protocol| protocol.place_in_queue(dir, claim)).ok()??;
                // While a writer holds the lock, it is in every reader's way by itself.
                let listing =
                    listings.get(dir).filter(|all| all.first().is_some_and(|first| first.marker == Marker::Read))?;
                (listing.iter())
                    .filter(|node| node.sequence < place && Kind::Read.minds(node.marker))
                    .map(|node| WriterAhead { name: node.name.clone(), is_unlimited: is_unlimited_writer(&node.name) })
                    .collect()
            }
        };
        let present = reader.writer();
        writers.into_iter().max_by_key(|writer| (writer.is_unlimited, Some(writer) == present.as_ref()))
    }

    /// Acknowledges the cycles that this client's waits seem to be in, and tells the waits of those that are confirmed.
    /// Gives the keys of the notices in either.
    fn confirm_cycles(
        &self,
        own_holders: &[(HeldByWait, HolderId)],
        graph: &WaitGraph,
        listings: &ContenderListings,
    ) -> BTreeSet<(u64, Resource)> {
        let (mut in_cycles, mut confirmed) = (BTreeSet::new(), BTreeMap::new());
        for (own, id) in own_holders {
            let is_current = graph.holders[*id].notice.wait == own.wait.name() && own.held.rivals(listings).is_some();
            let Some(newest) = graph.to_acknowledge(*id).filter(|_| is_current) else { continue };
            in_cycles.insert(own.key());
            own.wait.acknowledge(&own.held.resource(), newest);
            let describe = |cycle: Vec<HolderId>| Ring::new(graph, &cycle, &own.wait.client.locate("", ""));
            if let Some(cycle) = graph.cycle_to_end(*id) {
                own.wait.fail(describe(cycle));
            } else if own.wait.has_deadline
                && let Some(cycle) = graph.cycle(*id)
            {
                confirmed.insert(own.wait.number, describe(cycle));
            }
        }
        for wait in self.waits.iter().filter(|wait| wait.has_deadline) {
            wait.set_cycle(confirmed.remove(&wait.number));
        }
        in_cycles
    }

    fn budget(&self, graph: &WaitGraph, in_cycles: &BTreeSet<(u64, Resource)>) -> NoticeBudget {
        let mut budget = NoticeBudget::default();
        for (subject, at) in self.published() {
            let (is_sought, is_in_cycle) = (self.is_sought(&subject, graph), in_cycles.contains(&subject.key()));
            budget.count(subject, at, is_sought, is_in_cycle);
        }
        budget
    }

    /// A notice quotes the identity in the node that is held, which may be the call's own.
    async fn publish(&mut self, subjects: Vec<HeldByWait>) -> Result<(), LockError> {
        let node = |subject: HeldByWait| Some((path::join(&subject.held.claim.dir, subject.held.node()?), subject));
        let (nodes, subjects): (Vec<_>, Vec<_>) = subjects.into_iter().filter_map(node).unzip();
        let replies = self.reader.read(nodes.into_iter().map(|node| Request::Read(node, None)).collect()).await?;
        for (HeldByWait { wait, held }, reply) in subjects.into_iter().zip(replies) {
            if let Some(Reply::Node(node)) = reply {
                let identity = if node.data == REVOKE { &[][..] } else { &node.data };
                wait.publish(held, String::from_utf8_lossy(identity).chars().take(IDENTITY_CHARS).collect());
            }
        }
        Ok(())
    }
}

/// The directories of the locks that these waits want, each once, in the order of the waits.
fn wanted_directories<'a>(waits: impl IntoIterator<Item = &'a Arc<NestedWait>>) -> Vec<Arc<str>> {
    let mut distinct = BTreeSet::new();
    waits.into_iter().map(|wait| &wait.wanted.claim.dir).filter(|dir| distinct.insert(*dir)).cloned().collect()
}

/// The directories of these held locks, each once.
fn lock_directories<'a>(subjects: impl Iterator<Item = &'a HeldByWait>) -> Vec<Arc<str>> {
    subjects.map(|subject| &subject.held.claim.dir).collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

/// The client's own notices that the search has come upon, each with its place in the graph.
fn own_holders(published: &[HeldByWait], graph: &WaitGraph) -> Vec<(HeldByWait, HolderId)> {
    let ids = graph.holders.iter().enumerate().map(|(id, holder)| ((holder.notice.wait.clone(), holder.holds()), id));
    let ids: BTreeMap<_, _> = ids.collect();
    let find = |own: &HeldByWait| Some((own.clone(), *ids.get(&(own.wait.name(), own.held.resource()))?));
    published.iter().filter_map(find).collect()
}
