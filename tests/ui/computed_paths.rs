//! Mistakes in `values` and `each`.

use zklock_runtime::{LockError, distributed_lock};

#[distributed_lock(path = paths)]
async fn path_is_a_parameter(paths: Vec<String>) -> Result<u64, LockError> {
    Ok(0)
}

#[distributed_lock(path = "/a/<n>", values = 3)]
async fn no_parentheses(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a/<n>", values(id % 64))]
async fn no_name(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a/<n>", value(n = 1))]
async fn misspelt(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a/<id>", values(n = 1))]
async fn unused(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a/<id>", values(id = id % 64))]
async fn name_of_a_parameter(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a/<n>", values(n = 1), each(n = [1]))]
async fn name_twice(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a/<n>/<m>", each(n = [1], m = [2]))]
async fn two_iterables(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = ["/a/<n>", "/b"], each(n = [1]))]
async fn each_with_a_list(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a/<n>", each(n = [1]), order = "batched")]
async fn each_batched(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a/<n>", each(n = [1, 2]), bind = (a, b))]
async fn each_bound_twice(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a/<n>", each(n = id))]
async fn not_iterable(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a/<n>", values(n = vec![id]))]
async fn not_display(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a/<n>", each(n = ids))]
async fn consumed(ids: Vec<u64>) -> Result<u64, LockError> {
    Ok(ids[0])
}

fn main() {}
