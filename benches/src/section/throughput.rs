//! Calls a second, latency and requests for each workload and contender.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::options::Options;
use crate::plan::Contender::{self, Bare, Confirm, Curator, Postgres, Redis, Zklock};
use crate::plan::{Keys, Workload};
use crate::rig::Rig;
use crate::run::{Sample, Trial, latency_ms, quantile};
use crate::table::{self, whole};

/// The runs of each contender on one workload.
type Runs = BTreeMap<Contender, Vec<Sample>>;

pub(crate) async fn report(rig: &mut Rig, options: &Options) -> Result<()> {
    let (mut figures, mut ratios) = (Vec::new(), Vec::new());
    for &workload in &options.workloads {
        let runs = measure(rig, options, workload).await?;
        figures.extend(runs.iter().map(|(contender, samples)| figures_of(workload, *contender, samples)));
        ratios.push(ratios_of(workload, &runs));
    }
    println!("## Throughput, {}\n", options.link.title());
    println!(
        "Each caller starts its next call at once, and bodies are empty. Rates are the median and range of {} \
         interleaved runs of {:?}. Requests include the clean-up after a run. No two bodies on one key overlapped.\n",
        options.repeats, options.duration
    );
    println!(
        "Neither PostgreSQL's advisory lock nor Redis's lock is replicated or flushed to disk. ZooKeeper flushes each \
         write. PostgreSQL has prepared statements and a connection for each caller, so it sends the most packets, \
         and the proxy's own work weighs most on it. Redis has rslock's defaults, with which a waiter polls.\n"
    );
    table::print(&["Workload", "Contender", "Calls/s", "Range", "p50 ms", "p99 ms", "Requests/call"], 2, &figures);
    println!(
        "The peer is the faster of PostgreSQL and Redis. Curator and the peers await their release, so the columns \
         with `confirm_release` are the like-for-like ones. The bare loop sends zklock's requests with no lock \
         behind them: its gap to the peer is the server's, and zklock's gap to it is the client's.\n"
    );
    let header =
        ["Workload", "zklock/peer", "confirm/peer", "zklock/Curator", "confirm/Curator", "bare/peer", "zklock/bare"];
    table::print(&header, 1, &ratios);
    Ok(())
}

async fn measure(rig: &mut Rig, options: &Options, workload: Workload) -> Result<Runs> {
    let (shape, mut turns, mut runs) = (workload.shape(), options.contenders.clone(), Runs::new());
    turns.retain(|contender| *contender != Bare || shape.keys != Keys::One || options.check_bare);
    for _ in 0..options.repeats {
        for &contender in &turns {
            let sample = Trial { link: options.link, shape, contender }.run(rig, options.duration).await?;
            eprintln!("{}: {}: {} a second", workload.title(), contender.title(), whole(sample.rate));
            runs.entry(contender).or_default().push(sample);
        }
        // Nobody always runs first, or always after the same rival.
        turns.reverse();
    }
    Ok(runs)
}

fn rate(samples: &[Sample], fraction: f64) -> f64 {
    quantile(samples.iter().map(|sample| sample.rate), fraction)
}

fn figures_of(workload: Workload, contender: Contender, samples: &[Sample]) -> Vec<String> {
    let total = |count: fn(&Sample) -> u64| samples.iter().map(count).sum::<u64>() as f64;
    let requests = total(|sample| sample.requests) / total(|sample| sample.cycles);
    vec![
        workload.title().to_owned(),
        contender.title().to_owned(),
        whole(rate(samples, 0.5)),
        format!("{} to {}", whole(rate(samples, 0.0)), whole(rate(samples, 1.0))),
        format!("{:.2}", latency_ms(samples, 0.5)),
        format!("{:.2}", latency_ms(samples, 0.99)),
        if contender.is_peer() { "-".to_owned() } else { format!("{requests:.2}") },
    ]
}

fn ratios_of(workload: Workload, runs: &Runs) -> Vec<String> {
    let median = |contender| runs.get(&contender).map(|samples| rate(samples, 0.5));
    let [zklock, confirm, curator, bare] = [Zklock, Confirm, Curator, Bare].map(median);
    let peer = [Postgres, Redis].into_iter().filter_map(median).reduce(f64::max);
    let pairs = [(zklock, peer), (confirm, peer), (zklock, curator), (confirm, curator), (bare, peer), (zklock, bare)];
    let ratios = pairs.map(|pair| match pair {
        (Some(one), Some(other)) => format!("{:.2}", one / other),
        _ => "-".to_owned(),
    });
    [workload.title().to_owned()].into_iter().chain(ratios).collect()
}
