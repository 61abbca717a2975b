//! The dry run of one object that a Work wants. It takes the step that the executor would, and asks
//! the server.

use serde_json::{Value, json};
use towline_common::model::{
    manifest::{ObjectId, change::Change},
    spec::{removal::defines, rules::Rules},
};
use towline_proto::v1::{Drift, Prospect};

use super::{
    Previewer, Version,
    prospect::{
        describe_drift, prerequisite, prospect_for, refused, with_content, without_bookkeeping,
    },
    prune::try_deleting,
};
use crate::{
    executor::{
        client::{ObjectClient, write::Writer},
        decide::{
            apply::{
                adoption,
                examine::examine,
                manifest::{Scaling, desired_object},
                namespaces,
                step::{self, Action, Presence, Situation, Step},
            },
            object::{
                finding::{Finding, Sensitivity},
                live::Live,
                ownership::{Ownership, marks, own_stamp},
            },
            pass::request::Attempt,
            plan::{ApplyPlan, Target, hooks::Role},
        },
    },
    member::{ApiError, Call},
};

/// One object, as far as it has been looked at.
struct ObjectPreview<'a> {
    client: ObjectClient<'a>,
    target: &'a Target,
    /// With the namespace that it is really in.
    id: ObjectId,
    sequence: u64,
}

impl Previewer<'_> {
    /// None if the object would stay as it is. `pending` objects are yet to be applied, and come
    /// before this one.
    pub(super) async fn preview_apply(
        &self,
        plan: &ApplyPlan,
        index: usize,
        pending: &[ObjectId],
    ) -> Option<Prospect> {
        let target = &plan.targets[index];
        if target.role == Role::Dormant {
            return None;
        }
        let collection = &plan.collections[target.collection];
        let unchecked = |id: &ObjectId, change, first: &ObjectId| {
            let message = format!("the server cannot check it before {first} is applied");
            with_content(
                prospect_for(id, change, message),
                id,
                Value::Null,
                target.manifest(),
            )
        };
        let client = match self
            .client(&collection.api_version, &collection.kind, Version::Exact)
            .await
        {
            Ok(Some(client)) => client,
            Ok(None) if target.is_observed() => return None,
            Ok(None) => {
                let id = &*target.id;
                let message = format!(
                    "KindNotServed: the cluster does not serve {} in {}",
                    id.kind, collection.api_version
                );
                return Some(match pending.iter().find(|other| defines(other, id)) {
                    Some(definition) => unchecked(id, Change::Create, definition),
                    None => prospect_for(id, Change::Refused, message),
                });
            }
            Err(error) => return Some(refused(&target.id, &error, Sensitivity::Plain)),
        };
        let id = client.resource.locate(&target.id);
        let preview = ObjectPreview {
            client,
            target,
            id,
            sequence: self.directive.sequence,
        };
        let id = &preview.id;
        let limiter = &self.executor.limiter;
        let live = match limiter.run(Attempt::First, || preview.client.get(id)).await {
            Ok(live) => live,
            Err(error) => {
                let sensitivity = Sensitivity::secret_if(target.holds_secrets);
                return Some(refused(id, &error, sensitivity));
            }
        };
        let outcome = match &live {
            None => {
                limiter
                    .run(Attempt::First, || self.preview_absent(&preview))
                    .await
            }
            Some(live) => {
                limiter
                    .run(Attempt::First, || {
                        self.preview_present(&preview, live, &plan.rules)
                    })
                    .await
            }
        };
        let error = match outcome {
            Ok(prospect) => return prospect,
            Err(error) => error,
        };
        let change = if live.is_some() {
            Change::Change
        } else {
            Change::Create
        };
        if let Some(first) = prerequisite(&error, id, pending) {
            return Some(unchecked(id, change, first));
        }
        let holds_secrets =
            target.holds_secrets || live.as_deref().is_some_and(Live::holds_secrets);
        let sensitivity = Sensitivity::secret_if(holds_secrets);
        let refusal = Finding::of_refusal(&error, id, sensitivity);
        let Some(holder) = self.holder_for(target, &refusal).await else {
            return Some(refused(id, &error, sensitivity));
        };
        let message = format!("{holder} holds what it needs, and is pruned first");
        let prospect = prospect_for(id, change, message);
        Some(with_content(prospect, id, Value::Null, target.manifest()))
    }

    fn step(&self, target: &Target, presence: Presence<'_>, has_drifted: bool) -> Step {
        let is_enforced = |digest: String| digest == self.directive.digest;
        let active = self.progress.active.as_ref();
        let is_mislabelled = match &presence {
            Presence::Present {
                live,
                ownership: Ownership::Use,
                ..
            } => {
                let object = live.value();
                namespaces::is_mislabelled(
                    &desired_object(target, &object, Scaling::ByManifest),
                    &object,
                    &self.owner.work,
                )
            }
            _ => false,
        };
        step::next(&Situation {
            target,
            presence,
            work: &self.owner.work.name,
            // Whatever wrote the object, this directive would be the later one.
            sequence: u64::MAX,
            hold: None,
            was_applied: active.is_some_and(|active| {
                active.is_complete && is_enforced(active.content.digest().to_string())
            }),
            has_drifted,
            knows_autoscaler: true,
            run: self.runs.by_hash.get(&*target.hash),
            wave: self.wave,
            failed_wave: target
                .hook
                .and_then(|_| self.runs.failed_wave(self.plan.as_deref()?)),
            is_mislabelled,
            has_same_manifest: false,
        })
    }

    /// Works that want the Namespace in the same apply are left out, as what they run now is about
    /// to change.
    fn dispute(&self, target: &Target, live: &Live) -> Option<String> {
        if !target.id.is("", "Namespace")
            || target.is_observed()
            || target.creates_only()
            || self.wanted.contains_key(&target.id)
        {
            return None;
        }
        let others = self
            .executor
            .registry
            .lock()
            .other_manifests(&self.owner.work, &target.id);
        let object = live.value();
        let has_held = false;
        namespaces::dispute(
            &desired_object(target, &object, Scaling::ByManifest),
            &object,
            &self.owner.work,
            has_held,
            &others,
        )
    }

    async fn preview_absent(
        &self,
        preview: &ObjectPreview<'_>,
    ) -> Result<Option<Prospect>, ApiError> {
        let ObjectPreview { target, id, .. } = preview;
        match self.step(target, Presence::Absent, false) {
            Step::Act(..) => {
                preview
                    .writer()
                    .create(preview.body(target.manifest()))
                    .await?;
                // The server's answer holds addresses and UIDs that the real object will not get.
                Ok(Some(with_content(
                    prospect_for(id, Change::Create, ""),
                    id,
                    Value::Null,
                    target.manifest(),
                )))
            }
            Step::Done(finding) if finding.reason == "Missing" && !target.is_observed() => {
                Ok(Some(prospect_for(id, Change::Drift, finding.message)))
            }
            Step::Done(_) | Step::Stuck(_) => Ok(None),
        }
    }

    async fn preview_present(
        &self,
        preview: &ObjectPreview<'_>,
        live: &Live,
        rules: &Rules,
    ) -> Result<Option<Prospect>, ApiError> {
        let ObjectPreview {
            client, target, id, ..
        } = preview;
        let ownership = self.ownership(target, id, live);
        if let Some(dispute) = self.dispute(target, live) {
            return Ok(Some(prospect_for(id, Change::Conflict, dispute)));
        }
        let is_scaled = examine(target, &client.resource, live, Scaling::ByManifest).is_scaled;
        let is_autoscaled = is_scaled && client.has_autoscaler(id, live).await?;
        let examination = examine(
            target,
            &client.resource,
            live,
            Scaling::autoscaled_if(is_autoscaled),
        );
        let stamp = own_stamp(id, live);
        // Drift is measured against the manifest that the object was last given.
        let given = self
            .active_plan()
            .and_then(|plan| plan.matching(id).next())
            .unwrap_or(target);
        let given = Some(given).filter(|given| {
            ownership == Ownership::Ours && stamp.is_some_and(|stamp| stamp.hash == given.hash)
        });
        let drift: Vec<Drift> = given
            .map(|given| {
                examine(
                    given,
                    &client.resource,
                    live,
                    Scaling::autoscaled_if(is_autoscaled),
                )
                .drift
            })
            .unwrap_or_default();
        let presence = Presence::Present {
            live,
            stamp,
            ownership: ownership.clone(),
            examination: &examination,
        };
        let adopting = target
            .settings
            .policy
            .existing
            .filter(|_| ownership == Ownership::Adopt);
        let (change, message) = match (self.step(target, presence, !drift.is_empty()), &ownership) {
            (Step::Stuck(finding), _) if finding.reason == "Terminating" => {
                return Ok(Some(prospect_for(
                    id,
                    Change::Create,
                    format!("once it has gone: {}", finding.message),
                )));
            }
            (Step::Stuck(finding), _) => {
                return Ok(Some(prospect_for(id, Change::Conflict, finding.message)));
            }
            (Step::Done(_), _) if drift.is_empty() => return Ok(None),
            (Step::Done(_), _) => (
                Change::Drift,
                "its policy leaves it as it is; a repair would do this",
            ),
            (Step::Act(Action::Rerun, _), _) => {
                preview.recreate(live).await?;
                let why = if target.is_hook_run() {
                    "it is a hook, and runs again"
                } else {
                    "it failed, and runs again"
                };
                return Ok(Some(prospect_for(id, Change::Recreate, why)));
            }
            (Step::Act(Action::DeleteHook, _), _) => return Ok(None),
            (Step::Act(Action::Label, _), _) => {
                let after = preview
                    .writer()
                    .label(
                        &desired_object(target, &live.value(), Scaling::ByManifest),
                        live,
                    )
                    .await?;
                let prospect = prospect_for(id, Change::Change, "it is used, and not owned");
                return Ok(Some(with_content(
                    prospect,
                    id,
                    without_bookkeeping(live.value()),
                    without_bookkeeping(after.value()),
                )));
            }
            (Step::Act(Action::Mark, _), ownership) => {
                preview.mark().await?;
                let adopted = prospect_for(
                    id,
                    Change::Adopt,
                    "it would be marked as this Work's, and not updated",
                );
                return Ok(Some(adopted).filter(|_| *ownership != Ownership::Ours));
            }
            (_, Ownership::Ours | Ownership::Fill) => (Change::Change, ""),
            _ if adoption::take_over(&live.value(), &client.resource.api_version, adopting)
                .is_some() =>
            {
                (
                    Change::Adopt,
                    "fields that its installer set and the manifest lacks would go too, and are not shown",
                )
            }
            _ => (Change::Adopt, ""),
        };
        let prospect = Prospect {
            drift: describe_drift(&drift),
            ..prospect_for(id, change, message)
        };
        let before = without_bookkeeping(live.value());
        let manifest = desired_object(target, &live.value(), Scaling::autoscaled_if(is_autoscaled));
        if change != Change::Drift {
            preview
                .writer()
                .check_field_conflicts(&preview.body(manifest.clone()), &live.value(), adopting)
                .await?;
        }
        let former = given
            .filter(|given| given.hash != target.hash)
            .map(Target::manifest);
        let after = preview
            .writer()
            .update(&preview.body(manifest), &live.value(), former.as_ref())
            .await;
        match after.map(|after| without_bookkeeping(after.live.value())) {
            Ok(after) if after == before && change != Change::Adopt => Ok(None),
            Ok(after) => Ok(Some(with_content(prospect, id, before, after))),
            Err(_) if change == Change::Drift => Ok(Some(Prospect {
                message: String::new(),
                ..prospect
            })),
            Err(error) => {
                client.check_recreation(target, live, rules, error)?;
                preview.recreate(live).await?;
                let prospect = Prospect {
                    action: Change::Recreate.to_string(),
                    ..prospect
                };
                let before = given.map_or(before, Target::manifest);
                Ok(Some(with_content(prospect, id, before, target.manifest())))
            }
        }
    }
}

impl ObjectPreview<'_> {
    fn body(&self, manifest: Value) -> Value {
        let stamp = self.client.owner.stamp(
            &self.id,
            &self.id.namespace,
            self.sequence,
            &self.target.hash,
        );
        self.client.body(manifest, &self.id, &stamp)
    }

    fn writer(&self) -> Writer<'_> {
        Writer {
            client: &self.client,
            target: self.target,
            is_dry_run: true,
        }
    }

    async fn mark(&self) -> Result<(), ApiError> {
        let stamp = self.client.owner.stamp(
            &self.id,
            &self.id.namespace,
            self.sequence,
            &self.target.hash,
        );
        let call = Call::merge(
            &self.client.path(&self.id),
            &json!({"metadata": marks(&stamp)}),
        )
        .dry_run();
        self.client.object(call).await.map(drop)
    }

    async fn recreate(&self, live: &Live) -> Result<(), ApiError> {
        self.writer()
            .check_replacement(&self.body(self.target.manifest()), &live.value())
            .await?;
        try_deleting(&self.client, &self.id, live).await
    }
}
