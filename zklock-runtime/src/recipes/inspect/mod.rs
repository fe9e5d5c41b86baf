//! Looking at locks from outside: who holds, who waits, and making holders let go.

mod marks;
mod methods;
mod ranking;
mod reader;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::try_join_all;

pub use self::marks::{MarkList, MarkStatus};
pub(crate) use self::marks::{read_mark, unreadable};
pub(crate) use self::ranking::{ContenderNode, rank};
pub(crate) use self::reader::Reader;
pub use self::watch::Watch;
use crate::engine::Handle;
use crate::error::{ErrorKind, LockError};
use crate::messages::Request;
use crate::names::{Contender, FencingToken, GATE, LEASES, REVOKE, mark, path};
use crate::protocol::MAX_WAITING_NODES;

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
    /// A latch, of zklock or of Curator's `LeaderLatch`.
    Latch,
}

/// One node in a lock's queue. Callers that wait inside their process have none yet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Participant {
    /// The kind of lock that it asks for.
    pub kind: LockKind,
    /// Whether it is its turn. Otherwise it waits.
    pub is_holder: bool,
    /// The node's data, as its owner wrote it: escape it before printing. A revocation makes it empty, until a zklock
    /// holder writes it back.
    pub identity: String,
    /// Whether it has been asked to let go.
    pub revoke_requested: bool,
    /// The token that it has, or will have.
    pub token: FencingToken,
    /// When it joined the queue, by the server's clock.
    pub since: SystemTime,
    /// The node's name.
    pub node: String,
    /// Whether more callers may wait inside its process, which queues at most 16 waiters on one path. It is set on the
    /// last of those.
    pub more_may_wait: bool,
}

/// One lock found by [`Client::locks_under`](crate::Client::locks_under).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockStatus {
    /// Its path, without chroot or namespace.
    pub path: String,
    /// Holders, then waiters, in order.
    pub participants: Vec<Participant>,
}

async fn children(reader: Reader<'_>, path: &str, suffix: &str) -> Result<Vec<String>, LockError> {
    let dir = Some(reader.client.locate(path, suffix)).filter(|dir| !dir.is_empty()).unwrap_or_else(|| "/".into());
    reader.children(dir).await
}

async fn read_contenders(
    reader: Reader<'_>,
    path: &str,
    suffix: &str,
    children: &[String],
) -> Result<Vec<ContenderNode>, LockError> {
    let dir = reader.client.locate(path, suffix);
    let reads = Contender::in_order(children).into_iter().map(|contender| {
        let path = path::join(&dir, &contender.name);
        async move { Ok(reader.node(path.clone()).await?.and_then(|node| ContenderNode::new(path, node))) }
    });
    Ok::<_, LockError>(try_join_all(reads.collect::<Vec<_>>()).await?.into_iter().flatten().collect())
}

/// The lock at `path`, and those of its children that are no part of it.
async fn survey(reader: Reader<'_>, path: &str) -> Result<(Vec<ContenderNode>, Vec<String>), LockError> {
    let mut names = children(reader, path, "").await?;
    let direct = read_contenders(reader, path, "", &names).await?;
    let (mut leases, mut gate) = (Vec::new(), Vec::new());
    if names.iter().any(|name| *name == LEASES[1..]) {
        leases = read_contenders(reader, path, LEASES, &children(reader, path, LEASES).await?).await?;
    }
    // Without permits below it, `locks` is just a name, and may well be a mutex of its own.
    if leases.iter().any(|lease| lease.kind == LockKind::Semaphore) {
        gate = read_contenders(reader, path, GATE, &children(reader, path, GATE).await?).await?;
        names.retain(|name| *name != LEASES[1..] && *name != GATE[1..]);
    } else {
        leases.clear();
    }
    names.retain(|name| Contender::parse(name).is_none());
    Ok((rank(direct, leases, gate), names))
}

/// A follower may lag, and an operator who has just seen a lock taken expects to find it.
async fn survey_after_sync(client: &Handle, path: &str) -> Result<Vec<ContenderNode>, LockError> {
    client.engine.query(Request::Sync).await.map_err(|error| error.at(path))?;
    Ok(survey(Reader::direct(client), path).await.map_err(|error| error.at(path))?.0)
}

fn participant(entry: ContenderNode) -> Participant {
    let is_overwritten = entry.node.data == REVOKE;
    // The request is the first write, and the holder's identity the second.
    let revoke_requested = is_overwritten || entry.node.version > 1;
    Participant {
        kind: entry.kind,
        is_holder: entry.is_holder,
        identity: if is_overwritten { String::new() } else { String::from_utf8_lossy(&entry.node.data).into() },
        revoke_requested,
        token: FencingToken(entry.node.zxid),
        since: mark::server_time(entry.node.created_ms),
        node: entry.contender.name.to_string(),
        more_may_wait: false,
    }
}

fn as_participants(ranked: Vec<ContenderNode>) -> Vec<Participant> {
    // For each session, the number of its waiters and the place of the last one.
    let mut waiters = HashMap::<i64, (usize, usize)>::new();
    for (place, waiter) in ranked.iter().enumerate().filter(|(_, entry)| !entry.is_holder) {
        let (count, last) = waiters.entry(waiter.node.owner).or_default();
        (*count, *last) = (*count + 1, place);
    }
    let mut participants: Vec<_> = ranked.into_iter().map(participant).collect();
    for (count, last) in waiters.into_values() {
        participants[last].more_may_wait = count >= MAX_WAITING_NODES;
    }
    participants
}

pub(crate) async fn participants(client: &Handle, path: &str) -> Result<Vec<Participant>, LockError> {
    Ok(as_participants(survey_after_sync(client, path).await?))
}

/// The root is the empty path.
fn parse_top(top: &str) -> Result<Arc<str>, LockError> {
    if top == "/" { Ok("".into()) } else { path::parse(top) }
}

async fn walk(reader: Reader<'_>, top: &str) -> Result<Vec<LockStatus>, LockError> {
    let mut surveys = vec![(top.to_owned(), survey(reader, top).await.map_err(|error| error.at(top))?)];
    let (mut unseen, mut found) = (Vec::new(), Vec::new());
    while !surveys.is_empty() || !unseen.is_empty() {
        for (path, (ranked, others)) in surveys {
            unseen.extend(others.iter().map(|name| format!("{path}/{name}")).filter(|path| !mark::is_reserved(path)));
            if !ranked.is_empty() {
                let path = if path.is_empty() { "/".into() } else { path };
                found.push(LockStatus { path, participants: as_participants(ranked) });
            }
        }
        let next =
            unseen.split_off(unseen.len().saturating_sub(WALK_WIDTH)).into_iter().map(|path: String| async move {
                match survey(reader, &path).await {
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
