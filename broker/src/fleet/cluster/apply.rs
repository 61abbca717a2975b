//! Makes clusters' records, and sets their labels and settings.

use std::collections::{BTreeMap, HashSet};

use towline_common::model::{
    AtField, Invalid,
    names::{Labels, Name, check_label_key, check_labels},
    states::ApplyOutcome,
};
use towline_proto::v1;

use super::{
    describe::{describe_label_edit, describe_settings_edit},
    record::cluster_or_blank,
};
use crate::fleet::{
    brake::{
        checks::{Confirmed, check_edited_clusters},
        evacuation::remember_losses,
    },
    model::{
        error::{NotFound, Result, check_version},
        event::Event,
        tx::Tx,
    },
    placement::edits::place_edited,
    records::{ClusterSettings, Key},
};

/// What a user wants a cluster's record to be.
pub(crate) struct ClusterDraft {
    pub(crate) key: Key,
    pub(crate) labels: Labels,
    /// None leaves them as they are.
    pub(crate) settings: Option<ClusterSettings>,
    pub(crate) expected_version: String,
}

pub(crate) fn apply_clusters(
    tx: &mut Tx,
    drafts: &[ClusterDraft],
    confirmed: Confirmed,
) -> Result<Vec<ApplyOutcome>> {
    let outcomes = store_clusters(tx, drafts)?;
    place_and_check(tx, drafts, &outcomes, confirmed)?;
    Ok(outcomes)
}

/// For drafts that have been stored. The brake sees them all as one edit.
pub(super) fn place_and_check(
    tx: &mut Tx,
    drafts: &[ClusterDraft],
    outcomes: &[ApplyOutcome],
    confirmed: Confirmed,
) -> Result<()> {
    let losses = place_clusters(tx, drafts, outcomes);
    if confirmed == Confirmed::No {
        check_edited_clusters(tx, drafts.iter().map(|draft| &draft.key), &losses)?;
    }
    for (work, lost) in &losses {
        remember_losses(tx, work, lost);
    }
    Ok(())
}

/// [`place_clusters`] must follow in the same transaction.
pub(crate) fn store_clusters(tx: &mut Tx, drafts: &[ClusterDraft]) -> Result<Vec<ApplyOutcome>> {
    let mut outcomes = Vec::new();
    let mut seen = HashSet::new();
    for draft in drafts {
        let key = &draft.key;
        tx.workspace(&key.workspace)?;
        check_labels(&draft.labels).at("metadata.labels")?;
        if !seen.insert(key) {
            let problem = format!("cluster {:?} is given twice", key.name);
            return Err(Invalid::new("clusters", problem).into());
        }
        outcomes.push(store_draft(tx, draft)?);
    }
    Ok(outcomes)
}

/// Returns, by Work, the clusters that it leaves.
pub(crate) fn place_clusters(
    tx: &mut Tx,
    drafts: &[ClusterDraft],
    outcomes: &[ApplyOutcome],
) -> BTreeMap<Key, Vec<Name>> {
    let edited = drafts.iter().zip(outcomes);
    let edited = edited.filter(|(_, outcome)| **outcome != ApplyOutcome::Unchanged);
    let edited: Vec<_> = edited.map(|(draft, _)| &draft.key).collect();
    place_edited(tx, edited.iter().copied());

    let mut losses = BTreeMap::<Key, Vec<Name>>::new();
    for key in edited {
        for (at, old) in tx.before().assignments_on(key) {
            let work = at.work_key();
            if !old.is_leaving() && !tx.holds(&work, &key.name) && tx.live_work(&work).is_some() {
                losses.entry(work).or_default().push(key.name.clone());
            }
        }
    }
    losses
}

fn store_draft(tx: &mut Tx, draft: &ClusterDraft) -> Result<ApplyOutcome> {
    let ClusterDraft {
        key,
        labels,
        settings,
        expected_version,
    } = draft;
    let old = tx.clusters.get(key);
    let version = old.map(|old| old.meta.version);
    check_version("cluster", key, expected_version, version)?;
    let is_new = old.is_none();
    // Only a share makes a guest's record.
    if is_new && key.host() != *key {
        return Err(NotFound::Cluster(key.clone()).into());
    }
    let has_new_labels = old.is_none_or(|old| old.meta.labels != *labels);
    let keeps_settings =
        old.is_some_and(|old| settings.as_ref().is_none_or(|new| *new == old.settings));
    // Before the record is cloned, as its variables may be large.
    if !has_new_labels && keeps_settings {
        return Ok(ApplyOutcome::Unchanged);
    }
    let mut cluster = cluster_or_blank(tx, key);
    if has_new_labels {
        let reason = if is_new {
            "ClusterCreated"
        } else {
            "ClusterLabelled"
        };
        let message = describe_label_edit(&cluster.meta.labels, labels);
        tx.record_action(Event::new(reason, message).on_cluster(key));
        cluster.meta.labels.clone_from(labels);
    }
    if let Some(settings) = settings
        && *settings != cluster.settings
    {
        let message = describe_settings_edit(&cluster.settings, settings);
        tx.record_action(Event::new("ClusterConfigured", message).on_cluster(key));
        if settings.windows != cluster.settings.windows {
            cluster.windows_author.clone_from(&tx.actor);
        }
        cluster.settings.clone_from(settings);
    }
    tx.put_cluster(key, Some(cluster));
    Ok(if is_new {
        ApplyOutcome::Created
    } else {
        ApplyOutcome::Configured
    })
}

/// Takes the `set`, `remove` and `confirm` of `request`.
pub(crate) fn label_clusters(
    tx: &mut Tx,
    keys: &[Key],
    request: v1::LabelClusterRequest,
) -> Result<()> {
    let v1::LabelClusterRequest { set, remove, .. } = &request;
    check_labels(set).at("set")?;
    for key in remove {
        check_label_key(key).at("remove")?;
    }
    if let Some(both) = remove.iter().find(|key| set.contains_key(*key)) {
        return Err(Invalid::new("remove", format!("{both:?} is both set and removed")).into());
    }
    let removed: HashSet<_> = remove.iter().collect();
    let mut drafts = Vec::new();
    for key in keys {
        let mut labels = tx.cluster(key)?.meta.labels.clone();
        labels.retain(|label, _| !removed.contains(label));
        labels.extend(set.clone());
        drafts.push(ClusterDraft {
            key: key.clone(),
            labels,
            settings: None,
            expected_version: String::new(),
        });
    }
    apply_clusters(tx, &drafts, request.confirm.into())?;
    Ok(())
}
