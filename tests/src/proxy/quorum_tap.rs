//! Reads what a follower or an observer sends to its leader, to find its ping replies.

use super::{Fault, Shared};
use crate::wire::QuorumPacket;

pub(super) struct QuorumTap<'a> {
    shared: &'a Shared,
    /// The start of a packet whose end has not arrived.
    pending: Vec<u8>,
}

impl<'a> QuorumTap<'a> {
    pub(super) fn new(shared: &'a Shared) -> Self {
        Self { shared, pending: Vec::new() }
    }

    /// Takes the bytes that were read, before they are forwarded.
    pub(super) fn note(&mut self, input: &[u8]) {
        self.pending.extend_from_slice(input);
        let mut start = 0;
        while let Some(packet) = QuorumPacket::parse(&self.pending[start..]) {
            start += packet.length;
            if packet.is_ping_reply {
                let mut state = self.shared.state();
                state.ping_replies += 1;
                if std::mem::take(&mut state.silence_before_ping_reply) {
                    state.fault = Fault::Silent;
                }
            }
        }
        self.pending.drain(..start);
    }
}
