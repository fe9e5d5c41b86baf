//! Accounts in PostgreSQL, behind a fence.
//!
//! zklock drops a handler that has lost its lock, but cannot recall a statement that is on its way, such as the `COMMIT`
//! of an instance that was frozen or killed. So each row keeps the highest token that has used it, and refuses lower ones.

use deadpool_postgres::{Manager, Pool};
use tokio_postgres::NoTls;
use zklock_runtime::FencingToken;

use crate::error::ApiError;

const SCHEMA: &str = include_str!("sql/schema.sql");
const CLAIM: &str = include_str!("sql/claim.sql");
const SAVE: &str = include_str!("sql/save.sql");

/// An account as one holder of its lock sees it.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) id: i64,
    pub(crate) balance: i64,
    pub(crate) token: i64,
}

#[derive(Clone)]
pub(crate) struct Database(Pool);

impl Database {
    pub(crate) async fn open(url: &str) -> Result<Self, Box<dyn std::error::Error>> {
        let mut config: tokio_postgres::Config = url.parse()?;
        // Without a limit, an instance that is frozen inside a transaction would keep its rows from the next holder.
        config.options("-c idle_in_transaction_session_timeout=5s");
        let pool = Pool::builder(Manager::new(config, NoTls)).max_size(16).build()?;
        pool.get().await?.batch_execute(SCHEMA).await?;
        Ok(Self(pool))
    }

    pub(crate) async fn balance(&self, id: i64) -> Result<i64, ApiError> {
        let row = self.0.get().await?.query_opt("SELECT balance FROM accounts WHERE id = $1", &[&id]).await?;
        Ok(row.ok_or(ApiError::NoSuchAccount(id))?.try_get(0)?)
    }

    pub(crate) async fn insert(&self, id: i64, balance: i64, token: FencingToken) -> Result<(), ApiError> {
        const INSERT: &str = "INSERT INTO accounts VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        let inserted = self.0.get().await?.execute(INSERT, &[&id, &balance, &i64::from(token)]).await?;
        if inserted == 0 { Err(ApiError::AccountExists(id)) } else { Ok(()) }
    }

    /// Raises an account's fence and reads it, in one statement.
    ///
    /// That waits for a former holder's write that is being committed, and shuts out any that comes later. A plain
    /// `SELECT` would do neither, and our own write would then overwrite the former holder's.
    pub(crate) async fn claim(&self, id: i64, token: FencingToken) -> Result<Entry, ApiError> {
        let token = i64::from(token);
        let row = self.0.get().await?.query_opt(CLAIM, &[&id, &token]).await?;
        match row {
            Some(row) => Ok(Entry { id, balance: row.try_get(0)?, token }),
            // No row means either of two things, and the read tells which.
            None => self.balance(id).await.and(Err(ApiError::Fenced(id))),
        }
    }

    /// Writes both balances and the record of the transfer, or nothing.
    pub(crate) async fn save_transfer(&self, from: Entry, to: Entry, amount: i64) -> Result<(), ApiError> {
        const RECORD: &str = "INSERT INTO transfers VALUES ($1, $2, $3, $4)";
        let mut connection = self.0.get().await?;
        let transaction = connection.transaction().await?;
        for Entry { id, balance, token } in [from, to] {
            if transaction.execute(SAVE, &[&id, &token, &balance]).await? == 0 {
                return Err(ApiError::Fenced(id));
            }
        }
        transaction.execute(RECORD, &[&from.token, &from.id, &to.id, &amount]).await?;
        Ok(transaction.commit().await?)
    }
}
