//! Values that an argument does not take.

use zklock_runtime::{LockError, distributed_lock};

#[distributed_lock(path = PATH)]
async fn path_not_literal(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = [])]
async fn empty_list(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", timeout = 5)]
async fn timeout_number(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", timeout = "5")]
async fn timeout_no_unit(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", timeout = "99999999999999999999s")]
async fn timeout_too_large(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", hold_at_most = "0s")]
async fn hold_zero(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", hold_at_most = "forever")]
async fn hold_forever(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", client = "")]
async fn client_empty(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", on_lock_error = "busy")]
async fn handler_quoted(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", on_lost = "ignore")]
async fn on_lost_unknown(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", order = "lifo")]
async fn order_unknown(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", mode = read)]
async fn mode_unquoted(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", reentrant = "false")]
async fn flag_quoted(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", permits = 0)]
async fn no_permits(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", permits = -1)]
async fn negative_permits(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", crate = "locks")]
async fn crate_quoted(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", bind = "lock")]
async fn bind_quoted(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", bind = (a, b))]
async fn bind_too_many(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = ["/a", "/b"], bind = lock)]
async fn bind_too_few(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = ["/a", "/b"], bind = (lock, lock))]
async fn bind_twice(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", hold_at_most = "10M")]
async fn months(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

fn main() {}
