//! Lending the terminal to the job: only the foreground process group may read from it.

use std::fs::File;
use std::io::{self, IsTerminal};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use super::processes::signal_group;
use super::say_without_blocking;
use super::witness::Witness;

pub(super) struct Terminal(File);

impl Terminal {
    /// The controlling terminal, if there is one.
    pub(super) fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    pub(super) fn into_file(self) -> File {
        self.0
    }

    /// Whether zklock is in the foreground.
    pub(super) fn is_ours(&self) -> bool {
        self.foreground() == Some(getpgrp())
    }

    /// Whether zklock is in the foreground and in no pipeline, where another program such as a pager may need the
    /// terminal.
    pub(super) fn is_interactive(&self) -> bool {
        self.is_ours() && io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    fn foreground(&self) -> Option<Pid> {
        tcgetpgrp(&self.0).ok()
    }
}

/// When the job gets the terminal.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lending {
    /// The command takes it as it starts.
    FromStart,
    OnFirstUse,
    /// On its first use, and with a [`Witness`] in the group that gets it.
    Witnessed,
}

/// Which process group of the job has the terminal, and which waits for it.
pub(super) struct TerminalLoan<'a> {
    terminal: Option<&'a Terminal>,
    lending: Lending,
    borrower: Option<Pid>,
    waiting: Option<Pid>,
    /// The terminal's modes before the job first had it.
    modes: Option<Termios>,
    witness: Option<Witness>,
    /// The stopping signal that a witness has reported.
    pub(super) typed_signal: Option<Signal>,
}

impl<'a> TerminalLoan<'a> {
    pub(super) fn new(terminal: Option<&'a Terminal>, lending: Lending) -> Self {
        let modes = terminal.filter(|_| lending == Lending::FromStart).and_then(|terminal| tcgetattr(&terminal.0).ok());
        Self { terminal, lending, borrower: None, waiting: None, modes, witness: None, typed_signal: None }
    }

    pub(super) fn on_started(&mut self, group: Pid) {
        self.borrower = (self.lending == Lending::FromStart).then_some(group);
    }

    /// A group that has used the terminal gets it. One that Ctrl-Z has suspended is continued.
    pub(super) fn on_suspended(&mut self, group: Pid, signal: Option<Signal>) {
        let is_in_foreground = self.terminal.and_then(Terminal::foreground) == Some(group);
        if matches!(signal, Some(Signal::SIGTTIN | Signal::SIGTTOU)) {
            let was_waiting = self.waiting.replace(group).is_some();
            self.lend_if_wanted();
            if self.waiting.is_some() && !was_waiting {
                say_without_blocking(
                    "the command holds the lock and waits for the terminal; bring it to the foreground",
                );
            }
        } else if signal == Some(Signal::SIGTSTP) || is_in_foreground {
            // Some programs answer Ctrl-Z with SIGSTOP, and would leave the terminal to nobody.
            let _ = signal_group(group, Signal::SIGCONT);
            say_without_blocking("a command that holds a lock cannot be suspended; it goes on");
        }
    }

    /// zklock can lend the terminal only while it is in the foreground itself.
    pub(super) fn lend_if_wanted(&mut self) {
        let (Some(terminal), Some(group)) = (self.terminal, self.waiting) else { return };
        if terminal.is_ours() || terminal.foreground() == Some(group) {
            // If no witness can start, the group goes on waiting, and the next heartbeat tries again.
            let Ok(witness) = (self.lending == Lending::Witnessed).then(|| Witness::join(group)).transpose() else {
                return;
            };
            self.modes = self.modes.take().or_else(|| tcgetattr(&terminal.0).ok());
            let _ = tcsetpgrp(&terminal.0, group);
            self.replace_witness(witness);
            let _ = signal_group(group, Signal::SIGCONT);
            self.borrower = self.waiting.take();
        }
    }

    fn replace_witness(&mut self, next: Option<Witness>) {
        let heard = std::mem::replace(&mut self.witness, next).and_then(Witness::dismiss);
        self.typed_signal = self.typed_signal.or(heard);
    }

    /// Gives whether the job had the terminal. Afterwards `typed_signal` is up to date.
    pub(super) fn take_back(&mut self) -> bool {
        let is_lent = self.lending == Lending::FromStart || self.borrower.is_some();
        let Some(terminal) = self.terminal.filter(|_| is_lent) else { return false };
        // A shell in the job may have passed the terminal on, to a group that has ended since.
        let is_the_jobs = |group| Some(group) == self.borrower || signal_group(group, None) == Err(Errno::ESRCH);
        let had_terminal = terminal.foreground().is_some_and(is_the_jobs) && tcsetpgrp(&terminal.0, getpgrp()).is_ok();
        self.replace_witness(None);
        had_terminal
    }

    /// A job that was stopped may have left the terminal in raw mode. Take the terminal back first.
    pub(super) fn restore_modes(&self) {
        if let (Some(terminal), Some(modes)) = (self.terminal, &self.modes)
            && terminal.is_ours()
        {
            let _ = tcsetattr(&terminal.0, SetArg::TCSANOW, modes);
        }
    }
}
