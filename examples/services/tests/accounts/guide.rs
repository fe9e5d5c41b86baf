//! The listing of docs/guide.md, with the default settings and the table that the page creates.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use zklock_tests::{Postgres, Signal, eventually, within};

use crate::instance::{Instance, Request, wait_for_log};
use crate::site::{Program, Site};

/// Records what each `UPDATE` took from its account. One that overwrites another takes an amount that nobody ordered.
const AUDIT: &str = "
    CREATE TABLE transfers (transaction bigint, account bigint, amount bigint);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO transfers VALUES (txid_current(), NEW.id, OLD.balance - NEW.balance); RETURN NULL; END';
    CREATE TRIGGER audit AFTER UPDATE ON accounts FOR EACH ROW EXECUTE FUNCTION audit();";

/// A withdrawal, or a transfer if it has a payee.
#[derive(Clone, Copy, Debug)]
struct Order {
    payer: i64,
    payee: Option<i64>,
    amount: u32,
}

impl Order {
    fn withdrawal(payer: i64, amount: u32) -> Self {
        Self { payer, payee: None, amount }
    }

    fn transfer(payer: i64, payee: i64, amount: u32) -> Self {
        Self { payer, payee: Some(payee), amount }
    }

    async fn send(self, to: &Instance) -> Request {
        let route = self.payee.map_or("withdrawals".into(), |payee| format!("transfers/{payee}"));
        let request = to.http.begin(&format!("POST /accounts/{}/{route}", self.payer), &self.amount.to_string()).await;
        request.expect("the instance takes the request")
    }

    async fn status(self, at: &Instance) -> u16 {
        status(self.send(at).await).await
    }

    /// What it takes from each account.
    fn debits(self) -> BTreeMap<i64, i64> {
        let amount = i64::from(self.amount);
        [(self.payer, amount)].into_iter().chain(self.payee.map(|payee| (payee, -amount))).collect()
    }
}

async fn status(request: Request) -> u16 {
    within("a response", request.response()).await.expect("the instance responds").0
}

async fn bank() -> (Postgres, Site) {
    let (postgres, site) = crate::site("").await;
    let setup = include_str!("../../../../docs/guide.md").lines().find(|line| line.starts_with("psql")).unwrap();
    site.run(setup.split('\'').nth(1).unwrap()).await;
    site.run("UPDATE accounts SET balance = 1000000").await;
    site.run(AUDIT).await;
    (postgres, site)
}

/// Starts the program, and waits until it has reached both servers.
async fn start(site: &Site) -> Instance {
    let instance = site.start(Program::Guide).await;
    eventually("a lock is granted", || async { Order::withdrawal(0, 0).status(&instance).await != 503 }).await;
    instance
}

/// Asserts that each order was committed exactly once, and nothing else.
async fn assert_committed(site: &Site, orders: &[Order]) {
    let mut transactions = BTreeMap::<i64, BTreeMap<i64, i64>>::new();
    for row in site.sql.query("SELECT transaction, account, amount FROM transfers", &[]).await.unwrap() {
        transactions.entry(row.get(0)).or_default().insert(row.get(1), row.get(2));
    }
    let mut committed: Vec<_> = transactions.into_values().collect();
    let mut ordered: Vec<_> = orders.iter().map(|order| order.debits()).collect();
    committed.sort();
    ordered.sort();
    assert_eq!(committed, ordered);
}

async fn nodes_of(site: &Site, account: i64) -> usize {
    site.locks().lock(format!("/accounts/{account}")).participants().await.unwrap().len()
}

#[tokio::test]
async fn two_processes_commit_each_order_once_through_hang_ups_and_a_stop() {
    let (_postgres, site) = bank().await;
    let (mut first, mut second) = tokio::join!(start(&site), start(&site));
    site.slow_commits_down(Duration::from_millis(20)).await;

    // Six callers on each process send withdrawals and opposite transfers. One order in five is hung up on in its commit.
    let order = |number: u32| match number % 3 {
        0 => Order::withdrawal(7, 1000 + number),
        1 => Order::transfer(7, 8, 1000 + number),
        _ => Order::transfer(8, 7, 1000 + number),
    };
    let mut orders: Vec<_> = (0..48).map(order).collect();
    let caller = async |(instance, orders): (&Instance, &[Order])| {
        let mut hang_ups = 0;
        for order in orders {
            let request = order.send(instance).await;
            tokio::select! {
                status = status(request) => assert_eq!(status, 204, "{order:?}"),
                () = site.wait_for_the_commit_of(order.amount), if order.amount.is_multiple_of(5) => hang_ups += 1,
            }
        }
        hang_ups
    };
    let hang_ups = join_all([&first, &second].into_iter().cycle().zip(orders.chunks(4)).map(caller)).await;
    assert!(hang_ups.iter().sum::<u32>() > 0, "no caller hung up in a commit");

    // The first process is stopped during a commit that outlasts the lock delay, and whose client has gone.
    site.run("DROP FUNCTION slow CASCADE").await;
    site.hold_up_commits().await;
    let (slow, next) = (Order::transfer(7, 8, 1), Order::transfer(8, 7, 10));
    let request = slow.send(&first).await;
    site.wait_until_a_commit_is_held_up().await;
    within("the server drops the request", request.hang_up()).await;
    first.process.signal(Signal::TERM);
    tokio::join!(eventually("the next transfer", || async { next.status(&second).await == 204 }), async {
        let read = timeout(Duration::from_secs(3), site.wait_until_a_statement_waits_for_a_row()).await;
        assert!(read.is_err(), "the next transfer has read an account during the commit");
        site.let_commits_go().await;
    });
    first.process.wait_for_success().await;
    second.process.signal(Signal::INT);
    second.process.wait_for_success().await;

    orders.extend([slow, next]);
    assert_committed(&site, &orders).await;
    assert_eq!((nodes_of(&site, 7).await, nodes_of(&site, 8).await), (0, 0));
}

#[tokio::test]
async fn twelve_orders_on_one_account_all_succeed_on_a_pool_of_four() {
    let (_postgres, site) = bank().await;
    let instance = start(&site).await;
    site.slow_commits_down(Duration::from_millis(20)).await;
    let orders: Vec<_> = (0..6).flat_map(|n| [Order::withdrawal(7, 100 + n), Order::transfer(7, 8, 200 + n)]).collect();
    assert_eq!(join_all(orders.iter().map(|order| order.status(&instance))).await, [204; 12]);
    assert_committed(&site, &orders).await;
}

#[tokio::test]
async fn a_stop_lets_a_running_body_end_and_frees_its_lock() {
    for signal in [Signal::TERM, Signal::INT] {
        let (_postgres, site) = bank().await;
        let mut instance = start(&site).await;
        site.hold_up_commits().await;
        let order = Order::withdrawal(7, 1);
        let request = order.send(&instance).await;
        site.wait_until_a_commit_is_held_up().await;

        instance.process.signal(signal);
        eventually("the port closes", || async { TcpStream::connect(&instance.http.0).await.is_err() }).await;
        site.let_commits_go().await;
        assert_eq!(status(request).await, 204);
        instance.process.wait_for_success().await;
        assert_eq!(nodes_of(&site, 7).await, 0);
        assert_committed(&site, &[order]).await;
    }
}

#[tokio::test]
async fn a_stop_refuses_a_waiting_request_at_once() {
    let (_postgres, site) = bank().await;
    let mut instance = start(&site).await;
    let lock = site.locks().lock("/accounts/7");
    let _guard = lock.acquire().await.unwrap();
    let request = Order::withdrawal(7, 30).send(&instance).await;
    eventually("the request waits", || async { lock.participants().await.unwrap().len() == 2 }).await;

    instance.process.signal(Signal::INT);
    assert_eq!(status(request).await, 503);
    let cause = wait_for_log(&mut instance.process, "lock /accounts/7: ").await;
    assert!(cause.contains("shut down"), "the request waited for its timeout: {cause}");
    instance.process.wait_for_success().await;
    assert_committed(&site, &[]).await;
}

#[tokio::test]
async fn a_client_that_never_finishes_its_request_cannot_prevent_a_stop() {
    let (_postgres, site) = bank().await;
    let mut instance = start(&site).await;
    let mut stalled = TcpStream::connect(&instance.http.0).await.unwrap();
    stalled.write_all(b"POST /accounts/7/withdrawals HTTP/1.1\r\n").await.unwrap();
    // Connections are accepted in order, so this response shows that the server has the stalled one.
    assert_eq!(Order::withdrawal(7, 30).status(&instance).await, 204);
    instance.process.signal(Signal::INT);
    instance.process.wait_for_success().await;
}

#[tokio::test]
async fn an_order_that_cannot_be_met_changes_nothing() {
    let (_postgres, site) = bank().await;
    let instance = start(&site).await;
    assert_eq!(Order::withdrawal(7, u32::MAX).status(&instance).await, 409);
    assert_eq!(Order::transfer(7, 9, 30).status(&instance).await, 404);
    assert_committed(&site, &[]).await;
    assert_eq!(Order::transfer(7, 7, 30).status(&instance).await, 204);
    assert_eq!(site.number("SELECT balance FROM accounts WHERE id = 7").await, 1_000_000);
}
