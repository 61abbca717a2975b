//! The agents that are connected to this broker, and the news that waits for each.

mod limit;
mod outbox;
mod stream_requests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use dashmap::DashMap;
pub(crate) use limit::SessionLimit;
pub(crate) use outbox::Outbox;
use parking_lot::Mutex;
pub(crate) use stream_requests::Summonses;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use towline_common::model::{clock::Time, states::Capability};
use towline_proto::v1::Summons;

use crate::{
    fleet::{
        Changes, Fleet, RecordKey,
        joining::Identity,
        links,
        records::{AssignmentKey, Key},
    },
    pki::AgentCertificate,
};

/// An agent that reads nothing misses those past this, and their askers time out.
const MAX_SUMMONSES: usize = 1024;

#[derive(Default)]
pub(crate) struct Sessions {
    open: DashMap<Key, Arc<Session>>,
    /// Sessions that have ended, but that the store could not be told of.
    unrecorded_ends: watch::Sender<BTreeSet<u64>>,
}

/// Which assignments changed, and the state in which they did. It is state, not a queue: it cannot outgrow the cluster.
pub(crate) struct Mail {
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) changed: BTreeSet<AssignmentKey>,
}

pub(crate) struct Session {
    pub(crate) number: u64,
    pub(crate) certificate: Arc<AgentCertificate>,
    mail: Mutex<Option<Mail>>,
    pub(crate) has_mail: Notify,
    summonses: Mutex<Vec<Summons>>,
    /// A session has one stream of reports, and so one budget for them.
    pub(crate) is_reporting: AtomicBool,
    heard: Mutex<(Instant, Time)>,
    ending: OnceLock<Status>,
    ended: CancellationToken,
}

impl Session {
    pub(crate) fn identity(&self) -> &Identity {
        &self.certificate.identity
    }

    pub(crate) fn take_mail(&self) -> Option<Mail> {
        self.mail.lock().take()
    }

    /// Asks the agent to open the stream that needs `capability`, and to name `ticket` in it.
    fn summon(&self, capability: Capability, ticket: u64) {
        let mut summonses = self.summonses.lock();
        if summonses.len() < MAX_SUMMONSES {
            summonses.push(Summons {
                capability: capability.to_string(),
                ticket,
            });
            self.has_mail.notify_one();
        }
    }

    pub(crate) fn take_summonses(&self) -> Vec<Summons> {
        std::mem::take(&mut self.summonses.lock())
    }

    pub(crate) fn hear(&self) {
        *self.heard.lock() = (Instant::now(), Time::now());
    }

    pub(crate) fn last_heard(&self) -> (Instant, Time) {
        *self.heard.lock()
    }

    /// Ends both of its streams. The first reason given is the one that the agent gets.
    pub(crate) fn end(&self, reason: Status) {
        drop(self.ending.set(reason));
        self.ended.cancel();
    }

    pub(crate) async fn ended(&self) -> Status {
        self.ended.cancelled().await;
        self.ending
            .get()
            .cloned()
            .unwrap_or_else(|| Status::unavailable("the broker is stopping"))
    }

    /// Revocation and fencing both come from the store, so they work whichever broker made the change.
    pub(crate) fn end_if_fenced(&self, fleet: &Fleet) {
        match fleet.member(self.identity(), None) {
            Err(refusal) => self.end(refusal.into()),
            Ok(cluster) if cluster.link.session > self.number => {
                self.end(links::superseded().into())
            }
            Ok(_) => {}
        }
    }
}

fn stale() -> Status {
    Status::unavailable(
        "the store cannot record that some agents have gone, so its status is stale; the broker's log says why",
    )
}

impl Sessions {
    pub(crate) fn open(
        &self,
        number: u64,
        certificate: Arc<AgentCertificate>,
        stop: &CancellationToken,
    ) -> Arc<Session> {
        let session = Arc::new(Session {
            number,
            certificate,
            mail: Mutex::default(),
            has_mail: Notify::new(),
            summonses: Mutex::default(),
            is_reporting: AtomicBool::new(false),
            heard: Mutex::new((Instant::now(), Time::now())),
            ending: OnceLock::new(),
            ended: stop.child_token(),
        });
        let mut current = self
            .open
            .entry(session.identity().cluster.clone())
            .or_insert_with(|| session.clone());
        if current.number < number {
            std::mem::replace(&mut *current, session.clone()).end(links::superseded().into());
        }
        session
    }

    pub(crate) fn mark_end(&self, number: u64, is_recorded: bool) {
        self.unrecorded_ends.send_if_modified(|ends| {
            if is_recorded {
                ends.remove(&number)
            } else {
                ends.insert(number)
            }
        });
    }

    pub(crate) fn check_ends_recorded(&self) -> Result<(), Status> {
        if self.unrecorded_ends.borrow().is_empty() {
            Ok(())
        } else {
            Err(stale())
        }
    }

    /// Waits until [`Self::check_ends_recorded`] would fail.
    pub(crate) async fn an_end_is_unrecorded(&self) -> Status {
        drop(
            self.unrecorded_ends
                .subscribe()
                .wait_for(|ends| !ends.is_empty())
                .await,
        );
        stale()
    }

    /// The session that another stream of the same agent belongs to.
    pub(crate) fn named(&self, identity: &Identity, number: u64) -> Result<Arc<Session>, Status> {
        let open = self
            .get(&identity.cluster)
            .filter(|it| it.number == number && it.identity().id == identity.id);
        open.ok_or_else(|| {
            Status::failed_precondition("this cluster has no open session with that number")
        })
    }

    pub(crate) fn close(&self, session: &Session) {
        self.open
            .remove_if(&session.identity().cluster, |_, current| {
                current.number == session.number
            });
    }

    pub(crate) fn get(&self, cluster: &Key) -> Option<Arc<Session>> {
        self.open.get(cluster).map(|session| session.clone())
    }

    pub(crate) fn all(&self) -> Vec<Arc<Session>> {
        self.open.iter().map(|session| session.clone()).collect()
    }

    /// The agents connect again, and compare what they hold.
    pub(crate) fn end_all(&self, why: &str) {
        self.all()
            .iter()
            .for_each(|session| session.end(Status::unavailable(why)));
    }

    /// Each session gets all of a commit's changes at once, so that it never sends half of an atomic apply.
    pub(crate) fn announce(&self, fleet: &Arc<Fleet>, changes: &Changes) {
        for record in &changes.records {
            if let RecordKey::Cluster(key) = record
                && let Some(session) = self.get(key)
            {
                session.end_if_fenced(fleet);
            }
        }
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        for key in &changes.directives {
            by_host
                .entry(key.cluster.host())
                .or_default()
                .push(key.clone());
        }
        for (session, keys) in by_host
            .into_iter()
            .filter_map(|(host, keys)| Some((self.get(&host)?, keys)))
        {
            let mut mail = session.mail.lock();
            let mut changed = mail.take().map(|mail| mail.changed).unwrap_or_default();
            changed.extend(keys);
            *mail = Some(Mail {
                fleet: fleet.clone(),
                changed,
            });
            session.has_mail.notify_one();
        }
    }
}
