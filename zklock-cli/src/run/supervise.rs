//! Keeping the command's life within the lock's.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use futures_util::future::select_all;
use nix::sys::signal::Signal;
use tokio::time::{Instant, sleep};

use super::Ending;
use super::group::Group;
use super::signals::Signals;
use super::terminal::Terminal;
use super::wait::Grant;
use crate::arguments::{OnRevoke, RunOptions};
use crate::failure::{Code, Failure};
use crate::output::say;

const HEARTBEAT: Duration = Duration::from_millis(100);
/// From SIGTERM to SIGKILL, while the lock is still held.
const GRACE: Duration = Duration::from_secs(2);
/// What outlasts SIGKILL by this long is a zombie or stuck in the kernel, and runs no more code of its own.
const LAST_WAIT: Duration = Duration::from_secs(5);
/// Nothing signals the end of a process that is not our child.
const POLL: Duration = Duration::from_millis(5);

/// Why the group has to go.
#[derive(PartialEq)]
enum Cause {
    CommandEnded,
    Lost,
    Overrun(Duration),
    Unwatched,
}

struct Supervisor<'a> {
    grant: &'a Grant,
    options: &'a RunOptions,
    group: Group<'a>,
    forwarded_interrupt: bool,
}

/// Runs the command, and returns only when its whole group is gone.
pub(super) async fn supervise(
    grant: &Grant,
    options: &RunOptions,
    signals: &mut Signals,
    terminal: Option<&Terminal>,
) -> Result<Ending, Failure> {
    let failure = |code, what: &str| Failure::new(code, format!("lock {}: {what}", options.paths.join(", ")));
    if !grant.first().is_held() {
        return Err(failure(Code::Lost, "lost before the command could start"));
    }
    // With a working connection, two thirds of the lease are always left.
    let group = Group::start(command(options, grant), grant.lease / 2, terminal)?;
    let mut supervisor = Supervisor { grant, options, group, forwarded_interrupt: false };
    let cause = supervisor.watch(signals).await;
    supervisor.clear(&cause).await;

    let Supervisor { group, forwarded_interrupt, .. } = supervisor;
    let (status, had_terminal) = (group.status(), group.has_terminal());
    group.close(cause != Cause::CommandEnded);
    match (cause, status.map(ending)) {
        (Cause::Overrun(limit), _) if grant.first().is_held() => {
            let limit = humantime::format_duration(limit);
            Err(failure(Code::Overrun, &format!("the command was stopped after {limit}, as --hold-at-most asks")))
        }
        (Cause::CommandEnded, Some(ending)) if grant.first().is_held() => match ending {
            Ending::INTERRUPTED if had_terminal && !forwarded_interrupt => Ok(Ending::InterruptedAlone),
            ending => Ok(ending),
        },
        (Cause::Unwatched, _) if grant.first().is_held() => {
            Err(failure(Code::Lost, "given up, and the command stopped: zklock was frozen, or its watchdog killed"))
        }
        _ => Err(failure(Code::Lost, "lost, and the command stopped; check its effects before you run it again")),
    }
}

impl Supervisor<'_> {
    async fn watch(&mut self, signals: &mut Signals) -> Cause {
        let grant = self.grant;
        let limit = self.options.hold_at_most.unwrap_or(Duration::MAX);
        let mut overrun = std::pin::pin!(sleep(limit));
        let mut revoked = select_all(grant.locks.iter().map(|lock| Box::pin(lock.revoke_requested())));
        let mut was_revoked = false;
        loop {
            tokio::select! {
                biased;
                () = grant.first().lost() => return Cause::Lost,
                () = &mut overrun => return Cause::Overrun(limit),
                _ = &mut revoked, if !was_revoked => {
                    was_revoked = true;
                    self.answer_revocation();
                }
                signal = signals.next() => self.forward(signal),
                () = sleep(HEARTBEAT) => {}
            }
            self.group.beat();
            if let Some(news) = self.group.reap() {
                tell(news);
            }
            if self.group.is_unwatched() {
                return Cause::Unwatched;
            } else if self.group.status().is_some() {
                return Cause::CommandEnded;
            }
        }
    }

    fn forward(&mut self, signal: Signal) {
        self.forwarded_interrupt |= signal == Signal::SIGINT;
        match signal {
            Signal::SIGCHLD => {}
            Signal::SIGHUP | Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTERM => self.group.wake_with(signal),
            _ => self.group.signal(signal),
        }
    }

    fn answer_revocation(&self) {
        if self.options.on_revoke == OnRevoke::Term {
            self.group.wake_with(Signal::SIGTERM);
            tell("somebody asked for the lock back; sent the command SIGTERM");
        } else {
            tell("somebody asked for the lock back; the command goes on");
        }
    }

    /// Ends whatever is left of the group: SIGTERM, and then SIGKILL.
    async fn clear(&mut self, cause: &Cause) {
        if self.group.is_gone() {
            return;
        }
        self.group.wake_with(Signal::SIGTERM);
        if *cause == Cause::CommandEnded {
            tell("the command has ended; stopping the processes that it left behind");
        }
        let mut deadline = Instant::now() + GRACE;
        let mut was_held = true;
        while Instant::now() < deadline {
            if was_held && !self.grant.first().is_held() {
                was_held = false;
                // The rest of the margin is for a busy machine to deliver SIGKILL.
                deadline = deadline.min(Instant::now() + self.grant.stop_margin / 3);
            }
            if self.is_gone_after_pause().await {
                return;
            }
        }
        self.group.signal(Signal::SIGKILL);
        let (killed, mut has_told) = (Instant::now(), false);
        while !self.is_gone_after_pause().await {
            if killed.elapsed() > LAST_WAIT {
                if !self.group.is_out_of_reach() {
                    return;
                } else if !std::mem::replace(&mut has_told, true) {
                    tell("not permitted to kill the command; waiting for it to end");
                }
            }
        }
    }

    async fn is_gone_after_pause(&mut self) -> bool {
        sleep(POLL).await;
        self.group.beat();
        self.group.reap();
        self.group.is_gone()
    }
}

fn command(options: &RunOptions, grant: &Grant) -> Command {
    let mut words = options.command.iter();
    let mut command = Command::new(words.next().cloned().unwrap_or_default());
    let tokens: Vec<_> = grant.locks.iter().map(|lock| lock.token().to_string()).collect();
    command.args(words).env("ZKLOCK_TOKEN", grant.first().token().to_string()).env("ZKLOCK_TOKENS", tokens.join(" "));
    match grant.first().run_number() {
        Some(number) => command.env("ZKLOCK_RUN_NUMBER", number.to_string()),
        None => command.env_remove("ZKLOCK_RUN_NUMBER"),
    };
    command
}

fn ending(status: ExitStatus) -> Ending {
    match status.signal() {
        Some(signal) => Ending::Signalled(signal as u8),
        None => Ending::Exited(status.code().unwrap_or_default() as u8),
    }
}

/// Says it on another thread: a full pipe or a paused terminal must not keep us from stopping the command.
fn tell(message: &'static str) {
    tokio::task::spawn_blocking(|| say(message));
}
