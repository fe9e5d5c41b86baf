//! The identities that single callers show in their nodes, in place of the client's.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Caller;
use super::node::Node;
use crate::config::Settings;
use crate::protocol::ClaimId;

/// Most callers have no entry, and then cost nothing here.
#[derive(Default)]
pub(super) struct Identities(BTreeMap<ClaimId, Arc<str>>);

impl Identities {
    pub(super) fn insert(&mut self, claim: ClaimId, identity: Arc<str>) {
        self.0.insert(claim, identity);
    }

    pub(super) fn remove(&mut self, claim: ClaimId) {
        self.0.remove(&claim);
    }

    pub(super) fn get(&self, caller: Caller) -> Option<&Arc<str>> {
        self.0.get(&caller.id)
    }

    /// Whether one node can stand for both callers. A node's identity is written once, when it is created.
    pub(super) fn are_alike(&self, first: Caller, second: Caller) -> bool {
        self.get(first) == self.get(second)
    }

    /// What one of our nodes shows. If the node or its caller is unknown, that is the client's identity.
    pub(super) fn shown_by<'a>(&'a self, node: Option<&Node>, settings: &'a Settings) -> &'a str {
        node.and_then(|node| self.get(node.life.caller()?)).map_or(&settings.identity, |identity| identity)
    }
}
