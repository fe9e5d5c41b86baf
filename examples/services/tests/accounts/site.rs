//! What instances of the service share: a database, and a root on ZooKeeper.

use std::process::Command;

use tempfile::TempDir;
use zklock_runtime::{Client, Config};
use zklock_tests::{Worker, eventually, unique_path};

use crate::instance::{Http, Instance};
use crate::postgres::{Postgres, connect};

pub(crate) const OPENING_BALANCE: i64 = 10_000;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Program {
    /// The example itself.
    Accounts,
    /// See `careless.rs`.
    Careless { on_cancel: &'static str, fence: &'static str },
}

pub(crate) struct Site {
    dir: TempDir,
    pub(crate) database: String,
    pub(crate) sql: tokio_postgres::Client,
}

impl Site {
    pub(crate) async fn new(postgres: &Postgres, zookeeper: &str, settings: &str) -> Self {
        let (dir, database) = (TempDir::new().unwrap(), postgres.new_database().await);
        let config = format!("[clients.default]\nconnect = '{zookeeper}{}'\n{settings}", unique_path("accounts"));
        std::fs::write(dir.path().join("zklock.toml"), config).unwrap();
        Self { dir, sql: connect(&database).await, database }
    }

    pub(crate) async fn start(&self, program: Program) -> Instance {
        let (path, options) = match program {
            Program::Accounts => (env!("CARGO_BIN_EXE_accounts"), vec![]),
            Program::Careless { on_cancel, fence } => (env!("CARGO_BIN_EXE_careless"), vec![on_cancel, fence]),
        };
        let mut command = Command::new(path);
        command.args(["127.0.0.1:0", &self.database]).args(options).current_dir(&self.dir);
        let mut process = Worker::spawn(command.env_clear());
        let http = Http(process.line().await.strip_prefix("listening on ").unwrap().to_owned());
        Instance { process, http }
    }

    pub(crate) fn locks(&self) -> Client {
        Client::new(&Config::from_file(self.dir.path().join("zklock.toml")).unwrap(), "default").unwrap()
    }

    /// Opens the accounts from 0 up to `count`.
    pub(crate) async fn open_accounts(&self, count: u32) {
        self.run(include_str!("../../src/sql/schema.sql")).await;
        let ids = format!("generate_series(0, {count} - 1) AS id");
        self.run(&format!("INSERT INTO accounts SELECT id, {OPENING_BALANCE}, 0 FROM {ids}")).await;
    }

    pub(crate) async fn run(&self, statements: &str) {
        self.sql.batch_execute(statements).await.unwrap();
    }

    pub(crate) async fn number(&self, query: &str) -> i64 {
        self.sql.query_one(&format!("SELECT ({query})::bigint"), &[]).await.unwrap().get(0)
    }

    /// Waits until a connection to this database is in the state that `condition` describes in `pg_stat_activity`.
    pub(crate) async fn wait_for_connection(&self, what: &str, condition: &str) {
        let query = format!("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND {condition}");
        eventually(what, || async { self.number(&query).await > 0 }).await;
    }

    pub(crate) async fn wait_until_a_statement_waits_for_a_row(&self) {
        self.wait_for_connection("a statement waits for a row", "wait_event = 'transactionid'").await;
    }

    /// Whether every balance is what the recorded transfers make it, that is, whether no update was lost.
    pub(crate) async fn is_balanced(&self) -> bool {
        let net = "SELECT coalesce(sum(amount * ((payee = id)::int - (payer = id)::int)), 0) FROM transfers";
        self.number(&format!("SELECT count(*) FROM accounts WHERE balance <> {OPENING_BALANCE} + ({net})")).await == 0
    }
}
