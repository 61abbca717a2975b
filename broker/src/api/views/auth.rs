//! Tokens and workspaces as the API shows them.

use towline_common::model::{clock::Time, names::Name, states::TokenState};
use towline_proto::v1::{self, token_spec::Kind};

use crate::fleet::{
    model::fleet::{Fleet, within},
    records::{Grant, Token, Workspace},
};

pub(crate) fn token_view(id: &str, token: &Token, now: Time) -> v1::Token {
    let state = match &token.grant {
        Grant::Join(join) if join.used >= join.uses => TokenState::Spent,
        _ if token.has_expired(now) => TokenState::Expired,
        _ => TokenState::Active,
    };
    let used = match &token.grant {
        Grant::Access { .. } => 0,
        Grant::Join(join) => join.used,
    };
    v1::Token {
        metadata: Some(v1::Metadata {
            name: id.into(),
            workspace: token.workspace.as_deref().unwrap_or_default().into(),
            create_time: Some(token.created.into()),
            ..Default::default()
        }),
        spec: Some(v1::TokenSpec {
            kind: Some(grant_view(&token.grant)),
        }),
        status: Some(v1::TokenStatus {
            state: state.to_string(),
            expire_time: token.expires.map(Into::into),
            used,
            creator: token.creator.clone(),
        }),
    }
}

fn grant_view(grant: &Grant) -> Kind {
    match grant {
        Grant::Access { user, role } => Kind::Access(v1::AccessGrant {
            user: user.clone(),
            role: role.to_string(),
        }),
        Grant::Join(join) => Kind::Join(v1::JoinGrant {
            cluster: join.cluster.as_deref().unwrap_or_default().into(),
            replace: join.replace,
            labels: join.labels.clone(),
            uses: join.uses,
            manual_approval: join.manual_approval,
        }),
    }
}

pub(crate) fn workspace_view(fleet: &Fleet, name: &Name, workspace: &Workspace) -> v1::Workspace {
    let owned = within(&fleet.clusters, name, Name::default())
        .filter(|(_, cluster)| cluster.share.is_none());
    let secrets = fleet.workspace_secrets.get(name);
    v1::Workspace {
        metadata: Some(v1::Metadata {
            name: name.to_string(),
            uid: workspace.uid.clone(),
            create_time: Some(workspace.created.into()),
            ..Default::default()
        }),
        clusters: owned.count() as u32,
        health_rules: workspace.health_rules.clone(),
        kept_revisions: workspace.revisions_to_keep(),
        vars: workspace.vars.clone(),
        secret_names: secrets
            .into_iter()
            .flat_map(|it| it.0.keys().cloned())
            .collect(),
    }
}
