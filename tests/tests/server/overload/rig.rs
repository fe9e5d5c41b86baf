//! A client under load, on a server of its own, with locks that have nothing to do with that load.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;
use zklock_runtime::{Client, ErrorKind, Lock, LockError, LockGuard};
use zklock_tests::{ClientBuilder, Proxy, Server, eventually, within};

/// Turns a mutex into another kind of lock.
pub(crate) type Shape = fn(Lock) -> Lock;

pub(crate) const BYSTANDERS: u64 = 20;

pub(crate) struct Rig {
    pub(crate) client: Client,
    /// It stands for another process, and does not use `link`.
    pub(crate) other: Client,
    /// Locks that `client` holds throughout.
    bystanders: Vec<LockGuard>,
    pub(crate) link: Proxy,
    pub(crate) server: Server,
}

impl Rig {
    /// Both clients have the default session timeout. `connect_timeout` bounds a try, and is long for a loaded machine.
    pub(crate) async fn start() -> Self {
        Self::with_round_trip(Duration::ZERO).await
    }

    /// The link is this slow from its first connection on.
    pub(crate) async fn with_round_trip(round_trip: Duration) -> Self {
        let server = Server::start().await;
        let link = server.proxy();
        link.delay(round_trip / 2);
        let [client, other] = [link.address(), server.address()]
            .map(|address| ClientBuilder::new(&address).set("connect_timeout", "60s").build());
        let calls = (0..BYSTANDERS).map(|id| client.lock(format!("/bystanders/{id}")).acquire());
        let bystanders = within("the bystanders' locks", try_join_all(calls)).await.unwrap();
        Self { client, other, bystanders, link, server }
    }

    /// Runs `load`. Also gives the most lock nodes that were seen on the server at once, apart from the bystanders'.
    pub(crate) async fn with_peak_nodes<T>(&self, load: impl Future<Output = T>) -> (T, u64) {
        let mut peak = 0;
        let sample = async {
            loop {
                peak = peak.max(self.nodes().await);
                sleep(Duration::from_millis(25)).await;
            }
        };
        let output = tokio::select! {
            output = load => output,
            never = sample => never,
        };
        (output, peak)
    }

    pub(crate) async fn wait_until_no_node_is_left(&self) {
        eventually("the load's nodes to go", || async { self.nodes().await == 0 }).await;
    }

    /// Asserts that every bystander still holds, and that no connection was given up.
    pub(crate) fn assert_bystanders_unharmed(&self) {
        let lost = self.bystanders.iter().filter(|guard| !guard.is_held()).count();
        assert_eq!(lost, 0, "unrelated holders lost their locks");
        assert_eq!(self.link.accepted_connections(), self.link.sessions().len(), "the client reconnected");
    }

    async fn nodes(&self) -> u64 {
        self.server.stats().await.ephemerals.saturating_sub(BYSTANDERS)
    }
}

/// How many calls failed with each kind of error. `None` stands for success.
pub(crate) fn tally<'a, T: 'a>(
    outcomes: impl IntoIterator<Item = &'a Result<T, LockError>>,
) -> HashMap<Option<ErrorKind>, usize> {
    let mut counts = HashMap::new();
    for outcome in outcomes {
        *counts.entry(outcome.as_ref().err().map(LockError::kind)).or_default() += 1;
    }
    counts
}
