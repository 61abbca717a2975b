//! Edits what no revision covers: a Work's labels, placement, rollout and suspension.

use std::sync::Arc;

use towline_common::model::{Invalid, states::ApplyOutcome};
use towline_proto::v1::{self, WorkSpec};

use super::{
    apply::with_settings,
    describe::describe_apply,
    draft::{Origin, check_fields, normalize},
};
use crate::fleet::{
    assignment::issue::Reissue,
    brake::{
        checks::{Confirmed, check_applied_works},
        evacuation::{lost_clusters, remember_losses},
    },
    due::rollouts::advance_rollouts,
    model::{
        error::{NotFound, Result, check_version},
        event::Event,
        tx::Tx,
    },
    placement::place::place_work,
    records::{Key, Work},
};

/// `edit` gets a Work that has only those fields, and returns it as it is to be.
///
/// Unlike an apply, this says nothing of the content, and so overrules no revision that a cluster
/// holds and a restored store has lost.
pub(crate) fn edit_settings(
    tx: &mut Tx,
    key: &Key,
    expected_version: &str,
    confirmed: Confirmed,
    edit: impl FnOnce(&v1::Work) -> Result<v1::Work, Invalid>,
) -> Result<ApplyOutcome> {
    let old = tx.live_work(key).cloned();
    let old = old.ok_or_else(|| NotFound::Work(key.clone()))?;
    check_version("work", key, expected_version, Some(old.meta.version))?;
    let edited = edit(&settings_of(&old))?;
    let labels = edited.metadata.unwrap_or_default().labels;
    let settings = edited.spec.unwrap_or_default();
    // `settings` has no rules, whose expressions the writer must not wait for.
    check_fields(&labels, &settings)?;
    let mut spec = WorkSpec {
        placement: settings.placement,
        rollout: settings.rollout,
        suspend: settings.suspend,
        ..WorkSpec::clone(&old.spec)
    };
    normalize(&mut spec);
    if spec == *old.spec && labels == old.meta.labels {
        return Ok(ApplyOutcome::Unchanged);
    }

    let work = with_settings(tx, &old, labels, Arc::new(spec));
    let message = describe_apply(Some(&old), &work, &Origin::Caller, None);
    tx.put_work(key, Some(work));
    place_work(tx, key, Reissue::None);
    tx.record_action(Event::new("WorkApplied", message).on_work(key));
    advance_rollouts(tx);
    if confirmed == Confirmed::No {
        check_applied_works(tx, [key].into_iter())?;
    }
    let lost = lost_clusters(tx.before(), tx, key);
    remember_losses(tx, key, &lost);
    Ok(ApplyOutcome::Configured)
}

fn settings_of(work: &Work) -> v1::Work {
    let metadata = v1::Metadata {
        labels: work.meta.labels.clone(),
        ..v1::Metadata::default()
    };
    v1::Work {
        metadata: Some(metadata),
        spec: Some(work.spec_with(WorkSpec::default())),
        status: None,
    }
}
