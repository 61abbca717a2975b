//! Keeps a credential and the connections that go with it, and renews both when they are due or
//! refused.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, timeout},
};
use tracing::Instrument;

use super::{
    blocking::run_blocking,
    credentials::{Credential, CredentialError, CredentialSource, RenewalCause},
    dial::{Pool, Route},
    kubeconfig::Profile,
};
use crate::runtime::backoff::Backoff;

/// The least time between two renewals for the same cause.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// How long the request that starts a renewal waits for it, while it has a session. That is enough
/// to read files.
const BACKGROUND_RENEWAL_WAIT: Duration = Duration::from_millis(250);
const RETRY: Backoff = Backoff {
    first: Duration::from_secs(2),
    most: Duration::from_secs(10),
};

/// A credential, and the connections that were opened with it.
pub(super) struct Session {
    pub(super) credential: Credential,
    pub(super) pool: Pool,
    expiry: Option<Timestamp>,
}

/// Hands out the current [`Session`], and replaces it.
pub(super) struct Sessions {
    latest: Arc<Mutex<Latest>>,
    /// Locked for the length of a renewal, so that many requests cause one.
    source: Arc<tokio::sync::Mutex<CredentialSource>>,
    route: Route,
}

/// The outcome of the last renewal.
struct Latest {
    /// It outlasts a failed renewal: a file may be half replaced, and the old credential still
    /// good.
    session: Option<Arc<Session>>,
    failure: Option<CredentialError>,
    failures: u32,
    renew_at: Instant,
    /// Until then a refusal prompts no renewal.
    ignore_refusals_until: Instant,
}

impl Sessions {
    /// Fails only on what waiting would not mend.
    pub(super) async fn start(profile: Profile, route: Route) -> Result<Self, CredentialError> {
        let now = Instant::now();
        let latest = Latest {
            session: None,
            failure: None,
            failures: 0,
            renew_at: now,
            ignore_refusals_until: now,
        };
        let source = tokio::sync::Mutex::new(CredentialSource::new(profile));
        let sessions = Self {
            latest: Arc::new(Mutex::new(latest)),
            source: Arc::new(source),
            route,
        };
        match sessions.current().await {
            Err(error) if !error.is_transient() => Err(error),
            _ => Ok(sessions),
        }
    }

    pub(super) async fn current(&self) -> Result<Arc<Session>, CredentialError> {
        if self.latest.lock().has_unexpired_session() {
            self.renew_in_background().await;
        } else {
            self.renew_if(RenewalCause::Due, Latest::is_due).await;
        }
        let latest = self.latest.lock();
        match (&latest.session, &latest.failure) {
            (Some(session), _) => Ok(session.clone()),
            (None, Some(failure)) => Err(failure.clone()),
            (None, None) => Err(CredentialError::Interrupted),
        }
    }

    /// After a 401. None if there is no other credential to try.
    pub(super) async fn replace(
        &self,
        refused: &Session,
    ) -> Result<Option<Arc<Session>>, CredentialError> {
        let other = |latest: &Latest| {
            latest
                .session
                .clone()
                .filter(|session| session.credential != refused.credential)
        };
        self.renew_if(RenewalCause::Refused, |latest| {
            other(latest).is_none() && latest.ignore_refusals_until <= Instant::now()
        })
        .await;
        let latest = self.latest.lock();
        match (other(&latest), &latest.failure) {
            (None, Some(failure)) => Err(failure.clone()),
            (session, _) => Ok(session),
        }
    }

    async fn renew_if(&self, cause: RenewalCause, is_needed: impl Fn(&Latest) -> bool) {
        if !is_needed(&self.latest.lock()) {
            return;
        }
        let source = self.source.clone().lock_owned().await;
        if is_needed(&self.latest.lock()) {
            self.run_renewal(source, cause).await;
        }
    }

    async fn renew_in_background(&self) {
        if !self.latest.lock().is_due() {
            return;
        }
        let Ok(source) = self.source.clone().try_lock_owned() else {
            return;
        };
        if self.latest.lock().is_due() {
            let renewal = self.run_renewal(source, RenewalCause::Due);
            // If it is late it goes on, and the request uses the session that it has.
            drop(timeout(BACKGROUND_RENEWAL_WAIT, renewal).await);
        }
    }

    async fn run_renewal(
        &self,
        mut source: OwnedMutexGuard<CredentialSource>,
        cause: RenewalCause,
    ) {
        let latest = self.latest.clone();
        let route = self.route.clone();
        // It outlives a request that gives up, or a slow plugin would never finish, and a refresh
        // token could be used up for nothing. Each of its steps has a deadline.
        let renewal = async move {
            let old = latest.lock().session.clone();
            let outcome = renew(&mut source, cause, old, route).await;
            latest.lock().record(cause, outcome, source.next_check());
        };
        if let Err(error) =
            tokio::spawn(renewal.instrument(tracing::debug_span!("credential"))).await
        {
            tracing::debug!("the renewal of the credential was interrupted: {error}");
        }
    }
}

async fn renew(
    source: &mut CredentialSource,
    cause: RenewalCause,
    old: Option<Arc<Session>>,
    route: Route,
) -> Result<Session, CredentialError> {
    let credential = source.credential(cause).await?;
    // A connection keeps the certificate that it was opened with.
    let pool = match old.filter(|old| old.credential.tls == credential.tls) {
        Some(old) => old.pool.clone(),
        None => {
            let tls = credential.tls.clone();
            Pool::new(route, run_blocking(move || tls.config()).await?)
        }
    };
    Ok(Session {
        credential,
        pool,
        expiry: source.expiry(),
    })
}

impl Latest {
    fn is_due(&self) -> bool {
        self.renew_at <= Instant::now()
    }

    fn has_unexpired_session(&self) -> bool {
        self.session.as_ref().is_some_and(|session| {
            session
                .expiry
                .is_none_or(|expiry| Timestamp::now() < expiry)
        })
    }

    fn record(
        &mut self,
        cause: RenewalCause,
        outcome: Result<Session, CredentialError>,
        next_check: Instant,
    ) {
        let is_same = |new: &Session| {
            self.session
                .as_ref()
                .is_some_and(|old| old.credential == new.credential)
        };
        self.failures = match &outcome {
            // The issuer may not have been asked, and be failing still.
            Ok(session) if cause == RenewalCause::Due && is_same(session) => self.failures,
            Ok(_) => 0,
            Err(_) => self.failures.saturating_add(1),
        };
        let delay = match &outcome {
            Ok(_) => MIN_RENEWAL_INTERVAL,
            Err(_) => RETRY.half_jitter(self.failures),
        };
        let soonest = Instant::now() + delay;
        if cause == RenewalCause::Refused || outcome.is_err() {
            self.ignore_refusals_until = soonest;
        }
        match outcome {
            Ok(session) => {
                self.session = Some(Arc::new(session));
                self.failure = None;
                self.renew_at = next_check.max(soonest);
            }
            Err(failure) => {
                if self.session.is_some() && self.failure.is_none() {
                    tracing::warn!(
                        "cannot renew the credential for the API server, so the last one stays: {failure}"
                    );
                }
                self.failure = Some(failure);
                self.renew_at = soonest;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use serde_json::{Value, json};

    use super::*;
    use crate::kubernetes::kubeconfig::Kubeconfig;

    /// It gives a token once. After that it hangs while the file `hang` is there, and fails.
    const PLUGIN: &str = r#"cd "$1"; printf x >> runs; [ "$(cat runs)" = x ] && exec cat credential
        while [ -e hang ]; do sleep 0.05; done; exit 1"#;

    struct Fixture {
        folder: PathBuf,
        sessions: Sessions,
    }

    impl Fixture {
        async fn new(name: &str, expiry: Value) -> Self {
            let folder =
                std::env::temp_dir().join(format!("towline-session-{}-{name}", std::process::id()));
            std::fs::create_dir(&folder).unwrap();
            let version = "client.authentication.k8s.io/v1";
            let status = json!({"token": "t", "expirationTimestamp": expiry});
            let credential =
                json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
            std::fs::write(folder.join("credential"), credential.to_string()).unwrap();
            std::fs::write(folder.join("hang"), "").unwrap();
            let args = json!(["-c", PLUGIN, "plugin", folder]);
            let exec = json!({
                "apiVersion": version,
                "command": "sh",
                "args": args,
                "interactiveMode": "Never",
            });
            let cluster =
                json!({"server": "https://unused.invalid", "insecure-skip-tls-verify": true});
            let kubeconfig = json!({
                "current-context": "c",
                "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c", "cluster": cluster}],
                "users": [{"name": "u", "user": {"exec": exec}}],
            });
            let profile = Kubeconfig::parse(&kubeconfig.to_string())
                .unwrap()
                .current()
                .unwrap();
            let route = Route {
                proxy: None,
                server_name: None,
                idle_limit: 1,
            };
            Self {
                folder,
                sessions: Sessions::start(profile, route).await.unwrap(),
            }
        }

        async fn current_when_due(&self) -> Option<Arc<Session>> {
            self.sessions.latest.lock().renew_at = Instant::now();
            timeout(Duration::from_secs(1), self.sessions.current())
                .await
                .ok()
                .map(Result::unwrap)
        }
    }

    impl Drop for Fixture {
        fn drop(&mut self) {
            std::fs::remove_dir_all(&self.folder).unwrap();
        }
    }

    #[tokio::test]
    async fn a_renewal_that_hangs_holds_up_only_the_refused_request_and_its_failure_loses_nothing()
    {
        let fixture = Fixture::new("refused", Value::Null).await;
        let session = fixture.sessions.current().await.unwrap();
        let mut refused = std::pin::pin!(fixture.sessions.replace(&session));
        fixture.sessions.latest.lock().ignore_refusals_until = Instant::now();
        assert!(futures::poll!(&mut refused).is_pending());
        assert!(fixture.current_when_due().await.is_some());

        std::fs::remove_file(fixture.folder.join("hang")).unwrap();
        assert!(refused.await.is_err());
        assert!(fixture.current_when_due().await.unwrap().credential == session.credential);
        drop(fixture.sessions.source.lock().await);
        assert_eq!(std::fs::read(fixture.folder.join("runs")).unwrap(), b"xx");
    }

    #[tokio::test]
    async fn a_request_waits_for_the_renewal_of_what_has_expired() {
        let fixture = Fixture::new("expired", json!("2001-01-01T00:00:00Z")).await;
        assert!(fixture.current_when_due().await.is_none());
    }
}
