//! The command line.

use std::ffi::OsString;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

use crate::connection::Connection;
use crate::help;

/// Runs commands under ZooKeeper locks, and shows who holds and who waits.
#[derive(Parser)]
#[command(name = "zklock", version, after_long_help = help::ZKLOCK)]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(crate) connection: Connection,
    #[command(subcommand)]
    pub(crate) action: Action,
}

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Run a command under a lock, like flock across machines
    #[command(after_long_help = help::RUN)]
    Run(RunOptions),
    /// List the locks at and below a path, with their holders and waiters
    #[command(after_long_help = help::STATUS)]
    Status {
        /// Where to start
        #[arg(default_value = "/")]
        path: String,
        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
        /// Keep running, and print the locks again after each change. With --json, one line each time
        #[arg(long)]
        watch: bool,
    },
    /// Ask the holders of a lock to let go
    #[command(after_long_help = help::REVOKE)]
    Revoke {
        /// The lock's path
        path: String,
    },
    /// Lower, raise or remove a job's mark, to change which runs are due
    #[command(after_long_help = help::MARK)]
    Mark(MarkOptions),
    /// Delete the node of a stuck holder, at the risk of two holders at once
    #[command(after_help = help::BREAK)]
    Break {
        /// The lock's path
        path: String,
        /// The node's token, as `status` shows it. No other node is touched
        #[arg(long, value_name = "N")]
        token: i64,
    },
    /// Validate the configuration, connect, and take a trial lock
    #[command(after_long_help = help::CHECK)]
    Check {
        /// Where to take the trial lock, if ACLs keep this client to a subtree
        #[arg(default_value = "/", value_name = "PATH")]
        under: String,
    },
    /// Print a script that completes zklock's arguments in a shell
    #[command(after_long_help = help::COMPLETIONS)]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Started by `run`, to start the command and to kill it if zklock is killed or frozen
    #[command(hide = true)]
    Watchdog { socket: std::os::fd::RawFd },
    /// Started by `run`, to hear the signals that the terminal sends to the command
    #[command(hide = true)]
    Witness,
}

#[derive(Args)]
#[command(group = ArgGroup::new("run-number").conflicts_with("kind"))]
pub(crate) struct RunOptions {
    /// The lock's path. Several are taken all or none
    #[arg(required = true, value_name = "PATH")]
    pub(crate) paths: Vec<String>,
    /// How long to wait: "30s", "0s" to try once, or "forever" [default: the client's default_timeout, else forever]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    pub(crate) timeout: Option<Timeout>,
    /// Take the shared side of a read-write lock
    #[arg(long, group = "kind")]
    pub(crate) read: bool,
    /// Take the exclusive side of a read-write lock
    #[arg(long, group = "kind")]
    pub(crate) write: bool,
    /// Take one of N permits of a semaphore
    #[arg(long, group = "kind", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) permits: Option<u32>,
    /// Stop the command this long after it started
    #[arg(long, value_name = "DURATION", value_parser = hold_limit)]
    pub(crate) hold_at_most: Option<Duration>,
    /// What to do when somebody asks for the lock back
    #[arg(long, value_name = "ACTION", default_value = "term")]
    pub(crate) on_revoke: OnRevoke,
    /// Run once in the whole fleet in each period, such as "1h", "1d" or "1month". Only exit status 0 counts as done
    #[arg(long, group = "run-number", value_name = "DURATION", value_parser = period)]
    pub(crate) once_per: Option<Duration>,
    /// Run once in the whole fleet each time that this cron expression fires in --zone, such as "0 3 * * MON" or "@daily".
    /// zklock does not wait for that time: it makes the latest run, unless that is done
    #[arg(long, group = "run-number", value_name = "CRON", requires = "zone")]
    pub(crate) schedule: Option<String>,
    /// The time zone of --schedule, or of a period of days, weeks, months or years, such as Europe/Berlin
    /// [default for a period: this machine's]
    #[arg(long, value_name = "NAME", requires = "run-number", conflicts_with = "once")]
    pub(crate) zone: Option<String>,
    /// Run only if N is higher than the last number that is done
    #[arg(long, group = "run-number", value_name = "N", allow_negative_numbers = true)]
    pub(crate) once: Option<i64>,
    /// When the run is recorded as done
    #[arg(long, value_name = "WHEN", default_value = "after", requires = "run-number")]
    pub(crate) mark: MarkAt,
    /// For cron: if the lock is busy or the run is already done, exit with 0 and say nothing. It implies --quiet
    #[arg(long)]
    pub(crate) skip_ok: bool,
    /// Do not say whom it waits for
    #[arg(long, short)]
    quiet: bool,
    /// The program and its arguments, passed as they are, with no shell
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub(crate) command: Vec<OsString>,
}

impl RunOptions {
    pub(crate) fn is_quiet(&self) -> bool {
        self.quiet || self.skip_ok
    }

    pub(crate) fn runs_once(&self) -> bool {
        self.once.is_some() || self.once_per.is_some() || self.schedule.is_some()
    }

    /// Whether the run's success raises a mark.
    pub(crate) fn marks_afterwards(&self) -> bool {
        self.runs_once() && self.mark == MarkAt::After
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true))]
pub(crate) struct MarkOptions {
    /// The lock's path
    pub(crate) path: String,
    /// Set the mark to N, so that only higher numbers run
    #[arg(long, group = "change", value_name = "N", allow_negative_numbers = true)]
    pub(crate) set: Option<i64>,
    /// Remove the mark, so that any number runs
    #[arg(long, group = "change")]
    remove: bool,
    /// Remove the marks of all paths below PATH instead, and say how many
    #[arg(long, requires = "remove", conflicts_with = "set")]
    pub(crate) below: bool,
    /// With --below, remove only the marks that were set longer ago than this, such as "30d"
    #[arg(long, requires = "below", conflicts_with = "set", value_name = "DURATION", value_parser = duration)]
    pub(crate) older_than: Option<Duration>,
    /// How long to wait for a run that is under way
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub(crate) timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum MarkAt {
    /// When the command has exited with 0 and was not stopped. Otherwise the next caller runs it again
    After,
    /// Before the command starts, so that it never runs twice
    Before,
}

#[derive(Clone, Copy)]
pub(crate) enum Timeout {
    After(Duration),
    Forever,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum OnRevoke {
    /// Send the command SIGTERM, and keep the lock until it has ended
    Term,
    /// Only report the request
    Ignore,
}

fn timeout(text: &str) -> Result<Timeout, String> {
    if text == "forever" { Ok(Timeout::Forever) } else { duration(text).map(Timeout::After) }
}

fn hold_limit(text: &str) -> Result<Duration, String> {
    let limit = duration(text)?;
    if limit.is_zero() { Err("the command would have no time to run; give more than zero".into()) } else { Ok(limit) }
}

fn period(text: &str) -> Result<Duration, String> {
    let period = duration(text).map_err(|problem| {
        format!("{problem}. A period is a length such as 1h, 1d, 1w or 1month; for a cron expression use --schedule")
    })?;
    let is_whole = !period.is_zero() && period.subsec_nanos() % 1_000_000 == 0;
    if is_whole { Ok(period) } else { Err("give a whole number of milliseconds, and at least one".into()) }
}

fn duration(text: &str) -> Result<Duration, String> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        let [minutes, months] = ["m", "month"].map(|unit| text.replace('M', unit));
        return Err(format!("`M` would mean months; for minutes write {minutes}, and for months {months}"));
    }
    humantime::parse_duration(text).map_err(|error| error.to_string())
}
