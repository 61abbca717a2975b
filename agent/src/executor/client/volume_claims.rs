//! Detaches a workload from its PersistentVolumeClaims before it is deleted, so that the garbage
//! collector leaves them.

use std::time::Duration;

use serde_json::{Value, json};
use towline_common::model::manifest::{ObjectId, items};

use super::ObjectClient;
use crate::{
    executor::decide::{
        object::{kinds::is_built_in, live::Live},
        prune::{
            shortage::claim_names,
            volume_claims::{claim_id, first_claim, name_of},
        },
    },
    member::{ApiError, Call, escape},
};

/// A controller that is at work sees a change within a few of these. One that is not ties no claim
/// either.
const CONTROLLER_POLLS: u32 = 25;
const CONTROLLER_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Says whether a rule lets a claim go with its workload.
pub(crate) type MayDelete<'a> = &'a (dyn Fn(&ObjectId) -> bool + Sync);

/// The claims that would have gone with a workload.
#[derive(Default)]
pub(crate) struct DetachedClaims {
    pub(crate) kept: Vec<ObjectId>,
    /// Those that a rule deletes, with their UIDs. The controller lets go of these too, when it is
    /// told to retain.
    to_delete: Vec<(ObjectId, Value)>,
}

fn collection(namespace: &str) -> String {
    format!(
        "/api/v1/namespaces/{}/persistentvolumeclaims",
        escape(namespace)
    )
}

fn path(claim: &ObjectId) -> String {
    format!("{}/{}", collection(&claim.namespace), escape(&claim.name))
}

impl ObjectClient<'_> {
    pub(crate) async fn detach_claims(
        &self,
        id: &ObjectId,
        live: &Live,
        may_delete: MayDelete<'_>,
    ) -> Result<DetachedClaims, ApiError> {
        let workload = live.value();
        let templates = &workload["spec"]["volumeClaimTemplates"];
        let names_claims = items(templates).next().is_some() || !claim_names(&workload).is_empty();
        // An operator makes claims that its custom resource does not name.
        let may_own_claims = names_claims || !is_built_in(&id.group);
        if !self.resource.namespaced || !may_own_claims {
            return Ok(DetachedClaims::default());
        }
        let deletes_claims =
            workload["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete";
        let would_lose = deletes_claims
            && !items(templates).all(|template| may_delete(&first_claim(id, template)));
        let mut owned = match self.claims_owned_by(id, &workload).await {
            Err(error) if error.code == 403 && !would_lose => return Ok(DetachedClaims::default()),
            Err(error) if error.code == 403 => {
                let note = "its claims would go with it; grant list and patch on them, or add a rule that deletes them";
                return Err(ApiError {
                    note: Some(note.into()),
                    ..error
                });
            }
            other => other?,
        };
        let mut detached = DetachedClaims::default();
        for claim in &owned {
            let claim_id = claim_id(&id.namespace, name_of(claim));
            if may_delete(&claim_id) {
                detached
                    .to_delete
                    .push((claim_id, claim["metadata"]["uid"].clone()));
            } else {
                detached.kept.push(claim_id);
            }
        }
        if detached.kept.is_empty() && !would_lose {
            return Ok(DetachedClaims::default());
        }
        if deletes_claims {
            self.retain_claims(id, live).await?;
            owned = self.claims_owned_by(id, &workload).await?;
        }
        for claim in &owned {
            let claim_id = claim_id(&id.namespace, name_of(claim));
            if !may_delete(&claim_id) {
                let metadata = &claim["metadata"];
                let others: Vec<_> = items(&metadata["ownerReferences"])
                    .filter(|it| it["uid"] != *live.uid)
                    .collect();
                let version = &metadata["resourceVersion"];
                let patch = json!({"resourceVersion": version, "ownerReferences": others});
                self.member
                    .send(Call::merge(&path(&claim_id), &json!({"metadata": patch})))
                    .await?;
            }
        }
        Ok(detached)
    }

    /// For when the workload has been deleted.
    pub(crate) async fn delete_detached_claims(&self, detached: &DetachedClaims) {
        for (claim, uid) in &detached.to_delete {
            match self
                .member
                .send(Call::delete(
                    path(claim),
                    &json!({"preconditions": {"uid": uid}}),
                ))
                .await
            {
                Err(error) if !error.is_absence_of(&claim.name) => {
                    tracing::warn!("{claim} is left behind: {error}")
                }
                _ => {}
            }
        }
    }

    /// Their metadata. A pod's generic ephemeral volumes are meant to go with it, and are left out.
    async fn claims_owned_by(
        &self,
        id: &ObjectId,
        workload: &Value,
    ) -> Result<Vec<Value>, ApiError> {
        let is_ephemeral = |claim: &Value| {
            let mut volumes = items(&workload["spec"]["volumes"])
                .filter(|volume| volume["ephemeral"].is_object());
            volumes.any(|it| {
                name_of(claim) == format!("{}-{}", id.name, it["name"].as_str().unwrap_or_default())
            })
        };
        let mut owned = Vec::new();
        let visit = |claim: &Value| {
            let mut owners = items(&claim["metadata"]["ownerReferences"]);
            if owners.any(|owner| owner["uid"] == workload["metadata"]["uid"])
                && !is_ephemeral(claim)
            {
                owned.push(json!({"metadata": claim["metadata"]}));
            }
        };
        self.each_listed(&format!("{}?", collection(&id.namespace)), visit)
            .await?;
        Ok(owned)
    }

    /// The controller would tie the claims again for as long as the policy says `Delete`.
    async fn retain_claims(&self, id: &ObjectId, live: &Live) -> Result<(), ApiError> {
        let policy = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}});
        let patch = json!({"metadata": {"uid": live.uid}, "spec": policy});
        let generation = self
            .object(Call::merge(&self.path(id), &patch))
            .await?
            .value()["metadata"]["generation"]
            .take();
        for _ in 0..CONTROLLER_POLLS {
            let Some(live) = self.get(id).await? else {
                break;
            };
            if live.value()["status"]["observedGeneration"].as_u64() >= generation.as_u64() {
                break;
            }
            tokio::time::sleep(CONTROLLER_POLL_INTERVAL).await;
        }
        Ok(())
    }
}
