//! Round trips, derived from how much longer a step takes on a slower link.

use anyhow::Result;

use crate::options::Options;
use crate::plan::{Contender, Link, Workload};
use crate::rig::Rig;
use crate::run::{Trial, latency_ms};
use crate::table::{self, verdict};

const STEPS: [(&str, Workload); 3] = [
    ("A call on a free lock, known key", Workload::OneKey),
    ("A call on a free lock, new key", Workload::NewKey),
    ("A hand-over between processes", Workload::FourProcesses),
];

pub(crate) async fn report(rig: &mut Rig, options: &Options) -> Result<()> {
    let mut rows = Vec::new();
    for (step, workload) in STEPS {
        eprintln!("round trips: {step}");
        let ours = round_trips(rig, workload, Contender::Zklock, options).await?;
        let curator = match options.times_curator() {
            true => format!("{:.1}", round_trips(rig, workload, Contender::Curator, options).await?),
            false => "-".to_owned(),
        };
        rows.push(vec![step.to_owned(), format!("{ours:.1}"), format!("1: {}", verdict(ours < 1.25)), curator]);
    }
    println!("## Round trips\n");
    println!(
        "A step's time on the 20 ms link less its time on the 2 ms link, over 18 ms. A call's time is the median, and \
         a hand-over's the mean among 4 processes. The target allows a quarter of a round trip for noise.\n"
    );
    table::print(&["Step", "zklock", "Target", "Curator"], 1, &rows);
    Ok(())
}

async fn round_trips(rig: &mut Rig, workload: Workload, contender: Contender, options: &Options) -> Result<f64> {
    let shape = workload.shape();
    let mut step_ms = async |link, duration| -> Result<f64> {
        let sample = Trial { link, shape, contender }.run(rig, duration).await?;
        Ok(if shape.processes > 1 { 1e3 / sample.rate } else { latency_ms(&[sample], 0.5) })
    };
    let near = step_ms(Link::Near, options.duration).await?;
    let far = step_ms(Link::Far, options.duration * 2).await?;
    Ok((far - near) / (Link::Far.added_round_trip() - Link::Near.added_round_trip()).as_millis() as f64)
}
