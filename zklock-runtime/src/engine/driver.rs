//! The task, on the library's thread, that carries messages between a client's engine and ZooKeeper; and the flush of
//! pending releases at process exit.

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;

use super::inner::Backend;
use super::thread::{self, Process};
use crate::backend::zookeeper::{Ensemble, ZooKeeper};
use crate::config::Settings;
use crate::engine::clock::{Clock, SystemClock};
use crate::engine::{Engine, shut_down};
use crate::error::LockError;
use crate::os;
use crate::protocol::Protocol;
use crate::signal::lock;
use crate::time::Moment;

/// How long an exiting process waits for its deletes, once the last lock delay is over.
const EXIT_FLUSH_LIMIT: Duration = Duration::from_secs(1);
/// Turns before the other clients on the thread get theirs.
const TURNS_IN_A_ROW: usize = 4;

static ENGINES: Mutex<Vec<Weak<Engine>>> = Mutex::new(Vec::new());
static PROCESS: OnceLock<Process> = OnceLock::new();
static IS_EXITING: AtomicBool = AtomicBool::new(false);

pub(crate) fn start(name: &str, settings: Settings, ensemble: Ensemble) -> Result<Arc<Engine>, LockError> {
    if IS_EXITING.load(Ordering::Acquire) {
        return Err(shut_down());
    }
    let runtime = thread::runtime()?;
    let engine = Engine::driven(name, settings, Box::new(SystemClock));
    runtime.spawn(supervise(engine.clone(), drive(engine.clone(), ZooKeeper::new(ensemble))));

    PROCESS.get_or_init(|| {
        os::at_exit(flush_releases);
        Process::this_one()
    });
    let mut engines = lock(&ENGINES);
    engines.retain(|engine| engine.strong_count() > 0);
    engines.push(Arc::downgrade(&engine));
    Ok(engine)
}

/// Without its driver an engine would say nothing, and leave its holders to their leases. So it fails at once.
pub(super) async fn supervise(engine: Arc<Engine>, driver: impl Future<Output = ()>) {
    if let Err(panic) = AssertUnwindSafe(driver).catch_unwind().await {
        engine.fail(panic);
    }
}

async fn drive(engine: Arc<Engine>, mut backend: ZooKeeper) {
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    std::future::poll_fn(|cx| {
        for _ in 0..TURNS_IN_A_ROW {
            let turn = engine.turn(backend.poll(cx), cx.waker());
            if turn.finished {
                return Poll::Ready(());
            } else if turn.commands.is_empty() {
                let delay = turn.due.since(engine.clock.now()).min(Duration::from_secs(3600));
                timer.as_mut().reset(tokio::time::Instant::now() + delay);
                if timer.as_mut().poll(cx).is_pending() {
                    return Poll::Pending;
                }
            }
            for (session, command) in turn.commands {
                backend.apply(session, command);
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Stops all grants, and lets the library's thread finish the releases that have begun and remove the idle directories.
///
/// The deadline follows from the lock delays that have begun by now. Bodies that are cut short later do not move it, and
/// their nodes may be left to the end of the session. So are the nodes of bodies that are still running.
extern "C" fn flush_releases() {
    // A forked child has no such thread.
    if !PROCESS.get().is_some_and(|process| process.is_this_one()) {
        return;
    }
    IS_EXITING.store(true, Ordering::Release);
    let began = SystemClock.now();
    let engines: Vec<_> = lock(&ENGINES).iter().filter_map(Weak::upgrade).collect();
    let delay_ends =
        engines.iter().filter_map(|engine| at_exit(engine, began + EXIT_FLUSH_LIMIT, Protocol::begin_exit));
    let deadline = delay_ends.fold(began, Moment::max) + EXIT_FLUSH_LIMIT;
    for engine in &engines {
        while at_exit(engine, deadline, |protocol| protocol.clean_up_by(deadline)) == Some(false) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Gives the protocol an input, and wakes the driver for what follows. Gives `None` if the engine has failed, or once
/// `deadline` has passed: at process exit, the mutex may be held by a thread that will not run again.
fn at_exit<T>(engine: &Engine, deadline: Moment, input: impl FnOnce(&mut Protocol) -> T) -> Option<T> {
    while SystemClock.now() < deadline {
        let Ok(mut inner) = engine.inner.try_lock() else {
            std::thread::yield_now();
            continue;
        };
        let (None, Backend::Driven { driver, .. }) = (&inner.failure, &inner.backend) else { return None };
        let driver = driver.clone();
        let value = input(&mut inner.protocol);
        drop(inner);
        driver.wake();
        return Some(value);
    }
    None
}
