//! Calls on the shared key, some of whose callers hang up or give up.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use zklock_runtime::Lock;

use super::cycle::{SHARED_KEY, work};
use crate::board::Board;
use crate::plan::{BODY_TIME, directory};

pub(crate) const GIVE_UP_AFTER: Duration = Duration::from_secs(1);
/// The body of a caller who gives up.
pub(crate) const SLOW_BODY: Duration = Duration::from_millis(40);

fn shared_lock(run: u32, delay: Duration) -> Result<Lock> {
    Ok(zklock_runtime::client("default")?.lock(format!("{}/{SHARED_KEY}", directory(run))).lock_delay(delay))
}

/// Gives the microseconds for which each call waited. Of all processes' bodies, one in `every` is cut short, or none
/// if that is zero.
pub(super) async fn call(board: Board, run: u32, calls: u32, every: u64, delay: Duration) -> Result<Vec<i64>> {
    let lock = shared_lock(run, delay)?;
    let mut waits = Vec::new();
    for _ in 0..calls {
        let (began, hang_up) = (Instant::now(), Notify::new());
        let body = async {
            waits.push(began.elapsed().as_micros() as i64);
            work(0, zklock_runtime::current().map_or(0, |held| held.token().into()), BODY_TIME, board).await;
            if board.cycles().checked_rem(every) == Some(1) {
                hang_up.notify_one();
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            outcome = lock.run(body) => outcome?,
            () = hang_up.notified() => {}
        }
    }
    Ok(waits)
}

/// Makes a call at each of the times `due`, which count from now, and drops it after [`GIVE_UP_AFTER`]. A call that is
/// due at once hangs up in its body.
///
/// Gives the Unix time in microseconds at which each body that was cut short began.
pub(super) async fn give_up(board: Board, run: u32, delay: Duration, due: Vec<Duration>) -> Result<Vec<i64>> {
    let (lock, start, mut calls) = (shared_lock(run, delay)?, tokio::time::Instant::now(), JoinSet::new());
    for due in due {
        tokio::time::sleep_until(start + due).await;
        let length = if due.is_zero() { GIVE_UP_AFTER * 2 } else { SLOW_BODY };
        calls.spawn(call_and_give_up(board, lock.clone(), length));
    }
    calls.join_all().await.into_iter().filter_map(Result::transpose).collect()
}

/// Gives the time at which the body began, if it was cut short.
async fn call_and_give_up(board: Board, lock: Lock, length: Duration) -> Result<Option<i64>> {
    let mut began = None;
    let body = async {
        began = Some(SystemTime::now());
        work(0, zklock_runtime::current().map_or(0, |held| held.token().into()), length, board).await;
    };
    if let Ok(outcome) = tokio::time::timeout(GIVE_UP_AFTER, lock.run(body)).await {
        outcome?;
        return Ok(None);
    }
    let Some(began) = began else { return Ok(None) };
    board.leave(0);
    Ok(Some(began.duration_since(UNIX_EPOCH)?.as_micros() as i64))
}
