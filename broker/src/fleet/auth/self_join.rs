//! Prepares for the broker's own cluster to join.

use std::time::Duration;

use towline_common::model::{AtField, names::Name, token::TokenSecret};
use towline_proto::v1;

use super::{
    tokens::{create_token, read_join_grant, remove_tokens_where},
    workspaces::create_workspace,
};
use crate::fleet::{
    model::{error::Result, tx::Tx},
    records::Token,
};

/// No user's name can have a colon.
pub(crate) const SELF_MANAGE_ACTOR: &str = "towline:self-manage";

const WORKSPACE: &str = "system";

const LABEL: &str = "towline.dev/self-managed";

/// Each start makes a new token, and until then this one must do.
const TOKEN_LIFETIME: Duration = Duration::from_hours(10 * 366 * 24);

/// Of earlier starts. Other replicas hold them, and any of those may be the one whose agent leads.
const KEPT_TOKENS: usize = 15;

/// Without a `name` the cluster keeps the one it has, or gets one from its UID.
pub(crate) fn prepare_self_join(
    tx: &mut Tx,
    name: Option<Name>,
    member_uid: &str,
    secret: &TokenSecret,
    salt: [u8; 16],
) -> Result<()> {
    let workspace = Name::label(WORKSPACE).at("workspace")?;
    if !tx.workspaces.contains_key(&workspace) {
        create_workspace(tx, &workspace, salt)?;
    }
    let joined = tx
        .members
        .get(member_uid)
        .filter(|key| key.workspace == workspace)
        .map(|key| &key.name);
    let cluster = match name.as_ref().or(joined) {
        Some(name) => name.to_string(),
        None => format!("self-{}", member_uid.chars().take(8).collect::<String>()),
    };
    // It may replace only itself, as it must if the agent's Secret was lost.
    let replace = joined.is_some_and(|joined| **joined == cluster);
    let grant = read_join_grant(v1::JoinGrant {
        cluster,
        replace,
        labels: [(LABEL.into(), "true".into())].into(),
        ..Default::default()
    })?;
    remove_oldest_tokens(tx);
    create_token(tx, &workspace, secret, grant, TOKEN_LIFETIME)?;
    Ok(())
}

fn remove_oldest_tokens(tx: &mut Tx) {
    let is_ours = |token: &Token| token.creator == SELF_MANAGE_ACTOR;
    let ours = tx.tokens.values().filter(|token| is_ours(token));
    let mut created: Vec<_> = ours.map(|token| token.created).collect();
    created.sort_unstable();
    if let Some(&cutoff) = created.iter().nth_back(KEPT_TOKENS) {
        remove_tokens_where(tx, |token| is_ours(token) && token.created <= cutoff);
    }
}
