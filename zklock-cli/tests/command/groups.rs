//! `zklock status` on a group of workers that share out shards.

use zklock_tests::eventually;

use crate::site::Site;

#[tokio::test]
async fn status_shows_the_shards_and_one_line_for_their_group() {
    let site = Site::new().await;
    for _ in 0..3 {
        let work = |_| async { zklock_runtime::current().unwrap().revoke_requested().await };
        tokio::spawn(site.rival.share("/partitions", 32).run(work));
    }
    // An application's own lock may have a name that a group uses.
    let _guard = site.rival.lock("/users/group/members").acquire().await.unwrap();
    eventually("the shards are shared out", || async {
        let locks = site.rival.locks_under("/partitions").await.unwrap();
        let count = |part: &str| locks.iter().filter(|lock| lock.path.contains(part)).count();
        count("/accepted/") == 3 && locks.len() - count("/group/") == 32
    })
    .await;

    let table = site.call("status").await.stdout;
    assert!(!table.contains("/partitions/group"), "{table}");
    assert!(table.contains("\n/partitions/31 ") && table.contains("\n/users/group/members "), "{table}");
    assert!(table.ends_with("\ngroup: /partitions has 32 shards and 3 workers, coordinated by rival"), "{table}");

    for arguments in ["status /partitions/group", "status --json"] {
        assert!(site.call(arguments).await.stdout.contains("/partitions/group/coordinator"), "{arguments}");
    }
}
