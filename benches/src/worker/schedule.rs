//! Making calls at the times that a schedule gives.

use std::time::{Duration, Instant};

use anyhow::Result;
use zklock_runtime::{LockError, distributed_lock};

use super::cycle::work;
use crate::board::Board;

/// Gives the moment at which the body started.
#[distributed_lock(path = "/bench/<run>/<key>", bind = lock)]
async fn call(run: u32, key: usize, body: Duration, board: Board) -> Result<Instant, LockError> {
    let start = Instant::now();
    work(key, lock.token().into(), body, board).await;
    Ok(start)
}

/// Gives the microseconds for which each call waited. `calls` are pairs of a due time in microseconds and a key.
///
/// It blocks its thread between calls, since tokio's timer would start each up to a millisecond late.
pub(super) async fn follow(board: Board, run: u32, body: Duration, calls: &[u64]) -> Result<Vec<i64>> {
    let (start, mut waits) = (Instant::now(), Vec::new());
    for &[due, key] in calls.as_chunks().0 {
        std::thread::sleep(Duration::from_micros(due).saturating_sub(start.elapsed()));
        let began = Instant::now();
        waits.push((call(run, key as usize, body, board).await? - began).as_micros() as i64);
    }
    Ok(waits)
}
