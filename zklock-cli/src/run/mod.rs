//! `zklock run`: wait for the lock, run the command, and keep the lock until all its processes have ended.
//!
//! ```text
//! zklock                holds the lock, takes signals, and stops the job (supervise.rs)
//!  ├─ zklock witness    listens for Ctrl-C while a job that is to be marked has the terminal (witness.rs)
//!  └─ zklock watchdog   starts the command, adopts orphans, and kills the job if zklock cannot (watchdog.rs)
//!      └─ the command   with its descendants, it is the job (processes.rs)
//! ```

mod acquire;
mod job;
mod messages;
mod nesting;
mod once;
mod os;
mod processes;
mod signals;
mod supervise;
mod terminal;
mod watchdog;
mod witness;

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use nix::sys::signal::Signal;

pub(crate) use self::signals::exit_on_signals_if_init;
use self::signals::{RELOADING, STOPPING, Signals};
use self::terminal::Terminal;
pub(crate) use self::watchdog::watchdog;
pub(crate) use self::witness::witness;
use crate::arguments::RunOptions;
use crate::connection::Connection;
use crate::failure::{Code, Failure};
use crate::output::say;

/// How often SIGKILL is repeated until a job has ended.
const KILL_INTERVAL: Duration = Duration::from_millis(10);
/// A process that outlasts SIGKILL by this long is stuck in the kernel, and runs no more code of its own.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// How the command, or the wait for its lock, ended.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Exited(u8),
    Signalled(u8),
    /// By Ctrl-C at a terminal that the command had to itself, so that no other process has heard of it.
    InterruptedAlone,
}

impl Ending {
    const INTERRUPTED: Self = Self::Signalled(Signal::SIGINT as u8);
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        match status.signal() {
            Some(signal) => Self::Signalled(signal as u8),
            None => Self::Exited(status.code().unwrap_or_default() as u8),
        }
    }
}

pub(crate) fn run(connection: &Connection, options: &RunOptions) -> Result<ExitCode, Failure> {
    if options.runs_once() && options.paths.len() > 1 {
        return Err(Failure::new(
            Code::Usage,
            "a mark belongs to one path; give only one with --once, --once-per or --schedule",
        ));
    }
    processes::check_process_table()?;
    let mut signals = Signals::take_over().map_err(Failure::system("handle signals"))?;
    let terminal = Terminal::open();
    let ending = crate::with_client(connection, async |client| {
        let grant = tokio::select! {
            biased;
            signal = signals.next_fatal() => return Ok(Ending::Signalled(signal as u8)),
            grant = acquire::acquire(client, options) => grant?,
        };
        let Some(grant) = grant else { return Ok(Ending::Exited(0)) };
        // When a whole fleet shuts down, a waiter's signal and its grant arrive together.
        if let Some(signal) = signals.pending_among(&[&STOPPING[..], &RELOADING].concat()).await {
            return Ok(Ending::Signalled(signal as u8));
        }
        let ending = supervise::supervise(&grant, options, &mut signals, terminal.as_ref()).await?;
        if ending == Ending::Exited(0) {
            grant.complete().await?;
        }
        Ok(ending)
    })?;

    // A shell leaves its loop or script on Ctrl-C only if it got the signal too, and its child died of it.
    if ending == Ending::InterruptedAlone {
        signals::interrupt_own_group();
    }
    let is_interrupt = matches!(ending, Ending::INTERRUPTED | Ending::InterruptedAlone);
    if is_interrupt && terminal.is_some_and(|terminal| terminal.is_ours()) {
        signals::die_of_interrupt();
    }
    Ok(ExitCode::from(match ending {
        Ending::Exited(code) => code,
        Ending::Signalled(signal) => 128 + signal,
        Ending::InterruptedAlone => 128 + Signal::SIGINT as u8,
    }))
}

/// Writes to stderr on another thread, so that a full pipe or a paused terminal cannot keep zklock from stopping the job.
fn say_without_blocking(message: impl AsRef<str> + Send + 'static) {
    tokio::task::spawn_blocking(move || say(message.as_ref()));
}
