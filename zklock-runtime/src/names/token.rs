//! The fencing token.

use std::fmt;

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
