//! Telling a lock's holders from its waiters, by their nodes alone.

use std::sync::Arc;

use super::LockKind;
use crate::messages::NodeData;
use crate::names::{Contender, Kind, Layout, Marker};

/// A contender's node, as it was read.
pub(crate) struct ContenderNode {
    pub(crate) path: Arc<str>,
    pub(crate) node: NodeData,
    /// False until [`rank`] has seen it.
    pub(crate) is_holder: bool,
    pub(super) contender: Contender,
    pub(super) kind: LockKind,
}

impl ContenderNode {
    pub(crate) fn new(path: Arc<str>, node: NodeData) -> Option<Self> {
        let mut contender = Contender::parse(path.rsplit('/').next()?)?;
        let kind = match contender.marker {
            Marker::Mutex | Marker::KazooLock => LockKind::Mutex,
            Marker::Read | Marker::KazooRead => LockKind::Read,
            Marker::Write => LockKind::Write,
            Marker::Lease => LockKind::Semaphore,
            Marker::Latch => LockKind::Latch,
        };
        // kazoo's readers hold together too.
        if kind == LockKind::Read {
            contender.marker = Marker::Read;
        }
        Some(Self { path, node, is_holder: false, contender, kind })
    }

    /// The kind of lock by whose rule the node's owner waits.
    fn rule(&self) -> Kind {
        match self.contender.limit {
            Some(limit) => Kind::Permit(limit.try_into().unwrap_or(u32::MAX)),
            None if self.kind == LockKind::Read => Kind::Read,
            None => Kind::Mutex,
        }
    }
}

/// Marks the holders, given the ordered contenders in a lock's directory and in a semaphore's two below it.
pub(crate) fn rank(
    mut direct: Vec<ContenderNode>,
    mut permits: Vec<ContenderNode>,
    gate: Vec<ContenderNode>,
) -> Vec<ContenderNode> {
    let [oldest_direct, oldest_permit] =
        [&direct, &permits].map(|nodes| nodes.first().map_or(i64::MAX, |oldest| oldest.node.zxid));
    let stated_limit = permits.iter().find_map(|permit| permit.contender.limit);
    let common_limit = stated_limit.unwrap_or_else(|| infer_limit(&permits, gate.first()));
    for permit in &mut permits {
        permit.contender.limit.get_or_insert(common_limit);
    }
    mark_holders(&mut direct, Layout::Direct, oldest_permit);
    mark_holders(&mut permits, Layout::Permits, oldest_direct);

    // The caller with the waiting permit also holds the gate, and is listed only once.
    let listed_already = usize::from(permits.iter().any(|permit| !permit.is_holder));
    let at_gate =
        gate.into_iter().skip(listed_already).map(|waiter| ContenderNode { kind: LockKind::Semaphore, ..waiter });
    let mut ranked: Vec<_> = direct.into_iter().chain(permits).chain(at_gate).collect();
    ranked.sort_by_key(|entry| !entry.is_holder);
    ranked
}

/// Applies the grant rule to the nodes of one directory. `oldest_other` is the zxid of the other layout's oldest node.
fn mark_holders(nodes: &mut [ContenderNode], layout: Layout, oldest_other: i64) {
    // A downgrading Curator writer holds two nodes with one number, so neither counts as earlier.
    let may_hold = |own: &ContenderNode| {
        let contenders = nodes.iter().map(|other| &other.contender);
        own.rule().may_hold(contenders.take_while(|other| other.sequence < own.contender.sequence))
    };
    let in_front = nodes.partition_point(may_hold);
    for entry in &mut nodes[..in_front] {
        entry.is_holder = layout.goes_first(entry.node.zxid, oldest_other);
    }
}

/// For permits that state no limit. Only the gate's holder can be waiting for one, and its permit is then the newest.
fn infer_limit(permits: &[ContenderNode], gate_holder: Option<&ContenderNode>) -> usize {
    let is_gate_holders = |permit: &ContenderNode| {
        gate_holder.is_some_and(|gate| permit.node.owner == gate.node.owner && permit.node.zxid > gate.node.zxid)
    };
    permits.iter().rposition(is_gate_holders).unwrap_or(permits.len()).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A node of the one session that all these callers share.
    fn node(prefix: &str, zxid: i64) -> ContenderNode {
        let data =
            NodeData { data: Vec::new(), version: 0, zxid, created_ms: 0, owner: 1, next_sequence: 0, child_count: 0 };
        ContenderNode::new(format!("/s/{prefix}{zxid:010}").into(), data).unwrap()
    }

    /// The zxids of the holders and of the waiters.
    fn ranked(prefix: &str, permits: &[i64], gate: &[i64]) -> (Vec<i64>, Vec<i64>) {
        let nodes = |prefix, zxids: &[i64]| zxids.iter().map(|&zxid| node(prefix, zxid)).collect();
        let all = rank(Vec::new(), nodes(prefix, permits), nodes("_c_1-lock-", gate));
        let those = |holds| all.iter().filter(|one| one.is_holder == holds).map(|one| one.node.zxid).collect();
        (those(true), those(false))
    }

    #[test]
    fn a_stated_limit_decides_in_every_moment_of_a_hand_over() {
        let two = Kind::Permit(2).node_prefix();
        assert_eq!(ranked(&two, &[5, 6], &[1, 2]), (vec![5, 6], vec![1, 2]), "the gate's holder has no permit yet");
        assert_eq!(ranked(&two, &[5, 6, 7], &[1, 2]), (vec![5, 6], vec![7, 2]), "it waits");
        assert_eq!(ranked(&two, &[5, 6, 7, 8], &[1, 2]), (vec![5, 6], vec![7, 8, 2]), "a try has come in behind it");
        assert_eq!(ranked(&two, &[6, 7], &[1, 2]).0, [6, 7], "it is granted, and has not left the gate yet");
        assert_eq!(ranked(&two, &[5, 6, 7], &[]), (vec![5, 6], vec![7]), "a try is about to be refused");
    }

    #[test]
    fn without_a_stated_limit_the_gate_holders_newest_permit_waits() {
        assert_eq!(ranked("_c_1-lease-", &[5, 6, 7], &[1, 2]), (vec![5, 6], vec![7, 2]));
        assert_eq!(ranked("_c_1-lease-", &[5], &[1, 2]), (vec![5], vec![1, 2]));
        assert_eq!(ranked("_c_1-lease-", &[5, 6], &[]), (vec![5, 6], vec![]));
    }
}
