//! Several requests, or the several operations of one request, as one multi.

use zookeeper_client::{self as zk, CreateMode, MultiReadResult, MultiWriteError, MultiWriteResult};

use super::operations::{Operations, fault, node};
use crate::messages::{Change, DIR_MARK, Fault, Reply, Request, Response};

/// A transaction that has not been committed.
enum Failure {
    /// The request at this position failed, and nothing was applied.
    At(usize, zk::Error),
    Whole(zk::Error),
}

impl From<zk::Error> for Failure {
    fn from(error: zk::Error) -> Self {
        Self::Whole(error)
    }
}

impl Operations {
    /// For a request that takes several operations by itself.
    pub(super) async fn write_one(&self, request: Request) -> Result<Reply, zk::Error> {
        match self.commit(&[request]).await {
            Ok(mut replies) => replies.pop().ok_or(zk::Error::MarshallingError),
            Err(Failure::At(_, error) | Failure::Whole(error)) => Err(error),
        }
    }

    pub(super) async fn write_all(&self, requests: &[Request]) -> Result<Vec<Response>, zk::Error> {
        match self.commit(requests).await {
            Ok(replies) => Ok(replies.into_iter().map(Ok).collect()),
            Err(Failure::At(failed, error)) => {
                let fault = fault(error)?;
                let fault_at = |position| if position == failed { fault.clone() } else { Fault::RolledBack };
                Ok((0..requests.len()).map(|position| Err(fault_at(position))).collect())
            }
            Err(Failure::Whole(error)) => Err(error),
        }
    }

    async fn commit(&self, requests: &[Request]) -> Result<Vec<Reply>, Failure> {
        let mut multi = self.client.new_multi_writer();
        let (identity, ephemeral) = (&self.ensemble.identity, self.options(CreateMode::EphemeralSequential));
        let container = self.options(CreateMode::Container);
        // For each operation of the multi, the position of the request that it belongs to.
        let mut owners = Vec::with_capacity(requests.len());
        for (position, request) in requests.iter().enumerate() {
            match request {
                Request::Create(node) => multi.add_create(&node.prefix, node.data(identity), &ephemeral)?,
                Request::CreateFirst { dir, node } => {
                    multi.add_create(dir, DIR_MARK, &container)?;
                    owners.push(position);
                    multi.add_create(&node.prefix, node.data(identity), &ephemeral)?;
                }
                Request::Delete(path) => multi.add_delete(path, None)?,
                _ => return Err(zk::Error::MarshallingError.into()),
            }
            owners.push(position);
        }
        if let Some(probe) = zxid_probe(requests) {
            multi.add_create(&probe, &[], &container)?;
            multi.add_delete(&probe, None)?;
        }
        match multi.commit().await {
            Ok(results) => Ok(replies(requests, &owners, &results).ok_or(zk::Error::MarshallingError)?),
            // If only the probe has failed, every request is rolled back, and is then sent again by itself.
            Err(MultiWriteError::OperationFailed { index, source }) => {
                Err(Failure::At(owners.get(index).copied().unwrap_or(requests.len()), source))
            }
            Err(MultiWriteError::RequestFailed { source }) => Err(Failure::Whole(source)),
        }
    }

    /// A change that only the holder of a lock can make.
    ///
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

    pub(super) async fn read_all(&self, requests: &[Request]) -> Result<Vec<Response>, zk::Error> {
        let mut multi = self.client.new_multi_reader();
        for request in requests {
            match request {
                Request::List(path, None) => multi.add_get_children(path)?,
                Request::Read(path, None) => multi.add_get_data(path)?,
                _ => return Err(zk::Error::MarshallingError),
            }
        }
        let results = multi.commit().await?;
        if results.len() != requests.len() {
            return Err(zk::Error::MarshallingError);
        }
        let response = |(request, result)| match (request, result) {
            (&Request::List(..), MultiReadResult::Children { children }) => Ok(Ok(Reply::Children(children))),
            (&Request::Read(..), MultiReadResult::Data { data, stat }) => Ok(Ok(node(data, stat))),
            (_, MultiReadResult::Error { err }) => Ok(Err(fault(err)?)),
            _ => Err(zk::Error::MarshallingError),
        };
        requests.iter().zip(results).map(response).collect()
    }
}

/// The path of a container to create and delete again within the transaction, only to learn its zxid.
///
/// The zxid is the new nodes' token, and in a multi the server tells it only for a container. Nobody ever sees this
/// one, and it needs no permission that a lock does not need anyway.
fn zxid_probe(requests: &[Request]) -> Option<String> {
    if requests.iter().any(|request| matches!(request, Request::CreateFirst { .. })) {
        return None;
    }
    requests.iter().find_map(|request| match request {
        Request::Create(node) => Some(format!("{}zxid", node.prefix)),
        _ => None,
    })
}

/// `None` if the results do not fit the requests.
fn replies(requests: &[Request], owners: &[usize], results: &[MultiWriteResult]) -> Option<Vec<Reply>> {
    let zxid = results.iter().find_map(|result| match result {
        MultiWriteResult::Create { stat, .. } if !stat.is_invalid() => Some(stat.czxid),
        _ => None,
    });
    let reply = |(position, request): (usize, &Request)| {
        let last_operation = owners.partition_point(|owner| *owner <= position) - 1;
        match (request, results.get(last_operation)?) {
            (Request::Create(node) | Request::CreateFirst { node, .. }, MultiWriteResult::Create { path, .. }) => {
                Some(Reply::Created { sequence: path.strip_prefix(&*node.prefix)?.parse().ok()?, zxid })
            }
            (Request::Delete(_), MultiWriteResult::Delete) => Some(Reply::Done),
            _ => None,
        }
    };
    requests.iter().enumerate().map(reply).collect()
}
