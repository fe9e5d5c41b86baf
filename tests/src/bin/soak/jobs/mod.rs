//! Three replicas with skewed clocks run jobs once in each period, by `repeat` and by timers of their own, under the
//! soak's faults. Further processes run the same jobs, and are stopped by signals.

mod check;
pub(crate) mod replica;
mod stops;

use std::cell::RefCell;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use zklock_tests::{Ensemble, Server};

pub(crate) use self::check::Event;
use self::check::Step;
use self::replica::{JOBS, Job};
use crate::clock::now;
use crate::faults::{Member, Role, Stage, trouble_servers};
use crate::record::Record;
use crate::run::TICK;
use crate::worker::SHORT_SESSION;

/// How far each replica's clock is ahead, in milliseconds.
const SKEWS: [i64; 3] = [-450, 0, 300];

/// Tells whether every promise was kept. With the path of a `zklock` `command`, that runs a job too.
pub(crate) async fn run(duration: Duration, seed: u64, command: Option<&Path>) -> bool {
    eprintln!("seed {seed}: starting three servers and three replicas");
    let ensemble = Ensemble::start_with(Server::builder().tick(TICK)).await;
    let (stage, mut rng) =
        (Stage { ensemble, history: RefCell::default(), end: now() + duration }, Rng::with_seed(seed));
    stage.history.borrow_mut().start = now();
    let mut members =
        SKEWS.map(|skew| Member::start(&stage.ensemble, Role::Replica { skew }, SHORT_SESSION, rng.u64(..)));

    let on_members = join_all(members.iter_mut().map(|member| member.trouble(&stage, rng.fork())));
    let jobs: Vec<&Job> = JOBS.iter().chain(command.map(|_| &stops::SCRIPT_JOB)).collect();
    // Two loops of the command compete with each other.
    let commands = command.into_iter().cycle().take(2);
    let on_commands = join_all(commands.map(|command| stops::stop_commands(&stage, command, rng.fork())));
    tokio::join!(
        on_members,
        on_commands,
        stops::stop_replicas(&stage, rng.fork()),
        trouble_servers(&stage, rng.fork()),
        delete_nodes(&stage, rng.fork()),
        record_marks(&stage, &jobs),
    );
    for member in &mut members {
        member.kill(&stage).await;
    }

    let history = stage.history.into_inner();
    let mut violations = history.breakages.clone();
    println!("seed {seed}, {} of faults", humantime::format_duration(duration));
    println!("faults: {}", history.faults.len());
    println!("stops by signal: {}", history.faults.iter().filter(|(_, fault, _)| *fault == stops::FAULT).count());
    for job in jobs {
        let report = check::check(job, &history.job_events);
        println!("{}: {report}", job.path);
        violations.extend(report.violations);
    }
    println!("violations: {}", violations.len());
    for violation in &violations {
        println!("  {violation}");
    }
    if !violations.is_empty() {
        for (at, fault, target) in &history.faults {
            eprintln!("  {}: {fault}: {target}", history.show(*at));
        }
    }
    violations.is_empty()
}

async fn delete_nodes(stage: &Stage, mut rng: Rng) {
    let observer = stage.ensemble.observer().await;
    while stage.rest(&mut rng, Duration::from_secs(2)).await {
        let dir = JOBS[rng.usize(..JOBS.len())].path;
        if let Some(name) = observer.children(dir).await.first()
            && observer.delete(&format!("{dir}/{name}")).await
        {
            stage.note("node deleted", dir);
        }
    }
}

/// Reads the jobs' marks again and again, and records the run that has written each.
async fn record_marks(stage: &Stage, jobs: &[&Job]) {
    let observer = stage.ensemble.observer().await;
    while now() < stage.end {
        for job in jobs {
            let node = format!("/zklock.marks/{}", job.path[1..].replace('/', "%2F"));
            let Some(data) = observer.data(&node).await else { continue };
            let text = String::from_utf8_lossy(&data);
            let [number, token] = ["number: ", "token: "]
                .map(|label| text.lines().find_map(|line| line.strip_prefix(label)?.parse().ok()).expect("a mark"));
            let event = Event::Run { step: Step::Marked, path: job.path.into(), number, token };
            stage.history.borrow_mut().add(std::process::id(), Record::Job(event));
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
