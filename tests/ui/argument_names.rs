//! Arguments that are missing, unknown, repeated or not `name = value`.

use zklock_runtime::{LockError, distributed_lock};

#[distributed_lock]
async fn no_arguments(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock("/a/<id>")]
async fn unnamed(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", timout = "5s")]
async fn unknown(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", timeout = "5s", timeout = "6s")]
async fn repeated(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", path = "/b")]
async fn repeated_path(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", confirm_release)]
async fn no_value(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", fair)]
async fn unknown_without_value(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a" timeout = "5s")]
async fn no_comma(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

fn main() {}
