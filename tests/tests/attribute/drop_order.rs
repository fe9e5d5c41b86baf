//! Parameters live as long as they do without the attribute, and the lock outlives them.

use std::sync::Mutex;

use async_trait::async_trait;
use tokio::task::yield_now;
use zklock_runtime::testing::TestStore;
use zklock_runtime::{LockError, distributed_lock};

struct Log {
    store: TestStore,
    events: Mutex<Vec<String>>,
}

impl Log {
    fn new() -> Self {
        Self { store: TestStore::install(), events: Mutex::default() }
    }

    fn note(&self, event: &str) {
        let state = if self.store.is_held("/res/b") { "held" } else { "free" };
        self.events.lock().unwrap().push(format!("{event} {state}"));
    }

    fn probe(&self, name: &'static str) -> Probe<'_> {
        Probe { log: self, name }
    }

    fn events(&self) -> String {
        self.events.lock().unwrap().join(", ")
    }
}

struct Probe<'a> {
    log: &'a Log,
    name: &'static str,
}

impl Drop for Probe<'_> {
    fn drop(&mut self) {
        self.log.note(self.name);
    }
}

#[tokio::test]
async fn named_parameters_drop_in_their_usual_order_under_the_lock() {
    #[distributed_lock(path = "/res/<in_path.name>")]
    async fn run(one_field: Probe<'_>, in_path: Probe<'_>, _unused: Probe<'_>) -> Result<(), LockError> {
        let _local = one_field.log.probe("local");
        yield_now().await;
        one_field.log.note("body");
        Ok(())
    }

    let log = Log::new();
    run(log.probe("a"), log.probe("b"), log.probe("c")).await.unwrap();
    assert_eq!(log.events(), "body held, local held, c held, b held, a held");
}

#[tokio::test]
async fn a_wildcard_parameter_outlives_the_body() {
    #[distributed_lock(path = "/res/b")]
    async fn run(log: &Log, _: Probe<'_>) -> Result<(), LockError> {
        yield_now().await;
        log.note("body");
        Ok(())
    }

    let log = Log::new();
    run(&log, log.probe("a")).await.unwrap();
    assert_eq!(log.events(), "body held, a free");
}

#[tokio::test]
async fn async_trait_parameters_drop_under_the_lock() {
    #[async_trait]
    trait Run {
        #[distributed_lock(path = "/res/<b.name>")]
        async fn run(&self, _: Probe<'_>, (b, _c): (Probe<'_>, Probe<'_>)) -> Result<(), LockError> {
            b.log.note("body");
            Ok(())
        }
    }
    impl Run for () {}

    let log = Log::new();
    ().run(log.probe("a"), (log.probe("b"), log.probe("c"))).await.unwrap();
    assert_eq!(log.events(), "body held, c held, b held, a held");
}
