//! What zklock stores in ZooKeeper, and what that means. Every release has to agree on it.

mod contender;
mod grant_rule;
pub(crate) mod mark;
mod notice;
pub(crate) mod path;
mod uuids;

use std::fmt;

pub(crate) use self::contender::{Contender, Kind, Marker, is_usable};
pub(crate) use self::grant_rule::Layout;
pub(crate) use self::notice::{Access, Notice};
pub(crate) use self::uuids::{gate_prefix, is_unlimited_writer, unlimited_writer_prefix};

/// Below a semaphore's path, as in Curator: the mutex that lines callers up, and the permits.
pub(crate) const GATE: &str = "/locks";
pub(crate) const LEASES: &str = "/leases";

/// The data with which Curator asks a holder to let go. It replaces the identity, which tells others whose a node is.
pub(crate) const REVOKE: &[u8] = b"__REVOKE__";
const MAX_IDENTITY_BYTES: usize = 256;

/// The rule for a client's identity and for a call's. The error says what is wanted.
pub(crate) fn check_identity(text: &str) -> Result<(), &'static str> {
    let is_readable =
        (1..=MAX_IDENTITY_BYTES).contains(&text.len()) && !text.contains(char::is_control) && text.as_bytes() != REVOKE;
    is_readable.then_some(()).ok_or("`identity` must be 1 to 256 bytes of readable text, and not `__REVOKE__`")
}

/// A default identity, `host:pid`, followed by a function's name. A name that does not fit loses its beginning.
pub(crate) fn identity_with_function(process: &str, function: &str, is_batched: bool) -> String {
    // Calls from other functions may take a batched node over.
    let note = if is_batched { " (batched)" } else { "" };
    let bytes_left = MAX_IDENTITY_BYTES.saturating_sub(process.len() + " ".len() + note.len());
    let end = (function.len().saturating_sub(bytes_left)..).find_map(|start| function.get(start..)).unwrap_or_default();
    [process, " ", end, note].concat()
}

/// The identity that a node's data shows. It is empty if the data does not tell.
pub(crate) fn identity_in(data: &[u8]) -> String {
    let data = if data == REVOKE { &[] } else { &data[..data.len().min(MAX_IDENTITY_BYTES)] };
    String::from_utf8_lossy(data).into_owned()
}

/// Orders the exclusive holders of one path: a later holder has a higher token.
///
/// Send it with each write, and have the store reject a token *lower* than the highest that it has seen. That stops a
/// holder that was frozen past its lease. Re-entries and batches repeat a token. Readers and permit holders overlap, so
/// theirs do not fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FencingToken(pub(crate) i64);

impl From<FencingToken> for i64 {
    fn from(token: FencingToken) -> Self {
        token.0
    }
}

impl fmt::Display for FencingToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
