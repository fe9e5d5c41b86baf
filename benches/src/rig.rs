//! The server and the link to it: counting what it receives, and leaving it empty between runs.

use std::collections::BTreeMap;

use anyhow::Result;
use zklock_tests::{Observer, Proxy, Server, eventually};

use crate::crew::Crew;
use crate::options::Options;
use crate::peers::Peers;
use crate::plan::{Contender, Link, directory};

pub(crate) struct Rig {
    pub(crate) crew: Crew,
    /// Only if a row needs them.
    pub(crate) peers: Option<Peers>,
    pub(crate) observer: Observer,
    proxy: Proxy,
    pub(crate) server: Server,
    directories: u32,
    /// The server's count when the present run began.
    nodes_at_start: u64,
}

/// The packets that the server has received, by session.
pub(crate) struct Received(BTreeMap<String, u64>);

impl Rig {
    pub(crate) async fn start(options: &Options) -> Result<Self> {
        // The container reaper would bill one contender for another's leftovers, and could restart a key's sequence
        // in mid-run. `clear` does its work between runs.
        let server = Server::builder().production().property("znode.container.checkIntervalMs", i32::MAX).start().await;
        let (observer, proxy) = (server.observer().await, server.proxy());
        let peers = if options.times_peers() { Some(Peers::start().await?) } else { None };
        Ok(Self { crew: Crew::new()?, peers, observer, proxy, server, directories: 0, nodes_at_start: 0 })
    }

    /// Sets the link up, and gives its address.
    pub(crate) fn open(&self, link: Link) -> String {
        link.open(&self.proxy, self.server.address())
    }

    /// Creates the parent of one run's keys, and gives its number, which is its name under `/bench`.
    ///
    /// That begins the run: it also resets the board, and notes what the server has to return to.
    pub(crate) async fn new_directory(&mut self) -> u32 {
        self.directories += 1;
        self.observer.create(&directory(self.directories), b"").await;
        self.crew.board.reset();
        self.nodes_at_start = self.server.stats().await.nodes;
        self.directories
    }

    pub(crate) async fn received(&self) -> Received {
        let connections = self.server.four_letter("cons").await;
        let sessions = connections.lines().filter_map(|line| {
            let field = |name| line.split([',', '(', ')']).find_map(|item| item.strip_prefix(name));
            Some((field("sid=")?.to_owned(), field("recved=")?.parse().ok()?))
        });
        Received(sessions.collect())
    }

    /// The requests of a run's `sessions`. They are the busiest: the others, kept for later runs, only stay alive.
    pub(crate) async fn requests_since(&self, before: &Received, sessions: usize) -> u64 {
        let now = self.received().await.0.into_iter();
        let mut counts: Vec<_> =
            now.map(|(id, count)| count.saturating_sub(*before.0.get(&id).unwrap_or(&0))).collect();
        counts.sort_unstable();
        counts.iter().rev().take(sessions).sum()
    }

    /// Waits for what a contender does after its calls have returned: releases and, for zklock, removing directories.
    ///
    /// It asks through no session, so it adds nothing to a count of requests.
    pub(crate) async fn wait_until_clean(&self, contender: Contender) {
        if let Some(peers) = &self.peers {
            peers.wait_until_idle().await;
        }
        eventually("the contender cleans up", || async {
            let stats = self.server.stats().await;
            stats.ephemerals == 0 && (contender.family() != Contender::Zklock || stats.nodes == self.nodes_at_start)
        })
        .await;
    }

    /// Deletes a run's directory, with the containers that are left in it.
    pub(crate) async fn clear(&self, run: u32) -> Result<()> {
        let (client, path) = (self.observer.client().await, directory(run));
        for keys in client.list_children(&path).await?.chunks(500) {
            let mut batch = client.new_multi_writer();
            keys.iter().try_for_each(|key| batch.add_delete(&format!("{path}/{key}"), None))?;
            batch.commit().await?;
        }
        Ok(client.delete(&path, None).await?)
    }
}
