//! `zklock run`: wait for the lock, start the command in a process group of its own, and outlive that group.

mod group;
mod once;
mod os;
mod signals;
mod supervise;
mod terminal;
mod wait;
mod watchdog;

use std::process::ExitCode;

use nix::sys::signal::Signal;

use self::signals::Signals;
use self::terminal::Terminal;
use self::wait::Keeper;
pub(crate) use self::watchdog::watch;
use crate::arguments::RunOptions;
use crate::connection::Connection;
use crate::failure::{Code, Failure};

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

pub(crate) fn run(connection: &Connection, options: &RunOptions) -> Result<ExitCode, Failure> {
    if (options.once.is_some() || options.once_per.is_some()) && options.paths.len() > 1 {
        return Err(Failure::new(Code::Usage, "a mark belongs to one path; give only one with --once or --once-per"));
    }
    let mut signals = Signals::take_over().map_err(Failure::system("handle signals"))?;
    let terminal = Terminal::open();
    let ending = crate::with_client(connection, async |client| {
        let grant = tokio::select! {
            biased;
            signal = signals.next_request() => return Ok(Ending::Signalled(signal as u8)),
            grant = wait::for_lock(client, options) => match grant {
                Err(Failure { code: Code::Busy | Code::AlreadyDone, .. }) if options.skip_ok => {
                    return Ok(Ending::Exited(0));
                }
                grant => grant?,
            },
        };
        let ending = supervise::supervise(&grant, options, &mut signals, terminal.as_ref()).await?;
        if let (Keeper::Once(run), Ending::Exited(0)) = (grant.keeper, ending) {
            run.succeed().await?;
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
