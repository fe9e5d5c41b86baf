//! Acquiring a lock: from a call's options to its [`Guard`].
//!
//! | File | Holds |
//! |---|---|
//! | [`options`] | What a call asks for |
//! | [`attempt`] | The main path: for each path in order, re-enter it or wait for a node |
//! | [`deadline`] | How a wait ends on time even if nobody polls it |
//! | [`lookahead`] | How a list of free paths takes one round trip |
//! | [`deadlock_watch`] | What a long wait tells the search for deadlocks |
//! | [`errors`] | What a call says when it gives up |
//! | [`keep`] | The extra step of a call inside `keep_locks` |

mod attempt;
mod deadline;
mod deadlock_watch;
mod errors;
mod keep;
mod lookahead;
mod options;

use std::convert::identity;
use std::future::ready;
use std::pin::Pin;

use self::attempt::Attempt;
pub(crate) use self::options::{LockOptions, Reentry};
use crate::chain::{CallContext, Guard, Hold, PathHold};
use crate::error::LockError;

/// A boxed wait. It is `Sync`, so that the future of a locked fn is `Sync` whenever its body is.
type BoxedWait<T> = Pin<Box<dyn Future<Output = Result<T, LockError>> + Send + Sync>>;

/// Waits for the locks that `options` names. The call joins the chain in which this future is first polled.
///
/// Every locked fn stores this future, so all that a wait needs is in a box.
#[expect(clippy::manual_async_fn, reason = "an `async fn` would store its argument twice")]
pub(crate) fn acquire(mut options: LockOptions) -> impl Future<Output = Result<Guard, LockError>> + Send {
    async move {
        if let Some(guard) = reenter_at_once(&mut options) {
            return Ok(guard);
        }
        wait_for_guard(options).await
    }
}

/// The step of `keep_locks` has a box of its own, so that a plain wait takes no room for it.
fn wait_for_guard(mut options: LockOptions) -> BoxedWait<Guard> {
    let context = CallContext::current();
    let (kept, chain) = (context.open_kept_locks(), context.chain.clone());
    let client = match options.client.clone() {
        Ok(client) => client,
        Err(error) => return Box::pin(ready(Err(error.at(options.first_path())))),
    };
    let deadline = options.deadline(&client);
    let Some(kept) = kept else {
        return Attempt::new(client, options, chain).run(deadline, identity);
    };
    let keep_and_reenter = async move {
        let chain = keep::take_for_keeping(&kept, &client, &mut options, chain, deadline).await?;
        drop(kept);
        Attempt::new(client, options, chain).run(deadline, identity).await
    };
    Box::pin(keep_and_reenter)
}

/// The plain re-entry, which needs no waiting: one path, the same kind, and no sibling in the way.
///
/// If the lock is lost, the check before the body's first poll says so. A guard has no such check.
fn reenter_at_once(options: &mut LockOptions) -> Option<Guard> {
    let outer = CallContext::read(|context| context.chain.clone().filter(|_| context.kept.strong_count() == 0))??;
    let ([path], Ok(client)) = (&options.call.paths[..], &options.client) else { return None };
    let held = outer.call.find(client, path).filter(|held| held.kind == options.kind && !options.call.is_guard)?;
    options.validate().and_then(|()| options.check_reentry(held)).ok()?;
    let turn = held.siblings().try_take_turn(options.kind).filter(|turn| turn.usable_from().is_none())?;
    let (client, held) = (client.clone(), held.reentered_as(options.kind));
    let call = std::mem::take(&mut options.call);
    Some(Guard::new(Hold::new(client, call, [held].into(), [PathHold::Reentry(turn)].into(), Some(outer)), None))
}
