//! Processes and directories that cannot outlive the test process.
//!
//! Destructors do not run for statics or after a kill, so each is also guarded by a shell that waits for the end of a
//! pipe from us.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};
use tempfile::TempDir;

/// A shell that leads a new process group, and runs a script when the test process ends.
#[derive(Debug)]
struct Watchdog(Child);

impl Watchdog {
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

/// A child process, killed with its descendants on drop.
#[derive(Debug)]
pub(crate) struct Process {
    child: Child,
    _watchdog: Watchdog,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let watchdog = Watchdog::start("kill -s KILL 0", Path::new(command.get_program()));
        reset_signals(command);
        let child = command.process_group(watchdog.group().as_raw_nonzero().get()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { child, _watchdog: watchdog }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn take_pipes(&mut self) -> (ChildStdin, ChildStdout) {
        self.child.stdin.take().zip(self.child.stdout.take()).expect("stdin and stdout are piped")
    }

    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("cannot poll a child process")
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        // Once reaped, the id may be somebody else's.
        if let Some(status) = self.exit_status() {
            panic!("cannot send {signal:?} to process {}, which has ended with {status}", self.id());
        }
        kill_process(Pid::from_child(&self.child), signal).expect("cannot signal a child process");
    }

    /// Returns once every thread has stopped.
    pub(crate) fn freeze(&mut self) {
        self.signal(Signal::STOP);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(&self.child)), options)).expect("cannot await a stop");
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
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

/// A temporary directory.
#[derive(Debug)]
pub(crate) struct Scratch {
    directory: TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let directory = TempDir::with_prefix("zklock-test-").expect("cannot create a temporary directory");
        // The pause lets the watchdog of a process that writes there act first.
        let watchdog = Watchdog::start(r#"sleep 1; rm -rf -- "$1""#, directory.path());
        Self { directory, _watchdog: watchdog }
    }

    pub(crate) fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// The last lines of a log, for a panic's message.
pub(crate) fn log_tail(log: &Path) -> String {
    let bytes = std::fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(40)..].join("\n")
}
