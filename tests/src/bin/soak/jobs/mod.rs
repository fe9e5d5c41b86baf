//! Three replicas with skewed clocks run jobs once in each period, under the soak's faults.

mod check;
pub(crate) mod replica;

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use zklock_tests::{Ensemble, Server};

pub(crate) use self::check::Event;
use self::replica::JOBS;
use crate::clock::now;
use crate::faults::{Member, Role, Stage, trouble_servers};
use crate::run::TICK;
use crate::worker::SHORT_SESSION;

/// How far each replica's clock is ahead, in milliseconds.
const SKEWS: [i64; 3] = [-450, 0, 300];

/// Tells whether every promise was kept.
pub(crate) async fn run(duration: Duration, seed: u64) -> bool {
    eprintln!("seed {seed}: starting three servers and three replicas");
    let ensemble = Ensemble::start_with(Server::builder().tick(TICK)).await;
    let (stage, mut rng) =
        (Stage { ensemble, history: RefCell::default(), end: now() + duration }, Rng::with_seed(seed));
    stage.history.borrow_mut().start = now();
    let mut members =
        SKEWS.map(|skew| Member::start(&stage.ensemble, Role::Replica { skew }, SHORT_SESSION, rng.u64(..)));

    let on_members = join_all(members.iter_mut().map(|member| member.trouble(&stage, rng.fork())));
    tokio::join!(on_members, trouble_servers(&stage, rng.fork()), delete_nodes(&stage, rng.fork()));
    for member in &mut members {
        member.kill(&stage).await;
    }

    let history = stage.history.into_inner();
    let mut violations = history.breakages.clone();
    println!("seed {seed}, {} of faults", humantime::format_duration(duration));
    println!("faults: {}", history.faults.len());
    for job in &JOBS {
        let verdict = check::check(job, &history.job_events);
        println!("{}: {verdict}", job.path);
        violations.extend(verdict.violations);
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
