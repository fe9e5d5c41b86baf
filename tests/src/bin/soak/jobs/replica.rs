//! A process that repeats some jobs and calls others on a timer of its own, and reports when it can take a lock at all.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::sleep;
use zklock_runtime::{Client, ErrorKind, Mark, current};
use zklock_tests::ClientBuilder;

use super::check::{Event, Step};
use crate::record::{Record, report_panics_and_abort};

pub(super) struct Job {
    pub(super) path: &'static str,
    pub(super) period: Duration,
    pub(super) mark: Mark,
    /// The schedule by which `repeat` runs it, which fires once in each period. Without one, the replica's own timer calls it.
    pub(super) schedule: Option<&'static str>,
}

/// Only a period of 12 s outlasts a crashed holder's session, so only those jobs can be held to missing none.
pub(super) static JOBS: [Job; 5] = [
    Job { path: "/jobs/fast", period: Duration::from_millis(500), mark: Mark::After, schedule: None },
    Job { path: "/jobs/before", period: Duration::from_millis(500), mark: Mark::Before, schedule: None },
    Job { path: "/jobs/slow", period: Duration::from_secs(12), mark: Mark::After, schedule: None },
    Job { path: "/repeated/fast", period: Duration::from_secs(2), mark: Mark::After, schedule: Some("*/2 * * * * *") },
    Job {
        path: "/repeated/slow",
        period: Duration::from_secs(12),
        mark: Mark::After,
        schedule: Some("*/12 * * * * *"),
    },
];

/// Works until stdin ends or SIGTERM comes. The end of the runtime then cuts the running bodies short.
pub(crate) async fn work(connect: &str, session_timeout: Duration, seed: u64) -> bool {
    report_panics_and_abort();
    let (client, mut rng) =
        (ClientBuilder::new(connect).duration("session_timeout", session_timeout).build(), Rng::with_seed(seed));
    let mut termination = signal(SignalKind::terminate()).expect("a handler for SIGTERM");
    for job in &JOBS {
        match job.schedule {
            Some(schedule) => tokio::spawn(repeat(client.clone(), job, schedule, rng.fork())),
            None => tokio::spawn(keep_calling(client.clone(), job, rng.fork())),
        };
    }
    tokio::spawn(keep_probing(client));
    // The runtime's end would wait for a blocking task, but not for a thread.
    let (stdin_is_open, stdin_ends) = oneshot::channel::<()>();
    std::thread::spawn(move || drop((std::io::stdin().lines().next(), stdin_is_open)));
    tokio::select! {
        _ = stdin_ends => {}
        _ = termination.recv() => {}
    }
    true
}

/// A run's number and its token.
type Run = (i64, i64);

fn report(job: &Job, step: Step, (number, token): Run) {
    Record::Job(Event::Run { step, path: job.path.into(), number, token }).report();
}

/// One run in ten fails.
async fn body(job: &Job, mut rng: Rng) -> Result<Run, &'static str> {
    let lock = current().expect("a locked body");
    let run = (lock.run_number().expect("a run's number"), i64::from(lock.token()));
    report(job, Step::Started, run);
    sleep(Duration::from_millis(rng.u64(..250))).await;
    if rng.u8(..10) == 0 {
        return Err("the job has failed");
    }
    report(job, Step::Finished, run);
    Ok(run)
}

async fn repeat(client: Client, job: &'static Job, schedule: &str, mut rng: Rng) {
    let end = client.lock(job.path).schedule(schedule).zone("UTC").repeat(|| body(job, rng.fork())).await;
    Record::Broke(format!("`repeat` ended with {end:?}")).report();
}

async fn keep_calling(client: Client, job: &'static Job, mut rng: Rng) {
    let once = client.lock(job.path).timeout(Duration::ZERO).once_per(job.period).mark(job.mark);
    loop {
        match once.run(body(job, rng.fork())).await {
            Ok(Ok(run)) => report(job, Step::Succeeded, run),
            Ok(Err(_)) => {}
            Err(error) => match error.kind() {
                ErrorKind::AlreadyDone | ErrorKind::Timeout | ErrorKind::Unavailable | ErrorKind::Lost => {}
                kind => Record::Broke(format!("a job failed with {kind:?}: {error}")).report(),
            },
        }
        sleep(Duration::from_millis(rng.u64(50..300))).await;
    }
}

/// A lock of its own shows that this replica runs and reaches a quorum.
async fn keep_probing(client: Client) {
    let lock = client.lock(format!("/probes/{}", std::process::id()));
    loop {
        if lock.run(async {}).await.is_ok() {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("a clock after 1970");
            Record::Job(Event::Available { at: now.as_millis() as i64 }).report();
        }
        sleep(Duration::from_millis(200)).await;
    }
}
