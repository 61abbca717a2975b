//! Describes edits of a cluster for its events. As in kubectl, a trailing `-` marks a removal.

use towline_common::model::{
    names::Labels,
    text::{count, list_some},
};

use crate::fleet::records::{ClusterSecrets, ClusterSettings};

pub(crate) fn describe_label_edit(old: &Labels, new: &Labels) -> String {
    let set = set_entries(old, new).map(|(key, value)| format!("{key}={value}"));
    let removed = removed_keys(old, new).map(|key| format!("{key}-"));
    set.chain(removed).collect::<Vec<_>>().join(" ")
}

/// Names what differs, but no var's value.
pub(crate) fn describe_settings_edit(old: &ClusterSettings, new: &ClusterSettings) -> String {
    let added = new
        .taints
        .difference(&old.taints)
        .map(|taint| format!("taint {taint}"));
    let removed = old
        .taints
        .difference(&new.taints)
        .map(|taint| format!("taint {taint}-"));
    let vars = changed_names("var", &old.vars, &new.vars);
    let windows = (old.windows != new.windows).then(|| count(new.windows.len(), "window"));
    let headroom = changed_names("headroom", &old.headroom, &new.headroom);
    list_some(
        added
            .chain(removed)
            .chain(windows)
            .chain(headroom)
            .chain(vars),
    )
}

pub(crate) fn describe_secrets_edit(old: &ClusterSecrets, new: &ClusterSecrets) -> String {
    list_some(changed_names("secret", &old.0, &new.0))
}

pub(crate) fn changed_names<'a>(
    what: &'a str,
    old: &'a Labels,
    new: &'a Labels,
) -> impl Iterator<Item = String> {
    let set = set_entries(old, new).map(move |(name, _)| format!("{what} {name}"));
    let removed = removed_keys(old, new).map(move |name| format!("{what} {name}-"));
    set.chain(removed)
}

fn set_entries<'a>(
    old: &'a Labels,
    new: &'a Labels,
) -> impl Iterator<Item = (&'a String, &'a String)> {
    new.iter()
        .filter(|(key, value)| old.get(*key) != Some(value))
}

fn removed_keys<'a>(old: &'a Labels, new: &'a Labels) -> impl Iterator<Item = &'a String> {
    old.keys().filter(|key| !new.contains_key(*key))
}
