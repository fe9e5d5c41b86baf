//! A second process that kills the command's group if zklock is killed or frozen, and so can no longer do it.
//!
//! It reads a pipe: first the group's id, then a byte for each heartbeat. It inherits zklock's blocked signals.

use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::failure::Code;

pub(super) struct Watchdog {
    /// `None` once it has been reaped, when the id may be somebody else's.
    process: Option<Pid>,
    pipe: PipeWriter,
}

impl Watchdog {
    pub(super) fn start(patience: Duration) -> io::Result<Self> {
        // On Linux, this name still works if the file was replaced during the wait for the lock.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let (reader, pipe) = io::pipe()?;
        let mut command = Command::new(program);
        command.arg0("zklock").args(["watchdog", &format!("{}ms", patience.as_millis())]);
        // In a group of its own, it survives a SIGKILL or SIGSTOP for zklock's whole job.
        command.process_group(0).stdin(reader).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { process: Some(Pid::from_raw(command.spawn()?.id().cast_signed())), pipe })
    }

    pub(super) fn pipe(&self) -> io::Result<PipeWriter> {
        self.pipe.try_clone()
    }

    pub(super) fn beat(&mut self) {
        let _ = self.pipe.write_all(&[0]);
    }

    pub(super) fn note_reaped(&mut self, child: Pid) {
        self.process.take_if(|process| *process == child);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.process.is_none()
    }

    /// Only for when the group is gone. A mere drop, as in a panic, closes the pipe and so kills the group.
    pub(super) fn dismiss(&mut self) {
        if let Some(process) = self.process.take() {
            let _ = kill(process, Signal::SIGKILL);
            let _ = nix::sys::wait::waitpid(process, None);
        }
    }
}

/// The watchdog's own `main`.
pub(crate) fn watch(patience: Duration) -> ExitCode {
    let mut id = [0; size_of::<nix::libc::pid_t>()];
    // To `killpg`, the ids below 2 mean our own group or every process.
    let Ok(group @ 2..) = io::stdin().read_exact(&mut id).map(|()| nix::libc::pid_t::from_ne_bytes(id)) else {
        return Code::Usage.into();
    };
    let (sender, beats) = mpsc::channel();
    let listen = move || while io::stdin().read_exact(&mut [0]).is_ok() && sender.send(()).is_ok() {};
    let _ = std::thread::Builder::new().spawn(listen);
    while beats.recv_timeout(patience).is_ok() {}
    let _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
    ExitCode::SUCCESS
}
