//! Writing to streams that may be closed, and showing text that others wrote.

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, SystemTime};

use zklock_runtime::Participant;

use crate::failure::Failure;

/// zklock's own identities are no longer than this, but another client's node may hold a megabyte.
const LONGEST_IDENTITY: usize = 256;

/// Writes to stdout. A reader that has seen enough, such as `head`, is no error.
pub(crate) fn print(text: &str) -> Result<(), Failure> {
    print_to_reader(text).map(drop)
}

/// Like [`print()`], and gives whether stdout still has a reader.
pub(crate) fn print_to_reader(text: &str) -> Result<bool, Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).map_err(Failure::system("write to stdout")),
    }
}

/// Writes one line to stderr, if it can.
pub(crate) fn say(message: &str) {
    let _ = io::stderr().write_all(format!("zklock: {}\n", printable(message)).as_bytes());
}

/// Escapes all that a terminal would act on or hide: control characters, bidi controls, and other invisible ones.
pub(crate) fn printable(text: &str) -> String {
    // `escape_debug` knows which those are, but would escape these too.
    const HARMLESS: [char; 3] = ['"', '\'', '\\'];
    let mut shown = String::with_capacity(text.len());
    for piece in text.split_inclusive(HARMLESS) {
        let rest = piece.strip_suffix(HARMLESS).unwrap_or(piece);
        shown.extend(rest.escape_debug());
        shown.push_str(&piece[rest.len()..]);
    }
    shown
}

/// A participant's identity, fit for one line of a terminal.
pub(crate) fn identity(participant: &Participant) -> String {
    let text = &participant.identity;
    let name = match text.char_indices().nth(LONGEST_IDENTITY) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None if text.is_empty() => "(unnamed)".into(),
        None => printable(text),
    };
    if participant.revoke_requested { name + " (asked to let go)" } else { name }
}

/// The first few of `names`, and the number of the others.
pub(crate) fn some_of(names: &[String]) -> String {
    match names {
        [first, second, rest @ ..] if rest.len() > 1 => format!("{first}, {second} and {} more", rest.len()),
        few => few.join(", "),
    }
}

/// A number and its noun, as in "1 mark" and "2 marks".
pub(crate) fn count_of(count: usize, noun: &str) -> String {
    if count == 1 { format!("1 {noun}") } else { format!("{count} {noun}s") }
}

/// How long ago the participant joined the queue, or zero if the server's clock is ahead of ours.
pub(crate) fn time_since_joining(participant: &Participant) -> Duration {
    SystemTime::now().duration_since(participant.since).unwrap_or_default()
}

/// A duration in its two largest units.
pub(crate) fn roughly(duration: Duration) -> String {
    match duration.as_secs() {
        s @ ..60 => format!("{s}s"),
        s @ ..3_600 => format!("{}m{:02}s", s / 60, s % 60),
        s @ ..86_400 => format!("{}h{:02}m", s / 3_600, s % 3_600 / 60),
        s => format!("{}d{:02}h", s / 86_400, s % 86_400 / 3_600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_would_act_on_is_escaped() {
        let plain = "it's \"Zoe\u{308}\" \\ 東京";
        assert_eq!(printable(plain), plain);
        assert_eq!(
            printable("\x1b[2J\r\n\u{9b}\u{202e}\u{2066}\u{61c}\u{200f}\u{2028}"),
            r"\u{1b}[2J\r\n\u{9b}\u{202e}\u{2066}\u{61c}\u{200f}\u{2028}"
        );
    }

    #[test]
    fn ages_show_their_two_largest_units() {
        let shown = [59, 60, 3_599, 3_660, 90_000].map(|seconds| roughly(Duration::from_secs(seconds)));
        assert_eq!(shown, ["59s", "1m00s", "59m59s", "1h01m", "1d01h"]);
    }
}
