//! The Secret with a cluster's import command, and the join tokens behind it.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
};
use towline_common::{
    kubernetes::install::{self, AgentInstall},
    model::{Invalid, clock::Time, manifest::to_yaml, states::TokenState, token::JoinToken},
};
use towline_proto::v1::{self, token_spec::Kind};

use super::{
    broker::{call, find, next_page},
    directory::Destination,
    problem::{Reason, Result},
    resources::RegisteredCluster,
    tenancy::{SOURCE_LABEL, TenantResource},
};

/// How soon a deleted Secret or a revoked token is replaced, as neither is watched.
const RECHECK_INTERVAL: Duration = Duration::from_secs(30);

pub(super) fn text_of<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

/// The image lands in a command that somebody pastes into a shell.
pub(super) fn check_image(image: &str) -> Result<(), Invalid> {
    let is_plain = !image.is_empty()
        && image
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c));
    if !is_plain {
        return Err(Invalid::new("spec.agentImage", "is not an image reference"));
    }
    Ok(())
}

/// A join token that can still be used.
struct ActiveToken {
    id: String,
    created: Time,
    expiry: Time,
}

impl ActiveToken {
    fn of(token: v1::Token) -> Option<Self> {
        let metadata = token.metadata?;
        let status = token
            .status
            .filter(|status| status.state == TokenState::Active)?;
        Some(Self {
            id: metadata.name,
            created: metadata.create_time?.into(),
            expiry: status.expire_time?.into(),
        })
    }

    /// Half-way through its life, so that a command that was copied just before still has the other
    /// half.
    fn renewal(&self, ttl: Duration) -> Time {
        self.created + self.expiry.since(self.created).min(ttl) / 2
    }
}

/// When the token in the Secret expires, and when to check on it.
pub(super) struct IssuedCommand {
    pub(super) expiry: Time,
    pub(super) requeue_after: Duration,
}

/// Manages one RegisteredCluster's import Secret.
pub(super) struct Import<'a> {
    pub(super) client: &'a kube::Client,
    pub(super) destination: &'a Destination,
    pub(super) cluster: &'a RegisteredCluster,
}

impl Import<'_> {
    pub(super) fn secret_name(&self) -> String {
        format!("{}-import", self.cluster.name_any())
    }

    /// Sees that the Secret holds a command with a token that has long to live.
    pub(super) async fn issue(&self, ttl: Duration) -> Result<IssuedCommand> {
        let name = self.secret_name();
        let old = self.secrets().get_opt(&name).await?;
        if old.as_ref().is_some_and(|old| !self.owns(old)) {
            let message = format!(
                "Secret {name:?} does not belong to this RegisteredCluster; delete it, or rename the cluster"
            );
            return Err(Reason::NameTaken.because(message));
        }
        let active = self.active_tokens().await?;
        let held = old.as_ref().and_then(|old| text_of(old, "token"));
        if held.is_none() {
            // Deleting the Secret voids its commands.
            self.revoke(&active).await?;
        }
        let id = held
            .and_then(|text| text.parse::<JoinToken>().ok())
            .map(|token| token.secret.id());
        let fresh = active
            .into_iter()
            .find(|token| Some(&token.id) == id.as_ref() && Time::now() < token.renewal(ttl));
        let kept = held.zip(fresh);
        let is_new = kept.is_none();
        let (text, token) = match kept {
            Some((text, token)) => (text.to_owned(), token),
            None => self.create_token(ttl).await?,
        };

        let spec = &self.cluster.spec;
        let image = spec
            .agent_image
            .as_ref()
            .or(self.destination.spec.agent_image.as_ref());
        let data = Some(render(
            &self.cluster.name_any(),
            image.cloned().unwrap_or_else(install::default_image),
            &text,
        )?);
        if let Err(error) = self.write(old, data).await {
            // Each retry makes another token. A write that was not answered may have landed, so its
            // token stays.
            if is_new && matches!(error, kube::Error::Api(_)) {
                self.revoke(&[token]).await?;
            }
            return Err(error.into());
        }
        let requeue_after = token
            .renewal(ttl)
            .since(Time::now())
            .clamp(Duration::from_secs(1), RECHECK_INTERVAL);
        Ok(IssuedCommand {
            expiry: token.expiry,
            requeue_after,
        })
    }

    async fn write(
        &self,
        old: Option<Secret>,
        data: Option<BTreeMap<String, ByteString>>,
    ) -> kube::Result<()> {
        let name = self.secret_name();
        let params = PostParams::default();
        match old {
            Some(old) if old.data == data => {}
            Some(old) => {
                let secret = Secret { data, ..old };
                self.secrets().replace(&name, &params, &secret).await?;
            }
            None => {
                let owner_references = self.cluster.controller_owner_ref(&()).map(|mut owner| {
                    owner.block_owner_deletion = None;
                    vec![owner]
                });
                let metadata = ObjectMeta {
                    name: Some(name),
                    owner_references,
                    ..Default::default()
                };
                let secret = Secret {
                    metadata,
                    data,
                    ..Default::default()
                };
                self.secrets().create(&params, &secret).await?;
            }
        }
        Ok(())
    }

    /// Revokes the tokens that are still good, and deletes the Secret.
    pub(super) async fn withdraw(&self) -> Result<()> {
        self.revoke(&self.active_tokens().await?).await?;
        let name = self.secret_name();
        if let Some(secret) = self
            .secrets()
            .get_opt(&name)
            .await?
            .filter(|secret| self.owns(secret))
        {
            let same = Preconditions {
                uid: secret.uid(),
                resource_version: None,
            };
            self.secrets()
                .delete(&name, &DeleteParams::default().preconditions(same))
                .await?;
        }
        Ok(())
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), self.cluster.namespace_name())
    }

    fn owns(&self, secret: &Secret) -> bool {
        secret
            .owner_references()
            .iter()
            .any(|owner| Some(&owner.uid) == self.cluster.metadata.uid.as_ref())
    }

    async fn create_token(&self, ttl: Duration) -> Result<(String, ActiveToken)> {
        // The label tells the operator's tokens from those that an admin made for the same name.
        let labels = self.cluster.with_source(BTreeMap::new());
        let request = v1::CreateJoinTokenRequest {
            workspace: self.destination.workspace.clone(),
            grant: Some(v1::JoinGrant {
                cluster: self.cluster.name_any(),
                labels,
                ..Default::default()
            }),
            ttl: format!("{}s", ttl.as_secs()),
            validate_only: false,
        };
        let answer = call(self.destination.broker.tokens().create_join_token(request)).await?;
        let token = answer.token.and_then(ActiveToken::of);
        let token = token
            .ok_or_else(|| Reason::BrokerRefused.because("the new join token is not usable"))?;
        Ok((answer.secret, token))
    }

    async fn active_tokens(&self) -> Result<Vec<ActiveToken>> {
        let is_ours =
            |token: &v1::Token| match token.spec.as_ref().and_then(|spec| spec.kind.as_ref()) {
                Some(Kind::Join(grant)) => {
                    grant.cluster == self.cluster.name_any()
                        && grant
                            .labels
                            .get(SOURCE_LABEL)
                            .is_some_and(|source| source == self.cluster.namespace_name())
                }
                _ => false,
            };
        let mut active = Vec::new();
        let mut next = Some(String::new());
        while let Some(page_token) = next {
            let request = v1::ListTokensRequest {
                workspace: self.destination.workspace.clone(),
                page_token,
                page_size: 0,
            };
            let page = find(self.destination.broker.tokens().list_tokens(request))
                .await?
                .unwrap_or_default();
            active.extend(
                page.tokens
                    .into_iter()
                    .filter(is_ours)
                    .filter_map(ActiveToken::of),
            );
            next = next_page(page.next_page_token);
        }
        Ok(active)
    }

    async fn revoke(&self, tokens: &[ActiveToken]) -> Result<()> {
        for token in tokens {
            let workspace = self.destination.workspace.clone();
            let name = token.id.clone();
            let request = v1::RevokeTokenRequest {
                workspace,
                name,
                validate_only: false,
            };
            find(self.destination.broker.tokens().revoke_token(request)).await?;
        }
        Ok(())
    }
}

fn render(cluster: &str, image: String, token: &str) -> Result<BTreeMap<String, ByteString>> {
    let agent = AgentInstall {
        image,
        cluster_name: Some(cluster.into()),
        ..Default::default()
    };
    let objects = agent.objects(vec![agent.token_secret_object(token)]);
    let mut documents = Vec::new();
    for object in &objects {
        documents.push(format!("{}\n", to_yaml(object)?.trim_end()));
    }
    let manifests = documents.join("---\n");
    // Server-side, because the other way copies the token into an annotation.
    let command = format!(
        "kubectl apply --server-side --force-conflicts -f - <<'TOWLINE'\n{manifests}TOWLINE\n"
    );
    let keys = [
        ("command", command),
        ("manifests.yaml", manifests),
        ("token", token.into()),
    ];
    Ok(keys
        .into_iter()
        .map(|(key, text)| (key.into(), ByteString(text.into_bytes())))
        .collect())
}
