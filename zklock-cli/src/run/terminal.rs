//! Lending the terminal to the command: only the foreground process group may read from it.

use std::fs::File;
use std::io::{self, IsTerminal};

use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

pub(super) struct Terminal(File);

impl Terminal {
    /// The controlling terminal, if there is one.
    pub(super) fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    pub(super) fn is_with(&self, group: Pid) -> bool {
        tcgetpgrp(&self.0) == Ok(group)
    }

    pub(super) fn is_ours(&self) -> bool {
        self.is_with(getpgrp())
    }

    /// A handle for a command that should have the terminal from its start. In a pipeline another program, such as a
    /// pager, may need it, so there the command gets it only when it asks.
    pub(super) fn for_interactive_command(&self) -> Option<File> {
        let is_interactive = self.is_ours() && io::stdin().is_terminal() && io::stdout().is_terminal();
        is_interactive.then(|| self.0.try_clone().ok()).flatten()
    }

    /// Gives whether it could: in the background the terminal is not ours to lend.
    pub(super) fn lend(&self, group: Pid) -> bool {
        self.is_with(group) || self.is_ours() && tcsetpgrp(&self.0, group).is_ok()
    }

    pub(super) fn take_back(&self) {
        let _ = tcsetpgrp(&self.0, getpgrp());
    }

    pub(super) fn modes(&self) -> Option<Termios> {
        tcgetattr(&self.0).ok()
    }

    pub(super) fn set_modes(&self, modes: &Termios) {
        let _ = tcsetattr(&self.0, SetArg::TCSANOW, modes);
    }
}
