//! Reads the frames in one direction of a client's connection, to count them and to lose or replace chosen ones.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Direction, Shared, State, Traffic};
use crate::wire::{self, Request, Session, WriteReply};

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
    /// The xids of the unanswered requests that are to be reported as throttled.
    throttled: Mutex<HashSet<i32>>,
}

/// What becomes of a frame.
enum Fate {
    Forward,
    Replace(Vec<u8>),
    /// The connection is reset in its place.
    Reset,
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
        let mut unread = std::mem::take(&mut self.pending);
        unread.extend_from_slice(input);
        let (mut bytes, mut start) = (Vec::new(), 0);
        while self.stage != Stage::Opaque {
            let Some((length, rest)) = unread[start..].split_first_chunk() else { break };
            let length = u32::from_be_bytes(*length) as usize;
            if length > LONGEST_FRAME {
                self.stage = Stage::Opaque;
            }
            let Some(frame) = rest.get(..length) else { break };
            let end = start + 4 + length;
            match self.note(frame) {
                Fate::Forward => bytes.extend_from_slice(&unread[start..end]),
                Fate::Replace(other) => bytes.extend(wire::framed(&other)),
                Fate::Reset => return Passed { bytes, then_reset: true },
            }
            start = end;
        }
        unread.drain(..start);
        if self.stage == Stage::Opaque {
            bytes.append(&mut unread);
        }
        self.pending = unread;
        Passed { bytes, then_reset: false }
    }

    /// Records a frame, and decides what becomes of it.
    fn note(&mut self, frame: &[u8]) -> Fate {
        match (std::mem::replace(&mut self.stage, Stage::Frames), self.direction) {
            (Stage::Handshake, Direction::Requests) => Fate::Forward,
            (Stage::Handshake, Direction::Replies) => {
                let session = Session::parse(frame);
                self.dialogue.granted.store(session.is_some(), Ordering::Relaxed);
                let sessions = &mut self.shared.state().sessions;
                sessions.extend(session.filter(|session| !sessions.contains(session)));
                Fate::Forward
            }
            (_, Direction::Requests) => Request::parse(frame).map_or(Fate::Forward, |it| self.note_request(&it)),
            (_, Direction::Replies) => WriteReply::parse(frame).map_or(Fate::Forward, |it| self.note_reply(&it)),
        }
    }

    fn note_request(&self, request: &Request) -> Fate {
        let mut state = self.shared.state();
        *state.requests.entry(request.opcode).or_default() += 1;
        if state.fatal_opcode == Some(request.opcode) {
            return Fate::Reset;
        }
        if let Some(left @ 1..) = state.to_throttle.get_mut(&request.opcode) {
            *left -= 1;
            self.dialogue.throttled.lock().unwrap().insert(request.xid);
            // The server answers the stand-in in its turn, which keeps the replies in order.
            return Fate::Replace(wire::harmless_request(request.xid));
        }
        if !request.creates_contender {
            return Fate::Forward;
        }
        self.dialogue.creates.lock().unwrap().insert(request.xid);
        self.fate_of_create(&mut state)
    }

    fn note_reply(&self, reply: &WriteReply) -> Fate {
        if self.dialogue.throttled.lock().unwrap().remove(&reply.xid) {
            return Fate::Replace(wire::throttled_reply(reply.xid, reply.zxid));
        }
        let answers_create = self.dialogue.creates.lock().unwrap().remove(&reply.xid);
        if answers_create && reply.succeeded { self.fate_of_create(&mut self.shared.state()) } else { Fate::Forward }
    }

    /// For a frame that asks for a contender's node, or reports one created.
    fn fate_of_create(&self, state: &mut State) -> Fate {
        let Some(trap) = state.trap.as_mut().filter(|trap| trap.half == self.direction) else { return Fate::Forward };
        if trap.spared > 0 {
            trap.spared -= 1;
            return Fate::Forward;
        }
        state.trap = None;
        Fate::Reset
    }
}
