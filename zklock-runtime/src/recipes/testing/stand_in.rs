//! Which test's store a caller gets, and what happens to a thread that has none.

use std::cell::Cell;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};

use tokio::runtime::Handle;

use super::grant_log::is_test_client;
use crate::call::Context;
use crate::client::Client;
use crate::error::{ErrorKind, LockError};
use crate::signal::lock;

static STAND_INS: Mutex<Vec<(Place, Client)>> = Mutex::new(Vec::new());
static EVER_INSTALLED: AtomicBool = AtomicBool::new(false);

/// Where a store stands in. Each `#[tokio::test]` has a runtime of its own, which covers all its tasks and threads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Runtime(tokio::runtime::Id),
    Thread(ThreadId),
}

impl Place {
    pub(super) fn this_runtime() -> Option<Self> {
        Handle::try_current().ok().map(|runtime| Self::Runtime(runtime.id()))
    }

    pub(super) fn this_thread() -> Self {
        Self::Thread(thread::current().id())
    }
}

/// Makes a client stand in for every name in one place, until it is dropped.
pub(super) struct StandIn {
    place: Place,
    client: Client,
}

impl StandIn {
    pub(super) fn install(place: Place, client: Client) -> Self {
        lock(&STAND_INS).push((place, client.clone()));
        EVER_INSTALLED.store(true, Ordering::Release);
        Self { place, client }
    }
}

impl Drop for StandIn {
    /// `self` outlives the mutex guard, so the client's last clone is never dropped under the mutex.
    fn drop(&mut self) {
        let mut stand_ins = lock(&STAND_INS);
        let own = stand_ins.iter().rposition(|(place, client)| *place == self.place && client.0.is(&self.client.0));
        if let Some(own) = own {
            stand_ins.remove(own);
        }
    }
}

/// The client of the store that is installed for the caller, or else that of a locked body around it.
pub(crate) fn stand_in() -> Option<Client> {
    if !EVER_INSTALLED.load(Ordering::Acquire) {
        return None;
    }
    let mut places = Place::this_runtime().into_iter().chain([Place::this_thread()]);
    let installed = places.find_map(|own| lock(&STAND_INS).iter().rfind(|(place, _)| *place == own).cloned());
    installed.map(|(_, client)| client).or_else(test_client_of_chain)
}

/// The client of the outermost call in the running chain that is on a test's store.
fn test_client_of_chain() -> Option<Client> {
    Context::current()
        .frames
        .iter()
        .rfind(|frame| is_test_client(&frame.client))
        .map(|frame| Client(frame.client.clone()))
}

/// Judges a caller that has no store, and is about to get a real client, while some test has one.
///
/// Tests against a real server may run beside those with a store, and no thread knows which test started it. The test
/// harness and tokio name their threads, so a thread without a name is refused, unless the program has asked for real
/// clients by calling `init`. Any other caller that does not look like an async test draws a warning.
pub(crate) fn check_for_escape(init_was_called: bool) -> Result<(), LockError> {
    const REMEDY: &str = "start the thread with `std::thread::spawn(store.wrap(|| ...))`";
    thread_local!(static HAS_WARNED: Cell<bool> = const { Cell::new(false) });

    if !EVER_INSTALLED.load(Ordering::Acquire) || lock(&STAND_INS).is_empty() {
        return Ok(());
    }
    let is_unnamed = thread::current().name().is_none();
    if is_unnamed && !init_was_called {
        let message = format!(
            "this thread is outside the `TestStore` that a test has installed, and would lock on the real ZooKeeper; \
             {REMEDY}, or call `init` first if that is meant"
        );
        return Err(LockError::new(ErrorKind::Config, message));
    }
    if (is_unnamed || Place::this_runtime().is_none()) && !HAS_WARNED.replace(true) {
        // Not `eprintln!`, whose output the harness hides as long as the test passes.
        let _ = writeln!(
            std::io::stderr(),
            "warning: zklock: a thread outside any `TestStore` uses a real client while a test has a store installed; \
             if it belongs to that test, {REMEDY}"
        );
    }
    Ok(())
}
