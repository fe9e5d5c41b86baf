//! The handlers.
//!
//! Each takes its locks before a database connection. Otherwise requests that wait for a lock could use up the pool,
//! while the lock's holder waits for a connection.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use zklock_runtime::{ShieldLayer, distributed_lock};

use crate::database::{Database, Entry};
use crate::error::{ApiError, lock_failed};

#[derive(Deserialize)]
struct Opening {
    balance: u32,
}

#[derive(Serialize)]
struct Balance {
    balance: i64,
}

#[derive(Deserialize)]
struct Transfer {
    from: i64,
    to: i64,
    amount: u32,
}

pub(crate) fn router(database: Database) -> Router {
    Router::new()
        .route("/accounts/{id}", get(balance).put(open_account))
        .route("/transfers", post(transfer))
        .route("/ready", get(ready))
        // axum drops a handler whose client hangs up. Under this layer, a request that has got a lock runs to its end.
        .layer(ShieldLayer::new())
        .with_state(database)
}

async fn balance(State(database): State<Database>, Path(id): Path<i64>) -> Result<Json<Balance>, ApiError> {
    Ok(Json(Balance { balance: database.balance(id).await? }))
}

#[distributed_lock(path = "/accounts/<id>", timeout = "5s", bind = lock, on_lock_error = lock_failed)]
async fn open_account(
    State(database): State<Database>,
    Path(id): Path<i64>,
    Json(opening): Json<Opening>,
) -> Result<StatusCode, ApiError> {
    database.insert(id, opening.balance.into(), lock.token()).await?;
    Ok(StatusCode::CREATED)
}

/// Takes both locks or neither, in an order that cannot deadlock with a transfer the other way.
#[distributed_lock(
    path = ["/accounts/<order.from>", "/accounts/<order.to>"],
    timeout = "5s",
    bind = (payer, payee),
    on_lock_error = lock_failed
)]
async fn transfer(State(database): State<Database>, Json(order): Json<Transfer>) -> Result<StatusCode, ApiError> {
    if order.from == order.to {
        return Err(ApiError::SameAccount);
    }
    let from = database.claim(order.from, payer.token()).await?;
    let to = database.claim(order.to, payee.token()).await?;

    // Here a real service would call others, with no transaction open. That is what the lock is for.
    let amount = i64::from(order.amount);
    if from.balance < amount {
        return Err(ApiError::InsufficientFunds(order.from));
    }
    let (from, to) = (Entry { balance: from.balance - amount, ..from }, Entry { balance: to.balance + amount, ..to });
    database.save_transfer(from, to, amount).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Ready means that a lock could be granted: ZooKeeper answers, and has a quorum.
async fn ready() -> Result<StatusCode, ApiError> {
    if let Err(error) = zklock_runtime::client("default")?.check().await {
        tracing::warn!("not ready: {error}");
        return Ok(StatusCode::SERVICE_UNAVAILABLE);
    }
    Ok(StatusCode::OK)
}
