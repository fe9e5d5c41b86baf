//! The signals that zklock takes in place of their default actions.

use std::io;

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, kill, raise};
use nix::unistd::{getpgrp, getpid};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::os;
use super::processes::signal_group;

/// These signals go to every process of the job.
pub(super) const STOPPING: [Signal; 4] = [SIGINT, SIGQUIT, SIGALRM, SIGTERM];
/// These signals go to the command alone. A daemon reloads on them, but its workers may die of them.
pub(super) const RELOADING: [Signal; 3] = [SIGHUP, SIGUSR1, SIGUSR2];
/// zklock sends itself this signal to flush the pending ones. Lower numbers are delivered first, and its number is above
/// those of [`STOPPING`].
const FLUSH: Signal = SIGVTALRM;
/// These signals stay blocked, because a suspended zklock would renew no lease. Blocking them also lets zklock hand the
/// terminal over from the background.
const SUSPENSIONS: [Signal; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

pub(super) struct Signals(UnboundedReceiver<Signal>);

impl Signals {
    /// Call this before any other thread starts, since threads inherit the signal mask.
    pub(super) fn take_over() -> io::Result<Self> {
        os::keep_child_statuses()?;
        let taken: SigSet = fatal_signals().chain([SIGCHLD, SIGWINCH, FLUSH]).collect();
        taken.iter().chain(SUSPENSIONS).collect::<SigSet>().thread_block()?;
        let (sender, receiver) = unbounded_channel();
        std::thread::Builder::new().spawn(move || while taken.wait().is_ok_and(|one| sender.send(one).is_ok()) {})?;
        Ok(Self(receiver))
    }

    pub(super) async fn next(&mut self) -> Signal {
        match self.0.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }

    /// The next signal that ends the wait for a lock.
    pub(super) async fn next_fatal(&mut self) -> Signal {
        loop {
            let signal = self.next().await;
            if STOPPING.contains(&signal) || RELOADING.contains(&signal) {
                return signal;
            }
        }
    }

    /// Reads the signals that have been sent to zklock so far, and gives the first that is among `wanted`.
    pub(super) async fn pending_among(&mut self, wanted: &[Signal]) -> Option<Signal> {
        kill(getpid(), FLUSH).ok()?;
        let mut found = None;
        while let Some(signal) = self.0.recv().await.filter(|&signal| signal != FLUSH) {
            found = found.or(wanted.contains(&signal).then_some(signal));
        }
        found
    }
}

/// Whoever has started zklock with a signal ignored, as `nohup` and a script's `&` do, means it to have no effect.
fn fatal_signals() -> impl Iterator<Item = Signal> {
    STOPPING.into_iter().chain(RELOADING).filter(|&signal| !os::is_ignored(signal))
}

/// Lets signals end a container's first process as they end any other. The kernel gives it no default actions.
///
/// Call this before any other thread starts, since threads inherit the signal mask.
pub(crate) fn exit_on_signals_if_init() -> io::Result<()> {
    if getpid().as_raw() == 1 {
        let fatal: SigSet = fatal_signals().collect();
        fatal.thread_block()?;
        std::thread::Builder::new()
            .spawn(move || fatal.wait().map(|signal| std::process::exit(128 + signal as i32)))?;
    }
    Ok(())
}

pub(super) fn interrupt_own_group() {
    let _ = signal_group(getpgrp(), SIGINT);
}

/// Returns only if SIGINT was ignored when zklock started.
pub(super) fn die_of_interrupt() {
    let _ = SigSet::from(SIGINT).thread_unblock().and_then(|()| raise(SIGINT));
}
