//! The `#[distributed_lock]` attribute. Depend on `zklock-runtime`, which re-exports it.

// The stages, in order: `arguments` and `function` read the tokens, `options` reads each argument's value, `validate`
// checks that they fit together, and `expand` writes the code. A new argument is a line in `arguments::PAIRS`, a field
// of `Options`, its conflicts in `validate`, and a call in `expand::lock`.
mod arguments;
mod expand;
mod function;
mod mentions;
mod options;
mod parameters;
mod path_rules;
mod template;
mod validate;

use proc_macro2::TokenStream;

use crate::arguments::Arguments;
use crate::function::Function;
use crate::options::Options;

/// Runs the body of a fn under a distributed lock.
///
/// `#[distributed_lock(path = "/accounts/<id>", timeout = "5s")]` admits one caller at a time for each `id`, across
/// processes and machines. The signature stays as written, and the lock is released however the body ends. The attribute
/// goes on a free fn, a method, a trait's default method, or a method under `#[async_trait]`.
///
/// | Argument | Meaning | Default |
/// |---|---|---|
/// | `path = "/res/<id>"` | The lock's path; `<id>` is a parameter. A list takes all or none | required |
/// | `values(bucket = id % 64)` | Further names for the path's placeholders | none |
/// | `each(id = &ids)` | One path for each item, all or none | none |
/// | `timeout = "5s"` | How long to wait for the lock. `"0s"` tries once, `"forever"` has no limit | the client's `default_timeout`, else `"forever"` |
/// | `bind = lock` | Gives the body its `HeldLock`. For a list, `bind = (a, b)`; with `each`, one name for all | none |
/// | `client = "eu"` | Which registered client | `"default"` |
/// | `on_lock_error = f` | Turns a `LockError` into the fn's return value | `Err(E::from(error))` |
/// | `on_cancel = "finish"` | A body that has started runs to its end, though its caller is dropped | `"drop"` |
/// | `blocking = true` | The fn is not async, and its thread waits | `false` |
/// | `on_lost = "finish"` | Lets the body run on when the lock is lost | `"cancel"` |
/// | `confirm_release = true` | Waits until the server has deleted the node | `false` |
/// | `reentrant = false` | Re-entry fails with `WouldDeadlock` | `true` |
/// | `order = "batched"` | Callers in one process share a node, for hot keys | `"fifo"` |
/// | `mode = "read"`, `mode = "write"` | A read-write lock | a mutex |
/// | `mode = "latch"` | A mutex that joins the election of a Curator `LeaderLatch` | a mutex |
/// | `permits = 3` | A semaphore | a mutex |
/// | `hold_at_most = "2m"` | Drops the body that long after its start | none |
/// | `lock_delay = "5s"` | How long the lock stays after a body has been cut short | the client's `lock_delay`, else `"2s"` |
/// | `once_per = "1h"`, `once = VERSION` | Runs once in the whole fleet for each period, or for each number. Other calls fail with `AlreadyDone` | none |
/// | `schedule = "0 3 * * MON"` | The same for each time that this cron expression fires in `zone`. Your own timer calls the fn, as often as it likes | none |
/// | `zone = "Europe/Berlin"` | The time zone of a `schedule`, which needs one, or of a `once_per` of whole days, weeks, months or years | the machine's |
/// | `mark = "before"` | With `once`, `once_per` or `schedule`: records the run before it starts, so that it is never repeated | `"after"` |
/// | `identity = address` | What this call's node shows to others | the client's |
/// | `crate = my::path` | Where the runtime crate is | `::zklock_runtime` |
///
/// A duration is a literal such as `"500ms"` or `"1m 30s"`, or an expression of type `Duration`. `client`, `permits` and
/// `identity` take expressions too, and every expression may use the fn's parameters, as in `timeout = self.patience`.
/// Arguments that cannot work together are a compile error, and so are two lock attributes on one fn.
///
/// # Paths
///
/// | Template | Filled from |
/// |---|---|
/// | `/res/<id>` | A name that a parameter binds, also in a pattern such as `Path(id): Path<u64>` |
/// | `/t/<self.tenant>/<pair.0>` | Fields |
/// | `/orders/<request.get_ref().order_id>` | Any chain of fields and of calls without arguments |
/// | `/jobs/<kind>-<n>` | Text and placeholders in one segment |
/// | `/files/<key..>`, `/<prefix..>/jobs` | A value that may span segments |
/// | `<whole..>`, `<root..>/jobs` | The same at the very start, where the value brings its own leading `/` |
///
/// A value needs `Display`, and is only borrowed. The fixed text cannot contain `<`, `>`, `{` or `}`. Another framework's
/// spelling of a parameter, such as `:id`, is a compile error, because all callers would share one lock. If you mean that
/// text itself, write `<text>` and add `values(text = ":id")`.
///
/// `values` and `each` are evaluated once, before the wait. `each` takes one name and one path, and consumes its iterable
/// as a `for` loop does, so write `&ids` if the body needs them. With no items the call fails with `InvalidPath`, because a
/// body never runs without a lock. `bind` gives the locks of a list in the order written, and `_` skips one.
///
/// # Examples
///
/// One caller at a time for each account. The fencing token lets a database refuse a former holder's late write.
///
/// ```
/// use zklock_runtime::{LockError, distributed_lock};
///
/// #[distributed_lock(path = "/accounts/<id>", timeout = "5s", bind = lock)]
/// async fn withdraw(id: u64, amount: u64) -> Result<(), LockError> {
///     println!("taking {amount} from {id} under token {}", lock.token());
///     Ok(())
/// }
/// ```
///
/// With `on_cancel = "finish"`, a body whose caller is dropped carries on in a task and keeps its lock. It must be `Send`,
/// and own what it uses. For a body that borrows, wrap the caller in `shield`, or add `ShieldLayer` to the router.
///
/// ```
/// # use std::sync::Arc;
/// # use zklock_runtime::{LockError, distributed_lock};
/// # struct Database;
/// # impl Database { async fn commit(&self, _: u64) {} }
/// #[distributed_lock(path = "/orders/<id>", timeout = "5s", on_cancel = "finish")]
/// async fn pay(database: Arc<Database>, id: u64) -> Result<(), LockError> {
///     database.commit(id).await;
///     Ok(())
/// }
/// ```
///
/// Computed parts of a path, where `<name..>` may span segments, and one lock for each item of a batch:
///
/// ```
/// # use zklock_runtime::{LockError, distributed_lock};
/// const PREFIX: &str = "billing/eu";
///
/// #[distributed_lock(path = "/<prefix..>/buckets/<bucket>", values(prefix = PREFIX, bucket = id % 64))]
/// async fn rebalance(id: u64) -> Result<(), LockError> {
///     Ok(())
/// }
///
/// #[distributed_lock(path = "/accounts/<id>", each(id = ids), bind = locks)]
/// async fn settle(ids: &[u64]) -> Result<(), LockError> {
///     for (id, lock) in ids.iter().zip(locks.iter()) {
///         println!("account {id} has token {}", lock.token());
///     }
///     Ok(())
/// }
/// ```
///
/// A plain fn, which needs no tokio runtime, and which gives a value of its own when somebody else has the lock:
///
/// ```
/// # use zklock_runtime::distributed_lock;
/// #[distributed_lock(path = "/jobs/compact", timeout = "0s", blocking = true, on_lock_error = |_| None)]
/// fn compact() -> Option<u64> {
///     Some(42)
/// }
/// ```
///
/// A job that any number of replicas may call as often as they like. It runs again in the same hour only if it fails.
///
/// ```
/// # use zklock_runtime::{LockError, distributed_lock};
/// #[distributed_lock(path = "/jobs/invoices", timeout = "0s", once_per = "1h", bind = lock)]
/// async fn send_invoices() -> Result<(), LockError> {
///     println!("invoices for the hour that began at {:?}", lock.run_number());
///     Ok(())
/// }
/// ```
///
/// # What is dropped before the release
///
/// The body, its locals and its named parameters are dropped before the lock is released. A parameter may live until the
/// call returns if it is written as `_`, if `on_lock_error` uses it, or if `values` or `each` computes with it and the
/// body does not use all of it. With `confirm_release`, the future is `Send` only if the return type is.
///
/// # Beside other attributes
///
/// The attribute that is listed last is the outermost. Put `#[tracing::instrument]` below `#[distributed_lock]` for a span
/// that covers the wait and records lock errors, or above it for one that covers only the body.
///
/// | With | What to do |
/// |---|---|
/// | `#[async_trait]`, `#[async_recursion]`, `#[tokio::main]`, `#[tokio::test]` | List `#[distributed_lock]` first, so that it sees the async fn as you wrote it |
/// | `#[automock]`, which copies the attribute onto the mock's methods | Mock a trait, and put the lock on the real `impl` |
/// | `-> impl IntoResponse` and `on_lock_error` | The body and the handler have to give one type. Return `Result<impl IntoResponse, StatusCode>`, or `Response` |
/// | More than a dozen locked fns that await each other, or fewer with `#[instrument]` | If the compiler reports an overflow, write `#![recursion_limit = "512"]`, or make one call through a `Pin<Box<dyn Future>>` |
/// | Recursion and `on_cancel = "finish"` | Call through a helper that returns `Pin<Box<dyn Future<Output = …> + Send>>` |
///
/// # Cancel safety
///
/// Dropping the future gives up its place in the queue. If the body has started, it is dropped, and the lock stays
/// for `lock_delay` so that a write which the body has sent can land. `on_cancel = "finish"` and `shield` let the body
/// run on instead.
///
/// # Panics
///
/// A `blocking` fn panics if it is called from async code, where its wait would stall the runtime.
///
/// # Errors
///
/// `on_lock_error` allows any return type. It is evaluated only after a lock error, and can use the parameters that are
/// `Copy`, `&self` among them, and those that the body does not use.
///
/// Without `on_lock_error` the fn must return `Result<T, E>` where `E: From<LockError>`. After `Lost` or `Overrun` the
/// body may have run, in part or whole, so do not retry blindly. Invite a retry only from `on_lock_error`, and only
/// if `body_started()` is false: an error that has come up through `?` says nothing of what was done before it.
#[proc_macro_attribute]
pub fn distributed_lock(arguments: proc_macro::TokenStream, item: proc_macro::TokenStream) -> proc_macro::TokenStream {
    transform(arguments.into(), item.into()).into()
}

/// An error comes with the item, so that callers still resolve and editors still complete.
fn transform(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let function: Function = match syn::parse2(item.clone()) {
        Ok(function) => function,
        Err(error) => return TokenStream::from_iter([error.into_compile_error(), item]),
    };
    let arguments: Arguments = match syn::parse2(arguments) {
        Ok(arguments) => arguments,
        Err(error) => return expand::rejected(&function, &Arguments::default(), error),
    };
    let locked = function.body().and_then(|body| {
        let options = Options::read(&arguments, &body.parameters)?;
        validate::validate(&function, &body, &arguments, &options)?;
        Ok(expand::locked(&function, &body, &options))
    });
    locked.unwrap_or_else(|error| expand::rejected(&function, &arguments, error))
}

#[cfg(test)]
mod tests {
    use quote::quote;

    use super::transform;

    #[test]
    fn with_crate_given_nothing_names_the_default_crate() {
        for handler in [quote!(), quote!(on_lock_error = drop)] {
            let arguments = quote!(path = "/a/<id>", bind = lock, crate = locks, #handler);
            let code = transform(
                arguments,
                quote!(
                    async fn f(id: u8) {}
                ),
            )
            .to_string();
            assert!(code.contains("locks :: __private :: run") && !code.contains("zklock_runtime"), "{code}");
        }
    }

    #[test]
    fn metrics_are_labelled_with_the_templates() {
        let code = transform(
            quote!(path = ["/a/<id>", "/b"]),
            quote!(
                async fn f(id: u8) {}
            ),
        )
        .to_string();
        assert!(code.contains(r#""/a/<id>,/b""#), "{code}");
    }
}
