//! Mistakes with `on_cancel` and `blocking`.

use std::rc::Rc;

use zklock_runtime::{LockError, distributed_lock};

#[distributed_lock(path = "/a", on_cancel = "cancel")]
async fn unknown_word(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", on_cancel = "finish")]
async fn borrowed(name: &str) -> Result<u64, LockError> {
    Ok(name.len() as u64)
}

struct Service(u64);

impl Service {
    #[distributed_lock(path = "/a", on_cancel = "finish")]
    async fn borrowed_self(&self) -> Result<u64, LockError> {
        Ok(self.0)
    }
}

#[async_trait::async_trait]
trait Api: ToString {
    #[distributed_lock(path = "/a", on_cancel = "finish")]
    async fn borrowed_self(&self) -> Result<String, LockError> {
        Ok(self.to_string())
    }
}

#[distributed_lock(path = "/a", on_cancel = "finish")]
async fn not_send(id: Rc<u64>) -> Result<u64, LockError> {
    Ok(*id)
}

#[distributed_lock(path = "/a", blocking = true)]
async fn blocking_and_async(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", blocking = true, on_cancel = "finish")]
fn blocking_and_on_cancel(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

fn main() {}
