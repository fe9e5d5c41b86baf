//! Round trips, derived from how much longer a step takes on a slower link.

use anyhow::Result;

use crate::options::Options;
use crate::plan::{Contender, Keys, Link, Shape};
use crate::rig::Rig;
use crate::run::{Trial, latency_ms};
use crate::table;

const STEPS: [(&str, Shape); 3] = [
    ("A call on a free lock, known key", Shape { processes: 1, callers: 1, keys: Keys::One }),
    ("A call on a free lock, new key", Shape { processes: 1, callers: 1, keys: Keys::New }),
    ("A hand-over between processes", Shape { processes: 4, callers: 1, keys: Keys::One }),
];

pub(crate) async fn report(rig: &mut Rig, options: &Options) -> Result<()> {
    let mut rows = Vec::new();
    for (step, shape) in STEPS {
        eprintln!("round trips: {step}");
        let ours = round_trips(rig, shape, Contender::Zklock, options).await?;
        let curator = match options.times_curator() {
            true => format!("{:.1}", round_trips(rig, shape, Contender::Curator, options).await?),
            false => "-".to_owned(),
        };
        rows.push(vec![step.to_owned(), format!("{ours:.1}"), curator]);
    }
    println!("## Round trips\n");
    println!(
        "A step's time on the 20 ms link less its time on the 2 ms link, over 18 ms. A call's time is the median, and \
         a hand-over's the mean among 4 processes.\n"
    );
    table::print(&["Step", "zklock", "Curator"], 1, &rows);
    Ok(())
}

async fn round_trips(rig: &mut Rig, shape: Shape, contender: Contender, options: &Options) -> Result<f64> {
    let mut step_ms = async |link, duration| -> Result<f64> {
        let sample = Trial { link, shape, contender }.run(rig, duration).await?;
        Ok(if shape.processes > 1 { 1e3 / sample.rate } else { latency_ms(&[sample], 0.5) })
    };
    let near = step_ms(Link::Near, options.duration).await?;
    let far = step_ms(Link::Far, options.duration * 2).await?;
    Ok((far - near) / (Link::Far.added_round_trip() - Link::Near.added_round_trip()).as_millis() as f64)
}
