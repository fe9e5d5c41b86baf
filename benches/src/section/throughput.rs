//! Cycles a second, latency, requests and memory for each workload, contender and link.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::options::Options;
use crate::plan::{Contender, Link, Workload};
use crate::rig::Rig;
use crate::run::{Sample, Trial, latency_ms, quantile};
use crate::table::{self, verdict, whole};

/// The contenders of one workload on one link.
pub(crate) struct Group {
    pub(crate) link: Link,
    pub(crate) workload: Workload,
    pub(crate) rows: Vec<Row>,
}

/// All runs of one trial.
pub(crate) struct Row {
    pub(crate) contender: Contender,
    /// The median.
    pub(crate) rate: f64,
    range: [f64; 2],
    p50_ms: f64,
    p99_ms: f64,
    requests_per_cycle: f64,
    resident_bytes: Option<f64>,
}

impl Group {
    pub(crate) fn rate(&self, contender: Contender) -> Option<f64> {
        self.rows.iter().find(|row| row.contender == contender).map(|row| row.rate)
    }
}

impl Row {
    fn new(contender: Contender, samples: &[Sample]) -> Self {
        let rate = |fraction| quantile(samples.iter().map(|sample| sample.rate), fraction);
        let total = |count: fn(&Sample) -> u64| samples.iter().map(count).sum::<u64>() as f64;
        Self {
            contender,
            rate: rate(0.5),
            range: [rate(0.0), rate(1.0)],
            p50_ms: latency_ms(samples, 0.5),
            p99_ms: latency_ms(samples, 0.99),
            requests_per_cycle: total(|sample| sample.requests) / total(|sample| sample.cycles),
            resident_bytes: samples.iter().filter_map(|sample| sample.resident_bytes).reduce(f64::max),
        }
    }
}

pub(crate) async fn measure(rig: &mut Rig, options: &Options) -> Result<Vec<Group>> {
    let trials = |link, workload: Workload| -> Vec<_> {
        let entrants = options.contenders.iter().filter_map(|chosen| workload.entrant(*chosen));
        entrants.map(|contender| Trial { link, shape: workload.shape(), contender }).collect()
    };
    let groups = || options.links.iter().flat_map(|link| options.workloads.iter().map(|workload| (*link, *workload)));

    let mut schedule = Vec::new();
    for repeat in 0..options.repeats as usize {
        let round_start = schedule.len();
        for (link, workload) in groups() {
            // Nobody always runs first, or always after the same rival.
            let mut turns = trials(link, workload);
            let shift = repeat % turns.len().max(1);
            turns.rotate_left(shift);
            if repeat % 2 == 1 {
                turns.reverse();
            }
            for trial in turns {
                // The peers have no batching, so one run of theirs serves both workloads of that shape.
                if !schedule[round_start..].iter().any(|(_, planned)| *planned == trial) {
                    schedule.push((workload, trial));
                }
            }
        }
    }

    let mut samples = BTreeMap::<Trial, Vec<Sample>>::new();
    for (index, (workload, trial)) in schedule.iter().enumerate() {
        let sample = trial.run(rig, options.duration).await?;
        let what = [trial.link.title(), workload.title(), trial.contender.title()].join("; ");
        eprintln!("run {}/{}: {what}: {} a second", index + 1, schedule.len(), whole(sample.rate));
        samples.entry(*trial).or_default().push(sample);
    }
    let groups = groups().map(|(link, workload)| {
        let rows = trials(link, workload).iter().map(|trial| Row::new(trial.contender, &samples[trial])).collect();
        Group { link, workload, rows }
    });
    Ok(groups.collect())
}

pub(crate) fn report(groups: &[Group], options: &Options) {
    println!("## Throughput\n");
    println!(
        "A cycle is one call with an empty body. Rates are the median and range of {} interleaved runs of {:?}; \
         latencies are of whole calls. Requests include the clean-up after a run. Memory is the resident size of the \
         largest worker, which also served earlier runs. No lock's bodies overlapped or ran out of turn.\n",
        options.repeats, options.duration
    );
    println!(
        "Curator and `confirm_release` wait for the release, and the others do not. Batching relaxes the order. The \
         bare row is the limit: it has `TCP_NODELAY`, puts 32 callers into each multi, makes no directory and excludes \
         nobody.\n"
    );
    for on_link in groups.chunk_by(|one, next| one.link == next.link) {
        println!("### Figures, {}\n", on_link[0].link.title());
        print_figures(on_link);
        print_ratios(on_link);
    }
}

fn print_figures(groups: &[Group]) {
    let rows = groups.iter().flat_map(|group| {
        group.rows.iter().enumerate().map(|(index, row)| {
            vec![
                if index == 0 { group.workload.title() } else { "" }.to_owned(),
                row.contender.title().to_owned(),
                whole(row.rate),
                row.range.map(whole).join(" to "),
                format!("{:.2}", row.p50_ms),
                format!("{:.2}", row.p99_ms),
                format!("{:.2}", row.requests_per_cycle),
                row.resident_bytes.map_or("-".to_owned(), |bytes| whole(bytes / 1024.0 / 1024.0)),
            ]
        })
    });
    let header = ["Workload", "Contender", "Cycles/s", "Range", "p50 ms", "p99 ms", "Requests/cycle", "MiB"];
    table::print(&header, 2, &rows.collect::<Vec<_>>());
}

fn print_ratios(groups: &[Group]) {
    let peers = [Contender::Curator, Contender::Crate];
    let rows = groups.iter().filter(|group| peers.iter().any(|peer| group.rate(*peer).is_some())).filter_map(|group| {
        let ours = group.rate(group.workload.entrant(Contender::Zklock)?)?;
        let mut cells = vec![group.workload.title().to_owned()];
        for peer in peers {
            let (ratio, target) = (group.rate(peer).map(|rate| ours / rate), group.workload.target(peer, group.link));
            cells.push(ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.2}")));
            cells.push(ratio.map_or("-".to_owned(), |ratio| format!("{target}: {}", verdict(ratio >= target))));
        }
        let confirmed = group.rate(Contender::Confirm).zip(group.rate(Contender::Curator));
        cells.push(confirmed.map_or("-".to_owned(), |(ours, curator)| format!("{:.2}", ours / curator)));
        Some(cells)
    });
    let rows: Vec<_> = rows.collect();
    if !rows.is_empty() {
        println!("### Ratios, {}\n", groups[0].link.title());
        let header = ["Workload", "x Curator", "Target", "x lock()", "Target", "confirm_release x Curator"];
        table::print(&header, 1, &rows);
    }
}
