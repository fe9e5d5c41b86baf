//! Lock paths. The encoding is a stored format: releases that disagreed on it would not exclude each other.

use std::fmt::{Display, Write};
use std::sync::Arc;

use crate::error::{ErrorKind, LockError};
use crate::names::{Contender, mark};

const MAX_BYTES: usize = 1024;

/// One part of a path template.
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    /// Fixed text, slashes included.
    Text(&'static str),
    /// A value that stays inside one segment.
    Value(&'a dyn Display),
    /// A value that may span segments.
    Rest(&'a dyn Display),
}

impl<'a> Piece<'a> {
    /// `<name>`
    pub fn value(value: &'a impl Display) -> Self {
        Self::Value(value)
    }

    /// `<name..>`
    pub fn rest(value: &'a impl Display) -> Self {
        Self::Rest(value)
    }
}

/// Encodes a value for one segment of a path, as the attribute does for `<name>`.
///
/// Use it for untrusted values in a path that you build for [`Client::lock`](crate::Client::lock).
///
/// ```
/// use zklock_runtime::encode_value;
///
/// assert_eq!(format!("/files/{}", encode_value("a/b c")), "/files/a%2Fb c");
/// ```
pub fn encode_value(value: impl Display) -> String {
    let mut encoded = String::new();
    push_encoded(&mut encoded, &value.to_string(), false);
    encoded
}

/// Fills in a template.
pub(crate) fn fill(pieces: &[Piece<'_>]) -> Result<Arc<str>, LockError> {
    let mut path = String::with_capacity(64);
    for piece in pieces {
        let start = path.len();
        let written = match *piece {
            Piece::Text(text) => path.write_str(text),
            Piece::Value(value) => write!(Encoder { path: &mut path, keep_slashes: false }, "{value}"),
            Piece::Rest(value) => write!(Encoder { path: &mut path, keep_slashes: true }, "{value}"),
        };
        if path.len() > MAX_BYTES {
            break;
        } else if written.is_err() {
            return Err(invalid(&path, "a value's `Display` implementation failed"));
        } else if path.len() == start && !matches!(piece, Piece::Text(_)) {
            return Err(invalid(&path, "a value in the path is empty; check it before the call"));
        }
    }
    check(path)
}

/// Reads a whole path that is known only at run time.
pub(crate) fn parse(path: &str) -> Result<Arc<str>, LockError> {
    let mut encoded = String::with_capacity(path.len());
    push_encoded(&mut encoded, path, true);
    check(encoded)
}

pub(crate) fn join(dir: &str, child: &str) -> Arc<str> {
    [dir.trim_end_matches('/'), "/", child].concat().into()
}

/// Whether `path` is `top` or lies below it. As `top`, the root is the empty path.
pub(crate) fn is_at_or_below(path: &str, top: &str) -> bool {
    path.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The parent, unless that is the root.
pub(crate) fn parent(path: &str) -> Option<&str> {
    path.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| !parent.is_empty())
}

fn check(mut path: String) -> Result<Arc<str>, LockError> {
    if mark::is_reserved(&path) {
        return Err(invalid(&path, "zklock keeps its marks under `/zklock.marks`; choose another path"));
    } else if path.contains("/.") {
        let encode_dots = |segment| match segment {
            "." => "%2E",
            ".." => "%2E%2E",
            other => other,
        };
        path = path.split('/').map(encode_dots).collect::<Vec<_>>().join("/");
    }
    if path.len() > MAX_BYTES {
        let start: String = path.chars().take(64).chain("...".chars()).collect();
        return Err(invalid(&start, "the path is over 1,024 bytes; shorten or hash its values"));
    }
    let Some(segments) = path.strip_prefix('/') else {
        return Err(invalid(&path, "the path must start with `/`"));
    };
    for segment in segments.split('/') {
        if segment.is_empty() {
            return Err(invalid(&path, "the path has an empty segment; remove the doubled or trailing `/`"));
        } else if Contender::parse(segment).is_some() {
            return Err(invalid(&path, "a segment reads like a contender's node; put some text after its number"));
        }
    }
    Ok(path.into())
}

fn invalid(path: &str, why: &str) -> LockError {
    LockError::new(ErrorKind::InvalidPath, why).at(path)
}

struct Encoder<'a> {
    path: &'a mut String,
    keep_slashes: bool,
}

impl Write for Encoder<'_> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        push_encoded(self.path, text, self.keep_slashes);
        Ok(())
    }
}

fn push_encoded(path: &mut String, text: &str, keep_slashes: bool) {
    for c in text.chars() {
        if server_refuses(c) || (c == '/' && !keep_slashes) {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(path, "%{byte:02X}");
            }
        } else {
            path.push(c);
        }
    }
}

/// The server checks UTF-16 units, so it sees a character above U+FFFF as two that it refuses.
pub(crate) fn server_refuses(c: char) -> bool {
    matches!(u32::from(c), 0..=0x1F | 0x7F..=0x9F | 0xD800..=0xF8FF | 0xFFF0..)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn filled(value: &str) -> Result<Arc<str>, ErrorKind> {
        fill(&[Piece::Text("/r/"), Piece::value(&value)]).map_err(|error| error.kind())
    }

    #[test]
    fn the_encoding_is_fixed() {
        for (value, path) in [
            ("7", "/r/7"),
            ("50% é", "/r/50% é"),
            ("a/b", "/r/a%2Fb"),
            ("a%2Fb", "/r/a%2Fb"),
            (".", "/r/%2E"),
            ("..", "/r/%2E%2E"),
            ("...", "/r/..."),
            ("\n\u{85}", "/r/%0A%C2%85"),
            ("\u{E000}\u{FFFD}", "/r/%EE%80%80%EF%BF%BD"),
            ("😀", "/r/%F0%9F%98%80"),
            ("release-5", "/r/release-5"),
        ] {
            assert_eq!(filled(value).as_deref(), Ok(path));
        }
    }

    #[test]
    fn values_that_cannot_name_a_lock_are_refused() {
        for value in ["", "x-lock-0000000001", "__READ__0000000001", "lock--000000001", &"x".repeat(1022)] {
            assert_eq!(filled(value), Err(ErrorKind::InvalidPath), "{value}");
        }
        assert!(filled(&"x".repeat(1021)).is_ok());
        assert!(fill(&[Piece::Text("/r/a-"), Piece::value(&"")]).is_err());
        for path in ["", "/", "r", "/r/", "/r//s"] {
            assert_eq!(parse(path).map_err(|error| error.kind()), Err(ErrorKind::InvalidPath), "{path}");
        }
    }

    #[test]
    fn a_rest_value_spans_segments_but_cannot_climb() {
        assert_eq!(&*fill(&[Piece::Text("/r/"), Piece::rest(&"a/../b")]).unwrap(), "/r/a/%2E%2E/b");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_value_is_one_segment_that_the_server_accepts(value in "(?s)([./%]|.){1,24}") {
            let path = filled(&value).unwrap();
            let segment = path.strip_prefix("/r/").unwrap();
            prop_assert!(!segment.contains('/') && !segment.contains(server_refuses) && segment != "." && segment != "..");
            prop_assert_eq!(&path, &parse(&format!("/r/{}", encode_value(&value))).unwrap());
            prop_assert_eq!(&path, &parse(&path).unwrap());
        }

        #[test]
        fn a_value_that_the_server_accepts_is_unchanged(value in "[ -.0-~¡-ÿ一-龥]{3,24}") {
            prop_assert_eq!(&*filled(&value).unwrap(), format!("/r/{value}"));
        }
    }
}
