//! Keeping a semaphore and any other kind of lock on one path from being held together.
//!
//! The nodes of a mutex, a reader or a writer lie in the path's own directory. A semaphore's permits lie in `leases`
//! below it, as Curator's do. So neither shows in the other's listing, and their sequence numbers cannot be compared.
//! Their zxids can, and the rule is that a node waits until the other directory has no older node. Of two nodes of
//! one transaction, the permit counts as the younger.
//!
//! A listing that follows a node's create shows every older node, so the younger of two always sees the older. A node
//! that has once been found to have no older one there stays so for good.
//!
//! A permit lists the path's directory along with its own. Any other lock lists `leases` only if the path has a child
//! of that name. If the listing shows nodes, the oldest of them is read for its zxid, and watched.

use std::sync::Arc;

use super::{MAX_LISTINGS_IN_FLIGHT, QueueStep, operation};
use crate::error::LockError;
use crate::messages::{Fault, Reply, Request, Response, WatchId};
use crate::names::{Contender, Layout, Marker, path};
use crate::protocol::QueueId;
use crate::protocol::session::{Session, Work};
use crate::time::Moment;

/// What is known of the oldest node in the other layout's directory.
enum Oldest {
    /// The directory has to be listed.
    Unknown,
    /// The node has to be read and watched.
    Listed(Contender),
    Reading(Contender, WatchId),
    Watched {
        contender: Contender,
        watch: WatchId,
        zxid: i64,
        data: Vec<u8>,
    },
    /// An ACL keeps us from looking.
    Unreadable(LockError),
}

/// Whether the other layout lets one of our nodes pass.
pub(super) enum Clearance<'a> {
    Clear,
    /// The listing that is in flight will probably clear the node.
    Listing,
    /// Further requests will tell.
    Unknown,
    /// An older node with this data is in the way.
    Behind(&'a [u8]),
    Unreadable(&'a LockError),
}

/// The other layout's directory, as it is seen through one connection by our nodes of one layout.
pub(super) struct OtherLayout {
    pub(super) ours: Layout,
    oldest: Oldest,
    /// The sequence number and the zxid of the last writer that our waiters have found in their way. A Curator writer
    /// that downgrades makes a new read node with the same number, and that node is as old as the writer was.
    last_writer: Option<(i64, i64)>,
    listings_in_flight: usize,
    /// Whether a waiter has asked for its clearance since the queue last advanced, and has not got it.
    is_awaited: bool,
    /// Whether creates have just been sent, which a listing is to follow.
    pub(super) follows_creates: bool,
}

impl OtherLayout {
    pub(super) fn new(ours: Layout) -> Self {
        Self {
            ours,
            oldest: Oldest::Unknown,
            last_writer: None,
            listings_in_flight: 0,
            is_awaited: false,
            follows_creates: false,
        }
    }

    /// Whether our node with this token may pass. If not, [`Self::send_requests`] goes on finding out.
    pub(super) fn clearance(&mut self, token: Option<i64>) -> Clearance<'_> {
        let clearance = match (&self.oldest, token) {
            (Oldest::Watched { zxid, .. }, Some(token)) if self.ours.goes_first(token, *zxid) => {
                return Clearance::Clear;
            }
            (Oldest::Watched { data, .. }, Some(_)) => Clearance::Behind(data),
            (Oldest::Unreadable(error), _) => Clearance::Unreadable(error),
            (Oldest::Unknown, _) if self.listings_in_flight > 0 => Clearance::Listing,
            _ => Clearance::Unknown,
        };
        self.is_awaited = true;
        clearance
    }

    /// The data of the node that is being waited for.
    pub(super) fn awaited_data(&self) -> Option<&[u8]> {
        if let Oldest::Watched { data, .. } = &self.oldest { Some(data) } else { None }
    }

    /// Takes the response to a listing. Gives whether it has shown that the other layout has no node.
    pub(super) fn on_listing(&mut self, response: Response, session: &mut Session) -> bool {
        self.listings_in_flight -= 1;
        let (oldest, is_empty) = match response {
            Ok(Reply::Children(children)) => match self.ours.oldest_other(&children) {
                Some(listed) if self.oldest_name() == Some(&listed.name) => return false,
                Some(listed) => (Oldest::Listed(listed), false),
                None => (Oldest::Unknown, true),
            },
            Err(Fault::NoNode) => (Oldest::Unknown, true),
            Err(Fault::Refused(error) | Fault::TooManyChildren { error, .. }) => (Oldest::Unreadable(error), false),
            _ => return false,
        };
        self.forget(session);
        self.oldest = oldest;
        is_empty
    }

    /// The name of the oldest node, if one is known.
    pub(super) fn oldest_name(&self) -> Option<&Arc<str>> {
        match &self.oldest {
            Oldest::Listed(contender) | Oldest::Reading(contender, _) | Oldest::Watched { contender, .. } => {
                Some(&contender.name)
            }
            Oldest::Unknown | Oldest::Unreadable(_) => None,
        }
    }

    /// Takes the response to the read that sets the watch `of`.
    pub(super) fn on_read(&mut self, of: WatchId, response: Response) {
        let Oldest::Reading(contender, watch) = &self.oldest else { return };
        if *watch != of {
            return;
        }
        self.oldest = match response {
            Ok(Reply::Node(node)) => {
                if contender.marker == Marker::Write {
                    self.last_writer = Some((contender.sequence, node.zxid));
                }
                let writer = self.last_writer.filter(|(sequence, _)| *sequence == contender.sequence);
                let zxid = writer.map_or(node.zxid, |(_, zxid)| zxid);
                Oldest::Watched { contender: contender.clone(), watch: of, zxid, data: node.data }
            }
            Err(Fault::Refused(error)) => Oldest::Unreadable(error),
            _ => Oldest::Unknown,
        };
    }

    /// Drops what is known of the oldest node, so that the directory is listed again if anybody still waits for it.
    pub(super) fn forget(&mut self, session: &mut Session) {
        if let Oldest::Reading(_, watch) | Oldest::Watched { watch, .. } = self.oldest {
            session.remove_watch(watch);
        }
        self.oldest = Oldest::Unknown;
    }

    /// Sends the requests that the waiters of the queue in `dir` need.
    pub(super) fn send_requests(&mut self, queue: QueueId, dir: &str, session: &mut Session, now: Moment) {
        let is_awaited = std::mem::take(&mut self.is_awaited);
        if !is_awaited {
            self.forget(session);
            self.last_writer = None;
        }
        // The creates have been admitted to the window, and their listing goes with them.
        if std::mem::take(&mut self.follows_creates) && self.listings_in_flight < MAX_LISTINGS_IN_FLIGHT {
            self.list(queue, dir, session, now);
        }
        match &self.oldest {
            Oldest::Unknown
                if is_awaited && self.listings_in_flight == 0 && session.admits(Work::FollowUp, queue, now) =>
            {
                self.list(queue, dir, session, now);
            }
            Oldest::Listed(contender) if session.admits(Work::FollowUp, queue, now) => {
                let watch = session.new_watch();
                let request = Request::Read(path::join(&self.ours.other_dir(dir), &contender.name), Some(watch));
                session.send(operation(queue, request, QueueStep::WatchOtherLayout(self.ours, watch)), now);
                self.oldest = Oldest::Reading(contender.clone(), watch);
            }
            _ => {}
        }
    }

    fn list(&mut self, queue: QueueId, dir: &str, session: &mut Session, now: Moment) {
        let request = Request::List(self.ours.other_dir(dir), None);
        session.send(operation(queue, request, QueueStep::ListOtherLayout(self.ours)), now);
        self.listings_in_flight += 1;
    }
}
