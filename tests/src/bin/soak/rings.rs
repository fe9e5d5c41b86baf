//! Callers that nest two locks in either order without a timeout, and so keep running into deadlocks.
//!
//! Nothing cancels them, not even the end of the run. A ring that does not end therefore shows as nodes left behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::sleep;
use zklock_runtime::{Client, ErrorKind};

use crate::record::Record;
use crate::worker::report_failure;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    InRings,
    /// It waits for the rings' locks while it holds one that none of their holders wants, so it is never in a ring.
    Outside,
}

pub(crate) struct Callers {
    tasks: JoinSet<()>,
    stop: Arc<AtomicBool>,
}

impl Callers {
    pub(crate) fn start(client: &Client, root: &str, rng: &mut Rng) -> Self {
        let stop = Arc::<AtomicBool>::default();
        let calls = [Role::InRings, Role::Outside]
            .map(|role| keep_nesting(client.clone(), root.to_owned(), role, stop.clone(), rng.fork()));
        Self { tasks: calls.into_iter().collect(), stop }
    }

    /// Waits for the calls that have begun.
    pub(crate) async fn finish(self) {
        self.stop.store(true, Ordering::Relaxed);
        self.tasks.join_all().await;
    }
}

async fn keep_nesting(client: Client, root: String, role: Role, stop: Arc<AtomicBool>, mut rng: Rng) {
    while !stop.load(Ordering::Relaxed) {
        let side = rng.u8(..2);
        let outer = match role {
            Role::InRings => client.lock(format!("{root}/rings/{side}")),
            Role::Outside => client.lock(format!("{root}/outside/{side}")),
        };
        let (inner, pause) =
            (client.lock(format!("{root}/rings/{}", 1 - side)), Duration::from_millis(rng.u64(50..300)));
        let outcome = outer.run(async {
            sleep(pause).await;
            inner.run(async {}).await
        });
        match outcome.await {
            Ok(Ok(())) => {}
            Ok(Err(error)) if role == Role::InRings && error.kind() == ErrorKind::WouldDeadlock => {
                Record::Failed("WouldDeadlock".into()).report();
            }
            Ok(Err(error)) | Err(error) => report_failure(&error),
        }
        sleep(pause).await;
    }
}
