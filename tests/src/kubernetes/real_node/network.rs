//! The addresses of a real node, and its link to the network that `scripts/isolate` makes for the
//! test program.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::atomic::{AtomicU8, Ordering},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{Command, component};

/// The test program's loopback, as nodes and pods reach it.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 87, 0, 1);

/// Where a pod reaches a server of the rig that listens on `loopback`.
pub fn for_pods(loopback: SocketAddr) -> SocketAddr {
    SocketAddr::from((GATEWAY, loopback.port()))
}

/// Fails unless this program runs under `scripts/isolate`. Anywhere else a node's link would be
/// made on the host.
pub(super) async fn require_isolation() -> Result<()> {
    let labelled = ip()?
        .args(["-oneline", "address", "show", "label", "lo:towline"])
        .ok()
        .await?;
    ensure!(
        !labelled.is_empty(),
        "a real node needs a network of its own: run `make test-node`, or scripts/isolate"
    );
    Ok(())
}

fn ip() -> Result<Command> {
    Ok(Command::new(component("ip")?))
}

/// 10.87.N.0/24, which holds one node, its load balancer and its pods.
#[derive(Clone, Copy)]
pub(super) struct Subnet(u8);

impl Subnet {
    pub(super) fn next() -> Result<Self> {
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let number = NEXT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |number| {
            number.checked_add(1)
        });
        number
            .map(Self)
            .map_err(|_| anyhow::anyhow!("one test program can start at most 254 real nodes"))
    }

    fn host(self, number: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 87, self.0, number)
    }

    fn cidr(self) -> String {
        format!("{}/24", self.host(0))
    }

    pub(super) fn node(self) -> Ipv4Addr {
        self.host(2)
    }

    pub(super) fn load_balancer(self) -> Ipv4Addr {
        self.host(3)
    }

    /// Pods are routed and not bridged, so Services work without the kernel's bridge filter.
    pub(super) fn cni_config(self) -> Value {
        let range =
            json!({"subnet": self.cidr(), "gateway": self.host(1), "rangeStart": self.host(10)});
        let ipam =
            json!({"type": "host-local", "ranges": [[range]], "routes": [{"dst": "0.0.0.0/0"}]});
        json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]})
    }

    /// The node's end of the link, as commands for `ip -batch`.
    pub(super) fn node_end(self) -> String {
        format!(
            "link set lo up\n\
             address add {node} peer {GATEWAY} dev eth0\n\
             link set eth0 up\n\
             route add default via {GATEWAY}\n",
            node = self.node(),
        )
    }

    /// Links the network of process `pid` to this program's. The link ends with that network.
    pub(super) async fn attach(self, pid: u32) -> Result<()> {
        let commands = format!(
            "link add {link} type veth peer name eth0 netns {pid}\n\
             address add {GATEWAY} peer {node} dev {link}\n\
             link set {link} up\n\
             route add {subnet} via {node}\n",
            link = format_args!("node{}", self.0),
            node = self.node(),
            subnet = self.cidr(),
        );
        ip()?
            .args(["-batch", "-"])
            .stdin(commands)
            .ok()
            .await
            .map(drop)
    }
}
