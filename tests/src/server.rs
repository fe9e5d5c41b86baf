//! One real ZooKeeper server.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::OnceCell;

use crate::four_letter::{self, Mode, Stats};
use crate::java::{self, Jvm, Program};
use crate::process::{Process, Scratch, log_tail};
use crate::wait::{PATIENCE, retry};
use crate::{Observer, Port, Proxy, Worker};

/// A frozen server never answers, and one that is starting may accept a connection and then ignore it.
const PROBE_BOUND: Duration = Duration::from_secs(1);

/// The settings of a [`Server`], or of each server in an ensemble.
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerBuilder {
    tick: Duration,
    jvm: Jvm,
    secure_port: bool,
    config: Vec<String>,
    properties: Vec<String>,
}

impl ServerBuilder {
    /// Sets `tickTime`, 2 s by default. The server clamps session timeouts to between 2 and 20 ticks.
    pub fn tick(mut self, tick: Duration) -> Self {
        self.tick = tick;
        self
    }

    /// Adds a line such as `maxClientCnxns=2` to `zoo.cfg`. It overrides the harness's own.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.config.push(line.into());
        self
    }

    /// Sets a system property of the JVM.
    pub fn property(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.properties.push(format!("-D{name}={value}"));
        self
    }

    /// Also serves TLS, at [`Server::secure_address`]. Give the key stores with [`config`](Self::config).
    pub fn secure_port(mut self) -> Self {
        self.secure_port = true;
        self.config("serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory")
    }

    /// Uses the JVM's default tuning and syncs each write to disk, for measurements.
    pub fn production(mut self) -> Self {
        self.jvm = Jvm::Production;
        self
    }

    /// Starts a standalone server and waits until it serves. That needs no session, and so no credentials.
    pub async fn start(self) -> Server {
        let server = self.prepare(None);
        server.restart().await;
        server
    }

    /// A server that is not running yet. `id` is its number in an ensemble.
    pub(crate) fn prepare(self, id: Option<usize>) -> Server {
        let secure_port = self.secure_port.then(Port::reserve);
        let process = Mutex::new(None);
        let server = Server { process, port: Port::reserve(), secure_port, scratch: Scratch::new(), settings: self };
        fs::write(server.file("zoo.cfg"), server.zoo_cfg()).expect("cannot write zoo.cfg");
        if let Some(id) = id {
            fs::write(server.file("myid"), id.to_string()).expect("cannot write myid");
        }
        server
    }
}

/// A real ZooKeeper server on 127.0.0.1, with temporary data. It stops on drop, or with the test process.
#[derive(Debug)]
pub struct Server {
    pub(crate) process: Mutex<Option<Process>>,
    port: Port,
    secure_port: Option<Port>,
    scratch: Scratch,
    settings: ServerBuilder,
}

impl Server {
    /// The default settings, to be changed.
    pub fn builder() -> ServerBuilder {
        let tick = Duration::from_secs(2);
        ServerBuilder { tick, jvm: Jvm::Quick, secure_port: false, config: Vec::new(), properties: Vec::new() }
    }

    /// Starts a server with the default settings.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// The one server that this process's tests share, from any runtime. It grants session timeouts of 1 to 40 s.
    ///
    /// Keep to a [`unique_path`](crate::unique_path) on it, and inject faults only through a [`proxy`](Self::proxy).
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Server> = OnceCell::const_new();
        let start = || Self::builder().tick(Duration::from_millis(500)).config("maxSessionTimeout=40000").start();
        SHARED.get_or_init(start).await
    }

    /// `127.0.0.1:<port>`: a connect string.
    pub fn address(&self) -> String {
        self.socket_address().to_string()
    }

    /// The address that serves TLS, after [`ServerBuilder::secure_port`].
    pub fn secure_address(&self) -> String {
        self.secure_port.as_ref().expect("the server was built without `secure_port`").address().to_string()
    }

    /// A new proxy in front of this server.
    pub fn proxy(&self) -> Proxy {
        Proxy::start(&self.address())
    }

    /// A new session for assertions.
    pub async fn observer(&self) -> Observer {
        Observer::connect(&self.address()).await
    }

    /// Kills the server, as a crash would, if it is running.
    pub fn kill(&self) {
        *self.process.lock().unwrap() = None;
    }

    /// Kills the server if it is running, starts it on the same port and data, and waits until it serves.
    pub async fn restart(&self) {
        self.launch();
        self.wait_until_serving().await;
    }

    /// Kills the server and deletes its data. [`restart`](Self::restart) brings it back empty.
    pub fn wipe(&self) {
        self.kill();
        fs::remove_dir_all(self.file("version-2")).expect("cannot delete the server's data");
    }

    /// Raises the number of the next sequential child of `path`, which must exist. This restarts the server.
    pub async fn set_sequence_counter(&self, path: &str, next: i32) {
        let source = include_str!("../peers/SetSequenceCounter.java");
        let program = Program::compile_against(java::zookeeper_jars(), "SetSequenceCounter", source);
        self.kill();
        let mut command = program.command(Jvm::Quick);
        Worker::spawn(command.arg(self.scratch.path()).args([path, &next.to_string()])).wait_for_success().await;
        self.restart().await;
    }

    /// The server's role, or `None` if it is down, frozen, or without a quorum.
    pub async fn mode(&self) -> Option<Mode> {
        four_letter::mode(&four_letter::ask(self.socket_address(), "srvr", PROBE_BOUND).await.ok()?)
    }

    /// The answer to a four-letter command.
    pub async fn four_letter(&self, word: &str) -> String {
        let answer = four_letter::ask(self.socket_address(), word, PATIENCE).await;
        answer.unwrap_or_else(|error| self.fail(&format!("did not answer `{word}`: {error}")))
    }

    /// The server's counters.
    pub async fn stats(&self) -> Stats {
        let answer = self.four_letter("mntr").await;
        four_letter::stats(&answer).unwrap_or_else(|| self.fail(&format!("answered `mntr` with {answer:?}")))
    }

    /// The id of the last write, which only a write changes.
    pub async fn zxid(&self) -> i64 {
        let answer = self.four_letter("srvr").await;
        four_letter::zxid(&answer).unwrap_or_else(|| self.fail(&format!("answered `srvr` with {answer:?}")))
    }

    /// The ids of the sessions that are connected to this server.
    pub async fn sessions(&self) -> Vec<i64> {
        four_letter::sessions(&self.four_letter("cons").await)
    }

    /// For each path, the sessions that watch its data or existence. The server does not list watches on children.
    pub async fn watchers(&self) -> BTreeMap<String, Vec<i64>> {
        four_letter::watchers(&self.four_letter("wchp").await)
    }

    /// The last lines of the server's log.
    pub fn log_tail(&self) -> String {
        log_tail(&self.file("server.log"))
    }

    pub(crate) fn socket_address(&self) -> SocketAddr {
        self.port.address()
    }

    pub(crate) fn launch(&self) {
        self.kill();
        let log = fs::File::options().create(true).append(true).open(self.file("server.log"));
        let log = log.expect("cannot open the server's log");
        let mut command = java::launcher(self.settings.jvm, &java::zookeeper_jars());
        command.arg("-Dzookeeper.jmx.log4j.disable=true").args(&self.settings.properties);
        command.arg("org.apache.zookeeper.server.quorum.QuorumPeerMain").arg(self.file("zoo.cfg"));
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("cannot share the server's log")).stderr(log);
        *self.process.lock().unwrap() = Some(Process::spawn(&mut command));
    }

    async fn wait_until_serving(&self) {
        let serving = retry(|| async {
            let status = self.process.lock().unwrap().as_mut().and_then(Process::exit_status);
            if let Some(status) = status {
                self.fail(&format!("ended with {status}"));
            }
            self.mode().await.ok_or(())
        });
        if serving.await.is_err() {
            self.fail(&format!("is not serving after {PATIENCE:?}"));
        }
    }

    fn zoo_cfg(&self) -> String {
        let mut lines = vec![
            format!("tickTime={}", self.settings.tick.as_millis()),
            format!("dataDir={}", self.scratch.path().display()),
            format!("clientPort={}", self.port.number()),
        ];
        // Ensembles need these limits, and have no defaults for them.
        lines.extend(["initLimit=10", "syncLimit=5"].map(String::from));
        let fixed =
            ["clientPortAddress=127.0.0.1", "admin.enableServer=false", "maxClientCnxns=0", "4lw.commands.whitelist=*"];
        lines.extend(fixed.map(String::from));
        if self.settings.jvm == Jvm::Quick {
            lines.extend(["forceSync=no", "preAllocSize=1024"].map(String::from));
        }
        if let Some(port) = &self.secure_port {
            lines.push(format!("secureClientPort={}\nsecureClientPortAddress=127.0.0.1", port.number()));
        }
        lines.extend_from_slice(&self.settings.config);
        lines.join("\n")
    }

    fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn fail(&self, what: &str) -> ! {
        panic!("ZooKeeper at {} {what}\n--- the end of its log ---\n{}", self.address(), self.log_tail())
    }
}
