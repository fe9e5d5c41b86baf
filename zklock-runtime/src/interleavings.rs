//! The state that callers, the driver and the timer share, under many interleavings of their threads.
//!
//! Shuttle runs the real engine and the real lock futures, and may switch threads wherever one takes a mutex. A lost
//! wake-up shows as a deadlock. So does application code under a mutex, since the wakers here call back into zklock.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use shuttle::future::block_on;
use shuttle::thread::{self, JoinHandle};

use crate::backend::tree::Tree;
use crate::config::ClientConfig;
use crate::engine::clock::{Alarm, Clock};
use crate::engine::{Engine, Handle};
use crate::messages::{Command, Event};
use crate::signal::{IS_EXPLORING, lock};
use crate::time::{Moment, Wait};
use crate::{Client, ErrorKind};

const SCHEDULES: usize = 300;
const SECOND: Duration = Duration::from_secs(1);

/// A clock that stands still, and whose alarms ring when the test says so.
#[derive(Clone, Default)]
struct Alarms(Arc<Mutex<Vec<Waker>>>);

impl Clock for Alarms {
    fn now(&self) -> Moment {
        Moment(1)
    }

    fn alarm(&self, _: Duration, waker: &Waker) -> Alarm {
        let waker = waker.clone();
        lock(&self.0).push(waker);
        Box::new(())
    }
}

/// A client whose driver is a thread of its own, with a tree for its server.
struct Scene {
    client: Client,
    alarms: Alarms,
    tree: Arc<Mutex<Tree>>,
    driver: JoinHandle<()>,
}

impl Scene {
    fn new() -> Self {
        let (alarms, tree) = (Alarms::default(), Arc::new(Mutex::new(Tree::new())));
        let engine = Engine::driven("explored", ClientConfig::in_process("test").settings(), Box::new(alarms.clone()));
        let client = Client(Handle::new(engine.clone(), String::new(), Wait::Forever));
        let server = tree.clone();
        let driver = thread::spawn(move || block_on(std::future::poll_fn(|cx| drive(&engine, &server, cx))));
        Self { client, alarms, tree, driver }
    }

    /// Shuts down, which ends only if the driver is woken for every release. Gives how many nodes are left.
    fn end(self) -> usize {
        block_on(self.client.shutdown(SECOND)).unwrap();
        self.driver.join().unwrap();
        lock(&self.tree).ephemerals().len()
    }
}

fn drive(engine: &Engine, tree: &Mutex<Tree>, cx: &mut Context<'_>) -> Poll<()> {
    let mut events = Vec::new();
    loop {
        let turn = engine.turn(std::mem::take(&mut events), cx.waker());
        if turn.finished {
            return Poll::Ready(());
        } else if turn.commands.is_empty() && turn.due > Moment(1) {
            return Poll::Pending;
        }
        for (session, command) in turn.commands {
            let mut tree = lock(tree);
            let event = match command {
                Command::Dial { .. } => Event::Up { timeout: None, started: Moment(1) },
                Command::Send(request) => Event::Response(tree.apply(1, "test", request)),
                Command::Unwatch(_) => continue,
                Command::Close => Event::Closed,
            };
            events.extend(tree.fired.drain(..).map(|(_, fired)| (session, fired)));
            events.push((session, event));
        }
    }
}

fn explore(scenario: fn()) {
    IS_EXPLORING.set(true);
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    config.failure_persistence = shuttle::FailurePersistence::Print;
    shuttle::Runner::new(shuttle::scheduler::RandomScheduler::new_from_seed(1, SCHEDULES), config).run(scenario);
    IS_EXPLORING.set(false);
}

#[test]
fn contending_and_cancelling_threads_exclude_each_other_and_all_end() {
    explore(|| {
        let (scene, inside) = (Scene::new(), Arc::new(AtomicUsize::new(0)));
        let contend = |_| {
            let (lock, inside) = (scene.client.lock("/a"), inside.clone());
            thread::spawn(move || {
                let guard = block_on(lock.acquire()).unwrap();
                assert_eq!(inside.fetch_add(1, Ordering::SeqCst), 0, "two holders");
                thread::yield_now();
                inside.fetch_sub(1, Ordering::SeqCst);
                block_on(guard.release());
            })
        };
        let contenders = [0, 1, 2].map(contend);
        drop(scene.client.lock("/a").acquire().now_or_never());
        for contender in contenders {
            contender.join().unwrap();
        }
        assert_eq!(scene.end(), 0);
    });
}

#[test]
fn a_deadline_that_races_its_grant_leaves_the_lock_free() {
    explore(|| {
        let scene = Scene::new();
        let holder = block_on(scene.client.lock("/a").acquire()).unwrap();
        let (timed, alarms) = (scene.client.lock("/a").timeout(SECOND), scene.alarms.clone());
        let caller = thread::spawn(move || block_on(timed.acquire()).map(drop));
        let timer = thread::spawn(move || {
            let due = std::mem::take(&mut *lock(&alarms.0));
            due.into_iter().for_each(Waker::wake);
        });
        drop(holder);
        let kind = caller.join().unwrap().err().map(|error| error.kind());
        // If the holder has gone before the call starts, only the server can have been too slow for it.
        assert!(matches!(kind, None | Some(ErrorKind::Timeout | ErrorKind::Unavailable)), "{kind:?}");
        timer.join().unwrap();
        drop(block_on(scene.client.lock("/a").acquire()).unwrap());
        assert_eq!(scene.end(), 0);
    });
}

#[test]
fn a_waker_may_call_back_into_its_client() {
    /// Takes the engine's mutex when it is woken and when it is dropped.
    struct Meddler(Client);

    impl Wake for Meddler {
        fn wake(self: Arc<Self>) {
            self.0.0.engine.timing();
        }
    }

    impl Drop for Meddler {
        fn drop(&mut self) {
            self.0.0.engine.timing();
        }
    }

    explore(|| {
        let scene = Scene::new();
        let holder = block_on(scene.client.lock("/a").acquire()).unwrap();
        let releaser = thread::spawn(move || drop(holder));
        let mut waiter = pin!(scene.client.lock("/a").timeout(SECOND).acquire());
        let meddled = waiter.poll_unpin(&mut Context::from_waker(&Arc::new(Meddler(scene.client.clone())).into()));
        match meddled {
            Poll::Ready(guard) => drop(guard.unwrap()),
            Poll::Pending => drop(block_on(waiter).unwrap()),
        }
        releaser.join().unwrap();
        assert_eq!(scene.end(), 0);
    });
}

#[test]
fn a_failure_of_the_engine_reaches_every_holder_and_waiter() {
    explore(|| {
        let scene = Scene::new();
        let call = |path| {
            let lock = scene.client.lock(path);
            thread::spawn(move || match block_on(lock.acquire()) {
                Ok(guard) => block_on(guard.lost()),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Unavailable),
            })
        };
        let callers = ["/a", "/a", "/b"].map(call);
        // Unlike `panic!`, this unwinds without the panic hook, through which shuttle would fail the schedule.
        assert!(scene.client.0.engine.update(|_| std::panic::resume_unwind(Box::new("a bug"))).is_err());
        for caller in callers {
            caller.join().unwrap();
        }
        scene.end();
    });
}
