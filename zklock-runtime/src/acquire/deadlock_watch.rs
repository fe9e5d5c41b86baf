//! A call's part in finding deadlocks. Once it has waited a second for one path while it holds others, it tells the
//! [search](crate::recipes::deadlock) what it holds and what it wants.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};

use crate::chain::{Call, Chain, HeldPath, KeptLocks};
use crate::engine::Handle;
use crate::error::{ErrorKind, LockError};
use crate::names::Kind;
use crate::recipes::deadlock::{HeldResource, WaitRegistration, WantedResource};
use crate::time::Wait;

/// A shorter wait sends nothing.
const QUIET_PERIOD: Duration = Duration::from_secs(1);

/// A call that has to wait.
pub(super) struct Blocked<'a> {
    pub(super) client: &'a Arc<Handle>,
    /// The chain whose paths it re-enters, and the innermost call whose body makes it.
    pub(super) outer: &'a Chain,
    pub(super) caller: &'a Option<Arc<Call>>,
    pub(super) kept: &'a Option<Arc<KeptLocks>>,
    /// The earlier paths of its list.
    pub(super) taken: &'a [HeldPath],
    pub(super) path: &'a str,
    pub(super) kind: Kind,
    pub(super) wait: Wait,
}

impl Blocked<'_> {
    /// Awaits `wait`, unless the call has to fail so that a deadlock ends.
    pub(super) async fn unless_chosen_as_victim<T>(
        self,
        wanted: WantedResource,
        wait: impl Future<Output = Result<T, LockError>>,
    ) -> Result<T, LockError> {
        match select(pin!(wait), pin!(self.until_chosen_as_victim(wanted))).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right((error, _)) => Err(error),
        }
    }

    async fn until_chosen_as_victim(&self, wanted: WantedResource) -> LockError {
        let is_brief = matches!(self.wait, Wait::AtMost(limit) if limit <= QUIET_PERIOD);
        // A semaphore is in no cycle, since any of its holders may free a permit.
        if is_brief || matches!(self.kind, Kind::Permit(_)) {
            return pending().await;
        }
        self.client.engine.clock.sleep(QUIET_PERIOD).await;
        let cycle = WaitRegistration::new(self.client, wanted, self.wait != Wait::Forever, self.held()).await;

        let message = format!(
            "deadlock: {cycle}; this call has failed so that the others can go on; take these locks in one order \
             everywhere, or together as one list"
        );
        let error = LockError::new(ErrorKind::WouldDeadlock, message).at(self.path);
        tracing::warn!(client = &*self.client.engine.name, %error, "deadlock ended");
        error
    }

    /// A function that lists all that the call holds. It keeps no lock, so a search that is running delays no release.
    fn held(&self) -> impl Fn() -> Vec<HeldResource> + Send + Sync + use<> {
        let (waiting, caller) = (self.client.clone(), self.caller.clone());
        let outer = self.outer.as_ref().map(|outer| &outer.call);
        let taken: Vec<_> = resources(self.taken, &waiting, outer, &waiting).collect();
        let kept = self.kept.as_ref().map(Arc::downgrade).unwrap_or_default();
        move || {
            let kept = kept.upgrade().map(|kept| kept.calls()).unwrap_or_default();
            let calls = caller.iter().flat_map(Call::chain).chain(&kept);
            let others = calls.flat_map(|call| resources(&call.paths, &call.client, call.outer.as_ref(), &waiting));
            taken.iter().cloned().chain(others).collect()
        }
    }
}

/// What one call holds with these paths: for each, a lock, or a turn inside the call of `outer` that it has re-entered.
fn resources<'a>(
    paths: &'a [HeldPath],
    client: &'a Handle,
    outer: Option<&'a Arc<Call>>,
    waiting_client: &Handle,
) -> impl Iterator<Item = HeldResource> + use<'a> {
    let is_of_other_client = !client.is(waiting_client);
    paths.iter().filter(|held| !matches!(held.kind, Kind::Permit(_))).filter_map(move |held| {
        let turn = if held.is_reentry { outer?.find(client, &held.path)?.siblings().id() } else { 0 };
        Some(HeldResource { claim: held.claim.clone(), kind: held.kind, turn, is_of_other_client })
    })
}
