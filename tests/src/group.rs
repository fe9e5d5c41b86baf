//! Workers that record which of them runs which shard.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::task::JoinHandle;
use zklock_runtime::{Client, LockError, Share, current};

use crate::{ClientBuilder, PATIENCE, eventually, unique_path, within};

#[derive(Default)]
struct Record {
    /// The worker of each shard whose body is running.
    owners: BTreeMap<u32, usize>,
    tokens: BTreeMap<u32, i64>,
    starts: usize,
    violations: Vec<String>,
    workers: usize,
}

/// A running body. It is in the record until it is dropped.
struct Ownership(Arc<Mutex<Record>>, u32);

impl Drop for Ownership {
    fn drop(&mut self) {
        self.0.lock().unwrap().owners.remove(&self.1);
    }
}

/// Workers that share out the shards of one path.
#[derive(Clone)]
pub struct Group {
    /// The `connect` setting of its clients.
    pub connect: String,
    /// The path that is shared.
    pub path: String,
    /// The number of shards.
    pub count: u32,
    record: Arc<Mutex<Record>>,
}

/// One worker of a [`Group`].
pub struct Member {
    /// The worker's client.
    pub client: Client,
    /// The task that awaits `Share::run`.
    pub run: JoinHandle<Result<(), LockError>>,
}

impl Member {
    /// Shuts its client down, and waits for `run` to return.
    pub async fn shut_down(self) {
        self.client.shutdown(PATIENCE).await.unwrap();
        within("`run` to return", self.run).await.unwrap().unwrap();
    }
}

impl Group {
    /// A group on a path of its own, with no worker yet.
    pub fn new(connect: &str, count: u32) -> Self {
        Self { connect: connect.to_owned(), path: unique_path("share"), count, record: Arc::default() }
    }

    /// A worker must wait for its shards whatever the client's default is.
    pub fn client(&self) -> Client {
        ClientBuilder::new(&self.connect).patient().set("default_timeout", "0s").build()
    }

    /// Starts a worker on a new client.
    pub fn join(&self) -> Member {
        self.join_with(self.client())
    }

    /// The bodies of this worker return when they are asked to.
    pub fn join_with(&self, client: Client) -> Member {
        self.start(client, |share| share, |_| async { current().unwrap().revoke_requested().await })
    }

    /// Starts a worker with these options and this body.
    pub fn start<F: Future<Output = ()> + Send + 'static>(
        &self,
        client: Client,
        options: impl FnOnce(Share) -> Share,
        body: impl Fn(u32) -> F + Send + Sync + 'static,
    ) -> Member {
        let (group, mut record) = (self.clone(), self.record.lock().unwrap());
        record.workers += 1;
        let worker = record.workers;
        let run = options(client.share(&self.path, self.count)).run(move |shard| {
            let (ownership, body) = (group.enter(worker, shard), body(shard));
            async move {
                let _ownership = ownership;
                body.await;
            }
        });
        Member { client, run: tokio::spawn(run) }
    }

    fn enter(&self, worker: usize, shard: u32) -> Ownership {
        let (lock, mut record) = (current().unwrap(), self.record.lock().unwrap());
        let token = lock.token().into();
        let (other, last_token) = (record.owners.insert(shard, worker), record.tokens.insert(shard, token));
        if other.is_some() || last_token >= Some(token) || lock.path() != format!("{}/{shard}", self.path) {
            record
                .violations
                .push(format!("{worker} starts {shard} under {lock:?}, beside {other:?}, after {last_token:?}"));
        }
        record.starts += 1;
        Ownership(self.record.clone(), shard)
    }

    /// How many shards each worker runs, largest first. Workers that run none are left out.
    pub fn shares(&self) -> Vec<usize> {
        let record = self.record.lock().unwrap();
        assert_eq!(record.violations, [""; 0]);
        let share_of = |worker| record.owners.values().filter(|owner| **owner == worker).count();
        let mut shares: Vec<_> = (1..=record.workers).map(share_of).filter(|share| *share > 0).collect();
        shares.sort_by(|one, other| other.cmp(one));
        shares
    }

    /// Waits for these shares, and gives the number of bodies that have started since the last such wait.
    pub async fn settle_at(&self, shares: &[usize]) -> usize {
        eventually(&format!("shares of {shares:?}"), || async { self.shares() == shares }).await;
        std::mem::take(&mut self.record.lock().unwrap().starts)
    }

    /// How many shards the worker runs that was the `nth` to join, counted from 1.
    pub fn share_of(&self, nth: usize) -> usize {
        self.record.lock().unwrap().owners.values().filter(|owner| **owner == nth).count()
    }

    /// Waits until the store lists this many members.
    pub async fn wait_for_members(&self, count: usize) {
        let members = self.client().lock(format!("{}/group/members", self.path));
        eventually("the members", || async { members.participants().await.unwrap().len() == count }).await;
    }

    /// Waits until no lock is left, and asserts that no body runs.
    pub async fn assert_nothing_left(&self) {
        let client = self.client();
        eventually("no lock to be left", || async { client.locks_under(&self.path).await.unwrap().is_empty() }).await;
        assert_eq!(self.shares(), []);
    }
}
