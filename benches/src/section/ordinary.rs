//! The ordinary load: several processes that each make few calls. It counts what a call costs the server.

use std::time::Duration;

use anyhow::Result;

use crate::crew::{numbers, sweep};
use crate::options::Options;
use crate::plan::{BODY_TIME, Contender, Link};
use crate::rig::Rig;
use crate::run::{connect, quantile};
use crate::table;

const PROCESSES: usize = 4;
/// From the start of one call of a process to the start of its next, unless the first takes longer.
const INTERVAL: Duration = Duration::from_millis(25);
const RECURRING_KEYS: usize = 41;

#[derive(Clone, Copy)]
enum KeyChoice {
    Recurring,
    New,
    Same,
}

const LOADS: [(&str, KeyChoice); 3] = [
    ("41 recurring keys", KeyChoice::Recurring),
    ("A new key for each call", KeyChoice::New),
    ("Hand-overs on one key", KeyChoice::Same),
];

pub(crate) async fn report(rig: &mut Rig, options: &Options) -> Result<()> {
    let mut rows = Vec::new();
    for (title, keys) in LOADS {
        for contender in options.zklock_and_curator() {
            eprintln!("the ordinary load: {title}: {}", contender.title());
            let figures = measure(rig, keys, options.calls, contender).await?.map(|figure| format!("{figure:.2}"));
            rows.push([title.to_owned(), contender.title().to_owned()].into_iter().chain(figures).collect());
        }
    }
    println!("## The ordinary load\n");
    println!(
        "{PROCESSES} processes on the {}. Each starts a call every {INTERVAL:?}, or when its last has ended, with a body \
         of {BODY_TIME:?}. The server counts requests by session, and writes by its zxid. Both include the making and \
         removing of directories. Curator leaves the removing to the server's reaper, which is off.\n",
        Link::Near.title(),
    );
    table::print(&["Load", "Contender", "Requests/call", "Writes/call", "Wait p50 ms", "p99 ms"], 2, &rows);
    Ok(())
}

/// Gives the figures of one row.
async fn measure(rig: &mut Rig, keys: KeyChoice, calls: u32, contender: Contender) -> Result<[f64; 4]> {
    let (address, run) = (rig.open(Link::Near), rig.new_directory().await);
    connect(rig.crew.pool(contender, &address, PROCESSES)?, &address, contender).await;

    let (received, zxid) = (rig.received().await, rig.server.zxid().await);
    let workers = rig.crew.pool(contender, &address, PROCESSES)?;
    for (process, worker) in workers.iter_mut().enumerate() {
        worker.send(&format!("schedule {run} {} {}", BODY_TIME.as_millis(), schedule(process, keys, calls)));
    }
    let mut waits = Vec::new();
    for worker in workers.iter_mut() {
        waits.extend(numbers(&worker.line().await)?.into_iter().map(|microseconds| microseconds as f64 / 1e3));
    }
    if contender == Contender::Zklock {
        sweep(workers).await?;
    }
    rig.crew.board.check_exclusion()?;
    rig.wait_until_clean(contender).await;
    let requests = rig.requests_since(&received, PROCESSES).await as f64 / waits.len() as f64;
    let writes = (rig.server.zxid().await - zxid) as f64 / waits.len() as f64;
    rig.clear(run).await?;
    Ok([requests, writes, quantile(waits.iter().copied(), 0.5), quantile(waits, 0.99)])
}

/// When each call of a process is due, and its key. Every contender gets the same calls at the same times.
fn schedule(process: usize, keys: KeyChoice, calls: u32) -> String {
    let mut random = fastrand::Rng::with_seed(process as u64);
    let call = |number: u32| {
        let due = INTERVAL * number + INTERVAL * process as u32 / PROCESSES as u32;
        let key = match keys {
            KeyChoice::Recurring => random.usize(..RECURRING_KEYS),
            KeyChoice::New => number as usize * PROCESSES + process,
            KeyChoice::Same => 0,
        };
        format!("{} {key}", due.as_micros())
    };
    (0..calls).map(call).collect::<Vec<_>>().join(" ")
}
