//! Reconciles a Hub: keeps the one connection that calls to its broker share, and counts its
//! clusters.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use towline_common::{
    model::{AtField, Invalid, address::Address, names::Name, text::count},
    runtime::config::Config,
};
use towline_proto::v1;

use super::{
    broker::{BrokerAccess, BrokerClient, call},
    context::Context,
    controller::{Outcome, READY, Reconcile},
    directory::HubConnection,
    import::{check_image, text_of},
    problem::{Reason, Result},
    resources::{Hub, HubSpec, HubStatus},
};
use crate::{conditions::ConditionUpdate, undeclared::refuse_undeclared};

/// Also how soon a changed Secret is noticed, as Secrets are not watched.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

impl HubSpec {
    pub(super) fn has_room(&self, clusters: i64) -> bool {
        self.max_clusters.is_none_or(|most| clusters < most)
    }

    fn addresses(&self) -> Result<Vec<Address>, Invalid> {
        refuse_undeclared("spec", &self.undeclared)?;
        Name::subdomain(&self.credential_secret).at("spec.credentialSecret")?;
        if self.max_clusters.is_some_and(|most| most < 0) {
            return Err(Invalid::new("spec.maxClusters", "must not be negative"));
        }
        if self.brokers.is_empty() {
            return Err(Invalid::new(
                "spec.brokers",
                "at least one HOST:PORT is required",
            ));
        }
        if let Some(image) = &self.agent_image {
            check_image(image)?;
        }
        self.brokers
            .iter()
            .enumerate()
            .map(|(index, text)| text.parse().at(format!("spec.brokers[{index}]")))
            .collect()
    }
}

impl Reconcile for Hub {
    const CONDITIONS: &[&str] = &[READY];

    async fn reconcile(&self, context: &Context, status: &mut HubStatus) -> Result<Outcome> {
        let broker = self.connect(context, status).await;
        // A Secret that cannot be read says nothing of the broker, and dropping the connection
        // would trigger every resource.
        let is_open = context
            .directory
            .borrow()
            .broker_of(&self.name_any())
            .is_ok();
        if is_open
            && let Err(problem) = &broker
            && problem.reason == Reason::KubernetesFailed
        {
            return Err(problem.clone());
        }
        let clusters = status.clusters.unwrap_or(0);
        let connection = Some(HubConnection {
            spec: self.spec.clone(),
            broker: broker.clone(),
            is_full: !self.spec.has_room(clusters),
            has_answered: status.broker_id.is_some(),
        });
        context.edit_directory(|directory| {
            if let Some(known) = directory.hubs.get_mut(&self.name_any()) {
                *known = connection;
            }
        });
        broker?;
        let reason = if self.spec.has_room(clusters) {
            "Connected"
        } else {
            "Full"
        };
        let ready = ConditionUpdate::new(
            READY,
            true,
            reason,
            format!("the broker has {}", count(clusters, "cluster")),
        );
        Ok(Outcome {
            conditions: vec![ready],
            requeue_after: REFRESH_INTERVAL,
        })
    }
}

impl Hub {
    async fn connect(&self, context: &Context, status: &mut HubStatus) -> Result<BrokerClient> {
        let addresses = self.spec.addresses()?;
        let name = &self.spec.credential_secret;
        let secret = Api::<Secret>::namespaced(context.client.clone(), &context.namespace)
            .get_opt(name)
            .await?;
        let access = read_access(addresses, secret).map_err(|problem| {
            Reason::BadCredential.because(format!(
                "spec.credentialSecret: {}/{name} {problem}",
                context.namespace
            ))
        })?;

        let open = context
            .directory
            .borrow()
            .broker_of(&self.name_any())
            .ok()
            .map(|(_, broker)| broker.clone());
        if let Some(broker) = open.filter(|broker| *broker.access() == access)
            && refresh_status(&broker, status).await.is_ok()
        {
            return Ok(broker);
        }
        let broker = BrokerClient::dial(access).await?;
        refresh_status(&broker, status).await?;
        Ok(broker)
    }
}

/// What is wrong with a Hub's Secret, as the end of a sentence that starts with its name.
#[derive(Debug, thiserror::Error)]
enum CredentialError {
    #[error("does not exist")]
    NoSecret,
    /// Without the parser's words, which may quote the token.
    #[error("has a malformed admin.yaml")]
    MalformedConfig,
    #[error("has an admin.yaml with no context")]
    NoContext,
    #[error("has neither the key admin.yaml nor the key token")]
    NoToken,
}

fn read_access(
    addresses: Vec<Address>,
    secret: Option<Secret>,
) -> Result<BrokerAccess, CredentialError> {
    let secret = secret.ok_or(CredentialError::NoSecret)?;
    if let Some(text) = text_of(&secret, "admin.yaml") {
        let mut config =
            Config::parse(text.into()).map_err(|_| CredentialError::MalformedConfig)?;
        let context = config
            .contexts
            .remove(&config.current_context)
            .ok_or(CredentialError::NoContext)?;
        return Ok(BrokerAccess {
            addresses,
            token: context.token,
            ca: context.ca,
        });
    }
    let token = text_of(&secret, "token").ok_or(CredentialError::NoToken)?;
    let ca = text_of(&secret, "ca.crt").unwrap_or_default();
    Ok(BrokerAccess {
        addresses,
        token: token.into(),
        ca: ca.into(),
    })
}

async fn refresh_status(broker: &BrokerClient, status: &mut HubStatus) -> Result<()> {
    let info = call(broker.broker().get_info(v1::GetInfoRequest {})).await?;
    if !info.workspace.is_empty() {
        let message = format!(
            "the token holds only in workspace {:?}; a Hub needs the broker's admin",
            info.workspace
        );
        return Err(Reason::BadCredential.because(message));
    }
    status.broker_id = Some(info.broker_id);
    status.version = Some(info.version);
    status.clusters = Some(broker.cluster_counts().await?.values().sum());
    Ok(())
}
