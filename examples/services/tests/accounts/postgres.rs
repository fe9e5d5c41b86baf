//! A throwaway PostgreSQL server on loopback.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};
use zklock_tests::{PATIENCE, Port, Signal, Worker, eventually};

/// The user and group `nobody`. PostgreSQL refuses to run as root.
const UNPRIVILEGED: u32 = 65_534;

pub(crate) struct Postgres {
    server: Worker,
    port: Port,
    _data: TempDir,
}

impl Postgres {
    pub(crate) async fn start() -> Self {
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
            "--shared_buffers=16MB",
            "--dynamic_shared_memory_type=mmap",
        ];
        let mut server = Worker::spawn(command("postgres").arg(format!("--port={}", port.number())).args(settings));
        let url = url(&port, "postgres");
        eventually("PostgreSQL accepts connections", || {
            assert!(server.is_running(), "PostgreSQL has ended:\n{}", server.stderr());
            async { tokio_postgres::connect(&url, NoTls).await.is_ok() }
        })
        .await;
        Self { server, port, _data: data }
    }

    /// Creates an empty database, and gives its URL.
    pub(crate) async fn new_database(&self) -> String {
        let name = format!("accounts_{}", fastrand::u64(..));
        connect(&url(&self.port, "postgres")).await.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
        url(&self.port, &name)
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

pub(crate) async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

fn url(port: &Port, database: &str) -> String {
    format!("postgresql://test@{}/{database}", port.address())
}

/// The program in Debian's directory for PostgreSQL, or else on `PATH`.
fn program(name: &str) -> PathBuf {
    let versions = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let directories = versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists());
    directories.max().map_or_else(|| name.into(), |bin| bin.join(name))
}
