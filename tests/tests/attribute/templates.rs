//! Placeholders name parameters, and their values fill the path.

use std::fmt::Display;

use zklock_runtime::testing::TestStore;
use zklock_runtime::{ErrorKind, LockError, distributed_lock};

use crate::{held_path, kind};

struct Path<T>(T);

struct Order {
    id: u64,
    r#type: String,
}

impl Path<Order> {
    fn get_ref(&self) -> &Order {
        &self.0
    }
}

fn order() -> Order {
    Order { id: 9, r#type: "rush".to_owned() }
}

#[tokio::test]
async fn patterns_bind_names() {
    #[distributed_lock(path = "/<id>/<a>-<b>/<first>/<whole.0>/<type>")]
    async fn patterns(
        Path(id): Path<u64>,
        &(a, mut b): &(u8, u8),
        [first, ..]: [char; 2],
        ref whole @ (_, _): (u8, u8),
        Order { r#type, .. }: Order,
    ) -> Result<(String, u8), LockError> {
        b += 1;
        Ok((held_path(), b))
    }

    let _store = TestStore::install();
    assert_eq!(
        patterns(Path(1), &(2, 3), ['x', 'y'], (4, 5), order()).await.unwrap(),
        ("/1/2-3/x/4/rush".to_owned(), 4)
    );
}

#[tokio::test]
async fn fields_and_calls_chain() {
    #[distributed_lock(path = "/<request.get_ref().id>/<request.0.type.to_uppercase().trim()>/<nested.1.0>")]
    async fn chains(request: Path<Order>, nested: (u8, (u8, u8))) -> Result<String, LockError> {
        Ok(held_path())
    }

    let _store = TestStore::install();
    assert_eq!(chains(Path(order()), (1, (2, 3))).await.unwrap(), "/9/RUSH/2");
}

#[tokio::test]
async fn values_are_only_borrowed_and_may_be_unsized() {
    struct Tail<T: ?Sized>(T);

    #[distributed_lock(path = "/<owned>/<tail.0>")]
    async fn keep(owned: String, tail: &Tail<dyn Display>) -> Result<(String, String), LockError> {
        Ok((held_path(), owned))
    }

    let _store = TestStore::install();
    assert_eq!(keep("a".to_owned(), &Tail(2)).await.unwrap(), ("/a/2".to_owned(), "a".to_owned()));
}

#[tokio::test]
async fn only_a_rest_value_spans_segments() {
    #[distributed_lock(path = "/files/<bucket>/<key..>")]
    async fn file(bucket: &str, key: &str) -> Result<String, LockError> {
        Ok(held_path())
    }

    let _store = TestStore::install();
    assert_eq!(file("a/b 5%", "c/../d").await.unwrap(), "/files/a%2Fb 5%/c/%2E%2E/d");
}

#[tokio::test]
async fn a_bad_value_fails_before_the_body() {
    #[distributed_lock(path = "/res/<id>")]
    async fn never(id: &str) -> Result<(), LockError> {
        panic!("the body ran without a lock")
    }

    let _store = TestStore::install();
    assert_eq!(kind(never("").await), Some(ErrorKind::InvalidPath));
}
