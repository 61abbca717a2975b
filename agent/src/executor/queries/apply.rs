//! The dry run of one object that a Work wants. It takes the step that the executor would, and asks the server.

use serde_json::{Value, json};
use towline_common::model::{
    manifest::{ObjectId, change::Change},
    spec::{removal::defines, rules::Rules},
};
use towline_proto::v1::{Drift, Prospect};

use super::{
    dry_run::Rehearsal,
    prospect::{awaited, describe, essence, plain, refused, showing},
};
use crate::{
    executor::{
        client::{Caller, write::Writer},
        decide::{
            apply::{
                adoption,
                examine::{examine, reconciled},
                namespaces,
                step::{self, Action, Presence, Situation, Step},
            },
            object::{
                finding::Finding,
                live::Live,
                ownership::{Claim, marks, own_stamp},
            },
            plan::{Plan, Target, hooks::Part},
        },
    },
    member::{ApiError, Call},
};

/// One object, as far as it has been looked at.
struct Trial<'a> {
    caller: Caller<'a>,
    target: &'a Target,
    /// With the namespace that it is really in.
    id: ObjectId,
    sequence: u64,
}

impl Rehearsal<'_> {
    /// None if the object would stay as it is. `pending` objects are yet to be applied, and come before this one.
    pub(super) async fn foresee(
        &self,
        plan: &Plan,
        index: usize,
        pending: &[ObjectId],
    ) -> Option<Prospect> {
        let target = &plan.targets[index];
        if target.part == Part::Dormant {
            return None;
        }
        let place = &plan.places[target.place];
        let unchecked = |id: &ObjectId, change, first: &ObjectId| {
            let message = format!("the server cannot check it before {first} is applied");
            showing(
                plain(id, change, message),
                id,
                Value::Null,
                target.manifest(),
            )
        };
        let caller = match self.caller(&place.api_version, &place.kind, false).await {
            Ok(Some(caller)) => caller,
            Ok(None) if target.is_observed() => return None,
            Ok(None) => {
                let id = &*target.id;
                let message = format!(
                    "KindNotServed: the cluster does not serve {} in {}",
                    id.kind, place.api_version
                );
                return Some(match pending.iter().find(|other| defines(other, id)) {
                    Some(definition) => unchecked(id, Change::Create, definition),
                    None => plain(id, Change::Refused, message),
                });
            }
            Err(error) => return Some(refused(&target.id, &error, false)),
        };
        let id = caller.resource.locate(&target.id);
        let trial = Trial {
            caller,
            target,
            id,
            sequence: self.directive.sequence,
        };
        let (id, lanes) = (&trial.id, &self.executor.lanes);
        let live = match lanes.run(false, || trial.caller.get(id)).await {
            Ok(live) => live,
            Err(error) => return Some(refused(id, &error, target.holds_secrets)),
        };
        let outcome = match &live {
            None => lanes.run(false, || self.foresee_absent(&trial)).await,
            Some(live) => {
                lanes
                    .run(false, || self.foresee_present(&trial, live, &plan.rules))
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
        if let Some(first) = awaited(&error, id, pending) {
            return Some(unchecked(id, change, first));
        }
        let holds_secrets =
            target.holds_secrets || live.as_deref().is_some_and(Live::holds_secrets);
        Some(
            match self
                .holder_for(target, &Finding::of_refusal(&error, id, holds_secrets))
                .await
            {
                Some(holder) => {
                    let message = format!("{holder} holds what it needs, and is pruned first");
                    showing(
                        plain(id, change, message),
                        id,
                        Value::Null,
                        target.manifest(),
                    )
                }
                None => refused(id, &error, holds_secrets),
            },
        )
    }

    fn step(&self, target: &Target, presence: Presence<'_>, has_drifted: bool) -> Step {
        let is_enforced = |digest: String| digest == self.directive.digest;
        let active = self.progress.active.as_ref();
        let is_mislabelled = match &presence {
            Presence::Present {
                live,
                claim: Claim::Use,
                ..
            } => {
                let object = live.value();
                namespaces::is_mislabelled(
                    &reconciled(target, &object, false),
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

    /// Works that want the Namespace in the same apply are left out, as what they run now is about to change.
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
        namespaces::dispute(
            &reconciled(target, &object, false),
            &object,
            &self.owner.work,
            false,
            &others,
        )
    }

    async fn foresee_absent(&self, trial: &Trial<'_>) -> Result<Option<Prospect>, ApiError> {
        let Trial { target, id, .. } = trial;
        match self.step(target, Presence::Absent, false) {
            Step::Act(..) => {
                trial.writer().create(trial.body(target.manifest())).await?;
                // The server's answer holds addresses and UIDs that the real object will not get.
                Ok(Some(showing(
                    plain(id, Change::Create, ""),
                    id,
                    Value::Null,
                    target.manifest(),
                )))
            }
            Step::Done(finding) if finding.reason == "Missing" && !target.is_observed() => {
                Ok(Some(plain(id, Change::Drift, finding.message)))
            }
            Step::Done(_) | Step::Stuck(_) => Ok(None),
        }
    }

    async fn foresee_present(
        &self,
        trial: &Trial<'_>,
        live: &Live,
        rules: &Rules,
    ) -> Result<Option<Prospect>, ApiError> {
        let Trial {
            caller, target, id, ..
        } = trial;
        let claim = self.claim(target, id, live);
        if let Some(dispute) = self.dispute(target, live) {
            return Ok(Some(plain(id, Change::Conflict, dispute)));
        }
        let is_scaled = examine(target, &caller.resource, live, false).is_scaled;
        let is_autoscaled = is_scaled && caller.has_autoscaler(id, live).await?;
        let examination = examine(target, &caller.resource, live, is_autoscaled);
        let stamp = own_stamp(id, live);
        // Drift is measured against the manifest that the object was last given.
        let given = self
            .active_plan()
            .and_then(|plan| plan.matching(id).next())
            .unwrap_or(target);
        let given = Some(given).filter(|given| {
            claim == Claim::Ours && stamp.is_some_and(|stamp| stamp.hash == given.hash)
        });
        let drift: Vec<Drift> = given
            .map(|given| examine(given, &caller.resource, live, is_autoscaled).drift)
            .unwrap_or_default();
        let presence = Presence::Present {
            live,
            stamp,
            claim: claim.clone(),
            examination: &examination,
        };
        let adopting = target
            .settings
            .policy
            .existing
            .filter(|_| claim == Claim::Adopt);
        let (change, message) = match (self.step(target, presence, !drift.is_empty()), &claim) {
            (Step::Stuck(finding), _) if finding.reason == "Terminating" => {
                return Ok(Some(plain(
                    id,
                    Change::Create,
                    format!("once it has gone: {}", finding.message),
                )));
            }
            (Step::Stuck(finding), _) => {
                return Ok(Some(plain(id, Change::Conflict, finding.message)));
            }
            (Step::Done(_), _) if drift.is_empty() => return Ok(None),
            (Step::Done(_), _) => (
                Change::Drift,
                "its policy leaves it as it is; a repair would do this",
            ),
            (Step::Act(Action::Rerun, _), _) => {
                trial.recreate(live).await?;
                let why = if target.is_hook_run() {
                    "it is a hook, and runs again"
                } else {
                    "it failed, and runs again"
                };
                return Ok(Some(plain(id, Change::Recreate, why)));
            }
            (Step::Act(Action::Discard, _), _) => return Ok(None),
            (Step::Act(Action::Label, _), _) => {
                let after = trial
                    .writer()
                    .label(&reconciled(target, &live.value(), false), live)
                    .await?;
                let prospect = plain(id, Change::Change, "it is used, and not owned");
                return Ok(Some(showing(
                    prospect,
                    id,
                    essence(live.value()),
                    essence(after.value()),
                )));
            }
            (Step::Act(Action::Mark, _), claim) => {
                trial.mark().await?;
                let adopted = plain(
                    id,
                    Change::Adopt,
                    "it would be marked as this Work's, and not updated",
                );
                return Ok(Some(adopted).filter(|_| *claim != Claim::Ours));
            }
            (_, Claim::Ours | Claim::Fill) => (Change::Change, ""),
            _ if adoption::take_over(&live.value(), &caller.resource.api_version, adopting)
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
            drift: describe(&drift),
            ..plain(id, change, message)
        };
        let before = essence(live.value());
        let manifest = reconciled(target, &live.value(), is_autoscaled);
        if change != Change::Drift {
            trial
                .writer()
                .check_rivals(&trial.body(manifest.clone()), &live.value(), adopting)
                .await?;
        }
        let former = given
            .filter(|given| given.hash != target.hash)
            .map(Target::manifest);
        let after = trial
            .writer()
            .update(&trial.body(manifest), &live.value(), former.as_ref())
            .await;
        match after.map(|after| essence(after.live.value())) {
            Ok(after) if after == before && change != Change::Adopt => Ok(None),
            Ok(after) => Ok(Some(showing(prospect, id, before, after))),
            Err(_) if change == Change::Drift => Ok(Some(Prospect {
                message: String::new(),
                ..prospect
            })),
            Err(error) => {
                caller.check_recreation(target, live, rules, error)?;
                trial.recreate(live).await?;
                let (prospect, before) = (
                    Prospect {
                        action: Change::Recreate.to_string(),
                        ..prospect
                    },
                    given.map_or(before, Target::manifest),
                );
                Ok(Some(showing(prospect, id, before, target.manifest())))
            }
        }
    }
}

impl Trial<'_> {
    fn body(&self, manifest: Value) -> Value {
        let stamp = self.caller.owner.stamp(
            &self.id,
            &self.id.namespace,
            self.sequence,
            &self.target.hash,
        );
        self.caller.body(manifest, &self.id, &stamp)
    }

    fn writer(&self) -> Writer<'_> {
        Writer {
            caller: &self.caller,
            target: self.target,
            is_dry_run: true,
        }
    }

    async fn mark(&self) -> Result<(), ApiError> {
        let stamp = self.caller.owner.stamp(
            &self.id,
            &self.id.namespace,
            self.sequence,
            &self.target.hash,
        );
        let call = Call::merge(
            &self.caller.path(&self.id),
            &json!({"metadata": marks(&stamp)}),
        )
        .dry_run();
        self.caller.object(call).await.map(drop)
    }

    async fn recreate(&self, live: &Live) -> Result<(), ApiError> {
        self.writer()
            .check_replacement(&self.body(self.target.manifest()), &live.value())
            .await?;
        crate::executor::queries::prune::try_deleting(&self.caller, &self.id, live).await
    }
}
