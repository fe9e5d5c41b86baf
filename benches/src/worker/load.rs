//! Callers that each start their next call at once. Each caller is a task.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::task::JoinSet;

use super::bare;
use super::cycle::{Caller, Connection, SHARED_KEY};
use crate::board::{Board, Phase};
use crate::plan::{Contender, Keys};

/// What all callers of a run have in common.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) board: Board,
    pub(super) run: u32,
    pub(super) keys: Keys,
}

impl Load {
    /// Gives the microseconds of each call that ended after the ramp.
    pub(super) async fn apply(
        self,
        connection: &Connection,
        contender: Contender,
        callers: Range<usize>,
    ) -> Result<Vec<i64>> {
        let tasks = if let Connection::Bare(session) = connection {
            let groups = callers.clone().step_by(bare::GROUP).map(|first| first..callers.end.min(first + bare::GROUP));
            groups.map(|group| bare::until_stopped(self, session.clone(), group)).collect()
        } else {
            let ready = try_join_all(callers.clone().map(|_| Caller::new(connection, contender))).await?;
            ready.into_iter().zip(callers).map(|(caller, number)| self.until_stopped(caller, number)).collect()
        };
        Ok(finish(tasks).await?.concat())
    }

    /// The board's slot for the keys of this caller.
    pub(super) fn slot(self, caller: usize) -> usize {
        if self.keys == Keys::One { 0 } else { caller }
    }

    async fn until_stopped(self, caller: Caller, number: usize) -> Result<Vec<i64>> {
        let mut key = if self.keys == Keys::One { SHARED_KEY.to_owned() } else { number.to_string() };
        let mut latencies = Vec::new();
        for count in 0u64.. {
            if self.keys == Keys::New {
                key = format!("{number}-{count}");
            }
            let start = Instant::now();
            caller.call(self.run, &key, self.board, self.slot(number)).await?;
            let phase = self.board.phase();
            if phase != Phase::Ramp {
                latencies.push(start.elapsed().as_micros() as i64);
            }
            if phase == Phase::Stop {
                break;
            }
        }
        Ok(latencies)
    }
}

/// Fails with the first caller that fails, without waiting for the others.
pub(crate) async fn finish<T: 'static>(mut callers: JoinSet<Result<T>>) -> Result<Vec<T>> {
    let mut outcomes = Vec::new();
    while let Some(outcome) = callers.join_next().await {
        outcomes.push(outcome??);
    }
    Ok(outcomes)
}
