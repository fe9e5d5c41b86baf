//! A locked fn that nobody calls is still reported.

#![deny(dead_code)]

use zklock_runtime::{LockError, distributed_lock};

#[distributed_lock(path = "/a")]
async fn never_called() -> Result<(), LockError> {
    Ok(())
}

fn main() {}
