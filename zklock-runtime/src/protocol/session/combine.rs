//! Putting the operations of different queues into multis. The server's cost is mostly for each request.
//!
//! The operations that are ready are sorted into rounds of four lanes, and the lanes are sent in order. Each operation
//! takes the first lane of its sort that does not put it ahead of an earlier operation of its own queue. So the order
//! within a queue is kept, and the order between queues, which does not matter, is not.

use std::collections::HashMap;

use super::large_reads::ReadSpeed;
use crate::messages::Request;
use crate::protocol::QueueId;
use crate::protocol::context::Purpose;

/// Fewer operations than this save too little to be worth sharing each other's failures.
const FEWEST_OPERATIONS: usize = 4;
const MOST_OPERATIONS: usize = 128;
/// A multi stays far below the server's limit of 1 MiB, and is small enough to cross a narrow link before it counts as silent.
const MOST_BYTES: usize = 24 * 1024;

/// Whether an operation may share a multi with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grouping {
    Combinable,
    /// The operation is being tried again, or is likely to fail and to roll its neighbours back.
    Alone,
}

/// One request, before it is sent. `P` is handed back with its response.
pub(crate) struct Operation<P = Purpose> {
    pub(crate) request: Request,
    pub(crate) purpose: P,
    /// The queue within which the operation has to keep its order, if any.
    pub(crate) queue: Option<QueueId>,
    pub(crate) grouping: Grouping,
    /// About how many bytes the request and its response take.
    pub(crate) bytes: usize,
    /// How the response is expected to arrive. The session fills this in.
    pub(crate) speed: ReadSpeed,
    /// The part of `bytes` that the session has added for a response of unknown size.
    pub(crate) allowance: usize,
}

impl<P> Operation<P> {
    pub(crate) fn new(request: Request, purpose: P) -> Self {
        let (bytes, grouping, speed) = (request.estimated_bytes(), Grouping::Combinable, ReadSpeed::Prompt);
        Self { request, purpose, queue: None, grouping, bytes, speed, allowance: 0 }
    }

    fn lane(&self) -> Lane {
        match (&self.request, self.grouping) {
            (Request::Create(_) | Request::CreateFirst { .. } | Request::Delete(_), Grouping::Combinable) => {
                Lane::CombinedWrites
            }
            (Request::List(_, None) | Request::Read(_, None), Grouping::Combinable) => Lane::CombinedReads,
            (Request::List(..) | Request::Read(..) | Request::Exists(..), _) => Lane::SingleReads,
            _ => Lane::SingleWrites,
        }
    }
}

/// The lanes of one round, in the order in which they are sent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    SingleWrites,
    CombinedWrites,
    CombinedReads,
    SingleReads,
}

const LANES: usize = 4;

/// The last lanes that one queue has used, counted across rounds.
#[derive(Default)]
struct LastLanes {
    lane: usize,
    lane_of_create: Option<usize>,
}

/// Calls `send` with the operations of each request, in order.
pub(super) fn combine<P>(operations: Vec<Operation<P>>, mut send: impl FnMut(Vec<Operation<P>>)) {
    if !are_worth_combining(&operations) {
        operations.into_iter().for_each(|operation| send(vec![operation]));
        return;
    }
    for lane in sort_into_lanes(operations) {
        let is_combined =
            lane.first().is_some_and(|first| matches!(first.lane(), Lane::CombinedWrites | Lane::CombinedReads));
        let most_operations = if is_combined && are_worth_combining(&lane) { MOST_OPERATIONS } else { 1 };
        let (mut group, mut bytes) = (Vec::new(), 0);
        for operation in lane {
            if !group.is_empty() && (group.len() == most_operations || bytes + operation.bytes > MOST_BYTES) {
                send(std::mem::take(&mut group));
                bytes = 0;
            }
            bytes += operation.bytes;
            group.push(operation);
        }
        if !group.is_empty() {
            send(group);
        }
    }
}

fn are_worth_combining<P>(operations: &[Operation<P>]) -> bool {
    let is_of_another_queue =
        |operation: &Operation<P>| operation.queue.is_none() || operation.queue != operations[0].queue;
    operations.len() >= FEWEST_OPERATIONS && operations.iter().any(is_of_another_queue)
}

fn sort_into_lanes<P>(operations: Vec<Operation<P>>) -> Vec<Vec<Operation<P>>> {
    let mut lanes: Vec<Vec<Operation<P>>> = Vec::new();
    let mut queues: HashMap<QueueId, LastLanes> = HashMap::new();
    for operation in operations {
        let mut lane = operation.lane() as usize;
        if let Some(queue) = operation.queue {
            let last = queues.entry(queue).or_default();
            lane += last.lane.saturating_sub(lane).div_ceil(LANES) * LANES;
            if matches!(operation.request, Request::Create(_) | Request::CreateFirst { .. }) {
                // A multi has one zxid, and two nodes of one queue must not share a token.
                if last.lane_of_create == Some(lane) && operation.lane() == Lane::CombinedWrites {
                    lane += LANES;
                }
                last.lane_of_create = Some(lane);
            }
            last.lane = lane;
        }
        if lanes.len() <= lane {
            lanes.resize_with(lane + 1, Vec::new);
        }
        lanes[lane].push(operation);
    }
    lanes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::messages::NewNode;

    /// Its purpose is its position.
    fn operation((position, &(queue, sort, alone)): (usize, &(u64, u8, bool))) -> Operation<usize> {
        let path = || format!("/{queue}/{}", "x".repeat(position * 7 % 900)).into();
        let request = match sort {
            0 => Request::Create(NewNode { prefix: path(), identity: None }),
            1 => Request::Delete(path()),
            2 => Request::List(path(), None),
            3 => Request::Read(path(), Some(1)),
            _ => Request::MakeDir { path: path(), persistent: false },
        };
        let grouping = if alone { Grouping::Alone } else { Grouping::Combinable };
        Operation { queue: Some(queue), grouping, ..Operation::new(request, position) }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn groups_keep_each_queues_order_and_their_bounds(
            wanted in prop::collection::vec((0..40u64, 0..5u8, prop::bool::weighted(0.1)), 0..300),
        ) {
            let mut groups = Vec::new();
            combine(wanted.iter().enumerate().map(operation).collect(), |group| groups.push(group));
            prop_assert_eq!(groups.iter().map(Vec::len).sum::<usize>(), wanted.len());

            let mut last_position = HashMap::new();
            for operation in groups.iter().flatten() {
                prop_assert!(last_position.insert(operation.queue, operation.purpose) < Some(operation.purpose));
            }
            for group in groups.iter().filter(|group| group.len() > 1) {
                prop_assert!(group.iter().map(|operation| operation.bytes).sum::<usize>() <= MOST_BYTES);
                prop_assert!(matches!(group[0].lane(), Lane::CombinedWrites | Lane::CombinedReads));
                prop_assert!(group.iter().all(|operation| operation.lane() == group[0].lane()));
                let creates = group.iter().filter(|operation| matches!(operation.request, Request::Create(_)));
                let mut queues = std::collections::HashSet::new();
                prop_assert!(creates.into_iter().all(|create| queues.insert(create.queue)));
            }
        }
    }
}
