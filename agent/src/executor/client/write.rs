//! Writes a manifest to its object: by server-side apply, and by other means where that cannot
//! express it.

use std::sync::Arc;

use serde_json::{Value, json};
use towline_common::{
    kubernetes::install::FIELD_MANAGER,
    model::{
        manifest::OWNER_LABEL,
        spec::policy::{Existing, Update},
    },
};

use super::ObjectClient;
use crate::{
    executor::decide::{
        apply::{
            adoption,
            cleanup::{Cleaned, Cleanup, RemovalReason, RemovedField, clean_up},
            defaults::{stays_headless, takes_template_labels},
            manifest::conflicting_managers,
            namespaces,
            obstacles::Obstacles,
            patches,
        },
        object::{
            finding::{ALLOCATED, Cause, Finding},
            live::Live,
        },
        plan::Target,
        prune::shortage::{Shortage, without_allocations_of},
    },
    member::{ApiError, Call, OnConflict},
};

/// An apply with a version that no object has creates an absent object, and conflicts with a
/// present one.
const NO_OBJECTS_VERSION: &str = "1";
/// A controller writes an object's status just after it changes.
const OWNING_ATTEMPTS: u32 = 4;
/// Dry runs for one search among the fields that the manifest lacks.
const MAX_DRY_RUNS: usize = 32;
/// The name under which a manifest is created in a dry run, beside its real object.
const DRY_RUN_NAME: &str = "towline-dry-run";

/// Writes one object. Every `body` is the manifest with its stamp.
pub(crate) struct Writer<'a> {
    pub(crate) client: &'a ObjectClient<'a>,
    pub(crate) target: &'a Target,
    pub(crate) is_dry_run: bool,
}

/// An object just after it was written.
pub(crate) struct StoredObject {
    pub(crate) live: Arc<Live>,
    /// It has its content, but the write that records the fields as ours has yet to get through.
    pub(crate) is_unrecorded: bool,
}

impl StoredObject {
    pub(crate) fn whole(live: Arc<Live>) -> Self {
        Self {
            live,
            is_unrecorded: false,
        }
    }
}

/// The server would store the manifest, but cannot apply it: an apply is YAML, and needs a distinct
/// key for each item.
fn is_inexpressible(error: &ApiError) -> bool {
    let is_untyped = error.code == 500 && error.message.contains("failed to create typed");
    let is_about_keys = ["duplicate entries for key", "associative list"]
        .iter()
        .any(|it| error.message.contains(it));
    is_untyped && is_about_keys
        || error.code == 400 && error.message.starts_with("error decoding YAML")
}

fn without_preconditions(body: &Value) -> Value {
    let mut body = body.clone();
    if let Some(metadata) = body["metadata"].as_object_mut() {
        metadata.retain(|key, _| key != "uid" && key != "resourceVersion");
    }
    body
}

impl Writer<'_> {
    fn path(&self) -> String {
        self.client.path(&self.target.id)
    }

    async fn send(&self, call: Call) -> Result<Arc<Live>, ApiError> {
        let call = if self.is_dry_run {
            call.dry_run()
        } else {
            call
        };
        self.client.object(call).await
    }

    fn post(&self, body: &Value) -> Call {
        let collection = self.client.resource.collection(&self.target.id.namespace);
        Call::post(
            format!("{collection}?fieldManager={FIELD_MANAGER}&fieldValidation=Strict"),
            body,
        )
    }

    fn is_refusal(&self, error: &ApiError) -> bool {
        matches!(
            Cause::of(error, &self.target.id),
            Cause::Invalid | Cause::Immutable | Cause::AdmissionDenied
        )
    }

    pub(crate) async fn create(&self, mut body: Value) -> Result<StoredObject, ApiError> {
        if self.is_dry_run || !takes_template_labels(self.target) {
            return self.create_whole(body).await;
        }
        // Our label would count as labels of its own, so it follows. The stamp is there from the
        // start.
        let label = body["metadata"]["labels"][OWNER_LABEL].take();
        if let Some(metadata) = body["metadata"].as_object_mut() {
            metadata.remove("labels");
        }
        let made = self.create_whole(body).await?;
        let patch = json!({"metadata": {"uid": made.live.uid, "labels": {OWNER_LABEL: label}}});
        // If that fails, the next pass finds the label missing.
        let live = self
            .send(Call::merge(&self.path(), &patch))
            .await
            .unwrap_or(made.live);
        Ok(StoredObject { live, ..made })
    }

    async fn create_whole(&self, mut body: Value) -> Result<StoredObject, ApiError> {
        body["metadata"]["resourceVersion"] = NO_OBJECTS_VERSION.into();
        match self.send(Call::apply(&self.path(), &body)).await {
            Err(error) if is_inexpressible(&error) => {
                let body = without_preconditions(&body);
                let made = self.send(self.post(&body)).await?;
                Ok(self.record_fields(&body, made, None).await)
            }
            other => other.map(StoredObject::whole),
        }
    }

    /// `former` is the manifest that the object was last given, if that was another and is known.
    pub(crate) async fn update(
        &self,
        body: &Value,
        live: &Value,
        former: Option<&Value>,
    ) -> Result<StoredObject, ApiError> {
        if stays_headless(&self.target.id, body, live, former) {
            let message = "spec.clusterIP is immutable, and the Service is headless where its manifest no longer is";
            return Err(ApiError {
                code: 422,
                ..ApiError::unreachable(message)
            });
        }
        let plain = Cleanup {
            former,
            ..Cleanup::new(self.target, body, live)
        };
        let cleaned = clean_up(plain);
        if cleaned.is_beyond_apply() {
            let refusal = match self.rewrite(body, live, &cleaned).await {
                Err(error) if self.is_refusal(&error) => error,
                other => return other,
            };
            // The manifest itself asks for that change, and an apply would only pass over it.
            let is_by_hand = |removal: &RemovedField| {
                matches!(
                    removal.why,
                    RemovalReason::Added(_) | RemovalReason::Disordered
                )
            };
            if Cause::of(&refusal, &self.target.id) == Cause::Immutable
                && former.is_some()
                && !cleaned.removals.iter().any(is_by_hand)
            {
                return Err(refusal);
            }
            // What is left of a field may be invalid by itself, such as a probe without its
            // handler.
            if let Some(wider) = self
                .remove_obstacles(plain, &cleaned, Obstacles::guesses(&refusal).take(1))
                .await?
            {
                return self.rewrite(body, live, &wider).await;
            }
            // What the server will not let go must not keep the rest from being removed, or
            // applied.
            if let Some(milder) = self.keep_refused_field(plain, &cleaned).await? {
                return self.rewrite(body, live, &milder).await;
            }
        }
        let applied = match self.send(Call::apply(&self.path(), body)).await {
            Err(error) if is_inexpressible(&error) => self.rewrite(body, live, &cleaned).await,
            other => other.map(StoredObject::whole),
        };
        match applied {
            Err(refusal)
                if refusal.code == 422
                    && Cause::of(&refusal, &self.target.id) == Cause::Invalid =>
            {
                match self
                    .remove_obstacles(plain, &cleaned, Obstacles::guesses(&refusal))
                    .await?
                {
                    Some(cleared) => self.rewrite(body, live, &cleared).await,
                    None => Err(refusal),
                }
            }
            other => other,
        }
    }

    /// The cleanup that the server takes, with the fewest further removals that the first fitting
    /// guess allows.
    async fn remove_obstacles(
        &self,
        plain: Cleanup<'_>,
        refused: &Cleaned,
        guesses: impl Iterator<Item = Obstacles>,
    ) -> Result<Option<Cleaned>, ApiError> {
        if self.target.has_immutable_spec()
            || self.target.settings.policy.update == Some(Update::ApplyUnforced)
        {
            return Ok(None);
        }
        let mut last = refused.object.clone();
        for obstacles in guesses {
            let guess = Cleanup {
                obstacles: Some(&obstacles),
                ..plain
            };
            let wider = clean_up(guess);
            if wider.object != last && self.is_accepted(plain.live, &wider).await? {
                return self.narrow_to_obstacles(guess, wider).await;
            }
            last = wider.object;
        }
        Ok(None)
    }

    async fn is_accepted(&self, live: &Value, cleaned: &Cleaned) -> Result<bool, ApiError> {
        match self
            .client
            .member
            .send(Call::merge_strictly(&self.path(), &patches::rewrite(live, cleaned)).dry_run())
            .await
        {
            Err(error) if self.is_refusal(&error) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// The cleanup without the one removal that the server refuses, if it is one.
    async fn keep_refused_field(
        &self,
        whole: Cleanup<'_>,
        refused: &Cleaned,
    ) -> Result<Option<Cleaned>, ApiError> {
        let suspects = refused.removals.iter().filter(|removal| {
            matches!(removal.why, RemovalReason::Added(_) | RemovalReason::Shared)
        });
        if refused.removals.len() <= 1 {
            return Ok(None);
        }
        for suspect in suspects.take(MAX_DRY_RUNS) {
            let milder = clean_up(Cleanup {
                kept: std::slice::from_ref(&suspect.path),
                ..whole
            });
            if self.is_accepted(whole.live, &milder).await? {
                return Ok(Some(milder));
            }
        }
        Ok(None)
    }

    /// Puts back each of the guessed obstacles that turns out to be none. None if there are too
    /// many to try.
    async fn narrow_to_obstacles(
        &self,
        guess: Cleanup<'_>,
        mut accepted: Cleaned,
    ) -> Result<Option<Cleaned>, ApiError> {
        let suspects = accepted
            .removals
            .iter()
            .filter(|removal| removal.why == RemovalReason::Obstacle);
        let suspects: Vec<_> = suspects.map(|removal| removal.path.clone()).collect();
        if suspects.len() > MAX_DRY_RUNS {
            return Ok(None);
        }
        let mut not_obstacles = Vec::new();
        for suspect in suspects {
            not_obstacles.push(suspect);
            let milder = clean_up(Cleanup {
                not_obstacles: &not_obstacles,
                ..guess
            });
            if self.is_accepted(guess.live, &milder).await? {
                accepted = milder;
            } else {
                not_obstacles.pop();
            }
        }
        Ok(Some(accepted))
    }

    /// Under `ApplyUnforced`, fails if `body` would change another manager's field. The apply
    /// itself is still forced, as the server counts our own patches as another manager's.
    pub(crate) async fn check_field_conflicts(
        &self,
        body: &Value,
        live: &Value,
        adopting: Option<Existing>,
    ) -> Result<(), ApiError> {
        if self.target.settings.policy.update != Some(Update::ApplyUnforced) {
            return Ok(());
        }
        match self
            .client
            .member
            .send(Call::apply_unforced(&self.path(), body).dry_run())
            .await
        {
            Err(error) if is_inexpressible(&error) => {
                let other_manager = conflicting_managers(body, live)
                    .into_iter()
                    .find(|(manager, _)| !adoption::is_replaced(manager, adopting));
                other_manager.map_or(Ok(()), |(manager, field)| {
                    Err(ApiError::field_conflict(&manager, &field))
                })
            }
            Err(error)
                if adoption::has_field_conflict(&error, adopting)
                    || error.code != 409 && error.code != 422 =>
            {
                Err(error)
            }
            // A stale version or an invalid change is for the apply itself to meet.
            _ => Ok(()),
        }
    }

    /// The first write has all of the change, so a workload rolls once. The second only records the
    /// fields as ours.
    async fn rewrite(
        &self,
        body: &Value,
        live: &Value,
        cleaned: &Cleaned,
    ) -> Result<StoredObject, ApiError> {
        let written = self
            .send(Call::merge_strictly(
                &self.path(),
                &patches::rewrite(live, cleaned),
            ))
            .await?;
        if self.is_dry_run {
            return Ok(StoredObject::whole(written));
        }
        let mut body = body.clone();
        if let Some(version) = body["metadata"].get_mut("resourceVersion") {
            *version = Value::from(&*written.version);
        }
        if let Ok(applied) = self.send(Call::apply(&self.path(), &body)).await {
            return Ok(StoredObject::whole(applied));
        }
        // A patch is recorded only by what it changes, and not at all in a wiped record.
        let fresh = if patches::has_our_record(live) {
            None
        } else {
            self.fresh_copy(&body, live).await
        };
        Ok(self.record_fields(&body, written, fresh.as_ref()).await)
    }

    /// What a create would make of `body`, for the sake of the fields that the server would record.
    async fn fresh_copy(&self, body: &Value, live: &Value) -> Option<Value> {
        let mut copy = without_allocations_of(&without_preconditions(body), live);
        copy["metadata"]["name"] = DRY_RUN_NAME.into();
        self.client
            .member
            .fetch(self.post(&copy).dry_run())
            .await
            .ok()
    }

    /// Records the fields of `body`, and those on record in `fresh`, as if we had applied them.
    async fn record_fields(
        &self,
        body: &Value,
        written: Arc<Live>,
        fresh: Option<&Value>,
    ) -> StoredObject {
        if self.is_dry_run {
            return StoredObject::whole(written);
        }
        let body = without_preconditions(body);
        let mut latest = written.clone();
        for _ in 0..OWNING_ATTEMPTS {
            match self
                .send(Call::merge(
                    &self.path(),
                    &patches::record_as_applied(&body, &latest.value(), fresh),
                ))
                .await
            {
                Ok(owned) => return StoredObject::whole(owned),
                Err(error) if error.is_conflict() => {}
                Err(error) if self.is_refusal(&error) || error.is_not_allowed() => {
                    return StoredObject::whole(written);
                }
                Err(_) => break,
            }
            match self.client.get(&self.target.id).await {
                Ok(Some(live)) if live.has_content_of(&written) => latest = live,
                _ => break,
            }
        }
        StoredObject {
            live: written,
            is_unrecorded: true,
        }
    }

    /// Fails unless the server would take `body` once `live` has gone. It validates and admits a
    /// create before it notices that the name is taken, so a conflict means "valid".
    pub(crate) async fn check_replacement(
        &self,
        body: &Value,
        live: &Value,
    ) -> Result<(), ApiError> {
        let mut trial = self.client.member.send(self.post(body).dry_run()).await;
        if trial
            .as_ref()
            .is_err_and(|error| error.message.contains(ALLOCATED))
        {
            trial = self
                .client
                .member
                .send(self.post(&without_allocations_of(body, live)).dry_run())
                .await;
        }
        let Err(error) = trial else { return Ok(()) };
        let finding = Finding::of_error(&error, &self.target.id);
        let lacks_own_quota = Shortage::of(&finding) == Some(Shortage::Quota)
            && Shortage::Quota.is_held_by(&finding, body, live);
        let is_own_default =
            live["globalDefault"] == true && error.message.contains("already marked as default");
        if error.is_conflict() || lacks_own_quota || is_own_default {
            Ok(())
        } else {
            Err(error)
        }
    }

    /// Gives a Namespace that is not ours the manifest's labels and annotations.
    pub(crate) async fn label(&self, manifest: &Value, live: &Live) -> Result<Arc<Live>, ApiError> {
        let mut body = namespaces::marks_of(manifest);
        body["metadata"]["uid"] = Value::from(&*live.uid);
        let on_conflict = match self.target.settings.policy.update {
            Some(Update::ApplyUnforced) => OnConflict::Fail,
            _ => OnConflict::Force,
        };
        self.send(Call::apply_as(
            &namespaces::manager(&self.client.owner.work),
            on_conflict,
            &self.path(),
            &body,
        ))
        .await
    }
}
