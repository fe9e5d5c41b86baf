//! Keys that end like the name of a lock's node, in `lock-`, `lease-` or `latch-` and ten digits.

use crate::store::Store;

on_both_stores!(they_name_their_own_lock_and_do_not_block_their_parent);

async fn they_name_their_own_lock_and_do_not_block_their_parent(store: &Store) {
    for key in
        ["release-1767225600", "block-0000000000", "car-lease-0000000000", "unlatch-0000000000", "clock--000000001"]
    {
        let path = store.below(key);
        let guard = store.client.lock(&path).acquire().await.unwrap();
        assert_eq!(guard.path(), path);
        for parent in [store.theirs(), store.theirs().permits(1)] {
            parent.run(async {}).await.unwrap();
        }
        let locks = store.rival.locks_under(&store.path).await.unwrap();
        assert!(locks.iter().any(|lock| lock.path == path), "{locks:?}");
        guard.release().await;
    }
}
