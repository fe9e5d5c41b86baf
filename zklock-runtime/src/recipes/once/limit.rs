//! The limit on the number of marks in one root.
//!
//! A call on a path without a mark reserves room before its body. It counts the marks on the server, and the reservations
//! of its own client. It cannot see the reservations of other clients, so the root can exceed the limit by the number of
//! first runs that they have under way. A write that has a reservation is never refused, because its body may have run.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::engine::Handle;
use crate::error::{ErrorKind, LockError};

const MAX_MARKS: usize = 100_000;

/// Room for one new mark. It has to be kept until the mark is written, or will not be.
pub(super) struct RoomForMark(Arc<Handle>);

impl RoomForMark {
    /// `count_marks` is polled only after the reservation has been made. So each earlier reservation of this client is
    /// either still counted here, or its mark is already counted there. One whose mark is being written may be counted twice.
    pub(super) async fn reserve(
        client: Arc<Handle>,
        count_marks: impl Future<Output = Result<usize, LockError>>,
    ) -> Result<Self, LockError> {
        let earlier_reservations = client.reserved_marks.fetch_add(1, Ordering::SeqCst);
        let reservation = Self(client);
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
        self.0.reserved_marks.fetch_sub(1, Ordering::SeqCst);
    }
}

#[cfg(all(test, feature = "testing"))]
mod tests {
    use super::*;

    use crate::backend::memory::Memory;
    use crate::client::Client;
    use crate::config::ClientConfig;
    use crate::engine::Engine;
    use crate::messages::Request;
    use crate::names::mark::MARKS;

    /// The test of a real server is in `tests/tests/server/marks/limit.rs`. This one fills the tree directly, which is quick.
    #[tokio::test]
    async fn the_in_process_store_has_the_same_limit() {
        let (memory, config) = (Memory::new(), ClientConfig::in_process("test"));
        let nodes = std::iter::once(MARKS.to_owned()).chain((1..MAX_MARKS).map(|index| format!("{MARKS}/{index}")));
        for path in nodes.map(Arc::from) {
            memory.edit(|tree| tree.apply(0, "", Request::MakeDir { path, persistent: true })).unwrap();
        }
        let engine = Engine::in_process("default", config.settings(), memory);
        let client = Client(Handle::new(engine, String::new(), config.default_wait(), true));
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
