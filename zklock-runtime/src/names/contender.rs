//! The names of contenders' nodes, and the kinds of lock that they stand for.

use std::sync::Arc;

use uuid::Uuid;

use super::uuids;

/// Sequence numbers stick at `i32::MAX` and then repeat or turn negative. Nothing is granted from here on, so that the
/// directory has drained before a Curator client can be handed such a number.
const SEQUENCE_LIMIT: i64 = i32::MAX as i64 - (1 << 16);

/// What a contender's name says that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marker {
    Mutex,
    Read,
    Write,
    Lease,
    Latch,
    KazooLock,
    KazooRead,
}

impl Marker {
    const ALL: [Self; 7] =
        [Self::Mutex, Self::Read, Self::Write, Self::Lease, Self::Latch, Self::KazooLock, Self::KazooRead];

    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Mutex => "lock-",
            Self::Read => "__READ__",
            Self::Write => "__WRIT__",
            Self::Lease => "lease-",
            Self::Latch => "latch-",
            Self::KazooLock => "__lock__",
            Self::KazooRead => "__rlock__",
        }
    }

    /// Whether `stem`, which is a name without its number, is that of a node with this marker.
    ///
    /// Keys end in these words too, as `block-` and `car-lease-` do. Curator and zklock start their names with `_c_`.
    /// Other clients write no `lease-` or `latch-`, and write `lock-` as a word of its own.
    fn marks(self, stem: &str) -> bool {
        stem.strip_suffix(self.text()).is_some_and(|before| match self {
            Self::Mutex => before.starts_with("_c_") || !before.ends_with(char::is_alphabetic),
            Self::Lease | Self::Latch => before.starts_with("_c_"),
            Self::Read | Self::Write | Self::KazooLock | Self::KazooRead => true,
        })
    }

    /// Whether the owners of the two are sure to see each other.
    pub(crate) fn is_same_family(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::Read, Self::Write) | (Self::Write, Self::Read))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Contender {
    pub(crate) name: Arc<str>,
    pub(crate) marker: Marker,
    pub(crate) sequence: i64,
    /// The limit of its semaphore, if the name states one. Curator's names do not.
    pub(crate) limit: Option<usize>,
}

impl Contender {
    /// The server writes a number as ten digits or, when it is negative, as a minus and nine or ten.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &name[stem.len()..];
        if !matches!(digits.len(), 9 | 10) {
            return None;
        }
        let number: i64 = digits.parse().ok()?;
        let marker_of = |stem: &str| Marker::ALL.into_iter().find(|marker| marker.marks(stem));
        let (marker, sequence) = match marker_of(stem).filter(|_| digits.len() == 10) {
            Some(marker) => (marker, number),
            None => (marker_of(stem.strip_suffix('-')?)?, -number),
        };
        let limit = if marker == Marker::Lease { uuids::stated_limit(name) } else { None };
        Some(Self { name: name.into(), marker, sequence, limit })
    }

    /// Whether this contender's owner may fail to wait for one of our nodes that is marked `own`.
    ///
    /// That is so for another kind of lock. It is also so for a name with nothing before `lock-`: .NET's DistributedLock
    /// writes those, and sees no others.
    pub(crate) fn may_overlook(&self, own: Marker) -> bool {
        !own.is_same_family(self.marker) || self.name.starts_with(Marker::Mutex.text())
    }

    /// The contenders among a directory's children, in the order in which they are served.
    pub(crate) fn in_order(children: &[String]) -> Vec<Self> {
        let mut contenders: Vec<_> = children.iter().filter_map(|name| Self::parse(name)).collect();
        // Curator's downgrade gives a read node the number of its write node, and the writer came first.
        contenders.sort_by_key(|contender| (contender.sequence, contender.marker == Marker::Read));
        contenders
    }
}

pub(crate) fn is_usable(sequence: i64) -> bool {
    (0..SEQUENCE_LIMIT).contains(&sequence)
}

/// The kinds of lock. They differ in their marker and in the [grant rule](super::grant_rule); the rest is one mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Mutex,
    Read,
    Write,
    Permit(u32),
    /// A mutex whose nodes are named as those of Curator's `LeaderLatch` are.
    Latch,
}

impl Kind {
    pub(crate) fn marker(self) -> Marker {
        match self {
            Self::Mutex => Marker::Mutex,
            Self::Read => Marker::Read,
            Self::Write => Marker::Write,
            Self::Permit(_) => Marker::Lease,
            Self::Latch => Marker::Latch,
        }
    }

    /// The name of a new node, without the number that the server appends. No other node has the same.
    pub(crate) fn node_prefix(self) -> String {
        match self {
            Self::Permit(limit) => uuids::permit_prefix(limit),
            _ => uuids::prefix(Uuid::new_v4(), self.marker()),
        }
    }

    /// Whether several callers may hold it at once.
    pub(crate) fn is_shared(self) -> bool {
        matches!(self, Self::Read | Self::Permit(_))
    }

    /// How many of the nearest obstacles to watch, given their markers from the nearest on.
    ///
    /// In a line of mutexes the second nearest is watched too. Its release lets us list while the nearest still holds,
    /// and the hand-over is then one notification. A semaphore waits for any of several, so it watches the directory.
    pub(crate) fn watched(self, mut nearest: impl Iterator<Item = Marker>) -> usize {
        match (self, nearest.next(), nearest.next()) {
            (Self::Permit(_), ..) | (_, None, _) => 0,
            (Self::Mutex, Some(Marker::Mutex), Some(Marker::Mutex))
            | (Self::Latch, Some(Marker::Latch), Some(Marker::Latch)) => 2,
            _ => 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_as_the_server_writes_them() {
        for (name, expected) in [
            ("_c_1-lock-0000000007", Some((Marker::Mutex, 7))),
            ("_c_1-lock--000000005", Some((Marker::Mutex, -5))),
            ("_c_1-lock--2147483648", Some((Marker::Mutex, -2147483648))),
            ("_c_1-__WRIT__0000000001", Some((Marker::Write, 1))),
            ("_c_1-latch-0000000002", Some((Marker::Latch, 2))),
            ("ab__rlock__0000000003", Some((Marker::KazooRead, 3))),
            ("ab__lock__-000000003", Some((Marker::KazooLock, -3))),
            ("_c_7a6b6c01-0003-4abc-8abc-0123456789ab-__WAIT__0000000004", None),
            ("lock-0000000001", Some((Marker::Mutex, 1))),
            ("_c_abclock-0000000001", Some((Marker::Mutex, 1))),
            ("block-1", None),
            ("block-0000000000", None),
            ("release-1767225600", None),
            ("car-lease-1767225600", None),
            ("lock-000000001", None),
            ("lock-00000000001", None),
            ("0000000001", None),
            ("leases", None),
        ] {
            assert_eq!(Contender::parse(name).map(|found| (found.marker, found.sequence)), expected, "{name}");
        }
    }

    #[test]
    fn another_kind_and_a_bare_lock_name_may_overlook_us() {
        for (name, own, expected) in [
            ("_c_1-lock-0000000007", Marker::Mutex, false),
            ("_c_1-__WRIT__0000000007", Marker::Read, false),
            ("_c_1-lock-0000000007", Marker::Read, true),
            ("_c_1-latch-0000000007", Marker::Mutex, true),
            ("lock-0000000007", Marker::Mutex, true),
            ("lock--000000007", Marker::Mutex, true),
        ] {
            assert_eq!(Contender::parse(name).unwrap().may_overlook(own), expected, "{name}");
        }
    }
}
