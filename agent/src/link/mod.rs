//! The agent's link to its broker: joining, holding a session, and coming back after any failure.

mod credentials;
mod error;
pub(crate) mod interfaces;
mod session;

use std::{net::IpAddr, sync::Arc, time::Duration};

pub(crate) use error::JoinTokenError;
use error::LinkError;
use interfaces::{Connection, IdentityStore, SessionHandler};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tonic::transport::Channel;
use towline_common::{
    model::address::Address,
    runtime::{
        backoff::Backoff,
        net::{Dialer, Trust},
        refusal::Refusal,
        server::Monitor,
    },
};
use tracing::Instrument;

use crate::{
    blockers,
    identity::{Credential, Identity},
    metrics::Metrics,
    options::Options,
    reports::Reports,
};

const RECONNECT: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_secs(8),
};
/// A refusal lasts until a person acts.
const RETRY_REFUSED: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_secs(20),
};
/// A session that lasted this long was a success, and the next failure is the first.
const STABLE_SESSION_AGE: Duration = Duration::from_secs(10);

/// When to renew the certificate.
#[derive(Clone, Copy)]
enum RenewalTiming {
    /// When the broker says.
    WhenDue,
    /// As soon as the broker has answered a report.
    Early,
}

/// The agent as its broker's client. It makes no request to the member itself.
pub(crate) struct BrokerClient<'a> {
    pub(crate) options: &'a Options,
    pub(crate) monitor: &'a Monitor,
    pub(crate) identity_store: &'a dyn IdentityStore,
    pub(crate) member_uid: &'a str,
    pub(crate) reports: Arc<Reports>,
    pub(crate) metrics: &'a Metrics,
    pub(crate) identity: Identity,
    /// For simulated agents, of which more share a machine than one address has ports.
    pub(crate) local_address: Option<IpAddr>,
}

impl BrokerClient<'_> {
    /// Returns once the agent has a credential. The error is one that waiting cannot cure.
    pub(crate) async fn join(&mut self) -> Result<Credential, JoinTokenError> {
        let mut failures = 0;
        loop {
            if let Some(credential) = &self.identity.credential {
                return Ok(credential.clone());
            }
            let outcome = match self.read_token() {
                Ok(token) => self.register(&token).await,
                Err(problem) if self.options.join_token_file.is_none() => return Err(problem),
                // The file may yet be written.
                Err(problem) => Err(LinkError::JoinToken(problem)),
            };
            if let Err(error) = outcome {
                failures += 1;
                self.back_off(&error, failures).await;
            }
        }
    }

    /// Keeps a session open. Returns when a new token has given the agent another identity.
    pub(crate) async fn serve(&mut self, mut credential: Credential, handler: &dyn SessionHandler) {
        let mut failures = 0;
        // How many brokers in a row have answered, but could not serve.
        let mut passed_over = 0;
        // A renewal brings the fallback certificate that an older identity lacks.
        let mut timing = match credential.fallback {
            Some(_) => RenewalTiming::WhenDue,
            None => RenewalTiming::Early,
        };
        loop {
            self.metrics.use_certificate(&credential.certificate);
            let started = Instant::now();
            let error = match self
                .connect(&credential, handler, timing, passed_over)
                .await
            {
                Ok(renewed) => {
                    tracing::info!("renewed the certificate");
                    timing = RenewalTiming::WhenDue;
                    self.identity.credential = Some(renewed.clone());
                    credential = renewed;
                    continue;
                }
                Err(error) => error,
            };
            if started.elapsed() > STABLE_SESSION_AGE {
                failures = 1;
                passed_over = 0;
            } else {
                failures += 1;
                passed_over += usize::from(error.is_unavailable());
            }
            let error = match self.renew_by_fallback(&credential, error).await {
                Ok(renewed) => {
                    tracing::warn!(
                        "the broker's store has gone back; renewed the certificate by the fallback CA"
                    );
                    self.identity.credential = Some(renewed.clone());
                    credential = renewed;
                    sleep(RECONNECT.full_jitter(failures)).await;
                    continue;
                }
                Err(error) => error,
            };
            let error = match self.new_token(&credential, &error) {
                None => error,
                Some(token) => match self.register(&token).await {
                    Ok(()) => return,
                    Err(with_token) => LinkError::Rejoin {
                        with_identity: Box::new(error),
                        with_token: Box::new(with_token),
                    },
                },
            };
            self.back_off(&error, failures).await;
            // Without its Lease this replica may have a successor, whose session it must not fence
            // in turn.
            while error.is(Refusal::Superseded) && !self.identity_store.is_leading() {
                sleep(RECONNECT.first).await;
            }
        }
    }

    /// One connection's life. It ends well only with a renewed certificate.
    async fn connect(
        &self,
        credential: &Credential,
        handler: &dyn SessionHandler,
        timing: RenewalTiming,
        passed_over: usize,
    ) -> Result<Credential, LinkError> {
        let trust = Trust::newest(&credential.ca_bundle).map_err(LinkError::UnusableIdentity)?;
        let dialer = Dialer::new(trust, Some((&credential.certificate, &credential.key)))
            .map_err(LinkError::UnusableIdentity)?
            .with_local_address(self.local_address);
        let from_token = credential.membership.broker.parse().ok();
        let mut addresses = self.addresses(from_token);
        let first = passed_over.checked_rem(addresses.len()).unwrap_or(0);
        addresses.rotate_left(first);
        let (address, channel) = dialer.dial_any(&addresses).await?;
        let connection = Connection {
            channel: channel.clone(),
            dialer: Arc::new(dialer),
            address,
        };
        let span = tracing::debug_span!(
            "session",
            workspace = credential.membership.workspace,
            cluster = credential.membership.cluster,
        );
        let (renewal, due) = watch::channel(None);
        let Err(error) = tokio::select! {
            renewed = self.renew_when_due(credential, &channel, due, timing) => {
                return Ok(renewed);
            }
            ended = self.run_session(connection, handler, &renewal).instrument(span) => ended,
        };
        if error.is(Refusal::CertificateExpired) {
            self.renew(credential, channel).await
        } else {
            Err(error)
        }
    }

    /// Tries until it succeeds. `due` has no time before the broker has answered a report.
    async fn renew_when_due(
        &self,
        credential: &Credential,
        channel: &Channel,
        mut due: watch::Receiver<Option<Instant>>,
        timing: RenewalTiming,
    ) -> Credential {
        loop {
            let asked = *due.borrow_and_update();
            let at = match (asked, timing) {
                (Some(_), RenewalTiming::Early) => Some(Instant::now()),
                _ => asked,
            };
            tokio::select! {
                _ = due.changed() => continue,
                () = sleep_until(at.unwrap_or_else(Instant::now)), if at.is_some() => {}
            }
            match self.renew(credential, channel.clone()).await {
                Ok(renewed) => return renewed,
                Err(error) => tracing::warn!("cannot renew the certificate yet: {error}"),
            }
            sleep(RETRY_REFUSED.half_jitter(4)).await;
        }
    }

    /// `--broker` outranks the address in the token.
    fn addresses(&self, from_token: Option<Address>) -> Vec<Address> {
        if self.options.broker.is_empty() {
            from_token.into_iter().collect()
        } else {
            self.options.broker.clone()
        }
    }

    /// Says why once, and then retries quietly.
    async fn back_off(&self, error: &LinkError, failures: u32) {
        self.metrics.reconnecting(error.reason());
        if self.monitor.block(blockers::BROKER, error.to_string()) {
            tracing::warn!("{error}");
        }
        let delay = if error.needs_a_person() {
            RETRY_REFUSED.half_jitter(failures)
        } else {
            RECONNECT.full_jitter(failures)
        };
        sleep(delay).await;
    }
}
