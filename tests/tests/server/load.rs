//! Tests that keep the machine busy take turns, or they would starve each other past their margins.

use tokio::sync::{Mutex, MutexGuard};
use zklock_tests::in_own_process;

pub(crate) async fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    TURN.lock().await
}

/// Runs a test that overloads zklock's thread, in its turn and in a process of its own.
pub(crate) async fn under_load(test: impl Future<Output = ()>) {
    let _turn = take_turn().await;
    in_own_process(test).await;
}
