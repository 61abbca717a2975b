//! Keeps a credential and the connections that go with it, and renews both when they are due or refused.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    credentials::{Cause, Credential, CredentialError, Source, off_runtime},
    dial::{Pool, Route},
    kubeconfig::Profile,
};
use crate::backoff::Backoff;

/// The least time between two renewals for the same cause.
const PAUSE: Duration = Duration::from_secs(1);
const RETRY: Backoff = Backoff { first: Duration::from_secs(2), most: Duration::from_secs(10) };

pub(super) struct Session {
    pub(super) credential: Credential,
    pub(super) pool: Pool,
}

pub(super) struct Sessions {
    latest: Arc<Mutex<Latest>>,
    /// Locked for the length of a renewal, so that many requests cause one.
    source: Arc<tokio::sync::Mutex<Source>>,
    route: Route,
}

struct Latest {
    /// It outlasts a failed renewal: a file may be half replaced, and the old credential still good.
    session: Option<Arc<Session>>,
    failure: Option<CredentialError>,
    failures: u32,
    renew_at: Instant,
    /// Until then a refusal prompts no renewal.
    quiet_until: Instant,
}

impl Sessions {
    /// Fails only on what waiting would not mend.
    pub(super) async fn start(profile: Profile, route: Route) -> Result<Self, CredentialError> {
        let now = Instant::now();
        let latest = Latest { session: None, failure: None, failures: 0, renew_at: now, quiet_until: now };
        let source = tokio::sync::Mutex::new(Source::new(profile));
        let sessions = Self { latest: Arc::new(Mutex::new(latest)), source: Arc::new(source), route };
        match sessions.current().await {
            Err(error) if !error.may_pass() => Err(error),
            _ => Ok(sessions),
        }
    }

    pub(super) async fn current(&self) -> Result<Arc<Session>, CredentialError> {
        self.renew_if(Cause::Due, |latest| latest.renew_at <= Instant::now()).await;
        let latest = self.latest.lock();
        latest.session.clone().ok_or_else(|| latest.failure.clone().unwrap_or(CredentialError::Interrupted))
    }

    /// After a 401. None if there is no other credential to try.
    pub(super) async fn replace(&self, refused: &Session) -> Result<Option<Arc<Session>>, CredentialError> {
        let other = |latest: &Latest| latest.session.clone().filter(|session| session.credential != refused.credential);
        self.renew_if(Cause::Refused, |latest| other(latest).is_none() && latest.quiet_until <= Instant::now()).await;
        let latest = self.latest.lock();
        match (other(&latest), &latest.failure) {
            (None, Some(failure)) => Err(failure.clone()),
            (session, _) => Ok(session),
        }
    }

    async fn renew_if(&self, cause: Cause, is_needed: impl Fn(&Latest) -> bool) {
        if !is_needed(&self.latest.lock()) {
            return;
        }
        let mut source = self.source.clone().lock_owned().await;
        if !is_needed(&self.latest.lock()) {
            return;
        }
        let latest = self.latest.clone();
        let route = self.route.clone();
        // It outlives a request that gives up, or a slow plugin would never finish, and a refresh token could be spent
        // for nothing. Each of its steps has a deadline.
        let renewal = async move {
            let old = latest.lock().session.clone();
            let outcome = renew(&mut source, cause, old, route).await;
            latest.lock().record(cause, outcome, source.next_look());
        };
        if let Err(error) = tokio::spawn(renewal.instrument(tracing::debug_span!("credential"))).await {
            tracing::debug!("the renewal of the credential was interrupted: {error}");
        }
    }
}

async fn renew(
    source: &mut Source,
    cause: Cause,
    old: Option<Arc<Session>>,
    route: Route,
) -> Result<Session, CredentialError> {
    let credential = source.credential(cause).await?;
    // A connection keeps the certificate that it was opened with.
    let pool = match old.filter(|old| old.credential.tls == credential.tls) {
        Some(old) => old.pool.clone(),
        None => {
            let tls = credential.tls.clone();
            Pool::new(route, off_runtime(move || tls.config()).await?)
        }
    };
    Ok(Session { credential, pool })
}

impl Latest {
    fn record(&mut self, cause: Cause, outcome: Result<Session, CredentialError>, next_look: Instant) {
        self.failures = if outcome.is_ok() { 0 } else { self.failures.saturating_add(1) };
        let soonest = Instant::now() + if outcome.is_ok() { PAUSE } else { RETRY.half_jitter(self.failures) };
        if cause == Cause::Refused || outcome.is_err() {
            self.quiet_until = soonest;
        }
        match outcome {
            Ok(session) => {
                self.session = Some(Arc::new(session));
                self.failure = None;
                self.renew_at = next_look.max(soonest);
            }
            Err(failure) => {
                if self.session.is_some() && self.failure.is_none() {
                    tracing::warn!("cannot renew the credential for the API server, so the last one stays: {failure}");
                }
                self.failure = Some(failure);
                self.renew_at = soonest;
            }
        }
    }
}
