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

/// The capacity that one node takes, from before its creation until its deletion is confirmed.
pub(crate) struct Reservation {
    bytes: usize,
    /// The node was asked for, but its caller left before the grant.
    abandoned: bool,
    is_spare: bool,
}

impl Reservation {
    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned
    }
}

#[derive(Default)]
pub(crate) struct Capacity {
    bytes: usize,
    spare_bytes: usize,
    abandoned: usize,
}

impl Capacity {
    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0 && self.spare_bytes == 0
    }

    pub(super) fn fits(&self, dir: &str) -> bool {
        self.bytes + dir.len() + NAME_BYTES <= LOCK_BYTES
    }

    pub(super) fn has_too_many_abandoned(&self) -> bool {
        self.abandoned >= MAX_ABANDONED
    }

    pub(super) fn reserve(&mut self, dir: &str) -> Reservation {
        debug_assert!(self.fits(dir));
        let bytes = dir.len() + NAME_BYTES;
        self.bytes += bytes;
        Reservation { bytes, abandoned: false, is_spare: false }
    }

    pub(super) fn fits_spare(&self, dir: &str) -> bool {
        self.spare_bytes + dir.len() + NAME_BYTES <= SPARE_BYTES
    }

    pub(super) fn reserve_spare(&mut self, dir: &str) -> Reservation {
        debug_assert!(self.fits_spare(dir));
        let bytes = dir.len() + NAME_BYTES;
        self.spare_bytes += bytes;
        Reservation { bytes, abandoned: false, is_spare: true }
    }

    pub(crate) fn abandon(&mut self, reservation: &mut Reservation) {
        debug_assert!(!reservation.abandoned);
        reservation.abandoned = true;
        self.abandoned += 1;
    }

    pub(crate) fn free(&mut self, reservation: Reservation) {
        let taken = if reservation.is_spare { &mut self.spare_bytes } else { &mut self.bytes };
        *taken -= reservation.bytes;
        self.abandoned -= usize::from(reservation.abandoned);
    }
}
