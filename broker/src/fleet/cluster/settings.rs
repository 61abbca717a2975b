//! A cluster's taints, windows, vars and secrets.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{
    AtField, Invalid,
    manifest::secret::REDACTED,
    names::{LabelError, check_label_key, check_label_value},
    states::TaintEffect,
};
use towline_proto::v1;

use super::{
    apply::{ClusterDraft, apply_clusters},
    describe::describe_secrets_edit,
    record::cluster_to_edit,
};
use crate::fleet::{
    brake::checks::Confirmed,
    hold::window::read_windows,
    model::{
        error::{Result, check_version},
        event::Event,
        tx::Tx,
    },
    placement::place::place_cluster,
    records::{ClusterSecrets, ClusterSettings, Key, Taint},
};

const MAX_TAINTS: usize = 64;

/// Of a cluster's vars, and again of its secrets. They are in the broker's memory for every
/// cluster.
const MAX_VALUE_BYTES: usize = 256 << 10;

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
    Ok(settings)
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

fn current_settings(tx: &Tx, key: &Key, expected_version: &str) -> Result<ClusterSettings> {
    let cluster = tx.cluster(key)?;
    check_version("cluster", key, expected_version, Some(cluster.meta.version))?;
    Ok(cluster.settings.clone())
}

fn store_settings(
    tx: &mut Tx,
    key: &Key,
    settings: ClusterSettings,
    confirmed: Confirmed,
) -> Result<()> {
    let draft = ClusterDraft {
        key: key.clone(),
        labels: tx.cluster(key)?.meta.labels.clone(),
        settings: Some(settings),
        expected_version: String::new(),
    };
    apply_clusters(tx, &[draft], confirmed)?;
    Ok(())
}

pub(crate) fn taint_cluster(
    tx: &mut Tx,
    key: &Key,
    request: v1::TaintClusterRequest,
) -> Result<()> {
    let mut settings = current_settings(tx, key, &request.expected_version)?;
    for (index, removed) in request.remove.iter().enumerate() {
        let effect: Option<TaintEffect> = match removed.effect.as_str() {
            "" => None,
            text => Some(text.parse().at(format!("remove[{index}].effect"))?),
        };
        let matches = |taint: &Taint| {
            taint.key == removed.key && effect.is_none_or(|effect| effect == taint.effect)
        };
        settings.taints.retain(|taint| !matches(taint));
    }
    add_taints(&mut settings.taints, request.add, "add")?;
    store_settings(tx, key, settings, request.confirm.into())
}

pub(crate) fn configure_cluster(
    tx: &mut Tx,
    key: &Key,
    request: v1::ConfigureClusterRequest,
) -> Result<()> {
    let mut settings = current_settings(tx, key, &request.expected_version)?;
    edit_values(&mut settings.vars, request.set_vars, &request.remove_vars).at("vars")?;
    if let Some(list) = request.windows {
        settings.windows = read_windows(list.windows)?;
    }
    let old = tx.secrets.get(key).cloned().unwrap_or_default();
    let mut secrets = ClusterSecrets::clone(&old);
    edit_values(&mut secrets.0, request.set_secrets, &request.remove_secrets).at("secrets")?;
    if secrets != *old {
        let message = describe_secrets_edit(&old, &secrets);
        tx.record_action(Event::new("ClusterConfigured", message).on_cluster(key));
        tx.put_secrets(key, (!secrets.0.is_empty()).then_some(secrets));
        // The secrets have no version of their own, so the cluster's must change.
        let cluster = cluster_to_edit(tx, key, "")?;
        tx.put_cluster(key, Some(cluster));
        place_cluster(tx, key);
    }
    store_settings(tx, key, settings, request.confirm.into())
}
