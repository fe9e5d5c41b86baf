//! Waiters that fall silent, come back, are granted their locks, and are then cut off with their server.
//!
//! The leader expires a session T after it last heard of it, and a follower or an observer reports its sessions only in
//! its ping replies, every half tick. So a waiter that comes back after most of T can complete a `sync` and a write while
//! the leader still counts from before the silence. If its server is cut off before the next ping reply, the session
//! expires soon afterwards. A lease that counts from that `sync` alone then outlasts the session.
//!
//! One round puts many waiter processes through this at once, each on a path of its own, between a first holder and a
//! rival. See [`round`].

mod round;
pub(crate) mod waiter;

use std::time::Duration;

use clap::{Args, ValueEnum};
use zklock_tests::{Ensemble, Server};

use self::round::{Cut, Grant};

/// The servers' `tickTime`, as shipped.
const TICK: Duration = Duration::from_secs(2);
/// The run fails after this many rounds in a row without a grant, since it has then tested nothing.
const MOST_EMPTY_ROUNDS: usize = 3;

#[derive(Args)]
pub(crate) struct Options {
    /// The waiters' session timeout, from 4s (two ticks) to 40s
    #[arg(long, default_value = "20s", value_parser = session_timeout)]
    session_timeout: Duration,
    /// Rounds are added until this many waiters have been granted and then cut off
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    grants: u16,
    /// The server that the waiters use
    #[arg(long, value_enum, default_value_t = Role::Follower)]
    server: Role,
    /// Why the waiters fall silent
    #[arg(long, value_enum, default_value_t = Silence::Pause)]
    silence: Silence,
    /// How many waiter processes a round has
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u8).range(1..=128))]
    processes: u8,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
enum Role {
    Follower,
    Observer,
    Leader,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
enum Silence {
    /// The process is stopped with SIGSTOP
    Pause,
    /// The process runs, and its link holds all bytes back
    StalledLink,
}

fn session_timeout(text: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let granted = 2 * TICK..=20 * TICK;
    if granted.contains(&timeout) { Ok(timeout) } else { Err(format!("the servers grant only {granted:?}")) }
}

/// Tells whether the grants were reached, and none of them overlapped with the next.
pub(crate) async fn run(options: &Options) -> bool {
    let Options { session_timeout, server, silence, processes, .. } = options;
    println!("session timeout {session_timeout:?}, tick {TICK:?}, server {server:?}, silence {silence:?}");
    let settings = Server::builder().tick(TICK);
    let ensemble = match server {
        Role::Observer => Ensemble::start_with_non_voter(settings).await,
        Role::Follower | Role::Leader => Ensemble::start_with(settings).await,
    };
    let (mut grants, mut empty_rounds) = (Vec::new(), 0);
    for cut in [Cut::AfterFirstGrant, Cut::AfterLastGrant].into_iter().cycle() {
        let new_grants = round::run(&ensemble, options, cut).await;
        let overlaps = new_grants.iter().filter(|grant| grant.overlap().is_some()).count();
        eprintln!("cut {cut:?}: {} of {processes} waiters granted, {overlaps} overlaps", new_grants.len());
        empty_rounds = if new_grants.is_empty() { empty_rounds + 1 } else { 0 };
        grants.extend(new_grants);
        if grants.len() >= options.grants.into() || empty_rounds == MOST_EMPTY_ROUNDS {
            break;
        }
    }
    print_summary(&grants);
    grants.len() >= options.grants.into() && grants.iter().all(|grant| grant.overlap().is_none())
}

fn print_summary(grants: &[Grant]) {
    println!("grants: {}", grants.len());
    println!("  on the connection from before the silence: {}", grants.iter().filter(|it| it.kept_connection).count());
    print_range("  after a silence of", grants.iter().map(|grant| grant.silence));
    print_range("  after a further wait of", grants.iter().map(|grant| grant.wait));
    print_range("  stopped before the next grant by", grants.iter().filter_map(Grant::gap));
    println!("overlaps: {}", grants.iter().filter_map(Grant::overlap).count());
    print_range("  two holders for", grants.iter().filter_map(Grant::overlap));
}

fn print_range(title: &str, spans: impl Iterator<Item = Duration> + Clone) {
    if let Some((least, most)) = spans.clone().min().zip(spans.max()) {
        println!("{title}: {:.2} to {:.2} s", least.as_secs_f64(), most.as_secs_f64());
    }
}
