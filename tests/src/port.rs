//! Loopback ports that stay ours while nothing listens on them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the ephemeral ranges of Linux and macOS, so that no outgoing connection takes a port between two listeners.
const CANDIDATES: Range<u16> = 10_000..30_000;

/// A free TCP port on 127.0.0.1, which no other test in any process is given until this is dropped.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is the reservation: it is exclusive, and the kernel frees it if we die.
    _claim: UdpSocket,
}

impl Port {
    /// Reserves a port.
    pub fn reserve() -> Self {
        let claim = |number| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
            let claim = UdpSocket::bind(address).ok()?;
            // Bound but never listening, so a copy that a concurrent fork holds cannot block the real listener.
            let probe = tokio::net::TcpSocket::new_v4().ok()?;
            probe.bind(address).ok()?;
            probe.set_reuseaddr(true).ok()?;
            Some(Self { address, _claim: claim })
        };
        (0..1000).find_map(|_| claim(fastrand::u16(CANDIDATES))).expect("no free port on 127.0.0.1")
    }

    /// `127.0.0.1:<number>`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.address.port()
    }

    pub(crate) fn listen(&self) -> TcpListener {
        TcpListener::bind(self.address).unwrap_or_else(|error| panic!("cannot listen on {}: {error}", self.address))
    }
}
