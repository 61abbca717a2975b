//! Decides who may join, under which name, and whose certificate still counts.

// SHIM
pub(crate) use self::JoinRequest as Application;

use towline_common::{
    model::{
        AtField, Invalid,
        names::{Labels, Name},
        token::TokenSecret,
    },
    runtime::refusal::Refusal,
};

use super::{
    Fleet, FleetError, Result, Tx,
    events::Event,
    new_uid,
    records::{AgentStatus, Applicant, Assignment, Cluster, Grant, JoinGrant, Key, Member, Token},
};

pub(crate) struct JoinRequest {
    pub(crate) secret: TokenSecret,
    pub(crate) name: String,
    pub(crate) member_uid: String,
    /// The hash of its public key.
    pub(crate) key: String,
}

pub(crate) enum Admission {
    Pending(Key),
    Admitted { cluster: Key, identity: String },
}

/// What a certificate from one of the broker's own CAs says.
#[derive(Debug, Clone)]
pub(crate) struct Identity {
    pub(crate) cluster: Key,
    pub(crate) id: String,
    pub(crate) generation: u32,
}

impl JoinRequest {
    fn grant<'a>(&self, fleet: &'a Fleet) -> Result<(Key, &'a Token, &'a JoinGrant)> {
        let token = fleet.token(&self.secret).ok_or_else(|| {
            FleetError::Unauthenticated(
                "the join token is not valid: it is wrong, revoked or from another broker".into(),
            )
        })?;
        let (Grant::Join(grant), Some(workspace)) = (&token.grant, &token.workspace) else {
            return Err(FleetError::Unauthenticated(
                "this is not a join token".into(),
            ));
        };
        let name = match (&grant.cluster, self.name.as_str()) {
            (Some(bound), asked) if asked.is_empty() || asked == &**bound => bound.clone(),
            (Some(bound), _) => {
                return Err(FleetError::Denied(format!(
                    "the join token is bound to the name {bound:?}"
                )));
            }
            (None, "") => {
                return Err(Invalid::new(
                    "clusterName",
                    "the join token is bound to no name, so --cluster-name is required",
                )
                .into());
            }
            (None, asked) => Name::label(asked).at("clusterName")?,
        };
        Ok((
            Key {
                workspace: workspace.clone(),
                name,
            },
            token,
            grant,
        ))
    }

    /// Where an earlier request with the same key and token has got to, if there was one.
    pub(crate) fn admission(&self, fleet: &Fleet) -> Result<Option<Admission>> {
        let (key, _, grant) = self.grant(fleet)?;
        if grant.denied.contains(&self.key) {
            return Err(FleetError::Denied(format!(
                "the request to join as {:?} was denied; it takes a new join token to ask again",
                key.name
            )));
        }
        let is_ours = |member: &Member| {
            member.join_key == self.key
                && member.join_token == self.secret.id()
                && member.member_uid == self.member_uid
        };
        Ok(
            match fleet
                .clusters
                .get(&key)
                .map(|cluster| (&cluster.member, &cluster.applicant))
            {
                // Once it has connected it has its certificate, and its first key must not go on opening the door.
                Some((Some(member), _)) if is_ours(member) && member.generation == 0 => {
                    Some(Admission::Admitted {
                        cluster: key,
                        identity: member.identity.clone(),
                    })
                }
                Some((_, Some(applicant))) if is_ours(&applicant.member) => {
                    Some(Admission::Pending(key))
                }
                _ => None,
            },
        )
    }
}

pub(crate) fn register(tx: &mut Tx, request: &JoinRequest) -> Result<()> {
    if request.admission(tx)?.is_some() {
        return Ok(());
    }
    let fleet = Fleet::clone(tx);
    let (key, token, grant) = request.grant(&fleet)?;
    let id = request.secret.id();
    if let Some(expiry) = token.expires.filter(|_| token.has_expired(tx.now)) {
        return Err(FleetError::Unauthenticated(format!(
            "the join token expired at {expiry}; make a new one"
        )));
    }
    if grant.used >= grant.uses {
        return Err(FleetError::Unauthenticated(
            "the join token is spent: it has no uses left; make a new one".into(),
        ));
    }
    check_claim(&fleet, &key, grant, &request.member_uid)?;

    let spent = JoinGrant {
        used: grant.used + 1,
        ..grant.clone()
    };
    tx.put_token(
        &id,
        Some(Token {
            grant: Grant::Join(spent),
            ..token.clone()
        }),
    );
    let member = Member {
        identity: new_uid(),
        member_uid: request.member_uid.clone(),
        join_key: request.key.clone(),
        join_token: id.clone(),
        generation: 0,
    };
    let old = tx.edit_cluster(&key, "").ok();
    let made_record = old.as_ref().is_none_or(|old| {
        old.applicant
            .as_ref()
            .is_some_and(|applicant| applicant.made_record)
    });
    let cluster = old.unwrap_or_else(|| tx.blank_cluster());
    if grant.manual_approval {
        let applicant = Some(Applicant {
            member,
            labels: grant.labels.clone(),
            made_record,
        });
        tx.put_cluster(
            &key,
            Some(Cluster {
                applicant,
                ..cluster
            }),
        );
        tx.record(
            Event::new(
                "ClusterAwaitingApproval",
                format!("asked to join with token {id}"),
            )
            .on_cluster(&key),
        );
    } else {
        admit(tx, &key, cluster, member, grant.labels.clone());
    }
    Ok(())
}

impl Member {
    fn has_returned(&self) -> bool {
        self.join_token.is_empty()
    }
}

/// A certificate from the broker's own CA whose record the store has lost asks to be approved again.
pub(crate) fn reapply(tx: &mut Tx, identity: &Identity, member_uid: &str) -> Result<()> {
    let key = &identity.cluster;
    if !tx.is_unrecorded(identity)
        || tx
            .clusters
            .get(key)
            .is_some_and(|it| it.applicant.is_some() || it.removing)
    {
        return Ok(());
    }
    tx.workspace(&key.workspace)?;
    if tx
        .members
        .get(member_uid)
        .is_some_and(|holder| holder != key)
    {
        return Err(FleetError::AlreadyExists(
            "the store has this cluster under another name; delete that record".into(),
        ));
    }
    let member = Member {
        identity: identity.id.clone(),
        member_uid: member_uid.into(),
        join_key: String::new(),
        join_token: String::new(),
        generation: identity.generation,
    };
    let old = tx.edit_cluster(key, "").ok();
    let applicant = Some(Applicant {
        member,
        labels: Labels::new(),
        made_record: old.is_none(),
    });
    tx.put_cluster(
        key,
        Some(Cluster {
            applicant,
            ..old.unwrap_or_else(|| tx.blank_cluster())
        }),
    );
    tx.record(
        Event::new(
            "ClusterAwaitingApproval",
            "it has a valid certificate, but the store had no record of it",
        )
        .on_cluster(key),
    );
    Ok(())
}

/// One name is one cluster, and one cluster has one name.
fn check_claim(fleet: &Fleet, key: &Key, grant: &JoinGrant, member_uid: &str) -> Result<()> {
    let taken = |message: String| Err(FleetError::AlreadyExists(message));
    let name = &key.name;
    match fleet
        .members
        .get(member_uid)
        .filter(|holder| *holder != key)
    {
        Some(holder) if holder.workspace == key.workspace => {
            return taken(format!(
                "this cluster has already joined as {:?}; delete that record before it joins as {name:?}",
                holder.name
            ));
        }
        Some(_) => {
            return taken(
                "this cluster has already joined another workspace, whose admin can share it"
                    .into(),
            );
        }
        None => {}
    }
    let Some(cluster) = fleet.clusters.get(key) else {
        return Ok(());
    };
    let holder = cluster.member.as_ref().or(cluster
        .applicant
        .as_ref()
        .map(|applicant| &applicant.member));
    match holder {
        _ if cluster.removing => taken(format!(
            "cluster {name:?} is being removed; wait for that, or delete it without --purge"
        )),
        Some(holder) if !grant.replace => taken(format!(
            "the name {name:?} is held by the cluster whose kube-system UID is {}; \
             to take its place, use a token from `towline token create --cluster {name} --replace`",
            holder.member_uid
        )),
        None if grant.cluster.is_none() => taken(format!(
            "a record named {name:?} exists; to claim it, use a token from `towline token create --cluster {name}`"
        )),
        _ => Ok(()),
    }
}

fn admit(tx: &mut Tx, key: &Key, mut cluster: Cluster, member: Member, mut labels: Labels) {
    let how = if member.has_returned() {
        "its earlier certificate".into()
    } else {
        format!("token {}", member.join_token)
    };
    let message = format!(
        "joined with {how} and kube-system UID {}",
        member.member_uid
    );
    let replaced = cluster.member.replace(member);
    // A cluster that already runs Works keeps its labels as they are, or a token could evict them past the brake.
    if replaced.is_none() {
        labels.append(&mut cluster.meta.labels);
        cluster.meta.labels = labels;
    }
    tx.put_cluster(
        key,
        Some(Cluster {
            applicant: None,
            link: AgentStatus::default(),
            ..cluster
        }),
    );
    if let Some(replaced) = &replaced {
        tx.revoke(replaced, true);
        for record in tx.records_of(key) {
            for (key, assignment) in tx.copy_assignments_on(&record) {
                tx.put_assignment(
                    &key,
                    Some(Assignment {
                        report: None,
                        ..(*assignment).clone()
                    }),
                );
            }
        }
    }
    tx.place_cluster(key);
    tx.record(
        Event::new(
            if replaced.is_some() {
                "ClusterReplaced"
            } else {
                "ClusterJoined"
            },
            message,
        )
        .on_cluster(key),
    );
}

fn take_applicant(tx: &Tx, key: &Key, expected_version: &str) -> Result<(Cluster, Applicant)> {
    let mut cluster = tx.edit_cluster(key, expected_version)?;
    let applicant = cluster.applicant.take();
    applicant
        .map(|applicant| (cluster, applicant))
        .ok_or_else(|| {
            FleetError::Precondition(format!(
                "cluster {:?} is not waiting for approval",
                key.name
            ))
        })
}

pub(crate) fn approve(tx: &mut Tx, key: &Key, expected_version: &str) -> Result<()> {
    let (cluster, applicant) = take_applicant(tx, key, expected_version)?;
    if !applicant.member.has_returned() && !tx.tokens.contains_key(&applicant.member.join_token) {
        return Err(FleetError::Precondition(format!(
            "the token that cluster {:?} asked with has been revoked; deny the request",
            key.name
        )));
    }
    tx.record(Event::new("ClusterApproved", "approved").on_cluster(key));
    admit(tx, key, cluster, applicant.member, applicant.labels);
    Ok(())
}

pub(crate) fn deny(tx: &mut Tx, key: &Key, expected_version: &str) -> Result<()> {
    let (
        cluster,
        Applicant {
            member,
            made_record,
            ..
        },
    ) = take_applicant(tx, key, expected_version)?;
    if member.has_returned() {
        tx.revoke(&member, false);
    }
    if let Some(mut token) = tx
        .tokens
        .get(&member.join_token)
        .map(|token| (**token).clone())
        && let Grant::Join(grant) = &mut token.grant
    {
        grant.denied.insert(member.join_key);
        tx.put_token(&member.join_token, Some(token));
    }
    tx.put_cluster(key, Some(cluster));
    if made_record {
        tx.erase_cluster(key);
    }
    tx.record(Event::new("ClusterDenied", "denied").on_cluster(key));
    Ok(())
}

impl Fleet {
    /// Neither in use nor revoked: it joined in a past that the store has lost.
    pub(crate) fn is_unrecorded(&self, identity: &Identity) -> bool {
        let member = self
            .clusters
            .get(&identity.cluster)
            .and_then(|cluster| cluster.member.as_ref());
        member.is_none_or(|member| member.identity != identity.id)
            && !self.revocations.contains_key(&identity.id)
    }

    /// The record that a certificate speaks for. `member_uid` is checked where the request names one.
    pub(crate) fn member(&self, identity: &Identity, member_uid: Option<&str>) -> Result<&Cluster> {
        let name = &identity.cluster.name;
        let refuse = |message| Err(FleetError::Refused(Refusal::IdentityRefused, message));
        let found = self
            .clusters
            .get(&identity.cluster)
            .and_then(|cluster| Some((cluster, cluster.member.as_ref()?)));
        match (
            found.filter(|(_, member)| member.identity == identity.id),
            self.revocations.get(&identity.id),
        ) {
            (Some((_, member)), _) if member_uid.is_some_and(|uid| uid != member.member_uid) => {
                refuse(format!(
                    "this credential belongs to cluster {name:?}, whose kube-system UID is {}; it was copied to another cluster",
                    member.member_uid
                ))
            }
            (Some((_, member)), _) if identity.generation < member.generation => refuse(format!(
                "cluster {name:?} has moved to a newer CA, so this certificate is retired"
            )),
            (Some((cluster, _)), _) => Ok(cluster),
            (None, Some(revocation)) => {
                let how = if revocation.replaced {
                    "replaced"
                } else {
                    "deleted"
                };
                refuse(format!(
                    "this identity was revoked at {}, when cluster {name:?} was {how}",
                    revocation.time
                ))
            }
            (None, None) => Err(FleetError::Denied(format!(
                "the broker's store has no record of this identity of cluster {name:?}, as after a restore; \
                 workloads stay, and `towline cluster approve {name}` lets it in again"
            ))),
        }
    }
}
