//! The status as text: a table of participants, and notes below it.

use std::cmp::Reverse;
use std::fmt::Write;

use zklock_runtime::LockStatus;

use super::{kind, state};
use crate::output::{identity, printable, roughly, time_since_joining};

/// One long path should not push every other row off the screen.
const WIDEST_COLUMN: usize = 60;
const BUSIEST_SHOWN: usize = 5;

pub(super) fn text(locks: &[&LockStatus]) -> String {
    table(locks) + &notes_on_busiest(locks) + &notes_on_unseen_waiters(locks)
}

fn table(locks: &[&LockStatus]) -> String {
    let mut rows = vec![["PATH", "KIND", "STATE", "WAITED+HELD", "TOKEN", "IDENTITY"].map(String::from)];
    for lock in locks {
        rows.extend(lock.participants.iter().map(|one| {
            let (path, token) = (printable(&lock.path), one.token.to_string());
            [path, kind(one).into(), state(one).into(), roughly(time_since_joining(one)), token, identity(one)]
        }));
    }
    let widths: [usize; 5] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST_COLUMN)
    });
    let mut text = String::new();
    for [cells @ .., last] in &rows {
        text.extend(cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")));
        let _ = writeln!(text, "{last}");
    }
    text
}

/// Names the locks with the most waiters, and among equals those with the longest wait.
fn notes_on_busiest(locks: &[&LockStatus]) -> String {
    let mut contended = Vec::new();
    for lock in locks {
        let waiters: Vec<_> = lock.participants.iter().filter(|one| !one.is_holder).collect();
        if let Some(first) = waiters.iter().min_by_key(|one| one.since).copied() {
            contended.push((&lock.path, first, waiters));
        }
    }
    contended.sort_by_key(|(_, first, waiters)| (Reverse(waiters.len()), first.since));
    let mut text = String::new();
    for (path, first, waiters) in contended.iter().take(BUSIEST_SHOWN) {
        let or_more = if waiters.iter().any(|one| one.more_may_wait) { " or more" } else { "" };
        let (path, count, wait) = (printable(path), waiters.len(), roughly(time_since_joining(first)));
        let _ = writeln!(text, "busiest: {path} has {count}{or_more} waiting, the first for {wait}");
    }
    text
}

fn notes_on_unseen_waiters(locks: &[&LockStatus]) -> String {
    let mut text = String::new();
    for lock in locks {
        for last in lock.participants.iter().filter(|one| one.more_may_wait) {
            let (path, process) = (printable(&lock.path), identity(last));
            let _ = writeln!(text, "{path}: more callers may be waiting inside {process}, which queues 16 at a time");
        }
    }
    text
}
