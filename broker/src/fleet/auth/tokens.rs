//! Making and revoking tokens.

use std::{collections::BTreeSet, time::Duration};

use towline_common::model::{
    AtField, Invalid,
    names::{Name, check_labels},
    states::Role,
    text::quote,
    token::TokenSecret,
};
use towline_proto::v1;

use crate::fleet::{
    model::{
        error::{NotFound, Result},
        event::Event,
        tx::Tx,
    },
    records::{Grant, JoinGrant, Token},
};

pub(crate) const ADMIN_USER: &str = "admin";

/// So long an expired token is still listed, and still told from a wrong one.
const EXPIRED_RETENTION: Duration = Duration::from_hours(30 * 24);

const MAX_USER_BYTES: usize = 128;

pub(crate) fn read_join_grant(grant: v1::JoinGrant) -> Result<Grant, Invalid> {
    let cluster = match grant.cluster.as_str() {
        "" => None,
        name => Some(Name::label(name).at("grant.cluster")?),
    };
    check_labels(&grant.labels).at("grant.labels")?;
    if grant.replace && cluster.is_none() {
        return Err(Invalid::new(
            "grant.replace",
            "only a token that is bound to a cluster can replace one",
        ));
    }
    Ok(Grant::Join(JoinGrant {
        cluster,
        replace: grant.replace,
        labels: grant.labels,
        manual_approval: grant.manual_approval,
        uses: grant.uses.max(1),
        used: 0,
        denied: BTreeSet::new(),
    }))
}

pub(crate) fn read_access_grant(grant: v1::AccessGrant) -> Result<Grant, Invalid> {
    let user = grant.user;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@+".contains(c);
    if user.is_empty() || user.len() > MAX_USER_BYTES || !user.chars().all(is_allowed) {
        let problem = format!(
            "{} is not 1 to {MAX_USER_BYTES} letters, digits and any of -_.@+",
            quote(&user)
        );
        return Err(Invalid::new("grant.user", problem));
    }
    let role = grant.role.parse().at("grant.role")?;
    Ok(Grant::Access { user, role })
}

pub(crate) fn create_token(
    tx: &mut Tx,
    workspace: &Name,
    secret: &TokenSecret,
    grant: Grant,
    ttl: Duration,
) -> Result<Token> {
    tx.workspace(workspace)?;
    let message = format!("token {} {}", secret.id(), purpose(&grant));
    let token = Token {
        workspace: Some(workspace.clone()),
        hash: secret.hash(),
        created: tx.now,
        expires: Some(tx.now + ttl),
        creator: tx.actor.clone(),
        grant,
    };
    tx.put_token(&secret.id(), Some(token.clone()));
    tx.record_action(Event::new("TokenCreated", message).in_workspace(workspace));
    Ok(token)
}

fn purpose(grant: &Grant) -> String {
    match grant {
        Grant::Access { user, role } => format!("for {user} as {role}"),
        Grant::Join(join) => match &join.cluster {
            Some(cluster) if join.replace => format!("to replace cluster {cluster}"),
            Some(cluster) => format!("to join as {cluster}"),
            None => "to join".into(),
        },
    }
}

pub(crate) fn revoke_token(tx: &mut Tx, workspace: &Name, id: &String) -> Result<()> {
    let owner = tx.tokens.get(id).and_then(|token| token.workspace.as_ref());
    if owner != Some(workspace) {
        let workspace = workspace.clone();
        return Err(NotFound::Token { workspace }.into());
    }
    tx.put_token(id, None);
    tx.record_action(Event::new("TokenRevoked", format!("token {id}")).in_workspace(workspace));
    Ok(())
}

pub(crate) fn remove_tokens_where(tx: &mut Tx, matches: impl Fn(&Token) -> bool) {
    let tokens = tx.tokens.clone();
    for (id, token) in &tokens {
        if matches(token) {
            tx.put_token(id, None);
        }
    }
}

pub(crate) fn remove_expired_tokens(tx: &mut Tx) {
    let long_ago = tx.now - EXPIRED_RETENTION;
    remove_tokens_where(tx, |token| token.has_expired(long_ago));
}

/// The broker's admin has one token. It does not expire, as only the holder of the store could
/// replace it.
pub(crate) fn replace_admin_token(tx: &mut Tx, secret: &TokenSecret) {
    remove_tokens_where(tx, |token| token.workspace.is_none());
    let grant = Grant::Access {
        user: ADMIN_USER.into(),
        role: Role::Admin,
    };
    let token = Token {
        workspace: None,
        hash: secret.hash(),
        created: tx.now,
        expires: None,
        creator: tx.actor.clone(),
        grant,
    };
    tx.put_token(&secret.id(), Some(token));
    tx.record_action(Event::new(
        "AdminTokenCreated",
        format!("token {}", secret.id()),
    ));
}
