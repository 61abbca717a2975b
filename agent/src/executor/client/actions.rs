//! Carries out an `Action` for an object that a Work wants.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::time::Instant;
use towline_common::model::{
    manifest::ObjectId,
    spec::{
        marks::{DeletionCause, KeepMark},
        policy::{Deletion, OnImmutable},
        rules::{Rules, is_kept_by_default},
    },
};

use super::{
    ObjectClient,
    write::{StoredObject, Writer},
};
use crate::{
    executor::decide::{
        apply::{
            adoption,
            manifest::{Scaling, desired_object, keep_claim_size},
            step::Action,
        },
        health::{pods::has_old_pods, settling::PodCheck},
        object::{
            finding::{Cause, Finding},
            live::{Live, Stamp},
            ownership::{is_made_by_cluster, is_part_of_agent, is_untouched, marks, own_stamp},
        },
        pass::request::WriteContext,
        plan::{Target, jobs::Outcome, secrets::SecretValues},
    },
    member::ApiError,
};

/// What an `Action` has found or done.
pub(crate) enum ActionResult {
    /// The object as a read found it, if it is there.
    Read(Option<Arc<Live>>),
    Stored(StoredObject),
    Autoscaler(bool),
    Pods(Option<Finding>),
    /// With when the pods began to be read.
    Crashes(PodCheck, Instant),
    Outcome(Option<Outcome>),
    ExpectedWait(Option<Finding>),
    /// The hook has been deleted, or had gone.
    HookDeleted,
}

impl ActionResult {
    /// The object as it is now, if the answer shows it.
    pub(crate) fn live(&self) -> Option<&Arc<Live>> {
        match self {
            Self::Read(live) => live.as_ref(),
            Self::Stored(stored) => Some(&stored.live),
            _ => None,
        }
    }
}

/// Whether a write failed because the object is not what it was decided on. It is then read, and
/// decided on again.
fn is_outdated(error: &ApiError, id: &ObjectId) -> bool {
    match Cause::of(error, id) {
        // The namespace may have the object's name.
        Cause::NamespaceMissing | Cause::FieldConflict => false,
        _ => {
            error.is_conflict()
                || error.is_absence_of(&id.name)
                || error.message.contains("metadata.uid: Invalid value")
        }
    }
}

impl ObjectClient<'_> {
    fn writer<'a>(&'a self, target: &'a Target) -> Writer<'a> {
        Writer {
            client: self,
            target,
            is_dry_run: false,
        }
    }

    pub(crate) async fn act(
        &self,
        action: Action,
        target: &Target,
        live: Option<&Live>,
        context: &WriteContext,
    ) -> Result<ActionResult, ApiError> {
        let id = &*target.id;
        match (action, live) {
            (Action::CheckAutoscaler, Some(live)) => {
                let is_autoscaled = self.has_autoscaler(id, live).await?;
                Ok(ActionResult::Autoscaler(is_autoscaled))
            }
            (Action::CheckPods, Some(live)) => {
                let mut problem = self.check_pods(id, live, context).await;
                if let Some(problem) = &mut problem {
                    SecretValues::of(target).redact(&mut problem.message);
                }
                Ok(ActionResult::Pods(problem))
            }
            (Action::CheckCrashes, Some(live)) => {
                let asked = Instant::now();
                let check = self.check_crashes(id, live, context.settle).await;
                Ok(ActionResult::Crashes(check, asked))
            }
            (Action::CheckJobOutcome, _) if context.job_uid.is_empty() => {
                Ok(ActionResult::Outcome(None))
            }
            (Action::CheckJobOutcome, _) => {
                let outcome = self.job_outcome(id, &context.job_uid).await;
                Ok(ActionResult::Outcome(outcome))
            }
            _ => match self.write(action, target, live, context).await {
                Some(Err(error)) if is_outdated(&error, id) => self.read(id).await,
                Some(result) => result,
                None => self.read(id).await,
            },
        }
    }

    async fn read(&self, id: &ObjectId) -> Result<ActionResult, ApiError> {
        Ok(ActionResult::Read(self.get(id).await?))
    }

    /// Returns what is wrong with a workload's pods. It first deletes those that would block a
    /// StatefulSet's rollout for good.
    async fn check_pods(
        &self,
        id: &ObjectId,
        live: &Live,
        context: &WriteContext,
    ) -> Option<Finding> {
        let workload = live.value();
        if context.may_write && id.is("apps", "StatefulSet") && has_old_pods(id, &workload) {
            let deleted = self
                .delete_abandoned_pods(id, &workload, context.is_rollback)
                .await;
            if let Err(error) = deleted {
                tracing::info!(object = %id, "cannot look for stuck pods, or delete them: {error}");
            }
        }
        self.pod_problem(id, &workload, context.has_prune_candidates)
            .await
    }

    /// None if the action is no write, or needs an object that is not there.
    async fn write(
        &self,
        action: Action,
        target: &Target,
        live: Option<&Live>,
        context: &WriteContext,
    ) -> Option<Result<ActionResult, ApiError>> {
        let id = &*target.id;
        let rules = &context.plan.rules;
        let stamp = self.stamp_for(action, target, live, context);
        let stored = match (action, live) {
            (Action::Create, _) => self.create(target, &stamp).await,
            (Action::Apply, Some(live)) => self.apply(target, &stamp, live, context).await,
            (Action::Adopt, Some(live)) => self.adopt(target, &stamp, live, context).await,
            (Action::Rerun, Some(live)) => self.recreate(target, &stamp, live, rules).await,
            (Action::Mark, Some(live)) => {
                let mut metadata = marks(&stamp);
                adoption::drop_helm_marks(
                    &mut metadata,
                    &live.value(),
                    target.settings.policy.existing,
                );
                let marked = self.patch_metadata(id, metadata, live).await;
                marked.map(StoredObject::whole)
            }
            (Action::Label, Some(live)) => {
                let manifest = desired_object(target, &live.value(), Scaling::ByManifest);
                let labelled = self.writer(target).label(&manifest, live).await;
                labelled.map(StoredObject::whole)
            }
            (Action::DeleteHook, Some(live)) => {
                let deleted = self.delete_in_place(id, live, rules).await;
                return Some(deleted.map(|()| ActionResult::HookDeleted));
            }
            _ => return None,
        };
        Some(stored.map(ActionResult::Stored))
    }

    fn stamp_for(
        &self,
        action: Action,
        target: &Target,
        live: Option<&Live>,
        context: &WriteContext,
    ) -> Stamp {
        let id = &*target.id;
        let hash = match live {
            Some(live) if action == Action::Mark && target.creates_only() => {
                self.hash_of_content(target, live)
            }
            _ => &*target.hash,
        };
        let mut stamp = self.owner.stamp(
            id,
            self.resource.scope(&id.namespace),
            context.sequence,
            hash,
        );
        match live
            .filter(|live| self.owner.owns(id, live))
            .and_then(|live| live.stamp.as_ref())
        {
            Some(ours) => {
                stamp.taken = ours.taken;
                // A repair is no change of this revision's, so pruning must not wait for it.
                if ours.hash == stamp.hash && action != Action::Rerun {
                    stamp.sequence = ours.sequence;
                }
            }
            None if is_made_by_cluster(id)
                && live.is_some_and(|live| is_untouched(&live.value())) => {}
            None if live.is_some() && !context.is_repair => stamp.taken = context.revision,
            None => {}
        }
        stamp
    }

    /// Marking writes no content, so it must not claim this manifest's. Content that this Work
    /// never wrote has no hash.
    fn hash_of_content<'l>(&self, target: &Target, live: &'l Live) -> &'l str {
        let stamp = own_stamp(&target.id, live);
        let stamp =
            stamp.filter(|stamp| stamp.hash == target.hash || self.owner.owns(&target.id, live));
        stamp.map_or("", |stamp| &*stamp.hash)
    }

    async fn create(&self, target: &Target, stamp: &Stamp) -> Result<StoredObject, ApiError> {
        self.writer(target)
            .create(self.body(target.manifest(), &target.id, stamp))
            .await
    }

    async fn apply(
        &self,
        target: &Target,
        stamp: &Stamp,
        live: &Live,
        context: &WriteContext,
    ) -> Result<StoredObject, ApiError> {
        let id = &*target.id;
        let object = live.value();
        let mut manifest = desired_object(
            target,
            &object,
            Scaling::autoscaled_if(context.is_autoscaled),
        );
        if context.is_rollback && id.is("", "PersistentVolumeClaim") {
            keep_claim_size(&mut manifest, &object);
        }
        // A busy status would make every apply conflict, so the version is named only where
        // something was read from it.
        let rests_on_version = !self.owner.owns(id, live) || manifest != target.manifest();
        let mut body = self.body(manifest, id, stamp);
        body["metadata"]["uid"] = Value::from(&*live.uid);
        if rests_on_version {
            body["metadata"]["resourceVersion"] = Value::from(&*live.version);
        }
        self.writer(target)
            .check_field_conflicts(&body, &object, None)
            .await?;
        let former = context.former.as_ref().map(|former| former.value());
        match self
            .writer(target)
            .update(&body, &object, former.as_ref())
            .await
        {
            Err(error) => {
                self.check_recreation(target, live, &context.plan.rules, error)?;
                self.recreate(target, stamp, live, &context.plan.rules)
                    .await
            }
            written => written,
        }
    }

    /// Whether an apply that failed with `error` is followed by a delete and a create. If a keep
    /// mark alone is against that, the error says so.
    pub(crate) fn check_recreation(
        &self,
        target: &Target,
        live: &Live,
        rules: &Rules,
        error: ApiError,
    ) -> Result<(), ApiError> {
        let id = &*target.id;
        let is_allowed = target.settings.policy.on_immutable == Some(OnImmutable::Recreate)
            && Cause::of(&error, id) == Cause::Immutable
            && !error.message.contains("metadata.uid")
            && !is_kept_by_default(id)
            && !is_part_of_agent(id, &self.owner.agent);
        if !is_allowed {
            return Err(error);
        }
        let mark = [target.manifest(), live.value()]
            .iter()
            .find_map(|object| KeepMark::on(object, DeletionCause::Other));
        match mark.filter(|_| !rules.recreates_kind(id)) {
            Some(mark) => Err(ApiError {
                note: Some(format!("it is not recreated, as {}", mark.reason())),
                ..error
            }),
            None => Ok(()),
        }
    }

    async fn recreate(
        &self,
        target: &Target,
        stamp: &Stamp,
        live: &Live,
        rules: &Rules,
    ) -> Result<StoredObject, ApiError> {
        let body = self.body(target.manifest(), &target.id, stamp);
        self.writer(target)
            .check_replacement(&body, &live.value())
            .await?;
        self.delete_in_place(&target.id, live, rules).await?;
        self.create(target, stamp).await
    }

    /// Deletes an object that is still in its Work, and leaves its claims.
    async fn delete_in_place(
        &self,
        id: &ObjectId,
        live: &Live,
        rules: &Rules,
    ) -> Result<(), ApiError> {
        let may_delete = |claim: &ObjectId| rules.deletion(claim, None) == Deletion::Delete;
        let detached = self.detach_claims(id, live, &may_delete).await?;
        // The pods of a Job that is cut short must have ended before its successor's start.
        let is_running =
            id.is("batch", "Job") && live.value()["status"]["active"].as_u64() > Some(0);
        let propagation = if is_running {
            "Foreground"
        } else {
            "Background"
        };
        self.delete(id, json!({"uid": live.uid}), propagation)
            .await?;
        self.delete_detached_claims(&detached).await;
        Ok(())
    }

    async fn adopt(
        &self,
        target: &Target,
        stamp: &Stamp,
        live: &Live,
        context: &WriteContext,
    ) -> Result<StoredObject, ApiError> {
        let existing = Some(target.adoption_policy());
        let object = live.value();
        let mut metadata = Value::Null;
        if let Some(entries) = adoption::take_over(&object, &self.resource.api_version, existing) {
            metadata["managedFields"] = entries.into();
        }
        adoption::drop_helm_marks(&mut metadata, &object, existing);
        if metadata.is_null() {
            return self.apply(target, stamp, live, context).await;
        }
        let taken = self.patch_metadata(&target.id, metadata, live).await?;
        self.apply(target, stamp, &taken, context).await
    }
}
