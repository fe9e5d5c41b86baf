//! The subcommands of `zklock`. Each time includes the start of the process, and its connection.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use zklock_tests::Worker;

use super::recipes::job;
use super::{Input, timed};
use crate::plan::directory;

/// The command lies beside this executable.
pub(crate) fn path() -> Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name("zklock");
    ensure!(path.exists(), "{} is missing; build the package zklock-cli in the same profile", path.display());
    Ok(path)
}

/// No variable or `zklock.toml` of the user's can reach it, so it knows only the benchmark's server.
fn zklock(input: &Input, arguments: &str) -> Result<Command> {
    let mut command = Command::new(path()?);
    command.args(arguments.split(' ')).current_dir("/");
    command.env_clear().env("PATH", "/usr/bin:/bin").env("ZKLOCK_CONNECT", &input.address);
    Ok(command)
}

fn time(input: &Input, arguments: &str) -> Result<Duration> {
    let (mut command, start) = (zklock(input, arguments)?, Instant::now());
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(start.elapsed())
}

/// Runs a command for each of the input's paths.
fn time_each(input: &Input, arguments: impl Fn(&str) -> String) -> Result<Duration> {
    input.paths().iter().map(|path| time(input, &arguments(path))).sum()
}

pub(super) async fn run(input: &Input) -> Result<Duration> {
    time(input, &format!("run {} -- true", input.paths().join(" ")))
}

pub(super) async fn run_once_per(input: &Input) -> Result<Duration> {
    time_each(input, |path| format!("run {path} --once-per 1d -- true"))
}

pub(super) async fn run_on_schedule(input: &Input) -> Result<Duration> {
    time_each(input, |path| format!("run {path} --schedule @daily --zone Europe/Berlin -- true"))
}

pub(super) async fn status(input: &Input) -> Result<Duration> {
    let _guards = input.hold(|key| input.lock(key)).await?;
    time(input, &format!("status {}", directory(input.run)))
}

pub(super) async fn watch(input: &Input) -> Result<Duration> {
    let _guards = input.hold(|key| input.lock(key)).await?;
    let mut command = zklock(input, &format!("status {} --json --watch", directory(input.run)))?;
    timed(async {
        let mut process = Worker::spawn(&mut command);
        process.line().await;
        anyhow::Ok(process)
    })
    .await
}

pub(super) async fn revoke(input: &Input) -> Result<Duration> {
    let _readers = input.hold(|_| input.lock(0).read()).await?;
    time(input, &format!("revoke {}", input.path(0)))
}

pub(super) async fn break_lock(input: &Input) -> Result<Duration> {
    let readers = input.hold(|_| input.lock(0).read()).await?;
    time(input, &format!("break {} --token {}", input.path(0), readers[0].token()))
}

pub(super) async fn set_mark(input: &Input) -> Result<Duration> {
    time_each(input, |path| format!("mark {path} --set 7"))
}

pub(super) async fn remove_marks(input: &Input) -> Result<Duration> {
    input.calls(|key| job(input.run, key)).await?;
    time(input, &format!("mark {} --remove --below", directory(input.run)))
}

pub(super) async fn check(input: &Input) -> Result<Duration> {
    time_each(input, |_| "check".to_owned())
}

pub(super) async fn completions(input: &Input) -> Result<Duration> {
    time_each(input, |_| "completions bash".to_owned())
}
