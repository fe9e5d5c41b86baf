//! `blocking = true`, with no runtime: a wrapped body behaves as it did unwrapped.

use std::cell::RefCell;
use std::error::Error;
use std::fmt::Display;

use tracing::instrument;
use zklock_runtime::testing::TestStore;
use zklock_runtime::{ErrorKind, FencingToken, LockError, distributed_lock};

use crate::{held_path, kind};

#[test]
fn a_plain_fn_runs_under_its_lock_and_not_without_it() {
    #[distributed_lock(path = "/res/<id>", each(id = ids), blocking = true, timeout = "0s", confirm_release = true, bind = all)]
    fn run(ids: &[u8]) -> Result<(usize, String), LockError> {
        Ok((all.len(), held_path()))
    }

    let store = TestStore::install();
    assert_eq!(run(&[2, 1]).unwrap(), (2, "/res/2".to_owned()));
    let _guard = store.rival().lock("/res/1").acquire_blocking().unwrap();
    assert_eq!(kind(run(&[2, 1])), Some(ErrorKind::Timeout));
}

#[test]
fn a_recursive_fn_re_enters() {
    #[distributed_lock(path = "/tree", blocking = true, bind = lock)]
    #[instrument]
    fn descend(depth: u8) -> Result<Vec<FencingToken>, LockError> {
        let mut tokens = if depth == 0 { Vec::new() } else { descend(depth - 1)? };
        tokens.push(lock.token());
        Ok(tokens)
    }

    let _store = TestStore::install();
    let tokens = descend(3).unwrap();
    assert_eq!(tokens, [tokens[0]; 4]);
}

#[test]
fn bodies_keep_self_borrows_coercions_and_opaque_types() {
    struct Stack<T>(Vec<T>);

    impl<T: Display> Stack<T> {
        #[distributed_lock(path = "/stack/<self.0.len()>", blocking = true)]
        fn top(&mut self) -> Result<Option<&mut T>, LockError> {
            Ok(self.0.last_mut())
        }

        #[distributed_lock(path = "/stack", blocking = true)]
        fn show<'a>(&'a self, index: &str) -> Result<Box<dyn Display + 'a>, Box<dyn Error>> {
            let Some(item) = self.0.get(index.parse::<usize>()?) else { return Ok(Box::new("none")) };
            Ok(Box::new(item))
        }

        #[distributed_lock(path = "/stack", blocking = true)]
        fn items(self) -> Result<impl Iterator<Item = T>, LockError> {
            let Self(items) = self;
            Ok(items.into_iter())
        }
    }

    #[distributed_lock(path = "/<id>", blocking = true, on_lock_error = |error| error.kind())]
    fn diverging(id: &str) -> ErrorKind {
        panic!("the body ran without a lock")
    }

    let (_store, mut stack) = (TestStore::install(), Stack(vec![1]));
    *stack.top().unwrap().unwrap() = 2;
    assert_eq!(["0", "1"].map(|index| stack.show(index).unwrap().to_string()), ["2", "none"]);
    assert_eq!(stack.items().unwrap().collect::<Vec<_>>(), [2]);
    assert_eq!(diverging(""), ErrorKind::InvalidPath);
}

#[test]
fn parameters_drop_in_their_usual_order_under_the_lock() {
    struct Probe<'a>(&'a RefCell<Vec<(u8, bool)>>, &'a TestStore, u8);

    impl Drop for Probe<'_> {
        fn drop(&mut self) {
            self.0.borrow_mut().push((self.2, self.1.is_held("/res/2")));
        }
    }

    #[distributed_lock(path = "/res/<n>", values(n = in_value.2), blocking = true)]
    fn run(one_field: Probe<'_>, in_value: Probe<'_>, _unused: Probe<'_>) -> Result<u8, LockError> {
        Ok(one_field.2)
    }

    let (store, dropped) = (TestStore::install(), RefCell::default());
    let probe = |number| Probe(&dropped, &store, number);
    run(probe(1), probe(2), probe(3)).unwrap();
    assert_eq!(*dropped.borrow(), [(3, true), (2, true), (1, true)]);
}
