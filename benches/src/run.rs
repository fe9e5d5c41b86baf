//! One timed run of one contender.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;
use zklock_tests::{PATIENCE, Worker};

use crate::board::{Board, Phase};
use crate::crew::{numbers, sweep};
use crate::plan::{Contender, Keys, Link, Shape, word};
use crate::rig::Rig;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Trial {
    pub(crate) link: Link,
    pub(crate) shape: Shape,
    pub(crate) contender: Contender,
}

pub(crate) struct Sample {
    /// Cycles a second in the measured part.
    pub(crate) rate: f64,
    /// Of each whole call that ended after the ramp.
    pub(crate) latencies_us: Vec<i64>,
    /// With the ramp and the drain.
    pub(crate) cycles: u64,
    /// What ZooKeeper received for all those cycles.
    pub(crate) requests: u64,
}

impl Trial {
    pub(crate) async fn run(self, rig: &mut Rig, duration: Duration) -> Result<Sample> {
        let Self { link, shape: Shape { processes, callers, .. }, contender } = self;
        let outcome = self.sample(rig, duration).await;
        outcome.with_context(|| {
            format!("{} failed with {processes} x {callers} callers, {}", contender.title(), link.title())
        })
    }

    async fn sample(self, rig: &mut Rig, duration: Duration) -> Result<Sample> {
        let Self { link, shape, contender } = self;
        let (board, processes) = (rig.crew.board, shape.processes);
        let address = match &rig.peers {
            Some(peers) if contender.is_peer() => peers.open(contender, link),
            _ => rig.open(link),
        };
        let run = rig.new_directory().await;
        connect(rig.crew.pool(contender, &address, processes)?, &address, contender).await;

        let before = rig.received().await;
        let workers = rig.crew.pool(contender, &address, processes)?;
        let (rate, latencies_us) = cycle_for(duration, board, workers, run, shape).await?;
        if contender.family() == Contender::Zklock {
            sweep(workers).await?;
        }
        board.check_exclusion()?;
        rig.wait_until_clean(contender).await;
        let requests = rig.requests_since(&before, processes).await;
        rig.clear(run).await?;
        Ok(Sample { rate, latencies_us, cycles: board.cycles(), requests })
    }
}

pub(crate) async fn connect(workers: &mut [Worker], address: &str, contender: Contender) {
    for worker in workers.iter_mut() {
        worker.send(&format!("connect {address} {}", word(&contender)));
    }
    for worker in workers {
        worker.expect("").await;
    }
}

/// Has connected workers cycle. Gives their cycles a second, and the latencies that they report.
async fn cycle_for(
    duration: Duration,
    board: Board,
    workers: &mut [Worker],
    run: u32,
    shape: Shape,
) -> Result<(f64, Vec<i64>)> {
    let Shape { processes, callers, keys } = shape;
    for (index, worker) in workers.iter_mut().enumerate() {
        worker.send(&format!("run {run} {} {} {callers}", word(&keys), index * callers));
    }
    // Callers with keys of their own move in waves, so the measured part begins and ends with a wave.
    let everyone = (processes * callers) as u64;
    let wave = if matches!(keys, Keys::New | Keys::Own) { everyone } else { 1 };
    let end_of_wave = || (board.cycles() + 1).next_multiple_of(wave);
    // Once there has been a cycle for each caller, all have connected, and a queue is steady.
    reach(board, everyone, workers).await?;
    sleep(duration / 10).await;
    reach(board, end_of_wave(), workers).await?;

    board.set_phase(Phase::Measure);
    let (start, first) = (Instant::now(), board.cycles());
    sleep(duration).await;
    reach(board, end_of_wave(), workers).await?;
    let rate = (board.cycles() - first) as f64 / start.elapsed().as_secs_f64();
    board.set_phase(Phase::Stop);

    let mut latencies_us = Vec::new();
    for worker in workers {
        latencies_us.extend(numbers(&worker.line().await)?);
    }
    Ok((rate, latencies_us))
}

async fn reach(board: Board, cycles: u64, workers: &mut [Worker]) -> Result<()> {
    let start = Instant::now();
    while board.cycles() < cycles {
        for worker in workers.iter_mut() {
            ensure!(worker.is_running(), "a worker ended:\n{}", worker.stderr());
        }
        ensure!(start.elapsed() < PATIENCE, "stuck at {} cycles for {PATIENCE:?}", board.cycles());
        sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

/// The value that a `fraction` of `values` do not exceed, interpolated.
pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let rank = (values.len() - 1) as f64 * fraction;
    let (below, above) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    below + (above - below) * rank.fract()
}

/// A quantile of the calls of all `samples`, in milliseconds.
pub(crate) fn latency_ms(samples: &[Sample], fraction: f64) -> f64 {
    quantile(samples.iter().flat_map(|sample| &sample.latencies_us).map(|us| *us as f64 / 1e3), fraction)
}

#[cfg(test)]
mod tests {
    use super::quantile;

    #[test]
    fn quantiles_sort_and_interpolate() {
        assert_eq!([0.0, 0.5, 1.0].map(|fraction| quantile([8.0, 1.0, 4.0, 2.0], fraction)), [1.0, 3.0, 8.0]);
        assert_eq!(quantile([7.0], 0.99), 7.0);
    }
}
