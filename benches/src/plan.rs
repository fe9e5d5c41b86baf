//! Who is measured, on what, and over which link.

use std::time::Duration;

use clap::ValueEnum;
use zklock_tests::Proxy;

/// How long a body takes in the ordinary load and beside the lock delay. The bodies of the throughput rows are empty.
pub(crate) const BODY_TIME: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
pub(crate) enum Contender {
    /// The attribute, with its defaults
    Zklock,
    /// The attribute with `confirm_release = true`
    Confirm,
    /// Curator's `InterProcessMutex`
    Curator,
    /// PostgreSQL's advisory locks, through tokio-postgres
    Postgres,
    /// A lock in Redis, through rslock
    Redis,
    /// zklock's requests with no lock behind them, which shows what the server allows
    Bare,
}

impl Contender {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Zklock => "zklock",
            Self::Confirm => "zklock, confirm_release",
            Self::Curator => "Curator",
            Self::Postgres => "PostgreSQL",
            Self::Redis => "Redis",
            Self::Bare => "bare loop",
        }
    }

    /// Contenders of different families never share a process: zklock changes the options of its process's sockets.
    pub(crate) fn family(self) -> Self {
        if self == Self::Confirm { Self::Zklock } else { self }
    }

    /// Whether it has a server of its own, in place of ZooKeeper.
    pub(crate) fn is_peer(self) -> bool {
        matches!(self, Self::Postgres | Self::Redis)
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
pub(crate) enum Keys {
    /// All callers share one.
    One,
    /// Each call has a new one.
    New,
    /// Each caller has one of its own.
    Own,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) processes: usize,
    /// In each process.
    pub(crate) callers: usize,
    pub(crate) keys: Keys,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
pub(crate) enum Workload {
    OneKey,
    #[value(name = "64-new-keys")]
    ManyNewKeys,
    #[value(name = "64-own-keys")]
    ManyOwnKeys,
    #[value(name = "256-new-keys")]
    CrowdNewKeys,
    #[value(name = "256-own-keys")]
    CrowdOwnKeys,
    #[value(name = "4x1")]
    FourProcesses,
    #[value(name = "1x64")]
    HotProcess,
}

impl Workload {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::OneKey => "1 caller, one key",
            Self::ManyNewKeys => "64 callers, new keys",
            Self::ManyOwnKeys => "64 callers, recurring keys",
            Self::CrowdNewKeys => "256 callers, new keys",
            Self::CrowdOwnKeys => "256 callers, recurring keys",
            Self::FourProcesses => "4 processes, one key",
            Self::HotProcess => "64 callers of one process, one key",
        }
    }

    pub(crate) fn shape(self) -> Shape {
        let (processes, callers, keys) = match self {
            Self::OneKey => (1, 1, Keys::Own),
            Self::ManyNewKeys => (1, 64, Keys::New),
            Self::ManyOwnKeys => (1, 64, Keys::Own),
            Self::CrowdNewKeys => (1, 256, Keys::New),
            Self::CrowdOwnKeys => (1, 256, Keys::Own),
            Self::FourProcesses => (4, 1, Keys::One),
            Self::HotProcess => (1, 64, Keys::One),
        };
        Shape { processes, callers, keys }
    }
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
pub(crate) enum Link {
    Direct,
    #[value(name = "2ms")]
    Near,
    #[value(name = "20ms")]
    Far,
}

impl Link {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::Direct => "direct link",
            Self::Near => "2 ms link",
            Self::Far => "20 ms link",
        }
    }

    /// Gives the address at which this link reaches a `server`, and sets the delay of that server's `proxy`.
    pub(crate) fn open(self, proxy: &Proxy, server: String) -> String {
        proxy.delay(self.added_round_trip() / 2);
        if self == Self::Direct { server } else { proxy.address() }
    }

    pub(crate) fn added_round_trip(self) -> Duration {
        Duration::from_millis(match self {
            Self::Direct => 0,
            Self::Near => 2,
            Self::Far => 20,
        })
    }
}

/// The parent of one run's keys.
pub(crate) fn directory(run: u32) -> String {
    format!("/bench/{run}")
}

/// A value's name on the command line and in commands to workers.
pub(crate) fn word(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().to_owned()
}
