//! Times zklock's features, and compares it with the locks of Apache Curator, PostgreSQL and Redis.
//!
//! This process runs the servers and the proxies, and times the runs. Contenders run in worker processes: this same
//! executable, or a JVM.

mod board;
mod crew;
mod features;
mod options;
mod os;
mod peers;
mod plan;
mod rig;
mod run;
mod section;
mod table;
mod worker;

use std::time::Instant;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::options::{Options, Section};
use self::rig::Rig;

fn main() -> Result<()> {
    match std::env::var_os(board::BOARD_VARIABLE) {
        Some(board) => worker::serve(board.as_ref()),
        None => tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(measure(Options::read())),
    }
}

async fn measure(options: Options) -> Result<()> {
    if options.sections.contains(&Section::Features) {
        // Better to fail now than after the other sections.
        features::command_path()?;
    }
    // The largest group of workers has over a thousand connections. If the system refuses, only that row fails.
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let start = Instant::now();
    eprintln!("starting the servers");
    let mut rig = Rig::start(&options).await?;
    section::setting::report(&mut rig, &options).await?;
    section::warm_up::run(&mut rig, &options).await?;
    for section in &options.sections {
        match section {
            Section::Throughput => section::throughput::report(&mut rig, &options).await?,
            Section::RoundTrips => section::round_trips::report(&mut rig, &options).await?,
            Section::Ordinary => section::ordinary::report(&mut rig, &options).await?,
            Section::LockDelay => section::lock_delay::report(&mut rig, &options).await?,
            Section::Features => section::features::report(&mut rig, &options).await?,
        }
        eprintln!("{section:?} ended after {:.0?}", start.elapsed());
    }
    Ok(())
}
