//! A running job, as zklock sees it: through the reports of the watchdog, which is the command's parent.

use std::io::{self, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::messages::{self, Launch, Report};
use super::os;
use super::processes::{self, JobProcesses};
use super::terminal::TerminalLoan;
use crate::failure::{Code, Failure};

const NO_SHELL: &str =
    "; zklock runs the command with no shell, so write a shell's line as `-- sh -c 'echo a | wc -c'`";

/// How far the command itself has come. Its descendants may outlive it.
pub(super) enum CommandState {
    Starting,
    CannotStart(Failure),
    Running(Pid),
    Ended { status: ExitStatus, had_terminal: bool },
}

#[derive(Clone, Copy, PartialEq)]
enum WatchdogState {
    Watching,
    /// It has seen the job's last process end.
    Finished,
    /// It was killed, or it has killed the job for lack of heartbeats. zklock has adopted what is left of the job.
    Failed,
}

pub(super) struct Job<'a> {
    pub(super) command: CommandState,
    pub(super) processes: JobProcesses,
    program: String,
    watchdog: Pid,
    watchdog_state: WatchdogState,
    socket: UnixStream,
    reports: UnboundedReceiver<Report>,
    /// The children that zklock had before the job, as after `exec zklock run … > >(tee log)`.
    inherited_children: Vec<Pid>,
    pub(super) terminal: TerminalLoan<'a>,
}

impl<'a> Job<'a> {
    /// Starts the watchdog, which starts the command. If the `Job` is dropped, as in a panic, the watchdog kills it.
    pub(super) fn start(
        launch: &Launch,
        set_environment: impl FnOnce(&mut Command),
        terminal: TerminalLoan<'a>,
    ) -> io::Result<Self> {
        processes::become_subreaper()?;
        let inherited_children = processes::own_children();
        let (socket, watchdogs_socket) = UnixStream::pair()?;
        let reports = listen(socket.try_clone()?)?;

        let mut watchdog = os::own_program()?;
        watchdog.args(["watchdog", &watchdogs_socket.as_raw_fd().to_string()]);
        set_environment(&mut watchdog);
        os::pass_socket(&mut watchdog, watchdogs_socket);
        // In a group of its own, the watchdog survives a SIGKILL or SIGSTOP for zklock's whole group.
        let id = watchdog.process_group(0).spawn()?.id();
        // This closes our copy of the watchdog's socket, so that the watchdog's end closes the connection.
        drop(watchdog);
        let watchdog = Pid::from_raw(id.cast_signed());

        messages::send(&socket, launch)?;
        // A heartbeat must not block zklock if the watchdog stops reading.
        socket.set_write_timeout(Some(Duration::from_millis(1)))?;
        Ok(Self {
            command: CommandState::Starting,
            processes: JobProcesses::below(watchdog),
            program: launch.command.first().map(|program| program.display().to_string()).unwrap_or_default(),
            watchdog,
            watchdog_state: WatchdogState::Watching,
            socket,
            reports,
            inherited_children,
            terminal,
        })
    }

    /// Waits for the watchdog's next report, and records it. Cancel safe.
    pub(super) async fn next_report(&mut self) {
        if self.watchdog_state != WatchdogState::Watching {
            return std::future::pending().await;
        }
        match self.reports.recv().await {
            Some(Report::Started(id)) => {
                let command = Pid::from_raw(id);
                self.command = CommandState::Running(command);
                self.processes.set_group(command);
                self.terminal.on_started(command);
            }
            Some(Report::CannotStart { is_missing, cause }) => {
                let code = if is_missing { Code::NotFound } else { Code::CannotStart };
                let remedy = if needs_a_shell(&self.program) { NO_SHELL } else { "" };
                let message = format!("cannot run `{}`: {cause}{remedy}", self.program);
                self.command = CommandState::CannotStart(Failure::new(code, message));
            }
            Some(Report::Suspended { group, signal }) => {
                self.terminal.on_suspended(Pid::from_raw(group), Signal::try_from(signal).ok());
            }
            Some(Report::CommandEnded(status)) => {
                // With the terminal back, Ctrl-C reaches zklock. A script's background processes would ignore it.
                let had_terminal = self.terminal.take_back();
                self.command = CommandState::Ended { status: ExitStatus::from_raw(status), had_terminal };
            }
            Some(Report::JobEnded) => self.watchdog_state = WatchdogState::Finished,
            None => {
                // The watchdog's children pass to zklock only when its exit is complete.
                let _ = waitpid(self.watchdog, None);
                self.processes.adopt(std::mem::take(&mut self.inherited_children));
                self.watchdog_state = WatchdogState::Failed;
            }
        }
    }

    /// Sends a heartbeat, and does the other work that has to be repeated for as long as the job runs.
    pub(super) fn tick(&mut self) {
        let _ = self.socket.write_all(&[0]);
        self.processes.forget_empty_group();
        self.terminal.lend_if_wanted();
        // zklock may be a container's init process, so it reaps every child.
        while let Some((child, status)) = os::changed_child() {
            if child == self.watchdog && status.stopped_signal().is_some() {
                let _ = kill(child, Signal::SIGCONT);
            }
        }
    }

    pub(super) fn has_lost_watchdog(&self) -> bool {
        self.watchdog_state == WatchdogState::Failed
    }

    pub(super) fn has_ended(&mut self) -> bool {
        match self.watchdog_state {
            WatchdogState::Watching => false,
            WatchdogState::Finished => true,
            WatchdogState::Failed => self.processes.have_ended(),
        }
    }

    /// Signals the command alone, if it still runs. SIGCONT follows, so that a suspended command acts on the signal.
    pub(super) fn signal_command(&self, signal: Signal) {
        if let CommandState::Running(command) = self.command {
            let _ = kill(command, signal).and_then(|()| kill(command, Signal::SIGCONT));
        }
    }

    /// Reaps the watchdog, and gives the command's last state.
    pub(super) fn close(mut self) -> CommandState {
        if self.watchdog_state == WatchdogState::Finished {
            // The watchdog is exiting. Unreaped, it would stay a zombie in a container without an init process.
            let _ = waitpid(self.watchdog, None);
        }
        std::mem::replace(&mut self.command, CommandState::Starting)
    }
}

impl Drop for Job<'_> {
    /// The thread that reads the reports has the socket open too, so closing our handle would not tell the watchdog.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

/// Whether the name of a program that could not be started looks like shell syntax, or like a shell's own command.
fn needs_a_shell(program: &str) -> bool {
    program.contains(|c: char| c.is_whitespace() || "|&;<>()$`*?=~".contains(c))
        || [".", "cd", "exec", "export", "source"].contains(&program)
}

fn listen(socket: UnixStream) -> io::Result<UnboundedReceiver<Report>> {
    let (sender, reports) = unbounded_channel();
    let mut socket = BufReader::new(socket);
    std::thread::Builder::new()
        .spawn(move || while messages::receive(&mut socket).is_some_and(|report| sender.send(report).is_ok()) {})?;
    Ok(reports)
}
