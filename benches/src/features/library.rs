//! Plain locks and lists, through the attribute and through `Lock`.

use std::time::Duration;

use anyhow::Result;
use zklock_runtime::{LockError, distributed_lock};

use super::{Input, timed};

#[distributed_lock(path = "/bench/<run>/<key>")]
pub(super) async fn locked(run: u32, key: usize) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(path = "/bench/<run>/<key>", each(key = 0..count))]
async fn locked_list(run: u32, count: usize) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(path = "/bench/<run>/<key>", blocking = true)]
fn locked_blocking(run: u32, key: usize) -> Result<(), LockError> {
    Ok(())
}

pub(super) async fn attribute(input: &Input) -> Result<Duration> {
    timed(input.calls(|key| locked(input.run, key))).await
}

pub(super) async fn attribute_on_one_key(input: &Input) -> Result<Duration> {
    timed(input.calls(|_| locked(input.run, 0))).await
}

pub(super) async fn attribute_list(input: &Input) -> Result<Duration> {
    timed(locked_list(input.run, input.size)).await
}

pub(super) async fn attribute_blocking(input: &Input) -> Result<Duration> {
    timed(on_threads(input, |key| locked_blocking(input.run, key))).await
}

pub(super) async fn run(input: &Input) -> Result<Duration> {
    timed(input.calls(|key| input.lock(key).run(async {}))).await
}

pub(super) async fn guards(input: &Input) -> Result<Duration> {
    timed(input.hold(|key| input.lock(key))).await
}

pub(super) async fn readers(input: &Input) -> Result<Duration> {
    timed(input.hold(|_| input.lock(0).read())).await
}

pub(super) async fn permits(input: &Input) -> Result<Duration> {
    timed(input.hold(|_| input.lock(0).permits(input.size as u32))).await
}

pub(super) async fn run_blocking(input: &Input) -> Result<Duration> {
    timed(on_threads(input, |key| input.lock(key).run_blocking(|| ()))).await
}

pub(super) async fn list(input: &Input) -> Result<Duration> {
    timed(input.client.lock_all(input.paths()).run(async {})).await
}

async fn on_threads(input: &Input, call: impl Fn(usize) -> Result<(), LockError> + Sync) -> Result<(), LockError> {
    let call = &call;
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..input.size).map(|key| scope.spawn(move || call(key))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a call does not panic"))
    })
}
