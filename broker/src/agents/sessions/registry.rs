//! The open sessions, by cluster, and how each hears of a commit.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use dashmap::DashMap;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    error::{EndReason, SessionError},
    session::{PendingDirectives, Session},
};
use crate::{
    fleet::{Changes, Fleet, RecordKey, auth::identity::Identity, records::Key},
    pki::AgentCertificate,
};

#[derive(Default)]
pub(crate) struct Sessions {
    /// By the owner's record of the cluster.
    open: DashMap<Key, Arc<Session>>,
    /// The last fleet of whose changes every session has heard.
    announced: RwLock<Arc<Fleet>>,
    /// Sessions that have ended, but that the store could not be told of.
    unrecorded_ends: watch::Sender<BTreeSet<u64>>,
}

impl Sessions {
    /// Ends the cluster's older session, if it has one here.
    pub(crate) fn open(
        &self,
        number: u64,
        certificate: Arc<AgentCertificate>,
        stop: &CancellationToken,
    ) -> Arc<Session> {
        let session = Arc::new(Session::new(number, certificate, stop));
        let cluster = session.identity().cluster.clone();
        let mut current = self.open.entry(cluster).or_insert_with(|| session.clone());
        if current.number < number {
            current.end_as_superseded();
            *current = session.clone();
        }
        session
    }

    /// Leaves a newer session of the same cluster alone.
    pub(crate) fn close(&self, session: &Session) {
        let cluster = &session.identity().cluster;
        self.open
            .remove_if(cluster, |_, current| current.number == session.number);
    }

    pub(crate) fn get(&self, cluster: &Key) -> Option<Arc<Session>> {
        self.open.get(cluster).map(|session| session.clone())
    }

    /// The session that another stream of the same agent belongs to.
    pub(crate) fn find(
        &self,
        identity: &Identity,
        number: u64,
    ) -> Result<Arc<Session>, SessionError> {
        self.get(&identity.cluster)
            .filter(|session| session.number == number && session.identity().id == identity.id)
            .ok_or(SessionError::NotOpen)
    }

    pub(crate) fn all(&self) -> Vec<Arc<Session>> {
        self.open.iter().map(|session| session.clone()).collect()
    }

    /// The agents connect again, and compare what they hold.
    pub(crate) fn end_all(&self, reason: impl Fn() -> EndReason) {
        for session in self.all() {
            session.end(reason());
        }
    }

    /// Each session gets all of a commit's changes at once, so that it never sends half of an
    /// atomic apply.
    pub(crate) fn on_commit(&self, fleet: &Arc<Fleet>, changes: &Changes) {
        for record in &changes.records {
            if let RecordKey::Cluster(key) = record
                && let Some(session) = self.get(key)
            {
                session.end_if_fenced(fleet);
            }
        }
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        for host in self.hosts_with_new_freezes(fleet, changes) {
            by_host.entry(host).or_default();
        }
        for key in &changes.directives {
            by_host
                .entry(key.cluster.host())
                .or_default()
                .push(key.clone());
        }
        for (host, keys) in by_host {
            if let Some(session) = self.get(&host) {
                session.add_directives(fleet, keys);
            }
        }
        let earlier = std::mem::replace(&mut *self.announced.write(), fleet.clone());
        drop(earlier);
    }

    pub(crate) fn take_directives(&self, session: &Session) -> Option<PendingDirectives> {
        session.take_directives(|| self.announced.read().clone())
    }

    /// Some may have none, which their sessions find out.
    fn hosts_with_new_freezes(&self, fleet: &Fleet, changes: &Changes) -> Vec<Key> {
        let mut hosts = Vec::new();
        for record in &changes.records {
            match record {
                RecordKey::Freeze(key) => match key.cluster() {
                    Some(cluster) => hosts.push(cluster.host()),
                    None => return self.open.iter().map(|it| it.key().clone()).collect(),
                },
                // Its labels may have taken it into a scope, or out of one.
                RecordKey::Cluster(key) if !fleet.freezes.is_empty() => hosts.push(key.host()),
                _ => {}
            }
        }
        hosts
    }

    pub(crate) fn mark_end_unrecorded(&self, number: u64) {
        self.unrecorded_ends
            .send_if_modified(|ends| ends.insert(number));
    }

    pub(crate) fn mark_end_recorded(&self, number: u64) {
        self.unrecorded_ends
            .send_if_modified(|ends| ends.remove(&number));
    }

    /// Fails while the store shows an agent as connected that has gone.
    pub(crate) fn check_status_is_fresh(&self) -> Result<(), SessionError> {
        if !self.unrecorded_ends.borrow().is_empty() {
            return Err(SessionError::StaleStatus);
        }
        Ok(())
    }

    /// Waits until [`Self::check_status_is_fresh`] would fail.
    pub(crate) async fn status_turns_stale(&self) -> SessionError {
        let mut ends = self.unrecorded_ends.subscribe();
        // It cannot fail, as `self` holds the sender.
        drop(ends.wait_for(|ends| !ends.is_empty()).await);
        SessionError::StaleStatus
    }
}
