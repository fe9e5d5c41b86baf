//! Reads and writes one path's mark, as the holder of its mutex.
//!
//! Every write is one transaction with a check that the holder's node exists. So only the holder can change the mark,
//! and its change comes before its node's deletion in the ensemble's history. The next holder first *rehearses* such a
//! write, and then reads on the same session. The rehearsal passes through the quorum, so the read cannot be stale.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::call::{Frame, Hold};
use crate::engine::{Handle, task};
use crate::error::{ErrorKind, LockError};
use crate::messages::{Change, Fault, Reply, Request, Response, SessionId};
use crate::names::mark::{self, MARKS, MarkText, REHEARSAL};
use crate::names::path;
use crate::protocol::{QueryClass, Timing, unreachable};
use crate::time::Moment;

/// A write is tried again only if somebody has changed the mark by hand meanwhile.
const MAX_WRITES: usize = 3;
/// The limit on the marks of one root.
const MAX_MARKS: usize = 100_000;

/// The holder's access to its mark. The lock is kept for as long as this value lives.
pub(crate) struct MarkAccess {
    hold: Arc<Hold>,
    session: SessionId,
    /// The holder's node, as the server names it.
    holder_node: Arc<str>,
    token: i64,
    identity: String,
    /// The mark's node, as the server names it.
    mark_node: Arc<str>,
    /// The room for a new mark. It is given back when this value is dropped, which is after the write.
    room: Option<RoomForMark>,
}

/// The mark and the server's time, as the holder has read them.
pub(super) struct MarkReading {
    /// The mark's text, if there is a mark.
    pub(super) data: Option<Vec<u8>>,
    /// The server's time, in Unix milliseconds.
    pub(super) server_time: i64,
    /// The same moment on the client's clock.
    taken: Moment,
}

impl MarkAccess {
    /// `hold` belongs to a granted call on one mutex.
    pub(crate) fn new(hold: Arc<Hold>) -> Result<Self, LockError> {
        // The outer call has yet to raise its mark, and would overwrite ours.
        if let Some(outer) = run_number(&hold.frame, hold.frame.options.first_path()) {
            let message = format!("this call chain is in run {outer} of it; a run cannot change its own path's mark");
            return Err(LockError::new(ErrorKind::WouldDeadlock, message));
        }
        let (client, identity) = (&hold.frame.client, &hold.frame.options.identity);
        let granted = hold.frame.paths.first().and_then(|held| Some((held, held.claim.grant()?)));
        let (held, grant) = granted.ok_or_else(node_is_gone)?;
        Ok(Self {
            session: grant.session,
            holder_node: path::join(&client.locate(&held.path, ""), &grant.node),
            token: grant.token,
            identity: client.engine.update(|protocol| identity.as_deref().unwrap_or(protocol.identity()).to_owned())?,
            mark_node: path::join(&client.locate(MARKS, ""), &mark::node_name(&held.path)),
            room: None,
            hold,
        })
    }

    /// The reason why the holder's body could not begin now, if there is one.
    pub(super) fn reason_not_held(&self) -> Option<LockError> {
        self.hold.frame.reason_not_held()
    }

    pub(super) fn client(&self) -> &Handle {
        &self.hold.frame.client
    }

    pub(super) fn mark_node(&self) -> &str {
        &self.mark_node
    }

    /// Gives the mark as it is now, and proves that this client would be allowed to write it.
    pub(super) async fn read(&self) -> Result<MarkReading, LockError> {
        let reading = async {
            let server_time = self.rehearse().await?;
            let taken = self.hold.frame.now();
            Ok(MarkReading { data: self.fetch().await?, server_time, taken })
        };
        self.within_connect_timeout(reading).await
    }

    /// Makes sure that the root has room for the mark, if the `reading` has found none.
    pub(super) async fn reserve_room(&mut self, reading: &MarkReading) -> Result<(), LockError> {
        if reading.data.is_none() {
            let count_marks = self.within_connect_timeout(async {
                let directory = self.ask(Request::Read(self.client().locate(MARKS, ""), None)).await?;
                Ok(if let Ok(Reply::Node(directory)) = directory { directory.child_count } else { 0 })
            });
            self.room = Some(RoomForMark::reserve(self.hold.frame.client.clone(), count_marks).await?);
        }
        Ok(())
    }

    /// Sets the mark to `number`, whatever it is now.
    pub(crate) async fn set(mut self, number: i64) -> Result<(), LockError> {
        let reading = self.read().await?;
        self.reserve_room(&reading).await?;
        self.write(number, &reading).await
    }

    /// Gives the path a mark unless it has one. `number` is told the server's time.
    pub(super) async fn set_if_missing(mut self, number: impl FnOnce(i64) -> i64) -> Result<(), LockError> {
        let reading = self.read().await?;
        if reading.data.is_some() {
            return Ok(());
        }
        self.reserve_room(&reading).await?;
        self.write(number(reading.server_time), &reading).await
    }

    /// Replaces the mark of `reading` with one for `number`.
    pub(super) async fn write(self, number: i64, reading: &MarkReading) -> Result<(), LockError> {
        let elapsed = self.hold.frame.now().since(reading.taken).as_millis();
        let at = mark::server_time(reading.server_time.saturating_add(elapsed.try_into().unwrap_or(i64::MAX)));
        let text = self.text(number, at);
        self.store_in_task(Some(text), reading.data.is_some()).await
    }

    /// Removes the mark, and tells whether there was one. That needs no rehearsal, so it works when a quota is used up.
    pub(crate) async fn remove(self) -> Result<bool, LockError> {
        let existed = match self.within_connect_timeout(self.fetch()).await {
            // A mark that this client may not read can still be removed.
            Err(error) if error.kind() == ErrorKind::Denied => true,
            found => found?.is_some(),
        };
        self.store_in_task(None, true).await.map(|()| existed)
    }

    /// Removes the mark if it was set at least `age` ago by the server's clock, and tells whether it did.
    pub(crate) async fn remove_if_older(self, age: Duration) -> Result<bool, LockError> {
        let reading = self.read().await?;
        let Some(Ok(found)) = reading.data.as_deref().map(MarkText::parse) else { return Ok(false) };
        if !mark::server_time(reading.server_time).duration_since(found.at).is_ok_and(|elapsed| elapsed >= age) {
            return Ok(false);
        }
        self.store_in_task(None, true).await.map(|()| true)
    }

    fn text(&self, number: i64, at: SystemTime) -> Arc<[u8]> {
        MarkText { number, at, token: self.token, identity: self.identity.clone() }.to_bytes().into()
    }

    /// The write goes on, and keeps the lock, even if the future is dropped: a successor in this process would not
    /// otherwise wait for it.
    async fn store_in_task(self, wanted: Option<Arc<[u8]>>, exists: bool) -> Result<(), LockError> {
        let engine = &self.client().engine;
        // This limit outlasts any outage that the lock itself survives, and leaves time to look the outcome up after it.
        let limit = engine.timing().map_or(Duration::ZERO, Timing::lease).saturating_add(engine.connect_timeout);
        let outcome = task::spawn(async move {
            let stored = self.unless_stalled(limit, self.store(wanted, exists)).await;
            if stored.is_none() {
                self.outlast_abandoned_write();
            }
            stored
        });
        let unknown = || Err(unreachable("no answer to the write of the mark, which may or may not have been made"));
        outcome.await.ok().flatten().unwrap_or_else(unknown)
    }

    /// Keeps the lock until the session has answered a later request. A write that was given up may still be on its
    /// way until then, and could undo the mark of a successor on another of this client's sessions.
    fn outlast_abandoned_write(self) {
        drop(task::spawn(async move { drop(self.ask(Request::Sync).await) }));
    }

    async fn store(&self, wanted: Option<Arc<[u8]>>, mut exists: bool) -> Result<(), LockError> {
        for _ in 0..MAX_WRITES {
            let change = match wanted.clone() {
                Some(data) if exists => Change::Replace(data),
                Some(data) => Change::Create(data),
                None => Change::Remove,
            };
            let response = self.change(self.mark_node.clone(), change).await;
            if matches!(response, Ok(Ok(_))) {
                return Ok(());
            }
            // The failure may be that of a repeat, after the first reply was lost. The token makes our text ours alone.
            let found = self.fetch().await?;
            if found.as_deref() == wanted.as_deref() {
                return Ok(());
            }
            // A refusal ends the write. Any other fault means that the mark was changed by hand.
            let _fault = response?;
            self.rehearse().await?;
            exists = found.is_some();
        }
        let message = format!("its mark {} keeps changing, or has children; leave that node to zklock", self.mark_node);
        Err(LockError::new(ErrorKind::Config, message))
    }

    /// Creates and deletes a node beside the mark, and gives the server's time. Makes the directory of marks if it is missing.
    async fn rehearse(&self) -> Result<i64, LockError> {
        let dir = self.client().locate(MARKS, "");
        // No text of this holder is longer, so a quota that would refuse the mark refuses the rehearsal.
        let longest_text = self.text(i64::MIN, UNIX_EPOCH);
        let rehearsal = || self.change(path::join(&dir, REHEARSAL), Change::Rehearse(longest_text.clone()));
        let mut response = rehearsal().await?;
        if matches!(response, Err(Fault::NoNode)) {
            if self.ask(Request::Check(self.holder_node.clone())).await?.is_err() {
                return Err(node_is_gone());
            }
            let _made_or_there = self.ask(Request::MakeDir { path: dir.clone(), persistent: true }).await?;
            response = rehearsal().await?;
        }
        match response {
            Ok(Reply::Node(node)) => Ok(node.created_ms),
            Err(Fault::NoNode) => Err(node_is_gone()),
            _ => Err(LockError::new(ErrorKind::Config, format!("{dir}/{REHEARSAL} is in the way; delete it"))),
        }
    }

    async fn fetch(&self) -> Result<Option<Vec<u8>>, LockError> {
        match self.ask(Request::Read(self.mark_node.clone(), None)).await? {
            Ok(Reply::Node(node)) => Ok(Some(node.data)),
            Err(Fault::NoNode) => Ok(None),
            _ => Err(unreachable("an unexpected answer about the lock's mark")),
        }
    }

    async fn change(&self, path: Arc<str>, change: Change) -> Result<Response, LockError> {
        self.ask(Request::Fenced { node: self.holder_node.clone(), path, change }).await
    }

    async fn ask(&self, request: Request) -> Result<Response, LockError> {
        self.client().engine.query_as_holder(self.session, request).await.map_err(|error| match error.kind() {
            ErrorKind::Lost => error,
            kind => LockError::new(kind, format!("for its mark {}: {error}", self.mark_node)),
        })
    }

    async fn within_connect_timeout<T>(
        &self,
        read: impl Future<Output = Result<T, LockError>>,
    ) -> Result<T, LockError> {
        let late = || Err(unreachable("no answer about the lock's mark within `connect_timeout`"));
        self.unless_stalled(self.client().engine.connect_timeout, read).await.unwrap_or_else(late)
    }

    /// Gives up on `work` after `limit`. Time behind this client's other queries does not count.
    async fn unless_stalled<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.client().engine.unless_stalled(QueryClass::AsHolder(self.session), limit, work).await
    }
}

/// The number for which the call of `frame`, or one that it has re-entered, runs once on `path`.
pub(super) fn run_number(frame: &Arc<Frame>, path: &str) -> Option<i64> {
    frame.chain().filter(|call| call.holds(&frame.client, path)).find_map(|call| call.run_number.get().copied())
}

fn node_is_gone() -> LockError {
    LockError::new(ErrorKind::Lost, "lost, because its node is gone")
}

/// Room for one new mark. It has to be kept until the mark is written, or will not be.
///
/// A call on a path without a mark reserves room before its body. It counts the marks on the server, and the reservations
/// of its own client. It cannot see the reservations of other clients, so the root can exceed the limit by the number of
/// first runs that they have under way. A write that has a reservation is never refused, because its body may have run.
struct RoomForMark(Arc<Reservations>);

/// How many of one client's calls have reserved room.
#[derive(Default)]
struct Reservations {
    count: AtomicUsize,
}

impl RoomForMark {
    /// `count_marks` is polled only after the reservation has been made. So each earlier reservation of this client is
    /// either still counted here, or its mark is already counted there. One whose mark is being written may be counted twice.
    async fn reserve(
        client: Arc<Handle>,
        count_marks: impl Future<Output = Result<usize, LockError>>,
    ) -> Result<Self, LockError> {
        let reservation = Self(client.extension());
        let earlier_reservations = reservation.0.count.fetch_add(1, Ordering::SeqCst);
        if count_marks.await? + earlier_reservations < MAX_MARKS {
            return Ok(reservation);
        }
        let message = "this path has no mark yet, and the root has no room for more than 100,000; remove old ones with \
                       `zklock mark PATH --remove --below --older-than 30d`, and keep what changes from run to run out \
                       of the path";
        Err(LockError::new(ErrorKind::Overloaded, message))
    }
}

impl Drop for RoomForMark {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, Ordering::SeqCst);
    }
}

#[cfg(all(test, feature = "testing"))]
mod tests {
    use super::*;

    use crate::backend::memory::Memory;
    use crate::client::Client;
    use crate::config::ClientConfig;
    use crate::engine::Engine;

    /// The test of a real server is in `tests/tests/server/marks/limit.rs`. This one fills the tree directly, which is quick.
    #[tokio::test]
    async fn the_in_process_store_has_the_same_limit() {
        let (memory, config) = (Memory::new(), ClientConfig::in_process("test"));
        let nodes = std::iter::once(MARKS.to_owned()).chain((1..MAX_MARKS).map(|index| format!("{MARKS}/{index}")));
        for path in nodes.map(Arc::from) {
            memory.edit(|tree| tree.apply(0, "", Request::MakeDir { path, persistent: true })).unwrap();
        }
        let engine = Engine::in_process("default", config.settings(), memory);
        let client = Client(Handle::new(engine, String::new(), config.default_wait()));
        let run =
            async |path, number: i64| client.lock(path).once(number).run(async {}).await.map_err(|error| error.kind());

        let last = client.lock("/last").once(1).acquire().await.unwrap();
        assert_eq!(run("/one-more", 1).await, Err(ErrorKind::Overloaded));
        last.complete().await.unwrap();
        assert_eq!([run("/one-more", 1).await, run("/last", 2).await], [Err(ErrorKind::Overloaded), Ok(())]);
        assert!(client.lock("/last").remove_mark(None).await.unwrap());
        assert_eq!(run("/one-more", 1).await, Ok(()));
    }
}
