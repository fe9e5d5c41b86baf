//! Looking at marks from outside, without their locks.

use std::time::SystemTime;

use futures_util::StreamExt;
use futures_util::stream::{self, TryStreamExt};

use crate::engine::Handle;
use crate::error::{ErrorKind, LockError};
use crate::messages::{Reply, Request};
use crate::names::mark::{self, MARKS, MarkText};
use crate::names::path;

/// How many marks are read at once.
const WIDTH: usize = 64;

/// One mark found by [`Client::marks_under`](crate::Client::marks_under).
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

/// The error for the mark at `place`, whose text has this problem.
pub(crate) fn unreadable(place: &str, problem: &str) -> LockError {
    LockError::new(ErrorKind::Config, format!("its mark {place} cannot be read, because {problem}"))
}

pub(crate) async fn marks_under(client: &Handle, top: &str) -> Result<Vec<Result<MarkStatus, LockError>>, LockError> {
    let top = super::parse_top(top)?;
    client.engine.query(Request::Sync).await?;
    let Some(Reply::Children(names)) = client.engine.query(Request::List(client.locate(MARKS, ""), None)).await? else {
        return Ok(Vec::new());
    };
    let is_under_top = |path: &String| path::is_at_or_below(path, &top);
    let mut paths: Vec<_> = names.iter().filter_map(|name| mark::lock_path(name)).filter(is_under_top).collect();
    paths.sort_unstable();
    let found: Vec<_> = stream::iter(paths).map(|path| read(client, path)).buffered(WIDTH).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

/// The inner error concerns this mark alone. `None` if the mark has just been removed.
async fn read(client: &Handle, path: String) -> Result<Option<Result<MarkStatus, LockError>>, LockError> {
    let place = path::join(&client.locate(MARKS, ""), &mark::node_name(&path));
    let text = match client.engine.query(Request::Read(place.clone(), None)).await {
        Ok(Some(Reply::Node(node))) => MarkText::parse(&node.data).map_err(|problem| unreadable(&place, problem)),
        Ok(_) => return Ok(None),
        Err(error) if error.kind() == ErrorKind::Denied => Err(error),
        Err(error) => return Err(error),
    };
    Ok(Some(match text {
        Ok(MarkText { number, identity, at, .. }) => Ok(MarkStatus { path, number, identity, at }),
        Err(error) => Err(error.at(&path)),
    }))
}
