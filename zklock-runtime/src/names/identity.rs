//! The identity: the text in a node that tells others whose it is.

use super::REVOKE;

const MAX_IDENTITY_BYTES: usize = 256;

/// The rule for a client's identity and for a call's. The error says what is wanted.
pub(crate) fn check_identity(text: &str) -> Result<(), &'static str> {
    let is_readable =
        (1..=MAX_IDENTITY_BYTES).contains(&text.len()) && !text.contains(char::is_control) && text.as_bytes() != REVOKE;
    is_readable.then_some(()).ok_or("`identity` must be 1 to 256 bytes of readable text, and not `__REVOKE__`")
}
