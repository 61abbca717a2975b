//! Making, checking and revoking tokens.

use std::time::Duration;

use towline_common::model::{
    AtField, Invalid,
    clock::Time,
    names::{Name, check_labels},
    states::Role,
    text::quote,
    token::TokenSecret,
};
use towline_proto::v1;

use super::{
    Fleet, FleetError, Result, Tx,
    events::Event,
    records::{Grant, JoinGrant, Token},
};

pub(crate) const ADMIN_USER: &str = "admin";
/// So long an expired token is still listed, and still told from a wrong one.
const KEPT_AFTER_EXPIRY: Duration = Duration::from_hours(30 * 24);

impl Token {
    pub(in crate::fleet) fn has_expired(&self, now: Time) -> bool {
        self.expires.is_some_and(|expiry| expiry <= now)
    }
}

impl Fleet {
    /// Hashes are compared, so the time that this takes says nothing of the secret.
    pub(crate) fn token(&self, secret: &TokenSecret) -> Option<&Token> {
        self.tokens
            .get(&secret.id())
            .filter(|token| token.hash == secret.hash())
            .map(|token| &**token)
    }
}

impl Grant {
    pub(crate) fn join(grant: v1::JoinGrant) -> Result<Self, Invalid> {
        let cluster = (!grant.cluster.is_empty())
            .then(|| Name::label(&grant.cluster))
            .transpose()
            .at("grant.cluster")?;
        check_labels(&grant.labels).at("grant.labels")?;
        if grant.replace && cluster.is_none() {
            return Err(Invalid::new(
                "grant.replace",
                "only a token that is bound to a cluster can replace one",
            ));
        }
        let v1::JoinGrant {
            replace,
            labels,
            manual_approval,
            uses,
            ..
        } = grant;
        Ok(Self::Join(JoinGrant {
            cluster,
            replace,
            labels,
            manual_approval,
            uses: uses.max(1),
            used: 0,
            denied: Default::default(),
        }))
    }

    pub(crate) fn access(grant: v1::AccessGrant) -> Result<Self, Invalid> {
        let user = grant.user;
        if user.is_empty()
            || user.len() > 128
            || !user
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.@+".contains(c))
        {
            return Err(Invalid::new(
                "grant.user",
                format!(
                    "{} is not 1 to 128 letters, digits and any of -_.@+",
                    quote(&user)
                ),
            ));
        }
        Ok(Self::Access {
            user,
            role: grant.role.parse().at("grant.role")?,
        })
    }
}

pub(crate) fn create(
    tx: &mut Tx,
    workspace: &Name,
    secret: &TokenSecret,
    grant: Grant,
    ttl: Duration,
) -> Result<Token> {
    tx.workspace(workspace)?;
    let purpose = match &grant {
        Grant::Access { user, role } => format!("for {user} as {role}"),
        Grant::Join(JoinGrant {
            cluster: Some(cluster),
            replace: true,
            ..
        }) => format!("to replace cluster {cluster}"),
        Grant::Join(JoinGrant {
            cluster: Some(cluster),
            ..
        }) => format!("to join as {cluster}"),
        Grant::Join(_) => "to join".into(),
    };
    let (created, creator) = (tx.now, tx.actor.clone());
    let token = Token {
        workspace: Some(workspace.clone()),
        hash: secret.hash(),
        created,
        expires: Some(created + ttl),
        creator,
        grant,
    };
    tx.put_token(&secret.id(), Some(token.clone()));
    tx.record(
        Event::new("TokenCreated", format!("token {} {purpose}", secret.id()))
            .in_workspace(workspace),
    );
    Ok(token)
}

pub(crate) fn revoke(tx: &mut Tx, workspace: &Name, id: &String) -> Result<()> {
    if tx
        .tokens
        .get(id)
        .is_none_or(|token| token.workspace.as_ref() != Some(workspace))
    {
        // The id is not repeated: somebody may have pasted the whole token in its place.
        let message =
            format!("no token has this id in workspace {workspace:?}; see `towline token list`");
        return Err(FleetError::NotFound {
            kind: "token",
            name: String::new(),
            message,
        });
    }
    tx.put_token(id, None);
    tx.record(Event::new("TokenRevoked", format!("token {id}")).in_workspace(workspace));
    Ok(())
}

pub(super) fn remove_where(tx: &mut Tx, doomed: impl Fn(&Token) -> bool) {
    for (id, _) in Fleet::clone(tx)
        .tokens
        .iter()
        .filter(|(_, token)| doomed(token))
    {
        tx.put_token(id, None);
    }
}

pub(crate) fn sweep(tx: &mut Tx) {
    let long_ago = tx.now - KEPT_AFTER_EXPIRY;
    remove_where(tx, |token| token.has_expired(long_ago));
}

/// The broker's admin has one token. It does not expire, as only the holder of the store could replace it.
pub(crate) fn replace_admin(tx: &mut Tx, secret: &TokenSecret) {
    remove_where(tx, |token| token.workspace.is_none());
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
    tx.record(Event::new(
        "AdminTokenCreated",
        format!("token {}", secret.id()),
    ));
}
