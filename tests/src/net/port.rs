//! Loopback ports that stay reserved while their server is down.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    ops::Range,
};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

/// Below the range from which systems pick the ports of outgoing connections, so none of those can
/// take one.
const CANDIDATES: Range<u16> = 15_000..30_000;

/// A free TCP port. It displays as `127.0.0.1:PORT`.
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number: a lock that every rig on the machine sees, and that dies
    /// with its holder.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        (0..1000)
            .find_map(|_| Self::claim(fastrand::u16(CANDIDATES)).ok())
            .context("no loopback port is free")
    }

    fn claim(number: u16) -> Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let lock = UdpSocket::bind(address)?;
        // Never listening, the probe cannot block the server even if a child that is being forked
        // holds it a moment.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        probe.set_reuse_address(true)?;
        probe.bind(&address.into())?;
        Ok(Self {
            address,
            _lock: lock,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(formatter)
    }
}
