//! Looking at locks from outside: who holds, who waits, and asking holders to let go.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;

use super::held::FencingToken;
use super::plan::{GATE, LEASES};
use crate::client::Client;
use crate::error::{ErrorKind, LockError};
use crate::path;
use crate::queue::{Contender, Marker, REVOKE};
use crate::store::{NodeData, Reply, Request};

/// How many directories a walk lists at once.
const WALK_WIDTH: usize = 64;

/// The kind of lock that a participant's node stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LockKind {
    /// A mutex, of zklock, Curator or kazoo.
    Mutex,
    /// The shared side of a read-write lock.
    Read,
    /// The exclusive side of a read-write lock.
    Write,
    /// A permit of a semaphore.
    Semaphore,
    /// Curator's `LeaderLatch`.
    Latch,
}

/// One node in a lock's queue. Callers that wait inside their process have none yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Participant {
    /// The kind of lock that it asks for.
    pub kind: LockKind,
    /// Whether it is its turn. Otherwise it waits.
    pub is_holder: bool,
    /// The node's data, as its owner wrote it: escape it before printing. Empty once a revocation has overwritten it.
    pub identity: String,
    /// Whether it has been asked to let go.
    pub revoke_requested: bool,
    /// The token that it has, or will have.
    pub token: FencingToken,
    /// When it joined the queue, by the server's clock.
    pub since: SystemTime,
    /// The node's name.
    pub node: String,
}

/// One lock found by [`Client::locks_under`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LockStatus {
    /// Its path, without chroot or namespace.
    pub path: String,
    /// Holders, then waiters, in order.
    pub participants: Vec<Participant>,
}

pub(crate) struct Sighting {
    pub(crate) path: Arc<str>,
    contender: Contender,
    pub(crate) node: NodeData,
    kind: LockKind,
}

impl Sighting {
    pub(crate) fn new(path: Arc<str>, node: NodeData) -> Option<Self> {
        let contender = Contender::parse(path.rsplit('/').next()?)?;
        let kind = match contender.marker {
            Marker::Mutex | Marker::KazooLock => LockKind::Mutex,
            Marker::Read | Marker::KazooRead => LockKind::Read,
            Marker::Write => LockKind::Write,
            Marker::Lease => LockKind::Semaphore,
            Marker::Latch => LockKind::Latch,
        };
        Some(Self { path, contender, node, kind })
    }
}

/// Says who holds, given the ordered contenders in a lock's directory, and in a semaphore's two below it.
pub(crate) fn rank(direct: Vec<Sighting>, leases: Vec<Sighting>, mut gate: Vec<Sighting>) -> Vec<(Sighting, bool)> {
    let readers = direct.iter().take_while(|sighting| sighting.kind == LockKind::Read).count();
    let first = direct.first().map(|sighting| sighting.contender.sequence);
    // A downgrading Curator writer holds two nodes with one number.
    let mut ranked: Vec<_> = (direct.into_iter().enumerate())
        .map(|(n, sighting)| {
            let holds = n < readers || Some(sighting.contender.sequence) == first;
            (sighting, holds)
        })
        .collect();

    // A semaphore's limit is not stored. But whoever has the gate and has made a permit since is still waiting for it.
    let at_gate = gate.first().map(|first| &first.node);
    let waiting = at_gate
        .and_then(|at| leases.iter().position(|lease| lease.node.owner == at.owner && lease.node.zxid > at.zxid));
    gate.drain(..usize::from(waiting.is_some()));
    ranked.extend(leases.into_iter().enumerate().map(|(n, lease)| (lease, Some(n) != waiting)));
    ranked.extend(gate.into_iter().map(|waiter| (Sighting { kind: LockKind::Semaphore, ..waiter }, false)));
    ranked
}

async fn children(client: &Client, path: &str, suffix: &str) -> Result<Vec<String>, LockError> {
    let dir = Some(client.locate(path, suffix)).filter(|dir| !dir.is_empty()).unwrap_or_else(|| "/".into());
    match client.0.hub.query(Request::List(dir, None)).await? {
        Some(Reply::Children(children)) => Ok(children),
        _ => Ok(Vec::new()),
    }
}

async fn sight(client: &Client, path: &str, suffix: &str, children: &[String]) -> Result<Vec<Sighting>, LockError> {
    let dir = client.locate(path, suffix);
    let reads = Contender::in_order(children).into_iter().map(|contender| {
        let path = path::join(&dir, &contender.name);
        async move {
            Ok(match client.0.hub.query(Request::Read(path.clone(), None)).await? {
                Some(Reply::Node(node)) => Sighting::new(path, node),
                _ => None,
            })
        }
    });
    Ok::<_, LockError>(try_join_all(reads.collect::<Vec<_>>()).await?.into_iter().flatten().collect())
}

/// The lock at `path`, and those of its children that are no part of it.
async fn survey(client: &Client, path: &str) -> Result<(Vec<(Sighting, bool)>, Vec<String>), LockError> {
    let mut names = children(client, path, "").await?;
    let direct = sight(client, path, "", &names).await?;
    let (mut leases, mut gate) = (Vec::new(), Vec::new());
    if names.iter().any(|name| *name == LEASES[1..]) {
        leases = sight(client, path, LEASES, &children(client, path, LEASES).await?).await?;
    }
    // Without permits below it, `locks` is just a name, and may well be a mutex of its own.
    if leases.iter().any(|lease| lease.kind == LockKind::Semaphore) {
        gate = sight(client, path, GATE, &children(client, path, GATE).await?).await?;
        names.retain(|name| *name != LEASES[1..] && *name != GATE[1..]);
    } else {
        leases.clear();
    }
    names.retain(|name| Contender::parse(name).is_none());
    Ok((rank(direct, leases, gate), names))
}

/// A follower may lag, and an operator who has just seen a lock taken expects to find it.
async fn survey_afresh(client: &Client, path: &str) -> Result<(Vec<(Sighting, bool)>, Vec<String>), LockError> {
    let surveyed = async {
        client.0.hub.query(Request::Sync).await?;
        survey(client, path).await
    };
    surveyed.await.map_err(|error| error.at(path))
}

fn participant((sighting, is_holder): (Sighting, bool)) -> Participant {
    let revoke_requested = sighting.node.data == REVOKE;
    Participant {
        kind: sighting.kind,
        is_holder,
        identity: if revoke_requested { String::new() } else { String::from_utf8_lossy(&sighting.node.data).into() },
        revoke_requested,
        token: FencingToken(sighting.node.zxid),
        since: SystemTime::UNIX_EPOCH + Duration::from_millis(sighting.node.created_ms.clamp(0, 1 << 48) as u64),
        node: sighting.contender.name.to_string(),
    }
}

pub(super) async fn participants(client: &Client, path: &str) -> Result<Vec<Participant>, LockError> {
    Ok(survey_afresh(client, path).await?.0.into_iter().map(participant).collect())
}

pub(super) async fn revoke(client: &Client, path: &str) -> Result<usize, LockError> {
    let mut asked = 0;
    for (holder, _) in survey_afresh(client, path).await?.0.into_iter().filter(|(_, holds)| *holds) {
        let written = client.0.hub.query(Request::Write(holder.path, REVOKE)).await.map_err(|error| error.at(path))?;
        asked += usize::from(written.is_some());
    }
    Ok(asked)
}

pub(crate) async fn locks_under(client: &Client, top: &str) -> Result<Vec<LockStatus>, LockError> {
    let top = if top == "/" { String::new() } else { path::parse(top)?.to_string() };
    let mut surveys = vec![(top.clone(), survey_afresh(client, &top).await?)];
    let (mut unseen, mut found) = (Vec::new(), Vec::new());
    while !surveys.is_empty() || !unseen.is_empty() {
        for (path, (ranked, others)) in surveys {
            unseen.extend(others.iter().map(|name| format!("{path}/{name}")));
            if !ranked.is_empty() {
                let path = if path.is_empty() { "/".into() } else { path };
                found.push(LockStatus { path, participants: ranked.into_iter().map(participant).collect() });
            }
        }
        let next = unseen.split_off(unseen.len().saturating_sub(WALK_WIDTH)).into_iter().map(|path: String| async {
            match survey(client, &path).await {
                Ok(surveyed) => Ok((path, surveyed)),
                Err(error) if error.kind() == ErrorKind::Denied => Ok((path, Default::default())),
                Err(error) => Err(error.at(&path)),
            }
        });
        surveys = try_join_all(next.collect::<Vec<_>>()).await?;
    }
    found.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(found)
}
