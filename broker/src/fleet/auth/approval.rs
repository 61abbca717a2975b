//! Makes an applicant a member, or turns it away.

use towline_common::model::names::Labels;

use crate::fleet::{
    assignment::divergence::forget_report,
    cluster::{
        record::cluster_to_edit,
        remove::{erase_cluster, revoke_member},
    },
    model::{
        error::{ClusterProblem, JoinError, Result},
        event::Event,
        tx::Tx,
    },
    placement::edits::place_cluster,
    records::{AgentStatus, Applicant, Cluster, Grant, Key, Member, Revocation, Token},
};

pub(crate) fn approve_cluster(tx: &mut Tx, key: &Key, expected_version: &str) -> Result<()> {
    let (cluster, applicant) = take_applicant(tx, key, expected_version)?;
    if !applicant.member.has_returned() && !tx.tokens.contains_key(&applicant.member.join_token) {
        return Err(JoinError::TokenRevoked(key.name.clone()).into());
    }
    tx.record_action(Event::new("ClusterApproved", "approved").on_cluster(key));
    admit(tx, key, cluster, applicant.member, applicant.labels);
    Ok(())
}

pub(crate) fn deny_cluster(tx: &mut Tx, key: &Key, expected_version: &str) -> Result<()> {
    let (cluster, applicant) = take_applicant(tx, key, expected_version)?;
    let member = applicant.member;
    if member.has_returned() {
        revoke_member(tx, &member);
    }
    if let Some(token) = tx.tokens.get(&member.join_token) {
        let mut token = Token::clone(token);
        if let Grant::Join(grant) = &mut token.grant {
            grant.denied.insert(member.join_key);
            tx.put_token(&member.join_token, Some(token));
        }
    }
    tx.put_cluster(key, Some(cluster));
    if applicant.made_record {
        erase_cluster(tx, key);
    }
    tx.record_action(Event::new("ClusterDenied", "denied").on_cluster(key));
    Ok(())
}

fn take_applicant(tx: &Tx, key: &Key, expected_version: &str) -> Result<(Cluster, Applicant)> {
    let mut cluster = cluster_to_edit(tx, key, expected_version)?;
    match cluster.applicant.take() {
        Some(applicant) => Ok((cluster, applicant)),
        None => Err(ClusterProblem::NoApplicant.of(key)),
    }
}

/// Stores `cluster` with `member` in place of any that it had.
pub(crate) fn admit(
    tx: &mut Tx,
    key: &Key,
    mut cluster: Cluster,
    member: Member,
    mut labels: Labels,
) {
    let how = if member.has_returned() {
        "its earlier certificate".into()
    } else {
        format!("token {}", member.join_token)
    };
    let uid = &member.member_uid;
    let message = format!("joined with {how} and kube-system UID {uid}");
    let replaced = cluster.member.replace(member);
    // A cluster that already runs Works keeps its labels as they are, or a token could evict them
    // past the brake.
    if replaced.is_none() {
        labels.append(&mut cluster.meta.labels);
        cluster.meta.labels = labels;
    }
    cluster.applicant = None;
    cluster.agent = AgentStatus::default();
    tx.put_cluster(key, Some(cluster));
    let mut reason = "ClusterJoined";
    if let Some(replaced) = replaced {
        reason = "ClusterReplaced";
        let revocation = Revocation {
            time: tx.now,
            replaced: true,
        };
        tx.put_revocation(replaced.identity, Some(revocation));
        forget_reports(tx, key);
    }
    place_cluster(tx, key);
    tx.record_action(Event::new(reason, message).on_cluster(key));
}

/// What a replaced member has said is not true of the new one.
fn forget_reports(tx: &mut Tx, host: &Key) {
    for record in tx.records_of(host) {
        for (at, _) in tx.copy_assignments_on(&record) {
            forget_report(tx, &at);
        }
    }
}
