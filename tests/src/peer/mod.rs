//! Other clients of the same locks, each a real process: Curator, kazoo and zklock itself.
//!
//! All speak one protocol, of tab-separated lines. A command is `id verb lock arguments…`. Its answer is
//! `id ok|error time values…`, and an event is `event name time values…`, with times in microseconds since 1970.

mod curator;
mod kazoo;
mod lock;
mod zklock;

use std::collections::HashMap;
use std::pin::Pin;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

pub use self::curator::{Curator, CuratorBuilder, CuratorState};
pub use self::kazoo::Kazoo;
pub use self::lock::PeerLock;
pub use self::zklock::Zklock;
use crate::{PATIENCE, Worker};

#[derive(Clone)]
struct Message {
    name: String,
    at: SystemTime,
    values: Vec<String>,
}

struct Conversation {
    worker: Worker,
    last_id: u64,
    answers: HashMap<u64, Message>,
    events: Vec<Message>,
}

impl Conversation {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn catch_up(&mut self) {
        while let Some(line) = self.worker.try_line() {
            if self.record(&line).is_none() {
                self.worker.fail(&format!("printed {line:?}, which is neither an answer nor an event"));
            }
        }
    }

    fn record(&mut self, line: &str) -> Option<()> {
        let mut fields = line.split('\t');
        let (id, name, micros) = (fields.next()?, fields.next()?.to_owned(), fields.next()?.parse().ok()?);
        let at = SystemTime::UNIX_EPOCH + Duration::from_micros(micros);
        let message = Message { name, at, values: fields.map(String::from).collect() };
        match id {
            "event" => self.events.push(message),
            id => drop(self.answers.insert(id.parse().ok()?, message)),
        }
        Some(())
    }
}

#[derive(Clone)]
struct Peer(Arc<Mutex<Conversation>>);

impl Peer {
    async fn start(command: &mut Command) -> Self {
        let mut worker = Worker::spawn(command);
        worker.expect("ready").await;
        Self(Arc::new(Mutex::new(Conversation { worker, last_id: 0, answers: HashMap::new(), events: Vec::new() })))
    }

    fn with<T>(&self, action: impl FnOnce(&mut Conversation) -> T) -> T {
        let mut conversation = self.0.lock().unwrap();
        conversation.catch_up();
        action(&mut conversation)
    }

    fn call<T>(&self, fields: &[&str], decode: fn(Message) -> T) -> Pending<T> {
        assert!(!fields.iter().any(|field| field.contains(['\t', '\r', '\n'])), "a tab or line break in {fields:?}");
        let id = self.with(|conversation| {
            let id = conversation.next_id();
            conversation.worker.send(&format!("{id}\t{}", fields.join("\t")));
            id
        });
        Pending { peer: self.clone(), id, command: fields.join(" "), decode }
    }

    fn events(&self, name: &str) -> Vec<Message> {
        self.with(|conversation| conversation.events.iter().filter(|event| event.name == name).cloned().collect())
    }

    async fn wait_for<T>(&self, what: &str, mut find: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(found) = find() {
                return found;
            }
            self.with(|Conversation { worker, .. }| {
                if !worker.is_running() {
                    worker.fail(&format!("ended before {what}"));
                } else if Instant::now() > deadline {
                    worker.fail(&format!("let {PATIENCE:?} pass without {what}"));
                }
            });
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

/// A command that a peer is already carrying out. Awaiting it gives its result, or panics if it failed.
#[must_use = "the peer carries the command out in any case, but only awaiting it shows a failure"]
pub struct Pending<T> {
    peer: Peer,
    id: u64,
    command: String,
    decode: fn(Message) -> T,
}

impl<T> Pending<T> {
    /// Whether the peer has answered.
    pub fn is_done(&self) -> bool {
        self.peer.with(|conversation| conversation.answers.contains_key(&self.id))
    }

    /// Waits for the result, or for the text of the peer's exception.
    pub async fn outcome(self) -> Result<T, String> {
        let take = || self.peer.with(|conversation| conversation.answers.remove(&self.id));
        let answer = self.peer.wait_for(&format!("an answer to `{}`", self.command), take).await;
        if answer.name == "ok" { Ok((self.decode)(answer)) } else { Err(answer.values.join(" ")) }
    }
}

impl<T: 'static> IntoFuture for Pending<T> {
    type Output = T;
    type IntoFuture = Pin<Box<dyn Future<Output = T> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (peer, command) = (self.peer.clone(), self.command.clone());
            let fail =
                |error| peer.with(|conversation| conversation.worker.fail(&format!("failed `{command}`: {error}")));
            self.outcome().await.unwrap_or_else(fail)
        })
    }
}
