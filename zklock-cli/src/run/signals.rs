//! The signals that zklock takes in place of their default actions.

use std::io;

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, killpg, raise};
use nix::unistd::getpgrp;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::os;

/// These end the wait for the lock, and later go to the command.
const REQUESTS: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
const NEWS: [Signal; 2] = [SIGCHLD, SIGWINCH];
/// Blocked for good: a suspended zklock would renew no lease. It also lets zklock use the terminal from the background.
const SUSPENSIONS: [Signal; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

pub(super) struct Signals(UnboundedReceiver<Signal>);

impl Signals {
    /// Must come before any other thread starts, since threads inherit the mask.
    pub(super) fn take_over() -> io::Result<Self> {
        os::keep_child_statuses()?;
        let under_nohup = os::is_ignored(SIGHUP);
        let taken: SigSet = REQUESTS.into_iter().chain(NEWS).filter(|&one| one != SIGHUP || !under_nohup).collect();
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

    pub(super) async fn next_request(&mut self) -> Signal {
        loop {
            let signal = self.next().await;
            if REQUESTS.contains(&signal) {
                return signal;
            }
        }
    }
}

pub(super) fn interrupt_own_group() {
    let _ = killpg(getpgrp(), SIGINT);
}

/// Returns only if SIGINT was ignored when zklock started.
pub(super) fn die_of_interrupt() {
    let _ = SigSet::from(SIGINT).thread_unblock().and_then(|()| raise(SIGINT));
}
