//! The worker processes, as seen from outside. [`crate::worker`] describes their commands.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use zklock_tests::Worker;
use zklock_tests::java::{Jvm, Program};

use crate::board::{BOARD_VARIABLE, Board};
use crate::plan::Contender;

pub(crate) struct Crew {
    pub(crate) board: Board,
    board_file: NamedTempFile,
    pools: BTreeMap<(Contender, Option<String>), Vec<Worker>>,
}

impl Crew {
    pub(crate) fn new() -> Result<Self> {
        // In memory if possible, so that no write-back competes with the server's log.
        let board_file = NamedTempFile::new_in("/dev/shm").or_else(|_| NamedTempFile::new())?;
        Ok(Self { board: Board::map(board_file.as_file())?, board_file, pools: BTreeMap::new() })
    }

    /// `count` workers, which stay for later runs. A Rust worker serves one address; a JVM, slow to warm, serves all.
    pub(crate) fn pool(&mut self, contender: Contender, address: &str, count: usize) -> Result<&mut [Worker]> {
        let address = (contender != Contender::Curator).then(|| address.to_owned());
        let pool = self.pools.entry((contender.family(), address)).or_default();
        while pool.len() < count {
            pool.push(spawn(contender, self.board_file.path())?);
        }
        Ok(&mut pool[..count])
    }

    /// A new zklock worker, which belongs to no pool.
    pub(crate) fn new_worker(&self) -> Result<Worker> {
        spawn(Contender::Zklock, self.board_file.path())
    }
}

fn spawn(contender: Contender, board: &Path) -> Result<Worker> {
    let mut command = match contender {
        Contender::Curator => {
            Program::compile("CuratorWorker", include_str!("../peers/CuratorWorker.java")).command(Jvm::Production)
        }
        _ => Command::new(std::env::current_exe()?),
    };
    Ok(Worker::spawn(command.env(BOARD_VARIABLE, board)))
}

/// Has zklock's workers remove their idle directories now, which they would otherwise keep for some seconds.
pub(crate) async fn sweep(workers: &mut [Worker]) -> Result<()> {
    for worker in workers {
        worker.send("sweep");
        ensure!(worker.line().await.is_empty(), "a worker did not sweep");
    }
    Ok(())
}

pub(crate) fn numbers(line: &str) -> Result<Vec<i64>> {
    line.split_whitespace().map(|word| word.parse().with_context(|| format!("a worker answered {line:?}"))).collect()
}
