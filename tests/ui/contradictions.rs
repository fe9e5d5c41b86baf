//! Arguments that exclude each other.

use zklock_runtime::{LockError, distributed_lock};

#[distributed_lock(path = "/a", mode = "read", permits = 2)]
async fn mode_and_permits(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", order = "batched", mode = "write")]
async fn batched_mode(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", order = "batched", permits = 2)]
async fn batched_permits(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = ["/a", "/b"], order = "batched")]
async fn batched_list(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", order = "batched", confirm_release = true)]
async fn batched_confirmed(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

fn main() {}
