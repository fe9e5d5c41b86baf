//! The guide's program and the accounts service, as real processes on a real ZooKeeper and a real PostgreSQL.

mod guide;
mod instance;
mod kept_locks;
mod lost_updates;
mod site;
mod slow_commit;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use tokio::task::JoinSet;
use zklock_tests::{Postgres, Server, Signal, eventually, within};

use self::instance::{Http, Instance, wait_for_log};
use self::site::{OPENING_BALANCE, Program, Site, connect};

const ACCOUNTS: u32 = 3;

async fn site(settings: &str) -> (Postgres, Site) {
    let postgres = Postgres::start().await;
    let site = Site::new(&postgres, &Server::shared().await.address(), settings).await;
    (postgres, site)
}

/// Callers that send random transfers to one instance until it is gone or they are stopped. Some hang up early.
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
                    let Some(request) = http.begin_transfer(from, to, random.u32(1..50)).await else { return };
                    if random.u8(..4) == 0 {
                        tokio::time::sleep(Duration::from_millis(random.u64(..40))).await;
                        continue;
                    }
                    let Some((status, _)) = request.response().await else { return };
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

#[tokio::test]
async fn the_balances_add_up_after_hang_ups_a_freeze_and_a_crash_under_load() {
    let (_postgres, site) = site("session_timeout = '4s'").await;
    let (mut a, mut b) = tokio::join!(site.start(Program::Accounts), site.start(Program::Accounts));
    for id in 0..ACCOUNTS {
        eventually("the account opens", || async { matches!(a.http.open(id, OPENING_BALANCE).await, Some(201 | 409)) })
            .await;
    }
    let (on_a, on_b) = (Load::start(&a.http, 100), Load::start(&b.http, 200));
    on_a.makes_progress().await;
    on_b.makes_progress().await;

    a.process.freeze();
    on_b.makes_progress().await;
    a.process.thaw();
    on_a.makes_progress().await;

    b.process.kill();
    on_a.makes_progress().await;
    let confirmed = on_a.stop().await + on_b.stop().await;
    // The bodies of callers that hung up may still be running.
    let all = site.locks().lock_all((0..ACCOUNTS).map(|id| format!("/accounts/{id}")));
    let _guard = within("the last bodies end", all.acquire()).await.unwrap();

    assert!(site.number("SELECT count(*) FROM transfers").await >= confirmed);
    assert_eq!(site.number("SELECT sum(balance) FROM accounts").await, i64::from(ACCOUNTS) * OPENING_BALANCE);
    assert!(site.is_balanced().await);
    for id in 0..ACCOUNTS {
        let balance = site.number(&format!("SELECT balance FROM accounts WHERE id = {id}")).await;
        let expected = format!(r#"{{"balance":{balance}}}"#);
        assert_eq!(a.http.request(&format!("GET /accounts/{id}"), "").await, Some((200, expected)));
    }
}

#[tokio::test]
async fn sigterm_refuses_a_waiting_request_at_once() {
    let (_postgres, site) = site("").await;
    let Instance { mut process, http } = site.start(Program::Accounts).await;
    let lock = site.locks().lock("/accounts/1");
    let _guard = lock.acquire().await.unwrap();

    let request = tokio::spawn(async move { http.open(1, 5).await });
    eventually("the request waits", || async { lock.participants().await.unwrap().len() == 2 }).await;
    process.signal(Signal::TERM);
    assert_eq!(request.await.unwrap(), Some(503));
    assert!(wait_for_log(&mut process, "lock /accounts/1: ").await.contains("shut down"));
    process.wait_for_success().await;
    assert_eq!(lock.participants().await.unwrap().len(), 1);
}

#[tokio::test]
async fn readiness_and_errors_have_statuses_of_their_own() {
    let proxy = Server::shared().await.proxy();
    proxy.refuse();
    let postgres = Postgres::start().await;
    let site = Site::new(&postgres, &proxy.address(), "connect_timeout = '2s'").await;
    let Instance { process: _process, http } = site.start(Program::Accounts).await;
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
    let (_postgres, site) = site("").await;
    let Instance { process: _process, http } = site.start(Program::Accounts).await;
    assert_eq!([http.open(1, 0).await, http.open(2, 0).await], [Some(201); 2]);
    let fence = || site.number("SELECT fence FROM accounts WHERE id = 1");

    // For lack of money, these transfers only read.
    let before = fence().await;
    assert_eq!(http.transfer(1, 2, 5).await, Some(409));
    assert!(fence().await > before);
    site.run(&format!("UPDATE accounts SET fence = {}", i64::MAX)).await;
    assert_eq!(http.transfer(1, 2, 5).await, Some(500));
}

#[tokio::test]
async fn a_write_is_refused_once_a_later_holder_has_read() {
    let (_postgres, site) = site("").await;
    site.open_accounts(2).await;
    let Instance { process: _process, http } = site.start(Program::Accounts).await;

    // The transfer has read account 0 when it has to wait for account 1.
    let obstacle = connect(&site.database).await;
    obstacle.batch_execute("BEGIN; SELECT FROM accounts WHERE id = 1 FOR UPDATE").await.unwrap();
    let request = http.begin_transfer(0, 1, 5).await.unwrap();
    site.wait_until_a_statement_waits_for_a_row().await;
    site.sql.query_one(include_str!("../../src/sql/claim.sql"), &[&0_i64, &i64::MAX]).await.unwrap();
    obstacle.batch_execute("ROLLBACK").await.unwrap();

    let (status, message) = within("the answer", request.response()).await.unwrap();
    assert!(status == 500 && message.starts_with("a later holder"), "{status} {message}");
    assert_eq!(site.number("SELECT count(*) FROM transfers").await, 0);
    assert!(site.is_balanced().await);
}

#[test]
fn the_manual_shows_the_sql_that_the_service_runs() {
    let statements = [include_str!("../../src/sql/claim.sql"), include_str!("../../src/sql/save.sql")].map(str::trim);
    let manual = include_str!("../../../../docs/guarantees.md");
    let section = manual.split("\n## ").find(|section| section.starts_with("Fencing in SQL")).unwrap();
    let blocks = section.split("```sql").skip(1).map(|block| block.split_once("```").unwrap().0);
    let shown: Vec<_> =
        blocks.flat_map(str::lines).filter(|line| !line.is_empty() && !line.starts_with("--")).collect();
    assert_eq!(shown, statements);
}
