//! Deletes or releases one object that has left its Work.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;
use towline_common::model::{
    manifest::{OWNER_ANNOTATION, OWNER_LABEL, ObjectId},
    spec::removal::Disposition,
    states::ObjectState,
    text::some_of,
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
        let mut kept_claims = BTreeSet::new();
        let mut detached = DetachedClaims::default();
        let mut attempts = 0;
        loop {
            attempts += 1;
            let live = match seen.take().filter(|live| live.finalizers.is_none()) {
                Some(live) => Some(live),
                None => self.get(id).await?,
            };
            let Some((live, stamp)) = live
                .filter(|live| self.owner.owns(id, live))
                .and_then(|live| Some((live.clone(), live.stamp.clone()?)))
            else {
                return Ok(Removed {
                    outcome: RemovalOutcome::Gone,
                    kept_claims,
                });
            };
            let disposition = match options.disposition {
                Disposition::Delete
                    if let Some(why) = options.safeguards.reason_to_keep(Some(&live)) =>
                {
                    Disposition::Keep(why)
                }
                disposition => disposition.clone(),
            };
            let release = |handed| Stamp {
                released: true,
                sequence: options.sequence,
                handed,
                ..stamp
            };
            let outcome = match (disposition, &live.finalizers) {
                (Disposition::Delete, Some(finalizers)) => Ok(finalizing(finalizers)),
                (Disposition::Delete, None) if is_made_by_cluster(id) => {
                    self.empty(id, &live).await.map(|()| RemovalOutcome::Gone)
                }
                (Disposition::Delete, None) => {
                    let found = self
                        .detach_claims(id, &live, options.may_delete_claim)
                        .await?;
                    if !found.kept.is_empty() {
                        kept_claims.extend(found.kept.iter().cloned());
                        detached = found;
                    }
                    // An object whose status never rests is in the end deleted on its UID and a
                    // fresh read.
                    let version = (attempts < REMOVAL_ATTEMPTS).then_some(&live.version);
                    let finalizers = self
                        .delete(
                            id,
                            json!({"uid": live.uid, "resourceVersion": version}),
                            "Background",
                        )
                        .await;
                    if finalizers.is_ok() {
                        self.delete_detached_claims(&detached).await;
                    }
                    finalizers.map(|finalizers| {
                        finalizers
                            .as_deref()
                            .map_or(RemovalOutcome::Gone, finalizing)
                    })
                }
                (Disposition::Keep(why), _) => self
                    .mark(id, &release(false), &live)
                    .await
                    .map(|_| RemovalOutcome::Kept(why)),
                (Disposition::HandOver(_), _) => self
                    .mark(id, &release(true), &live)
                    .await
                    .map(|_| RemovalOutcome::Gone),
            };
            let outcome = match outcome {
                Err(error) if error.is_absence_of(&id.name) => RemovalOutcome::Gone,
                Err(error) if error.is_conflict() && attempts < REMOVAL_ATTEMPTS => continue,
                other => other?,
            };
            return Ok(Removed {
                outcome,
                kept_claims,
            });
        }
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
            some_of(finalizers)
        ),
    };
    RemovalOutcome::Finalizing(Finding::new(ObjectState::Deleting, "Finalizing", message))
}
