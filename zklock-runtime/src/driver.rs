//! The task, on the library's thread, that carries messages between a client's engine and ZooKeeper; and the flush of
//! pending releases at process exit.

use std::future::Future;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::clock::SystemClock;
use crate::error::LockError;
use crate::hub::Hub;
use crate::queue::Settings;
use crate::signal::lock;
use crate::store::zookeeper::{Ensemble, ZooKeeper};
use crate::{os, thread};

const EXIT_FLUSH_LIMIT: Duration = Duration::from_secs(1);
/// Turns before the other clients on the thread get theirs.
const TURNS_IN_A_ROW: usize = 4;

static HUBS: Mutex<Vec<Weak<Hub>>> = Mutex::new(Vec::new());
static PROCESS: OnceLock<u32> = OnceLock::new();

pub(crate) fn start(name: &str, settings: Settings, ensemble: Ensemble) -> Result<Arc<Hub>, LockError> {
    let runtime = thread::runtime()?;
    let hub = Hub::driven(name, settings, Box::new(SystemClock(runtime)));
    runtime.spawn(drive(hub.clone(), ZooKeeper::new(ensemble)));

    PROCESS.get_or_init(|| {
        os::at_exit(flush_releases);
        std::process::id()
    });
    let mut hubs = lock(&HUBS);
    hubs.retain(|hub| hub.strong_count() > 0);
    hubs.push(Arc::downgrade(&hub));
    Ok(hub)
}

async fn drive(hub: Arc<Hub>, mut store: ZooKeeper) {
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    std::future::poll_fn(|cx| {
        for _ in 0..TURNS_IN_A_ROW {
            let turn = hub.turn(store.poll(cx), cx.waker());
            if turn.finished {
                return Poll::Ready(());
            } else if turn.commands.is_empty() {
                let delay = turn.due.since(hub.clock.now()).min(Duration::from_secs(3600));
                timer.as_mut().reset(tokio::time::Instant::now() + delay);
                if timer.as_mut().poll(cx).is_pending() {
                    return Poll::Pending;
                }
            }
            turn.commands.into_iter().for_each(|(session, command)| store.apply(session, command));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Lets the library's thread finish the releases that have begun. It closes no session, as bodies may still be running.
extern "C" fn flush_releases() {
    // A forked child has no such thread.
    if PROCESS.get() != Some(&std::process::id()) {
        return;
    }
    let start = Instant::now();
    let hubs: Vec<_> = lock(&HUBS).iter().filter_map(Weak::upgrade).collect();
    while hubs.iter().any(|hub| hub.may_have_pending_release()) && start.elapsed() < EXIT_FLUSH_LIMIT {
        std::thread::sleep(Duration::from_millis(1));
    }
}
