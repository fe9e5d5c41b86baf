//! `--once`, `--once-per` and `--schedule`: a lock that is granted only if the run is due.

use zklock_runtime::{Lock, Mark, Once};

use crate::arguments::{MarkAt, RunOptions};

/// `None` if the command is to run every time.
pub(super) fn requested(lock: &Lock, options: &RunOptions) -> Option<Once> {
    let lock = lock.clone();
    let mut once = match (&options.schedule, options.once_per) {
        (Some(expression), _) => lock.schedule(expression),
        (None, Some(period)) => lock.once_per(period),
        (None, None) => lock.once(options.once?),
    };
    if let Some(zone) = &options.zone {
        once = once.zone(zone);
    }
    Some(once.mark(if options.mark == MarkAt::Before { Mark::Before } else { Mark::After }))
}
