//! A working directory whose `zklock.toml` names a namespace of its own on the shared server.

use std::path::PathBuf;
use std::process::Command;

use nix::unistd::Pid;
use tempfile::TempDir;
use zklock_runtime::{Client, Participant};
use zklock_tests::{ClientBuilder, Proxy, Server, Worker, eventually, unique_path};

pub(crate) const ZKLOCK: &str = env!("CARGO_BIN_EXE_zklock");

pub(crate) struct Site {
    dir: TempDir,
    /// The command's link to the server.
    pub(crate) proxy: Proxy,
    /// Connected directly, as `rival`.
    pub(crate) rival: Client,
    /// The namespace, with a leading slash.
    pub(crate) root: String,
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Site {
    pub(crate) async fn new() -> Self {
        Self::with("").await
    }

    pub(crate) async fn with(settings: &str) -> Self {
        let server = Server::shared().await;
        let (dir, proxy, root) = (TempDir::new().unwrap(), server.proxy(), unique_path("cli"));
        let table = |name, connect: String| {
            ClientBuilder::new(&connect).named(name).set("namespace", &root[1..]).set("identity", name)
        };
        let rival = table("rival", server.address());
        let config = rival.text() + &table("default", proxy.address()).text() + settings;
        std::fs::write(dir.path().join("zklock.toml"), &config).unwrap();
        Self { dir, proxy, rival: rival.build(), root }
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir.path()).env_remove("ZKLOCK_CONFIG").env_remove("ZKLOCK_CONNECT");
        command
    }

    /// `arguments` are split at spaces.
    pub(crate) fn zklock(&self, arguments: &str) -> Command {
        let mut command = self.program(ZKLOCK);
        command.args(arguments.split_whitespace());
        command
    }

    pub(crate) async fn call(&self, arguments: &str) -> Outcome {
        finish(Worker::spawn(&mut self.zklock(arguments))).await
    }

    /// `zklock run OPTIONS -- sh -c SCRIPT`.
    pub(crate) fn run(&self, options: &str, script: &str) -> Worker {
        Worker::spawn(self.zklock(&format!("run {options} -- sh -c")).arg(script))
    }

    pub(crate) async fn queue(&self, path: &str) -> Vec<Participant> {
        self.rival.lock(path).participants().await.unwrap()
    }

    pub(crate) async fn wait_for_queue(&self, path: &str, length: usize) {
        eventually("the queue has its length", || async { self.queue(path).await.len() == length }).await;
    }
}

pub(crate) async fn finish(mut zklock: Worker) -> Outcome {
    let code = zklock.wait().await.code();
    Outcome { code, stdout: zklock.remaining_lines().await.join("\n"), stderr: zklock.stderr() }
}

impl Outcome {
    #[track_caller]
    pub(crate) fn assert(&self, code: i32, in_stderr: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(in_stderr), "not {code} and {in_stderr:?}: {self:#?}");
    }
}

/// Reads a line that a script printed with `echo $$` or `echo $!`.
pub(crate) async fn process_id(zklock: &mut Worker) -> Pid {
    Pid::from_raw(zklock.line().await.parse().unwrap())
}
