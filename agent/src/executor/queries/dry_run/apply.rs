//! The dry run of one object that a Work wants. It takes the step that the executor would, and asks
//! the server.

use serde_json::{Value, json};
use towline_common::model::{
    manifest::{ObjectId, change::Change},
    spec::{policy::Existing, removal::defines, rules::Rules},
};
use towline_proto::v1::{Drift, Prospect};

use super::{
    Previewer, VersionChoice,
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
            plan::{ApplyPlan, Role, Target},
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

/// What an update of a present object would start from.
struct Baseline<'a> {
    live: &'a Live,
    scaling: Scaling,
    /// The manifest that the object was last given, if that is known.
    given: Option<&'a Target>,
    /// Measured against `given`.
    drift: Vec<Drift>,
    /// The policy under which the object would be taken over, if it would be.
    adopting: Option<Existing>,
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
            .client(
                &collection.api_version,
                &collection.kind,
                VersionChoice::Exact,
            )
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

    fn step(&self, target: &Target, presence: Presence<'_>, drift: &[Drift]) -> Step {
        let is_enforced = |digest: String| digest == self.directive.digest;
        let active = self.progress.active.as_ref();
        let is_mislabelled = match &presence {
            Presence::Present {
                live,
                ownership: Ownership::Use,
                ..
            } if target.id.is("", "Namespace") => {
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
            was_healthy: active.is_some_and(|active| active.was_healthy),
            has_drifted: !drift.is_empty(),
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
        match self.step(target, Presence::Absent, &[]) {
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
        let scaling = Scaling::autoscaled_if(is_autoscaled);
        let baseline = self.baseline(preview, live, &ownership, scaling);
        let examination = examine(target, &client.resource, live, scaling);
        let presence = Presence::Present {
            live,
            stamp: own_stamp(id, live),
            ownership: ownership.clone(),
            examination: &examination,
        };
        let update = match self.step(target, presence, &baseline.drift) {
            Step::Stuck(finding) => return Ok(Some(stuck(id, finding))),
            Step::Done(_) if baseline.drift.is_empty() => return Ok(None),
            Step::Act(Action::DeleteHook, _) => return Ok(None),
            Step::Act(Action::Rerun, _) => return preview.rerun(live).await.map(Some),
            Step::Act(Action::Label, _) => return preview.label(live).await.map(Some),
            Step::Act(Action::Mark, _) => {
                preview.mark().await?;
                if ownership == Ownership::Ours {
                    return Ok(None);
                }
                let message = "it would be marked as this Work's, and not updated";
                return Ok(Some(prospect_for(id, Change::Adopt, message)));
            }
            Step::Done(_) => {
                let message = "its policy leaves it as it is; a repair would do this";
                preview.update(baseline, Change::Drift, message, rules)
            }
            Step::Act(..) if matches!(ownership, Ownership::Ours | Ownership::Fill) => {
                preview.update(baseline, Change::Change, "", rules)
            }
            Step::Act(..) => {
                let message = preview.adoption_message(&baseline);
                preview.update(baseline, Change::Adopt, message, rules)
            }
        };
        update.await
    }

    fn baseline<'a>(
        &'a self,
        preview: &'a ObjectPreview<'a>,
        live: &'a Live,
        ownership: &Ownership,
        scaling: Scaling,
    ) -> Baseline<'a> {
        let ObjectPreview {
            client, target, id, ..
        } = preview;
        let enforced = self
            .active_plan()
            .and_then(|plan| plan.matching(id).next())
            .unwrap_or(target);
        let was_given = *ownership == Ownership::Ours
            && own_stamp(id, live).is_some_and(|stamp| stamp.hash == enforced.hash);
        let given = was_given.then_some(enforced);
        let drift = match given {
            Some(given) => examine(given, &client.resource, live, scaling).drift,
            None => Vec::new(),
        };
        let adopting = match ownership {
            Ownership::Adopt => Some(target.adoption_policy()),
            _ => None,
        };
        Baseline {
            live,
            scaling,
            given,
            drift,
            adopting,
        }
    }
}

fn stuck(id: &ObjectId, finding: Finding) -> Prospect {
    if finding.reason == "Terminating" {
        let message = format!("once it has gone: {}", finding.message);
        prospect_for(id, Change::Create, message)
    } else {
        prospect_for(id, Change::Conflict, finding.message)
    }
}

impl ObjectPreview<'_> {
    async fn rerun(&self, live: &Live) -> Result<Prospect, ApiError> {
        self.recreate(live).await?;
        let why = if self.target.is_hook_run() {
            "it is a hook, and runs again"
        } else {
            "it failed, and runs again"
        };
        Ok(prospect_for(&self.id, Change::Recreate, why))
    }

    async fn label(&self, live: &Live) -> Result<Prospect, ApiError> {
        let manifest = desired_object(self.target, &live.value(), Scaling::ByManifest);
        let labelled = self.writer().label(&manifest, live).await?;
        let prospect = prospect_for(&self.id, Change::Change, "it is used, and not owned");
        let before = without_bookkeeping(live.value());
        let after = without_bookkeeping(labelled.value());
        Ok(with_content(prospect, &self.id, before, after))
    }

    fn adoption_message(&self, baseline: &Baseline<'_>) -> &'static str {
        let api_version = &self.client.resource.api_version;
        match adoption::take_over(&baseline.live.value(), api_version, baseline.adopting) {
            Some(_) => {
                "fields that its installer set and the manifest lacks would go too, and are not shown"
            }
            None => "",
        }
    }

    /// Asks the server what an update would make of the object. None if that is no change.
    async fn update(
        &self,
        baseline: Baseline<'_>,
        change: Change,
        message: &'static str,
        rules: &Rules,
    ) -> Result<Option<Prospect>, ApiError> {
        let Self {
            client, target, id, ..
        } = self;
        let Baseline { live, given, .. } = baseline;
        let prospect = Prospect {
            drift: describe_drift(&baseline.drift),
            ..prospect_for(id, change, message)
        };
        let object = live.value();
        let body = self.body(desired_object(target, &object, baseline.scaling));
        let writer = self.writer();
        if change != Change::Drift {
            writer
                .check_field_conflicts(&body, &object, baseline.adopting)
                .await?;
        }
        let former = given
            .filter(|given| given.hash != target.hash)
            .map(Target::manifest);
        let updated = writer.update(&body, &object, former.as_ref()).await;
        let before = without_bookkeeping(object);
        match updated.map(|stored| without_bookkeeping(stored.live.value())) {
            Ok(after) if after == before && change != Change::Adopt => Ok(None),
            Ok(after) => Ok(Some(with_content(prospect, id, before, after))),
            Err(_) if change == Change::Drift => Ok(Some(Prospect {
                message: String::new(),
                ..prospect
            })),
            Err(error) => {
                client.check_recreation(target, live, rules, error)?;
                self.recreate(live).await?;
                let prospect = Prospect {
                    action: Change::Recreate.to_string(),
                    ..prospect
                };
                let before = given.map_or(before, Target::manifest);
                Ok(Some(with_content(prospect, id, before, target.manifest())))
            }
        }
    }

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
