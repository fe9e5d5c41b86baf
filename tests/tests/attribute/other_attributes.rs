//! Beside `#[async_trait]` and `#[tracing::instrument]`.

use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::task::yield_now;
use tracing::subscriber::{DefaultGuard, set_default};
use tracing::{Span, instrument};
use zklock_runtime::testing::TestStore;
use zklock_runtime::{ErrorKind, LockError, distributed_lock};

use crate::{held_path, kind};

struct Path<T>(T);

struct Service {
    tenant: &'static str,
    patience: Duration,
}

const SERVICE: Service = Service { tenant: "t", patience: Duration::ZERO };

#[async_trait]
trait Api: Sync {
    async fn patterns(&self, id: Path<u64>, name: String, pair: &(u8, u8)) -> Result<String, LockError>;
    async fn rename(&mut self, tenant: &'static str);
    async fn describe(&self, name: String) -> Box<dyn Display + Send>;

    #[distributed_lock(path = "/provided")]
    async fn provided(&self, store: &TestStore) -> Result<bool, LockError> {
        let before = store.is_held("/provided");
        yield_now().await;
        Ok(before && store.is_held("/provided"))
    }
}

#[async_trait]
impl Api for Service {
    #[distributed_lock(path = "/<self.tenant>/<id>/<name>/<a>", timeout = self.patience, bind = lock)]
    async fn patterns(&self, Path(id): Path<u64>, mut name: String, (a, _): &(u8, u8)) -> Result<String, LockError> {
        name.push_str(lock.path());
        Ok(format!("{} {name}", self.tenant))
    }

    #[distributed_lock(path = "/<self.tenant>", on_lock_error = |error| panic!("{error}"))]
    async fn rename(&mut self, tenant: &'static str) {
        assert_eq!(held_path(), format!("/{}", self.tenant));
        self.tenant = tenant;
    }

    #[distributed_lock(path = "/<name>", on_lock_error = |_| Box::new(format!("{} {name:?}", self.tenant)))]
    async fn describe(&self, name: String) -> Box<dyn Display + Send> {
        Box::new(self.tenant)
    }
}

#[tokio::test]
async fn async_trait_methods_name_self_and_patterns() {
    let store = TestStore::install();
    let mut api: Box<dyn Api> = Box::new(SERVICE);
    api.rename("u").await;
    assert_eq!(api.patterns(Path(1), "n".to_owned(), &(2, 3)).await.unwrap(), "u n/u/1/n/2");
    assert_eq!(api.describe("n".to_owned()).await.to_string(), "u");
    assert_eq!(api.describe(String::new()).await.to_string(), r#"u """#);

    let _guard = store.hold("/u/1/n/2").await.unwrap();
    assert_eq!(kind(api.patterns(Path(1), "n".to_owned(), &(2, 3)).await), Some(ErrorKind::Timeout));
}

#[tokio::test]
async fn under_async_trait_the_lock_covers_running_the_future() {
    let store = TestStore::install();
    let call = SERVICE.provided(&store);
    assert!(!store.is_held("/provided"));
    assert!(call.await.unwrap());
    assert!(!store.is_held("/provided"));
}

#[tokio::test]
async fn async_trait_methods_need_not_be_send() {
    #[async_trait(?Send)]
    trait Local {
        #[distributed_lock(path = "/<name>")]
        async fn run(name: Rc<str>) -> Result<String, LockError> {
            yield_now().await;
            Ok(format!("{name} {}", held_path()))
        }
    }
    impl Local for () {}

    let _store = TestStore::install();
    assert_eq!(<()>::run("n".into()).await.unwrap(), "n /n");
}

/// The runtime's spans are recorded too, and must not come between an outer span and the body.
fn record_spans() -> DefaultGuard {
    set_default(tracing_subscriber::registry())
}

fn span_name() -> Option<&'static str> {
    Span::current().metadata().map(|span| span.name())
}

#[tokio::test]
async fn the_attribute_listed_last_is_outermost() {
    #[distributed_lock(path = "/<id>", on_lock_error = |_| span_name())]
    #[instrument]
    async fn around(id: &str) -> Option<&'static str> {
        span_name()
    }
    #[instrument]
    #[distributed_lock(path = "/<id>", on_lock_error = |_| span_name())]
    async fn within(id: &str) -> Option<&'static str> {
        span_name()
    }

    let _subscriber = record_spans();
    let _store = TestStore::install();
    assert_eq!([around("a").await, around("").await], [Some("around"), Some("around")]);
    assert_eq!([within("a").await, within("").await], [Some("within"), None]);
}

#[tokio::test]
async fn instrument_and_async_trait_combine_in_either_order() {
    #[async_trait]
    trait Traced: Display {
        #[distributed_lock(path = "/<self>/<id>")]
        #[instrument(skip(self))]
        async fn around(&self, id: u8) -> Result<(String, Option<&'static str>), LockError> {
            Ok((held_path(), span_name()))
        }

        #[instrument(skip(self))]
        #[distributed_lock(path = "/<self>/<id>")]
        async fn within(&self, id: u8) -> Result<(String, Option<&'static str>), LockError> {
            Ok((format!("{id} {}", held_path()), span_name()))
        }
    }
    impl Traced for char {}

    let _subscriber = record_spans();
    let _store = TestStore::install();
    assert_eq!('t'.around(1).await.unwrap(), ("/t/1".to_owned(), Some("around")));
    assert_eq!('t'.within(1).await.unwrap(), ("1 /t/1".to_owned(), Some("within")));
}
