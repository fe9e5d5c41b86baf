//! How many nodes a session may have.

/// The server ends a session with one transaction that lists all its ephemeral paths. If that outgrows the 1 MiB
/// packet limit by enough, the whole ensemble goes down and cannot load its data (ZOOKEEPER-4306).
const LOCK_BYTES: usize = 768 * 1024;
/// The further bytes for plain ephemeral nodes. Locks cannot take them, so a full client can still report its deadlocks.
const SPARE_BYTES: usize = 128 * 1024;
/// What a node adds to its directory's path in that transaction: a slash, the longest name and a length.
const NAME_BYTES: usize = 64;
/// With so many abandoned nodes still to delete, a session creates no more. Callers that give up faster than the
/// server answers would otherwise pile them up.
const MAX_ABANDONED: usize = 64;

/// The two parts of a session's capacity.
#[derive(Clone, Copy)]
pub(crate) enum Room {
    Locks,
    Spare,
}

/// The capacity that one node takes, from before its creation until its deletion is confirmed.
pub(crate) struct Reservation {
    bytes: usize,
    /// The node was asked for, but its caller left before the grant.
    abandoned: bool,
    room: Room,
}

impl Reservation {
    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned
    }
}

#[derive(Default)]
pub(crate) struct Capacity {
    /// The bytes that are taken in each [`Room`].
    bytes: [usize; 2],
    abandoned: usize,
}

impl Capacity {
    pub(super) fn is_empty(&self) -> bool {
        self.bytes == [0, 0]
    }

    pub(super) fn fits(&self, room: Room, dir: &str) -> bool {
        let limit = match room {
            Room::Locks => LOCK_BYTES,
            Room::Spare => SPARE_BYTES,
        };
        self.bytes[room as usize] + dir.len() + NAME_BYTES <= limit
    }

    pub(super) fn has_too_many_abandoned(&self) -> bool {
        self.abandoned >= MAX_ABANDONED
    }

    pub(super) fn reserve(&mut self, room: Room, dir: &str) -> Reservation {
        debug_assert!(self.fits(room, dir));
        let bytes = dir.len() + NAME_BYTES;
        self.bytes[room as usize] += bytes;
        Reservation { bytes, abandoned: false, room }
    }

    pub(crate) fn abandon(&mut self, reservation: &mut Reservation) {
        debug_assert!(!reservation.abandoned);
        reservation.abandoned = true;
        self.abandoned += 1;
    }

    pub(crate) fn free(&mut self, reservation: Reservation) {
        self.bytes[reservation.room as usize] -= reservation.bytes;
        self.abandoned -= usize::from(reservation.abandoned);
    }
}
