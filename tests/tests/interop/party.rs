//! One contender of either side, and the checks that every kind of lock has to pass.

use std::time::{Duration, SystemTime};

use tokio::task::JoinHandle;
use zklock_runtime::{ErrorKind, Lock, LockError, LockGuard};
use zklock_tests::{PeerLock, Pending, within};

use crate::fleet::observer;

pub(crate) enum Party {
    Ours(Lock),
    Theirs(PeerLock),
}

/// A wait for the lock that goes on in the background.
pub(crate) enum Request<'a> {
    Ours(JoinHandle<Result<LockGuard, LockError>>),
    Theirs(&'a PeerLock, Pending<SystemTime>),
}

pub(crate) enum Grant<'a> {
    Ours(LockGuard),
    Theirs(&'a PeerLock),
}

impl Party {
    pub(crate) fn request(&self) -> Request<'_> {
        match self {
            Self::Ours(lock) => Request::ours(lock),
            Self::Theirs(lock) => Request::Theirs(lock, lock.acquire()),
        }
    }

    pub(crate) async fn try_once(&self) -> Option<Grant<'_>> {
        match self {
            Self::Ours(lock) => try_once(lock).await.map(Grant::Ours),
            Self::Theirs(lock) => lock.try_acquire(Duration::ZERO).await.then_some(Grant::Theirs(lock)),
        }
    }
}

impl<'a> Request<'a> {
    pub(crate) fn ours(lock: &Lock) -> Self {
        Self::Ours(tokio::spawn(lock.acquire()))
    }

    pub(crate) async fn granted(self) -> Grant<'a> {
        match self {
            Self::Ours(task) => Grant::Ours(within("our grant", task).await.unwrap().unwrap()),
            Self::Theirs(lock, pending) => {
                pending.await;
                Grant::Theirs(lock)
            }
        }
    }

    fn has_ended(&self) -> bool {
        match self {
            Self::Ours(task) => task.is_finished(),
            Self::Theirs(_, pending) => pending.is_done(),
        }
    }
}

impl Grant<'_> {
    pub(crate) async fn release(self) {
        match self {
            Self::Ours(guard) => guard.release().await,
            Self::Theirs(lock) => lock.release().await,
        }
    }
}

/// `None` if somebody is in the way.
pub(crate) async fn try_once(lock: &Lock) -> Option<LockGuard> {
    let outcome = within("our try", lock.try_acquire()).await;
    outcome.map_err(|error| assert_eq!(error.kind(), ErrorKind::Timeout, "{error}")).ok()
}

/// Gives a wrong grant the time to show, since no event marks that none is coming.
pub(crate) async fn assert_waiting<'a>(requests: impl IntoIterator<Item = &'a Request<'a>>) {
    tokio::time::sleep(Duration::from_millis(100)).await;
    for (place, request) in requests.into_iter().enumerate() {
        assert!(!request.has_ended(), "waiter {place} ended out of turn");
    }
}

/// With each holding first in turn, the other's try fails, and succeeds after the release.
pub(crate) async fn assert_exclusive(ours: Lock, theirs: PeerLock) {
    let (ours, theirs) = (Party::Ours(ours), Party::Theirs(theirs));
    for (holder, other, name) in [(&ours, &theirs, "the peer"), (&theirs, &ours, "zklock")] {
        let grant = holder.request().granted().await;
        assert!(other.try_once().await.is_none(), "{name} got a lock that was held");
        grant.release().await;
        other.try_once().await.unwrap_or_else(|| panic!("{name} did not get a free lock")).release().await;
    }
}

/// Where waiters line up.
pub(crate) enum Line<'a> {
    /// Behind the holders' nodes.
    Lock(&'a str),
    /// At the semaphore's mutex, which its holders have left.
    Semaphore(&'a str),
}

/// Queues the parties in the order written. Each group must then hold together, and alone, in that order.
pub(crate) async fn assert_served_in_order(line: Line<'_>, groups: &[&[Party]]) {
    let mut holders = Vec::new();
    for party in groups[0] {
        holders.push(party.request().granted().await);
    }
    let (dir, mut nodes) = match line {
        Line::Lock(path) => (path.to_owned(), holders.len()),
        Line::Semaphore(path) => (format!("{path}/locks"), 0),
    };
    observer().await.wait_for_children(&dir, nodes).await;
    let mut waiters = Vec::new();
    for party in groups[1..].iter().copied().flatten() {
        waiters.push(party.request());
        nodes += 1;
        observer().await.wait_for_children(&dir, nodes).await;
    }
    for admitted in groups[1..].iter().map(|group| group.len()).chain([0]) {
        for holder in holders.drain(..) {
            assert_waiting(&waiters).await;
            holder.release().await;
        }
        for waiter in waiters.drain(..admitted) {
            holders.push(waiter.granted().await);
        }
    }
    observer().await.wait_for_children(&dir, 0).await;
}
