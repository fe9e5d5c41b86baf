//! The limit of 100,000 marks in one root.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use futures_util::future::join_all;
use zklock_runtime::{ErrorKind, Mark};
use zklock_tests::{Server, patient_client, store_marks, within};

use super::runs;
use crate::load::under_load;

/// How many marks the root has room for when the test starts.
const ROOM: usize = 10;

#[tokio::test]
async fn a_thousand_calls_at_once_fill_the_root_exactly_and_the_rest_are_refused_before_their_bodies() {
    under_load(async {
        let server = Server::start().await;
        let old_paths = (0..100_000 - ROOM).map(|index| format!("/old/{index}"));
        store_marks(&server.observer().await, "", old_paths, 1, SystemTime::now()).await;
        let client = patient_client(&server.address());

        // A run that fails gives its room back.
        for index in 0..2 * ROOM {
            client
                .lock(format!("/failed/{index}"))
                .once(1)
                .run(async { Err::<(), ()>(()) })
                .await
                .unwrap()
                .unwrap_err();
        }

        // No body ends before every call has been admitted or refused, so none of them can count another's mark.
        let (decided, everything_is_decided) = (AtomicUsize::new(0), tokio::sync::Semaphore::new(0));
        let decide = || {
            if decided.fetch_add(1, Ordering::SeqCst) == 999 {
                everything_is_decided.close();
            }
        };
        let calls = (0..1000).map(async |index| {
            let body = async {
                decide();
                everything_is_decided.acquire().await.unwrap_err();
            };
            client.lock(format!("/new/{index}")).once(1).run(body).await.inspect_err(|_| decide())
        });
        let refusals: Vec<_> = within("the calls", join_all(calls)).await.into_iter().filter_map(Result::err).collect();
        assert_eq!(refusals.len(), 1000 - ROOM);
        for error in refusals {
            assert_eq!((error.kind(), error.body_started()), (ErrorKind::Overloaded, false), "{error}");
            assert!(error.to_string().contains("--remove --below"), "{error}");
        }
        let list = client.list_marks("/new").await.unwrap();
        assert_eq!((list.paths().len(), list.count_in_root()), (ROOM, 100_000));

        let one_more = client.lock("/one-more");
        assert_eq!(one_more.set_mark(Some(1)).await.unwrap_err().kind(), ErrorKind::Overloaded);
        let marked_before = one_more.clone().once(1).mark(Mark::Before).run(async {}).await;
        assert_eq!(marked_before.unwrap_err().kind(), ErrorKind::Overloaded);

        assert!(runs(client.lock("/old/0"), 2).await && !runs(client.lock("/old/0"), 2).await);
        client.lock("/old/1").set_mark(Some(0)).await.unwrap();
        assert!(client.lock("/old/2").remove_mark(None).await.unwrap());
        assert!(runs(one_more, 1).await);
    })
    .await;
}
