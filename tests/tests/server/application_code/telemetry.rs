//! Log subscribers and metrics recorders that panic, or call back into zklock.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use futures_util::FutureExt;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};
use zklock_tests::{in_own_process, within};

use super::Scene;
use crate::caller::cycle;
use crate::leftovers::assert_no_node_left;

/// Runs its action for each span and event as a subscriber, and for every metric as a recorder.
struct Hook(Box<dyn Fn() + Send + Sync>);

impl Hook {
    fn install_as_subscriber(self) {
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(self)).unwrap();
    }

    fn install_as_recorder(self) {
        assert!(metrics::set_global_recorder(self).is_ok());
    }
}

impl<S: Subscriber> Layer<S> for Hook {
    fn on_new_span(&self, _: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        self.0();
    }

    fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
        self.0();
    }
}

impl Recorder for Hook {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        self.0();
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        self.0();
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        self.0();
        Histogram::noop()
    }
}

fn is_on_the_librarys_thread() -> bool {
    thread::current().name() == Some("zklock")
}

/// Unwinds as a panic does, without printing a message each time.
fn unwind() -> ! {
    std::panic::resume_unwind(Box::new("the telemetry is broken"))
}

async fn always_panics_on_the_librarys_thread(install: fn(Hook)) {
    static PANICS: AtomicUsize = AtomicUsize::new(0);
    let scene = Scene::new().await;
    install(Hook(Box::new(|| {
        if is_on_the_librarys_thread() {
            PANICS.fetch_add(1, Ordering::Relaxed);
            unwind();
        }
    })));
    cycle(&scene.lock("a")).await;
    scene.assert_the_library_lives().await;
    assert!(PANICS.load(Ordering::Relaxed) > 0);
}

/// The first call meets a panic in its first report, the next in its second, and so on until a call meets none.
async fn panics_once_at_each_step_of_a_call(install: fn(Hook)) {
    thread_local! {
        static REPORTS_TO_PASS: Cell<Option<usize>> = const { Cell::new(None) };
    }
    let scene = Scene::new().await;
    install(Hook(Box::new(|| match REPORTS_TO_PASS.take() {
        Some(0) => unwind(),
        left => REPORTS_TO_PASS.set(left.map(|left| left - 1)),
    })));
    for step in 0.. {
        REPORTS_TO_PASS.set(Some(step));
        // The task runs on this thread. The panic may reach it, or zklock may catch it.
        drop(within("the call to end", tokio::spawn(scene.lock("a").run(async {}))).await);
        let met_a_panic = REPORTS_TO_PASS.take().is_none();
        assert_no_node_left(&scene.observer, &scene.path("a")).await;
        if !met_a_panic {
            assert!(step > 0, "the call reported nothing");
            break;
        }
    }
    scene.assert_the_library_lives().await;
}

async fn calls_back_into_zklock(install: fn(Hook)) {
    /// Each call that the hook makes is reported in turn, which would never end.
    const MOST_CALLS: usize = 50;
    thread_local! {
        static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    }
    let scene = Scene::new().await;
    let (client, lock) = (scene.client.clone(), scene.lock("from-the-hook"));
    let calls = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let calls_by_thread = calls.clone();
    install(Hook(Box::new(move || {
        if !IS_INSIDE.replace(true) {
            drop(client.states());
            if calls_by_thread[usize::from(is_on_the_librarys_thread())].fetch_add(1, Ordering::Relaxed) < MOST_CALLS {
                drop(lock.acquire().now_or_never());
            }
            IS_INSIDE.set(false);
        }
    })));
    cycle(&scene.lock("a")).await;
    scene.assert_the_library_lives().await;
    assert!(calls.iter().all(|count| count.load(Ordering::Relaxed) > 0), "{calls:?}");
}

#[tokio::test]
async fn a_subscriber_that_always_panics_on_the_librarys_thread_harms_nobody() {
    in_own_process(always_panics_on_the_librarys_thread(Hook::install_as_subscriber)).await;
}

#[tokio::test]
async fn a_subscriber_that_panics_within_a_call_leaves_no_node() {
    in_own_process(panics_once_at_each_step_of_a_call(Hook::install_as_subscriber)).await;
}

#[tokio::test]
async fn a_subscriber_may_call_back_into_zklock() {
    in_own_process(calls_back_into_zklock(Hook::install_as_subscriber)).await;
}

#[tokio::test]
async fn a_recorder_that_always_panics_on_the_librarys_thread_harms_nobody() {
    in_own_process(always_panics_on_the_librarys_thread(Hook::install_as_recorder)).await;
}

#[tokio::test]
async fn a_recorder_that_panics_within_a_call_leaves_no_node() {
    in_own_process(panics_once_at_each_step_of_a_call(Hook::install_as_recorder)).await;
}

#[tokio::test]
async fn a_recorder_may_call_back_into_zklock() {
    in_own_process(calls_back_into_zklock(Hook::install_as_recorder)).await;
}
