//! Reaches the other brokers of the same store, over mutual TLS, for what is not stored: tunnels, errands and exports.

use std::sync::Arc;

use tonic::{Status, transport::Channel};
use towline_common::{
    model::clock::Time,
    runtime::net::{Address, Dialer, Trust},
};

use crate::{
    Broker,
    agents::sessions::Session,
    fleet::{Fleet, records::Key},
};

/// Where a cluster's agent is connected.
pub(crate) enum Route {
    Here(Arc<Session>),
    /// At the broker with this id.
    There(String),
    Offline,
}

impl Broker {
    /// `host` is the owner's record of the cluster. A request from a peer must not be passed on again.
    pub(crate) fn route(&self, host: &Key) -> Route {
        if let Some(session) = self.sessions.get(host) {
            return Route::Here(session);
        }
        let fleet = self.ledger.fleet();
        let holder = fleet
            .clusters
            .get(host)
            .filter(|cluster| cluster.link.connected)
            .map(|cluster| &cluster.link.broker);
        self.peers(&fleet)
            .into_iter()
            .find(|peer| Some(peer) == holder)
            .map_or(Route::Offline, Route::There)
    }

    /// The ids of the other brokers whose lease has not lapsed.
    pub(crate) fn peers(&self, fleet: &Fleet) -> Vec<String> {
        let own = self.lease.id();
        fleet
            .brokers
            .keys()
            .filter(|id| *id != own)
            .cloned()
            .collect()
    }

    /// Opens a new connection, which does not reconnect by itself.
    pub(crate) async fn dial_peer(&self, id: &str) -> Result<Channel, Status> {
        let fleet = self.ledger.fleet();
        let dial = async || {
            let address: Address = fleet
                .brokers
                .get(id)
                .ok_or("its lease has lapsed")?
                .address
                .parse::<Address>()
                .map_err(|error| error.to_string())?;
            let (certificate, key) = fleet
                .authority
                .issue_peer(Time::now())
                .map_err(|error| error.to_string())?;
            let dialer = Trust::bundle(&fleet.authority.bundle())
                .and_then(|trust| Dialer::new(trust, Some((&certificate, &key))))
                .map_err(|error| error.to_string())?;
            let dialled = dialer.dial_any(&[address]).await;
            dialled
                .map(|(_, channel)| channel)
                .map_err(|error| error.to_string())
        };
        dial().await.map_err(|problem: String| {
            Status::unavailable(format!(
                "another broker does not answer at its --peer-address: {problem}"
            ))
        })
    }
}
