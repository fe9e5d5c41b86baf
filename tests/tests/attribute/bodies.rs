//! Signatures and bodies that compile without the attribute compile with it, and mean the same.

use std::convert::Infallible;
use std::error::Error;
use std::fmt::Display;
use std::num::ParseIntError;
use std::sync::Arc;

use zklock_runtime::testing::TestStore;
use zklock_runtime::{ErrorKind, LockError, distributed_lock};

use crate::{held_path, kind};

#[derive(Debug, PartialEq)]
enum Failure {
    Lock(ErrorKind),
    Parse,
}

impl From<LockError> for Failure {
    fn from(error: LockError) -> Self {
        Self::Lock(error.kind())
    }
}

impl From<ParseIntError> for Failure {
    fn from(_: ParseIntError) -> Self {
        Self::Parse
    }
}

type Outcome<T> = Result<T, Failure>;

#[tokio::test]
async fn question_marks_and_lock_errors_convert_through_an_alias() {
    #[distributed_lock(path = "/res", timeout = "0s")]
    async fn parse(text: &str) -> Outcome<u8> {
        Ok(text.parse()?)
    }

    let store = TestStore::install();
    assert_eq!((parse("7").await, parse("x").await), (Ok(7), Err(Failure::Parse)));
    let _guard = store.hold("/res").await.unwrap();
    assert_eq!(parse("7").await, Err(Failure::Lock(ErrorKind::Timeout)));
}

#[tokio::test]
async fn returns_tails_and_handlers_coerce_to_dyn() {
    #[distributed_lock(path = "/res")]
    async fn boxed(early: bool) -> Result<Box<dyn Display>, Box<dyn Error>> {
        if early {
            return Ok(Box::new(1));
        }
        Ok(Box::new("two"))
    }
    #[distributed_lock(path = "/<id>", on_lock_error = |error| Box::new(error.body_started()))]
    async fn handled(id: &str) -> Box<dyn Display> {
        Box::new(3)
    }

    let _store = TestStore::install();
    let values = [boxed(true).await.unwrap(), boxed(false).await.unwrap(), handled("a").await, handled("").await];
    assert_eq!(values.map(|value| value.to_string()), ["1", "two", "3", "false"]);
}

#[tokio::test]
async fn the_return_type_may_be_opaque() {
    #[distributed_lock(path = "/res")]
    async fn nested(limit: u8) -> Result<impl Iterator<Item = impl Display>, LockError> {
        Ok((0..limit).map(|n| n * 2))
    }
    #[distributed_lock(path = "/res", on_lock_error = |_| 0)]
    async fn bare() -> impl Display {
        5
    }

    let _store = TestStore::install();
    assert_eq!(nested(3).await.unwrap().map(|n| n.to_string()).collect::<String>(), "024");
    assert_eq!(bare().await.to_string(), "5");
}

#[tokio::test(start_paused = true)]
async fn a_body_may_diverge() {
    #[distributed_lock(path = "/res", hold_at_most = "1s")]
    async fn serve() -> Result<Infallible, LockError> {
        loop {
            std::future::pending::<()>().await;
        }
    }
    #[distributed_lock(path = "/res", on_lock_error = |error| panic!("{error}"))]
    async fn never() -> ! {
        panic!("{}", held_path())
    }

    let store = TestStore::install();
    assert_eq!(kind(serve().await), Some(ErrorKind::Overrun));
    let panic = tokio::spawn(never()).await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref::<String>().unwrap(), "/res");
    assert!(!store.is_held("/res"));
}

#[tokio::test]
async fn a_fn_may_return_nothing() {
    #[distributed_lock(path = "/res", on_lock_error = drop)]
    async fn record(paths: &mut Vec<String>) {
        paths.push(held_path());
    }

    let _store = TestStore::install();
    let mut paths = Vec::new();
    record(&mut paths).await;
    assert_eq!(paths, ["/res"]);
}

#[tokio::test]
async fn methods_keep_self_generics_and_borrows() {
    struct Shelf<T, const N: usize> {
        name: &'static str,
        items: [T; N],
    }

    impl<T: Clone, const N: usize> Shelf<T, N> {
        const LAST: usize = N - 1;

        #[distributed_lock(path = "/<self.name>")]
        async fn last(&self) -> Result<&T, LockError> {
            Ok(&self.items[Self::LAST])
        }

        #[distributed_lock(path = "/<self.name>")]
        async fn set<'a, U>(&'a mut self, item: U) -> Result<&'a mut Self, LockError>
        where
            U: Into<T>,
        {
            self.items[Self::LAST] = item.into();
            Ok(self)
        }

        #[distributed_lock(path = "/<self.name>")]
        async fn renamed(mut self, name: &'static str) -> Result<Self, LockError> {
            self.name = name;
            Ok(self)
        }

        #[distributed_lock(path = "/<self.name>/<suffix>")]
        async fn shared(self: Arc<Self>, suffix: impl Display) -> Result<String, LockError> {
            Ok(held_path())
        }
    }

    let _store = TestStore::install();
    let mut shelf = Shelf { name: "old", items: [1_u32, 2] };
    assert_eq!(shelf.set(9_u8).await.unwrap().last().await.unwrap(), &9);
    assert_eq!(Arc::new(shelf.renamed("new").await.unwrap()).shared(1).await.unwrap(), "/new/1");
}

#[tokio::test]
async fn a_trait_default_and_an_implementation_are_locked() {
    trait Job {
        fn name(&self) -> &str;

        #[distributed_lock(path = "/default/<self.name()>")]
        async fn provided(&self) -> Result<String, LockError> {
            Ok(held_path())
        }

        fn required(&self) -> impl Future<Output = Result<String, LockError>> + Send;
    }

    impl Job for String {
        fn name(&self) -> &str {
            self
        }

        #[distributed_lock(path = "/own/<self>")]
        async fn required(&self) -> Result<String, LockError> {
            Ok(held_path())
        }
    }

    let _store = TestStore::install();
    let job = "sweep".to_owned();
    assert_eq!([job.provided().await.unwrap(), job.required().await.unwrap()], ["/default/sweep", "/own/sweep"]);
}
