//! The library's own thread. Sessions live on it, so they outlive any caller's runtime and ignore a blocked one.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle};

use crate::error::{ErrorKind, LockError};
use crate::os;
use crate::signal::contain_panic;

/// How many forks lie between this process and the one that first used zklock.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells a process from its forked children, which inherit its memory but not the library's thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Process(u32);

impl Process {
    pub(crate) fn this_one() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }

        static COUNTING: Once = Once::new();
        COUNTING.call_once(|| os::in_forked_child(count_fork));
        Self(FORKS.load(Ordering::Relaxed))
    }

    pub(crate) fn is_this_one(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// The error of a call in a child that was forked after the library's thread had started.
pub(super) fn forked() -> LockError {
    let message = "this process was forked after zklock had started, and has neither its thread nor its sessions; \
                   fork before the first use of zklock, or `exec` afterwards";
    LockError::new(ErrorKind::Unavailable, message)
}

/// The runtime on the library's thread, which starts on first use and runs until the process ends.
pub(crate) fn runtime() -> Result<&'static Handle, LockError> {
    static RUNTIME: OnceCell<(Handle, Process)> = OnceCell::new();
    let (runtime, process) =
        RUNTIME.get_or_try_init(|| Ok((start()?, Process::this_one()))).map_err(|cause: std::io::Error| {
            LockError::new(ErrorKind::Unavailable, format!("cannot start zklock's thread: {cause}"))
        })?;
    if process.is_this_one() { Ok(runtime) } else { Err(forked()) }
}

fn start() -> std::io::Result<Handle> {
    let (started, handle) = std::sync::mpsc::channel();
    // The runtime is built on the new thread, since it must not be dropped in async code if the spawn fails.
    std::thread::Builder::new().name("zklock".into()).spawn(move || {
        match Builder::new_current_thread().enable_time().thread_name("zklock-dial").build() {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                // Nothing is known to unwind this far. If something does, the tasks and timers are still there.
                loop {
                    contain_panic(|| runtime.block_on(std::future::pending::<()>()));
                }
            }
            Err(cause) => drop(started.send(Err(cause))),
        }
    })?;
    handle.recv().map_err(std::io::Error::other)?
}
