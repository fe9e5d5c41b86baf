//! `keep_locks` keeps the locks of the calls inside it until it has ended.

use std::future::pending;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::{Barrier, oneshot};
use zklock_runtime::{ErrorKind, FencingToken, Lock, LockError, current, keep_locks, shield};
use zklock_tests::{UNTIL_ANSWERED, kind};

use crate::store::{OnDrop, Room, Running, Store};

on_both_stores!(
    locks_last_until_the_end_and_a_second_call_reenters,
    nested_calls_lists_guards_and_other_threads_are_kept_too,
    concurrent_calls_on_one_path_share_a_node_and_take_turns,
    a_call_that_fails_keeps_nothing,
    the_rules_of_reentry_apply_to_a_second_call,
    the_loss_of_any_kept_lock_drops_the_future,
    an_inner_one_leaves_its_locks_to_the_outer_one,
    siblings_keep_their_turns_at_a_lock_around_them,
    being_cut_short_delays_the_release,
    a_shield_lets_it_reach_its_commit,
    a_cycle_between_two_ends_with_one_failure,
    a_scope_that_was_made_beforehand_keeps_its_calls_locks,
    one_that_outlives_its_caller_still_reenters_the_locks_around_it,
    the_longest_delay_of_its_calls_applies,
    a_task_that_is_still_waiting_does_not_prolong_the_locks,
    a_lock_that_is_granted_after_its_end_is_not_kept,
    a_refused_upgrade_names_it,
    a_shield_inside_it_takes_the_kept_locks_along,
    a_scope_from_one_that_has_ended_joins_the_next,
    a_kept_list_is_reentered_inside_a_call_on_one_of_its_paths,
    a_body_that_is_cut_short_inside_it_ends_the_batch,
    a_run_is_not_marked_before_the_commit,
    a_cycle_through_a_guards_scope_inside_it_is_ended,
);

const DELAY: Duration = Duration::from_millis(700);

async fn token(lock: &Lock) -> FencingToken {
    lock.run(async { current().unwrap().token() }).await.unwrap()
}

async fn is_busy(store: &Store, path: &str) -> bool {
    // Another task is outside the `keep_locks`, which would otherwise keep this try's lock.
    tokio::spawn(store.rival.lock(path).try_acquire()).await.unwrap().is_err()
}

async fn locks_last_until_the_end_and_a_second_call_reenters(store: &Store) {
    let borrowed = store.ours().lock_delay(Duration::from_secs(90));
    let kept = keep_locks(async {
        let first = token(&borrowed).await;
        assert!(current().is_none() && is_busy(store, &store.path).await);
        assert_eq!(token(&borrowed).await, first);
        first
    });
    assert!(kept.await.unwrap() < token(&store.theirs()).await);
}

async fn nested_calls_lists_guards_and_other_threads_are_kept_too(store: &Store) {
    let paths = ["nested", "a", "b", "guard", "thread"].map(|name| store.below(name));
    let [nested, a, _, guard, thread] = paths.each_ref().map(|path| store.client.lock(path));
    let kept = keep_locks(async {
        let first = token(&a).await;
        let outer = store.ours().run(async {
            assert_eq!(token(&nested).await, token(&nested).await);
            current().unwrap().spawn_blocking(move || thread.run_blocking(|| ())).await
        });
        outer.await.unwrap().unwrap().unwrap();
        assert_eq!(token(&store.client.lock_all(&paths[1..3])).await, first);
        drop(guard.acquire().await.unwrap());
        for path in &paths {
            assert!(is_busy(store, path).await, "{path}");
        }
    });
    kept.await.unwrap();
}

async fn concurrent_calls_on_one_path_share_a_node_and_take_turns(store: &Store) {
    let (room, busy) = (Room::default(), store.theirs().acquire().await.unwrap());
    let visit = async || {
        room.visit().await;
        current().unwrap().token()
    };
    let release = async {
        store.wait_for_participants(&store.path, 2).await;
        drop(busy);
    };
    let (tokens, ()) = tokio::join!(keep_locks(join_all((0..5).map(|_| store.ours().run(visit())))), release);
    let tokens: Vec<_> = tokens.unwrap().into_iter().map(Result::unwrap).collect();
    assert_eq!((&tokens[..], room.most()), (&[tokens[0]; 5][..], 1));
}

async fn a_call_that_fails_keeps_nothing(store: &Store) {
    let (free, taken) = (store.below("a"), store.below("b"));
    let _busy = store.rival.lock(&taken).acquire().await.unwrap();
    let list = store.client.lock_all([&free, &taken]).timeout(UNTIL_ANSWERED);
    let kept = keep_locks(async {
        let before = list.run(async {}).await.unwrap_err();
        store.wait_for_participants(&free, 0).await;
        token(&store.ours()).await;
        [before, list.run(async {}).await.unwrap_err()]
    });
    let errors = kept.await.unwrap().map(|error| (error.kind(), error.body_started()));
    assert_eq!(errors, [(ErrorKind::Timeout, false); 2]);
}

async fn the_rules_of_reentry_apply_to_a_second_call(store: &Store) {
    let (once_only, shared) = (store.ours().reentrant(false), store.client.lock(store.below("shared")));
    let kept = keep_locks(async {
        token(&once_only).await;
        token(&shared.clone().read()).await;
        [kind(once_only.run(async {}).await), kind(shared.write().run(async {}).await)]
    });
    assert_eq!(kept.await.unwrap(), [ErrorKind::WouldDeadlock; 2]);
}

async fn the_loss_of_any_kept_lock_drops_the_future(store: &Store) {
    let paths = ["a", "b"].map(|name| store.below(name));
    for lost in &paths {
        let ((taken, are_taken), (dropped, is_dropped)) = (oneshot::channel(), std::sync::mpsc::channel());
        let locks = paths.each_ref().map(|path| store.client.lock(path).lock_delay(Duration::ZERO));
        let kept = tokio::spawn(keep_locks(async move {
            let _transaction = OnDrop(move || dropped.send(()).unwrap());
            taken.send((token(&locks[0]).await, token(&locks[1]).await)).unwrap();
            pending::<()>().await;
        }));
        are_taken.await.unwrap();
        store.lose(lost).await;
        let error = kept.await.unwrap().unwrap_err();
        assert_eq!((error.kind(), error.path(), error.body_started()), (ErrorKind::Lost, &**lost, true));
        assert!(is_dropped.try_recv().is_ok());
    }
}

async fn an_inner_one_leaves_its_locks_to_the_outer_one(store: &Store) {
    let kept = keep_locks(async {
        let first = keep_locks(token(&store.ours())).await.unwrap();
        assert!(is_busy(store, &store.path).await);
        assert_eq!(keep_locks(token(&store.ours())).await.unwrap(), first);
    });
    kept.await.unwrap();
}

async fn siblings_keep_their_turns_at_a_lock_around_them(store: &Store) {
    let room = Room::default();
    let transaction = || {
        keep_locks(async {
            token(&store.ours()).await;
            room.visit().await;
        })
    };
    let outcomes = store.ours().run(join_all((0..3).map(|_| transaction()))).await.unwrap();
    assert!(outcomes.iter().all(Result::is_ok) && room.most() == 1);
}

async fn being_cut_short_delays_the_release(store: &Store) {
    let (lock, (committing, is_committing)) = (store.ours().lock_delay(DELAY), oneshot::channel());
    let kept = tokio::spawn(keep_locks(async move {
        committing.send(token(&lock).await).unwrap();
        pending::<()>().await;
    }));
    is_committing.await.unwrap();
    let cut = Instant::now();
    kept.abort();
    assert!(store.theirs().run(async { cut.elapsed() }).await.unwrap() >= DELAY);
}

async fn a_shield_lets_it_reach_its_commit(store: &Store) {
    let [first, second] = [store.ours(), store.client.lock(store.below("second"))];
    let ((between, is_between), (go, may_go)) = (oneshot::channel(), oneshot::channel());
    let (commit, has_committed) = oneshot::channel();
    let request = tokio::spawn(shield(keep_locks(async move {
        between.send(token(&first).await).unwrap();
        may_go.await.unwrap();
        token(&second).await;
        tokio::task::yield_now().await;
        commit.send(()).unwrap();
    })));
    is_between.await.unwrap();
    request.abort();
    assert!(request.await.is_err());
    go.send(()).unwrap();
    assert!(has_committed.await.is_ok());
}

async fn a_cycle_between_two_ends_with_one_failure(store: &Store) {
    let (paths, both_hold) = (["a", "b"].map(|name| store.below(name)), Barrier::new(2));
    let transaction = async |first: Lock, second: Lock| -> Result<(), LockError> {
        let work = async {
            first.run(async {}).await?;
            both_hold.wait().await;
            second.run(async {}).await
        };
        keep_locks(work).await?
    };
    let (ours, theirs) = tokio::join!(
        transaction(store.client.lock(&paths[0]), store.client.lock(&paths[1])),
        transaction(store.rival.lock(&paths[1]), store.rival.lock(&paths[0])),
    );
    let failures: Vec<_> = [ours, theirs].into_iter().filter_map(Result::err).map(|error| error.kind()).collect();
    assert_eq!(failures, [ErrorKind::WouldDeadlock]);
}

async fn a_scope_that_was_made_beforehand_keeps_its_calls_locks(store: &Store) {
    let leader = store.client.lock(store.below("leader")).acquire().await.unwrap();
    let transaction = leader.scope(async {
        token(&store.ours()).await;
        is_busy(store, &store.path).await
    });
    assert!(keep_locks(transaction).await.unwrap().unwrap());
}

async fn one_that_outlives_its_caller_still_reenters_the_locks_around_it(store: &Store) {
    let (outer, first) = (store.ours(), store.client.lock(store.below("first")));
    let ((between, is_between), (go, may_go)) = (oneshot::channel(), oneshot::channel());
    let (commit, has_committed) = oneshot::channel();
    let request = tokio::spawn(store.ours().lock_delay(Duration::ZERO).run(shield(keep_locks(async move {
        between.send(token(&first).await).unwrap();
        may_go.await.unwrap();
        commit.send(token(&outer).await).unwrap();
    }))));
    is_between.await.unwrap();
    let held = store.theirs().participants().await.unwrap()[0].token;
    request.abort();
    assert!(request.await.is_err());
    go.send(()).unwrap();
    assert_eq!(has_committed.await.unwrap(), held);
}

async fn the_longest_delay_of_its_calls_applies(store: &Store) {
    let (committing, is_committing) = oneshot::channel();
    let transaction = keep_locks(async {
        token(&store.ours().lock_delay(Duration::ZERO)).await;
        token(&store.ours().lock_delay(DELAY)).await;
        committing.send(Instant::now()).unwrap();
        pending::<()>().await;
    });
    let cut = tokio::select! {
        _ = transaction => unreachable!(),
        cut = is_committing => cut.unwrap(),
    };
    assert!(store.theirs().run(async { cut.elapsed() }).await.unwrap() >= DELAY);
}

async fn a_task_that_is_still_waiting_does_not_prolong_the_locks(store: &Store) {
    let [spawner, wanted] = ["spawner", "wanted"].map(|name| store.client.lock(store.below(name)));
    let busy = store.rival.lock(store.below("wanted")).acquire().await.unwrap();
    let mut task = None;
    let kept = keep_locks(async {
        token(&store.ours()).await;
        spawner.run(async { task = Some(tokio::spawn(current().unwrap().scope(wanted.run(async {})))) }).await.unwrap();
        store.wait_for_participants(&store.below("wanted"), 2).await;
    });
    kept.await.unwrap();
    token(&store.theirs()).await;
    drop(busy);
    task.unwrap().await.unwrap().unwrap().unwrap();
}

async fn a_lock_that_is_granted_after_its_end_is_not_kept(store: &Store) {
    let paths = ["b", "c"].map(|name| store.below(name));
    let busy_b = store.rival.lock(&paths[0]).acquire().await.unwrap();
    let busy_c = store.rival.lock(&paths[1]).acquire().await.unwrap();
    let kept = keep_locks(store.ours().run(async {
        let tasks =
            paths.each_ref().map(|path| tokio::spawn(current().unwrap().scope(store.client.lock(path).run(async {}))));
        for path in &paths {
            store.wait_for_participants(path, 2).await;
        }
        tasks
    }));
    let [b, c] = kept.await.unwrap().unwrap();
    drop(busy_b);
    b.await.unwrap().unwrap().unwrap();
    store.wait_for_participants(&paths[0], 0).await;
    drop(busy_c);
    c.await.unwrap().unwrap().unwrap();
}

async fn a_refused_upgrade_names_it(store: &Store) {
    let kept = keep_locks(async {
        token(&store.ours().read()).await;
        store.ours().write().run(async {}).await.unwrap_err().to_string()
    });
    let message = kept.await.unwrap();
    assert!(message.contains("`keep_locks`") && !message.contains("body"), "{message}");
}

async fn a_run_is_not_marked_before_the_commit(store: &Store) {
    let once = store.ours().once(1);
    assert_eq!(kind(keep_locks(once.run(async {})).await.unwrap()), ErrorKind::Config);
    once.run(keep_locks(async {})).await.unwrap().unwrap();
}

async fn a_cycle_through_a_guards_scope_inside_it_is_ended(store: &Store) {
    let (paths, both_hold) = (["a", "b"].map(|name| store.below(name)), Barrier::new(2));
    let transaction = async |first: Lock, second: Lock| {
        let guard = first.acquire().await.unwrap();
        both_hold.wait().await;
        keep_locks(async { guard.scope(second.run(async {})).await }).await.unwrap().unwrap()
    };
    let (ours, theirs) = tokio::join!(
        transaction(store.client.lock(&paths[0]), store.client.lock(&paths[1])),
        transaction(store.rival.lock(&paths[1]), store.rival.lock(&paths[0])),
    );
    assert_ne!(ours.is_ok(), theirs.is_ok());
}

async fn a_shield_inside_it_takes_the_kept_locks_along(store: &Store) {
    let (lock, (committing, is_committing)) = (store.ours().lock_delay(Duration::ZERO), oneshot::channel());
    let (go, may_go) = oneshot::channel::<()>();
    let request = tokio::spawn(keep_locks(shield(async move {
        committing.send(token(&lock).await).unwrap();
        let _ = may_go.await;
    })));
    let kept = is_committing.await.unwrap();
    request.abort();
    assert!(request.await.is_err());
    assert_eq!(kind(store.theirs().timeout(UNTIL_ANSWERED).acquire().await), ErrorKind::Timeout);
    drop(go);
    assert!(token(&store.theirs()).await > kept);
}

async fn a_scope_from_one_that_has_ended_joins_the_next(store: &Store) {
    let leader = Running::under(store.client.lock(store.below("leader"))).await;
    let mut scoped = None;
    keep_locks(async { scoped = Some(leader.lock.scope(store.ours().run(async {}))) }).await.unwrap();
    let kept = keep_locks(async {
        scoped.unwrap().await.unwrap().unwrap();
        is_busy(store, &store.path).await
    });
    assert!(kept.await.unwrap());
    leader.finish().await.unwrap();
}

async fn a_kept_list_is_reentered_inside_a_call_on_one_of_its_paths(store: &Store) {
    let list = store.client.lock_all([store.below("a"), store.below("b")]).timeout(UNTIL_ANSWERED);
    let kept = keep_locks(async {
        token(&list).await;
        store.client.lock(store.below("a")).run(list.run(async {})).await
    });
    kept.await.unwrap().unwrap().unwrap();
}

async fn a_body_that_is_cut_short_inside_it_ends_the_batch(store: &Store) {
    let lock = store.ours().batched().lock_delay(Duration::ZERO);
    let mut next = Box::pin(token(&lock));
    let kept = keep_locks(async {
        let first = token(&lock).await;
        assert!(lock.run(pending::<()>()).now_or_never().is_none());
        // Another thread is outside the `keep_locks`.
        assert!(std::thread::scope(|threads| threads.spawn(|| next.as_mut().now_or_never()).join().unwrap()).is_none());
        first
    });
    let first = kept.await.unwrap();
    assert!(next.await > first);
}
