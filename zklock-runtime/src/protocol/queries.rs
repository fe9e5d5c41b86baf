//! Queries: single requests that belong to no queue, such as those that list participants or write a mark.
//!
//! One table holds them all, from their submission until they end.
//!
//! ```text
//! Unsent --> InFlight --> forgotten, with Effect::Responded
//!    ^---------'  |       (back to Unsent if the request is throttled, or its connection breaks)
//!                 '-----> Watching, with Effect::Responded --> forgotten, with Effect::Outdated
//! ```
//!
//! A watch is used once. It ends when it fires, and also when its connection does, since the node may then change
//! unseen. Either way its owner hears that the response is outdated, and reads again if it still cares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::context::{Context, Purpose};
use super::effects::Effect;
use super::session::{Grouping, Operation, Session};
use super::{Protocol, QueryId, unreachable};
use crate::error::{ErrorKind, LockError};
use crate::messages::{Fault, Request, Response, SessionId, WatchId};
use crate::time::Moment;

/// Each watch takes memory here and on the server.
const MAX_WATCHES: usize = 100_000;

/// What is read of a node, and watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Aspect {
    Children,
    Data,
    /// The only aspect that can be watched on a missing node.
    Existence,
}

enum Query {
    /// A request that any session may send.
    Plain(Request),
    /// A request that a holder makes under its lock. It goes out only on the session of the holder's node, so that a
    /// read sees all that the write before it has seen, whichever servers the client's other sessions are on.
    AsHolder(SessionId, Request),
    /// A read that leaves a watch.
    Watch(Arc<str>, Aspect),
}

/// The queries of one class are sent in order. The classes do not wait for each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum QueryClass {
    AsHolder(SessionId),
    Plain,
    Watch,
}

impl Query {
    fn class(&self) -> QueryClass {
        match *self {
            Self::Plain(_) => QueryClass::Plain,
            Self::AsHolder(session, _) => QueryClass::AsHolder(session),
            Self::Watch(..) => QueryClass::Watch,
        }
    }

    fn request(&self, session: &mut Session) -> Request {
        match self {
            Self::Plain(request) | Self::AsHolder(_, request) => request.clone(),
            Self::Watch(path, Aspect::Children) => Request::List(path.clone(), Some(session.new_watch())),
            Self::Watch(path, Aspect::Data) => Request::Read(path.clone(), Some(session.new_watch())),
            Self::Watch(path, Aspect::Existence) => Request::Exists(path.clone(), session.new_watch()),
        }
    }
}

impl QueryClass {
    /// Further queries wait, so that a walk of a large tree leaves most of a session's window to the locks.
    fn max_in_flight(self) -> usize {
        if self == Self::Watch { 64 } else { 128 }
    }
}

#[derive(Clone, Copy)]
enum QueryStage {
    Unsent,
    InFlight(SessionId, Option<WatchId>),
    Watching(SessionId, WatchId),
}

struct OpenQuery {
    query: Query,
    stage: QueryStage,
}

/// The queries of one class that await a response.
struct Traffic {
    unsent: BTreeSet<QueryId>,
    /// The session of each query that is in flight, cancelled ones included.
    in_flight: BTreeMap<QueryId, SessionId>,
    /// When the server last served one of them, or when the first was submitted.
    last_progress: Moment,
}

pub(super) struct Queries {
    open: BTreeMap<QueryId, OpenQuery>,
    traffic: BTreeMap<QueryClass, Traffic>,
    last_id: QueryId,
    /// How many more watches may be open.
    watches_left: usize,
}

impl Default for Queries {
    fn default() -> Self {
        Self { open: BTreeMap::new(), traffic: BTreeMap::new(), last_id: 0, watches_left: MAX_WATCHES }
    }
}

impl Queries {
    fn add(&mut self, query: Query, now: Moment) -> QueryId {
        self.last_id += 1;
        self.watches_left -= usize::from(query.class() == QueryClass::Watch);
        let no_traffic = || Traffic { unsent: BTreeSet::new(), in_flight: BTreeMap::new(), last_progress: now };
        self.traffic.entry(query.class()).or_insert_with(no_traffic).unsent.insert(self.last_id);
        self.open.insert(self.last_id, OpenQuery { query, stage: QueryStage::Unsent });
        self.last_id
    }

    /// Forgets a query, and gives the stage that it had reached.
    fn remove(&mut self, id: QueryId) -> Option<QueryStage> {
        let OpenQuery { query, stage, .. } = self.open.remove(&id)?;
        self.watches_left += usize::from(query.class() == QueryClass::Watch);
        if let Some(traffic) = self.traffic.get_mut(&query.class()) {
            traffic.unsent.remove(&id);
        }
        Some(stage)
    }

    /// Forgets a query, and removes its watch from the server.
    fn cancel(&mut self, id: QueryId, cx: &mut Context<'_>) {
        if let Some(QueryStage::InFlight(session, Some(watch)) | QueryStage::Watching(session, watch)) = self.remove(id)
            && let Some(session) = cx.sessions.get(session)
        {
            session.remove_watch(watch);
        }
    }

    fn send_again(&mut self, id: QueryId) {
        if let Some(open) = self.open.get_mut(&id)
            && let Some(traffic) = self.traffic.get_mut(&open.query.class())
        {
            open.stage = QueryStage::Unsent;
            traffic.unsent.insert(id);
        }
    }

    /// Sends as many queries as the sessions accept.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) {
        let mut orphans = Vec::new();
        self.traffic.retain(|&class, traffic| {
            while !traffic.unsent.is_empty() && traffic.in_flight.len() < class.max_in_flight() {
                let route = match class {
                    QueryClass::AsHolder(id) => cx.sessions.get(id).map(|session| (id, session)),
                    QueryClass::Plain | QueryClass::Watch => cx.sessions.open_any(cx.now),
                };
                let Some((session_id, session)) = route else {
                    if matches!(class, QueryClass::AsHolder(_)) {
                        orphans.extend(std::mem::take(&mut traffic.unsent));
                    }
                    break;
                };
                if !session.accepts_requests(cx.now) {
                    break;
                }
                let Some(id) = traffic.unsent.pop_first() else { break };
                let Some(open) = self.open.get_mut(&id) else { continue };
                let request = open.query.request(session);
                open.stage = QueryStage::InFlight(session_id, request.watch());
                traffic.in_flight.insert(id, session_id);
                // A query's write may well be refused, and must not roll a lock's requests back.
                let grouping = if request.is_write() { Grouping::Alone } else { Grouping::Combinable };
                session.send(Operation { grouping, ..Operation::new(request, Purpose::Query(id)) }, cx.now);
            }
            !(traffic.unsent.is_empty() && traffic.in_flight.is_empty())
        });
        for id in orphans {
            self.fail(id, &LockError::new(ErrorKind::Lost, "lost, because its session ended"), cx);
        }
    }

    pub(super) fn on_response(&mut self, id: QueryId, response: Response, cx: &mut Context<'_>) {
        for traffic in self.traffic.values_mut() {
            if traffic.in_flight.remove(&id).is_some() && !matches!(response, Err(Fault::Throttled)) {
                traffic.last_progress = cx.now;
            }
        }
        let Some(open) = self.open.get_mut(&id) else { return };
        match (&response, open.stage) {
            (Err(Fault::Throttled), _) => return self.send_again(id),
            (Ok(_), QueryStage::InFlight(session, Some(watch))) => open.stage = QueryStage::Watching(session, watch),
            // A request that fails sets no watch.
            _ => drop(self.remove(id)),
        }
        let response = match response {
            Err(Fault::TooManyChildren { error, .. }) => Err(Fault::Refused(error)),
            other => other,
        };
        cx.effects.push(Effect::Responded(id, response));
    }

    pub(super) fn on_fired(&mut self, id: QueryId, cx: &mut Context<'_>) {
        if self.remove(id).is_some() {
            cx.effects.push(Effect::Outdated(id));
        }
    }

    /// The connection has broken, or its session has been closed. Its queries are sent again, and its watches are void.
    pub(super) fn on_disconnect(&mut self, lost: SessionId, cx: &mut Context<'_>) {
        for traffic in self.traffic.values_mut() {
            traffic.in_flight.retain(|_, session| *session != lost);
        }
        for id in self.open.keys().copied().collect::<Vec<_>>() {
            match self.open.get(&id).map(|open| open.stage) {
                Some(QueryStage::InFlight(session, _)) if session == lost => self.send_again(id),
                Some(QueryStage::Watching(session, _)) if session == lost => self.on_fired(id, cx),
                _ => {}
            }
        }
    }

    /// Ends every query but those of holders. A body that ends during a shutdown can thus still record its run.
    pub(super) fn fail_all(&mut self, error: &LockError, cx: &mut Context<'_>) {
        let unprotected = self.open.iter().filter(|(_, open)| !matches!(open.query, Query::AsHolder(..)));
        for id in unprotected.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.fail(id, error, cx);
        }
    }

    fn fail(&mut self, id: QueryId, error: &LockError, cx: &mut Context<'_>) {
        cx.effects.push(match self.open.get(&id).map(|open| open.stage) {
            Some(QueryStage::Watching(..)) => Effect::Outdated(id),
            _ => Effect::Responded(id, Err(Fault::Refused(error.clone()))),
        });
        self.cancel(id, cx);
    }
}

impl Protocol {
    /// Sends one request on any session, and again if the connection breaks, until it has a response or is cancelled.
    pub(crate) fn query(&mut self, request: Request) -> Result<QueryId, LockError> {
        self.error_for_new_calls.clone().map_or_else(|| Ok(self.queries.add(Query::Plain(request), self.now)), Err)
    }

    /// A query on behalf of a waiting claim. A shutdown lets it through for as long as any claim is left.
    pub(crate) fn query_for_body(&mut self, request: Request) -> Result<QueryId, LockError> {
        if self.is_shutting_down() {
            Ok(self.queries.add(Query::Plain(request), self.now))
        } else {
            self.query(request)
        }
    }

    /// A query on the session of a grant, or on the session that has replaced it after an expiry. It is never barred.
    pub(crate) fn query_as_holder(&mut self, session: SessionId, request: Request) -> QueryId {
        self.queries.add(Query::AsHolder(session, request), self.now)
    }

    /// A query that reads a node and watches it. If it succeeds, [`Effect::Outdated`] follows, unless it is cancelled.
    pub(crate) fn watch(&mut self, path: Arc<str>, aspect: Aspect) -> Result<QueryId, LockError> {
        if let Some(error) = &self.error_for_new_calls {
            return Err(error.clone());
        }
        if self.queries.watches_left == 0 {
            let message = "this client watches 100,000 nodes already; watch fewer locks, or a smaller tree";
            return Err(LockError::new(ErrorKind::Overloaded, message));
        }
        Ok(self.queries.add(Query::Watch(path, aspect), self.now))
    }

    /// For how long no query of this class has been served. They are served in order, so a query that only waits for its
    /// turn is not stalled.
    pub(crate) fn stalled_for(&self, class: QueryClass) -> Duration {
        // A large response is probably arriving then, and the session has a limit of its own for that.
        let is_busy = self.sessions.iter().any(|(_, session)| session.awaits_slow_read());
        let traffic = self.queries.traffic.get(&class).filter(|_| !is_busy);
        traffic.map_or(Duration::ZERO, |traffic| self.now.since(traffic.last_progress))
    }

    /// Gives the reason why the query may have had no response.
    pub(crate) fn cancel_query(&mut self, id: QueryId) -> LockError {
        let (_, queries, mut cx) = self.parts();
        queries.cancel(id, &mut cx);
        let trouble = self.sessions.iter().find_map(|(_, session)| session.connection.trouble(self.now));
        unreachable(trouble.unwrap_or("no answer within `connect_timeout`"))
    }

    pub(crate) fn identity(&self) -> &str {
        &self.settings.identity
    }

    /// Lets a test reach the bound on watches quickly.
    #[cfg(test)]
    pub(crate) fn set_watches_left(&mut self, count: usize) {
        self.queries.watches_left = count;
    }
}
