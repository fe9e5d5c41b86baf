//! Short-lived processes that run jobs and are stopped by a signal, as in a deploy.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::sleep;
use zklock_runtime::Mark;
use zklock_tests::Worker;

use super::check::{Event, Step};
use super::replica::Job;
use crate::faults::Stage;
use crate::record::Record;
use crate::worker::SHORT_SESSION;

pub(super) const FAULT: &str = "stopped by a signal";

/// The job that the `zklock` command runs.
pub(super) static SCRIPT_JOB: Job =
    Job { path: "/jobs/script", period: Duration::from_secs(1), mark: Mark::After, schedule: None };

/// The script tidies up when it is stopped, and then exits with 0 although its work is not done.
const SCRIPT: &str = r#"
    trap 'exit 0' TERM INT
    echo "job Started $0 $ZKLOCK_RUN_NUMBER $ZKLOCK_TOKEN"
    for step in 1 2 3 4 5 6; do sleep 0.05; done
    echo "job Finished $0 $ZKLOCK_RUN_NUMBER $ZKLOCK_TOKEN"
"#;

/// Starts one replica after another, and sends each SIGTERM while it is likely to be in a body.
pub(super) async fn stop_replicas(stage: &Stage, mut rng: Rng) {
    while stage.rest(&mut rng, Duration::from_secs(4)).await {
        let mut command = Command::new(std::env::current_exe().expect("the path of this program"));
        command.args(["replica", &stage.ensemble.address(), &format!("{SHORT_SESSION:?}"), &rng.u64(..).to_string()]);
        let mut replica = Worker::spawn(&mut command);
        let mut lines = Vec::new();
        while let Some(line) = replica.line_within(Duration::from_secs(2)).await {
            let has_started_a_body = line.starts_with("job Started");
            lines.push(line);
            if has_started_a_body || lines.len() > 20 {
                break;
            }
        }
        sleep(Duration::from_millis(rng.u64(..100))).await;
        stop(stage, &mut replica, Signal::TERM);
        lines.extend(replica.remaining_lines().await);
        record(stage, &replica, &lines);
    }
}

/// Runs the script through `zklock` again and again, and sends a signal to about half of those processes.
pub(super) async fn stop_commands(stage: &Stage, zklock: &Path, mut rng: Rng) {
    let Job { path, period, .. } = SCRIPT_JOB;
    while stage.rest(&mut rng, period).await {
        let mut command = Command::new(zklock);
        command.env("ZKLOCK_CONNECT", stage.ensemble.address()).env_remove("ZKLOCK_CONFIG");
        command.args([
            "run",
            path,
            "--once-per",
            &format!("{period:?}"),
            "--timeout",
            "2s",
            "--",
            "sh",
            "-c",
            SCRIPT,
            path,
        ]);
        let mut process = Worker::spawn(&mut command);
        let is_stopped = rng.bool();
        if is_stopped {
            sleep(Duration::from_millis(rng.u64(..500))).await;
            stop(stage, &mut process, if rng.bool() { Signal::TERM } else { Signal::INT });
        }
        let (status, mut lines) = (process.wait().await, process.remaining_lines().await);
        // The exit status of a stopped process is the script's, so it says nothing about the mark.
        if status.success()
            && !is_stopped
            && let Some(Record::Job(Event::Run { path, number, token, .. })) =
                lines.last().and_then(|it| Record::parse(it))
        {
            lines.push(Record::Job(Event::Run { step: Step::Succeeded, path, number, token }).to_string());
        }
        record(stage, &process, &lines);
    }
}

fn stop(stage: &Stage, process: &mut Worker, signal: Signal) {
    if process.is_running() {
        // It is not reaped before the next call of `Worker`, so its id is still its own.
        let id = rustix::process::Pid::from_raw(process.id() as i32).expect("a process id");
        rustix::process::kill_process(id, signal).expect("cannot signal a child process");
        stage.note(FAULT, format!("process {} with {signal:?}", process.id()));
    }
}

fn record(stage: &Stage, process: &Worker, lines: &[String]) {
    for line in lines {
        let record = Record::parse(line).unwrap_or_else(|| Record::Broke(format!("it printed {line:?}")));
        stage.history.borrow_mut().add(process.id(), record);
    }
}
