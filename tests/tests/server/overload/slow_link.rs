//! A renewal gets through however many bytes other calls have to send.

use tokio::task::JoinSet;
use zklock_tests::within;

use super::rig::{Rig, tally};
use crate::load::under_load;

/// These calls send about 2 MB, which keeps the link busy for longer than a lease.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn new_locks_with_long_paths_on_a_narrow_link_cost_no_holder_its_lock() {
    under_load(async {
        const LOCKS: usize = 600;
        let rig = Rig::start().await;
        rig.link.limit_bandwidth(1_000_000);
        let calls: JoinSet<_> = (0..LOCKS).map(|id| rig.client.lock(format!("/long/{id:0894}")).acquire()).collect();
        let outcomes = within("every grant", calls.join_all()).await;

        let (held, bytes) =
            (outcomes.iter().flatten().filter(|guard| guard.is_held()).count(), rig.link.request_bytes());
        println!("{:?}, {held} still held, {bytes} bytes of requests", tally(&outcomes));
        rig.assert_bystanders_unharmed();
        assert_eq!((tally(&outcomes), held), ([(None, LOCKS)].into(), LOCKS));

        drop(outcomes);
        rig.wait_until_no_node_is_left().await;
        rig.assert_bystanders_unharmed();
    })
    .await;
}
