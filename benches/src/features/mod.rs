//! The table of features. Each row runs in a worker, prepares its input, and gives the time of the part that counts.

mod command;
mod library;
mod recipes;

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::TryFutureExt;
use futures_util::future::LocalBoxFuture;
use zklock_runtime::{Client, Lock, LockError, LockGuard};

pub(crate) use self::command::path as command_path;
use crate::plan::directory;
use crate::worker::finish;

pub(crate) struct Feature {
    pub(crate) title: &'static str,
    /// The small input and the large one.
    pub(crate) sizes: [usize; 2],
    pub(crate) time: for<'a> fn(&'a Input) -> LocalBoxFuture<'a, Result<Duration>>,
}

macro_rules! features {
    ($($title:literal, $sizes:expr, $time:path;)*) => {
        &[$(Feature { title: $title, sizes: $sizes, time: |input| Box::pin($time(input)) }),*]
    };
}

pub(crate) const FEATURES: &[Feature] = features! {
    "Attribute: calls on keys of their own", [100, 10_000], library::attribute;
    "Attribute: calls on one key", [10, 2_000], library::attribute_on_one_key;
    "Attribute, `each`: paths", [10, 2_000], library::attribute_list;
    "Attribute, blocking: threads", [10, 1_000], library::attribute_blocking;
    "`Lock::run`: calls", [100, 10_000], library::run;
    "`Lock::acquire`: guards held together", [100, 10_000], library::guards;
    "`Lock::read`: readers held together", [10, 1_000], library::readers;
    "`Lock::permits`: permits held together", [10, 1_000], library::permits;
    "`Lock::run_blocking`: threads", [10, 1_000], library::run_blocking;
    "`lock_all`: paths", [10, 2_000], library::list;
    "`ShieldLayer`: requests", [100, 10_000], recipes::layer;
    "Nested shields, in-process: depth", [5, 500], recipes::nested_shields;
    "`keep_locks`, in-process: calls in turn", [100, 10_000], recipes::keep;
    "A list over kept paths, in-process: paths", [100, 10_000], recipes::list_over_kept_paths;
    "Attribute, `once`: jobs", [10, 1_000], recipes::attribute_once;
    "`Lock::once_per`: jobs", [10, 1_000], recipes::once_per;
    "Attribute, `schedule`: jobs", [10, 1_000], recipes::attribute_schedule;
    "`Lock::schedule`: jobs", [10, 1_000], recipes::schedule;
    "`repeat`, from a firing until the last run starts: jobs", [10, 1_000], recipes::repeat;
    "`Lock::once`: calls that find the run done", [10, 500], recipes::already_done;
    "`watch`, until it shows one more reader: readers", [10, 1_000], recipes::watch;
    "`watch_under`, until its first state: locks", [10, 5_000], recipes::watch_under;
    "`share` among 3 workers, until it is even: shards", [32, 4_096], recipes::shards;
    "`share`, until each has a shard or is refused: workers", [10, 1_030], recipes::workers;
    "`TestStore`: calls in turn", [100, 100_000], recipes::calls_in_a_store;
    "`TestStore`: stores, with one call each", [10, 1_000], recipes::stores;
    "`zklock run`: paths", [1, 200], command::run;
    "`zklock run --once-per`: runs in turn", [1, 10], command::run_once_per;
    "`zklock run --schedule`: runs in turn", [1, 10], command::run_on_schedule;
    "`zklock status`: locks", [10, 5_000], command::status;
    "`zklock status --json --watch`, until its first line: locks", [10, 5_000], command::watch;
    "`zklock revoke`: readers", [1, 1_000], command::revoke;
    "`zklock break`: readers", [1, 1_000], command::break_lock;
    "`zklock mark --set`: runs in turn", [1, 10], command::set_mark;
    "`zklock mark --remove --below`: marks", [10, 1_000], command::remove_marks;
    "`zklock check`: runs in turn", [1, 10], command::check;
    "`zklock completions`: runs in turn", [1, 10], command::completions;
};

pub(crate) struct Input {
    /// Names the directory of this input's keys.
    run: u32,
    size: usize,
    address: String,
    client: Client,
}

impl Input {
    pub(crate) fn new(run: u32, size: usize, address: &str) -> Result<Self> {
        Ok(Self { run, size, address: address.to_owned(), client: zklock_runtime::client("default")? })
    }

    fn path(&self, key: usize) -> String {
        format!("{}/{key}", directory(self.run))
    }

    fn paths(&self) -> Vec<String> {
        (0..self.size).map(|key| self.path(key)).collect()
    }

    fn lock(&self, key: usize) -> Lock {
        self.client.lock(self.path(key))
    }

    /// Makes a call for each item of the input, all at once and each in a task.
    async fn calls<T, F>(&self, mut call: impl FnMut(usize) -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, LockError>> + Send + 'static,
    {
        finish((0..self.size).map(|key| call(key).err_into()).collect()).await
    }

    /// Takes a lock for each item of the input.
    async fn hold(&self, lock: impl Fn(usize) -> Lock) -> Result<Vec<LockGuard>> {
        self.calls(|key| lock(key).acquire()).await
    }
}

/// The time that `work` takes, without that of dropping its value.
async fn timed<T, E: Into<anyhow::Error>>(work: impl Future<Output = Result<T, E>>) -> Result<Duration> {
    let start = Instant::now();
    let _value = work.await.map_err(E::into)?;
    Ok(start.elapsed())
}
