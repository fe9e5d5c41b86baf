//! ZooKeeper's four-letter commands, and their answers.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The role of a server that is serving.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mode {
    /// The only server.
    Standalone,
    /// It leads an ensemble, or still believes so.
    Leader,
    /// It follows a leader, or still believes so.
    Follower,
    /// It follows a leader without a vote, or still believes so.
    Observer,
}

/// A server's counters.
#[derive(Clone, Debug)]
pub struct Stats {
    /// All nodes, the server's own included.
    pub nodes: u64,
    /// Ephemeral nodes.
    pub ephemerals: u64,
    /// Watches of all kinds.
    pub watches: u64,
    /// Packets from clients. Pings and four-letter commands count too.
    pub packets_received: u64,
    /// Every line of `mntr`, by name.
    pub all: BTreeMap<String, String>,
}

pub(crate) async fn ask(address: SocketAddr, word: &str, bound: Duration) -> io::Result<String> {
    let exchange = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(word.as_bytes()).await?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await?;
        Ok(answer)
    };
    tokio::time::timeout(bound, exchange).await?
}

pub(crate) fn mode(srvr: &str) -> Option<Mode> {
    match field(srvr, "Mode: ")? {
        "standalone" => Some(Mode::Standalone),
        "leader" => Some(Mode::Leader),
        "follower" => Some(Mode::Follower),
        "observer" => Some(Mode::Observer),
        _ => None,
    }
}

pub(crate) fn zxid(srvr: &str) -> Option<i64> {
    hexadecimal(field(srvr, "Zxid: ")?)
}

pub(crate) fn stats(mntr: &str) -> Option<Stats> {
    let pairs = mntr.lines().filter_map(|line| line.split_once('\t'));
    let all: BTreeMap<_, _> = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let count = |name| all.get(name)?.parse().ok();
    Some(Stats {
        nodes: count("zk_znode_count")?,
        ephemerals: count("zk_ephemerals_count")?,
        watches: count("zk_watch_count")?,
        packets_received: count("zk_packets_received")?,
        all,
    })
}

pub(crate) fn sessions(cons: &str) -> Vec<i64> {
    cons.split([',', ')']).filter_map(|item| hexadecimal(item.strip_prefix("sid=")?)).collect()
}

pub(crate) fn watchers(wchp: &str) -> BTreeMap<String, Vec<i64>> {
    let mut watchers = BTreeMap::<String, Vec<i64>>::new();
    let mut path = "";
    for line in wchp.lines() {
        match line.strip_prefix('\t') {
            Some(session) => watchers.entry(path.to_owned()).or_default().extend(hexadecimal(session)),
            None => path = line,
        }
    }
    watchers
}

fn field<'a>(answer: &'a str, label: &str) -> Option<&'a str> {
    answer.lines().find_map(|line| line.strip_prefix(label))
}

fn hexadecimal(text: &str) -> Option<i64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok().map(u64::cast_signed)
}
