//! The thread-local through which a call learns what is around it.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};

use super::hold::Chain;
use super::kept::KeptLocks;
use super::running_bodies::RunningBodies;

/// What is around the code that is being polled.
#[derive(Clone, Default)]
pub(crate) struct CallContext {
    pub(crate) chain: Chain,
    /// The `keep_locks` around it. A task that outlives that one takes its locks in the ordinary way.
    pub(crate) kept: Weak<KeptLocks>,
    /// The bodies of the innermost `shield`, unless a running body lies in between.
    pub(crate) shield: Option<Arc<RunningBodies>>,
    /// Set if the caller of that shield, or of one around it, has gone. No further body may start then.
    pub(crate) detached_shield: Option<Arc<RunningBodies>>,
}

/// A context, and the tokio task in which it was entered.
type Entered = Option<(CallContext, Option<tokio::task::Id>)>;

thread_local! {
    // It is empty whenever the thread ends. Without a destructor, it also works in other thread-locals' destructors.
    static CURRENT: RefCell<ManuallyDrop<Entered>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

impl CallContext {
    /// Reads the present context. Another task that runs inside a body's poll, as in a `LocalSet`, has none.
    pub(crate) fn read<T>(read: impl FnOnce(&Self) -> T) -> Option<T> {
        CURRENT.with_borrow(|current| {
            let (context, _) = current.as_ref().filter(|(_, task)| *task == tokio::task::try_id())?;
            Some(read(context))
        })
    }

    pub(crate) fn current() -> Self {
        Self::read(Self::clone).unwrap_or_default()
    }

    pub(crate) fn current_chain() -> Chain {
        Self::read(|context| context.chain.clone()).flatten()
    }

    pub(crate) fn detached_shield() -> Option<Arc<RunningBodies>> {
        Self::read(|context| context.detached_shield.clone()).flatten()
    }

    /// The locks of the `keep_locks` around, unless that has ended.
    pub(crate) fn open_kept_locks(&self) -> Option<Arc<KeptLocks>> {
        self.kept.upgrade().filter(|kept| kept.is_open())
    }

    /// Runs `poll` in this context.
    pub(crate) fn enter<T>(self, poll: impl FnOnce() -> T) -> T {
        struct Restore(Entered);

        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.with_borrow_mut(|current| std::mem::swap(&mut **current, &mut self.0));
            }
        }

        let entered = (self, tokio::task::try_id());
        let _restore = Restore(CURRENT.with_borrow_mut(|current| current.replace(entered)));
        poll()
    }
}
