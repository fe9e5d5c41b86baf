//! The servers of the locks that do not use ZooKeeper, each behind a proxy of its own.

use std::process::Command;

use anyhow::{Context, Result};
use tokio::net::TcpStream;
use zklock_tests::{Port, Postgres, Proxy, Worker, eventually};

use crate::plan::{Contender, Link};

pub(crate) struct Peers {
    pub(crate) versions: String,
    postgres_proxy: Proxy,
    redis_proxy: Proxy,
    postgres: Postgres,
    _redis: Worker,
    redis_port: Port,
}

impl Peers {
    pub(crate) async fn start() -> Result<Self> {
        let redis_version = Command::new("redis-server").arg("--version").output();
        let redis_version = redis_version.context("cannot run redis-server, which scripts/test installs")?.stdout;
        let redis_version = String::from_utf8(redis_version)?;
        let redis_version = redis_version.split(' ').find_map(|word| word.strip_prefix("v=")).unwrap_or("(unknown)");

        let redis_port = Port::reserve();
        let settings = ["--bind", "127.0.0.1", "--port", &redis_port.number().to_string(), "--save", ""];
        let redis = Worker::spawn(Command::new("redis-server").args(settings));
        eventually("Redis listens", || async { TcpStream::connect(redis_port.address()).await.is_ok() }).await;

        let postgres = Postgres::start().await;
        let client = connect_to_postgres(&postgres.address()).await?;
        let postgres_version: String = client.query_one("SHOW server_version", &[]).await?.try_get(0)?;
        Ok(Self {
            versions: format!("PostgreSQL {postgres_version}, Redis {redis_version}"),
            postgres_proxy: Proxy::start_opaque(&postgres.address()),
            redis_proxy: Proxy::start_opaque(&redis_port.address().to_string()),
            postgres,
            _redis: redis,
            redis_port,
        })
    }

    /// Sets up the link to a peer's server, and gives its address.
    pub(crate) fn open(&self, peer: Contender, link: Link) -> String {
        match peer {
            Contender::Postgres => link.open(&self.postgres_proxy, self.postgres.address()),
            _ => link.open(&self.redis_proxy, self.redis_port.address().to_string()),
        }
    }

    /// Waits until a run's connections to PostgreSQL have ended, each of which is a process.
    pub(crate) async fn wait_until_idle(&self) {
        eventually("PostgreSQL's connections end", || async { self.postgres_proxy.live_connections() == 0 }).await;
    }
}

pub(crate) async fn connect_to_postgres(address: &str) -> Result<tokio_postgres::Client> {
    let url = format!("postgresql://test@{address}/postgres");
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}
