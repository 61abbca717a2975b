//! Leader election: compare-and-swap on a Lease, timed by each replica's own monotonic clock.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{PostParams, WatchParams},
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{model::text::causes, runtime::server::Monitor};

/// How long this replica may act as the leader. Where no election is held, that is for ever.
#[derive(Clone, Default)]
pub struct Leadership(Arc<Mutex<Option<Instant>>>);

impl Leadership {
    pub fn holds(&self) -> bool {
        self.0.lock().is_none_or(|end| Instant::now() < end)
    }
}

type Note = (&'static str, Box<dyn Fn() -> String + Send + Sync>);

pub struct Election {
    leases: Api<Lease>,
    name: String,
    monitor: Monitor,
    candidate: String,
    duration: Duration,
    term: Leadership,
    annotation: Option<Note>,
    /// The Lease as last seen, and when it was first seen so.
    seen: Option<(Lease, Instant)>,
}

enum Attempt {
    Won,
    HeldBy(String, Instant),
    /// Another replica wrote first.
    Lost,
}

impl Election {
    pub fn new(
        client: Client,
        monitor: Monitor,
        namespace: &str,
        name: &str,
        duration: Duration,
    ) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| name.into());
        let candidate = format!("{host}_{:08x}", fastrand::u32(..));
        Self {
            leases: Api::namespaced(client, namespace),
            name: name.into(),
            monitor,
            candidate,
            duration,
            term: Leadership::default(),
            annotation: None,
            seen: None,
        }
    }

    /// Keeps `term` up to date.
    pub fn with_term(self, term: Leadership) -> Self {
        Self { term, ..self }
    }

    /// Writes an annotation with each renewal, which tells others how the leader is doing at no extra cost.
    pub fn with_annotation(
        self,
        key: &'static str,
        value: impl Fn() -> String + Send + Sync + 'static,
    ) -> Self {
        Self {
            annotation: Some((key, Box::new(value))),
            ..self
        }
    }

    /// Returns once this replica leads. A standby counts as ready, or no rolling update could finish.
    pub async fn win(&mut self) {
        let changed = Notify::new();
        let watch = notify_on_change(self.leases.clone(), self.name.clone(), &changed);
        let campaign = async {
            let mut known_leader = String::new();
            loop {
                let mut retry = Instant::now() + self.duration / 3;
                match self.attempt().await {
                    Some(Attempt::Won) => return,
                    Some(Attempt::HeldBy(leader, until)) => {
                        retry = retry.min(until);
                        if std::mem::replace(&mut known_leader, leader) != known_leader {
                            tracing::info!(leader = known_leader, "standing by");
                        }
                    }
                    Some(Attempt::Lost) | None => {
                        retry = retry.min(Instant::now() + Duration::from_secs(1))
                    }
                }
                drop(tokio::time::timeout_at(retry, changed.notified()).await);
            }
        };
        tokio::select! { () = campaign => tracing::info!("leading"), never = watch => match never {} }
    }

    /// Returns once another replica leads. While the API server is away nobody can, and only the term runs out.
    pub async fn hold(&mut self) {
        let mut pause = self.duration / 3;
        loop {
            tokio::time::sleep(pause).await;
            pause = match self.attempt().await {
                Some(Attempt::Won) => self.duration / 3,
                Some(Attempt::HeldBy(leader, _)) => {
                    return tracing::warn!(leader, "another replica has taken the Lease");
                }
                Some(Attempt::Lost) | None => (self.duration / 10).min(Duration::from_secs(1)),
            };
        }
    }

    /// Lets a standby take over at once.
    pub async fn resign(&mut self) {
        *self.term.0.lock() = Some(Instant::now());
        let release = async {
            let mut lease = self.leases.get(&self.name).await?;
            if lease
                .spec
                .get_or_insert_default()
                .holder_identity
                .take()
                .as_ref()
                == Some(&self.candidate)
            {
                lease
                    .metadata
                    .annotations
                    .iter_mut()
                    .zip(&self.annotation)
                    .for_each(|(annotations, (key, _))| drop(annotations.remove(*key)));
                self.leases
                    .replace(&self.name, &PostParams::default(), &lease)
                    .await?;
            }
            Ok::<_, kube::Error>(())
        };
        drop(tokio::time::timeout(Duration::from_secs(2), release).await);
    }

    /// None if the API server could not be asked.
    async fn attempt(&mut self) -> Option<Attempt> {
        let problem = match tokio::time::timeout(
            (self.duration / 3).max(Duration::from_secs(2)),
            self.try_acquire_or_renew(),
        )
        .await
        {
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => return Some(Attempt::Lost),
            Ok(Ok(attempt)) => {
                self.monitor.unblock("lease");
                return Some(attempt);
            }
            Ok(Err(kube::Error::Api(status))) => status.message,
            Ok(Err(error)) => causes(&error),
            Err(_) => "the API server did not answer in time".into(),
        };
        if self.monitor.block("lease", &problem) {
            tracing::warn!("cannot take or renew the Lease: {problem}");
        }
        None
    }

    async fn try_acquire_or_renew(&mut self) -> Result<Attempt, kube::Error> {
        let found = self.leases.get_opt(&self.name).await?;
        if let Some(lease) = found
            .as_ref()
            .filter(|lease| self.seen.as_ref().is_none_or(|(seen, _)| seen != *lease))
        {
            self.seen = Some((lease.clone(), Instant::now()));
        }
        // A Lease that was deleted still binds until it would have lapsed: its holder may not know yet.
        let old = self
            .seen
            .as_ref()
            .and_then(|(lease, _)| lease.spec.clone())
            .unwrap_or_default();
        let is_ours = old.holder_identity.as_ref() == Some(&self.candidate);
        if let (Some(holder), Some((_, since))) = (
            old.holder_identity
                .filter(|holder| !is_ours && !holder.is_empty()),
            &self.seen,
        ) {
            let until =
                *since + Duration::from_secs(old.lease_duration_seconds.unwrap_or(0).max(0) as u64);
            if until > Instant::now() {
                return Ok(Attempt::HeldBy(holder, until));
            }
        }
        let (exists, now, sent) = (
            found.is_some(),
            Some(MicroTime(Timestamp::now())),
            Instant::now(),
        );
        let mut metadata = found.map_or_else(
            || ObjectMeta {
                name: Some(self.name.clone()),
                ..ObjectMeta::default()
            },
            |lease| lease.metadata,
        );
        if let Some((key, value)) = &self.annotation {
            metadata
                .annotations
                .get_or_insert_default()
                .insert((*key).into(), value());
        }
        let spec = LeaseSpec {
            holder_identity: Some(self.candidate.clone()),
            lease_duration_seconds: Some(self.duration.as_secs_f64().ceil() as i32),
            acquire_time: if is_ours {
                old.acquire_time
            } else {
                now.clone()
            },
            renew_time: now,
            lease_transitions: Some(
                old.lease_transitions
                    .map_or(0, |count| count.saturating_add((!is_ours).into())),
            ),
            ..LeaseSpec::default()
        };
        let (lease, options) = (
            Lease {
                metadata,
                spec: Some(spec),
            },
            PostParams::default(),
        );
        let written = if exists {
            self.leases.replace(&self.name, &options, &lease).await
        } else {
            self.leases.create(&options, &lease).await
        };
        self.seen = Some((written?, Instant::now()));
        // The margin lets a write that starts at the last moment land before a successor begins.
        *self.term.0.lock() = Some(sent + self.duration * 4 / 5);
        Ok(Attempt::Won)
    }
}

/// Only a shortcut: if the watch fails, the standby's own rounds still find the Lease free.
async fn notify_on_change(leases: Api<Lease>, name: String, changed: &Notify) -> Infallible {
    loop {
        if let Ok(events) = leases
            .watch(
                &WatchParams::default().fields(&format!("metadata.name={name}")),
                "0",
            )
            .await
        {
            events
                .take_while(|event| std::future::ready(event.is_ok()))
                .for_each(async |_| changed.notify_one())
                .await;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
