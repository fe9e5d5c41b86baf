//! `Once::repeat`, the timer that every replica of a job runs.

use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tracing::Level;
use zklock_runtime::{Client, ErrorKind, Lock, LockError, Mark, Once, current, keep_locks};
use zklock_tests::{PATIENCE, Trace, eventually};

use crate::store::Store;

on_both_stores!(
    one_of_three_replicas_makes_each_run_until_they_shut_down,
    a_new_job_starts_with_the_next_firing_and_records_that,
    the_latest_missed_run_is_made_up_once,
    a_standby_runs_the_number_that_is_due_when_its_turn_comes,
    a_run_that_fails_or_panics_is_logged_once_and_tried_again_by_the_next_replica_after_a_pause,
    a_run_that_is_lost_is_tried_again,
    a_run_that_keeps_failing_gives_way_to_the_next,
    a_run_that_was_marked_before_is_not_tried_again,
    another_jobs_mark_is_logged_and_the_job_goes_on,
    a_shutdown_lets_the_run_end_and_be_marked,
    a_shutdown_ends_a_job_inside_a_lock_whose_runs_outlast_their_periods,
    a_shutdown_ends_a_job_inside_a_lock_that_stands_by,
    wrong_options_end_it_at_once,
);

const SECOND: Duration = Duration::from_secs(1);
/// 29 February 2020 and 2016. No test lasts until the next firing of `on_leap_days`.
const OLD_LEAP_DAYS: [i64; 2] = [1_582_934_400_000, 1_456_704_000_000];

fn on_leap_days(lock: Lock) -> Once {
    lock.schedule("0 0 29 2 *").zone("UTC")
}

fn every_second(lock: Lock) -> Once {
    lock.schedule("* * * * * *").zone("UTC")
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

async fn mark(client: &Client, path: &str) -> Option<i64> {
    client.marks_under(path).await.unwrap().pop().map(|mark| mark.unwrap().number)
}

fn warnings(path: &str) -> Vec<Trace> {
    Trace::all().into_iter().filter(|trace| trace.level == Level::WARN && trace.field("path") == path).collect()
}

#[derive(Debug)]
struct Start {
    number: i64,
    replica: usize,
    at: Instant,
}

/// Replicas of one job, each with a client of its own.
struct Fleet {
    clients: Vec<Client>,
    timers: Vec<JoinHandle<Result<(), LockError>>>,
    starts: UnboundedReceiver<Start>,
}

impl Fleet {
    /// `body` is told how many runs the fleet has started before it.
    async fn start<F: Future<Output = Result<(), &'static str>> + Send + 'static>(
        (store, size, mark): (&Store, usize, Option<i64>),
        job: impl Fn(Lock) -> Once,
        body: fn(usize) -> F,
    ) -> Self {
        Trace::record(Level::WARN);
        // A replica must stand by whatever the client's default is.
        let clients: Vec<_> = (0..size).map(|_| store.private_client("default_timeout = '0s'")).collect();
        clients[0].lock(&store.path).wait_forever().set_mark(mark).await.unwrap();
        let ((sender, starts), count) = (unbounded_channel(), std::sync::Arc::new(std::sync::Mutex::new(0..)));
        let timers = clients.iter().enumerate().map(|(replica, client)| {
            let (sender, count) = (sender.clone(), count.clone());
            tokio::spawn(job(client.lock(&store.path)).repeat(move || {
                let number = current().unwrap().run_number().unwrap();
                sender.send(Start { number, replica, at: Instant::now() }).unwrap();
                let earlier_starts = count.lock().unwrap().next().unwrap();
                body(earlier_starts)
            }))
        });
        Self { timers: timers.collect(), clients, starts }
    }

    async fn next(&mut self) -> Start {
        self.starts.recv().await.unwrap()
    }

    /// Gives the numbers of the runs that `next` has not given.
    async fn shut_down(mut self) -> Vec<i64> {
        for (client, timer) in self.clients.iter().zip(self.timers) {
            client.shutdown(PATIENCE).await.unwrap();
            timer.await.unwrap().unwrap();
        }
        std::iter::from_fn(|| self.starts.try_recv().ok()).map(|start| start.number).collect()
    }
}

async fn succeed(_: usize) -> Result<(), &'static str> {
    Ok(())
}

async fn fail(_: usize) -> Result<(), &'static str> {
    Err("no database")
}

async fn one_of_three_replicas_makes_each_run_until_they_shut_down(store: &Store) {
    for job in [every_second, |lock: Lock| lock.once_per(SECOND)] {
        let mut last = now();
        let mut fleet = Fleet::start((store, 3, None), job, succeed).await;
        for _ in 0..3 {
            let number = fleet.next().await.number;
            assert!(number % 1000 == 0 && last < number && number <= now(), "{number} after {last}");
            last = number;
        }
        assert!(fleet.shut_down().await.iter().all(|number| *number > last));
    }
}

async fn a_new_job_starts_with_the_next_firing_and_records_that(store: &Store) {
    let fleet = Fleet::start((store, 2, None), on_leap_days, succeed).await;
    eventually("a mark", || async { mark(&fleet.clients[0], &store.path).await.is_some() }).await;
    let by_hand = on_leap_days(fleet.clients[0].lock(&store.path).wait_forever()).run(async {}).await;
    assert_eq!(by_hand.unwrap_err().kind(), ErrorKind::AlreadyDone);
    assert_eq!(fleet.shut_down().await, [0; 0]);
}

async fn the_latest_missed_run_is_made_up_once(store: &Store) {
    let mut fleet = Fleet::start((store, 3, Some(OLD_LEAP_DAYS[1])), on_leap_days, succeed).await;
    let number = fleet.next().await.number;
    assert!(number > OLD_LEAP_DAYS[0]);
    eventually("the mark", || async { mark(&fleet.clients[0], &store.path).await == Some(number) }).await;
    assert_eq!(fleet.shut_down().await, [0; 0]);
}

async fn a_standby_runs_the_number_that_is_due_when_its_turn_comes(store: &Store) {
    let fail_slowly = |earlier_starts| async move {
        if earlier_starts == 0 {
            tokio::time::sleep(3 * SECOND).await;
            return Err("too slow");
        }
        Ok(())
    };
    let mut fleet = Fleet::start((store, 2, None), every_second, fail_slowly).await;
    let [first, second] = [fleet.next().await, fleet.next().await];
    assert!(second.number >= first.number + 3000, "{first:?} {second:?}");
    fleet.shut_down().await;
}

async fn a_run_that_fails_or_panics_is_logged_once_and_tried_again_by_the_next_replica_after_a_pause(store: &Store) {
    let body = |earlier_starts| async move {
        match earlier_starts {
            0 => Err("no\ndatabase"),
            1 => panic!("as the test has asked"),
            _ => Ok(()),
        }
    };
    let mut fleet = Fleet::start((store, 2, Some(OLD_LEAP_DAYS[0])), on_leap_days, body).await;
    let starts = [fleet.next().await, fleet.next().await, fleet.next().await];
    for pair in starts.windows(2) {
        assert!(pair[1].number == pair[0].number && pair[1].at - pair[0].at >= SECOND, "{starts:?}");
    }
    assert!(starts.iter().any(|start| start.replica != starts[0].replica), "{starts:?}");
    assert_eq!(fleet.shut_down().await, [0; 0]);
    let logged: Vec<_> = warnings(&store.path).iter().map(|trace| trace.field("message").to_owned()).collect();
    assert_eq!(logged, [r#"a run has failed: "no\ndatabase""#, "a run has failed: its body panicked"]);
}

async fn a_run_that_is_lost_is_tried_again(store: &Store) {
    let hang_once = |earlier_starts| async move {
        if earlier_starts == 0 {
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    let mut fleet = Fleet::start((store, 1, Some(OLD_LEAP_DAYS[0])), on_leap_days, hang_once).await;
    let (first, lock) = (fleet.next().await, fleet.clients[0].lock(&store.path));
    assert!(lock.force_release(lock.participants().await.unwrap()[0].token).await.unwrap());
    let second = fleet.next().await;
    assert!(second.number == first.number && second.at - first.at >= SECOND, "{first:?} {second:?}");
    fleet.shut_down().await;
}

async fn a_run_that_keeps_failing_gives_way_to_the_next(store: &Store) {
    let mut fleet = Fleet::start((store, 1, None), every_second, fail).await;
    let numbers = [fleet.next().await.number, fleet.next().await.number, fleet.next().await.number];
    assert!(numbers[0] < numbers[2], "{numbers:?}");
    fleet.shut_down().await;
}

async fn a_run_that_was_marked_before_is_not_tried_again(store: &Store) {
    let mut fleet = Fleet::start((store, 2, None), |lock| lock.once_per(2 * SECOND).mark(Mark::Before), fail).await;
    assert!(fleet.next().await.number < fleet.next().await.number);
    fleet.shut_down().await;
}

async fn another_jobs_mark_is_logged_and_the_job_goes_on(store: &Store) {
    let theirs = (now() + 86_400_000) | 1;
    let mut fleet = Fleet::start((store, 1, Some(theirs)), every_second, succeed).await;
    let is_logged = || warnings(&store.path).iter().any(|trace| trace.field("error").contains("two paths"));
    eventually("a warning", || async { is_logged() }).await;
    fleet.clients[0].lock(&store.path).wait_forever().set_mark(None).await.unwrap();
    fleet.next().await;
    fleet.shut_down().await;
}

async fn a_shutdown_lets_the_run_end_and_be_marked(store: &Store) {
    let until_shutdown = |_| async {
        current().unwrap().shutdown_requested().await;
        Ok(())
    };
    let observer = store.private_client("");
    let mut fleet = Fleet::start((store, 1, Some(OLD_LEAP_DAYS[0])), on_leap_days, until_shutdown).await;
    let number = fleet.next().await.number;
    assert_eq!(fleet.shut_down().await, [0; 0]);
    assert_eq!(mark(&observer, &store.path).await, Some(number));
}

/// A shutdown lets the calls of a running body through, so here it is not the lock that refuses the next run.
async fn a_shutdown_ends_a_job_inside_a_lock_whose_runs_outlast_their_periods(store: &Store) {
    let (client, (sender, mut starts)) = (store.private_client(""), unbounded_channel());
    let job = client.lock(&store.path).once_per(SECOND / 100).repeat(move || {
        sender.send(()).unwrap();
        tokio::time::sleep(SECOND / 10)
    });
    let leader = tokio::spawn(client.lock(format!("{}-leader", store.path)).run(job));
    starts.recv().await.unwrap();
    client.shutdown(5 * SECOND).await.unwrap();
    leader.await.unwrap().unwrap().unwrap();
}

async fn a_shutdown_ends_a_job_inside_a_lock_that_stands_by(store: &Store) {
    let (client, lock) = (store.private_client(""), store.private_client("").lock(&store.path));
    let _other_replica = lock.acquire().await.unwrap();
    let job = every_second(client.lock(&store.path)).repeat(|| async {});
    let leader = tokio::spawn(client.lock(format!("{}-leader", store.path)).run(job));
    eventually("a standby", || async { lock.participants().await.unwrap().len() == 2 }).await;
    client.shutdown(5 * SECOND).await.unwrap();
    leader.await.unwrap().unwrap().unwrap();
}

async fn wrong_options_end_it_at_once(store: &Store) {
    for (once, kind, cause) in [
        (store.ours().once(1), ErrorKind::Config, "`repeat` needs"),
        (store.ours().schedule("@daily"), ErrorKind::Config, "needs a `zone`"),
        (store.ours().schedule("0 24 * * *").zone("UTC"), ErrorKind::Config, "the hour"),
        (every_second(store.ours().read()), ErrorKind::Config, "only a mutex"),
        (every_second(store.client.lock("jobs")), ErrorKind::InvalidPath, "jobs"),
    ] {
        let error = once.repeat(|| async {}).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
    }
    // A body need not be `Send`, nor need its error be.
    let local_body = || async { Err::<(), Box<dyn std::error::Error>>("no database".into()) };
    let kept = keep_locks(every_second(store.ours()).repeat(local_body)).await;
    assert!(format!("{kept:?}").contains("`keep_locks` would never release"), "{kept:?}");
}

#[tokio::test(start_paused = true)]
async fn the_pause_doubles_from_a_second_to_ten_minutes() {
    let store = Store::in_process("pauses").await;
    let mut fleet = Fleet::start((&store, 1, Some(OLD_LEAP_DAYS[0])), on_leap_days, fail).await;
    let mut last = fleet.next().await.at;
    for seconds in [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600] {
        let next = fleet.next().await.at;
        assert_eq!((next - last).as_secs(), seconds);
        last = next;
    }
}
