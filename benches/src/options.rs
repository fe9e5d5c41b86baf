//! The command line.

use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};
use humantime::parse_duration;

use crate::plan::{Contender, Link, Workload};

/// The sections run in this order. `Features` is last, because a row of it that fails leaves nodes behind.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
pub(crate) enum Section {
    Throughput,
    RoundTrips,
    Ordinary,
    LockDelay,
    Features,
}

/// Times zklock, and the locks of Apache Curator, PostgreSQL and Redis, on real servers that it starts on loopback.
///
/// Tables go to stdout and progress to stderr. A violation of exclusion fails the command.
#[derive(Debug, Parser)]
#[command(after_help = "One row: zklock-bench --workloads 1x64 --contenders zklock")]
pub(crate) struct Options {
    /// [default: all, or throughput alone if workloads or contenders are chosen]
    #[arg(long, value_delimiter = ',')]
    pub(crate) sections: Vec<Section>,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    pub(crate) workloads: Vec<Workload>,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    pub(crate) contenders: Vec<Contender>,
    /// The round trip that a proxy adds, for the throughput
    #[arg(long, default_value = "2ms")]
    pub(crate) link: Link,
    /// Runs of each row
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub(crate) repeats: u32,
    /// The measured part of each run
    #[arg(long, default_value = "750ms", value_parser = parse_duration)]
    pub(crate) duration: Duration,
    /// Load on the server before anything is measured
    #[arg(long, default_value = "6s", value_parser = parse_duration)]
    pub(crate) warm_server: Duration,
    /// Load on Curator's JVMs before they are measured
    #[arg(long, default_value = "20s", value_parser = parse_duration)]
    pub(crate) warm_curator: Duration,
    /// The calls of each process in a run of the ordinary load, and of all together in one of the lock delay. That
    /// section makes one run with callers who give up for each 40 of them, and at most 10
    #[arg(long, default_value_t = 400, value_parser = value_parser!(u32).range(1..=1_500))]
    pub(crate) calls: u32,
    /// The lock delay that is compared with none. zklock's default is 2 s
    #[arg(long, default_value = "2s", value_parser = parse_duration)]
    pub(crate) lock_delay: Duration,
    /// Times only the features whose title contains this text
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub(crate) feature: String,
    /// Leaves out each feature's large input
    #[arg(long)]
    pub(crate) small_only: bool,
    /// Runs the bare loop, which excludes nobody, on one key too, to see the exclusion check fail
    #[arg(long)]
    pub(crate) check_bare: bool,
}

impl Options {
    /// Parses the arguments and fills in the lists that were left out.
    pub(crate) fn read() -> Self {
        let mut options = Self::parse();
        let whole = options.workloads.is_empty() && options.contenders.is_empty();
        or_default(&mut options.sections, if whole { Section::value_variants() } else { &[Section::Throughput] });
        or_default(&mut options.workloads, Workload::value_variants());
        or_default(&mut options.contenders, Contender::value_variants());
        options.sections.sort();
        options
    }

    pub(crate) fn times_curator(&self) -> bool {
        let sections = [Section::Throughput, Section::Ordinary, Section::RoundTrips];
        self.contenders.contains(&Contender::Curator) && sections.iter().any(|section| self.sections.contains(section))
    }

    pub(crate) fn times_peers(&self) -> bool {
        self.sections.contains(&Section::Throughput) && self.contenders.iter().any(|contender| contender.is_peer())
    }

    /// Those of the two that have been chosen.
    pub(crate) fn zklock_and_curator(&self) -> impl Iterator<Item = Contender> {
        [Contender::Zklock, Contender::Curator].into_iter().filter(|one| self.contenders.contains(one))
    }
}

fn or_default<T: Copy>(list: &mut Vec<T>, default: &[T]) {
    if list.is_empty() {
        list.extend(default);
    }
}
