//! Reads the frames in one direction of a client's connection, to count them and to lose a chosen one.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Direction, Shared, Traffic};
use crate::wire::{Request, Session, WriteReply};

/// Read as a length, the start of a TLS record or of a four-letter command is far above this.
const LONGEST_FRAME: usize = 64 << 20;

#[derive(Eq, PartialEq)]
enum Stage {
    Handshake,
    Frames,
    Opaque,
}

/// What the two directions of a connection have said.
#[derive(Default)]
pub(super) struct Dialogue {
    pub(super) granted: AtomicBool,
    /// The xids of the unanswered creates of contenders.
    creates: Mutex<HashSet<i32>>,
}

pub(super) struct Passed {
    pub(super) bytes: Vec<u8>,
    pub(super) then_reset: bool,
}

pub(super) struct Tap<'a> {
    shared: &'a Shared,
    direction: Direction,
    dialogue: &'a Dialogue,
    stage: Stage,
    pending: Vec<u8>,
}

impl<'a> Tap<'a> {
    pub(super) fn new(shared: &'a Shared, direction: Direction, dialogue: &'a Dialogue) -> Self {
        let stage = if shared.traffic == Traffic::Client { Stage::Handshake } else { Stage::Opaque };
        Self { shared, direction, dialogue, stage, pending: Vec::new() }
    }

    /// Takes the bytes that were read, and gives those to forward: whole frames only.
    pub(super) fn pass(&mut self, input: &[u8]) -> Passed {
        let mut bytes = std::mem::take(&mut self.pending);
        bytes.extend_from_slice(input);
        let mut end = 0;
        while self.stage != Stage::Opaque {
            let Some((length, rest)) = bytes[end..].split_first_chunk() else { break };
            let length = u32::from_be_bytes(*length) as usize;
            if length > LONGEST_FRAME {
                self.stage = Stage::Opaque;
            }
            let Some(frame) = rest.get(..length) else { break };
            if self.note(frame) && self.shared.state().trap.take_if(|half| *half == self.direction).is_some() {
                bytes.truncate(end);
                return Passed { bytes, then_reset: true };
            }
            end += 4 + length;
        }
        if self.stage != Stage::Opaque {
            self.pending = bytes.split_off(end);
        }
        Passed { bytes, then_reset: false }
    }

    /// Records a frame, and tells whether it asks for a contender's node or reports one created.
    fn note(&mut self, frame: &[u8]) -> bool {
        match (std::mem::replace(&mut self.stage, Stage::Frames), self.direction) {
            (Stage::Handshake, Direction::Requests) => false,
            (Stage::Handshake, Direction::Replies) => {
                let session = Session::parse(frame);
                self.dialogue.granted.store(session.is_some(), Ordering::Relaxed);
                let sessions = &mut self.shared.state().sessions;
                sessions.extend(session.filter(|session| !sessions.contains(session)));
                false
            }
            (_, Direction::Requests) => Request::parse(frame).is_some_and(|request| {
                *self.shared.state().requests.entry(request.opcode).or_default() += 1;
                request.creates_contender && self.dialogue.creates.lock().unwrap().insert(request.xid)
            }),
            (_, Direction::Replies) => WriteReply::parse(frame)
                .is_some_and(|reply| self.dialogue.creates.lock().unwrap().remove(&reply.xid) && reply.succeeded),
        }
    }
}
