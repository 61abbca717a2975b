//! A cluster's taints, windows, headroom, vars and secrets.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{
    AtField, Invalid,
    manifest::secret::REDACTED,
    names::{LabelError, check_label_key, check_label_value},
    quantity::{BASIC_RESOURCES, Quantity},
    states::{ApplyOutcome, TaintEffect},
    text::quote,
};
use towline_proto::v1;

use super::{
    apply::{ClusterDraft, apply_clusters, place_and_check, store_clusters},
    describe::describe_secrets_edit,
    record::cluster_to_edit,
};
use crate::fleet::{
    hold::window::read_windows,
    model::{error::Result, event::Event, tx::Tx},
    records::{ClusterSecrets, ClusterSettings, Key, Taint},
};

const MAX_TAINTS: usize = 64;
const MAX_HEADROOM_RESOURCES: usize = 64;

/// Of a cluster's vars, and again of its secrets. They are in the broker's memory for every
/// cluster.
const MAX_VALUE_BYTES: usize = 256 << 10;

/// Of the values that one edit sets, times its clusters. They go into one commit.
const MAX_EDIT_BYTES: usize = 64 << 20;

/// Vars or secrets, by name.
type Values = BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ValuesError {
    #[error(transparent)]
    Name(#[from] LabelError),
    #[error("{0:?} is both set and removed")]
    SetAndRemoved(String),
    #[error("{0:?} is set to a redaction; give the real value")]
    Redacted(String),
    #[error("together they are over the limit of {} KiB for one cluster or workspace", MAX_VALUE_BYTES >> 10)]
    TooLarge,
}

pub(crate) fn read_settings(spec: v1::ClusterSpec) -> Result<ClusterSettings, Invalid> {
    let mut settings = ClusterSettings::default();
    add_taints(&mut settings.taints, spec.taints, "spec.taints")?;
    edit_values(&mut settings.vars, spec.vars, &[]).at("spec.vars")?;
    settings.windows = read_windows(spec.windows).map_err(|invalid| invalid.within("spec"))?;
    check_headroom(&spec.headroom).map_err(|invalid| invalid.within("spec"))?;
    settings.headroom = spec.headroom;
    Ok(settings)
}

fn check_headroom(headroom: &Values) -> Result<(), Invalid> {
    if headroom.len() > MAX_HEADROOM_RESOURCES {
        return Err(Invalid::new(
            "headroom",
            format!("it is over the limit of {MAX_HEADROOM_RESOURCES} resources"),
        ));
    }
    for (resource, amount) in headroom {
        check_label_key(resource).at("headroom")?;
        let is_known = BASIC_RESOURCES.contains(&resource.as_str());
        if !is_known && !resource.contains('/') && !resource.starts_with("hugepages-") {
            let problem = format!(
                "{} is not a resource such as cpu, memory or nvidia.com/gpu",
                quote(resource)
            );
            return Err(Invalid::new("headroom", problem));
        }
        if Quantity::parse(amount).is_none_or(|it| it.milli < 0) {
            let problem = format!("{} is not a quantity such as 64 or 256Gi", quote(amount));
            return Err(Invalid::new(format!("headroom.{resource}"), problem));
        }
    }
    Ok(())
}

fn read_taint(taint: v1::Taint) -> Result<Taint, Invalid> {
    check_label_key(&taint.key).at("key")?;
    check_label_value(&taint.value).at("value")?;
    Ok(Taint {
        effect: taint.effect.parse().at("effect")?,
        key: taint.key,
        value: taint.value,
    })
}

/// A taint replaces one with the same key and effect.
fn add_taints(
    taints: &mut BTreeSet<Taint>,
    new: Vec<v1::Taint>,
    field: &str,
) -> Result<(), Invalid> {
    for (index, taint) in new.into_iter().enumerate() {
        let taint =
            read_taint(taint).map_err(|invalid| invalid.within(format!("{field}[{index}]")))?;
        taints.retain(|old| old.key != taint.key || old.effect != taint.effect);
        taints.insert(taint);
        if taints.len() > MAX_TAINTS {
            let problem =
                format!("a cluster is at the limit of {MAX_TAINTS} taints; remove one first");
            return Err(Invalid::new(field, problem));
        }
    }
    Ok(())
}

/// For a workspace's too.
pub(crate) fn edit_values(
    values: &mut Values,
    set: Values,
    remove: &[String],
) -> Result<(), ValuesError> {
    for (name, value) in &set {
        check_label_key(name)?;
        if remove.contains(name) {
            return Err(ValuesError::SetAndRemoved(name.clone()));
        }
        if value == REDACTED {
            return Err(ValuesError::Redacted(name.clone()));
        }
    }
    values.extend(set);
    for name in remove {
        values.remove(name);
    }
    let sizes = values.iter().map(|(name, value)| name.len() + value.len());
    if sizes.sum::<usize>() > MAX_VALUE_BYTES {
        return Err(ValuesError::TooLarge);
    }
    Ok(())
}

/// For an edit that is wrong only together with what one cluster has.
fn on_cluster(invalid: Invalid, key: &Key) -> Invalid {
    let problem = format!("on cluster {}, {}", key.name, invalid.problem);
    Invalid::new(invalid.field, problem)
}

/// `edit` is first tried on no settings, so that a mistake shows even if there is no cluster.
fn draft_settings(
    tx: &Tx,
    keys: &[Key],
    edit: impl Fn(&mut ClusterSettings) -> Result<(), Invalid>,
) -> Result<Vec<ClusterDraft>> {
    edit(&mut ClusterSettings::default())?;
    let draft = |key: &Key| {
        let cluster = tx.cluster(key)?;
        let mut settings = cluster.settings.clone();
        edit(&mut settings).map_err(|invalid| on_cluster(invalid, key))?;
        Ok(ClusterDraft {
            key: key.clone(),
            labels: cluster.meta.labels.clone(),
            settings: Some(settings),
            expected_version: String::new(),
        })
    };
    keys.iter().map(draft).collect()
}

fn remove_taints(taints: &mut BTreeSet<Taint>, remove: &[v1::Taint]) -> Result<(), Invalid> {
    for (index, removed) in remove.iter().enumerate() {
        let effect: Option<TaintEffect> = match removed.effect.as_str() {
            "" => None,
            text => Some(text.parse().at(format!("remove[{index}].effect"))?),
        };
        let matches = |taint: &Taint| {
            taint.key == removed.key && effect.is_none_or(|effect| effect == taint.effect)
        };
        taints.retain(|taint| !matches(taint));
    }
    Ok(())
}

/// Takes the `add`, `remove` and `confirm` of `request`.
pub(crate) fn taint_clusters(
    tx: &mut Tx,
    keys: &[Key],
    request: v1::TaintClusterRequest,
) -> Result<()> {
    let drafts = draft_settings(tx, keys, |settings| {
        remove_taints(&mut settings.taints, &request.remove)?;
        add_taints(&mut settings.taints, request.add.clone(), "add")
    })?;
    apply_clusters(tx, &drafts, request.confirm.into())?;
    Ok(())
}

/// Takes the vars, secrets, windows, headroom and `confirm` of `request`.
pub(crate) fn configure_clusters(
    tx: &mut Tx,
    keys: &[Key],
    mut request: v1::ConfigureClusterRequest,
) -> Result<()> {
    let windows = request
        .windows
        .take()
        .map(|list| read_windows(list.windows));
    let windows = windows.transpose()?;
    edit_secrets(&mut ClusterSecrets::default(), &request)?;
    check_edit_size(&request, keys.len())?;
    let drafts = draft_settings(tx, keys, |settings| {
        if let Some(windows) = &windows {
            settings.windows.clone_from(windows);
        }
        if let Some(headroom) = &request.headroom {
            check_headroom(&headroom.resources)?;
            settings.headroom.clone_from(&headroom.resources);
        }
        edit_values(
            &mut settings.vars,
            request.set_vars.clone(),
            &request.remove_vars,
        )
        .at("vars")
    })?;
    let mut outcomes = store_clusters(tx, &drafts)?;
    for (key, outcome) in keys.iter().zip(&mut outcomes) {
        if store_secrets(tx, key, &request)? {
            *outcome = ApplyOutcome::Configured;
        }
    }
    place_and_check(tx, &drafts, &outcomes, request.confirm.into())
}

fn check_edit_size(request: &v1::ConfigureClusterRequest, clusters: usize) -> Result<(), Invalid> {
    let values = request.set_vars.iter().chain(&request.set_secrets);
    let bytes: usize = values.map(|(name, value)| name.len() + value.len()).sum();
    if bytes * clusters <= MAX_EDIT_BYTES {
        return Ok(());
    }
    let problem = format!(
        "for {clusters} clusters, the values are over the limit of {} MiB for one edit; \
         select fewer, or set them in the workspace",
        MAX_EDIT_BYTES >> 20
    );
    Err(Invalid::new("labelSelector", problem))
}

fn edit_secrets(
    secrets: &mut ClusterSecrets,
    request: &v1::ConfigureClusterRequest,
) -> Result<(), Invalid> {
    edit_values(
        &mut secrets.0,
        request.set_secrets.clone(),
        &request.remove_secrets,
    )
    .at("secrets")
}

/// Returns whether they have changed.
fn store_secrets(tx: &mut Tx, key: &Key, request: &v1::ConfigureClusterRequest) -> Result<bool> {
    let old = tx.secrets.get(key).cloned().unwrap_or_default();
    let mut secrets = ClusterSecrets::clone(&old);
    edit_secrets(&mut secrets, request).map_err(|invalid| on_cluster(invalid, key))?;
    if secrets == *old {
        return Ok(false);
    }
    let message = describe_secrets_edit(&old, &secrets);
    tx.record_action(Event::new("ClusterConfigured", message).on_cluster(key));
    tx.put_secrets(key, (!secrets.0.is_empty()).then_some(secrets));
    // The secrets have no version of their own, so the cluster's must change.
    let cluster = cluster_to_edit(tx, key, "")?;
    tx.put_cluster(key, Some(cluster));
    Ok(true)
}
