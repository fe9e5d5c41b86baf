//! With no fence, the lock alone has to keep a dropped body's `COMMIT` apart from the next holder's read.
//!
//! Each test also runs without the mechanism that it is about, and has to lose an update then. The routes are those of
//! `unfenced.rs`.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use zklock_tests::{Postgres, Server, Signal, eventually, within};

use crate::site::{Program, Site};

const DEFAULTS: &str = "";
const NO_DELAY: &str = "lock_delay = '0s'";
const ONE_SECOND: Duration = Duration::from_secs(1);
const FIVE_SECONDS: Duration = Duration::from_secs(5);

/// What happens to the first request while its `COMMIT` is under way.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Nothing,
    HangUp,
    HangUpAndSigterm,
}

async fn site(postgres: &Postgres, settings: &str, accounts: u32) -> Site {
    let site = Site::new(postgres, &Server::shared().await.address(), settings).await;
    site.open_accounts(accounts).await;
    site
}

/// What becomes of the first deposit.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Update {
    /// The deposit is kept, though its commit lasts for so long after the event.
    Survives(Duration),
    /// The commit lasts until the second deposit has read the old balance.
    IsLost,
}

/// Makes a deposit through `route`, whose commit is held up while `event` happens, and a second one on another instance.
async fn assert_update(postgres: &Postgres, settings: &str, route: &str, event: Event, expected: Update) {
    let site = site(postgres, settings, 1).await;
    site.hold_up_commits().await;
    let (mut first, second) = tokio::join!(site.start(Program::Unfenced), site.start(Program::Unfenced));

    let request = first.http.begin_deposit(route, 0, 1).await;
    site.wait_until_a_commit_is_held_up().await;
    let next = eventually("the second deposit", || async { second.http.deposit("handler", 0, 10).await != 503 });
    let disturb = async {
        let request = if event == Event::Nothing {
            Some(request)
        } else {
            within("the server drops the request", request.hang_up()).await;
            None
        };
        if event == Event::HangUpAndSigterm {
            first.process.signal(Signal::TERM);
        }
        // Once the second deposit waits for the row, it has read the old balance, and there is no need to wait longer.
        let has_read = site.wait_until_a_statement_waits_for_a_row();
        match expected {
            Update::Survives(commit) => _ = timeout(commit, has_read).await,
            Update::IsLost => has_read.await,
        }
        site.let_commits_go().await;
        request
    };
    let _still_connected = tokio::join!(next, disturb);
    if event == Event::HangUpAndSigterm {
        first.process.wait_for_success().await;
    }

    let both_committed = || async { site.number("SELECT coalesce(sum(amount), 0) FROM transfers").await == 11 };
    eventually("both deposits to be committed", both_committed).await;
    assert_eq!(site.is_balanced().await, expected != Update::IsLost, "{route} with {event:?} and {settings:?}");
}

async fn assert_only_the_lock_delay_saves_the_update(routes: &[&str], event: Event, commit: Duration) {
    let postgres = Postgres::start().await;
    for route in routes {
        assert_update(&postgres, DEFAULTS, route, event, Update::Survives(commit)).await;
        assert_update(&postgres, NO_DELAY, route, event, Update::IsLost).await;
    }
}

#[tokio::test]
async fn a_hang_up_during_a_commit_of_one_second() {
    assert_only_the_lock_delay_saves_the_update(&["handler", "method"], Event::HangUp, ONE_SECOND).await;
}

#[tokio::test]
async fn a_hang_up_and_then_sigterm_during_a_commit_of_one_second() {
    assert_only_the_lock_delay_saves_the_update(&["handler", "method", "finish"], Event::HangUpAndSigterm, ONE_SECOND)
        .await;
}

/// The route's `hold_at_most` is 2 s.
#[tokio::test]
async fn an_overrun_half_a_second_before_the_end_of_a_commit() {
    assert_only_the_lock_delay_saves_the_update(&["limited"], Event::Nothing, Duration::from_millis(2500)).await;
}

#[tokio::test]
async fn a_hang_up_during_a_commit_of_five_seconds_needs_the_layer() {
    let postgres = Postgres::start().await;
    let check = |settings, route, expected| assert_update(&postgres, settings, route, Event::HangUp, expected);
    tokio::join!(
        check(DEFAULTS, "method", Update::IsLost),
        check(DEFAULTS, "shielded/method", Update::Survives(FIVE_SECONDS)),
        check(DEFAULTS, "shielded/kept-transaction", Update::Survives(FIVE_SECONDS)),
        // The second deposit would never get the lock if a shielded body were followed by the delay.
        check("lock_delay = '1h'", "shielded/method", Update::Survives(FIVE_SECONDS)),
    );
}

#[tokio::test]
async fn a_callers_own_transaction_needs_keep_locks() {
    let postgres = Postgres::start().await;
    for (settings, route, event, expected) in [
        (DEFAULTS, "own-transaction", Event::Nothing, Update::IsLost),
        (DEFAULTS, "kept-transaction", Event::Nothing, Update::Survives(ONE_SECOND)),
        (DEFAULTS, "kept-transaction", Event::HangUp, Update::Survives(ONE_SECOND)),
        (NO_DELAY, "kept-transaction", Event::HangUp, Update::IsLost),
    ] {
        assert_update(&postgres, settings, route, event, expected).await;
    }
}

/// Two callers for each account, one on each instance, make ten deposits each, whose commits take 50 ms.
async fn loses_updates_under_load(postgres: &Postgres, settings: &str, route: &str, hang_ups: bool) -> bool {
    const ACCOUNTS: u32 = 6;
    let site = site(postgres, settings, ACCOUNTS).await;
    site.slow_commits_down(Duration::from_millis(50)).await;
    let instances = [site.start(Program::Unfenced).await, site.start(Program::Unfenced).await];
    let caller = async |number: u32| {
        let (http, id, mut confirmed) = (&instances[number as usize % 2].http, number / 2, 0);
        for round in 0..10 {
            // Each request is known by its amount. A caller that hangs up does so at the worst time, in the commit.
            let amount = 1 + 10 * number + round;
            let request = http.begin_deposit(route, id, amount).await;
            tokio::select! {
                response = request.response() => confirmed += i64::from(response.unwrap().0 == 200),
                () = site.wait_for_the_commit_of(amount), if hang_ups && (number + round).is_multiple_of(5) => {}
            }
        }
        confirmed
    };
    let confirmed: i64 = within("the callers to end", join_all((0..2 * ACCOUNTS).map(caller))).await.into_iter().sum();

    let (committed, lost) = (site.number("SELECT count(*) FROM transfers").await, site.lost_money().await);
    println!("{route} with {settings:?}: {confirmed} of 120 confirmed, {committed} committed, a sum of {lost} lost");
    assert!(committed >= confirmed && confirmed >= 60, "{confirmed} of 120 were confirmed, and {committed} committed");
    assert!(!hang_ups || committed > confirmed, "no caller hung up in a commit");
    lost > 0
}

/// A loss needs the next holder to read within a commit's 50 ms, which a busy machine may not manage in one run.
async fn assert_loses_updates_under_load(postgres: &Postgres, settings: &str, route: &str, hang_ups: bool) {
    eventually("a lost update", || loses_updates_under_load(postgres, settings, route, hang_ups)).await;
}

async fn assert_only_the_lock_delay_saves_updates_under_load(route: &str) {
    let postgres = Postgres::start().await;
    assert!(!loses_updates_under_load(&postgres, DEFAULTS, route, true).await);
    assert_loses_updates_under_load(&postgres, NO_DELAY, route, true).await;
}

#[tokio::test]
async fn one_hang_up_in_five_on_a_handler_with_commits_of_50_ms() {
    assert_only_the_lock_delay_saves_updates_under_load("handler").await;
}

#[tokio::test]
async fn one_hang_up_in_five_on_a_method_with_commits_of_50_ms() {
    assert_only_the_lock_delay_saves_updates_under_load("method").await;
}

#[tokio::test]
async fn callers_own_transactions_under_load_with_no_fault() {
    let postgres = Postgres::start().await;
    assert!(!loses_updates_under_load(&postgres, DEFAULTS, "kept-transaction", false).await);
    assert_loses_updates_under_load(&postgres, DEFAULTS, "own-transaction", false).await;
}
