//! The generated code neither needs nor disturbs the names around it.

use std::time::Duration;

use zklock_runtime::testing::TestStore;
use zklock_runtime::{LockError, distributed_lock};

use crate::held_path;

#[tokio::test]
async fn a_macro_may_supply_the_arguments_and_the_body() {
    struct Tenant(&'static str);

    macro_rules! method {
        ($name:ident, $path:literal, $timeout:expr, $permits:expr, $lock:ident, $output:ty, $body:block) => {
            #[distributed_lock(path = $path, timeout = $timeout, permits = $permits, bind = $lock)]
            async fn $name(&self, id: u8) -> $output $body
        };
    }
    impl Tenant {
        method!(literal, "/<self.0>/<id>", "1s", 2, lock, Result<String, LockError>, { Ok(lock.path().to_owned()) });
        method!(computed, "/<id>", Duration::ZERO, 1 + 1, held, Result<String, LockError>, { Ok(held.path().to_owned()) });
    }

    let _store = TestStore::install();
    assert_eq!([Tenant("t").literal(1).await.unwrap(), Tenant("t").computed(2).await.unwrap()], ["/t/1", "/2"]);
}

#[tokio::test]
async fn a_macro_may_supply_the_attribute_for_a_callers_fn() {
    struct Tenant(&'static str);

    macro_rules! locked {
        ($($function:tt)*) => {
            #[distributed_lock(path = "/<self.0>/<id>")]
            $($function)*
        };
    }
    impl Tenant {
        locked! {
            async fn run(&self, id: u8) -> Result<(String, u8), LockError> {
                Ok((held_path(), id))
            }
        }
    }

    let _store = TestStore::install();
    assert_eq!(Tenant("t").run(1).await.unwrap(), ("/t/1".to_owned(), 1));
}

#[tokio::test]
async fn generated_names_do_not_hide_the_users() {
    #[distributed_lock(path = "/<__zklock_value>", on_lock_error = |_| __zklock_error)]
    async fn echo(__zklock_value: &str, __zklock_error: u8, call: u8) -> u8 {
        call
    }

    let _store = TestStore::install();
    assert_eq!((echo("a", 1, 2).await, echo("", 1, 2).await), (2, 1));
}

#[tokio::test]
async fn an_item_in_the_body_does_not_change_the_return_type() {
    #[distributed_lock(path = "/res")]
    async fn render() -> Result<String, LockError> {
        use std::fmt::{Result, Write};

        let mut text = String::new();
        let written: Result = write!(text, "{}", held_path());
        written.unwrap();
        Ok(text)
    }

    let _store = TestStore::install();
    assert_eq!(render().await.unwrap(), "/res");
}

/// No prelude, and other meanings for every name that the generated code could lean on.
#[no_implicit_prelude]
#[expect(dead_code)]
mod hostile {
    pub(super) mod renamed {
        pub(crate) use ::zklock_runtime as locks;
    }
    mod core {}
    mod std {}
    mod zklock_runtime {}
    struct Ok;
    struct Err;
    struct Some;
    struct None;
    struct Result;
    struct Duration;

    #[::zklock_runtime::distributed_lock(path = "/res/<id>", timeout = "1s", bind = lock)]
    pub(super) async fn shadowed(id: u8) -> ::core::result::Result<bool, ::zklock_runtime::LockError> {
        ::core::result::Result::Ok(lock.is_held())
    }

    #[::zklock_runtime::distributed_lock(path = "/<a>/<b>", values(a = 1), each(b = [2]), blocking = true, bind = all)]
    pub(super) fn computed() -> ::core::result::Result<usize, ::zklock_runtime::LockError> {
        ::core::result::Result::Ok(all.len())
    }
}

#[tokio::test]
async fn the_prelude_may_be_missing_or_shadowed() {
    let _store = TestStore::install();
    assert!(hostile::shadowed(1).await.unwrap());
}

#[test]
fn computed_paths_and_blocking_need_no_prelude_either() {
    let _store = TestStore::install();
    assert_eq!(hostile::computed().unwrap(), 1);
}

#[tokio::test]
async fn crate_names_a_re_exported_runtime() {
    #[distributed_lock(path = "/res/<id>", crate = crate::hygiene::hostile::renamed::locks, bind = lock)]
    async fn through_a_facade(id: u8) -> Result<String, LockError> {
        Ok(lock.path().to_owned())
    }

    let _store = TestStore::install();
    assert_eq!(through_a_facade(1).await.unwrap(), "/res/1");
}

#[test]
fn the_runtime_pins_the_macro_crate_to_its_own_version() {
    let pin = format!(r#"version = "={}""#, env!("CARGO_PKG_VERSION"));
    let entry = include_str!("../../../Cargo.toml").lines().find(|line| line.starts_with("zklock-macros ="));
    assert!(entry.unwrap().contains(&pin));
}
