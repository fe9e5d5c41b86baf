//! What the lock delay costs on one hot key, with and without callers that hang up, and with callers who give up.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::crew::{numbers, sweep};
use crate::options::Options;
use crate::plan::{BODY_TIME, Contender, Link};
use crate::rig::Rig;
use crate::run::{connect, quantile};
use crate::table::{self, whole};
use crate::worker::hang_ups::{GIVE_UP_AFTER, SLOW_BODY};

const PROCESSES: usize = 4;
/// In the rows with hang-ups, one body in so many is cut short.
const CALLS_PER_HANG_UP: u32 = 100;
/// The calls of those who give up arrive at random, at this rate in all.
const CALLS_A_SECOND: f64 = 18.0;
/// Their load lasts for so many lock delays after the hang-up.
const DELAYS_OF_LOAD: u32 = 3;

pub(crate) async fn report(rig: &mut Rig, options: &Options) -> Result<()> {
    let mut rows = Vec::new();
    for has_hang_ups in [false, true] {
        for delay in [Duration::ZERO, options.lock_delay] {
            rows.push(measure(rig, options.calls.div_ceil(PROCESSES as u32), has_hang_ups, delay).await?);
        }
    }
    println!("## The lock delay\n");
    println!(
        "{PROCESSES} processes call on one key without a pause, {}, with bodies of {BODY_TIME:?}. A caller that hangs up \
         drops its call at the end of the body.\n",
        Link::Near.title()
    );
    table::print(&["Hang-ups", "lock_delay", "Calls/s", "Wait p50 ms", "Longest wait ms", "Requests/call"], 2, &rows);

    let runs = (options.calls / 40).clamp(1, 10).into();
    let mut rows = Vec::new();
    for processes in [1, PROCESSES] {
        rows.push(measure_give_ups(rig, processes, runs, options.lock_delay).await?);
    }
    println!(
        "Callers who give up after {GIVE_UP_AFTER:?} make {CALLS_A_SECOND} calls a second at random on one key, with bodies \
         of {SLOW_BODY:?}. One of them hangs up, and the load goes on for {DELAYS_OF_LOAD} lock delays of {:?}. The outage \
         lasts from that hang-up until the last delay ends.\n",
        options.lock_delay
    );
    table::print(&["Processes", "Runs", "Runs with one delay", "Outage p50 s", "Longest outage s"], 1, &rows);
    Ok(())
}

async fn measure_give_ups(rig: &mut Rig, processes: usize, runs: u64, delay: Duration) -> Result<Vec<String>> {
    eprintln!("the lock delay: callers who give up, processes: {processes}");
    let (mut outages, mut runs_with_one_delay) = (Vec::new(), 0);
    for seed in 0..runs {
        let (address, run) = (rig.open(Link::Near), rig.new_directory().await);
        let workers = rig.crew.pool(Contender::Zklock, &address, processes)?;
        connect(workers, &address, Contender::Zklock).await;
        for (worker, due) in workers.iter_mut().zip(arrivals(processes, seed, delay)) {
            worker.send(&format!("give-ups {run} {}{due}", delay.as_millis()));
        }
        let mut cut_short = Vec::new();
        for worker in workers.iter_mut() {
            cut_short.extend(numbers(&worker.line().await)?);
        }
        sweep(workers).await?;
        rig.crew.board.check_exclusion()?;
        rig.wait_until_clean(Contender::Zklock).await;
        rig.clear(run).await?;

        let (first, last) = cut_short.iter().min().zip(cut_short.iter().max()).context("nobody has hung up")?;
        // The first body runs until its caller gives up. The later ones are cut short almost as they begin.
        let until_last_delay = Duration::from_micros(last.abs_diff(*first)).saturating_sub(GIVE_UP_AFTER);
        outages.push((until_last_delay + delay).as_secs_f64());
        runs_with_one_delay += u32::from(cut_short.len() == 1);
    }
    let [median, longest] = [0.5, 1.0].map(|fraction| format!("{:.1}", quantile(outages.iter().copied(), fraction)));
    Ok(vec![processes.to_string(), runs.to_string(), runs_with_one_delay.to_string(), median, longest])
}

/// For each process, the microseconds at which its calls are due, each after a space. The first call is the hang-up.
fn arrivals(processes: usize, seed: u64, delay: Duration) -> Vec<String> {
    let (mut rng, mut words) = (fastrand::Rng::with_seed(seed), vec![String::new(); processes]);
    words[0] += " 0";
    let mut due = GIVE_UP_AFTER;
    while due < GIVE_UP_AFTER + delay * DELAYS_OF_LOAD {
        due += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / CALLS_A_SECOND);
        words[rng.usize(..processes)] += &format!(" {}", due.as_micros());
    }
    words
}

async fn measure(rig: &mut Rig, calls_each: u32, has_hang_ups: bool, delay: Duration) -> Result<Vec<String>> {
    let hang_ups = if has_hang_ups { format!("1 in {CALLS_PER_HANG_UP}") } else { "none".to_owned() };
    eprintln!("the lock delay: {delay:?}, hang-ups: {hang_ups}");
    let (address, run) = (rig.open(Link::Near), rig.new_directory().await);
    connect(rig.crew.pool(Contender::Zklock, &address, PROCESSES)?, &address, Contender::Zklock).await;

    let (before, start) = (rig.received().await, Instant::now());
    let workers = rig.crew.pool(Contender::Zklock, &address, PROCESSES)?;
    let every = if has_hang_ups { CALLS_PER_HANG_UP } else { 0 };
    for worker in workers.iter_mut() {
        worker.send(&format!("hang-ups {run} {calls_each} {every} {}", delay.as_millis()));
    }
    let mut waits = Vec::new();
    for worker in workers.iter_mut() {
        waits.extend(numbers(&worker.line().await)?.into_iter().map(|microseconds| microseconds as f64 / 1e3));
    }
    let rate = waits.len() as f64 / start.elapsed().as_secs_f64();
    sweep(workers).await?;
    rig.crew.board.check_exclusion()?;
    rig.wait_until_clean(Contender::Zklock).await;
    let requests = rig.requests_since(&before, PROCESSES).await as f64 / waits.len() as f64;
    rig.clear(run).await?;

    let [median, longest] = [0.5, 1.0].map(|fraction| format!("{:.1}", quantile(waits.iter().copied(), fraction)));
    Ok(vec![hang_ups, format!("{delay:?}"), whole(rate), median, longest, format!("{requests:.2}")])
}
