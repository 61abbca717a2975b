//! Keeps what the agent has on its member for its own use: its namespace, its identity and its
//! saved Works.
//!
//! A running agent has all of it in memory, and so makes again whatever is deleted. The election
//! does that for the Lease.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Namespace;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::sleep};
use towline_common::{
    kubernetes::install::IDENTITY_SECRET,
    model::names::Name,
    runtime::{backoff::Backoff, server::Monitor},
};

use crate::{
    api_health::Health,
    blockers,
    executor::Running,
    identity::Identity,
    link::interfaces::IdentityStore,
    member::{ApiError, Call, REQUEST_TIMEOUT, secrets::Secrets},
};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
enum RestoreError {
    #[error("the agent cannot read its Secrets: {0}")]
    Read(ApiError),
    #[error("the agent's namespace {0} is being deleted")]
    Terminating(Name),
    #[error(
        "the agent's namespace {0} was deleted with its ServiceAccount, so the agent counts as uninstalled"
    )]
    Uninstalled(Name),
    #[error("the agent cannot make its namespace {0} again: {1}")]
    Namespace(Name, ApiError),
    #[error("the agent cannot renew its Lease, so it writes nothing: {0}")]
    Lease(String),
    #[error("the agent cannot save its identity, and a restart would lose it: {0}")]
    Identity(ApiError),
    #[error("the agent cannot save its Works again: {0}")]
    Works(ApiError),
}

/// The agent's namespace and Secrets on the member, and what is needed to write them again.
pub(crate) struct OwnState {
    pub(crate) secrets: Secrets,
    monitor: Monitor,
    /// Between two checks, while all is well.
    interval: Duration,
    /// Locked while it is written, so that an older one never lands last.
    identity: tokio::sync::Mutex<CachedIdentity>,
    /// Secrets that were found deleted, until they have been written again.
    lost: Mutex<BTreeSet<String>>,
    /// Notified when a restore has brought Works back. The broker hears of them only in a new
    /// session's hello.
    pub(crate) works_restored: Notify,
}

#[derive(Default)]
struct CachedIdentity {
    identity: Identity,
    /// The Secret is missing, or holds an older identity.
    is_unsaved: bool,
}

impl OwnState {
    pub(crate) fn new(secrets: Secrets, monitor: Monitor, interval: Duration) -> Self {
        Self {
            secrets,
            monitor,
            interval,
            identity: Default::default(),
            lost: Mutex::default(),
            works_restored: Notify::new(),
        }
    }

    /// For a replica that starts to lead. If the Secret is gone or has gone back, it goes on with
    /// what it remembers.
    pub(crate) async fn load_identity(&self) -> Result<Identity, ApiError> {
        // Another leader may have deleted some of them for good reason.
        self.secrets.forget_all();
        let mut cached = self.identity.lock().await;
        match Identity::load(&self.secrets).await? {
            Some(identity) if cached.identity.is_renewal_of(&identity) => cached.is_unsaved = true,
            Some(identity) => {
                *cached = CachedIdentity {
                    identity,
                    is_unsaved: false,
                }
            }
            None => cached.is_unsaved = cached.identity.credential.is_some(),
        }
        Ok(cached.identity.clone())
    }

    /// A standby may be the one that leads after a loss, so it too remembers the identity, and
    /// needs a place for the Lease.
    pub(crate) async fn stand_by(&self) -> Infallible {
        loop {
            if let Err(error) = self.load_identity().await {
                tracing::debug!("cannot read the agent's identity: {error}");
            }
            if self.monitor.blocker(blockers::LEASE).is_some()
                && let Err(error) = self.restore_namespace().await
            {
                // The election has already warned of the Lease.
                tracing::debug!("{error}");
            }
            sleep(self.interval).await;
        }
    }

    /// For the leader. While something is lost and cannot be written, the cluster is not ready.
    pub(crate) async fn keep_restored(
        &self,
        running: Option<&Running>,
        health: &Health,
    ) -> Infallible {
        let retry = Backoff {
            first: FIRST_RETRY_DELAY.min(self.interval),
            most: self.interval,
        };
        let mut failures = 0;
        loop {
            let delay = match self.restore(running).await {
                Ok(()) => {
                    if self.monitor.unblock(blockers::NAMESPACE) {
                        tracing::info!("the agent's namespace is in order again");
                    }
                    health.set_own_state(None);
                    self.interval
                }
                // This says nothing of the Secrets. If it lasts, the probe of the API server tells
                // of it.
                Err(RestoreError::Read(error)) if !matches!(error.code, 401 | 403) => self.interval,
                Err(error) => {
                    if self.monitor.block(blockers::NAMESPACE, error.to_string()) {
                        tracing::warn!("{error}");
                        failures = 0;
                    }
                    health.set_own_state(Some(error.to_string()));
                    failures += 1;
                    retry.half_jitter(failures)
                }
            };
            sleep(delay).await;
        }
    }

    async fn restore(&self, running: Option<&Running>) -> Result<(), RestoreError> {
        let mut cached = self.identity.lock().await;
        let mut found = self.secrets.take_lost().await.map_err(RestoreError::Read)?;
        if !found.is_empty() {
            tracing::warn!(
                count = found.len(),
                "some of the agent's Secrets have been deleted, or put back by a restore"
            );
        }
        let is_identity_lost = found.remove(IDENTITY_SECRET);
        cached.is_unsaved |= is_identity_lost;
        self.lost.lock().append(&mut found);
        let lost = self.lost.lock().clone();
        if !cached.is_unsaved && lost.is_empty() && self.lease_problem().is_none() {
            return Ok(());
        }

        self.restore_namespace().await?;
        if let Some(problem) = self.lease_problem() {
            return Err(RestoreError::Lease(problem));
        }
        if cached.is_unsaved {
            cached
                .identity
                .save(&self.secrets)
                .await
                .map_err(RestoreError::Identity)?;
            cached.is_unsaved = false;
        }
        drop(cached);
        if let Some(running) = running
            && !lost.is_empty()
        {
            let found_any = running
                .reload_restored_works()
                .await
                .map_err(RestoreError::Works)?;
            if found_any {
                self.works_restored.notify_one();
            }
            running
                .save_again(&lost)
                .await
                .map_err(RestoreError::Works)?;
        }
        self.lost.lock().clear();
        Ok(())
    }

    /// Why the Lease cannot be renewed, once it has lapsed.
    fn lease_problem(&self) -> Option<String> {
        self.monitor
            .blocker(blockers::LEASE)
            .filter(|_| !self.secrets.member.may_write())
    }

    async fn restore_namespace(&self) -> Result<(), RestoreError> {
        let Secrets {
            member, namespace, ..
        } = &self.secrets;
        let failed = |error| RestoreError::Namespace(namespace.clone(), error);
        let call = Call::get(format!("/api/v1/namespaces/{namespace}"));
        match member.fetch::<Namespace>(call).await {
            Ok(found) if found.metadata.deletion_timestamp.is_some() => {
                Err(RestoreError::Terminating(namespace.clone()))
            }
            Ok(_) => Ok(()),
            Err(error) if error.code == 404 => {
                if self.is_installed_in_namespace().await.map_err(failed)? {
                    return Err(RestoreError::Uninstalled(namespace.clone()));
                }
                self.secrets.create_namespace().await.map_err(failed)?;
                tracing::warn!(
                    "the agent's namespace {namespace} had been deleted; it has made it again"
                );
                Ok(())
            }
            // If it may not look, the writes that follow show whether the namespace is there.
            Err(error) if error.code == 403 => Ok(()),
            Err(error) => Err(RestoreError::Read(error)),
        }
    }

    /// Whether the agent runs as a ServiceAccount of its namespace, as its pod does. A deleted
    /// account's token goes on working for some seconds, in which a cluster-wide binding would let
    /// the agent undo its own uninstall.
    async fn is_installed_in_namespace(&self) -> Result<bool, ApiError> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let call = Call::post(
            "/apis/authentication.k8s.io/v1/selfsubjectreviews".into(),
            &review,
        );
        let answer: Value = self
            .secrets
            .member
            .fetch(call.urgent(REQUEST_TIMEOUT))
            .await?;
        let user = answer["status"]["userInfo"]["username"]
            .as_str()
            .unwrap_or_default();
        let prefix = format!("system:serviceaccount:{}:", self.secrets.namespace);
        Ok(user.starts_with(&prefix))
    }
}

impl IdentityStore for OwnState {
    fn save<'a>(&'a self, identity: &'a Identity) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(async move {
            let mut cached = self.identity.lock().await;
            *cached = CachedIdentity {
                identity: identity.clone(),
                is_unsaved: true,
            };
            identity.save(&self.secrets).await?;
            cached.is_unsaved = false;
            Ok(())
        })
    }

    fn is_leading(&self) -> bool {
        self.secrets.member.may_write()
    }
}
