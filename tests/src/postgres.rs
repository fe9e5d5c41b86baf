//! A throwaway PostgreSQL server on loopback.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::{PATIENCE, Port, Signal, Worker, eventually};

/// The user and group `nobody`. PostgreSQL refuses to run as root.
const UNPRIVILEGED: u32 = 65_534;

/// A PostgreSQL server that does not flush to disk. It stops on drop.
pub struct Postgres {
    server: Worker,
    port: Port,
    _data: TempDir,
}

impl Postgres {
    /// Starts a server, and returns once it accepts connections.
    pub async fn start() -> Self {
        let (data, port) = (TempDir::with_prefix("zklock-postgres-").unwrap(), Port::reserve());
        let is_root = data.path().metadata().unwrap().uid() == 0;
        if is_root {
            chown(data.path(), Some(UNPRIVILEGED), Some(UNPRIVILEGED)).unwrap();
        }
        let command = |name| {
            let mut command = Command::new(program(name));
            command.current_dir(data.path()).arg("-D").arg(data.path());
            if is_root {
                command.uid(UNPRIVILEGED).gid(UNPRIVILEGED);
            }
            command
        };
        let options = ["--username=test", "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8"];
        Worker::spawn(command("initdb").args(options)).wait_for_success().await;

        let settings = [
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            "--fsync=off",
            "--max_connections=300",
            "--shared_buffers=16MB",
            "--dynamic_shared_memory_type=mmap",
        ];
        let mut server = Worker::spawn(command("postgres").arg(format!("--port={}", port.number())).args(settings));
        eventually("PostgreSQL accepts connections", || {
            assert!(server.is_running(), "PostgreSQL has ended:\n{}", server.stderr());
            let mut probe = Worker::spawn(&mut client("pg_isready", &port));
            async move { probe.wait().await.success() }
        })
        .await;
        Self { server, port, _data: data }
    }

    /// `127.0.0.1:<port>`. The user `test` needs no password there.
    pub fn address(&self) -> String {
        self.port.address().to_string()
    }

    /// Creates an empty database, and gives its URL.
    pub async fn new_database(&self) -> String {
        let name = format!("test_{}", fastrand::u64(..));
        Worker::spawn(client("createdb", &self.port).arg(&name)).wait_for_success().await;
        format!("postgresql://test@{}/{name}", self.address())
    }
}

/// Shuts it down at once. A server that is only killed leaves a shared memory segment behind.
impl Drop for Postgres {
    fn drop(&mut self) {
        if self.server.is_running() {
            self.server.signal(Signal::QUIT);
        }
        let deadline = Instant::now() + PATIENCE;
        while self.server.is_running() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

/// One of PostgreSQL's client programs, aimed at the server on `port`.
fn client(name: &str, port: &Port) -> Command {
    let mut command = Command::new(program(name));
    // `PGHOSTADDR` would override the host that is given here.
    command.env_remove("PGHOSTADDR").env_remove("PGSERVICE");
    command.args(["--host=127.0.0.1", "--username=test", &format!("--port={}", port.number())]);
    command
}

/// The program in Debian's directory for PostgreSQL, or else on `PATH`.
fn program(name: &str) -> PathBuf {
    let versions = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let directories = versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists());
    directories.max().map_or_else(|| name.into(), |bin| bin.join(name))
}
