//! What takes Unix: signals, and the clean-up after a test process that is killed.
//!
//! Destructors do not run for statics or after a kill, so each process and directory is also guarded by a shell that
//! waits for the end of a pipe from us.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

use super::Process;
use crate::{Server, Worker};

/// A shell that leads a new process group, and runs a script when the test process ends.
#[derive(Debug)]
pub(super) struct Watchdog(Child);

impl Watchdog {
    /// Makes `command` start in the watchdog's process group, which ends with the watchdog.
    pub(super) fn of_process(command: &mut Command) -> Self {
        let watchdog = Self::start("kill -s KILL 0", Path::new(command.get_program()));
        reset_signals(command);
        command.process_group(watchdog.group().as_raw_nonzero().get());
        watchdog
    }

    pub(super) fn of_directory(directory: &Path) -> Self {
        // The pause lets the watchdog of a process that writes there act first.
        Self::start(r#"sleep 1; rm -rf -- "$1""#, directory)
    }

    fn start(script: &str, argument: &Path) -> Self {
        // The kernel sends HUP to an orphaned group that has a frozen member.
        let shell = Command::new("sh")
            .args(["-c", &format!("trap '' HUP INT TERM; read -r line; {script}"), "watchdog"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Self(shell.expect("cannot start sh"))
    }

    fn group(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = kill_process_group(self.group(), Signal::KILL);
        let _ = self.0.wait();
    }
}

/// Makes `command` start with no signal ignored or blocked, as a user's command does. Under `nohup` or in the background,
/// the tests ignore some signals, and what they start would inherit that.
#[expect(unsafe_code, reason = "there is no safe way to set a child's signals")]
fn reset_signals(command: &mut Command) {
    const HIGHEST_SIGNAL: libc::c_int = 64;
    // SAFETY: the closure makes only async-signal-safe calls, and all zeroes are a valid `sigset_t`.
    unsafe {
        command.pre_exec(|| {
            for signal in 1..=HIGHEST_SIGNAL {
                // This fails for those that cannot be ignored either.
                libc::signal(signal, libc::SIG_DFL);
            }
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&mut none);
            libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
            Ok(())
        });
    }
}

impl Process {
    fn signal(&mut self, signal: Signal) {
        // Once reaped, the id may be somebody else's.
        if let Some(status) = self.exit_status() {
            panic!("cannot send {signal:?} to process {}, which has ended with {status}", self.id());
        }
        kill_process(Pid::from_child(&self.child), signal).expect("cannot signal a child process");
    }

    /// Returns once every thread has stopped.
    fn freeze(&mut self) {
        self.signal(Signal::STOP);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(&self.child)), options)).expect("cannot await a stop");
    }
}

impl Worker {
    /// Sends a signal to the process alone.
    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Stops every thread, as a long pause would.
    pub fn freeze(&mut self) {
        self.process.freeze();
    }

    /// Ends a [`freeze`](Self::freeze).
    pub fn thaw(&mut self) {
        self.process.signal(Signal::CONT);
    }
}

impl Server {
    /// Stops every thread of the server. Its connections stay open.
    pub fn freeze(&self) {
        self.process.lock().unwrap().as_mut().expect("the server was killed").freeze();
    }

    /// Ends a [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.process.lock().unwrap().as_mut().expect("the server was killed").signal(Signal::CONT);
    }
}
