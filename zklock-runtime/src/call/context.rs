//! The thread-local through which a call learns what is around it, and the hooks through which a recipe takes part.

use std::any::Any;
use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::acquire::Waiting;
use super::frame::{Frame, Frames};
use super::guard::Guard;
use super::options::Options;
use crate::error::LockError;
use crate::signal::Boxed;

/// What is around the code that is being polled. A context keeps no lock.
#[derive(Clone, Default)]
pub(crate) struct Context {
    pub(crate) frames: Frames,
    pub(crate) owner: Option<Arc<dyn GuardOwner>>,
    pub(crate) work: Option<Arc<dyn UnitOfWork>>,
    /// Whether a blocking call is around. Nothing can drop its body, so the bodies inside have to stop by themselves.
    pub(crate) is_blocking: bool,
}

/// Takes the locks of the calls inside it for itself, so that they outlast those calls.
pub(crate) trait GuardOwner: Any + Send + Sync {
    /// What a call inside the owner awaits in place of [`acquire_directly`](super::acquire_directly).
    fn acquire(self: Arc<Self>, options: Options, context: Context) -> Boxed<'static, Result<Guard, LockError>>;

    /// False once it has released its locks. A task that outlives it takes its locks in the ordinary way.
    fn is_open(&self) -> bool;

    fn holds_a_lock(&self) -> bool;

    /// The frames of the locks that it has taken so far.
    fn frames(&self) -> Vec<Arc<Frame>>;
}

/// Work that has to run to its end once a call inside it has been granted a lock.
pub(crate) trait UnitOfWork: Send + Sync {
    /// A call inside has been granted, or a scoped future has started there.
    fn note_grant(&self, frame: &Arc<Frame>);

    fn has_begun(&self) -> bool;

    /// Whether its caller has gone, so that nobody will see its result.
    fn is_abandoned(&self) -> bool;
}

/// What every call tells the recipes, whatever is around it.
pub(crate) struct Hooks {
    /// A call has been granted its locks.
    pub(crate) on_grant: fn(&Arc<Frame>),
    /// A call has to wait. The future runs for as long as the wait lasts, and the call fails if it gives an error.
    pub(crate) on_wait: fn(Waiting<'_>) -> Boxed<'_, LockError>,
}

/// A context, and the tokio task in which it was entered.
type Entered = Option<(Context, Option<tokio::task::Id>)>;

thread_local! {
    // It is empty whenever the thread ends. Without a destructor, it also works in other thread-locals' destructors.
    static CURRENT: RefCell<ManuallyDrop<Entered>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

impl Context {
    /// The present context. Another task that runs inside a body's poll, as in a `LocalSet`, has an empty one.
    pub(crate) fn current() -> Self {
        CURRENT.with_borrow(|current| match &**current {
            Some((context, task)) if *task == tokio::task::try_id() => context.clone(),
            _ => Self::default(),
        })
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

    pub(crate) fn open_owner(&self) -> Option<Arc<dyn GuardOwner>> {
        self.owner.clone().filter(|owner| owner.is_open())
    }

    /// Whether a call here continues work that has begun under a lock. A shutdown lets such a call through.
    pub(super) fn has_begun_work(&self) -> bool {
        !self.frames.is_empty()
            || self.owner.as_ref().is_some_and(|owner| owner.holds_a_lock())
            || self.work.as_ref().is_some_and(|work| work.has_begun())
    }
}
