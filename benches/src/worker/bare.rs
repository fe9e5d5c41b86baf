//! The requests that zklock sends for free locks, with no lock behind them. It shows what the server allows.
//!
//! A group of callers shares one multi, which deletes what their last calls made and creates their next nodes. For a new
//! key it creates the directory too. For a recurring key a second multi lists the directories, without waiting for the first.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use zookeeper_client::{Acls, Client, CreateMode, MultiWriteResult, MultiWriter};

use super::load::Load;
use crate::board::Phase;
use crate::plan::{Keys, directory};

/// So many callers share each multi, which then has at most as many operations as one of zklock's.
pub(super) const GROUP: usize = 32;
/// These are as long as the name and the data of zklock's nodes.
const NODE_PREFIX: &str = "_c_00000000-0000-0000-0000-000000000000-lock-";
const IDENTITY: &[u8] = b"bench-worker";

/// Gives the microseconds of each call that ended after the ramp.
pub(super) async fn until_stopped(load: Load, session: Client, callers: Range<usize>) -> Result<Vec<i64>> {
    let ephemeral = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());
    let container = CreateMode::Container.with_acls(Acls::anyone_all());
    let (mut latencies, mut to_delete) = (Vec::new(), Vec::new());
    for count in 0u64.. {
        let start = Instant::now();
        let (mut writes, mut listings) = (deleting(&session, &to_delete)?, session.new_multi_reader());
        let generation = if load.keys == Keys::New { count } else { 0 };
        for caller in callers.clone() {
            let key = format!("{}/{caller}-{generation}", directory(load.run));
            if load.keys == Keys::New || count == 0 {
                writes.add_create(&key, &[], &container)?;
            } else {
                listings.add_get_children(&key)?;
            }
            writes.add_create(&format!("{key}/{NODE_PREFIX}"), IDENTITY, &ephemeral)?;
        }
        // `commit` sends its request at once. An empty multi sends nothing.
        let (written, listed) = (writes.commit(), listings.commit());
        let created = written.await?.into_iter().filter_map(|result| match result {
            MultiWriteResult::Create { path, .. } => Some(path),
            _ => None,
        });
        // In reverse, so that a node goes before its directory.
        to_delete = created.rev().filter(|path| load.keys == Keys::New || path.contains(NODE_PREFIX)).collect();
        listed.await?;

        // The bodies of a group run together, so on one key they are certain to overlap.
        callers.clone().for_each(|caller| load.board.enter(load.slot(caller), 0));
        callers.clone().for_each(|caller| load.board.leave(load.slot(caller)));
        let phase = load.board.phase();
        if phase != Phase::Ramp {
            latencies.extend(callers.clone().map(|_| start.elapsed().as_micros() as i64));
        }
        if phase == Phase::Stop {
            break;
        }
    }
    deleting(&session, &to_delete)?.commit().await?;
    Ok(latencies)
}

fn deleting<'a>(session: &'a Client, paths: &[String]) -> Result<MultiWriter<'a>> {
    let mut multi = session.new_multi_writer();
    for path in paths {
        multi.add_delete(path, None)?;
    }
    Ok(multi)
}
