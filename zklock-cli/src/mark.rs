//! `zklock mark`, and the marks in `zklock status`.

use std::fmt::Write;
use std::process::ExitCode;

use serde_json::{Value, json};
use zklock_runtime::{Client, ErrorKind, MarkStatus};

use crate::arguments::MarkOptions;
use crate::failure::Failure;
use crate::output::{print, printable, say};

pub(crate) async fn change(client: &Client, options: &MarkOptions) -> Result<ExitCode, Failure> {
    client.lock(&options.path).timeout(options.timeout).set_mark(options.set).await?;
    let path = printable(&options.path);
    print(&match options.set {
        Some(number) => format!("the mark of {path} is now {number}; any higher number will run\n"),
        None => format!("{path} now has no mark; any number will run\n"),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// The marks at and below `path`. Those that cannot be read are named on stderr, and do not hide the rest of a status.
pub(crate) async fn under(client: &Client, path: &str) -> Result<Vec<MarkStatus>, Failure> {
    let found = match client.marks_under(path).await {
        Err(error) if error.kind() == ErrorKind::Denied => vec![Err(error)],
        found => found?,
    };
    let mut marks = Vec::new();
    for mark in found {
        match mark {
            Ok(mark) => marks.push(mark),
            Err(error) => say(&format!("not all marks are shown: {error}")),
        }
    }
    Ok(marks)
}

/// One line for each mark.
pub(crate) fn lines(marks: &[MarkStatus]) -> String {
    let mut text = String::new();
    for MarkStatus { path, number, identity, at, .. } in marks {
        let (path, identity, at) = (printable(path), printable(identity), humantime::format_rfc3339_seconds(*at));
        let _ = writeln!(text, "mark: {path} is at {number}, set at {at} by {identity}");
    }
    text
}

/// Adds each mark to the entry of its lock, or to a new one. Both lists are sorted by path, and so is the result.
pub(crate) fn add_to_json(mut locks: Vec<Value>, marks: &[MarkStatus]) -> Vec<Value> {
    let held = locks.len();
    for MarkStatus { path, number, identity, at, .. } in marks {
        let at = humantime::format_rfc3339_millis(*at).to_string();
        let mark = json!({ "number": number, "identity": identity, "at": at });
        match locks[..held].binary_search_by(|lock| lock["path"].as_str().cmp(&Some(path))) {
            Ok(position) => locks[position]["mark"] = mark,
            Err(_) => locks.push(json!({ "path": path, "participants": [], "mark": mark })),
        }
    }
    locks.sort_by(|a, b| a["path"].as_str().cmp(&b["path"].as_str()));
    locks
}
