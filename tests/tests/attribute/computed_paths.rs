//! `values`, `each`, and placeholders that span segments.

use std::cell::Cell;
use std::rc::Rc;

use async_trait::async_trait;
use tokio::task::yield_now;
use zklock_runtime::testing::TestStore;
use zklock_runtime::{ErrorKind, HeldLock, LockError, distributed_lock};

use crate::{held_path, kind};

const PREFIX: &str = "billing/eu";

struct Request {
    ids: Vec<u64>,
    customer: String,
}

fn request(ids: &[u64]) -> Request {
    Request { ids: ids.to_vec(), customer: "a/b".to_owned() }
}

fn paths(locks: &[HeldLock]) -> Vec<String> {
    locks.iter().map(|lock| lock.path().to_owned()).collect()
}

#[tokio::test]
async fn values_are_computed_borrowed_and_encoded() {
    #[distributed_lock(
        path = "/<prefix..>/<who>/<who.len()>/<bucket>",
        values(prefix = PREFIX, bucket = id % 64, who = request.customer)
    )]
    async fn run(id: u64, request: Request) -> Result<(String, String), LockError> {
        Ok((held_path(), request.customer))
    }

    let _store = TestStore::install();
    assert_eq!(run(65, request(&[])).await.unwrap(), ("/billing/eu/a%2Fb/3/1".to_owned(), "a/b".to_owned()));
}

#[tokio::test]
async fn a_value_is_evaluated_once_and_before_the_wait() {
    #[distributed_lock(path = ["/a/<n>", "/b/<n>/<n>"], values(n = counter.replace(counter.get() + 1)), timeout = "0s")]
    async fn run(counter: &Cell<u8>) -> Result<u8, LockError> {
        Ok(counter.get())
    }

    let (store, counter) = (TestStore::install(), Cell::new(0));
    assert_eq!(run(&counter).await.unwrap(), 1);
    let _guard = store.hold("/b/1/1").await.unwrap();
    assert_eq!((kind(run(&counter).await), counter.get()), (Some(ErrorKind::Timeout), 2));
}

#[tokio::test]
async fn a_value_may_fail_await_or_consume_a_parameter() {
    #[distributed_lock(path = "/<n>/<key>", values(n = text.parse::<u8>()?, key = async { _owned }.await))]
    async fn run(text: &str, _owned: String) -> Result<String, Box<dyn std::error::Error>> {
        Ok(held_path())
    }

    let _store = TestStore::install();
    assert_eq!(run("007", "k".into()).await.unwrap(), "/7/k");
    assert!(run("x", "k".into()).await.unwrap_err().is::<std::num::ParseIntError>());
}

#[tokio::test]
async fn a_first_value_that_spans_segments_may_be_the_whole_path() {
    const WHOLE: &str = "/jobs/report";

    #[distributed_lock(path = "<whole..>", values(whole = WHOLE))]
    async fn constant() -> Result<String, LockError> {
        Ok(held_path())
    }
    #[distributed_lock(path = "<one..>", each(one = &all), bind = locks)]
    async fn several(all: Vec<&str>) -> Result<Vec<String>, LockError> {
        Ok(paths(&locks))
    }

    let _store = TestStore::install();
    assert_eq!(constant().await.unwrap(), WHOLE);
    assert_eq!(several(vec!["/b/c", "/a/.."]).await.unwrap(), ["/b/c", "/a/%2E%2E"]);
    assert_eq!(kind(several(vec!["relative"]).await), Some(ErrorKind::InvalidPath));
}

#[distributed_lock(path = "/accounts/<id>", each(id = &request.ids), timeout = "0s", bind = locks)]
async fn settle(request: Request) -> Result<Vec<String>, LockError> {
    assert_eq!(locks.len(), request.ids.len());
    Ok(paths(&locks))
}

#[tokio::test]
async fn each_binds_its_locks_in_the_order_of_the_items() {
    let _store = TestStore::install();
    let expected = ["/accounts/3", "/accounts/1", "/accounts/3", "/accounts/2"];
    assert_eq!(settle(request(&[3, 1, 3, 2])).await.unwrap(), expected);
}

#[tokio::test]
async fn each_takes_all_or_none_and_never_nothing() {
    let store = TestStore::install();
    let _guard = store.hold("/accounts/2").await.unwrap();
    assert_eq!(kind(settle(request(&[1, 2, 3])).await), Some(ErrorKind::Timeout));
    assert!(!store.is_held("/accounts/1") && !store.is_held("/accounts/3"));
    assert_eq!(kind(settle(request(&[])).await), Some(ErrorKind::InvalidPath));
}

#[tokio::test]
async fn each_may_consume_a_parameter_or_a_part_of_one() {
    #[distributed_lock(path = "/accounts/<id>", each(id = accounts), bind = locks)]
    async fn whole(accounts: Vec<u64>) -> Result<String, LockError> {
        Ok(format!("{} accounts", locks.len()))
    }
    #[distributed_lock(path = "/<pair.0>/<pair.1>", each(pair = request.ids.into_iter().enumerate()))]
    async fn part(request: Request) -> Result<String, LockError> {
        Ok(request.customer + &held_path())
    }

    let _store = TestStore::install();
    assert_eq!(whole(vec![1, 2]).await.unwrap(), "2 accounts");
    assert_eq!(part(request(&[7])).await.unwrap(), "a/b/0/7");
}

#[tokio::test]
async fn the_future_is_send_whatever_the_values_and_the_items() {
    #[distributed_lock(path = "/<local>/<item>", values(local = Rc::new(1)), each(item = [Rc::new(2)]))]
    async fn run() -> Result<String, LockError> {
        yield_now().await;
        Ok(held_path())
    }

    let _store = TestStore::install();
    assert_eq!(tokio::spawn(run()).await.unwrap().unwrap(), "/1/2");
}

#[tokio::test]
async fn they_work_under_async_trait_and_inside_a_macro() {
    #[async_trait]
    trait Api: std::fmt::Display {
        #[distributed_lock(path = "/<who>/<id>", values(who = self), each(id = ids.iter().chain([&owner])), bind = all)]
        async fn run(&self, Request { ids, .. }: Request, owner: u64) -> Result<Vec<String>, LockError> {
            Ok(paths(&all))
        }
    }
    impl Api for char {}

    macro_rules! locked {
        ($name:ident = $value:expr, $id:ident) => {
            #[distributed_lock(path = "/<twice>/<n>", values($name = $value), each(n = 0..$id))]
            async fn generated($id: u8) -> Result<String, LockError> {
                Ok(held_path())
            }
        };
    }
    locked!(twice = id + id, id);

    let _store = TestStore::install();
    assert_eq!('t'.run(request(&[2]), 1).await.unwrap(), ["/t/2", "/t/1"]);
    assert_eq!(generated(2).await.unwrap(), "/4/0");
}
