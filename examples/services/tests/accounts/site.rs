//! What instances of the service share: a database, and a root on ZooKeeper.

use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use zklock_runtime::{Client, Config};
use zklock_tests::{ClientBuilder, Postgres, Worker, eventually, unique_path};

use crate::instance::{Http, Instance, wait_for_log};

pub(crate) const OPENING_BALANCE: i64 = 10_000;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Program {
    /// The listing of docs/guide.md.
    Guide,
    /// The example itself.
    Accounts,
    /// See `careless.rs`.
    Careless { on_cancel: &'static str, fence: &'static str },
    /// See `unfenced.rs`.
    Unfenced,
}

pub(crate) struct Site {
    dir: TempDir,
    pub(crate) database: String,
    pub(crate) sql: tokio_postgres::Client,
}

impl Site {
    pub(crate) async fn new(postgres: &Postgres, zookeeper: &str, settings: &str) -> Self {
        let (dir, database) = (TempDir::new().unwrap(), postgres.new_database().await);
        let config = ClientBuilder::new(&format!("{zookeeper}{}", unique_path("accounts"))).toml(settings).text();
        std::fs::write(dir.path().join("zklock.toml"), config).unwrap();
        Self { dir, sql: connect(&database).await, database }
    }

    pub(crate) async fn start(&self, program: Program) -> Instance {
        let (address, database) = ("127.0.0.1:0", &*self.database);
        let (path, arguments) = match program {
            Program::Guide => (env!("CARGO_BIN_EXE_guide"), vec![]),
            Program::Accounts => (env!("CARGO_BIN_EXE_accounts"), vec![address, database]),
            Program::Careless { on_cancel, fence } => {
                (env!("CARGO_BIN_EXE_careless"), vec![address, database, on_cancel, fence])
            }
            Program::Unfenced => (env!("CARGO_BIN_EXE_unfenced"), vec![address, database]),
        };
        let mut command = Command::new(path);
        command.env_clear().env("LISTEN_ADDRESS", address).env("DATABASE_URL", database);
        let mut process = Worker::spawn(command.args(arguments).current_dir(&self.dir));
        let http = Http(wait_for_log(&mut process, "listening on ").await);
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
    async fn wait_for_connection(&self, what: &str, condition: &str) {
        let query = format!("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND {condition}");
        eventually(what, || async { self.number(&query).await > 0 }).await;
    }

    /// Runs a statement inside each `COMMIT` that records a transfer for which `condition` holds.
    async fn on_commit(&self, condition: &str, statement: &str) {
        let function = format!("RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {statement}; RETURN NULL; END'");
        let trigger = "AFTER INSERT ON transfers DEFERRABLE INITIALLY DEFERRED FOR EACH ROW";
        self.run(&format!("CREATE FUNCTION slow() {function}")).await;
        self.run(&format!("CREATE CONSTRAINT TRIGGER slow {trigger} WHEN ({condition}) EXECUTE FUNCTION slow()")).await;
    }

    /// Makes every `COMMIT` take this long. Meanwhile it shows its amount as an advisory lock.
    pub(crate) async fn slow_commits_down(&self, to: Duration) {
        let statement = format!("PERFORM pg_advisory_xact_lock_shared(NEW.amount), pg_sleep({})", to.as_secs_f64());
        self.on_commit("true", &statement).await;
    }

    /// Waits until a [slowed](Self::slow_commits_down) `COMMIT` of a transfer of this amount is under way.
    pub(crate) async fn wait_for_the_commit_of(&self, amount: u32) {
        let here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())";
        let query =
            format!("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = {amount} AND {here}");
        while self.number(&query).await == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Makes the `COMMIT` of a transfer of 1 wait for [`Self::let_commits_go`].
    pub(crate) async fn hold_up_commits(&self) {
        self.on_commit("NEW.amount = 1", "PERFORM pg_advisory_xact_lock(1)").await;
        self.run("SELECT pg_advisory_lock(1)").await;
    }

    pub(crate) async fn wait_until_a_commit_is_held_up(&self) {
        self.wait_for_connection("the COMMIT is held up", "wait_event = 'advisory' AND query = 'COMMIT'").await;
    }

    pub(crate) async fn let_commits_go(&self) {
        self.run("SELECT pg_advisory_unlock(1)").await;
    }

    pub(crate) async fn wait_until_a_statement_waits_for_a_row(&self) {
        self.wait_for_connection("a statement waits for a row", "wait_event = 'transactionid'").await;
    }

    /// By how much the balances differ, in all, from what the recorded transfers make them.
    pub(crate) async fn lost_money(&self) -> i64 {
        let net = "SELECT coalesce(sum(amount * ((payee = id)::int - (payer = id)::int)), 0) FROM transfers";
        self.number(&format!("SELECT sum(abs({OPENING_BALANCE} + ({net}) - balance)) FROM accounts")).await
    }

    /// Whether no update was lost.
    pub(crate) async fn is_balanced(&self) -> bool {
        self.lost_money().await == 0
    }
}

pub(crate) async fn connect(url: &str) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}
