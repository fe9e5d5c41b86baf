//! The service's transfer with its protections made optional, so that the tests can show what each one prevents.
//!
//! Usage: `careless ADDRESS DATABASE drop|finish none|on-write|before-read`.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use tokio_postgres::NoTls;
use zklock_runtime::{HeldLock, distributed_lock};

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone)]
struct Settings {
    database: String,
    finishes_on_cancel: bool,
    fence: Fence,
}

#[derive(Clone, Copy, PartialEq)]
enum Fence {
    None,
    /// A plain read, and a fenced write in the same transaction.
    OnWrite,
    BeforeRead,
}

#[derive(serde::Deserialize)]
struct Transfer {
    from: i64,
    to: i64,
    amount: i64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, database, on_cancel, fence] = &arguments[..] else { return Err("four arguments are needed".into()) };
    let fence = match &**fence {
        "none" => Fence::None,
        "on-write" => Fence::OnWrite,
        "before-read" => Fence::BeforeRead,
        other => return Err(format!("{other:?} is no kind of fence").into()),
    };
    let settings = Settings { database: database.clone(), finishes_on_cancel: on_cancel == "finish", fence };
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, Router::new().route("/transfers", post(handle)).with_state(settings)).await?)
}

async fn handle(State(settings): State<Settings>, Json(order): Json<Transfer>) -> StatusCode {
    let outcome =
        if settings.finishes_on_cancel { finished(settings, order).await } else { dropped(settings, order).await };
    outcome.map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::NO_CONTENT)
}

#[distributed_lock(path = "/accounts/<id>", each(id = [order.from, order.to]), bind = locks)]
async fn dropped(settings: Settings, order: Transfer) -> Outcome {
    transfer(&settings, &order, &locks).await
}

#[distributed_lock(path = "/accounts/<id>", each(id = [order.from, order.to]), bind = locks, on_cancel = "finish")]
async fn finished(settings: Settings, order: Transfer) -> Outcome {
    transfer(&settings, &order, &locks).await
}

async fn transfer(settings: &Settings, order: &Transfer, locks: &[HeldLock]) -> Outcome {
    let (mut client, connection) = tokio_postgres::connect(&settings.database, NoTls).await?;
    tokio::spawn(connection);
    let transaction = client.transaction().await?;
    for ((id, change), lock) in [(order.from, -order.amount), (order.to, order.amount)].into_iter().zip(locks) {
        let token = i64::from(lock.token());
        let row = match settings.fence {
            Fence::BeforeRead => transaction.query_one(include_str!("../../src/sql/claim.sql"), &[&id, &token]).await?,
            _ => transaction.query_one("SELECT balance FROM accounts WHERE id = $1", &[&id]).await?,
        };
        let balance = row.get::<_, i64>(0) + change;
        let written = match settings.fence {
            Fence::None => {
                transaction.execute("UPDATE accounts SET balance = $2 WHERE id = $1", &[&id, &balance]).await?
            }
            _ => transaction.execute(include_str!("../../src/sql/save.sql"), &[&id, &token, &balance]).await?,
        };
        if written == 0 {
            return Err("fenced".into());
        }
    }
    let record = "INSERT INTO transfers VALUES ($1, $2, $3, $4)";
    transaction.execute(record, &[&i64::from(locks[0].token()), &order.from, &order.to, &order.amount]).await?;
    Ok(transaction.commit().await?)
}
