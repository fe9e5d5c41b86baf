//! A change that only the holder of a lock can make, as one multi.

use zookeeper_client::{self as zk, CreateMode, MultiWriteResult};

use super::operations::{Operations, node};
use crate::messages::{Change, Reply};

impl Operations {
    /// Deleting and creating needs only the permissions that a lock needs, and gives the node this client's ACL.
    pub(super) async fn fenced(&self, holder: &str, path: &str, change: &Change) -> Result<Reply, zk::Error> {
        let mut multi = self.client.new_multi_writer();
        multi.add_check_version(holder, -1)?;
        if let Change::Replace(_) | Change::Remove = change {
            multi.add_delete(path, None)?;
        }
        if let Change::Create(data) | Change::Replace(data) = change {
            multi.add_create(path, data, &self.options(CreateMode::Persistent))?;
        }
        let Change::Rehearse(data) = change else {
            multi.commit().await?;
            return Ok(Reply::Done);
        };
        // In a multi, the server gives the stat only of a container.
        multi.add_create(path, data, &self.options(CreateMode::Container))?;
        multi.add_delete(path, None)?;
        let created = multi.commit().await?.into_iter().find_map(|result| match result {
            MultiWriteResult::Create { stat, .. } if !stat.is_invalid() => Some(node(Vec::new(), stat)),
            _ => None,
        });
        created.ok_or(zk::Error::Unimplemented)
    }
}
