//! A child process that is driven by lines of text.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{ChildStdin, Command, ExitStatus, Stdio};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::process::{Process, Scratch, log_tail};
use crate::wait::{PATIENCE, retry};

/// A child process with line-based stdin and stdout. It is killed on drop, with its process group.
#[derive(Debug)]
pub struct Worker {
    name: String,
    pub(crate) process: Process,
    stdin: Option<ChildStdin>,
    lines: UnboundedReceiver<String>,
    scratch: Scratch,
}

impl Worker {
    /// Starts `command`, taking over its three standard streams.
    pub fn spawn(command: &mut Command) -> Self {
        let scratch = Scratch::new();
        let stderr = std::fs::File::create(scratch.path().join("stderr")).expect("cannot create a log");
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr));
        let (stdin, stdout) = process.take_pipes();
        let (sender, lines) = unbounded_channel();
        std::thread::spawn(move || {
            let lines = BufReader::new(stdout).split(b'\n').map_while(Result::ok);
            lines.map(|line| String::from_utf8_lossy(&line).into_owned()).try_for_each(|line| sender.send(line))
        });
        let name = format!("{} (process {})", command.get_program().display(), process.id());
        Self { name, process, stdin: Some(stdin), lines, scratch }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Writes one line to its stdin.
    pub fn send(&mut self, line: &str) {
        let stdin = self.stdin.as_mut().expect("stdin was closed");
        if let Err(error) = stdin.write_all(format!("{line}\n").as_bytes()) {
            self.fail(&format!("does not take the line {line:?}: {error}"));
        }
    }

    /// Closes its stdin.
    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// The next line of its stdout.
    pub async fn line(&mut self) -> String {
        let line = self.line_within(PATIENCE).await;
        line.unwrap_or_else(|| self.fail(&format!("printed no line for {PATIENCE:?}")))
    }

    /// The next line, or `None` if it prints none within `bound`. Panics if its stdout has ended.
    pub async fn line_within(&mut self, bound: Duration) -> Option<String> {
        let line = tokio::time::timeout(bound, self.lines.recv()).await.ok()?;
        Some(line.unwrap_or_else(|| self.fail("ended while a line was expected")))
    }

    /// The next line, if it has arrived.
    pub fn try_line(&mut self) -> Option<String> {
        self.lines.try_recv().ok()
    }

    /// Asserts that the next line is `expected`.
    pub async fn expect(&mut self, expected: &str) {
        let line = self.line().await;
        if line != expected {
            self.fail(&format!("printed {line:?} instead of {expected:?}"));
        }
    }

    /// Every unread line up to the end of its stdout.
    pub async fn remaining_lines(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            match tokio::time::timeout(PATIENCE, self.lines.recv()).await {
                Ok(Some(line)) => lines.push(line),
                Ok(None) => return lines,
                Err(_) => self.fail(&format!("kept its stdout open for {PATIENCE:?}")),
            }
        }
    }

    /// What it has written to stderr so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log()).unwrap_or_default()).into_owned()
    }

    /// Waits for it to end.
    pub async fn wait(&mut self) -> ExitStatus {
        let status = retry(|| std::future::ready(self.process.exit_status().ok_or(()))).await;
        status.unwrap_or_else(|()| self.fail(&format!("did not end within {PATIENCE:?}")))
    }

    /// Waits for it to end, and asserts that it succeeded.
    pub async fn wait_for_success(&mut self) {
        let status = self.wait().await;
        if !status.success() {
            self.fail(&format!("ended with {status}"));
        }
    }

    /// Whether it has not ended. A frozen process counts as running.
    pub fn is_running(&mut self) -> bool {
        self.process.exit_status().is_none()
    }

    /// Kills it, as a crash would, and returns once it is gone.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    pub(crate) fn fail(&self, what: &str) -> ! {
        panic!("{} {what}\n--- the end of its stderr ---\n{}", self.name, log_tail(&self.log()))
    }

    fn log(&self) -> PathBuf {
        self.scratch.path().join("stderr")
    }
}
