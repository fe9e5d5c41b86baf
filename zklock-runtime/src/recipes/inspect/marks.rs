//! Lists and reads marks from outside, without taking their locks.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::StreamExt;
use futures_util::stream::{self, TryStreamExt};

use super::Reader;
use crate::client::Client;
use crate::engine::Handle;
use crate::error::{ErrorKind, LockError};
use crate::messages::Request;
use crate::names::mark::{self, MARKS, MarkText};
use crate::names::path;

/// How many marks are read at once.
const CONCURRENT_READS: usize = 128;

/// One mark found by [`Client::marks_under`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MarkStatus {
    /// The path of its lock, without chroot or namespace.
    pub path: String,
    /// The numbers up to this one are done.
    pub number: i64,
    /// Who set it, as they wrote it: escape it before printing.
    pub identity: String,
    /// When it was set, by the server's clock.
    pub at: SystemTime,
}

/// The paths that have a mark, as [`Client::list_marks`] found them.
#[derive(Clone, Debug)]
pub struct MarkList {
    client: Arc<Handle>,
    paths: Vec<String>,
    count_in_root: usize,
}

impl Client {
    /// The [mark](crate::Once) of every path at or below `path` (`"/"` for all) that has one, by path.
    ///
    /// A mark that cannot be read is an error in its place in the list.
    ///
    /// # Errors
    ///
    /// `InvalidPath`, `Unavailable`, or `Denied` if the directory of marks is hidden.
    pub async fn marks_under(&self, path: &str) -> Result<Vec<Result<MarkStatus, LockError>>, LockError> {
        self.list_marks(path).await?.read().await
    }

    /// The paths at or below `path` (`"/"` for all) that have a [mark](crate::Once), without reading those marks.
    ///
    /// # Errors
    ///
    /// As [`marks_under`](Self::marks_under).
    pub async fn list_marks(&self, path: &str) -> Result<MarkList, LockError> {
        let (client, top) = (self.0.clone(), super::parse_top(path)?);
        client.engine.query(Request::Sync).await?;
        let names = Reader::direct(&client).children(client.locate(MARKS, "")).await?;
        // Comparing the start of a name is much cheaper than decoding it.
        let prefix = mark::node_name(&top);
        let candidates = names.iter().filter(|name| name.starts_with(&prefix)).filter_map(|name| mark::lock_path(name));
        let mut paths: Vec<_> = candidates.filter(|path| path::is_at_or_below(path, &top)).collect();
        paths.sort_unstable();
        Ok(MarkList { client, paths, count_in_root: names.len() })
    }
}

impl MarkList {
    /// The paths, sorted, and without chroot or namespace.
    pub fn paths(&self) -> &[String] {
        &self.paths
    }

    /// How many marks the client's whole root has. It has room for 100,000.
    pub fn count_in_root(&self) -> usize {
        self.count_in_root
    }

    /// Reads the mark of each path. A mark that cannot be read is an error in its place, and one that has gone is left out.
    ///
    /// # Errors
    ///
    /// `Unavailable`.
    pub async fn read(&self) -> Result<Vec<Result<MarkStatus, LockError>>, LockError> {
        let reads = stream::iter(self.paths.clone()).map(|path| read_mark(&self.client, path));
        let found: Vec<_> = reads.buffered(CONCURRENT_READS).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }
}

/// The error for the mark in `node`, whose text has this problem.
pub(crate) fn unreadable(node: &str, problem: &str) -> LockError {
    LockError::new(ErrorKind::Config, format!("its mark {node} cannot be read, because {problem}"))
}

/// The inner error concerns this mark alone. `None` if the path has no mark.
pub(crate) async fn read_mark(
    client: &Handle,
    path: String,
) -> Result<Option<Result<MarkStatus, LockError>>, LockError> {
    let node = path::join(&client.locate(MARKS, ""), &mark::node_name(&path));
    let text = match Reader::direct(client).node(node.clone()).await {
        Ok(Some(found)) => MarkText::parse(&found.data).map_err(|problem| unreadable(&node, problem)),
        Ok(None) => return Ok(None),
        Err(error) if error.kind() == ErrorKind::Denied => Err(error),
        Err(error) => return Err(error),
    };
    Ok(Some(match text {
        Ok(MarkText { number, identity, at, .. }) => Ok(MarkStatus { path, number, identity, at }),
        Err(error) => Err(error.at(&path)),
    }))
}
