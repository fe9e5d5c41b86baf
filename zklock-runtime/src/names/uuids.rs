//! What the UUID in a node's name states. This is a stored format.
//!
//! A name keeps Curator's form, `_c_<uuid>-<marker><sequence>`, because a tag takes the place of some of the UUID's
//! random bits. A tag is three letters and the version of its format.
//!
//! | The UUID starts with | The node is |
//! |---|---|
//! | `7a6b6c01-0003` ("zkl") | A permit of a semaphore with the limit 3. `ffff` stands for any higher limit, which no listing can reach |
//! | `7a6b6701` ("zkg") | At a semaphore's gate. The gate of `/a` is a mutex in `/a/locks`, which a semaphore on the path `/a/locks` must not wait for |
//! | `7a6b7701` ("zkw") | A writer that waits without a limit: see [`notice`](super::notice) |

use uuid::Uuid;

use super::contender::Marker;

const PERMIT_TAG: u32 = 0x7a6b_6c01;
const GATE_TAG: u32 = 0x7a6b_6701;
const UNLIMITED_WRITER_TAG: u32 = 0x7a6b_7701;

/// The name of a new node, without the number that the server appends.
pub(super) fn prefix(uuid: Uuid, marker: Marker) -> String {
    format!("_c_{uuid}-{}", marker.text())
}

pub(super) fn uuid_in(name: &str) -> Option<Uuid> {
    Uuid::try_parse(name.strip_prefix("_c_")?.get(..uuid::fmt::Hyphenated::LENGTH)?).ok()
}

/// A random UUID that starts with `tag`, and then with `value` if there is one.
fn tagged(tag: u32, value: Option<u16>) -> Uuid {
    let random = Uuid::new_v4();
    let (_, second, third, rest) = random.as_fields();
    Uuid::from_fields(tag, value.unwrap_or(second), third, rest)
}

/// The 16 bits that follow `tag`, if the name's UUID starts with that.
fn after_tag(name: &str, tag: u32) -> Option<u16> {
    let (first, second, ..) = uuid_in(name)?.as_fields();
    (first == tag).then_some(second)
}

pub(super) fn permit_prefix(limit: u32) -> String {
    prefix(tagged(PERMIT_TAG, Some(limit.try_into().unwrap_or(u16::MAX))), Marker::Lease)
}

pub(super) fn stated_limit(name: &str) -> Option<usize> {
    after_tag(name, PERMIT_TAG).map(usize::from)
}

pub(crate) fn gate_prefix() -> String {
    prefix(tagged(GATE_TAG, None), Marker::Mutex)
}

pub(super) fn is_at_gate(name: &str) -> bool {
    after_tag(name, GATE_TAG).is_some()
}

pub(crate) fn unlimited_writer_prefix() -> String {
    prefix(tagged(UNLIMITED_WRITER_TAG, None), Marker::Write)
}

pub(crate) fn is_unlimited_writer(name: &str) -> bool {
    after_tag(name, UNLIMITED_WRITER_TAG).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::Kind;

    #[test]
    fn the_name_of_a_permit_is_fixed() {
        for (limit, start, read) in [(3, "_c_7a6b6c01-0003-4", 3), (70_000, "_c_7a6b6c01-ffff-4", 65_535)] {
            let prefix = Kind::Permit(limit).node_prefix();
            assert!(prefix.starts_with(start) && prefix.ends_with("-lease-"), "{prefix}");
            assert_eq!(stated_limit(&prefix), Some(read));
            assert_ne!(prefix, Kind::Permit(limit).node_prefix());
        }
        for name in ["_c_7a6b6c02-0003-4abc-8abc-0123456789ab-lease-0000000001", "_c_7a6b6c01-lease-", "lease-", "_c_é"]
        {
            assert_eq!(stated_limit(name), None, "{name}");
        }
    }

    #[test]
    fn the_name_at_a_gate_is_fixed() {
        let prefix = gate_prefix();
        assert!(prefix.starts_with("_c_7a6b6701-") && prefix.ends_with("-lock-") && is_at_gate(&prefix), "{prefix}");
        assert_ne!(prefix, gate_prefix());
        assert!(!is_at_gate("_c_7a6b6702-0003-4abc-8abc-0123456789ab-lock-0000000001"));
    }
}
