//! Items that cannot be locked.

use zklock_runtime::distributed_lock as locked;
use zklock_runtime::{LockError, distributed_lock};

#[distributed_lock(path = "/a")]
fn not_async() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(path = "/a")]
struct NotAFn;

trait Api {
    #[distributed_lock(path = "/a")]
    async fn no_body(&self) -> Result<(), LockError>;
}

#[distributed_lock(path = "/a")]
#[distributed_lock(path = "/b")]
async fn stacked() -> Result<(), LockError> {
    Ok(())
}

#[locked(path = "/a")]
#[locked(path = "/b")]
async fn stacked_under_another_name() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(path = "/a/<id>")]
async fn no_parameters() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(path = "/a", bind = lock)]
async fn bind_hides_a_parameter(lock: u8) -> Result<bool, LockError> {
    Ok(lock.is_held())
}

// A rejected fn is still there for its callers, and its body still knows the bound name.
#[distributed_lock(path = "a", bind = lock)]
async fn rejected() -> Result<bool, LockError> {
    Ok(lock.is_held())
}

#[tokio::main]
#[distributed_lock(path = "/a")]
async fn below_tokio_main() -> Result<(), LockError> {
    Ok(())
}

#[async_recursion::async_recursion]
#[distributed_lock(path = "/a")]
async fn below_async_recursion() -> Result<(), LockError> {
    Ok(())
}

fn main() {
    let _ = (not_async(), NotAFn, stacked(), rejected());
}
