//! The little of ZooKeeper's protocols that faults need. A frame here is without its length prefix.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The codes of client requests, for [`Proxy::requests`](crate::Proxy::requests).
#[expect(missing_docs, reason = "the names are ZooKeeper's")]
pub mod opcode {
    pub const CREATE: i32 = 1;
    pub const DELETE: i32 = 2;
    pub const EXISTS: i32 = 3;
    pub const GET_DATA: i32 = 4;
    pub const SET_DATA: i32 = 5;
    pub const GET_CHILDREN: i32 = 8;
    pub const SYNC: i32 = 9;
    pub const PING: i32 = 11;
    pub const GET_CHILDREN2: i32 = 12;
    pub const CHECK: i32 = 13;
    pub const MULTI: i32 = 14;
    pub const CREATE2: i32 = 15;
    pub const REMOVE_WATCHES: i32 = 18;
    pub const CREATE_CONTAINER: i32 = 19;
    pub const MULTI_READ: i32 = 22;
    pub const AUTH: i32 = 100;
    pub const SET_WATCHES: i32 = 101;
    pub const CLOSE_SESSION: i32 = -11;
}

const EPHEMERAL_SEQUENTIAL: i32 = 3;
const FAILED_OPERATION: i32 = -1;
const THROTTLED: i32 = -127;
const QUORUM_PING: i32 = 5;

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn int(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn long(&mut self) -> Option<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// A length of -1 stands for null.
    fn buffer(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.int()?).unwrap_or(0);
        self.0.split_off(..length)
    }

    /// Reads one write, and tells whether it creates an ephemeral sequential node.
    fn write_creates_contender(&mut self, opcode: i32) -> Option<bool> {
        match opcode {
            opcode::CREATE | opcode::CREATE2 | opcode::CREATE_CONTAINER => {
                let (_path, _data) = (self.buffer()?, self.buffer()?);
                for _ in 0..self.int()? {
                    let (_permissions, _scheme, _id) = (self.int()?, self.buffer()?, self.buffer()?);
                }
                Some(self.int()? == EPHEMERAL_SEQUENTIAL)
            }
            opcode::DELETE | opcode::CHECK => self.buffer().and(self.int()).map(|_| false),
            opcode::SET_DATA => self.buffer().and(self.buffer()).and(self.int()).map(|_| false),
            opcode::MULTI => loop {
                let (opcode, [_done], _error) = (self.int()?, self.array()?, self.int()?);
                if self.write_creates_contender(opcode)? {
                    return Some(true);
                }
            },
            _ => None,
        }
    }
}

pub(crate) struct Request {
    pub(crate) xid: i32,
    pub(crate) opcode: i32,
    pub(crate) creates_contender: bool,
}

impl Request {
    pub(crate) fn parse(frame: &[u8]) -> Option<Self> {
        let mut fields = Fields(frame);
        let (xid, opcode) = (fields.int()?, fields.int()?);
        Some(Self { xid, opcode, creates_contender: fields.write_creates_contender(opcode) == Some(true) })
    }
}

/// A request that changes nothing and sets no watch: whether the root exists.
pub(crate) fn harmless_request(xid: i32) -> Vec<u8> {
    let (path_length, watch) = (1_i32.to_be_bytes(), [0]);
    [&xid.to_be_bytes()[..], &opcode::EXISTS.to_be_bytes(), &path_length, b"/", &watch].concat()
}

/// The reply of a server that has throttled a request.
pub(crate) fn throttled_reply(xid: i32, zxid: i64) -> Vec<u8> {
    [&xid.to_be_bytes()[..], &zxid.to_be_bytes(), &THROTTLED.to_be_bytes()].concat()
}

/// Puts the length before a frame.
pub(crate) fn framed(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

/// A packet from a follower or an observer to its leader. It has no length prefix.
pub(crate) struct QuorumPacket {
    pub(crate) length: usize,
    pub(crate) is_ping_reply: bool,
}

impl QuorumPacket {
    /// Reads the packet at the start of `bytes`, or gives `None` if it is not complete yet.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (kind, _zxid, _data) = (fields.int()?, fields.long()?, fields.buffer()?);
        for _ in 0..fields.int()? {
            let (_scheme, _id) = (fields.buffer()?, fields.buffer()?);
        }
        Some(Self { length: bytes.len() - fields.0.len(), is_ping_reply: kind == QUORUM_PING })
    }
}

pub(crate) struct WriteReply {
    pub(crate) xid: i32,
    pub(crate) zxid: i64,
    pub(crate) succeeded: bool,
}

impl WriteReply {
    pub(crate) fn parse(frame: &[u8]) -> Option<Self> {
        let mut fields = Fields(frame);
        let (xid, zxid, error) = (fields.int()?, fields.long()?, fields.int()?);
        // A multi reports its failure in its body.
        Some(Self { xid, zxid, succeeded: error == 0 && fields.int() != Some(FAILED_OPERATION) })
    }
}

/// What a server's handshake grants.
#[derive(Clone, Eq, PartialEq)]
pub(crate) struct Session {
    pub(crate) id: i64,
    timeout_ms: i32,
    password: [u8; 16],
}

impl Session {
    /// `None` if the server says that the session has expired.
    pub(crate) fn parse(frame: &[u8]) -> Option<Self> {
        let mut fields = Fields(frame);
        let (_version, timeout_ms, id) = (fields.int()?, fields.int()?, fields.long()?);
        (timeout_ms > 0).then_some(Self { id, timeout_ms, password: fields.buffer()?.try_into().ok()? })
    }

    /// Ends the session behind its owner's back. Succeeds only once the server calls it expired.
    pub(crate) async fn expire(&self, server: SocketAddr) -> io::Result<()> {
        let (version, last_zxid, password_length, read_only) = ([0; 4], [0; 8], 16_i32.to_be_bytes(), [0]);
        let (timeout, id) = (self.timeout_ms.to_be_bytes(), self.id.to_be_bytes());
        let attach = [&version[..], &last_zxid, &timeout, &id, &password_length, &self.password, &read_only].concat();
        let close = [1_i32.to_be_bytes(), opcode::CLOSE_SESSION.to_be_bytes()].concat();
        let attempts = async {
            loop {
                let mut stream = TcpStream::connect(server).await?;
                if Self::parse(&exchange(&mut stream, &attach).await?).is_none() {
                    return Ok(());
                }
                exchange(&mut stream, &close).await?;
            }
        };
        tokio::time::timeout(Duration::from_secs(5), attempts).await?
    }
}

async fn exchange(stream: &mut TcpStream, frame: &[u8]) -> io::Result<Vec<u8>> {
    stream.write_all(&framed(frame)).await?;
    let mut reply = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut reply).await?;
    Ok(reply)
}
