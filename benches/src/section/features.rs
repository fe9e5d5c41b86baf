//! How long each feature takes through each interface, on a small input and on a large one.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use zklock_tests::Worker;

use crate::features::FEATURES;
use crate::options::Options;
use crate::plan::{Contender, Link};
use crate::rig::Rig;
use crate::run::connect;
use crate::table::{self, whole};

/// For one input, with its preparation.
const BOUND: Duration = Duration::from_secs(60);

pub(crate) async fn report(rig: &mut Rig, options: &Options) -> Result<()> {
    let (mut rows, mut failures) = (Vec::new(), 0);
    for (index, feature) in FEATURES.iter().enumerate().filter(|(_, feature)| feature.title.contains(&options.feature))
    {
        eprintln!("features: {}", feature.title);
        let sizes = &feature.sizes[..if options.small_only { 1 } else { 2 }];
        let mut cells = vec![feature.title.to_owned()];
        match measure(rig, index, sizes).await {
            Ok(figures) => cells.extend(figures),
            Err(error) => {
                eprintln!("{error:#}");
                cells.push("FAILED".to_owned());
                failures += 1;
            }
        }
        cells.resize(6, "-".to_owned());
        rows.push(cells);
    }
    println!("## Features\n");
    println!(
        "Each row has a new process, on the {} unless it says otherwise. After one run to warm up, it runs once on a \
         small input, and once on one that is ten times the usual size or more. Calls are made at the same time \
         unless the row says otherwise. The growth is the time for one item of the large input over that for one of \
         the small, so a figure well above 1 shows a cost that grows faster than its input.\n",
        Link::Near.title()
    );
    table::print(&["Feature, and what its size counts", "Small", "ms", "Large", "ms", "Growth"], 1, &rows);
    ensure!(failures == 0, "{failures} features failed");
    Ok(())
}

/// Gives the cells of a row that follow its title.
async fn measure(rig: &mut Rig, index: usize, sizes: &[usize]) -> Result<Vec<String>> {
    let (address, mut worker) = (rig.open(Link::Near), rig.crew.new_worker()?);
    connect(std::slice::from_mut(&mut worker), &address, Contender::Zklock).await;
    let mut time = async |size: usize| {
        let run = rig.new_directory().await;
        ask(&mut worker, &format!("feature {index} {run} {size} {address}"))
            .await?
            .trim()
            .parse::<f64>()
            .map_err(anyhow::Error::from)
    };
    time(sizes[0]).await?;
    let (mut cells, mut per_item) = (Vec::new(), Vec::new());
    for &size in sizes {
        let microseconds = time(size).await?;
        cells.extend([whole(size as f64), format!("{:.1}", microseconds / 1e3)]);
        per_item.push(microseconds / size as f64);
    }
    if let [small, large] = per_item[..] {
        cells.push(format!("{:.2}", large / small));
    }
    // A worker that ends by itself releases its locks and removes its directories.
    worker.close_stdin();
    worker.wait_for_success().await;
    Ok(cells)
}

/// A worker that fails or hangs gives an error here, not a panic, so that the other rows still run.
async fn ask(worker: &mut Worker, command: &str) -> Result<String> {
    worker.send(command);
    let start = Instant::now();
    while worker.is_running() && start.elapsed() < BOUND {
        if let Some(line) = worker.try_line() {
            return Ok(line);
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    bail!("`{command}` gave no result after {:.0?}\n{}", start.elapsed(), worker.stderr())
}
