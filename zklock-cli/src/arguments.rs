//! The command line.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::connection::Connection;

const EXIT_CODES: &str = "\
Exit status: the command's own, or 128 + the signal that ended it. Otherwise:
  64 bad arguments   69 ZooKeeper unreachable   70 system error   75 lock busy   76 lock lost
  77 denied   78 bad configuration   124 held too long   126 cannot start   127 command not found";

/// Runs commands under ZooKeeper locks, and shows who holds and who waits.
#[derive(Parser)]
#[command(name = "zklock", version)]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(crate) connection: Connection,
    #[command(subcommand)]
    pub(crate) action: Action,
}

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Run a command under a lock, like flock across machines
    #[command(after_help = EXIT_CODES)]
    Run(RunOptions),
    /// List the locks at and below a path, with their holders and waiters
    Status {
        /// Where to start
        #[arg(default_value = "/")]
        path: String,
        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
    },
    /// Ask the holders of a lock to let go
    Revoke {
        /// The lock's path
        path: String,
    },
    /// Validate the configuration, connect, and take a trial lock
    Check {
        /// Where to take the trial lock, if ACLs keep this client to a subtree
        #[arg(default_value = "/", value_name = "PATH")]
        under: String,
    },
    /// Started by `run`, to end the command if zklock is killed or frozen
    #[command(hide = true)]
    Watchdog {
        #[arg(value_parser = humantime::parse_duration)]
        patience: Duration,
    },
}

#[derive(Args)]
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
    /// Do not say whom it waits for
    #[arg(long, short)]
    pub(crate) quiet: bool,
    /// The program and its arguments, passed as they are, with no shell
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub(crate) command: Vec<OsString>,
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

fn timeout(text: &str) -> Result<Timeout, humantime::DurationError> {
    if text == "forever" { Ok(Timeout::Forever) } else { humantime::parse_duration(text).map(Timeout::After) }
}

fn hold_limit(text: &str) -> Result<Duration, String> {
    let limit = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if limit.is_zero() { Err("the command would have no time to run; give more than zero".into()) } else { Ok(limit) }
}
