//! The axum service, as real processes on a real ZooKeeper.

mod instance;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use rusqlite::Connection;
use tempfile::TempDir;
use tokio::task::JoinSet;
use zklock_runtime::{Client, Config};
use zklock_tests::{Server, Signal, eventually, unique_path, within};

use self::instance::{Http, Instance};

const ACCOUNTS: u32 = 3;
const OPENING_BALANCE: i64 = 10_000;

fn site(connect: &str, settings: &str) -> TempDir {
    let dir = TempDir::new().unwrap();
    let config = format!("[clients.default]\nconnect = '{connect}{}'\n{settings}", unique_path("accounts"));
    std::fs::write(dir.path().join("zklock.toml"), config).unwrap();
    dir
}

/// Callers that send random transfers to one instance until it is gone or they are stopped.
struct Load {
    callers: JoinSet<()>,
    stopped: Arc<AtomicBool>,
    confirmed: Arc<AtomicU32>,
}

impl Load {
    fn start(http: &Http, seed: u64) -> Self {
        let mut load = Self { callers: JoinSet::new(), stopped: Arc::default(), confirmed: Arc::default() };
        for caller in 0..3 {
            let (http, stopped, confirmed) = (http.clone(), load.stopped.clone(), load.confirmed.clone());
            let mut random = fastrand::Rng::with_seed(seed + caller);
            load.callers.spawn(async move {
                while !stopped.load(SeqCst) {
                    let from = random.u32(..ACCOUNTS);
                    let to = (from + random.u32(1..ACCOUNTS)) % ACCOUNTS;
                    let Some(status) = http.transfer(from, to, random.u32(1..50)).await else { return };
                    confirmed.fetch_add((status == 204).into(), SeqCst);
                }
            });
        }
        load
    }

    async fn makes_progress(&self) {
        let goal = self.confirmed.load(SeqCst) + 20;
        eventually("transfers succeed", || async { self.confirmed.load(SeqCst) >= goal }).await;
    }

    async fn stop(self) -> i64 {
        self.stopped.store(true, SeqCst);
        within("the callers end", self.callers.join_all()).await;
        self.confirmed.load(SeqCst).into()
    }
}

fn number(sql: &Connection, query: &str) -> i64 {
    sql.query_one(query, [], |row| row.get(0)).unwrap()
}

/// Freezes `instance` after it has begun to save a transfer and before that commits. Gives its token and its payer.
async fn freeze_in_mid_write(instance: &mut Instance, sql: &Connection) -> (i64, u32) {
    loop {
        // While the test has SQLite's write lock, nothing commits, and the instance cannot be frozen holding it.
        eventually("SQLite's write lock", || async { sql.execute_batch("BEGIN IMMEDIATE").is_ok() }).await;
        let mut last = None;
        while let Some(line) = instance.process.line_within(Duration::from_millis(30)).await {
            last = Some(line);
        }
        let saving = last.and_then(|line| {
            let (token, accounts) = line.strip_prefix("transfer ")?.split_once(": saving, from ")?;
            Some((token.parse::<i64>().ok()?, accounts.split(' ').next()?.parse().ok()?))
        });
        let unsaved = |token| number(sql, &format!("SELECT count(*) FROM transfers WHERE token = {token}")) == 0;
        let caught = saving.filter(|&(token, _)| unsaved(token));
        if caught.is_some() {
            instance.process.freeze();
        }
        sql.execute_batch("ROLLBACK").unwrap();
        match caught {
            Some(caught) => return caught,
            None => tokio::time::sleep(Duration::from_millis(fastrand::u64(1..20))).await,
        }
    }
}

#[tokio::test]
async fn the_balances_add_up_after_a_freeze_in_mid_write_and_a_crash() {
    let site = site(&Server::shared().await.address(), "session_timeout = '4s'");
    let (mut a, mut b) = (Instance::start(site.path()).await, Instance::start(site.path()).await);
    for id in 0..ACCOUNTS {
        eventually("the account opens", || async { matches!(a.http.open(id, OPENING_BALANCE).await, Some(201 | 409)) })
            .await;
    }
    let sql = Connection::open(site.path().join("accounts.db")).unwrap();
    sql.busy_timeout(Duration::from_millis(20)).unwrap();
    let (on_a, on_b) = (Load::start(&a.http, 100), Load::start(&b.http, 200));
    on_a.makes_progress().await;
    on_b.makes_progress().await;

    let (token, payer) = within("a write in flight", freeze_in_mid_write(&mut a, &sql)).await;
    let later = format!("SELECT count(*) FROM transfers WHERE token > {token} AND payer = {payer}");
    eventually("the other instance uses the frozen one's account", || async { number(&sql, &later) > 0 }).await;
    a.process.thaw();
    let outcome = a.process.line().await;
    assert!(outcome.starts_with(&format!("transfer {token}: refused: a later holder")), "{outcome}");
    on_a.makes_progress().await;

    b.process.kill();
    on_a.makes_progress().await;
    let confirmed = on_a.stop().await + on_b.stop().await;

    assert!(number(&sql, "SELECT count(*) FROM transfers") >= confirmed);
    assert_eq!(number(&sql, "SELECT sum(balance) FROM accounts"), i64::from(ACCOUNTS) * OPENING_BALANCE);
    for id in 0..ACCOUNTS {
        let net = number(&sql, &format!("SELECT sum(amount * ((payee = {id}) - (payer = {id}))) FROM transfers"));
        let expected = format!(r#"{{"balance":{}}}"#, OPENING_BALANCE + net);
        assert_eq!(a.http.request(&format!("GET /accounts/{id}"), "").await, Some((200, expected)));
    }
}

#[tokio::test]
async fn sigterm_lets_a_waiting_request_finish() {
    let site = site(&Server::shared().await.address(), "");
    let Instance { mut process, http } = Instance::start(site.path()).await;
    let client = Client::new(&Config::from_file(site.path().join("zklock.toml")).unwrap(), "default").unwrap();
    let lock = client.lock("/accounts/1");
    let guard = lock.acquire().await.unwrap();

    let request = tokio::spawn(async move { http.open(1, 5).await });
    eventually("the request waits", || async { lock.participants().await.unwrap().len() == 2 }).await;
    process.signal(Signal::TERM);
    process.expect("finishing the requests in progress").await;
    guard.release().await;

    assert_eq!(request.await.unwrap(), Some(201));
    process.wait_for_success().await;
    assert!(lock.participants().await.unwrap().is_empty());
}

#[tokio::test]
async fn readiness_and_errors_have_statuses_of_their_own() {
    let proxy = Server::shared().await.proxy();
    proxy.refuse();
    let site = site(&proxy.address(), "connect_timeout = '2s'");
    let Instance { process: _process, http } = Instance::start(site.path()).await;
    assert_eq!(tokio::join!(http.status("GET /ready", ""), http.open(1, 10)), (Some(503), Some(503)));

    proxy.heal();
    eventually("it is ready", || async { http.status("GET /ready", "").await == Some(200) }).await;
    assert_eq!([http.open(1, 10).await, http.open(2, 0).await, http.open(2, 0).await], [201, 201, 409].map(Some));
    for (from, to, amount, status) in [(1, 2, 11, 409), (1, 1, 1, 422), (1, 3, 1, 404), (1, 2, 10, 204)] {
        assert_eq!(http.transfer(from, to, amount).await, Some(status), "{amount} from {from} to {to}");
    }
}

#[tokio::test]
async fn a_read_raises_the_fence_and_is_refused_by_a_higher_one() {
    let site = site(&Server::shared().await.address(), "");
    let Instance { process: _process, http } = Instance::start(site.path()).await;
    assert_eq!([http.open(1, 0).await, http.open(2, 0).await], [Some(201); 2]);
    let sql = Connection::open(site.path().join("accounts.db")).unwrap();
    let fence = || number(&sql, "SELECT fence FROM accounts WHERE id = 1");

    // For lack of money, these transfers only read.
    let before = fence();
    assert_eq!(http.transfer(1, 2, 5).await, Some(409));
    assert!(fence() > before);
    sql.execute("UPDATE accounts SET fence = ?1", [i64::MAX]).unwrap();
    assert_eq!(http.transfer(1, 2, 5).await, Some(503));
}
