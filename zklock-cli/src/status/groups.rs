//! Groups of workers that share out shards. The table shows one line for each, in place of its bookkeeping.

use std::collections::BTreeMap;
use std::fmt::Write;

use zklock_runtime::{LockStatus, Participant};

use crate::output::{count_of, identity, printable};

/// A worker's identity on `PATH/group/terms` is this text and its count of shards. It is a stored format.
const TERMS: &str = "zklock-share/1 shards=";

#[derive(Default)]
struct Group<'a> {
    shards: usize,
    workers: usize,
    coordinator: Option<&'a Participant>,
}

/// Gives the locks that are no group's bookkeeping, and a line for each group.
///
/// A group is summarized only if its shards are at or below `top`, so `zklock status PATH/group` shows every node.
pub(super) fn summarize<'a>(top: &str, locks: &'a [LockStatus]) -> (Vec<&'a LockStatus>, String) {
    let mut groups: BTreeMap<_, _> = locks.iter().filter_map(group_of_terms).collect();
    groups.retain(|path, _| path.len() >= top.trim_end_matches('/').len());

    let mut others = Vec::new();
    for lock in locks {
        match lock.path.rsplit_once("/group/").and_then(|(path, name)| Some((groups.get_mut(path)?, name))) {
            Some((group, "members")) => group.workers = lock.participants.len(),
            Some((group, "coordinator")) => group.coordinator = lock.participants.iter().find(|one| one.is_holder),
            Some((_, name)) if name == "terms" || name.starts_with("assigned/") || name.starts_with("accepted/") => {}
            _ => others.push(lock),
        }
    }

    let mut lines = String::new();
    for (path, group) in groups {
        let (shards, workers) = (count_of(group.shards, "shard"), count_of(group.workers, "worker"));
        let coordinator = group.coordinator.map_or("nobody".into(), identity);
        let _ = writeln!(lines, "group: {} has {shards} and {workers}, coordinated by {coordinator}", printable(path));
    }
    (others, lines)
}

/// The path and the count of the group whose terms this lock states. The oldest worker's count is the one at work.
fn group_of_terms(lock: &LockStatus) -> Option<(&str, Group<'_>)> {
    let path = lock.path.strip_suffix("/group/terms")?;
    let shards = lock.participants.iter().find_map(|worker| worker.identity.strip_prefix(TERMS)?.parse().ok())?;
    Some((path, Group { shards, ..Group::default() }))
}
