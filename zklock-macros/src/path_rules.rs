//! The rules that the runtime applies to whole paths, for checking a template's fixed text at compile time.
//!
//! The runtime cannot import from a macro crate, so it has its own copy. `tests/tests/attribute/path_rules.rs` includes
//! this file and checks that the two agree, which is why it depends on nothing else in this crate.

pub(crate) const MAX_BYTES: usize = 1024;

/// Why the runtime would refuse a path, or would lock an encoded form of it.
#[derive(Debug, PartialEq)]
pub(crate) enum Violation {
    Relative,
    Root,
    TrailingSlash,
    EmptySegment,
    DotSegment(String),
    Contender,
    Reserved,
    RefusedCharacter(char),
    TooLong(usize),
}

impl Violation {
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Relative => r#"a path starts with `/`, as in "/accounts/<id>""#.to_owned(),
            Self::Root => r#"the root cannot be locked; name the resource, as in "/accounts/<id>""#.to_owned(),
            Self::TrailingSlash => "a path cannot end with `/`; remove it".to_owned(),
            Self::EmptySegment => "a path cannot contain `//`; remove one slash".to_owned(),
            Self::DotSegment(dots) => format!("ZooKeeper has no relative paths; remove the `{dots}` segment"),
            Self::Contender => "a segment ends like a waiter's node (a marker such as `lock-`, then a sequence \
                                number), which would block a lock on its parent; rename it"
                .to_owned(),
            Self::Reserved => "zklock keeps its marks under `/zklock.marks`; choose another path".to_owned(),
            Self::RefusedCharacter(character) => {
                format!("ZooKeeper refuses the character U+{:04X} in a path; remove it", u32::from(*character))
            }
            Self::TooLong(bytes) => {
                format!("this path has {bytes} bytes of text and the limit is {MAX_BYTES}; shorten it")
            }
        }
    }
}

/// Checks the least that a template can become: `outline` has one byte for each value.
pub(crate) fn check(outline: &str, fixed_bytes: usize) -> Result<(), Violation> {
    check_characters(outline)?;
    let segments = outline.strip_prefix('/').ok_or(Violation::Relative)?;
    if segments.is_empty() {
        return Err(Violation::Root);
    }
    if segments.ends_with('/') {
        return Err(Violation::TrailingSlash);
    }
    if segments.split('/').next() == Some("zklock.marks") {
        return Err(Violation::Reserved);
    }
    if fixed_bytes > MAX_BYTES {
        return Err(Violation::TooLong(fixed_bytes));
    }
    segments.split('/').try_for_each(|segment| match segment {
        "" => Err(Violation::EmptySegment),
        "." | ".." => Err(Violation::DotSegment(segment.to_owned())),
        _ if reads_as_contender(segment) => Err(Violation::Contender),
        _ => Ok(()),
    })
}

pub(crate) fn check_characters(text: &str) -> Result<(), Violation> {
    text.chars().find(|&character| is_refused(character)).map(Violation::RefusedCharacter).map_or(Ok(()), Err)
}

fn is_refused(character: char) -> bool {
    matches!(u32::from(character), 0..=0x1F | 0x7F..=0x9F | 0xD800..=0xF8FF | 0xFFF0..)
}

/// The server pads a sequence number to ten characters, counting the sign of one that has overflowed.
fn reads_as_contender(segment: &str) -> bool {
    let stem = segment.trim_end_matches(|character: char| character.is_ascii_digit());
    let digits = segment.len() - stem.len();
    (digits == 10 && is_marked(stem)) || (matches!(digits, 9 | 10) && stem.strip_suffix('-').is_some_and(is_marked))
}

/// Whether this is what precedes the sequence number in a node of zklock, Curator or another client.
fn is_marked(stem: &str) -> bool {
    let ends_with_any = |markers: &[&str]| markers.iter().any(|marker| stem.ends_with(marker));
    ends_with_any(&["__READ__", "__WRIT__", "__lock__", "__rlock__"])
        || (stem.starts_with("_c_") && ends_with_any(&["lock-", "lease-", "latch-"]))
        || stem.strip_suffix("lock-").is_some_and(|before| !before.ends_with(char::is_alphabetic))
}
