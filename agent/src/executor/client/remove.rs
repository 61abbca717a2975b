//! Deletes or releases one object that has left its Work.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};
use towline_common::model::{
    manifest::{OWNER_ANNOTATION, OWNER_LABEL, ObjectId},
    spec::removal::Disposition,
    states::ObjectState,
    text::list_some,
};

use super::{
    ObjectClient,
    volume_claims::{DetachedClaims, MayDelete},
};
use crate::{
    executor::decide::{
        object::{
            finding::Finding,
            live::{Live, Stamp},
            ownership::is_made_by_cluster,
        },
        prune::safeguards::Safeguards,
    },
    member::{ApiError, Call},
};

const REMOVAL_ATTEMPTS: u32 = 3;

/// What is to become of an object that has left its Work.
pub(crate) struct RemovalOptions<'a> {
    pub(crate) disposition: &'a Disposition,
    pub(crate) safeguards: Safeguards,
    pub(crate) sequence: u64,
    pub(crate) may_delete_claim: MayDelete<'a>,
}

impl RemovalOptions<'_> {
    /// A safeguard may save this version of the object from a deletion.
    fn disposition_of(&self, live: &Live) -> Disposition {
        if matches!(self.disposition, Disposition::Delete)
            && let Some(why) = self.safeguards.reason_to_keep(Some(live))
        {
            return Disposition::Keep(why);
        }
        self.disposition.clone()
    }

    fn released(&self, stamp: &Stamp) -> Stamp {
        Stamp {
            released: true,
            sequence: self.sequence,
            ..stamp.clone()
        }
    }
}

/// What the attempts of one removal have detached. A later attempt may not find those claims again.
#[derive(Default)]
struct ClaimsSoFar {
    kept: BTreeSet<ObjectId>,
    /// Of the last attempt that kept any.
    detached: DetachedClaims,
}

impl ClaimsSoFar {
    fn add(&mut self, detached: DetachedClaims) {
        if !detached.kept.is_empty() {
            self.kept.extend(detached.kept.iter().cloned());
            self.detached = detached;
        }
    }
}

/// What a removal has done.
pub(crate) struct Removed {
    pub(crate) outcome: RemovalOutcome,
    /// Those that would have gone with it.
    pub(crate) kept_claims: BTreeSet<ObjectId>,
}

pub(crate) enum RemovalOutcome {
    /// Or it is not ours, or no longer.
    Gone,
    /// It has been released, for this reason.
    Kept(&'static str),
    Finalizing(Finding),
}

impl ObjectClient<'_> {
    /// Touches the object only if its stamp says that it is ours, at the moment of the write.
    pub(crate) async fn remove(
        &self,
        id: &ObjectId,
        mut seen: Option<Arc<Live>>,
        options: &RemovalOptions<'_>,
    ) -> Result<Removed, ApiError> {
        let mut claims = ClaimsSoFar::default();
        let mut attempt = 0;
        let outcome = loop {
            attempt += 1;
            let live = match seen.take() {
                Some(live) if live.finalizers.is_none() => Some(live),
                _ => self.get(id).await?,
            };
            let Some(live) = live.filter(|live| self.owner.owns(id, live)) else {
                break RemovalOutcome::Gone;
            };
            let Some(stamp) = &live.stamp else {
                break RemovalOutcome::Gone;
            };
            let has_attempts_left = attempt < REMOVAL_ATTEMPTS;
            let written = match (options.disposition_of(&live), &live.finalizers) {
                (Disposition::Delete, Some(finalizers)) => break finalizing(finalizers),
                (Disposition::Delete, None) if is_made_by_cluster(id) => {
                    self.empty(id, &live).await.map(|()| RemovalOutcome::Gone)
                }
                (Disposition::Delete, None) => {
                    // A failure here is not about the object, so it must not pass for its absence.
                    let detached = self
                        .detach_claims(id, &live, options.may_delete_claim)
                        .await?;
                    claims.add(detached);
                    // An object whose status never rests is in the end deleted on its UID and a
                    // fresh read.
                    let version = has_attempts_left.then_some(&live.version);
                    let preconditions = json!({"uid": live.uid, "resourceVersion": version});
                    self.delete_with_claims(id, preconditions, &claims.detached)
                        .await
                }
                (Disposition::Keep(why), _) => {
                    let released = Stamp {
                        handed: false,
                        ..options.released(stamp)
                    };
                    let marked = self.mark(id, &released, &live).await;
                    marked.map(|_| RemovalOutcome::Kept(why))
                }
                (Disposition::HandOver(_), _) => {
                    let released = Stamp {
                        handed: true,
                        ..options.released(stamp)
                    };
                    let marked = self.mark(id, &released, &live).await;
                    marked.map(|_| RemovalOutcome::Gone)
                }
            };
            match written {
                Ok(outcome) => break outcome,
                Err(error) if error.is_absence_of(&id.name) => break RemovalOutcome::Gone,
                Err(error) if error.is_conflict() && has_attempts_left => {}
                Err(error) => return Err(error),
            }
        };
        Ok(Removed {
            outcome,
            kept_claims: claims.kept,
        })
    }

    async fn delete_with_claims(
        &self,
        id: &ObjectId,
        preconditions: Value,
        detached: &DetachedClaims,
    ) -> Result<RemovalOutcome, ApiError> {
        let finalizers = self.delete(id, preconditions, "Background").await?;
        self.delete_detached_claims(detached).await;
        Ok(match finalizers {
            Some(finalizers) => finalizing(&finalizers),
            None => RemovalOutcome::Gone,
        })
    }

    /// Takes our fields off an object that Kubernetes would only make again. To delete a
    /// namespace's default ServiceAccount would void the tokens of its pods.
    async fn empty(&self, id: &ObjectId, live: &Live) -> Result<(), ApiError> {
        let metadata = json!({"name": id.name, "uid": live.uid, "resourceVersion": live.version});
        let bare =
            json!({"apiVersion": self.resource.api_version, "kind": id.kind, "metadata": metadata});
        let emptied = self.object(Call::apply(&self.path(id), &bare)).await?;
        if emptied.stamp.is_some() || emptied.label.is_some() {
            let unmarked = json!({
                "uid": live.uid,
                "labels": {OWNER_LABEL: null},
                "annotations": {OWNER_ANNOTATION: null},
            });
            self.object(Call::merge(&self.path(id), &json!({"metadata": unmarked})))
                .await?;
        }
        Ok(())
    }
}

fn finalizing(finalizers: &[String]) -> RemovalOutcome {
    let message = match finalizers {
        [] => "it is being deleted".into(),
        _ => format!(
            "it is being deleted, and waits for the finalizers {}",
            list_some(finalizers)
        ),
    };
    RemovalOutcome::Finalizing(Finding::new(ObjectState::Deleting, "Finalizing", message))
}
