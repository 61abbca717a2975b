//! Reconciles a Work: writes it to the broker, copies its status back, and deletes it there before
//! it goes.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::{Value, json};
use towline_common::model::{
    names::Labels,
    proto_json,
    spec::policy::{Deletion, PolicyChoices, Update},
    states::WorkState,
};
use towline_proto::v1;

use super::{
    broker::{ABSENT_VERSION, call, call_with_chart, find},
    context::Context,
    controller::{ACCEPTED, Outcome, READY, RESYNC_INTERVAL, Reconcile},
    directory::Destination,
    holds::{HELD, copy_holds, held_condition},
    problem::Result,
    resources::{Counts, Work, WorkSpec, WorkStatus},
    tenancy::{FORCE_ANNOTATION, TenantResource, is_ours, name_taken, set_finalizer, short_hash},
};
use crate::{conditions::ConditionUpdate, finalizer::Presence};

/// What a cluster says of a failure can change with no change to the Work, and so with no event.
const UNHEALTHY_INTERVAL: Duration = Duration::from_secs(30);

impl WorkSpec {
    /// All but the manifests. They stay out of the decoder, whose errors quote values.
    fn typed_settings(&self) -> Result<v1::WorkSpec> {
        let work: v1::Work = proto_json::read(json!({"spec": self.settings}))?;
        Ok(work.spec.unwrap_or_default())
    }

    fn message(&self) -> Result<v1::WorkSpec> {
        let settings = self.typed_settings()?;
        let text = |manifest: &Value| {
            manifest
                .as_str()
                .map_or_else(|| manifest.to_string(), Into::into)
        };
        Ok(v1::WorkSpec {
            manifests: self.manifests.iter().map(text).collect(),
            ..settings
        })
    }

    fn hash(&self) -> String {
        short_hash(&json!(self).to_string())
    }

    /// Whether any policy keeps objects. It is asked of specs that the broker has not seen, or has
    /// refused, and a misspelling in one must not cost the objects that it meant to keep.
    fn asks_to_keep(&self) -> bool {
        match self.policies() {
            Ok(policies) => policies.iter().any(keeps_objects),
            Err(_) => self.settings.values().any(has_keep_word),
        }
    }

    /// The Work's own policy, and those of its rules.
    fn policies(&self) -> Result<Vec<PolicyChoices>> {
        let settings = self.typed_settings()?;
        let mut policies = vec![PolicyChoices::parse(settings.policy.as_ref())?];
        for rule in &settings.rules {
            policies.push(PolicyChoices::parse(rule.policy.as_ref())?);
        }
        Ok(policies)
    }
}

/// An object that is only observed is never deleted either.
fn keeps_objects(policy: &PolicyChoices) -> bool {
    policy.deletion == Some(Deletion::Keep) || policy.update == Some(Update::Observe)
}

/// For a spec that does not decode, and so has no policy to read.
fn has_keep_word(value: &Value) -> bool {
    match value {
        Value::String(text) => [Deletion::Keep.as_str(), Update::Observe.as_str()]
            .iter()
            .any(|word| text.eq_ignore_ascii_case(word)),
        Value::Array(items) => items.iter().any(has_keep_word),
        Value::Object(fields) => fields.values().any(has_keep_word),
        _ => false,
    }
}

impl WorkStatus {
    fn copy_from(&mut self, broker_status: Option<&v1::WorkStatus>) {
        self.state = broker_status.map(|broker_status| broker_status.state.clone());
        self.revision = broker_status.map(|broker_status| broker_status.revision.into());
        self.digest = broker_status.map(|broker_status| broker_status.digest.clone());
        let chart = broker_status.map(|broker_status| broker_status.chart.clone());
        self.chart = chart.filter(|chart| !chart.is_empty());
        self.rollout = broker_status
            .and_then(|broker_status| Some(broker_status.rollout.as_ref()?.state.clone()));
        self.holds = broker_status.and_then(|broker_status| copy_holds(&broker_status.holds));
        self.clusters = broker_status
            .and_then(|broker_status| broker_status.clusters)
            .map(|counts| Counts {
                targets: counts.targets.into(),
                pending: counts.pending.into(),
                progressing: counts.progressing.into(),
                healthy: counts.healthy.into(),
                failed: counts.failed.into(),
                diverged: counts.diverged.into(),
                deleting: counts.deleting.into(),
                unknown: counts.unknown.into(),
                degraded: counts.degraded.into(),
                held: counts.held.into(),
            });
    }
}

impl Reconcile for Work {
    const CONDITIONS: &[&str] = &[ACCEPTED, READY, HELD];

    async fn reconcile(&self, context: &Context, status: &mut WorkStatus) -> Result<Outcome> {
        if self.metadata.deletion_timestamp.is_some() {
            return self.remove(context, status).await;
        }
        status.copy_from(None);
        let spec = self.spec.message();
        let destination = context
            .directory
            .borrow()
            .destination(self.namespace_name(), status.record.as_ref());
        let destination =
            destination.map_err(|problem| spec.as_ref().err().cloned().unwrap_or(problem))?;
        let found = self.fetch(&destination).await?;
        if let Some((metadata, broker_status)) = &found {
            if !is_ours(metadata, self.namespace_name(), status.record.as_ref()) {
                return Err(spec.err().unwrap_or_else(|| name_taken("work", metadata)));
            }
            status.copy_from(Some(broker_status));
        }
        let spec = spec?;
        set_finalizer(&context.client, self, Presence::Present).await?;

        let labels = self.with_source(self.labels().clone());
        let hash = Some(self.spec.hash());
        let record = status.record.get_or_insert_with(|| destination.record());
        let broker_status =
            match found.filter(|(_, broker_status)| broker_status.state != WorkState::Deleting) {
                Some((metadata, broker_status))
                    if (&metadata.uid, &metadata.resource_version)
                        == (&record.uid, &record.resource_version)
                        && metadata.labels == labels
                        && status.accepted_spec == hash =>
                {
                    broker_status
                }
                living => {
                    // Whose it is was checked at this version.
                    let version = living.map_or(ABSENT_VERSION.into(), |(metadata, _)| {
                        metadata.resource_version
                    });
                    let written = self.write(&destination, labels, spec, version).await?;
                    record.update_from(&written.metadata.unwrap_or_default());
                    status.accepted_spec = hash;
                    written.status.unwrap_or_default()
                }
            };
        status.copy_from(Some(&broker_status));

        let accepted = format!(
            "revision {} in workspace {:?} on Hub {:?}",
            broker_status.revision, destination.workspace, destination.hub
        );
        let ready = self.readiness(&destination, &broker_status).await?;
        let requeue_after = if ready.status == Some(true) {
            RESYNC_INTERVAL
        } else {
            UNHEALTHY_INTERVAL
        };
        Ok(Outcome {
            conditions: vec![
                ConditionUpdate::new(ACCEPTED, true, "Accepted", accepted),
                ready,
                held_condition(&broker_status.holds),
            ],
            requeue_after,
        })
    }
}

impl Work {
    async fn fetch(
        &self,
        destination: &Destination,
    ) -> Result<Option<(v1::Metadata, v1::WorkStatus)>> {
        let request = v1::GetWorkRequest {
            workspace: destination.workspace.clone(),
            name: self.name_any(),
            omit_manifests: true,
            ..Default::default()
        };
        let work = find(destination.broker.works().get_work(request))
            .await?
            .and_then(|answer| answer.work);
        Ok(work.map(|work| {
            (
                work.metadata.unwrap_or_default(),
                work.status.unwrap_or_default(),
            )
        }))
    }

    async fn write(
        &self,
        destination: &Destination,
        labels: Labels,
        spec: v1::WorkSpec,
        expected_version: String,
    ) -> Result<v1::Work> {
        let metadata = v1::Metadata {
            name: self.name_any(),
            workspace: destination.workspace.clone(),
            labels,
            ..Default::default()
        };
        let has_chart = spec.from.is_some();
        let request = v1::ApplyWorkRequest {
            work: Some(v1::Work {
                metadata: Some(metadata),
                spec: Some(spec),
                status: None,
            }),
            expected_version,
            confirm: self.is_confirmed(),
            validate_only: false,
            ..Default::default()
        };
        let mut works = destination.broker.works();
        let answer = if has_chart {
            call_with_chart(works.apply_work(request)).await
        } else {
            call(works.apply_work(request)).await
        };
        let answer = answer.map_err(|problem| self.with_confirm_hint(problem))?;
        Ok(answer.work.unwrap_or_default())
    }

    async fn readiness(
        &self,
        destination: &Destination,
        broker_status: &v1::WorkStatus,
    ) -> Result<ConditionUpdate> {
        if broker_status.state == WorkState::Healthy {
            return Ok(ConditionUpdate::new(
                READY,
                true,
                "Healthy",
                "Healthy on every target",
            ));
        }
        let request = v1::ListAssignmentsRequest {
            workspace: destination.workspace.clone(),
            work: self.name_any(),
            page_size: 5,
            unhealthy_only: true,
            omit_objects: true,
            ..Default::default()
        };
        let mut parts = vec![broker_status.message.clone()];
        let page = find(destination.broker.works().list_assignments(request)).await?;
        for assignment in page.unwrap_or_default().assignments {
            let cluster = assignment.spec.unwrap_or_default().cluster;
            let status = assignment.status.unwrap_or_default();
            parts.push(
                format!("{cluster} is {}: {}", status.state, status.message)
                    .trim_end_matches([':', ' '])
                    .into(),
            );
        }
        let holds = (broker_status.state != WorkState::Unknown).then_some(false);
        Ok(ConditionUpdate::new(
            READY,
            holds,
            &broker_status.reason,
            parts.join("; "),
        ))
    }

    async fn remove(&self, context: &Context, status: &mut WorkStatus) -> Result<Outcome> {
        if !self.has_finalizer() {
            return Ok(Outcome::deleting(
                Self::CONDITIONS,
                "waiting for the finalizers of others",
            ));
        }
        status.copy_from(None);
        let destination = context
            .directory
            .borrow()
            .destination(self.namespace_name(), status.record.as_ref())?;
        let ours = self
            .fetch(&destination)
            .await?
            .filter(|(found, _)| is_ours(found, self.namespace_name(), status.record.as_ref()));
        if let Some((metadata, _)) = ours {
            let request = v1::DeleteWorkRequest {
                workspace: destination.workspace.clone(),
                name: self.name_any(),
                // The broker deletes by the policy that it has, which a last edit may have meant to
                // change.
                keep_resources: status.accepted_spec != Some(self.spec.hash())
                    && self.spec.asks_to_keep(),
                force: self.is_forced(),
                expected_version: metadata.resource_version,
                validate_only: false,
                confirm: self.is_confirmed(),
            };
            let answer = find(destination.broker.works().delete_work(request))
                .await
                .map_err(|problem| self.with_confirm_hint(problem))?;
            let remaining = answer.and_then(|answer| answer.work?.status);
            if let Some(broker_status) = remaining
                && !self.is_forced()
            {
                status.copy_from(Some(&broker_status));
                let message = format!(
                    "{}; to stop waiting, annotate this with {FORCE_ANNOTATION}=true",
                    broker_status.message
                );
                return Ok(Outcome::deleting(Self::CONDITIONS, &message));
            }
        }
        set_finalizer(&context.client, self, Presence::Absent).await?;
        Ok(Outcome::deleting(Self::CONDITIONS, "deleted on the broker"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(value: Value) -> WorkSpec {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn an_unknown_field_is_named_at_any_depth() {
        let problem = spec(json!({"rules": [{"policy": {"deletoin": "Keep"}}]}))
            .message()
            .unwrap_err();
        assert!(
            problem.message.contains("spec.rules[0].policy")
                && problem.message.contains("deletoin"),
            "{problem}"
        );
    }

    #[test]
    fn a_wish_to_keep_is_heard_even_if_misspelt_but_not_from_a_manifest() {
        assert!(spec(json!({"polcy": {"deletion": "keep"}})).asks_to_keep());
        assert!(spec(json!({"policy": {"update": "Observe"}})).asks_to_keep());
        assert!(
            !spec(json!({"policy": {"drift": "Report"}, "manifests": ["Keep"]})).asks_to_keep()
        );
    }

    #[test]
    fn only_a_policy_asks_to_keep_in_a_spec_that_decodes() {
        assert!(spec(json!({"policy": {"deletion": "Keep"}})).asks_to_keep());
        assert!(spec(json!({"rules": [{}, {"policy": {"deletion": "Keep"}}]})).asks_to_keep());
        assert!(!spec(json!({"defaultNamespace": "keep"})).asks_to_keep());
        assert!(!spec(json!({"placement": {"clusters": ["observe"]}})).asks_to_keep());
    }

    #[test]
    fn a_spec_that_does_not_decode_keeps_only_if_it_has_the_word() {
        assert!(spec(json!({"policy": {"deletion": "keep"}})).asks_to_keep());
        assert!(!spec(json!({"polcy": {"deletion": "Delete"}})).asks_to_keep());
    }
}
