//! A service that adds to a balance by reading it and writing it back, with no fence. Only the lock protects it.
//!
//! Usage: `unfenced ADDRESS DATABASE`. Each route, `POST /ROUTE/{id}/{amount}`, is one way to write that. On SIGTERM
//! the server drains and `main` returns, without a call of zklock's `shutdown`.

#[path = "../../../stop.rs"]
mod stop;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use deadpool_postgres::{Manager, Pool, Transaction};
use tokio_postgres::NoTls;
use zklock_runtime::{ErrorKind, LockError, ShieldLayer, distributed_lock, keep_locks};

type Deposit = Path<(i64, i64)>;

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
enum ApiError {
    Lock(#[from] LockError),
    Database(#[from] tokio_postgres::Error),
    Pool(#[from] deadpool_postgres::PoolError),
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let is_timeout = matches!(&self, Self::Lock(error) if error.kind() == ErrorKind::Timeout);
        let status = if is_timeout { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR };
        (status, self.to_string()).into_response()
    }
}

struct Bank {
    pool: Pool,
}

impl Bank {
    #[distributed_lock(path = "/accounts/<id>", timeout = "5s")]
    async fn deposit(&self, id: i64, amount: i64) -> Result<(), ApiError> {
        self.add_and_commit(id, amount).await
    }

    async fn add_and_commit(&self, id: i64, amount: i64) -> Result<(), ApiError> {
        let mut connection = self.pool.get().await?;
        let transaction = connection.transaction().await?;
        add(&transaction, id, amount).await?;
        Ok(transaction.commit().await?)
    }

    async fn commit_after_the_locked_fn(&self, id: i64, amount: i64) -> Result<(), ApiError> {
        let mut connection = self.pool.get().await?;
        let transaction = connection.transaction().await?;
        locked_add(&transaction, id, amount).await?;
        Ok(transaction.commit().await?)
    }
}

async fn add(transaction: &Transaction<'_>, id: i64, amount: i64) -> Result<(), ApiError> {
    let balance: i64 = transaction.query_one("SELECT balance FROM accounts WHERE id = $1", &[&id]).await?.get(0);
    transaction.execute("UPDATE accounts SET balance = $2 WHERE id = $1", &[&id, &(balance + amount)]).await?;
    transaction.execute("INSERT INTO transfers VALUES (txid_current(), -1, $1, $2)", &[&id, &amount]).await?;
    Ok(())
}

#[distributed_lock(path = "/accounts/<id>", timeout = "5s")]
async fn locked_add(transaction: &Transaction<'_>, id: i64, amount: i64) -> Result<(), ApiError> {
    add(transaction, id, amount).await
}

#[distributed_lock(path = "/accounts/<id>", timeout = "5s")]
async fn handler(State(bank): State<Arc<Bank>>, Path((id, amount)): Deposit) -> Result<(), ApiError> {
    bank.add_and_commit(id, amount).await
}

#[distributed_lock(path = "/accounts/<id>", timeout = "5s", on_cancel = "finish")]
async fn finish(State(bank): State<Arc<Bank>>, Path((id, amount)): Deposit) -> Result<(), ApiError> {
    bank.add_and_commit(id, amount).await
}

#[distributed_lock(path = "/accounts/<id>", timeout = "5s", hold_at_most = "2s")]
async fn limited(State(bank): State<Arc<Bank>>, Path((id, amount)): Deposit) -> Result<(), ApiError> {
    bank.add_and_commit(id, amount).await
}

async fn method(State(bank): State<Arc<Bank>>, Path((id, amount)): Deposit) -> Result<(), ApiError> {
    bank.deposit(id, amount).await
}

async fn own_transaction(State(bank): State<Arc<Bank>>, Path((id, amount)): Deposit) -> Result<(), ApiError> {
    bank.commit_after_the_locked_fn(id, amount).await
}

async fn kept_transaction(State(bank): State<Arc<Bank>>, Path((id, amount)): Deposit) -> Result<(), ApiError> {
    keep_locks(bank.commit_after_the_locked_fn(id, amount)).await?
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, database] = &arguments[..] else { return Err("two arguments are needed".into()) };
    let pool = Pool::builder(Manager::new(database.parse()?, NoTls)).max_size(12).build()?;
    drop(pool.get().await?);
    zklock_runtime::client("default")?.check().await?;

    let routes = Router::new()
        .route("/handler/{id}/{amount}", post(handler))
        .route("/method/{id}/{amount}", post(method))
        .route("/finish/{id}/{amount}", post(finish))
        .route("/limited/{id}/{amount}", post(limited))
        .route("/own-transaction/{id}/{amount}", post(own_transaction))
        .route("/kept-transaction/{id}/{amount}", post(kept_transaction));
    let router = routes.clone().nest("/shielded", routes.layer(ShieldLayer::new())).with_state(Arc::new(Bank { pool }));

    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, router).with_graceful_shutdown(async { _ = stop::requested().await }).await?)
}
