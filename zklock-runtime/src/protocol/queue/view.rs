//! A directory as it is seen through one connection: its contenders, and our watches and requests about them.
//!
//! All of a queue's nodes on one session share one view, so one listing or watch serves them all. Views of different
//! sessions are kept apart, because one server may be behind another.

use std::sync::Arc;

use super::contenders::Contenders;
use super::other_layout::OtherLayout;
use super::{MAX_LISTINGS_IN_FLIGHT, QueueStep, operation};
use crate::error::LockError;
use crate::messages::{Request, SessionId, WatchId};
use crate::names::{Contender, Kind, Layout, identity_in, path};
use crate::protocol::session::{Session, Work};
use crate::protocol::{Holder, QueueId};
use crate::time::Moment;

/// About what one name takes in a listing.
const BYTES_PER_NAME: usize = 60;

/// What the queue's waiters need from this view. They say it afresh each time that the queue advances.
#[derive(Default)]
pub(super) struct NeededRequests {
    /// A listing that follows the creates that have just been sent.
    pub(super) listing_after_creates: bool,
    /// A listing, of which one in flight will do.
    pub(super) listing: bool,
    /// The predecessors to watch.
    pub(super) watches: Vec<Contender>,
    /// A waiter will know what to watch only after the next listing, so no watch is removed meanwhile.
    pub(super) keeps_watches: bool,
    pub(super) directory_watch: bool,
    /// The contenders whose identity is wanted.
    pub(super) identities: Vec<Contender>,
}

#[derive(Default)]
pub(super) struct DirectoryView {
    pub(super) session: SessionId,
    pub(super) contenders: Contenders,
    pub(super) needs: NeededRequests,
    /// Whether the last listing showed a child named `leases`, which may hold a semaphore's permits.
    pub(super) has_leases: bool,
    /// One for each layout in which our nodes have had to look for the other. Most queues have none.
    other_layouts: Vec<OtherLayout>,
    /// Set until the next listing, when a node is in doubt or the view is due to be checked.
    pub(super) must_list: bool,
    /// When the last listing came, or the view was made.
    pub(super) listed_at: Moment,
    /// When an audit last read the holders' nodes in place of a listing.
    pub(super) holders_read_at: Moment,
    pub(super) listings_in_flight: usize,
    /// How many names the last listing had.
    names: usize,
    watches: Vec<(Contender, WatchId)>,
    directory_watch: Option<WatchId>,
    /// The contenders whose data has been asked for, with the identity once it has come.
    identities: Vec<(Contender, Option<String>)>,
    /// A predecessor that an ACL has just kept us from watching.
    pub(super) unwatchable: Option<(Contender, LockError)>,
}

impl DirectoryView {
    pub(super) fn new(session: SessionId, now: Moment) -> Self {
        Self { session, listed_at: now, holders_read_at: now, ..Self::default() }
    }

    /// What our nodes of this layout know of the other.
    pub(super) fn other_layout(&mut self, ours: Layout) -> &mut OtherLayout {
        let position = self.other_layouts.iter().position(|other| other.ours == ours).unwrap_or_else(|| {
            self.other_layouts.push(OtherLayout::new(ours));
            self.other_layouts.len() - 1
        });
        &mut self.other_layouts[position]
    }

    /// Who owns the node of the other layout that is being waited for.
    pub(super) fn holder_in_other_layout(&self) -> Option<Holder> {
        self.other_layouts.iter().find_map(OtherLayout::awaited_data).map(|data| Holder::Other(identity_in(data)))
    }

    /// Has everything listed again, in case the server has dropped a watch.
    pub(super) fn audit(&mut self, session: &mut Session) {
        if !std::mem::replace(&mut self.must_list, true) {
            self.other_layouts.iter_mut().for_each(|other| other.forget(session));
        }
    }

    pub(super) fn is_watching(&self, contender: &Contender) -> bool {
        self.watches.iter().any(|(watched, _)| watched == contender)
    }

    /// Notes that a waiter of this kind needs to learn when these nodes go. It is an error if an ACL forbids that.
    pub(super) fn watch(&mut self, kind: Kind, predecessors: Vec<Contender>) -> Result<(), LockError> {
        if let Some((_, error)) = self.unwatchable.as_ref().filter(|(contender, _)| predecessors.contains(contender)) {
            return Err(error.clone());
        }
        // A semaphore waits for any of several nodes, so it watches the directory.
        self.needs.directory_watch |= matches!(kind, Kind::Permit(_));
        self.needs.watches.extend(predecessors);
        Ok(())
    }

    /// Who owns another client's node, if that has been read.
    pub(super) fn holder(&self, of: &Contender) -> Option<Holder> {
        let (_, identity) = self.identities.iter().find(|(contender, _)| contender == of)?;
        identity.clone().map(Holder::Other)
    }

    pub(super) fn on_listing(&mut self, contenders: Contenders, names: usize, now: Moment) {
        self.identities.retain(|(contender, _)| contenders.contains(contender));
        self.contenders = contenders;
        self.names = names;
        self.listed_at = now;
        self.must_list = false;
    }

    pub(super) fn on_identity(&mut self, of: &Contender, data: &[u8]) {
        if let Some((_, identity)) = self.identities.iter_mut().find(|(contender, _)| contender == of) {
            *identity = Some(identity_in(data));
        }
    }

    /// Forgets what has been asked about a contender, so that it can be asked again.
    pub(super) fn forget_requests(&mut self, about: &Contender, session: &mut Session) {
        self.identities.retain(|(contender, _)| contender != about);
        for (_, watch) in self.watches.extract_if(.., |(contender, _)| contender == about) {
            session.remove_watch(watch);
        }
    }

    pub(super) fn forget_directory_watch(&mut self, session: &mut Session) {
        if let Some(watch) = self.directory_watch.take() {
            session.remove_watch(watch);
        }
    }

    /// Removes the watches that nobody needs, and sends the requests for what is needed and not yet asked for.
    pub(super) fn send_needed_requests(&mut self, queue: QueueId, dir: &Arc<str>, session: &mut Session, now: Moment) {
        let mut needs = std::mem::take(&mut self.needs);
        self.unwatchable = None;
        for other in &mut self.other_layouts {
            other.send_requests(queue, dir, session, now);
        }
        if !needs.keeps_watches {
            for (_, watch) in self.watches.extract_if(.., |(contender, _)| !needs.watches.contains(contender)) {
                session.remove_watch(watch);
            }
            if !needs.directory_watch {
                self.forget_directory_watch(session);
            }
        }
        // The creates have been admitted, and their listing goes with them.
        if needs.listing_after_creates && self.listings_in_flight < MAX_LISTINGS_IN_FLIGHT {
            self.list(queue, dir, None, session, now);
        }

        needs.watches.retain(|contender| !self.is_watching(contender));
        needs.identities.retain(|contender| !self.has_asked_about(contender));
        let needs_directory_watch = needs.directory_watch && self.directory_watch.is_none();
        let needs_listing = (needs.listing || self.must_list) && self.listings_in_flight == 0;
        let needs_reads = !needs.watches.is_empty() || !needs.identities.is_empty();
        if !(needs_directory_watch || needs_listing || needs_reads) || !session.admits(Work::FollowUp, queue, now) {
            return;
        }
        if needs_directory_watch {
            self.directory_watch = Some(session.new_watch());
            self.list(queue, dir, self.directory_watch, session, now);
        } else if needs_listing {
            self.list(queue, dir, None, session, now);
        }
        for contender in needs.watches {
            if !self.is_watching(&contender) {
                let watch = session.new_watch();
                self.watches.push((contender.clone(), watch));
                self.read(queue, dir, contender, Some(watch), session, now);
            }
        }
        for contender in needs.identities {
            if !self.has_asked_about(&contender) {
                self.read(queue, dir, contender, None, session, now);
            }
        }
    }

    fn has_asked_about(&self, contender: &Contender) -> bool {
        self.identities.iter().any(|(asked, _)| asked == contender)
    }

    fn list(&mut self, queue: QueueId, dir: &Arc<str>, watch: Option<WatchId>, session: &mut Session, now: Moment) {
        let step = if watch.is_some() { QueueStep::WatchDirectory } else { QueueStep::List };
        let mut listing = operation(queue, Request::List(dir.clone(), watch), step);
        listing.bytes += self.names * BYTES_PER_NAME;
        session.send(listing, now);
        self.listings_in_flight += 1;
    }

    fn read(
        &mut self,
        queue: QueueId,
        dir: &str,
        contender: Contender,
        watch: Option<WatchId>,
        session: &mut Session,
        now: Moment,
    ) {
        if !self.has_asked_about(&contender) {
            self.identities.push((contender.clone(), None));
        }
        let request = Request::Read(path::join(dir, &contender.name), watch);
        let step =
            if watch.is_some() { QueueStep::WatchPredecessor(contender) } else { QueueStep::ReadHolder(contender) };
        session.send(operation(queue, request, step), now);
    }
}

/// A queue's views: one as a rule, and one more for each further session on which it has nodes.
#[derive(Default)]
pub(super) struct DirectoryViews(Vec<DirectoryView>);

impl DirectoryViews {
    pub(super) fn get(&self, session: SessionId) -> Option<&DirectoryView> {
        self.0.iter().find(|view| view.session == session)
    }

    pub(super) fn get_mut(&mut self, session: SessionId) -> Option<&mut DirectoryView> {
        self.0.iter_mut().find(|view| view.session == session)
    }

    /// The view of a session that is ready, which is made if there is none.
    pub(super) fn open(&mut self, session: SessionId, now: Moment) -> &mut DirectoryView {
        let position = self.0.iter().position(|view| view.session == session).unwrap_or_else(|| {
            self.0.reserve_exact(1);
            self.0.push(DirectoryView::new(session, now));
            self.0.len() - 1
        });
        &mut self.0[position]
    }

    pub(super) fn remove(&mut self, session: SessionId) {
        self.0.retain(|view| view.session != session);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &DirectoryView> {
        self.0.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut DirectoryView> {
        self.0.iter_mut()
    }
}
