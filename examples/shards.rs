//! Workers that share twelve shards evenly. Start several copies, end some, and watch the shards move.
//!
//! With no `ZKLOCK_CONNECT` or `ZKLOCK_CONFIG`, it plays three workers that join and leave, on the in-process store.

mod stop;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::sleep;
use tracing_subscriber::filter::LevelFilter;
use zklock_runtime::{Client, Config, LockError, current};

const SHARDS: u32 = 12;

/// Runs until the client is shut down, and prints the worker's shards whenever they have changed.
async fn work(name: String, client: Client) -> Result<(), LockError> {
    let owned = Arc::new(Mutex::new(BTreeSet::new()));
    let shared = owned.clone();
    let worker = client.share("/shards", SHARDS).run(move |shard| {
        let owned = shared.clone();
        async move {
            let lock = current().expect("a shard's body holds its lock");
            let _listed = Listed::new(owned, shard);
            loop {
                tokio::select! {
                    () = sleep(Duration::from_secs(1)) => { /* One step of the work, under `lock.token()`. */ }
                    // The shard has to move, or the client is shutting down. A return hands it over at once.
                    () = lock.revoke_requested() => return,
                }
            }
        }
    });
    let report = async {
        let mut shown = BTreeSet::new();
        loop {
            sleep(Duration::from_millis(100)).await;
            let now = owned.lock().unwrap().clone();
            if now != shown {
                println!("{name} owns {}: {now:?}", now.len());
                shown = now;
            }
        }
    };
    tokio::select! {
        outcome = worker => outcome,
        never = report => never,
    }
}

/// Keeps a shard in the worker's list until its body ends. A body whose lock is lost is dropped, and never returns.
struct Listed(Arc<Mutex<BTreeSet<u32>>>, u32);

impl Listed {
    fn new(owned: Arc<Mutex<BTreeSet<u32>>>, shard: u32) -> Self {
        owned.lock().unwrap().insert(shard);
        Self(owned, shard)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.lock().unwrap().remove(&self.1);
    }
}

async fn one_worker() -> Result<(), LockError> {
    let worker = work(format!("process-{}", std::process::id()), zklock_runtime::client("default")?);
    let stop = async {
        stop::requested().await.expect("signals can be handled");
        zklock_runtime::shutdown(Duration::from_secs(15)).await
    };
    tokio::try_join!(stop, worker).map(drop)
}

async fn three_workers_in_process() -> Result<(), LockError> {
    let config: Config = "[clients.default]\nconnect = \"in-process\"".parse()?;
    let mut workers = Vec::new();
    for name in ["a", "b", "c"] {
        println!("{name} joins");
        let client = Client::new(&config, "default")?;
        workers.push((name, tokio::spawn(work(name.to_owned(), client.clone())), client));
        sleep(Duration::from_millis(500)).await;
    }
    for (name, task, client) in workers {
        println!("{name} leaves");
        client.shutdown(Duration::from_secs(15)).await?;
        task.await.expect("the worker does not panic")?;
        sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).with_writer(std::io::stderr).init();
    let has_server = ["ZKLOCK_CONNECT", "ZKLOCK_CONFIG"].iter().any(|name| std::env::var_os(name).is_some());
    let outcome = if has_server { one_worker().await } else { three_workers_in_process().await };
    if let Err(error) = outcome {
        eprintln!("shards: {error}");
        return std::process::ExitCode::FAILURE;
    }
    std::process::ExitCode::SUCCESS
}
