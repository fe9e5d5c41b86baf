//! The attribute: each argument reaches the runtime, and a wrapped body behaves as it did unwrapped.

mod arguments;
mod blocking;
mod bodies;
mod compile_errors;
mod computed_paths;
mod drop_order;
mod function_names;
mod futures;
mod hygiene;
mod lints;
mod on_cancel;
mod once;
mod other_attributes;
mod path_rules;
mod registered_clients;
mod signatures;
mod templates;

use zklock_runtime::{ErrorKind, LockError};

/// The path of the innermost lock that the caller runs under.
fn held_path() -> String {
    zklock_runtime::current().expect("the body runs under a lock").path().to_owned()
}

fn kind<T>(outcome: Result<T, LockError>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind())
}
