//! Works out under which addresses the broker is known.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use towline_common::model::address::Address;

use crate::options::{Options, PeerAddress};

pub(super) struct Addresses {
    /// For a client on this machine.
    pub(super) local: Address,
    /// For join tokens.
    pub(super) advertised: Address,
    /// For the serving certificate and admin.yaml. The local one is first.
    pub(super) all: Vec<Address>,
}

impl Addresses {
    pub(super) fn new(options: &Options, listening: SocketAddr) -> Self {
        if listening.ip().is_unspecified() && options.advertise.is_empty() {
            tracing::warn!(
                "join tokens will name this machine's loopback address; set --advertise to the address that agents dial"
            );
        }
        let local = local_address(listening);
        let advertised = options.advertise.first().unwrap_or(&local).clone();
        let others = options.advertise.iter().filter(|other| **other != local);
        let mut all = vec![local.clone()];
        all.extend(others.cloned());
        Self {
            local,
            advertised,
            all,
        }
    }
}

/// Where the other brokers of the same store reach this one.
pub(super) fn peer_address(options: &Options, listening: SocketAddr) -> Address {
    match options.peer_address.clone() {
        Some(PeerAddress::Whole(address)) => address,
        Some(PeerAddress::Ip(ip)) => SocketAddr::new(ip, listening.port()).into(),
        None => {
            if listening.ip().is_unspecified() {
                tracing::warn!(
                    "brokers on other machines cannot reach this one; set --peer-address"
                );
            }
            local_address(listening)
        }
    }
}

/// Where a client on this machine finds the port.
fn local_address(mut listening: SocketAddr) -> Address {
    match listening.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => listening.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(ip) if ip.is_unspecified() => listening.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    listening.into()
}
