//! The `#[distributed_lock]` attribute. Depend on `zklock-runtime`, which re-exports it.

// The stages, in order: `arguments` and `function` read the tokens, `options` checks them, `expand` writes the code.
mod arguments;
mod async_trait;
mod duration;
mod expand;
mod function;
mod options;
mod parameters;
mod template;

use proc_macro2::TokenStream;

use crate::arguments::Arguments;
use crate::function::Function;
use crate::options::Options;

/// Runs the body of an `async fn` under a distributed lock.
///
/// `#[distributed_lock(path = "/accounts/<id>", timeout = "5s")]` admits one caller at a time for each `id`, across
/// processes and machines. The signature stays as written, and the lock is released however the body ends.
///
/// | Argument | Meaning | Default |
/// |---|---|---|
/// | `path = "/res/<id>"` | The lock's path; `<id>` is a parameter. A list takes all or none | required |
/// | `timeout = "5s"` | How long to wait for the lock. `"0s"` tries once, `"forever"` has no limit | the client's `default_timeout`, else `"forever"` |
/// | `bind = lock` | Gives the body its `HeldLock`. For a list, `bind = (a, b)` | none |
/// | `client = "eu"` | Which registered client | `"default"` |
/// | `on_lock_error = f` | Turns a `LockError` into the fn's return value | `Err(E::from(error))` |
/// | `on_lost = "finish"` | Lets the body run on when the lock is lost | `"cancel"` |
/// | `confirm_release = true` | Waits until the server has deleted the node | `false` |
/// | `reentrant = false` | Re-entry fails with `WouldDeadlock` | `true` |
/// | `order = "batched"` | Callers in one process share a node, for hot keys | `"fifo"` |
/// | `mode = "read"`, `mode = "write"` | A read-write lock | a mutex |
/// | `permits = 3` | A semaphore | a mutex |
/// | `hold_at_most = "2m"` | Drops the body that long after the grant | none |
/// | `crate = my::path` | Where the runtime crate is | `::zklock_runtime` |
///
/// # Cancel safety
///
/// Dropping the future gives up its place in the queue, or drops the body and then releases the lock.
///
/// # Errors
///
/// Without `on_lock_error` the fn must return `Result<T, E>` where `E: From<LockError>`. After `Lost` or `Overrun` the
/// body may have run, in part or whole, so do not retry blindly.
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
        let options = Options::new(&arguments, &body.parameters)?;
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
