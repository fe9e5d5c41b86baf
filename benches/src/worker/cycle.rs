//! One call of each Rust contender, written as its users would write it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rslock::LockManager;
use tokio_postgres::Statement;
use zklock_runtime::{LockError, distributed_lock};

use crate::board::Board;
use crate::peers::connect_to_postgres;
use crate::plan::Contender;

pub(super) const SHARED_KEY: &str = "shared";
/// zklock's default, which every contender asks for. For Redis it is the lock's time to live.
const SESSION_TIMEOUT: Duration = Duration::from_secs(20);

#[distributed_lock(path = "/bench/<run>/<key>", bind = lock)]
async fn plain(run: u32, key: &str, board: Board, slot: usize) -> Result<(), LockError> {
    board.body(slot, lock.token().into());
    Ok(())
}

#[distributed_lock(path = "/bench/<run>/<key>", bind = lock, confirm_release = true)]
async fn confirmed(run: u32, key: &str, board: Board, slot: usize) -> Result<(), LockError> {
    board.body(slot, lock.token().into());
    Ok(())
}

/// A body that takes this long.
pub(super) async fn work(slot: usize, token: i64, time: Duration, board: Board) {
    board.enter(slot, token);
    // The timer rounds up to a whole millisecond, so this is the body's time on average.
    tokio::time::sleep(time - Duration::from_micros(500)).await;
    board.leave(slot);
}

/// What the callers of one process share.
pub(super) enum Connection {
    /// The registered client.
    Zklock,
    /// Only the address, since an advisory lock takes up its connection.
    Postgres(String),
    Redis(LockManager),
    Bare(zookeeper_client::Client),
}

impl Connection {
    pub(super) async fn open(address: &str, contender: Contender) -> Result<Self> {
        Ok(match contender {
            Contender::Zklock | Contender::Confirm => {
                zklock_runtime::init(format!("[clients.default]\nconnect = \"{address}\"").parse()?)?;
                zklock_runtime::client("default")?.check().await?;
                Self::Zklock
            }
            Contender::Postgres => Self::Postgres(address.to_owned()),
            Contender::Redis => Self::Redis(LockManager::new(vec![format!("redis://{address}")])),
            Contender::Bare => {
                let connector = zookeeper_client::Client::connector().with_session_timeout(SESSION_TIMEOUT);
                let session = connector.connect(address).await?;
                ensure!(crate::os::disable_nagle() > 0, "cannot set TCP_NODELAY, which zklock has");
                Self::Bare(session)
            }
            Contender::Curator => bail!("Curator runs in a JVM"),
        })
    }
}

/// What one caller needs for its calls.
pub(super) enum Caller {
    Zklock,
    Confirm,
    Postgres { client: tokio_postgres::Client, lock: Statement, unlock: Statement },
    Redis(LockManager),
}

impl Caller {
    pub(super) async fn new(connection: &Connection, contender: Contender) -> Result<Self> {
        Ok(match connection {
            Connection::Zklock if contender == Contender::Confirm => Self::Confirm,
            Connection::Zklock => Self::Zklock,
            Connection::Postgres(address) => {
                let client = connect_to_postgres(address).await?;
                let (lock, unlock) = tokio::try_join!(
                    client.prepare("SELECT pg_advisory_lock($1)"),
                    client.prepare("SELECT pg_advisory_unlock($1)")
                )?;
                Self::Postgres { client, lock, unlock }
            }
            Connection::Redis(manager) => Self::Redis(manager.clone()),
            Connection::Bare(_) => bail!("the bare loop has no single callers"),
        })
    }

    pub(super) async fn call(&self, run: u32, key: &str, board: Board, slot: usize) -> Result<()> {
        match self {
            Self::Zklock => plain(run, key, board, slot).await?,
            Self::Confirm => confirmed(run, key, board, slot).await?,
            Self::Postgres { client, lock, unlock } => {
                let mut hasher = DefaultHasher::new();
                (run, key).hash(&mut hasher);
                let number = hasher.finish().cast_signed();
                client.execute(lock, &[&number]).await?;
                board.body(slot, 0);
                client.execute(unlock, &[&number]).await?;
            }
            Self::Redis(manager) => {
                let guard = manager.acquire(format!("/bench/{run}/{key}").as_bytes(), SESSION_TIMEOUT).await?;
                board.body(slot, 0);
                guard.release().await;
            }
        }
        Ok(())
    }
}
