//! The command's process group.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::termios::Termios;
use nix::unistd::Pid;

use super::os;
use super::terminal::Terminal;
use super::watchdog::Watchdog;
use crate::failure::{Code, Failure};

pub(super) struct Group<'a> {
    /// Also the process id of the command itself.
    id: Pid,
    watchdog: Watchdog,
    terminal: Option<&'a Terminal>,
    /// The terminal's modes before the command had it.
    modes: Option<Termios>,
    status: Option<ExitStatus>,
    wants_terminal: bool,
    /// Once true, the id may be somebody else's.
    is_gone: bool,
}

impl<'a> Group<'a> {
    /// The group is killed if [`beat`](Self::beat) is not called for `patience`.
    pub(super) fn start(
        mut command: Command,
        patience: Duration,
        terminal: Option<&'a Terminal>,
    ) -> Result<Self, Failure> {
        // Orphans become our children, so none stays in the group as a zombie where no init process reaps them.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let mut watchdog = Watchdog::start(patience).map_err(Failure::system("start the watchdog"))?;
        let pipe = watchdog.pipe().map_err(Failure::system("start the watchdog"))?;
        let lent = terminal.and_then(Terminal::for_interactive_command);
        let lender = terminal.filter(|_| lent.is_some());
        let modes = lender.and_then(Terminal::modes);
        os::lead_watched_group(&mut command, pipe, lent);
        let child = command.spawn().map_err(|cause| {
            watchdog.dismiss();
            lender.inspect(|terminal| terminal.take_back());
            let code = if cause.kind() == ErrorKind::NotFound { Code::NotFound } else { Code::CannotStart };
            Failure::new(code, format!("cannot run `{}`: {cause}", command.get_program().display()))
        })?;
        let id = Pid::from_raw(child.id().cast_signed());
        Ok(Self { id, watchdog, terminal, modes, status: None, wants_terminal: false, is_gone: false })
    }

    pub(super) fn beat(&mut self) {
        self.watchdog.beat();
    }

    pub(super) fn is_unwatched(&self) -> bool {
        self.watchdog.has_ended()
    }

    /// How the command itself ended. Its children may live on.
    pub(super) fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    pub(super) fn has_terminal(&self) -> bool {
        self.terminal.is_some_and(|terminal| terminal.is_with(self.id))
    }

    pub(super) fn signal(&self, signal: Signal) {
        if !self.is_gone {
            let _ = killpg(self.id, signal);
        }
    }

    /// Sends a signal that a stopped process should act on too.
    pub(super) fn wake_with(&self, signal: Signal) {
        self.signal(signal);
        self.signal(Signal::SIGCONT);
    }

    /// Takes note of the children that have ended or stopped. Gives news for the user about a stop.
    pub(super) fn reap(&mut self) -> Option<&'static str> {
        let (mut was_suspended, wanted_terminal) = (false, self.wants_terminal);
        while let Some((child, status)) = os::changed_child() {
            match status.stopped_signal().map(Signal::try_from) {
                None if child == self.id => self.status = Some(status),
                None => self.watchdog.note_reaped(child),
                Some(Ok(Signal::SIGTTIN | Signal::SIGTTOU)) => self.wants_terminal = true,
                // Some programs answer Ctrl-Z with SIGSTOP. Stopped, they would leave the terminal to nobody.
                Some(signal) => was_suspended |= signal == Ok(Signal::SIGTSTP) || self.has_terminal(),
            }
        }
        let is_served = self.wants_terminal && self.terminal.is_some_and(|terminal| terminal.lend(self.id));
        if is_served || was_suspended {
            self.wants_terminal = false;
            self.signal(Signal::SIGCONT);
        }
        if was_suspended {
            Some("a command that holds a lock cannot be suspended; it goes on")
        } else if self.wants_terminal && !wanted_terminal {
            Some("the command holds the lock and waits for the terminal; bring it to the foreground")
        } else {
            None
        }
    }

    pub(super) fn is_gone(&mut self) -> bool {
        self.is_gone = self.is_gone || self.status.is_some() && killpg(self.id, None) == Err(Errno::ESRCH);
        self.is_gone
    }

    /// Whether somebody is left whom SIGKILL cannot have reached, such as a program under `sudo`.
    pub(super) fn is_out_of_reach(&self) -> bool {
        killpg(self.id, None) == Err(Errno::EPERM)
    }

    /// Ends the watch and takes the terminal back. A command that was stopped may have left that in raw mode.
    pub(super) fn close(mut self, was_stopped: bool) {
        self.watchdog.dismiss();
        if let Some(terminal) = self.terminal.filter(|terminal| terminal.is_with(self.id)) {
            terminal.take_back();
            if let Some(modes) = self.modes.as_ref().filter(|_| was_stopped) {
                terminal.set_modes(modes);
            }
        }
    }
}
