//! Parses a path template, and checks its fixed text by the rules that the runtime applies to whole paths.

#[cfg(test)]
mod tests;

use unicode_ident::{is_xid_continue, is_xid_start};

const MAX_BYTES: usize = 1024;

/// What precedes the sequence number in the nodes of zklock, Curator and kazoo.
const MARKERS: [&str; 7] = ["lock-", "lease-", "latch-", "__READ__", "__WRIT__", "__lock__", "__rlock__"];

/// Stands for a value while the text around it is checked. It is no dot or digit, and is in no marker.
const ANY_VALUE: char = 'x';

/// A stretch of a template. `P` is what a placeholder's first name resolves to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Part<P> {
    Text(String),
    Placeholder { parameter: P, steps: Vec<Step>, spans_segments: bool },
}

/// One `.name`, `.0` or `.name()`. Names carry no `r#`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Field(String),
    Index(u32),
    Call(String),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Mistake {
    Relative,
    Root,
    TrailingSlash,
    EmptySegment,
    DotSegment(String),
    Contender,
    RefusedCharacter(char),
    TooLong(usize),
    Braces(Option<String>),
    Unclosed(String),
    Unopened,
    Malformed(String),
    RestNotLast(String),
    UnknownName(String),
}

impl Mistake {
    /// The message for the user, given the names that a placeholder may start with.
    pub(crate) fn describe(&self, parameters: &[String]) -> String {
        match self {
            Self::Relative => r#"a path starts with `/`, as in "/accounts/<id>""#.to_owned(),
            Self::Root => r#"the root cannot be locked; name the resource, as in "/accounts/<id>""#.to_owned(),
            Self::TrailingSlash => "a path cannot end with `/`; remove it".to_owned(),
            Self::EmptySegment => "a path cannot contain `//`; remove one slash".to_owned(),
            Self::DotSegment(dots) => format!("ZooKeeper has no relative paths; remove the `{dots}` segment"),
            Self::Contender => "a segment ends like a waiter's node (a marker such as `lock-`, then a sequence \
                                number), which would block a lock on its parent; rename it"
                .to_owned(),
            Self::RefusedCharacter(character) => {
                format!("ZooKeeper refuses the character U+{:04X} in a path; remove it", u32::from(*character))
            }
            Self::TooLong(bytes) => {
                format!("this path has {bytes} bytes of text and the limit is {MAX_BYTES}; shorten it")
            }
            Self::Braces(Some(name)) => {
                format!("a placeholder has angle brackets; replace `{{{name}}}` with `<{name}>`")
            }
            Self::Braces(None) => "a placeholder has angle brackets, as in `<id>`; remove the braces".to_owned(),
            Self::Unclosed(name) => format!("`<{name}` is not closed; write `<{name}>`"),
            Self::Unopened => "`>` closes no placeholder; add the `<` or remove the `>`".to_owned(),
            Self::Malformed(inside) => format!(
                "`<{inside}>` is not a placeholder; write a parameter, then any fields and calls without arguments, \
                 as in `<id>`, `<self.tenant>` or `<order.id()>`"
            ),
            Self::RestNotLast(inside) => {
                format!("`<{inside}>` spans segments, so it must come last; move it or remove the `..`")
            }
            Self::UnknownName(name) if parameters.is_empty() => {
                format!("`{name}` is not a parameter of this fn; add the parameter, or write the text without `<>`")
            }
            Self::UnknownName(name) => {
                format!("`{name}` is not a parameter of this fn; use `{}`", parameters.join("` or `"))
            }
        }
    }
}

/// Splits a template into parts; `resolve` looks up the parameter that a placeholder starts with.
pub(crate) fn parse<P>(template: &str, resolve: impl Fn(&str) -> Option<P>) -> Result<Vec<Part<P>>, Mistake> {
    // First, so that no message echoes a control character.
    if let Some(character) = template.chars().find(|&character| is_refused(character)) {
        return Err(Mistake::RefusedCharacter(character));
    }
    let mut parts = Vec::new();
    let mut remaining = template;
    while !remaining.is_empty() {
        let (part, after) = match remaining.strip_prefix('<') {
            Some(opened) => placeholder(opened, &resolve)?,
            None => text(remaining)?,
        };
        parts.push(part);
        remaining = after;
    }
    check_structure(&parts)?;
    Ok(parts)
}

fn text<P>(input: &str) -> Result<(Part<P>, &str), Mistake> {
    let (text, after) = input.split_at(input.find(['<', '>', '{', '}']).unwrap_or(input.len()));
    if after.starts_with('>') {
        return Err(Mistake::Unopened);
    }
    if let Some(braced) = after.strip_prefix(['{', '}']) {
        let inside = braced.split_once('}').map(|(inside, _)| inside).filter(|inside| chain(inside).is_some());
        return Err(Mistake::Braces(inside.map(str::to_owned)));
    }
    Ok((Part::Text(text.to_owned()), after))
}

fn placeholder<P>(opened: &str, resolve: impl Fn(&str) -> Option<P>) -> Result<(Part<P>, &str), Mistake> {
    let (inside, after) = opened.split_at(opened.find(['>', '<', '/']).unwrap_or(opened.len()));
    let after = after.strip_prefix('>').ok_or_else(|| Mistake::Unclosed(inside.to_owned()))?;
    let rest = inside.strip_suffix("..");
    let (name, steps) = chain(rest.unwrap_or(inside)).ok_or_else(|| Mistake::Malformed(inside.to_owned()))?;
    if rest.is_some() && !after.is_empty() {
        return Err(Mistake::RestNotLast(inside.to_owned()));
    }
    let parameter = resolve(name).ok_or_else(|| Mistake::UnknownName(name.to_owned()))?;
    Ok((Part::Placeholder { parameter, steps, spans_segments: rest.is_some() }, after))
}

fn chain(text: &str) -> Option<(&str, Vec<Step>)> {
    let mut links = text.split('.');
    Some((identifier(links.next()?)?, links.map(step).collect::<Option<_>>()?))
}

fn step(text: &str) -> Option<Step> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return text.parse().ok().map(Step::Index);
    }
    let called = text.strip_suffix("()");
    // Members are emitted as raw identifiers, which these four cannot be.
    let name = identifier(called.unwrap_or(text)).filter(|name| !["self", "Self", "super", "crate"].contains(name))?;
    Some(if called.is_some() { Step::Call(name.to_owned()) } else { Step::Field(name.to_owned()) })
}

fn identifier(text: &str) -> Option<&str> {
    let name = text.strip_prefix("r#").unwrap_or(text);
    let starts_well = name.starts_with(|first| first == '_' || is_xid_start(first));
    (starts_well && name != "_" && name.chars().all(is_xid_continue)).then_some(name)
}

fn check_structure<P>(parts: &[Part<P>]) -> Result<(), Mistake> {
    let mut outline = String::new();
    let mut fixed_bytes = 0;
    for part in parts {
        match part {
            Part::Text(text) => {
                outline.push_str(text);
                fixed_bytes += text.len();
            }
            Part::Placeholder { .. } => outline.push(ANY_VALUE),
        }
    }
    let segments = outline.strip_prefix('/').ok_or(Mistake::Relative)?;
    if segments.is_empty() {
        return Err(Mistake::Root);
    }
    if segments.ends_with('/') {
        return Err(Mistake::TrailingSlash);
    }
    if fixed_bytes > MAX_BYTES {
        return Err(Mistake::TooLong(fixed_bytes));
    }
    segments.split('/').try_for_each(|segment| match segment {
        "" => Err(Mistake::EmptySegment),
        "." | ".." => Err(Mistake::DotSegment(segment.to_owned())),
        _ if reads_as_contender(segment) => Err(Mistake::Contender),
        _ => Ok(()),
    })
}

fn is_refused(character: char) -> bool {
    matches!(u32::from(character), 0..=0x1F | 0x7F..=0x9F | 0xD800..=0xF8FF | 0xFFF0..)
}

/// The server pads a sequence number to ten characters, counting the sign of one that has overflowed.
fn reads_as_contender(segment: &str) -> bool {
    let stem = segment.trim_end_matches(|character: char| character.is_ascii_digit());
    let is_marked = |stem: &str| MARKERS.iter().any(|marker| stem.ends_with(marker));
    let digits = segment.len() - stem.len();
    (digits == 10 && is_marked(stem)) || (matches!(digits, 9 | 10) && stem.strip_suffix('-').is_some_and(is_marked))
}
