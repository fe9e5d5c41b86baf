//! Mistakes with `once`, `once_per`, `schedule` and `mark`.

use zklock_runtime::{LockError, distributed_lock};

#[distributed_lock(path = "/a", once = 1, once_per = "1h")]
async fn number_and_period(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", once = "1h")]
async fn period_as_number(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", once_per = "0s")]
async fn no_period(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", once_per = "forever")]
async fn endless_period(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", mark = "before")]
async fn mark_alone(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", once = 1, mark = "during")]
async fn unknown_mark(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", once = 1, mode = "write")]
async fn with_mode(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", once = 1, permits = 2)]
async fn with_permits(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = ["/a", "/b"], once = 1)]
async fn with_list(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/zklock.marks/<id>")]
async fn among_the_marks(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", once = 1, zone = "UTC")]
async fn zone_without_period(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", once_per = "1d", zone = 2)]
async fn offset_as_zone(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", schedule = "0 24 * * *", zone = "UTC")]
async fn bad_field(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", schedule = "0 0 30 FEB *", zone = "UTC")]
async fn never_fires(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", schedule = "@daily")]
async fn schedule_without_zone(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", schedule = "@daily", zone = "UTC", once_per = "1d")]
async fn schedule_and_period(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

#[distributed_lock(path = "/a", once_per = "@daily")]
async fn schedule_as_period(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

fn main() {}
