//! A call's part in finding deadlocks. Once its wait has become long, it tells the search what it holds and what it wants.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use super::detector::WaitRegistration;
use super::wait::{HeldResource, WantedResource};
use crate::call::{HeldPath, Obstacle, Waiting};
use crate::error::{ErrorKind, LockError};
use crate::names::Kind;
use crate::time::Wait;

/// A shorter wait sends nothing.
const QUIET_PERIOD: Duration = Duration::from_secs(1);

/// Completes if the call has to fail so that a deadlock ends.
pub(crate) async fn until_chosen_as_victim(wait: Waiting<'_>) -> LockError {
    let Waiting { client, options, context, taken, path, .. } = wait;
    // A `keep_locks` may get its first lock from another call while this one waits.
    let holds_nothing = taken.is_empty() && context.frames.is_empty() && context.owner.is_none();
    let is_brief = matches!(options.wait(client), Wait::AtMost(limit) if limit <= QUIET_PERIOD);
    let wanted = match wait.obstacle {
        // A semaphore is in no cycle, since any of its holders may free a permit.
        _ if holds_nothing || is_brief || matches!(options.kind, Kind::Permit(_)) => return pending().await,
        Obstacle::Gate(_) | Obstacle::SiblingsDelay => return pending().await,
        Obstacle::Queue(ticket) => WantedResource::node(ticket, options.kind),
        Obstacle::Sibling { held, siblings, arrival } => {
            WantedResource::turn(held.claim.clone(), siblings.id, arrival, options.kind)
        }
    };
    client.engine.clock.sleep(QUIET_PERIOD).await;
    let has_deadline = options.wait(client) != Wait::Forever;
    let cycle = WaitRegistration::new(client, wanted, has_deadline, held_resources(wait)).cycle_to_end().await;

    let message = format!(
        "deadlock: {cycle}; this call has failed so that the others can go on; take these locks in one order everywhere, \
         or together as one list"
    );
    let error = LockError::new(ErrorKind::WouldDeadlock, message).at(path);
    tracing::warn!(client = &*client.engine.name, %error, "deadlock ended");
    error
}

/// A function that lists all that the call holds. It keeps no lock, so a search that is running delays no release.
fn held_resources(wait: Waiting<'_>) -> impl Fn() -> Vec<HeldResource> + Send + Sync + use<> {
    let (client, context) = (wait.client.clone(), wait.context.clone());
    let taken: Vec<_> = resources(wait.taken, false).collect();
    move || {
        let kept = context.owner.as_ref().map(|owner| owner.frames()).unwrap_or_default();
        let frames = context.frames.iter().chain(&kept);
        let others = frames.flat_map(|frame| resources(&frame.paths, !frame.client.is(&client)));
        let mut distinct = BTreeSet::new();
        taken
            .iter()
            .cloned()
            .chain(others)
            .filter(|held| distinct.insert((Arc::as_ptr(&held.claim), held.turn)))
            .collect()
    }
}

/// What a call holds with these paths: for each a lock, and for a re-entry its turn among its siblings too.
fn resources(paths: &[HeldPath], is_of_other_client: bool) -> impl Iterator<Item = HeldResource> {
    paths.iter().filter(|held| !matches!(held.kind, Kind::Permit(_))).flat_map(move |held| {
        let resource = |kind, turn| HeldResource { claim: held.claim.clone(), kind, turn, is_of_other_client };
        held.turn_among
            .as_ref()
            .map(|siblings| resource(held.kind, siblings.id))
            .into_iter()
            .chain([resource(held.node_kind, 0)])
    })
}
