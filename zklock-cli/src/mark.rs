//! `zklock mark`, which sets or removes marks.

use std::cell::RefCell;
use std::future::ready;
use std::process::ExitCode;

use futures_util::{StreamExt, stream};
use zklock_runtime::{Client, ErrorKind, LockError};

use crate::arguments::MarkOptions;
use crate::failure::{Code, Failure};
use crate::output::{count_of, print, printable};

/// How many marks `--below` removes at once.
const CONCURRENT_REMOVALS: usize = 512;

pub(crate) async fn change(client: &Client, options: &MarkOptions) -> Result<ExitCode, Failure> {
    match options.set {
        Some(number) => set(client, options, number).await,
        None if options.below => remove_below(client, options).await,
        None => remove(client, options).await,
    }?;
    Ok(ExitCode::SUCCESS)
}

async fn set(client: &Client, options: &MarkOptions, number: i64) -> Result<(), Failure> {
    client.lock(&options.path).timeout(options.timeout).set_mark(Some(number)).await?;
    print(&format!("the mark of {} is now {number}; any higher number will run\n", printable(&options.path)))
}

async fn remove(client: &Client, options: &MarkOptions) -> Result<(), Failure> {
    let path = printable(&options.path);
    // The root is no lock, so it has no mark of its own.
    if path != "/" && client.lock(&options.path).timeout(options.timeout).remove_mark(None).await? {
        return print(&format!("{path} now has no mark; any number will run\n"));
    }
    match client.list_marks(&options.path).await?.paths().len() {
        0 => print(&format!("{path} has no mark, so nothing was removed\n")),
        below => {
            let message = format!(
                "{path} has no mark, so nothing was removed; add --below to remove the {} below it",
                count_of(below, "mark")
            );
            Err(Failure::new(Code::NobodyHolds, message))
        }
    }
}

/// What has become of the marks below a path.
#[derive(Default)]
struct Removals {
    removed: usize,
    /// These marks are too recent or unreadable, or somebody else has removed them first.
    passed_over: usize,
    busy: usize,
    first_error: Option<LockError>,
}

async fn remove_below(client: &Client, options: &MarkOptions) -> Result<(), Failure> {
    let list = client.list_marks(&options.path).await?;
    let depth = |path: &str| path.trim_end_matches('/').matches('/').count();
    let (below, own): (Vec<_>, Vec<_>) = list.paths().iter().partition(|path| depth(path) > depth(&options.path));

    // After an error no further removal starts, but those under way are awaited, so that the count is right.
    let removals = RefCell::new(Removals::default());
    let paths = stream::iter(below).take_while(|_| ready(removals.borrow().first_error.is_none()));
    let remove_one = async |path| {
        let outcome = client.lock(path).timeout(options.timeout).remove_mark(options.older_than).await;
        let mut removals = removals.borrow_mut();
        match outcome {
            Ok(true) => removals.removed += 1,
            Ok(false) => removals.passed_over += 1,
            Err(error) if error.kind() == ErrorKind::Timeout => removals.busy += 1,
            Err(error) => _ = removals.first_error.get_or_insert(error),
        }
    };
    paths.for_each_concurrent(CONCURRENT_REMOVALS, remove_one).await;

    let Removals { removed, passed_over, busy, first_error } = removals.into_inner();
    let path = printable(&options.path);
    let mut report = format!("removed {} below {path}", count_of(removed, "mark"));
    if let Some(age) = options.older_than.filter(|_| passed_over > 0) {
        report += &format!("; kept {passed_over} not known to be older than {}", humantime::format_duration(age));
    }
    if !own.is_empty() {
        report += &format!("; the mark of {path} itself stays");
    }
    print(&(report + "\n"))?;
    match first_error {
        Some(error) => Err(error.into()),
        None if busy > 0 => {
            let message =
                format!("kept {} because of runs that are under way; try again later", count_of(busy, "mark"));
            Err(Failure::new(Code::Busy, message))
        }
        None => Ok(()),
    }
}
