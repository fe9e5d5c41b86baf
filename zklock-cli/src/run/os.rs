//! The operating-system calls that have no safe form. This is the crate's only `unsafe`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::{Pid, getpid, setpgid, tcsetpgrp};

pub(super) fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as libc::c_int, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// If our parent left SIGCHLD ignored, the system would discard the command's exit status.
pub(super) fn keep_child_statuses() -> nix::Result<()> {
    extern "C" fn nothing(_: libc::c_int) {}
    let action = SigAction::new(SigHandler::Handler(nothing), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler does nothing, and the former one is never called.
    unsafe { sigaction(Signal::SIGCHLD, &action) }.map(drop)
}

/// Before it runs, `command` will lead a new group, give its id to `watchdog`, take `terminal`, and unblock all signals.
///
/// The child does this itself, so that there is no moment at which the command runs unwatched.
pub(super) fn lead_watched_group(command: &mut Command, mut watchdog: PipeWriter, terminal: Option<File>) {
    let prepare = move || -> io::Result<()> {
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        watchdog.write_all(&getpid().as_raw().to_ne_bytes())?;
        if let Some(terminal) = &terminal {
            let _ = tcsetpgrp(terminal, getpid());
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` makes only async-signal-safe calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Collects one child that has ended or stopped. The safe wrapper would lose one that a real-time signal ended.
pub(super) fn changed_child() -> Option<(Pid, std::process::ExitStatus)> {
    let mut status = 0;
    // SAFETY: the pointer is valid for the call.
    let child = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::WUNTRACED) };
    (child > 0).then(|| (Pid::from_raw(child), std::os::unix::process::ExitStatusExt::from_raw(status)))
}
