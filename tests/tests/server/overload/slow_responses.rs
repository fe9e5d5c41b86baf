//! The listings of crowded directories take a large part of the session timeout to cross a narrow link.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use zklock_runtime::{Client, ErrorKind, LockGuard};
use zklock_tests::{ClientBuilder, Observer, PATIENCE, Proxy, Server, eventually, within};
use zookeeper_client::{Acls, CreateMode};

use super::rig::tally;
use crate::load::under_load;

/// A session timeout of 4 s on a link of 1 MB/s, with all times stretched so that a busy machine's stalls do not count.
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
const BITS_A_SECOND: u32 = 3_200_000;

/// A client on a narrow link, which holds a lock that has nothing to do with the crowded directories.
struct NarrowLink {
    client: Client,
    bystander: LockGuard,
    observer: Observer,
    link: Proxy,
    server: Server,
}

impl NarrowLink {
    /// Each of `dirs` gets so many children, which take 60 bytes each in a listing.
    async fn start(dirs: &[&str], children: usize) -> Self {
        Self::start_with(dirs, children, SESSION_TIMEOUT, BITS_A_SECOND).await
    }

    async fn start_with(dirs: &[&str], children: usize, session_timeout: Duration, bits_a_second: u32) -> Self {
        let server = Server::start().await;
        let observer = server.observer().await;
        let (writer, options) = (observer.client().await, CreateMode::Persistent.with_acls(Acls::anyone_all()));
        for dir in dirs {
            observer.create(dir, b"").await;
            for first in (0..children).step_by(1000) {
                let mut multi = writer.new_multi_writer();
                for child in first..children.min(first + 1000) {
                    multi.add_create(&format!("{dir}/{child:x>56}"), b"", &options).unwrap();
                }
                multi.commit().await.unwrap();
            }
        }
        let link = server.proxy();
        link.limit_bandwidth(bits_a_second);
        let client = ClientBuilder::new(&link.address()).duration("session_timeout", session_timeout).build();
        let bystander = client.lock("/unrelated").acquire().await.unwrap();
        Self { client, bystander, observer, link, server }
    }

    /// Asserts that the bystander still holds, that no other node is left, and that a shutdown ends.
    async fn finish(self) {
        eventually("the nodes to go", || async { self.server.stats().await.ephemerals == 1 }).await;
        assert!(self.bystander.is_held(), "the unrelated holder lost its lock");
        assert_eq!(self.link.sessions().len(), 1, "the session expired");
        drop(self.bystander);
        self.client.shutdown(PATIENCE).await.unwrap();
    }
}

/// The listing takes 2.3 s, which is over twice as long as a server may keep silent.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_lock_on_a_directory_with_15_000_other_children_is_granted_again_and_again() {
    under_load(async {
        let rig = NarrowLink::start(&["/crowded"], 15_000).await;
        let round = || join_all(["/crowded", "/free"].map(|path| rig.client.lock(path).run(async {})));
        assert_eq!(tally(&within("the first grants", round()).await), [(None, 2)].into());
        for _ in 0..3 {
            assert_eq!(tally(&within("the later grants", round()).await), [(None, 2)].into());
        }
        // One reconnection shows that the listing is slow. A loaded machine may cause another.
        assert!(rig.link.accepted_connections() <= 3, "{} connections", rig.link.accepted_connections());
        rig.finish().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_lock_beside_60_000_other_children_is_granted_with_the_default_session_timeout_at_a_megabyte_a_second() {
    under_load(async {
        let rig = NarrowLink::start_with(&["/crowded"], 60_000, Duration::from_secs(20), 8_000_000).await;
        let calls = join_all(["/crowded", "/free"].map(|path| rig.client.lock(path).run(async {})));
        assert_eq!(tally(&within("the grants", calls).await), [(None, 2)].into());
        rig.finish().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_listing_that_would_outlast_the_lease_gives_a_clear_error_and_leaves_no_node() {
    under_load(async {
        let rig = NarrowLink::start(&["/crowded"], 15_000).await;
        rig.link.limit_bandwidth(BITS_A_SECOND / 5);
        // The later creates are sent behind the first listing, so their responses are lost with it.
        let calls = ["/free", "/crowded", "/crowded", "/crowded"].map(|path| rig.client.lock(path).run(async {}));
        let outcomes = within("the refusals", join_all(calls)).await;
        assert_eq!(tally(&outcomes), [(None, 1), (Some(ErrorKind::Overloaded), 3)].into());
        let message = outcomes[1].as_ref().unwrap_err().to_string();
        assert!(
            message.contains("the listing of /crowded is too large") && message.contains("session_timeout"),
            "{message}"
        );

        let looking = rig.client.lock("/crowded");
        assert_eq!(looking.participants().await.unwrap_err().kind(), ErrorKind::Overloaded);
        rig.finish().await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_waiter_gets_past_a_holder_whose_node_has_much_data() {
    under_load(async {
        let rig = NarrowLink::start(&[], 0).await;
        rig.observer.create("/lock", b"").await;
        let holder = rig.observer.create_contender("/lock/_c_other-lock-", &vec![b'x'; 800_000]).await;
        let (waiter, link, observer) = (rig.client.lock("/lock").run(async {}), &rig.link, &rig.observer);
        let release = async {
            eventually("the second read of the holder's node", || async { link.reply_bytes() > 1_600_000 }).await;
            assert!(observer.delete(&holder).await);
        };
        within("the grant", async { tokio::join!(waiter, release) }).await.0.unwrap();
        rig.finish().await;
    })
    .await;
}

/// The first listings take twice the session timeout together.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn many_locks_on_directories_of_1_000_children_are_all_granted_and_held_at_once() {
    under_load(async {
        let dirs: Vec<_> = (0..128).map(|key| format!("/crowded{key}")).collect();
        let rig = NarrowLink::start(&dirs.iter().map(String::as_str).collect::<Vec<_>>(), 1000).await;
        // After these calls the client expects small listings.
        for _ in 0..30 {
            rig.client.lock("/free").run(async {}).await.unwrap();
        }
        let calls = dirs.iter().map(|dir| rig.client.lock(dir.as_str()).acquire());
        let guards = within("every grant", try_join_all(calls)).await.unwrap();
        assert!(guards.iter().all(|guard| guard.is_held()));

        // Listings to audit so many holders would fill the link for good, and the releases would wait behind them.
        let before = rig.link.reply_bytes();
        drop(guards);
        eventually("the nodes to go", || async { rig.server.stats().await.ephemerals == 1 }).await;
        let bytes = rig.link.reply_bytes() - before;
        assert!(bytes < 500_000, "the releases waited behind {bytes} bytes of responses");
        rig.finish().await;
    })
    .await;
}
