//! Prepares for the broker's own cluster to join.

use std::time::Duration;

use towline_common::model::{AtField, names::Name, token::TokenSecret};
use towline_proto::v1::JoinGrant;

use super::{Result, Tx, records::Grant, tokens, workspaces};

/// No user's name can have a colon.
pub(crate) const ACTOR: &str = "towline:self-manage";
const WORKSPACE: &str = "system";
const LABEL: &str = "towline.dev/self-managed";
/// Each start makes a new token, and until then this one must do.
const TOKEN_LIFETIME: Duration = Duration::from_hours(10 * 366 * 24);

/// Of earlier starts. Other replicas hold them, and any of those may be the one whose agent leads.
const KEPT_TOKENS: usize = 15;

/// Without a `name` the cluster keeps the one it has, or gets one from its UID.
pub(crate) fn prepare(
    tx: &mut Tx,
    name: Option<Name>,
    member_uid: &str,
    secret: &TokenSecret,
    salt: [u8; 16],
) -> Result<()> {
    let workspace = Name::label(WORKSPACE).at("workspace")?;
    if !tx.workspaces.contains_key(&workspace) {
        workspaces::create(tx, &workspace, salt)?;
    }
    let joined = tx
        .members
        .get(member_uid)
        .filter(|key| key.workspace == workspace)
        .map(|key| key.name.clone());
    let cluster = name.or(joined.clone()).map_or_else(
        || format!("self-{}", member_uid.chars().take(8).collect::<String>()),
        |name| name.to_string(),
    );
    // It may replace only itself, as it must if the agent's Secret was lost.
    let replace = joined.is_some_and(|joined| *joined == cluster);
    let grant = Grant::join(JoinGrant {
        cluster,
        replace,
        labels: [(LABEL.into(), "true".into())].into(),
        ..JoinGrant::default()
    })?;
    let mut made: Vec<_> = tx
        .tokens
        .values()
        .filter(|token| token.creator == ACTOR)
        .map(|token| token.created)
        .collect();
    made.sort_unstable();
    if let Some(&cutoff) = made.iter().nth_back(KEPT_TOKENS) {
        tokens::remove_where(tx, |token| {
            token.creator == ACTOR && token.created <= cutoff
        });
    }
    tokens::create(tx, &workspace, secret, grant, TOKEN_LIFETIME).map(drop)
}
