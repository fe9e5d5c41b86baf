//! Mistakes that only the type checker can see.

use zklock_runtime::{LockError, distributed_lock};

struct Order {
    id: u64,
}

struct AppError;

#[distributed_lock(path = "/a")]
async fn returns_nothing() {}

#[distributed_lock(path = "/a")]
async fn returns_no_result() -> u64 {
    1
}

#[distributed_lock(path = "/a")]
async fn error_does_not_convert() -> Result<(), AppError> {
    Ok(())
}

#[distributed_lock(path = "/a", on_lock_error = |_| "busy")]
async fn handler_returns_another_type() -> u64 {
    1
}

#[distributed_lock(path = "/a/<order>")]
async fn value_is_not_display(order: Order) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(path = "/a/<order.key>")]
async fn no_such_field(order: Order) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(path = "/a", timeout = seconds)]
async fn timeout_is_no_duration(seconds: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(path = "/a")]
async fn mistake_in_the_body() -> Result<u64, LockError> {
    let count: u64 = "one";
    Ok(count)
}

#[distributed_lock(path = "/a", crate = no_such_crate)]
async fn crate_is_missing() -> Result<(), LockError> {
    Ok(())
}

trait IntoResponse {}
impl IntoResponse for String {}
impl IntoResponse for u16 {}

#[distributed_lock(path = "/a", on_lock_error = |_| 409_u16)]
async fn handler_gives_another_response() -> impl IntoResponse {
    String::new()
}

#[distributed_lock(path = "/a", on_lock_error = |_| 'x')]
async fn handler_gives_another_opaque_type() -> impl std::fmt::Display {
    true
}

fn main() {}
