//! Finds the syntax that another tool has left in `connect` or `namespace`.
//!
//! ZooKeeper accepts nearly any character in a path. A comment from an env file or an unfilled placeholder would
//! therefore become part of the root, and this process would take its locks beside everybody else's and exclude nobody.
//! Ordinary names stay valid: `my team`, `o'brien`, `team#1`, `50%` and `Acme, Inc` are accepted.

/// Refuses `text` if it holds another tool's syntax, with a message that names what was found.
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
        format!("a leftover separator (`{separator}`); give one value, in which only commas separate the servers")
    } else if let Some(invisible) = text.chars().find(|&character| is_invisible(character)) {
        format!("an invisible character (U+{:04X}); type the value again", u32::from(invisible))
    } else {
        return Ok(());
    };
    // The text is not quoted, since a secret may follow a separator.
    Err(format!("the value of `connect` or `namespace` has {problem}"))
}

/// Refuses a root in which an accent is a character of its own, as in macOS's file names and in text copied from them.
///
/// Such a root looks like the one that other machines have, but its bytes differ. Composing it here would move the locks
/// of those who have it on purpose, so they are told how to keep it.
pub(super) fn refuse_separate_accents(text: &str) -> Result<(), String> {
    // These are the combining accents, the vowels and final consonants of Hangul, and the voicing marks of kana.
    let is_separate = |code: &u32| matches!(code, 0x300..=0x36F | 0x1161..=0x11C2 | 0x3099 | 0x309A);
    text.chars().map(u32::from).find(is_separate).map_or(Ok(()), |code| {
        Err(format!(
            "a letter is stored in two parts (U+{code:04X}), which makes another root than the same letter typed; type \
             it again, or, to keep this root, write that part as \\u{code:04X} between double quotes in the file"
        ))
    })
}

/// Names what copying from a web page or a chat has left in a `line` that is not TOML, and the remedy.
pub(super) fn left_by_copying(line: &str) -> Option<String> {
    // The text between straight quotes is left out, since it cannot be the cause and may be a password.
    let [before, after] =
        [line.split(['"', '\'']).next(), line.rsplit(['"', '\'']).next()].map(Option::unwrap_or_default);
    let unquoted = || before.chars().chain(after.chars());
    if line.trim_start().starts_with("```") {
        Some("this line is a Markdown fence; remove it".into())
    } else if unquoted().any(|character| "“”„‘’".contains(character)) {
        Some("this line has curly quotes; replace them with straight ones".into())
    } else {
        let invisible = u32::from(unquoted().find(|&character| is_invisible(character))?);
        Some(format!("this line has an invisible character (U+{invisible:04X}); type the line again"))
    }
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
            // A shell's placeholder counts even without its closing bracket.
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

/// Whether `segment` is a marker such as `__ENV__`, which `sed` was meant to replace.
fn is_underscored_placeholder(segment: &str) -> bool {
    let name = segment.strip_prefix("__").and_then(|rest| rest.strip_suffix("__")).unwrap_or_default();
    !name.is_empty() && name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
}

/// A double quote anywhere, or a single one that is no apostrophe inside a word.
fn quote(text: &str) -> Option<char> {
    let mut ends = text.split('/').flat_map(|segment| [segment.chars().next(), segment.chars().next_back()]).flatten();
    text.chars().find(|&c| "\"`“”„".contains(c)).or_else(|| ends.find(|&c| "'‘’".contains(c)))
}

/// Text that separates two values or two assignments, or that continues a line.
fn separator(text: &str) -> Option<&str> {
    let anywhere = [";", "|", "&&", "\\n", "\\r"].into_iter().find(|separator| text.contains(separator));
    let at_the_ends = || text.strip_prefix('=').map(|_| "=").or(text.strip_suffix('\\').map(|_| "\\"));
    // The `KEY=` of `prod KEY=value`, `prod,KEY=value` or `prod?key=value`.
    let assignment = || {
        let mut words = text.split([' ', '\t', '\r', '\n', ',', '?', '&']).skip(1);
        words.find_map(|word| word.find('=').map(|end| &word[..=end]))
    };
    anywhere.or_else(at_the_ends).or_else(assignment)
}

/// The characters that come along when text is copied from a web page: spaces that do not break, and marks of no width.
fn is_invisible(character: char) -> bool {
    let code = u32::from(character);
    matches!(code, 0xA0 | 0xAD | 0x2007 | 0x200B | 0x200E | 0x200F | 0x202A..=0x202F | 0x2060..=0x2069 | 0xFEFF)
}
