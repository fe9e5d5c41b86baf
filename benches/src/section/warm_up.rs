//! Unmeasured load, so that the server's and Curator's JIT compilers have done their work.

use anyhow::Result;

use crate::options::Options;
use crate::plan::Contender::{Bare, Curator, Zklock};
use crate::plan::{Keys, Link, Shape};
use crate::rig::Rig;
use crate::run::Trial;
use crate::table::whole;

pub(crate) async fn run(rig: &mut Rig, options: &Options) -> Result<()> {
    let (server, curator) = (options.warm_server, options.warm_curator);
    let mut steps = vec![
        (Bare, 1, 64, Keys::Own, server / 4),
        (Zklock, 1, 64, Keys::New, server / 4),
        (Zklock, 1, 64, Keys::Own, server / 4),
        (Zklock, 4, 4, Keys::One, server / 4),
    ];
    if options.times_curator() {
        // All four JVMs on free and on contended locks, and then the one that the other workloads use.
        steps.push((Curator, 4, 16, Keys::New, curator / 2));
        steps.push((Curator, 4, 2, Keys::One, curator / 3));
        steps.push((Curator, 1, 64, Keys::New, curator / 12));
        steps.push((Curator, 1, 8, Keys::One, curator / 12));
    }
    steps.retain(|(.., duration)| !duration.is_zero());
    let (mut requests, mut curator_cycles) = (0, 0);
    for (index, &(contender, processes, callers, keys, duration)) in steps.iter().enumerate() {
        eprintln!("warm-up {}/{}: {} for {duration:.1?}", index + 1, steps.len(), contender.title());
        let trial = Trial { link: Link::Direct, shape: Shape { processes, callers, keys }, contender };
        let sample = trial.run(rig, duration).await?;
        requests += sample.requests;
        curator_cycles += if contender == Curator { sample.cycles } else { 0 };
    }
    let [requests, curator_cycles] = [requests, curator_cycles].map(|count| whole(count as f64));
    println!("Warm-up: {requests} requests to the server, and {curator_cycles} cycles in Curator's JVMs.\n");
    Ok(())
}
