//! Spans, events and metrics. All is at debug level or below while things go well.
//!
//! Metric labels carry the template, never the filled-in path, which would make a series for each key.

use std::sync::Arc;

use tracing::Span;
use tracing::level_filters::LevelFilter;

use crate::engine::Engine;
use crate::error::{ErrorKind, LockError};
use crate::protocol::{ConnectionState, Note};
use crate::time::Moment;

/// One call, from its first poll to its release. It counts as cancelled unless it is told otherwise.
pub(crate) struct CallRecord {
    engine: Arc<Engine>,
    template: &'static str,
    /// `zklock.wait`, then `zklock.hold`. Never entered: `Span::current()` in a body has to stay the application's.
    span: Span,
    since: Moment,
    holding: bool,
    outcome: Option<&'static str>,
}

impl CallRecord {
    pub(crate) fn begin(engine: &Arc<Engine>, template: &'static str, path: &str) -> Self {
        let span = tracing::debug_span!("zklock.wait", client = &*engine.name, template, path);
        let record =
            Self { engine: engine.clone(), template, span, since: engine.clock.now(), holding: false, outcome: None };
        #[cfg(feature = "metrics")]
        {
            engine.known_templates.introduce(&record);
            metrics::gauge!("zklock_waiting", record.labels()).increment(1);
        }
        record
    }

    pub(crate) fn granted(&mut self, path: &str, token: i64) {
        let now = self.engine.clock.now();
        let waited = now.since(std::mem::replace(&mut self.since, now));
        self.span =
            tracing::debug_span!("zklock.hold", client = &*self.engine.name, template = self.template, path, token);
        self.holding = true;
        tracing::debug!(parent: &self.span, ?waited, "lock granted");
        #[cfg(feature = "metrics")]
        {
            metrics::histogram!("zklock_wait_seconds", self.labels()).record(waited);
            metrics::gauge!("zklock_waiting", self.labels()).decrement(1);
            metrics::gauge!("zklock_held", self.labels()).increment(1);
        }
    }

    pub(crate) fn end(&mut self, error: &LockError) {
        self.outcome = Some(outcome(error.kind()));
        if matches!(error.kind(), ErrorKind::Lost | ErrorKind::Overrun) {
            tracing::warn!(parent: &self.span, client = &*self.engine.name, %error, "lock lost");
        } else if self.holding {
            tracing::debug!(parent: &self.span, %error, "body not run");
        } else {
            tracing::debug!(parent: &self.span, %error, "lock not granted");
        }
    }

    /// The body has returned an error that has to be counted.
    pub(crate) fn body_failed(&mut self) {
        self.outcome = Some("failed");
    }

    /// The lock has lasted until its holder was done.
    pub(crate) fn complete(&mut self) {
        self.outcome.get_or_insert("ok");
    }

    #[cfg(feature = "metrics")]
    fn labels(&self) -> Vec<metrics::Label> {
        vec![metrics::Label::new("client", self.engine.name.clone()), metrics::Label::new("template", self.template)]
    }

    #[cfg(feature = "metrics")]
    fn calls_with(&self, outcome: &'static str) -> metrics::Counter {
        let mut labels = self.labels();
        labels.push(metrics::Label::new("outcome", outcome));
        metrics::counter!("zklock_calls_total", labels)
    }
}

impl Drop for CallRecord {
    fn drop(&mut self) {
        let elapsed = self.engine.clock.now().since(self.since);
        let outcome = self.outcome.unwrap_or("cancelled");
        if self.holding {
            tracing::debug!(parent: &self.span, held = ?elapsed, outcome, "lock released");
        }
        #[cfg(feature = "metrics")]
        {
            if self.holding {
                metrics::histogram!("zklock_hold_seconds", self.labels()).record(elapsed);
                metrics::gauge!("zklock_held", self.labels()).decrement(1);
            } else {
                metrics::histogram!("zklock_wait_seconds", self.labels()).record(elapsed);
                metrics::gauge!("zklock_waiting", self.labels()).decrement(1);
            }
            self.calls_with(outcome).increment(1);
        }
    }
}

/// The templates with which a client has been called so far.
#[cfg(feature = "metrics")]
#[derive(Default)]
pub(super) struct KnownTemplates(std::sync::Mutex<std::collections::BTreeSet<&'static str>>);

#[cfg(feature = "metrics")]
impl KnownTemplates {
    /// Tells the recorder what it has to know before the first call with a template.
    fn introduce(&self, call: &CallRecord) {
        use metrics::{Unit, describe_counter, describe_gauge, describe_histogram};
        if !crate::signal::lock(&self.0).insert(call.template) {
            return;
        }
        describe_counter!("zklock_calls_total", "Lock calls that have ended, by outcome. Re-entries are not counted.");
        describe_counter!(
            "zklock_detached_total",
            "Requests that have gone on in a task after their caller was dropped."
        );
        describe_gauge!("zklock_waiting", "Calls that are waiting for a lock now.");
        describe_gauge!("zklock_held", "Calls that hold a lock now.");
        describe_histogram!("zklock_wait_seconds", Unit::Seconds, "How long calls have waited, granted or not.");
        describe_histogram!("zklock_hold_seconds", Unit::Seconds, "How long calls have held their locks.");
        // An alert on an increase misses a series that is born at 1.
        for outcome in ["lost", "overrun"] {
            call.calls_with(outcome).increment(0);
        }
    }
}

/// A body goes on in a task of its own, since its caller was dropped.
pub(crate) fn body_detached(client: &Arc<str>, template: &'static str, path: &str) {
    tracing::debug!(client = &**client, template, path, "caller dropped; the body runs on");
    #[cfg(feature = "metrics")]
    metrics::counter!("zklock_detached_total", "client" => client.clone(), "template" => template).increment(1);
}

fn outcome(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Timeout => "timeout",
        ErrorKind::Unavailable => "unavailable",
        ErrorKind::Lost => "lost",
        ErrorKind::Overrun => "overrun",
        ErrorKind::WouldDeadlock => "would_deadlock",
        ErrorKind::InvalidPath => "invalid_path",
        ErrorKind::Denied => "denied",
        ErrorKind::Config => "config",
        ErrorKind::Overloaded => "overloaded",
        ErrorKind::Shutdown => "shutdown",
        ErrorKind::Exhausted => "exhausted",
        ErrorKind::AlreadyDone => "already_done",
    }
}

pub(crate) fn log_connection(client: &str, state: ConnectionState) {
    match state {
        ConnectionState::Connected => tracing::debug!(client, "connected to ZooKeeper"),
        ConnectionState::Suspended => tracing::warn!(client, "connection to ZooKeeper suspended"),
        ConnectionState::Lost => tracing::warn!(client, "ZooKeeper session lost"),
        ConnectionState::Reconnected => tracing::info!(client, "reconnected to ZooKeeper"),
    }
}

#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn set_connection_gauge(client: &Arc<str>, state: ConnectionState) {
    #[cfg(feature = "metrics")]
    metrics::describe_gauge!("zklock_connection_state", "1 for the client's present state, and 0 for the others.");
    #[cfg(feature = "metrics")]
    for (name, current) in [
        ("connected", matches!(state, ConnectionState::Connected | ConnectionState::Reconnected)),
        ("suspended", state == ConnectionState::Suspended),
        ("lost", state == ConnectionState::Lost),
    ] {
        metrics::gauge!("zklock_connection_state", "client" => client.clone(), "state" => name).set(u8::from(current));
    }
}

/// Whether any subscriber may want transitions. Asking this runs none of the subscribers' code.
pub(super) fn wants_transitions() -> bool {
    LevelFilter::current() == LevelFilter::TRACE
}

/// The wording of these events is for people, and may change.
pub(super) fn log(note: Note) {
    match note {
        Note::NoConnection { session, reason } => tracing::debug!(session, reason, "no connection to ZooKeeper"),
        Note::OtherKindOfLock { dir, node } => tracing::warn!(
            dir = &*dir,
            node = &*node,
            "another kind of lock uses this path; zklock waits for it, but it may not wait for zklock"
        ),
        Note::RevocationIgnored { dir } => tracing::warn!(dir = &*dir, "revocation ignored"),
        Note::UndeletableNode { dir, error } => {
            tracing::error!(dir = &*dir, %error, "cannot delete a released node; its session will be closed");
        }
        Note::SessionTransition { session, from, to } => tracing::trace!(session, from, to, "session transition"),
        Note::NodeTransition { dir, node, from, to } => tracing::trace!(dir = &*dir, node, from, to, "node transition"),
    }
}
