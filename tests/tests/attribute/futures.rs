//! The future's size, laziness and auto traits.

use std::cell::Cell;
use std::hint::black_box;
use std::rc::Rc;

use tokio::task::yield_now;
use zklock_runtime::testing::TestStore;
use zklock_runtime::{FencingToken, LockError, distributed_lock};

use crate::held_path;

#[test]
fn the_body_is_stored_only_once() {
    async fn plain<const N: usize>(id: u64) -> Result<(), LockError> {
        let buffer = [id; N];
        yield_now().await;
        black_box(&buffer);
        Ok(())
    }
    #[distributed_lock(path = "/res/<id>")]
    async fn locked<const N: usize>(id: u64) -> Result<(), LockError> {
        plain::<N>(id).await
    }
    #[distributed_lock(path = ["/a/<id>", "/b/<id>"], timeout = "5s", hold_at_most = "1m", confirm_release = true)]
    async fn confirmed<const N: usize>(id: u64) -> Result<(), LockError> {
        plain::<N>(id).await
    }
    fn growth<const N: usize>() -> [usize; 2] {
        [size_of_val(&locked::<N>(1)), size_of_val(&confirmed::<N>(1))].map(|size| size - size_of_val(&plain::<N>(1)))
    }

    assert_eq!(growth::<512>(), growth::<8192>());
}

#[tokio::test]
async fn nested_locks_add_up_in_size_and_stay_within_the_recursion_limit() {
    macro_rules! nest {
        ($last:ident) => {
            async fn $last() -> Result<String, LockError> {
                Ok(held_path())
            }
        };
        ($outer:ident $inner:ident $($more:ident)*) => {
            #[distributed_lock(path = "/res")]
            async fn $outer() -> Result<String, LockError> {
                $inner().await
            }
            nest!($inner $($more)*);
        };
    }
    nest!(a b c d e f g h i j k l m);

    let _store = TestStore::install();
    assert_eq!(size_of_val(&a()) - size_of_val(&b()), size_of_val(&k()) - size_of_val(&l()));
    assert_eq!(tokio::spawn(a()).await.unwrap().unwrap(), "/res");
}

#[tokio::test]
async fn a_recursive_fn_is_send_and_re_enters() {
    #[distributed_lock(path = "/tree", bind = lock)]
    async fn descend(depth: u8) -> Result<Vec<FencingToken>, LockError> {
        let mut tokens = if depth == 0 { Vec::new() } else { Box::pin(descend(depth - 1)).await? };
        tokens.push(lock.token());
        Ok(tokens)
    }

    let _store = TestStore::install();
    let tokens = tokio::spawn(descend(3)).await.unwrap().unwrap();
    assert_eq!(tokens, [tokens[0]; 4]);
}

#[tokio::test]
async fn the_future_is_send_whatever_the_return_type_and_the_paths_temporaries() {
    struct Counter(Cell<u8>);

    impl Counter {
        fn label(&self) -> Rc<str> {
            self.0.get().to_string().into()
        }
    }

    #[distributed_lock(path = "/res/<counter.label()>")]
    async fn share(counter: Counter) -> Result<Rc<String>, LockError> {
        yield_now().await;
        counter.0.set(0);
        Ok(Rc::new(held_path()))
    }

    let _store = TestStore::install();
    let task = tokio::spawn(async { share(Counter(Cell::new(4))).await.unwrap().to_string() });
    assert_eq!(task.await.unwrap(), "/res/4");
}

#[tokio::test]
async fn a_body_need_not_be_send_or_static() {
    #[distributed_lock(path = "/res")]
    async fn count(counter: &Rc<Cell<u8>>) -> Result<(), LockError> {
        yield_now().await;
        counter.set(counter.get() + 1);
        Ok(())
    }

    let _store = TestStore::install();
    let counter = Rc::default();
    count(&counter).await.unwrap();
    assert_eq!(counter.get(), 1);
}

#[tokio::test]
async fn the_lock_covers_running_the_future_and_not_making_it() {
    #[distributed_lock(path = "/res")]
    async fn look(store: &TestStore) -> Result<bool, LockError> {
        yield_now().await;
        Ok(store.is_held("/res"))
    }

    let store = TestStore::install();
    let call = look(&store);
    assert!(!store.is_held("/res"));
    assert!(call.await.unwrap());
    assert!(!store.is_held("/res"));
}
