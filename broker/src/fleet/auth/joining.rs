//! Decides who may join, and under which name.

use towline_common::model::{
    AtField,
    names::{Labels, Name},
    token::TokenSecret,
};

use super::{
    approval::admit,
    identity::{Identity, is_unrecorded},
};
use crate::fleet::{
    cluster::record::cluster_or_blank,
    model::{
        error::{JoinError, Result},
        event::Event,
        fleet::Fleet,
        tx::Tx,
    },
    records::{Applicant, Grant, JoinGrant, Key, Member, Token, new_uid},
};

/// An agent's request to join with a token.
pub(crate) struct JoinRequest {
    pub(crate) secret: TokenSecret,
    /// Empty for the one that the token is bound to.
    pub(crate) name: String,
    pub(crate) member_uid: String,
    /// The hash of its public key.
    pub(crate) key: String,
}

/// How far a request has got.
pub(crate) enum Admission {
    Pending(Key),
    Admitted { cluster: Key, identity: String },
}

/// The token of a request, and the record that it is for.
struct JoinTarget<'a> {
    key: Key,
    token: &'a Token,
    grant: &'a JoinGrant,
}

fn read_target<'a>(fleet: &'a Fleet, request: &JoinRequest) -> Result<JoinTarget<'a>> {
    let token = fleet
        .token(&request.secret)
        .ok_or(JoinError::UnknownToken)?;
    let (Grant::Join(grant), Some(workspace)) = (&token.grant, &token.workspace) else {
        return Err(JoinError::NotAJoinToken.into());
    };
    let name = match (&grant.cluster, request.name.as_str()) {
        (Some(bound), asked) if asked.is_empty() || asked == &**bound => bound.clone(),
        (Some(bound), _) => {
            let bound = bound.clone();
            return Err(JoinError::OtherName { bound }.into());
        }
        (None, "") => return Err(JoinError::NameRequired.into()),
        (None, asked) => Name::label(asked).at("clusterName")?,
    };
    let key = Key {
        workspace: workspace.clone(),
        name,
    };
    Ok(JoinTarget { key, token, grant })
}

/// Where an earlier request with the same key and token has got to, if there was one.
pub(crate) fn admission_of(fleet: &Fleet, request: &JoinRequest) -> Result<Option<Admission>> {
    let JoinTarget { key, grant, .. } = read_target(fleet, request)?;
    if grant.denied.contains(&request.key) {
        return Err(JoinError::Denied(key.name).into());
    }
    let Some(cluster) = fleet.clusters.get(&key) else {
        return Ok(None);
    };
    let is_same = |member: &Member| {
        member.join_key == request.key
            && member.join_token == request.secret.id()
            && member.member_uid == request.member_uid
    };
    // Once it has connected it has its certificate, and its first key must not get another.
    if let Some(member) = &cluster.member
        && is_same(member)
        && member.generation == 0
    {
        return Ok(Some(Admission::Admitted {
            cluster: key,
            identity: member.identity.clone(),
        }));
    }
    if let Some(applicant) = &cluster.applicant
        && is_same(&applicant.member)
    {
        return Ok(Some(Admission::Pending(key)));
    }
    Ok(None)
}

/// Spends one use of the token, unless the request is a retry.
pub(crate) fn register_cluster(tx: &mut Tx, request: &JoinRequest) -> Result<()> {
    if admission_of(tx, request)?.is_some() {
        return Ok(());
    }
    let fleet = Fleet::clone(tx);
    let JoinTarget { key, token, grant } = read_target(&fleet, request)?;
    if let Some(expiry) = token.expires
        && token.has_expired(tx.now)
    {
        return Err(JoinError::TokenExpired(expiry).into());
    }
    if grant.used >= grant.uses {
        return Err(JoinError::TokenSpent.into());
    }
    check_name(&fleet, &key, grant, &request.member_uid)?;

    let id = request.secret.id();
    let mut spent = grant.clone();
    spent.used += 1;
    let token = Token {
        grant: Grant::Join(spent),
        ..token.clone()
    };
    tx.put_token(&id, Some(token));
    let member = Member {
        identity: new_uid(),
        member_uid: request.member_uid.clone(),
        join_key: request.key.clone(),
        join_token: id.clone(),
        generation: 0,
    };
    let labels = grant.labels.clone();
    if grant.manual_approval {
        let message = format!("asked to join with token {id}");
        await_approval(tx, &key, member, labels, &message);
    } else {
        let cluster = cluster_or_blank(tx, &key);
        admit(tx, &key, cluster, member, labels);
    }
    Ok(())
}

/// A certificate from the broker's own CA whose record the store has lost asks to be approved
/// again.
pub(crate) fn register_returning(tx: &mut Tx, identity: &Identity, member_uid: &str) -> Result<()> {
    let key = &identity.cluster;
    let cluster = tx.clusters.get(key);
    let is_busy = cluster.is_some_and(|it| it.applicant.is_some() || it.removing);
    if !is_unrecorded(tx, identity) || is_busy {
        return Ok(());
    }
    tx.workspace(&key.workspace)?;
    if tx.members.get(member_uid).is_some_and(|other| other != key) {
        return Err(JoinError::RecordedUnderOtherName.into());
    }
    let member = Member {
        identity: identity.id.clone(),
        member_uid: member_uid.into(),
        join_key: String::new(),
        join_token: String::new(),
        generation: identity.generation,
    };
    let message = "it has a valid certificate, but the store had no record of it";
    await_approval(tx, key, member, Labels::new(), message);
    Ok(())
}

fn await_approval(tx: &mut Tx, key: &Key, member: Member, labels: Labels, message: &str) {
    let made_record = match tx.clusters.get(key) {
        Some(old) => old.applicant.as_ref().is_some_and(|it| it.made_record),
        None => true,
    };
    let mut cluster = cluster_or_blank(tx, key);
    cluster.applicant = Some(Applicant {
        member,
        labels,
        made_record,
    });
    tx.put_cluster(key, Some(cluster));
    tx.record_action(Event::new("ClusterAwaitingApproval", message).on_cluster(key));
}

/// One name is one cluster, and one cluster has one name.
fn check_name(
    fleet: &Fleet,
    key: &Key,
    grant: &JoinGrant,
    member_uid: &str,
) -> Result<(), JoinError> {
    let name = key.name.clone();
    if let Some(other) = fleet.members.get(member_uid)
        && other != key
    {
        if other.workspace != key.workspace {
            return Err(JoinError::JoinedOtherWorkspace);
        }
        return Err(JoinError::AlreadyJoined {
            joined: other.name.clone(),
            asked: name,
        });
    }
    let Some(cluster) = fleet.clusters.get(key) else {
        return Ok(());
    };
    if cluster.removing {
        return Err(JoinError::BeingRemoved(name));
    }
    match cluster.member_and_applicant().next() {
        Some(holder) if !grant.replace => Err(JoinError::NameTaken {
            name,
            member_uid: holder.member_uid.clone(),
        }),
        None if grant.cluster.is_none() => Err(JoinError::RecordExists(name)),
        _ => Ok(()),
    }
}
