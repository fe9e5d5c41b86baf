//! Two transactions that keep their locks, and take them in opposite orders.

use tokio::sync::Barrier;
use zklock_runtime::{ErrorKind, LockError, keep_locks};
use zklock_tests::{Postgres, Server, within};

use crate::site::{OPENING_BALANCE, Site, connect};

/// Moves 5 from one account to the other, and waits at `halfway` between the two.
async fn transfer(site: &Site, from: i64, to: i64, halfway: &Barrier) -> Result<(), LockError> {
    let (locks, mut connection) = (site.locks(), connect(&site.database).await);
    let work = async {
        let transaction = connection.transaction().await.unwrap();
        for (id, change) in [(from, -5_i64), (to, 5)] {
            let update = "UPDATE accounts SET balance = balance + $2 WHERE id = $1";
            locks.lock(format!("/accounts/{id}")).run(transaction.execute(update, &[&id, &change])).await?.unwrap();
            if id == from {
                halfway.wait().await;
            }
        }
        transaction.commit().await.unwrap();
        Ok(())
    };
    keep_locks(work).await?
}

#[tokio::test]
async fn a_cycle_between_two_transactions_ends_with_one_would_deadlock() {
    let postgres = Postgres::start().await;
    let site = Site::new(&postgres, &Server::shared().await.address(), "").await;
    site.open_accounts(2).await;
    let halfway = Barrier::new(2);
    let both = async { tokio::join!(transfer(&site, 0, 1, &halfway), transfer(&site, 1, 0, &halfway)) };

    let (error, payer) = match within("the cycle to be ended", both).await {
        (Ok(()), Err(error)) => (error, 0),
        (Err(error), Ok(())) => (error, 1),
        outcomes => panic!("{outcomes:?}"),
    };
    assert_eq!(error.kind(), ErrorKind::WouldDeadlock, "{error}");
    assert_eq!(site.number(&format!("SELECT balance FROM accounts WHERE id = {payer}")).await, OPENING_BALANCE - 5);
    assert_eq!(site.number("SELECT sum(balance) FROM accounts").await, 2 * OPENING_BALANCE);
}
