//! A parameter or a bound lock that nothing uses is still reported; a parameter in the path counts as used.

#![deny(unused_variables)]

use zklock_runtime::{LockError, distributed_lock};

#[distributed_lock(path = "/a/<id>", bind = lock)]
async fn careless(id: u64, amount: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {
    let _ = careless(1, 2);
}
