//! The features that stand on the lock.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use tokio::sync::mpsc::unbounded_channel;
use tower::{Layer, ServiceExt, service_fn};
use zklock_runtime::testing::TestStore;
use zklock_runtime::{Client, ErrorKind, LockError, ShieldLayer, distributed_lock, keep_locks, shield};
use zklock_tests::{PATIENCE, default_client};

use super::library::locked;
use super::{Input, timed};
use crate::plan::directory;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) async fn layer(input: &Input) -> Result<Duration> {
    let run = input.run;
    let service = ShieldLayer::new().layer(service_fn(move |key| locked(run, key)));
    timed(input.calls(|key| service.clone().oneshot(key))).await
}

/// Calls in turn would only count round trips on the link, so those rows use the in-process store.
fn in_process() -> Client {
    default_client("in-process")
}

pub(super) async fn nested_shields(input: &Input) -> Result<Duration> {
    fn nest(client: Client, depth: usize) -> BoxFuture<'static, Result<(), LockError>> {
        Box::pin(shield(async move {
            let lock = client.lock(format!("/levels/{depth}"));
            if depth == 1 {
                lock.run(async {}).await
            } else {
                lock.run(async { nest(client, depth - 1).await }).await?
            }
        }))
    }
    timed(nest(in_process(), input.size)).await
}

async fn lock_in_turn(client: &Client, paths: &[String]) -> Result<()> {
    for path in paths {
        client.lock(path).run(async {}).await?;
    }
    Ok(())
}

pub(super) async fn keep(input: &Input) -> Result<Duration> {
    let (client, paths) = (in_process(), input.paths());
    timed(async { keep_locks(lock_in_turn(&client, &paths)).await? }).await
}

pub(super) async fn list_over_kept_paths(input: &Input) -> Result<Duration> {
    let (client, paths) = (in_process(), input.paths());
    keep_locks(async {
        lock_in_turn(&client, &paths).await?;
        timed(client.lock_all(&paths).run(async {})).await
    })
    .await?
}

#[distributed_lock(path = "/bench/<run>/<key>", once = 1)]
pub(super) async fn job(run: u32, key: usize) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(path = "/bench/<run>/<key>", schedule = "0 3 * * MON", zone = "Europe/Berlin")]
async fn weekly_job(run: u32, key: usize) -> Result<(), LockError> {
    Ok(())
}

async fn succeed() -> Result<(), LockError> {
    Ok(())
}

pub(super) async fn attribute_once(input: &Input) -> Result<Duration> {
    timed(input.calls(|key| job(input.run, key))).await
}

pub(super) async fn once_per(input: &Input) -> Result<Duration> {
    timed(input.calls(|key| input.lock(key).once_per(DAY).run(succeed()))).await
}

pub(super) async fn attribute_schedule(input: &Input) -> Result<Duration> {
    timed(input.calls(|key| weekly_job(input.run, key))).await
}

pub(super) async fn schedule(input: &Input) -> Result<Duration> {
    timed(input.calls(|key| input.lock(key).schedule("0 3 * * MON").zone("Europe/Berlin").run(succeed()))).await
}

pub(super) async fn repeat(input: &Input) -> Result<Duration> {
    let client = default_client(&input.address);
    let (sender, mut receiver) = unbounded_channel();
    for path in input.paths() {
        let mut first_run = Some(sender.clone());
        let body = move || {
            let sender = first_run.take();
            async move {
                let firing = zklock_runtime::current().and_then(|lock| lock.run_number()).expect("a run has a number");
                let lateness = (UNIX_EPOCH + Duration::from_millis(firing as u64)).elapsed().unwrap_or_default();
                _ = sender.map(|sender| sender.send(lateness));
            }
        };
        tokio::spawn(client.lock(path).schedule("*/3 * * * * *").zone("UTC").repeat(body));
    }
    drop(sender);
    let mut latest = Duration::ZERO;
    for _ in 0..input.size {
        latest = latest.max(receiver.recv().await.context("a job has failed")?);
    }
    client.shutdown(PATIENCE).await?;
    Ok(latest)
}

pub(super) async fn already_done(input: &Input) -> Result<Duration> {
    job(input.run, 0).await?;
    timed(input.calls(|_| {
        input.lock(0).once(1).run(succeed()).map(|outcome| match outcome {
            Err(error) if error.kind() == ErrorKind::AlreadyDone => Ok(()),
            Err(error) => Err(error),
            Ok(_) => panic!("a run was made twice"),
        })
    }))
    .await
}

pub(super) async fn watch(input: &Input) -> Result<Duration> {
    let _readers = input.hold(|_| input.lock(0).read()).await?;
    let mut watch = input.lock(0).watch();
    let before = watch.next().await.context("the watch has ended")??.len();
    timed(async {
        let reader = input.lock(0).read().acquire().await?;
        while watch.next().await.context("the watch has ended")??.len() == before {}
        anyhow::Ok(reader)
    })
    .await
}

pub(super) async fn watch_under(input: &Input) -> Result<Duration> {
    let _guards = input.hold(|key| input.lock(key)).await?;
    let mut watch = input.client.watch_under(&directory(input.run));
    timed(async { anyhow::Ok(watch.next().await.context("the watch has ended")??) }).await
}

pub(super) async fn shards(input: &Input) -> Result<Duration> {
    share(input, 3).await
}

pub(super) async fn workers(input: &Input) -> Result<Duration> {
    share(input, input.size).await
}

/// Starts workers together, each with a session of its own, and waits until those that were admitted have even shares.
async fn share(input: &Input, workers: usize) -> Result<Duration> {
    let shards = input.size as u32;
    let clients: Vec<_> = (0..workers).map(|_| default_client(&input.address)).collect();
    for some in clients.chunks(32) {
        try_join_all(some.iter().map(Client::check)).await?;
    }
    let join = |client: &Client| {
        let owned = Arc::new(AtomicU32::new(0));
        let counter = owned.clone();
        (owned, tokio::spawn(client.share(input.path(0), shards).run(move |_| own_shard(counter.clone()))))
    };
    let time = timed(async {
        let members: Vec<_> = clients.iter().map(join).collect();
        loop {
            let admitted = members.iter().filter(|(_, task)| !task.is_finished());
            let shares: Vec<_> = admitted.map(|(owned, _)| owned.load(SeqCst)).collect();
            ensure!(!shares.is_empty(), "every worker has failed");
            let least = shards / shares.len() as u32;
            if shares.iter().sum::<u32>() == shards && shares.iter().all(|share| (least..=least + 1).contains(share)) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    })
    .await?;
    try_join_all(clients.iter().map(|client| client.shutdown(PATIENCE))).await?;
    Ok(time)
}

async fn own_shard(owned: Arc<AtomicU32>) {
    owned.fetch_add(1, SeqCst);
    zklock_runtime::current().expect("a shard's body holds its lock").revoke_requested().await;
    owned.fetch_sub(1, SeqCst);
}

pub(super) async fn calls_in_a_store(input: &Input) -> Result<Duration> {
    let _store = TestStore::install();
    timed(async {
        for key in 0..input.size {
            locked(input.run, key).await?;
        }
        anyhow::Ok(())
    })
    .await
}

pub(super) async fn stores(input: &Input) -> Result<Duration> {
    timed(async {
        for key in 0..input.size {
            let _store = TestStore::install();
            locked(input.run, key).await?;
        }
        anyhow::Ok(())
    })
    .await
}
