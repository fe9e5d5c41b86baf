//! Accounts in SQLite, behind a fence.
//!
//! zklock drops a handler that has lost its lock, but cannot recall a write that is on its way: here, one on a blocking
//! thread of a process that was frozen. So each row keeps the highest token that has used it, and refuses lower ones.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use zklock_runtime::FencingToken;

use crate::error::ApiError;

const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS accounts (id INTEGER PRIMARY KEY, balance INTEGER NOT NULL, fence INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS transfers (token INTEGER PRIMARY KEY, payer INTEGER, payee INTEGER, amount INTEGER);
";

/// An account as one holder of its lock sees it.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) id: u32,
    pub(crate) balance: i64,
    pub(crate) token: i64,
}

#[derive(Clone)]
pub(crate) struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub(crate) fn open(file: &str) -> rusqlite::Result<Self> {
        let connection = Connection::open(file)?;
        connection.busy_timeout(Duration::from_secs(30))?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    pub(crate) async fn balance(&self, id: u32) -> Result<i64, ApiError> {
        self.call(move |sql| balance(sql, id)).await
    }

    pub(crate) async fn insert(&self, id: u32, balance: u32, token: FencingToken) -> Result<(), ApiError> {
        const INSERT: &str = "INSERT OR IGNORE INTO accounts VALUES (?1, ?2, ?3)";
        let inserted = self.call(move |sql| Ok(sql.execute(INSERT, (id, balance, i64::from(token)))?)).await?;
        if inserted == 0 { Err(ApiError::AccountExists(id)) } else { Ok(()) }
    }

    /// Reads an account and raises its fence. If only writes raised it, a former holder's write could still land
    /// between this read and our write, and be overwritten.
    pub(crate) async fn claim(&self, id: u32, token: FencingToken) -> Result<Entry, ApiError> {
        const CLAIM: &str = "UPDATE accounts SET fence = ?2 WHERE id = ?1 AND fence <= ?2";
        let token = i64::from(token);
        self.call(move |sql| {
            let transaction = sql.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let balance = balance(&transaction, id)?;
            if transaction.execute(CLAIM, (id, token))? == 0 {
                return Err(ApiError::Fenced(id));
            }
            transaction.commit()?;
            Ok(Entry { id, balance, token })
        })
        .await
    }

    /// Writes both balances and the record of the transfer, or nothing.
    pub(crate) async fn save_transfer(&self, from: Entry, to: Entry, amount: i64) -> Result<(), ApiError> {
        self.call(move |sql| {
            // Logged here, since the handler may have been dropped by the time that the outcome is known.
            println!("transfer {}: saving, from {} to {}", from.token, from.id, to.id);
            let outcome = save_transfer(sql, from, to, amount);
            match &outcome {
                Ok(()) => println!("transfer {}: saved", from.token),
                Err(error) => println!("transfer {}: refused: {error}", from.token),
            }
            outcome
        })
        .await
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let connection = self.0.clone();
        tokio::task::spawn_blocking(move || work(&mut connection.lock().unwrap_or_else(PoisonError::into_inner)))
            .await?
    }
}

fn balance(sql: &Connection, id: u32) -> Result<i64, ApiError> {
    let balance = sql.query_one("SELECT balance FROM accounts WHERE id = ?1", [id], |row| row.get(0));
    balance.optional()?.ok_or(ApiError::NoSuchAccount(id))
}

fn save_transfer(sql: &mut Connection, from: Entry, to: Entry, amount: i64) -> Result<(), ApiError> {
    const SAVE: &str = "UPDATE accounts SET balance = ?2, fence = ?3 WHERE id = ?1 AND fence <= ?3";
    let transaction = sql.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for Entry { id, balance, token } in [from, to] {
        if transaction.execute(SAVE, (id, balance, token))? == 0 {
            return Err(ApiError::Fenced(id));
        }
    }
    transaction.execute("INSERT INTO transfers VALUES (?1, ?2, ?3, ?4)", (from.token, from.id, to.id, amount))?;
    Ok(transaction.commit()?)
}
