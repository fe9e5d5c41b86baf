//! The library's own thread. Sessions live on it, so they outlive any caller's runtime and ignore a blocked one.

use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle};

use crate::error::{ErrorKind, LockError};

/// The runtime on the library's thread, which starts on first use and runs until the process ends.
pub(crate) fn runtime() -> Result<&'static Handle, LockError> {
    static RUNTIME: OnceCell<Handle> = OnceCell::new();
    RUNTIME
        .get_or_try_init(start)
        .map_err(|cause| LockError::new(ErrorKind::Unavailable, format!("cannot start zklock's thread: {cause}")))
}

fn start() -> std::io::Result<Handle> {
    let (started, handle) = std::sync::mpsc::channel();
    // Built on the new thread, since a runtime must not be dropped in async code if the spawn fails.
    std::thread::Builder::new().name("zklock".into()).spawn(move || {
        match Builder::new_current_thread().enable_time().thread_name("zklock-dial").build() {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                runtime.block_on(std::future::pending::<()>());
            }
            Err(cause) => drop(started.send(Err(cause))),
        }
    })?;
    handle.recv().map_err(std::io::Error::other)?
}
