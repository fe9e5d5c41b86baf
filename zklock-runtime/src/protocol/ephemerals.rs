//! Plain ephemeral nodes: sequential nodes that are only there to be read, and that belong to no queue.
//!
//! ```text
//! Absent --> InDoubt --> Present --> forgotten
//!    ^----------'
//! ```
//!
//! A node is in doubt from the moment at which its create is sent. The response settles that, or else a listing does. So
//! a request whose response is lost needs no care: the node just sends what its state calls for.
//!
//! Once its owner has released a node, the node is deleted however long that takes, as a lock's node is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use super::context::{Context, EphemeralStep, Purpose};
use super::directories::Directories;
use super::effects::Note;
use super::session::{Grouping, Operation, Reservation, Room};
use super::{EphemeralId, Protocol};
use crate::error::{ErrorKind, LockError};
use crate::messages::{Fault, NewNode, Reply, Request, Response, SessionId};
use crate::names::path;

/// Further nodes wait, so that most of the window is left to the locks.
const MAX_IN_FLIGHT: usize = 64;

/// What a node's owner can read without entering the protocol. Each part is written once.
#[derive(Default)]
pub(crate) struct EphemeralStatus {
    /// The node's path, once the node is known to have been created.
    pub(crate) path: OnceLock<Arc<str>>,
    /// Set when the node will not be created, or has ended with its session.
    pub(crate) failure: OnceLock<ErrorKind>,
}

struct Ephemeral {
    dir: Arc<str>,
    /// The node's name without its number. A UUID in it tells the node from all others.
    prefix: String,
    data: Arc<str>,
    session: SessionId,
    reservation: Reservation,
    presence: Presence,
    /// Set if the server has refused the last directory that was sent before the create.
    directory_refusal: Option<ErrorKind>,
    is_released: bool,
    status: Arc<EphemeralStatus>,
}

/// What is known of a node on the server.
enum Presence {
    /// `rebuild` is set once a level of the directory may be missing.
    Absent {
        rebuild: bool,
    },
    /// The node may exist under a number that is not known.
    InDoubt,
    Present(Arc<str>),
}

#[derive(Default)]
pub(super) struct Ephemerals {
    nodes: BTreeMap<EphemeralId, Ephemeral>,
    /// The nodes that have a request to send, by their sessions. None of them is in flight.
    due: BTreeSet<(SessionId, EphemeralId)>,
    /// The nodes that await a response.
    in_flight: BTreeSet<EphemeralId>,
    last_id: EphemeralId,
}

impl Protocol {
    /// Creates a node in `dir`, whose name is `prefix` and a number. `prefix` has to be unique.
    ///
    /// Gives `None` if the client takes no new work or is full. A shutdown lets this through for as long as any claim is left.
    pub(crate) fn create_ephemeral(
        &mut self,
        dir: Arc<str>,
        prefix: String,
        data: Arc<str>,
    ) -> Option<(EphemeralId, Arc<EphemeralStatus>)> {
        if self.error_for_new_calls.is_some() && !(self.is_shutting_down() && self.open_claims > 0) {
            return None;
        }
        let (ephemerals, cx) = self.ephemerals();
        let (session, reservation) = cx.sessions.reserve(Room::Spare, &dir, cx.now)?;
        cx.directories.enter(&dir);
        ephemerals.last_id += 1;
        let (id, status) = (ephemerals.last_id, Arc::<EphemeralStatus>::default());
        let node = Ephemeral {
            dir,
            prefix,
            data,
            session,
            reservation,
            presence: Presence::Absent { rebuild: false },
            directory_refusal: None,
            is_released: false,
            status: status.clone(),
        };
        ephemerals.nodes.insert(id, node);
        ephemerals.due.insert((session, id));
        Some((id, status))
    }

    pub(crate) fn release_ephemeral(&mut self, id: EphemeralId) {
        let (ephemerals, mut cx) = self.ephemerals();
        ephemerals.release(id, &mut cx);
    }

    /// Releases the nodes of a session that has expired, has been retired or will not be dialled again.
    ///
    /// The nodes of an expired session are still deleted, in case the server that called it expired was out of date.
    pub(super) fn give_up_ephemerals(&mut self, session: SessionId) {
        for id in self.ephemerals.ids_on(session) {
            self.release_ephemeral(id);
        }
    }

    pub(super) fn ephemerals(&mut self) -> (&mut Ephemerals, Context<'_>) {
        let Self { now, settings, sessions, directories, effects, ephemerals, .. } = self;
        (ephemerals, Context { now: *now, settings, sessions, directories, effects })
    }
}

impl Ephemeral {
    fn send_next_request(&mut self, directories: &mut Directories, mut send: impl FnMut(Request, EphemeralStep)) {
        match &self.presence {
            Presence::Absent { rebuild } => {
                let missing =
                    if *rebuild { directories.make_all(&self.dir) } else { directories.make_missing(&self.dir) };
                for (dir, request) in missing {
                    send(request, EphemeralStep::MakeDir(dir));
                }
                let node = NewNode { prefix: path::join(&self.dir, &self.prefix), identity: Some(self.data.clone()) };
                send(Request::Create(node), EphemeralStep::Create);
                self.presence = Presence::InDoubt;
                self.directory_refusal = None;
            }
            Presence::InDoubt => send(Request::List(self.dir.clone(), None), EphemeralStep::List),
            Presence::Present(path) => send(Request::Delete(path.clone()), EphemeralStep::Delete),
        }
    }

    fn set_present(&mut self, name: &str) {
        let path = path::join(&self.dir, name);
        let _ = self.status.path.set(path.clone());
        self.presence = Presence::Present(path);
    }
}

impl Ephemerals {
    pub(super) fn has_pending_release(&self) -> bool {
        self.nodes.values().any(|node| node.is_released)
    }

    /// Sends the next request of each node that has one, as far as its session accepts requests.
    pub(super) fn advance(&mut self, cx: &mut Context<'_>) {
        for (session_id, session) in cx.sessions.iter_mut().filter(|(_, session)| session.accepts_requests(cx.now)) {
            while self.in_flight.len() < MAX_IN_FLIGHT
                && let Some(&(_, id)) = self.due.range((session_id, 0)..(session_id + 1, 0)).next()
            {
                self.due.remove(&(session_id, id));
                let Some(node) = self.nodes.get_mut(&id) else { continue };
                // These requests may well be refused, and must not roll a lock's requests back.
                let send = |request, step| {
                    let operation = Operation::new(request, Purpose::Ephemeral(id, step));
                    session.send(Operation { grouping: Grouping::Alone, ..operation }, cx.now);
                };
                node.send_next_request(cx.directories, send);
                self.in_flight.insert(id);
            }
        }
    }

    pub(super) fn on_response(
        &mut self,
        id: EphemeralId,
        step: EphemeralStep,
        response: Response,
        cx: &mut Context<'_>,
    ) {
        use EphemeralStep::{Create, Delete, List, MakeDir};
        let Some(node) = self.nodes.get_mut(&id) else { return };
        match (step, response) {
            (MakeDir(dir), response) => {
                cx.directories.on_make_response(&dir, &response);
                // The server checks the ACL first, so a refusal counts only if the levels below turn out to be missing.
                match response {
                    Err(Fault::Refused(error)) => node.directory_refusal = Some(error.kind()),
                    Err(Fault::NoNode) => {}
                    _ => node.directory_refusal = None,
                }
                return;
            }
            (Create, Ok(Reply::Created { sequence, .. })) => {
                node.set_present(&format!("{}{sequence:010}", node.prefix))
            }
            (Create, Err(Fault::Refused(error))) => return self.forget(id, error.kind(), cx),
            (Create, Err(Fault::Throttled)) => node.presence = Presence::Absent { rebuild: false },
            (Create, response) => match (response, node.directory_refusal) {
                (Err(Fault::NoNode), Some(refusal)) => return self.forget(id, refusal, cx),
                _ => node.presence = Presence::Absent { rebuild: true },
            },
            (List | Delete, Err(Fault::Refused(error))) => return self.leave_to_session(id, error, cx),
            (List | Delete, Err(Fault::Throttled)) => {}
            (List, Ok(Reply::Children(names)) | Err(Fault::TooManyChildren { own: names, .. })) => {
                match names.iter().find(|name| name.starts_with(&node.prefix)) {
                    Some(name) => node.set_present(name),
                    None => node.presence = Presence::Absent { rebuild: true },
                }
            }
            (List, _) => node.presence = Presence::Absent { rebuild: true },
            (Delete, _) => return self.forget(id, ErrorKind::Lost, cx),
        }
        self.in_flight.remove(&id);
        self.schedule(id, cx);
    }

    /// No response will come to the requests that were in flight on this session.
    pub(super) fn on_disconnect(&mut self, session: SessionId, cx: &mut Context<'_>) {
        for id in self.ids_on(session) {
            self.in_flight.remove(&id);
            self.schedule(id, cx);
        }
    }

    /// The node cannot be found or deleted. Only the end of its session will remove it, so that session is retired.
    pub(super) fn leave_to_session(&mut self, id: EphemeralId, error: LockError, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get(&id) else { return };
        if let Some(session) = cx.sessions.get(node.session) {
            session.retire();
        }
        let failure = error.kind();
        cx.effects.log(Note::UndeletableNode { dir: node.dir.clone(), error });
        self.forget(id, failure, cx);
    }

    fn release(&mut self, id: EphemeralId, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        node.is_released = true;
        let _ = node.status.failure.set(ErrorKind::Lost);
        self.schedule(id, cx);
    }

    /// Makes the node due if it has a request to send, and forgets a released node that needs no delete.
    fn schedule(&mut self, id: EphemeralId, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.get(&id) else { return };
        let is_left_to_timer = cx.sessions.get(node.session).is_none_or(|session| session.is_left_to_expire());
        if node.is_released && (is_left_to_timer || matches!(node.presence, Presence::Absent { .. })) {
            return self.forget(id, ErrorKind::Lost, cx);
        }
        let has_request = node.is_released || !matches!(node.presence, Presence::Present(_));
        if has_request && !self.in_flight.contains(&id) {
            self.due.insert((node.session, id));
        }
    }

    /// Forgets a node that is not on the server, or that the end of its session will remove.
    fn forget(&mut self, id: EphemeralId, failure: ErrorKind, cx: &mut Context<'_>) {
        let Some(node) = self.nodes.remove(&id) else { return };
        let _ = node.status.failure.set(failure);
        self.in_flight.remove(&id);
        self.due.remove(&(node.session, id));
        cx.directories.leave(&node.dir, cx.now);
        if let Some(session) = cx.sessions.get(node.session) {
            session.capacity.free(node.reservation);
        }
    }

    fn ids_on(&self, session: SessionId) -> Vec<EphemeralId> {
        self.nodes.iter().filter(|(_, node)| node.session == session).map(|(id, _)| *id).collect()
    }
}
