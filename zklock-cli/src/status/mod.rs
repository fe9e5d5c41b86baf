//! `zklock status`.

mod deadlocks;
mod groups;
mod json;
mod marks;
mod table;
mod watch;

use std::process::ExitCode;

use zklock_runtime::{Client, LockKind, LockStatus, Participant, Ring};

use self::marks::Marks;
pub(crate) use self::watch::follow;
use crate::failure::Failure;
use crate::output::{print, printable};

#[derive(Clone, Copy)]
enum Format {
    Table,
    Json,
    JsonLine,
}

pub(crate) async fn status(client: &Client, path: &str, as_json: bool) -> Result<ExitCode, Failure> {
    let locks = client.locks_under(path).await?;
    let cycles = client.rings(&locks).await?;
    let marks = Marks::under(client, path, as_json).await?;
    print(&report(path, &locks, &cycles, &marks, if as_json { Format::Json } else { Format::Table }))?;
    Ok(ExitCode::SUCCESS)
}

fn report(path: &str, locks: &[LockStatus], cycles: &[Ring], marks: &Marks, format: Format) -> String {
    match format {
        Format::Json => json::in_ascii(&format!("{:#}\n", json::value(locks, cycles, marks))),
        Format::JsonLine => json::in_ascii(&format!("{}\n", json::value(locks, cycles, marks))),
        Format::Table if locks.is_empty() => {
            format!("no lock is held at or below {}\n", printable(path)) + &marks.lines()
        }
        Format::Table => {
            let (rows, groups) = groups::summarize(path, locks);
            table::text(&rows) + &groups + &deadlocks::lines(cycles) + &marks.lines()
        }
    }
}

fn kind(participant: &Participant) -> &'static str {
    match participant.kind {
        LockKind::Mutex => "mutex",
        LockKind::Read => "read",
        LockKind::Write => "write",
        LockKind::Semaphore => "semaphore",
        LockKind::Latch => "latch",
        _ => "other",
    }
}

fn state(participant: &Participant) -> &'static str {
    if participant.is_holder { "holding" } else { "waiting" }
}
