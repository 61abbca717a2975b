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

/// The name under which the monitor is told that the Lease cannot be taken or renewed.
pub const LEASE_BLOCKER: &str = "lease";
/// The longest wait after an attempt or a watch that failed.
const RETRY_DELAY: Duration = Duration::from_secs(1);
const MIN_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

/// How long this replica may act as the leader. Where no election is held, that is for ever.
#[derive(Clone, Default)]
pub struct Leadership(Arc<Mutex<Option<Instant>>>);

impl Leadership {
    pub fn holds(&self) -> bool {
        self.0.lock().is_none_or(|end| Instant::now() < end)
    }
}

/// Written on the Lease with each renewal.
struct Annotation {
    key: &'static str,
    value: Box<dyn Fn() -> String + Send + Sync>,
}

/// The Lease as last seen, and when it was first seen so.
struct Observed {
    lease: Lease,
    since: Instant,
}

/// One replica's part in an election: it calls `win`, then `hold`, and at its end `resign`.
pub struct Election {
    leases: Api<Lease>,
    name: String,
    monitor: Monitor,
    /// This replica's `holderIdentity`.
    candidate: String,
    duration: Duration,
    leadership: Leadership,
    annotation: Option<Annotation>,
    observed: Option<Observed>,
}

/// How one try to take or renew the Lease ended.
enum Attempt {
    Won,
    HeldBy {
        leader: String,
        until: Instant,
    },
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
            leadership: Leadership::default(),
            annotation: None,
            observed: None,
        }
    }

    /// Keeps `leadership` up to date.
    pub fn with_leadership(self, leadership: Leadership) -> Self {
        Self { leadership, ..self }
    }

    /// Writes an annotation with each renewal, which tells others how the leader is doing at no
    /// extra cost.
    pub fn with_annotation(
        self,
        key: &'static str,
        value: impl Fn() -> String + Send + Sync + 'static,
    ) -> Self {
        Self {
            annotation: Some(Annotation {
                key,
                value: Box::new(value),
            }),
            ..self
        }
    }

    /// Returns once this replica leads. A standby counts as ready, or no rolling update could
    /// finish.
    pub async fn win(&mut self) {
        let changed = Notify::new();
        let watch = notify_on_change(self.leases.clone(), self.name.clone(), &changed);
        let campaign = async {
            let mut known_leader = String::new();
            loop {
                let mut retry = Instant::now() + self.duration / 3;
                match self.attempt().await {
                    Some(Attempt::Won) => return,
                    Some(Attempt::HeldBy { leader, until }) => {
                        retry = retry.min(until);
                        if leader != known_leader {
                            tracing::info!(leader, "standing by");
                            known_leader = leader;
                        }
                    }
                    Some(Attempt::Lost) | None => {
                        retry = retry.min(Instant::now() + RETRY_DELAY);
                    }
                }
                // A change and the end of the wait alike start the next attempt.
                drop(tokio::time::timeout_at(retry, changed.notified()).await);
            }
        };
        tokio::select! {
            () = campaign => tracing::info!("leading"),
            never = watch => match never {},
        }
    }

    /// Returns once another replica leads. While the API server is away nobody can, and only the
    /// lease runs out.
    pub async fn hold(&mut self) {
        let mut pause = self.duration / 3;
        loop {
            tokio::time::sleep(pause).await;
            pause = match self.attempt().await {
                Some(Attempt::Won) => self.duration / 3,
                Some(Attempt::HeldBy { leader, .. }) => {
                    return tracing::warn!(leader, "another replica has taken the Lease");
                }
                Some(Attempt::Lost) | None => (self.duration / 10).min(RETRY_DELAY),
            };
        }
    }

    /// Lets a standby take over at once.
    pub async fn resign(&mut self) {
        *self.leadership.0.lock() = Some(Instant::now());
        // If this fails or is late, the standby waits for the Lease to lapse.
        drop(tokio::time::timeout(RESIGN_TIMEOUT, self.release()).await);
    }

    async fn release(&self) -> Result<(), kube::Error> {
        let mut lease = self.leases.get(&self.name).await?;
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(&self.candidate) {
            return Ok(());
        }
        spec.holder_identity = None;
        if let Some(annotation) = &self.annotation
            && let Some(annotations) = &mut lease.metadata.annotations
        {
            annotations.remove(annotation.key);
        }
        self.leases
            .replace(&self.name, &PostParams::default(), &lease)
            .await?;
        Ok(())
    }

    /// None if the API server could not be asked.
    async fn attempt(&mut self) -> Option<Attempt> {
        let timeout = (self.duration / 3).max(MIN_ATTEMPT_TIMEOUT);
        let problem = match tokio::time::timeout(timeout, self.try_acquire_or_renew()).await {
            Ok(Ok(attempt)) => {
                self.monitor.unblock(LEASE_BLOCKER);
                return Some(attempt);
            }
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => return Some(Attempt::Lost),
            Ok(Err(kube::Error::Api(status))) => status.message,
            Ok(Err(error)) => causes(&error),
            Err(_) => "the API server did not answer in time".into(),
        };
        if self.monitor.block(LEASE_BLOCKER, &problem) {
            tracing::warn!("cannot take or renew the Lease: {problem}");
        }
        None
    }

    async fn try_acquire_or_renew(&mut self) -> Result<Attempt, kube::Error> {
        let found = self.leases.get_opt(&self.name).await?;
        if let Some(lease) = &found
            && self.observed.as_ref().is_none_or(|old| old.lease != *lease)
        {
            self.observe(lease.clone());
        }
        if let Some(held) = self.held_by_another() {
            return Ok(held);
        }
        let sent = Instant::now();
        let options = PostParams::default();
        let written = match found {
            Some(found) => {
                let lease = self.next_lease(found.metadata);
                self.leases.replace(&self.name, &options, &lease).await?
            }
            None => {
                let lease = self.next_lease(ObjectMeta {
                    name: Some(self.name.clone()),
                    ..ObjectMeta::default()
                });
                self.leases.create(&options, &lease).await?
            }
        };
        self.observe(written);
        // The margin lets a write that starts at the last moment land before a successor begins.
        *self.leadership.0.lock() = Some(sent + self.duration * 4 / 5);
        Ok(Attempt::Won)
    }

    fn observe(&mut self, lease: Lease) {
        self.observed = Some(Observed {
            lease,
            since: Instant::now(),
        });
    }

    /// A Lease that was deleted still binds until it would have lapsed: its holder may not know
    /// yet.
    fn held_by_another(&self) -> Option<Attempt> {
        let observed = self.observed.as_ref()?;
        let spec = observed.lease.spec.as_ref()?;
        let holder = spec.holder_identity.as_ref()?;
        let seconds = spec.lease_duration_seconds.unwrap_or(0).max(0);
        let until = observed.since + Duration::from_secs(seconds as u64);
        if holder.is_empty() || *holder == self.candidate || until <= Instant::now() {
            return None;
        }
        Some(Attempt::HeldBy {
            leader: holder.clone(),
            until,
        })
    }

    /// The Lease with this replica as its holder, renewed now.
    fn next_lease(&self, mut metadata: ObjectMeta) -> Lease {
        if let Some(Annotation { key, value }) = &self.annotation {
            let annotations = metadata.annotations.get_or_insert_default();
            annotations.insert((*key).into(), value());
        }
        let old = self
            .observed
            .as_ref()
            .and_then(|observed| observed.lease.spec.clone())
            .unwrap_or_default();
        let is_ours = old.holder_identity.as_ref() == Some(&self.candidate);
        let now = Some(MicroTime(Timestamp::now()));
        let transitions = match old.lease_transitions {
            None => 0,
            Some(count) if is_ours => count,
            Some(count) => count.saturating_add(1),
        };
        let spec = LeaseSpec {
            holder_identity: Some(self.candidate.clone()),
            lease_duration_seconds: Some(self.duration.as_secs_f64().ceil() as i32),
            acquire_time: if is_ours {
                old.acquire_time
            } else {
                now.clone()
            },
            renew_time: now,
            lease_transitions: Some(transitions),
            ..LeaseSpec::default()
        };
        Lease {
            metadata,
            spec: Some(spec),
        }
    }
}

/// Only a shortcut: if the watch fails, the standby's own attempts still find the Lease free.
async fn notify_on_change(leases: Api<Lease>, name: String, changed: &Notify) -> Infallible {
    let params = WatchParams::default().fields(&format!("metadata.name={name}"));
    loop {
        if let Ok(events) = leases.watch(&params, "0").await {
            let mut events = std::pin::pin!(events);
            while let Some(Ok(_)) = events.next().await {
                changed.notify_one();
            }
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

#[cfg(test)]
mod tests {
    use http::{Method, Request, Response};
    use kube::client::Body;
    use serde_json::{Value, json};
    use tokio::time::timeout;

    use super::*;

    const DURATION: Duration = Duration::from_secs(15);

    /// An API server with room for one Lease, and no watches.
    #[derive(Clone, Default)]
    struct FakeApiServer(Arc<Mutex<Option<Value>>>);

    impl FakeApiServer {
        async fn answer(self, request: Request<Body>) -> http::Result<Response<Body>> {
            if request.uri().query().is_some_and(|it| it.contains("watch")) {
                return std::future::pending().await;
            }
            if request.method() != Method::GET {
                let body = request.into_body().collect_bytes().await.unwrap();
                *self.0.lock() = Some(serde_json::from_slice(&body).unwrap());
            }
            let (code, body) = match self.0.lock().clone() {
                Some(lease) => (200, lease),
                None => (
                    404,
                    json!({"status": "Failure", "reason": "NotFound", "code": 404}),
                ),
            };
            Response::builder()
                .status(code)
                .body(Body::from(body.to_string().into_bytes()))
        }

        fn replica(&self) -> Election {
            let server = self.clone();
            let service = tower::service_fn(move |request| server.clone().answer(request));
            let client = Client::new(service, "default");
            Election::new(client, Monitor::default(), "default", "lease", DURATION)
                .with_annotation("link", || "up".into())
        }

        fn lease(&self) -> Value {
            self.0.lock().clone().unwrap()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_standby_waits_out_a_silent_leader_even_if_the_lease_is_deleted() {
        let server = FakeApiServer::default();
        let mut leader = server.replica();
        let mut standby = server.replica();
        leader.win().await;
        let started = Instant::now();
        assert!(timeout(DURATION / 2, standby.win()).await.is_err());
        assert!(leader.leadership.holds());

        *server.0.lock() = None;
        standby.win().await;
        assert_eq!(started.elapsed(), DURATION);
        assert!(!leader.leadership.holds());
        assert_eq!(server.lease()["spec"]["leaseTransitions"], 1);
        timeout(DURATION, leader.hold()).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_holder_frees_the_lease_by_resigning() {
        let server = FakeApiServer::default();
        let mut leader = server.replica();
        let mut standby = server.replica();
        leader.win().await;
        assert!(timeout(DURATION * 2, leader.hold()).await.is_err());
        standby.resign().await;
        assert_eq!(server.lease()["spec"]["holderIdentity"], leader.candidate);
        assert_eq!(server.lease()["spec"]["leaseTransitions"], 0);
        assert_eq!(server.lease()["metadata"]["annotations"]["link"], "up");

        leader.resign().await;
        assert_eq!(server.lease()["metadata"]["annotations"], json!({}));
        let started = Instant::now();
        standby.win().await;
        assert_eq!(started.elapsed(), Duration::ZERO);
    }
}
