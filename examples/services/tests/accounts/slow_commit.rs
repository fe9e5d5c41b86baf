//! One instance is disturbed while its `COMMIT` is held up, and another then wants the same accounts.

use zklock_tests::{Postgres, Server, eventually, within};

use crate::site::{Program, Site};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    ClientHangsUp,
    Frozen,
    Killed,
}

/// Runs two transfers between the same accounts, both to their commit, and tells whether one overwrote the other.
async fn loses_an_update(postgres: &Postgres, program: Program, fault: Fault) -> bool {
    let settings = if fault == Fault::ClientHangsUp { "" } else { "session_timeout = '6s'" };
    let site = Site::new(postgres, &Server::shared().await.address(), settings).await;
    site.open_accounts(2).await;
    site.hold_up_commits().await;
    let (mut first, second) = (site.start(program).await, site.start(program).await);

    let request = first.http.begin_transfer(0, 1, 1).await.unwrap();
    site.wait_until_a_commit_is_held_up().await;
    match fault {
        Fault::ClientHangsUp => within("the server drops the request", request.hang_up()).await,
        Fault::Frozen => first.process.freeze(),
        Fault::Killed => first.process.kill(),
    }

    // A 503 says that nothing was changed: here, that the first instance's session has not expired yet.
    let http = second.http.clone();
    let next =
        tokio::spawn(
            async move { eventually("a transfer", || async { http.transfer(0, 1, 10).await != Some(503) }).await },
        );
    if fault == Fault::ClientHangsUp && !matches!(program, Program::Careless { on_cancel: "drop", .. }) {
        let lock = site.locks().lock("/accounts/0");
        eventually("the second waits for the lock", || async { lock.participants().await.unwrap().len() == 2 }).await;
    } else {
        site.wait_until_a_statement_waits_for_a_row().await;
    }
    site.let_commits_go().await;
    next.await.unwrap();

    assert_eq!(site.number("SELECT sum(amount) FROM transfers").await, 11, "{program:?}");
    !site.is_balanced().await
}

#[tokio::test]
async fn a_commit_that_outlasts_the_lock_delay_loses_an_update_unless_the_body_finishes() {
    let postgres = Postgres::start().await;
    for (on_cancel, loses) in [("drop", true), ("finish", false)] {
        let program = Program::Careless { on_cancel, fence: "none" };
        assert_eq!(loses_an_update(&postgres, program, Fault::ClientHangsUp).await, loses, "{program:?}");
    }
    assert!(!loses_an_update(&postgres, Program::Accounts, Fault::ClientHangsUp).await);
}

#[tokio::test]
async fn in_one_transaction_too_the_fence_has_to_be_raised_before_the_read() {
    let postgres = Postgres::start().await;
    for (fence, loses) in [("on-write", true), ("before-read", false)] {
        let program = Program::Careless { on_cancel: "drop", fence };
        assert_eq!(loses_an_update(&postgres, program, Fault::ClientHangsUp).await, loses, "{program:?}");
    }
}

async fn only_the_fence_prevents_a_lost_update(fault: Fault) {
    let postgres = Postgres::start().await;
    let unfenced = Program::Careless { on_cancel: "finish", fence: "none" };
    let losses =
        tokio::join!(loses_an_update(&postgres, unfenced, fault), loses_an_update(&postgres, Program::Accounts, fault));
    assert_eq!(losses, (true, false));
}

#[tokio::test]
async fn a_frozen_instance_loses_an_update_unless_it_is_fenced() {
    only_the_fence_prevents_a_lost_update(Fault::Frozen).await;
}

#[tokio::test]
async fn a_killed_instance_loses_an_update_unless_it_is_fenced() {
    only_the_fence_prevents_a_lost_update(Fault::Killed).await;
}
