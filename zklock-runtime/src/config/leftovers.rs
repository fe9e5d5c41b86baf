//! Finds the syntax that another tool has left in `connect` or `namespace`.
//!
//! ZooKeeper accepts nearly any character in a path. A comment from an env file or an unfilled placeholder would
//! therefore become part of the root, and this process would take its locks beside everybody else's and exclude nobody.
//! Ordinary names stay valid: `my team`, `o'brien`, `team#1`, `50%` and `Acme, Inc` have no leftover.

/// Refuses `text` if it has a leftover, and names that.
pub(super) fn refuse(text: &str) -> Result<(), String> {
    let text = text.trim();
    if let Some((start, marker)) = comment(text) {
        // The comment is not quoted, since it may say anything.
        let value = text[..start].trim_end();
        return Err(format!("{value:?} is followed by a comment (`{marker}`); put the comment on a line of its own"));
    }
    let problem = if let Some(placeholder) = placeholder(text) {
        format!("an unfilled placeholder (`{placeholder}`); zklock expands nothing, so write the value itself")
    } else if let Some(quote) = quote(text) {
        format!("a leftover quote (`{quote}`); remove it, as the tool that passed this value did not")
    } else if let Some(separator) = separator(text) {
        format!("a leftover separator (`{separator}`); give one value, in which only commas part the servers")
    } else if let Some(invisible) = text.chars().find(|&character| is_invisible(character)) {
        format!("an invisible character (U+{:04X}); type the value again", u32::from(invisible))
    } else {
        return Ok(());
    };
    Err(format!("{text:?} has {problem}"))
}

/// Where a comment starts, and its marker.
pub(super) fn comment(text: &str) -> Option<(usize, &'static str)> {
    const MARKERS: [&str; 6] = ["#", ";", "//", "/*", "-- ", "<!--"];
    let places = |marker: &'static str| text.match_indices(marker).map(move |(start, _)| (start, marker));
    let starts_comment = |&(start, marker): &(usize, &str)| {
        let follows_space = text[..start].ends_with(char::is_whitespace);
        follows_space || (marker == "#" && (start == 0 || text[start + 1..].starts_with(char::is_whitespace)))
    };
    MARKERS.into_iter().flat_map(places).filter(starts_comment).min()
}

/// A placeholder of a shell, a template engine, a build tool or a manual.
fn placeholder(text: &str) -> Option<&str> {
    let mut marks = text.match_indices(['$', '%', '@']);
    bracketed_placeholder(text)
        .or_else(|| marks.find_map(|(start, _)| marked_placeholder(&text[start..])))
        .or_else(|| text.split('/').find(|segment| is_underscored_placeholder(segment)))
}

fn bracketed_placeholder(text: &str) -> Option<&str> {
    const BRACKETS: [(&str, &str); 8] =
        [("${", "}"), ("$(", ")"), ("%(", ")"), ("{{", "}}"), ("{", "}"), ("<", ">"), ("[[", "]]"), ("((", "))")];
    BRACKETS.into_iter().find_map(|(open, close)| {
        let opened = &text[text.find(open)?..];
        match opened.find(close) {
            Some(end) => Some(&opened[..end + close.len()]),
            // A shell's placeholder is one even without its end.
            None => open.starts_with('$').then_some(opened),
        }
    })
}

/// The `$NAME`, `%NAME%` or `@name@` at the start of `text`.
fn marked_placeholder(text: &str) -> Option<&str> {
    let (mark, after) = text.split_at(1);
    let length = after.find(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c)).unwrap_or(after.len());
    let (name, rest) = after.split_at(length);
    if !name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') {
        return None;
    } else if mark == "$" {
        return Some(&text[..=length]);
    }
    // `%C3%A9` is an encoded letter, not the placeholder `%C3%`.
    let is_escape =
        |text: &str| text.strip_prefix('%').and_then(|hex| u8::from_str_radix(hex.get(..2)?, 16).ok()).is_some();
    (rest.starts_with(mark) && !(is_escape(text) && is_escape(rest))).then(|| &text[..length + 2])
}

/// `__ENV__`, which `sed` was to replace.
fn is_underscored_placeholder(segment: &str) -> bool {
    let name = segment.strip_prefix("__").and_then(|rest| rest.strip_suffix("__")).unwrap_or_default();
    !name.is_empty() && name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
}

/// A double quote anywhere, or a single one that is no apostrophe inside a word.
fn quote(text: &str) -> Option<char> {
    let mut ends = text.split('/').flat_map(|segment| [segment.chars().next(), segment.chars().next_back()]).flatten();
    text.chars().find(|&c| "\"`“”„".contains(c)).or_else(|| ends.find(|&c| "'‘’".contains(c)))
}

/// What parts two values or two assignments, or continues a line.
fn separator(text: &str) -> Option<&str> {
    let anywhere = [";", "|", "&&", "\\n", "\\r"].into_iter().find(|separator| text.contains(separator));
    let at_the_ends = || text.strip_prefix('=').map(|_| "=").or(text.strip_suffix('\\').map(|_| "\\"));
    // The `KEY=` of `prod KEY=value`, `prod,KEY=value` or `prod?key=value`.
    let assignment = || {
        let mut words = text.split([' ', '\t', ',', '?', '&']).skip(1);
        words.find_map(|word| word.find('=').map(|end| &word[..=end]))
    };
    anywhere.or_else(at_the_ends).or_else(assignment)
}

/// The characters that come along when text is copied from a web page: spaces that do not break, and marks of no width.
fn is_invisible(character: char) -> bool {
    let code = u32::from(character);
    matches!(code, 0xA0 | 0xAD | 0x2007 | 0x200B | 0x200E | 0x200F | 0x202A..=0x202F | 0x2060..=0x2069 | 0xFEFF)
}
