//! One round: all that a client does for its long waits.
//!
//! Two bounds keep a round small. If the waits hold more locks than one round checks, they take turns. If their notices
//! need more than the client's room, each round draws anew which of them are published. So every cycle is seen in the
//! end, and a crowd of other waits only makes that take longer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::graph::{HolderId, Resource, WaitGraph};
use super::ring::Ring;
use super::search::{KnownNotices, Listings, Reader};
use super::wait::{HeldResource, LongWait, Published, WriterAhead};
use crate::engine::Engine;
use crate::error::LockError;
use crate::messages::{Reply, Request};
use crate::names::{Contender, Kind, Marker, Notice, REVOKE, is_unlimited_writer, path};
use crate::time::Moment;

/// Once a round has taken up so many held locks that have no notice, it leaves the remaining waits to the next round.
const CHECKS_PER_ROUND: usize = 1024;
/// The room for a client's notices. It is less than a session keeps for them, since withdrawn ones take time to go.
const ROOM_BYTES: usize = 96 * 1024;
/// The notices are read back so often, since somebody may have deleted or overwritten them.
const AUDIT_INTERVAL: Duration = Duration::from_secs(4);
/// A notice and its directory are each created and deleted.
const WRITES_PER_NOTICE: u32 = 4;
/// A notice quotes so many characters of an identity.
const IDENTITY_CHARS: usize = 200;

/// What one round leaves to the next.
#[derive(Default)]
pub(super) struct RoundMemory {
    known: KnownNotices,
    next_audit: Moment,
}

/// What a notice is about: one resource that one wait holds.
#[derive(Clone)]
struct Subject {
    wait: Arc<LongWait>,
    held: HeldResource,
}

impl Subject {
    fn key(&self) -> (u64, Resource) {
        (self.wait.number, self.held.resource())
    }

    /// The room that its notice and an acknowledgement take.
    fn bytes(&self) -> usize {
        /// The directory's suffix, and the node's name.
        const NAME_BYTES: usize = 70;
        2 * (self.held.claim.dir.len() + NAME_BYTES)
    }

    /// The other contenders for the held lock, if the listing shows that lock's own node.
    ///
    /// That also shows that the lock is in the waiting client's store: a chain may hold locks of other clients.
    fn rivals<'a>(&'a self, listings: &'a Listings) -> Option<impl Iterator<Item = &'a Contender>> {
        let (listing, own) = (listings.get(&self.held.claim.dir)?, self.held.node()?);
        listing.iter().any(|node| node.name == *own).then(|| listing.iter().filter(move |node| node.name != *own))
    }
}

/// One of the client's notices that seems to be in a cycle.
struct Suspect {
    subject: Subject,
    holder: HolderId,
    to_acknowledge: i64,
}

pub(super) struct Round<'a> {
    engine: &'a Engine,
    reader: Reader<'a>,
    writes: u32,
    waits: Vec<Arc<LongWait>>,
    /// What those waits wait for.
    wanted_here: BTreeSet<Resource>,
    memory: &'a mut RoundMemory,
    start: Moment,
    rng: Rng,
}

impl<'a> Round<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        waits: Vec<Arc<LongWait>>,
        memory: &'a mut RoundMemory,
        start: Moment,
    ) -> Self {
        let (waits, decided): (Vec<_>, Vec<_>) = waits.into_iter().partition(|wait| wait.is_waiting());
        decided.iter().for_each(|wait| wait.withdraw(|_| true));
        waits.iter().for_each(|wait| wait.withdraw(Published::has_lapsed));
        let wanted_here = waits.iter().map(|wait| wait.wanted.resource()).collect();
        let rng = Rng::with_seed(start.0);
        Self { engine, reader: Reader::new(engine), writes: 0, waits, wanted_here, memory, start, rng }
    }

    /// Gives the number of requests that the round has cost.
    pub(super) async fn run(mut self) -> u32 {
        // If the server does not respond, the next round starts afresh.
        let _ = self.take_steps().await;
        self.reader.reads + self.writes
    }

    /// The order matters: a wait may acknowledge only what was read *before* its lock and its writer were checked.
    async fn take_steps(&mut self) -> Result<(), LockError> {
        self.audit_notices().await?;
        let published = self.published();
        let graph = self.search(&published).await?;
        let mut suspects = suspects(&published, &graph);
        let mut candidates = self.next_to_check(&published);

        let checked = suspects.iter().map(|suspect| &suspect.subject).chain(&candidates);
        let listings = self.reader.list(checked.map(|subject| subject.held.claim.dir.clone()).collect()).await?;
        suspects.retain(|suspect| suspect.subject.rivals(&listings).is_some());
        candidates.retain(|candidate| self.is_contended(candidate, &listings));
        self.find_writers(&[published, candidates.clone()].concat()).await?;

        for suspect in &suspects {
            confirm(suspect, &graph);
        }
        let admitted = self.share_room(candidates, &suspects);
        self.publish(admitted).await
    }

    /// Withdraws the notices that somebody has deleted or overwritten, so that they are published anew.
    async fn audit_notices(&mut self) -> Result<(), LockError> {
        if self.start < self.memory.next_audit {
            return Ok(());
        }
        self.memory.next_audit = self.start + AUDIT_INTERVAL;
        let mut notices = Vec::new();
        for wait in &self.waits {
            notices.extend(wait.notice_paths().into_iter().map(|path| (wait, path)));
        }
        let reads = notices.iter().map(|(_, path)| Request::Read(path.clone(), None)).collect();
        for ((wait, path), reply) in notices.into_iter().zip(self.reader.read(reads).await?) {
            if !matches!(reply, Some(Reply::Node(node)) if Notice::parse(&node.data).is_some()) {
                wait.withdraw(|published| published.paths().any(|own| *own == path));
            }
        }
        Ok(())
    }

    /// The subjects of all the client's notices.
    fn published(&self) -> Vec<Subject> {
        let mut subjects = Vec::new();
        for wait in &self.waits {
            subjects.extend(wait.published().into_iter().map(|held| Subject { wait: wait.clone(), held }));
        }
        subjects
    }

    /// Follows the notices from the locks that the publishers want. No other wait can be found to be in a cycle.
    async fn search(&mut self, published: &[Subject]) -> Result<WaitGraph, LockError> {
        let mut starts: Vec<_> = published.iter().map(|subject| subject.wait.wanted.claim.dir.clone()).collect();
        // A search has a bound, which must not cut off the same waits each time.
        self.rng.shuffle(&mut starts);
        self.reader.search(starts, &mut self.memory.known).await
    }

    /// Held resources that have no notice. The waits that have gone unchecked for longest have their turn.
    fn next_to_check(&mut self, published: &[Subject]) -> Vec<Subject> {
        let mut covered: BTreeSet<_> = published.iter().map(Subject::key).collect();
        let mut subjects = Vec::new();
        self.waits.sort_by_cached_key(|wait| wait.checked_at());
        for wait in &self.waits {
            wait.set_checked_at(self.start);
            let held = (wait.held)().into_iter().map(|held| Subject { wait: wait.clone(), held });
            subjects.extend(held.filter(|subject| subject.held.node().is_some() && covered.insert(subject.key())));
            if subjects.len() >= CHECKS_PER_ROUND {
                break;
            }
        }
        subjects
    }

    /// Whether somebody may be waiting for the resource. A batched caller waits for a holder of its own client without
    /// a node, and so does a re-entry.
    fn is_contended(&self, subject: &Subject, listings: &Listings) -> bool {
        let held = &subject.held;
        subject.rivals(listings).is_some_and(|mut rivals| {
            held.turn != 0
                || held.is_of_other_client
                || self.wanted_here.contains(&held.resource())
                || rivals.any(|rival| held.kind.minds(rival.marker))
        })
    }

    /// Tells each waiting reader among these which writer is ahead of it now.
    async fn find_writers(&mut self, subjects: &[Subject]) -> Result<(), LockError> {
        let readers = subjects.iter().map(|subject| &subject.wait).filter(|wait| wait.wanted.kind == Kind::Read);
        let readers: BTreeMap<_, _> = readers.map(|wait| (wait.number, wait)).collect();
        let listings = self.reader.list(readers.values().map(|wait| wait.wanted.claim.dir.clone()).collect()).await?;
        for reader in readers.into_values() {
            reader.set_writer(self.writer_ahead(reader, &listings));
        }
        Ok(())
    }

    /// The writer that keeps a waiting reader from joining those who read.
    ///
    /// One without a timeout is preferred, since release 0.2.0 ends a cycle only behind such a writer.
    fn writer_ahead(&self, reader: &LongWait, listings: &Listings) -> Option<WriterAhead> {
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

    /// Gives the candidates that there is room for, and withdraws the notices that have to make way for them.
    ///
    /// The room goes first to the notices that seem to be in a cycle, and the rest is drawn by lot. A lock that this client
    /// itself waits for has better odds, or else the parts of a long cycle within one client would hardly ever meet.
    fn share_room(&mut self, candidates: Vec<Subject>, suspects: &[Suspect]) -> Vec<Subject> {
        const BETTER_ODDS: u32 = 16;
        let suspects: BTreeSet<_> = suspects.iter().map(|suspect| suspect.subject.key()).collect();
        let published = self.published().into_iter().map(|subject| (subject, true));
        let mut subjects: Vec<_> = published.chain(candidates.into_iter().map(|subject| (subject, false))).collect();
        subjects.sort_by_cached_key(|(subject, _)| {
            let odds = if self.wanted_here.contains(&subject.held.resource()) { BETTER_ODDS } else { 1 };
            (!suspects.contains(&subject.key()), self.rng.u32(..) / odds)
        });

        let (mut admitted, mut bytes) = (Vec::new(), 0);
        for (subject, has_notice) in subjects {
            bytes += subject.bytes();
            let fits = bytes <= ROOM_BYTES;
            if has_notice && !fits {
                subject.wait.withdraw(|published| published.held.resource() == subject.held.resource());
            } else if !has_notice && fits {
                admitted.push(subject);
            }
        }
        admitted
    }

    /// A notice quotes the identity in the node that is held, which may be the call's own.
    async fn publish(&mut self, subjects: Vec<Subject>) -> Result<(), LockError> {
        let node = |subject: Subject| Some((path::join(&subject.held.claim.dir, subject.held.node()?), subject));
        let (nodes, subjects): (Vec<_>, Vec<_>) = subjects.into_iter().filter_map(node).unzip();
        let replies = self.reader.read(nodes.into_iter().map(|node| Request::Read(node, None)).collect()).await?;
        for (Subject { wait, held }, reply) in subjects.into_iter().zip(replies) {
            if let Some(Reply::Node(node)) = reply {
                let identity = if node.data == REVOKE { &[][..] } else { &node.data };
                wait.publish(held, String::from_utf8_lossy(identity).chars().take(IDENTITY_CHARS).collect());
                self.writes += WRITES_PER_NOTICE;
            }
        }
        Ok(())
    }
}

/// The client's own notices to which the search has led back.
fn suspects(published: &[Subject], graph: &WaitGraph) -> Vec<Suspect> {
    let suspect = |subject: &Subject| {
        let holder = graph.find(subject.held.resource(), subject.wait.name())?;
        Some(Suspect { subject: subject.clone(), holder, to_acknowledge: graph.to_acknowledge(holder)? })
    };
    published.iter().filter_map(suspect).collect()
}

/// Acknowledges the suspect's cycle. Fails its call if that is the newest of a cycle that all have acknowledged.
fn confirm(suspect: &Suspect, graph: &WaitGraph) {
    let Subject { wait, held } = &suspect.subject;
    // A reader whose writer has changed has another name, and is no longer the wait that the search has met.
    if graph.holders[suspect.holder].notice.wait != wait.name() {
        return;
    }
    wait.acknowledge(held, suspect.to_acknowledge);
    if let Some(cycle) = graph.cycle_to_end(suspect.holder) {
        wait.fail(Ring::new(graph, &cycle, &wait.client));
    }
}
