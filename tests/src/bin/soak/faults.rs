//! The random faults. The servers, the nodes and each worker have a sequence of their own, and these run at once.

use std::cell::RefCell;
use std::process::Command;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;
use zklock_tests::{ClientLinks, Ensemble, Proxy, Worker};

use crate::clock::{Time, now};
use crate::history::{Excuse, History, Victim};
use crate::record::Record;
use crate::worker::{HOT_PATHS, LONG_PATHS, ROOT, SESSION_TIMEOUT};

/// How long a loaded machine may take to run a body that is to be dropped.
const GRACE: Duration = Duration::from_secs(1);
/// News of a deletion or a closed session may be held up on a bad link, but then the lease runs out.
const NOTICE: Duration = Duration::from_millis(SESSION_TIMEOUT.as_millis() as u64 / 2).saturating_add(GRACE);

/// What the sequences of faults share.
pub(crate) struct Stage {
    pub(crate) ensemble: Ensemble,
    pub(crate) history: RefCell<History>,
    /// No fault begins after this.
    pub(crate) end: Time,
}

impl Stage {
    fn note(&self, fault: &'static str, target: impl ToString) {
        self.history.borrow_mut().faults.push((now(), fault, target.to_string()));
    }

    fn excuse(&self, victim: Victim, from: Time, afterwards: Duration) {
        self.history.borrow_mut().excuses.push(Excuse { victim, from, until: now() + afterwards });
    }

    /// Rests for up to `longest`, and tells whether there is time for another fault.
    async fn rest(&self, rng: &mut Rng, longest: Duration) -> bool {
        sleep(longest.mul_f64(0.25 + 0.75 * rng.f64()).min(self.end.saturating_sub(now()))).await;
        now() < self.end
    }
}

/// From a blip to well beyond an expiry.
fn outage(rng: &mut Rng) -> Duration {
    SESSION_TIMEOUT.mul_f64(if rng.bool() { 0.05 + 0.45 * rng.f64() } else { 0.5 + 1.5 * rng.f64() })
}

/// Deals `0..count` in random order, again and again, so that a short run sees many kinds of fault.
fn deck(count: u8, mut rng: Rng) -> impl Iterator<Item = u8> {
    std::iter::repeat_with(move || {
        let mut cards: Vec<_> = (0..count).collect();
        rng.shuffle(&mut cards);
        cards
    })
    .flatten()
}

pub(crate) async fn trouble_servers(stage: &Stage, mut rng: Rng) {
    let ensemble = &stage.ensemble;
    for card in deck(8, rng.fork()) {
        if !stage.rest(&mut rng, Duration::from_secs(9)).await {
            return;
        }
        let leader = ensemble.wait_until_all_serve().await;
        let (step, span) = (if rng.bool() { 0 } else { rng.usize(1..3) }, outage(&mut rng));
        let victim = (leader + step) % 3;
        let note =
            |fault| stage.note(fault, format!("{} for {span:.1?}", if step == 0 { "leader" } else { "follower" }));
        match card {
            0 => {
                note("server killed");
                ensemble.server(victim).kill();
                sleep(span).await;
                ensemble.relaunch([victim]);
            }
            1 => {
                note("server frozen");
                ensemble.server(victim).freeze();
                sleep(span).await;
                ensemble.server(victim).thaw();
            }
            2 => {
                note("peer links delayed");
                ensemble.delay_peer_links(Duration::from_millis(rng.u64(5..100)));
                sleep(span).await;
                ensemble.delay_peer_links(Duration::ZERO);
            }
            3 => {
                note("peer links reset once");
                ensemble.peer_links(victim).for_each(Proxy::reset);
            }
            _ => {
                let (fault, isolate): (_, fn(&Ensemble, usize)) = match card {
                    4 => ("peer links refused", Ensemble::isolate_by_reset),
                    5 => ("peer links cut unnoticed", Ensemble::isolate_unnoticed),
                    _ => ("peer links silenced", Ensemble::isolate_by_silence),
                };
                note(fault);
                isolate(ensemble, victim);
                sleep(span).await;
                ensemble.heal();
            }
        }
    }
}

pub(crate) async fn delete_nodes(stage: &Stage, mut rng: Rng) {
    let mut dirs = ["catalogue", "pool/locks", "pool/leases"].map(String::from).to_vec();
    dirs.extend((0..HOT_PATHS).map(|index| format!("accounts/{index}")));
    dirs.extend((0..LONG_PATHS).map(|index| format!("long/{index}")));
    let observer = stage.ensemble.observer().await;
    while stage.rest(&mut rng, Duration::from_secs(3)).await {
        let (dir, place) = (format!("{ROOT}/{}", dirs[rng.usize(..dirs.len())]), rng.usize(..6).saturating_sub(2));
        let names = observer.children(&dir).await;
        let Some(name) = names.get(place).or(names.last()) else { continue };
        let node = format!("{dir}/{name}");
        if let Some(stat) = observer.stat(&node).await {
            let from = now();
            if observer.delete(&node).await {
                stage.note("node deleted", &node);
            }
            // A delete that was retried may have worked although it found nothing.
            stage.excuse(Victim::Node(stat.czxid), from, NOTICE);
        }
    }
}

/// A worker process and its links to the servers.
pub(crate) struct Member {
    process: Worker,
    links: ClientLinks,
    pub(crate) is_idle: bool,
}

impl Member {
    pub(crate) fn start(ensemble: &Ensemble, seed: u64) -> Self {
        let links = ensemble.client_links();
        let mut command = Command::new(std::env::current_exe().expect("the path of this program"));
        let process = Worker::spawn(command.args(["worker", &links.address(), &seed.to_string()]));
        Self { process, links, is_idle: false }
    }

    /// Moves what the worker has reported into the history.
    pub(crate) fn collect(&mut self, stage: &Stage) {
        while let Some(line) = self.process.try_line() {
            self.record(stage, &line);
        }
    }

    pub(crate) fn stop_calling(&mut self) {
        if self.process.is_running() {
            self.process.send("stop");
        }
    }

    pub(crate) async fn kill(&mut self, stage: &Stage) {
        let (id, at) = (self.process.id(), now());
        if !self.process.is_running() {
            let status = self.process.wait().await;
            stage.history.borrow_mut().add(id, Record::Broke(format!("it ended by itself with {status}")));
        }
        self.process.kill();
        for line in self.process.remaining_lines().await {
            self.record(stage, &line);
        }
        stage.history.borrow_mut().end_process(id, at);
    }

    fn record(&mut self, stage: &Stage, line: &str) {
        let record = Record::parse(line).unwrap_or_else(|| Record::Broke(format!("it printed {line:?}")));
        self.is_idle |= record == Record::Idle;
        stage.history.borrow_mut().add(self.process.id(), record);
    }

    pub(crate) async fn trouble(&mut self, stage: &Stage, mut rng: Rng) {
        for card in deck(10, rng.fork()) {
            let goes_on = stage.rest(&mut rng, Duration::from_secs(9)).await;
            self.collect(stage);
            if !goes_on || !self.process.is_running() {
                return;
            }
            // One silence in each round outlasts the session for sure: it is what shows a missing lease.
            let span = if card == 9 { 2 * SESSION_TIMEOUT } else { outage(&mut rng) };
            let (id, from) = (self.process.id(), now());
            let note = |fault| stage.note(fault, format!("process {id} for {span:.1?}"));
            match card {
                0 => {
                    note("worker killed");
                    self.kill(stage).await;
                    sleep(span / 4).await;
                    *self = Self::start(&stage.ensemble, rng.u64(..));
                }
                1 => {
                    note("worker frozen");
                    self.process.freeze();
                    sleep(span).await;
                    self.process.thaw();
                    stage.excuse(Victim::Process { id, until: now() }, from, GRACE);
                }
                2 => {
                    note("session expired");
                    stage.ensemble.expire_sessions(&self.links).await;
                    stage.excuse(Victim::Process { id, until: now() + NOTICE }, from, NOTICE);
                }
                3 => {
                    note("create reply lost");
                    (0..3).for_each(|server| self.links.to(server).lose_next_create_reply());
                }
                4 => {
                    note("client links reset once");
                    self.links.reset();
                }
                5 => {
                    note("client links delayed");
                    self.links.delay(Duration::from_millis(rng.u64(5..200)));
                    sleep(span).await;
                    self.links.delay(Duration::ZERO);
                }
                _ => {
                    let (fault, cut): (_, fn(&Proxy)) = match card {
                        6 => ("client links refused", Proxy::refuse),
                        7 => ("client replies silenced", Proxy::silence_replies),
                        _ => ("client links silenced", Proxy::silence),
                    };
                    note(fault);
                    (0..3).for_each(|server| cut(self.links.to(server)));
                    sleep(span).await;
                    self.links.heal();
                }
            }
        }
    }
}
