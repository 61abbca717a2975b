//! A cluster's taints, vars and secrets.

use std::{collections::BTreeMap, fmt};

use towline_common::model::{
    AtField, Invalid,
    manifest::secret::REDACTED,
    names::{check_label_key, check_label_value},
    states::TaintEffect,
    text::some_of,
};
use towline_proto::v1;

use super::{
    Result, Tx, check_version,
    clusters::{self, ClusterDraft},
    events::Event,
    records::{ClusterSecrets, ClusterSettings, Key, Taint},
};

const MAX_TAINTS: usize = 64;
/// Of a cluster's vars, and again of its secrets. They are in the broker's memory for every cluster.
const MAX_VALUE_BYTES: usize = 256 << 10;

type Values = BTreeMap<String, String>;

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

impl Taint {
    fn read(taint: v1::Taint) -> Result<Self, Invalid> {
        check_label_key(&taint.key).at("key")?;
        check_label_value(&taint.value).at("value")?;
        Ok(Self {
            effect: taint.effect.parse().at("effect")?,
            key: taint.key,
            value: taint.value,
        })
    }
}

impl ClusterSettings {
    pub(crate) fn read(spec: v1::ClusterSpec) -> Result<Self, Invalid> {
        let mut settings = Self::default();
        settings.add_taints(spec.taints, "spec.taints")?;
        edit(&mut settings.vars, spec.vars, &[]).at("spec.vars")?;
        Ok(settings)
    }

    fn add_taints(&mut self, taints: Vec<v1::Taint>, field: &str) -> Result<(), Invalid> {
        for (index, taint) in taints.into_iter().enumerate() {
            let taint = Taint::read(taint)
                .map_err(|invalid| invalid.within(format!("{field}[{index}]")))?;
            self.taints
                .retain(|old| (&old.key, old.effect) != (&taint.key, taint.effect));
            self.taints.insert(taint);
            if self.taints.len() > MAX_TAINTS {
                return Err(Invalid::new(
                    field,
                    format!("a cluster is at the limit of {MAX_TAINTS} taints; remove one first"),
                ));
            }
        }
        Ok(())
    }

    pub(super) fn view(&self) -> Option<v1::ClusterSpec> {
        let taint = |Taint { key, value, effect }: &Taint| v1::Taint {
            key: key.clone(),
            value: value.clone(),
            effect: effect.to_string(),
        };
        (*self != Self::default()).then(|| v1::ClusterSpec {
            taints: self.taints.iter().map(taint).collect(),
            vars: self.vars.clone(),
        })
    }

    /// Names what differs, but no var's value.
    pub(super) fn describe_edit(&self, new: &Self) -> String {
        let added = new
            .taints
            .difference(&self.taints)
            .map(|taint| format!("taint {taint}"));
        let removed = self
            .taints
            .difference(&new.taints)
            .map(|taint| format!("taint {taint}-"));
        some_of(
            added
                .chain(removed)
                .chain(changed("var", &self.vars, &new.vars)),
        )
    }
}

fn changed<'a>(what: &'a str, old: &'a Values, new: &'a Values) -> impl Iterator<Item = String> {
    let set = new
        .iter()
        .filter(|(name, value)| old.get(*name) != Some(value));
    let removed = old.keys().filter(|name| !new.contains_key(*name));
    set.map(move |(name, _)| format!("{what} {name}"))
        .chain(removed.map(move |name| format!("{what} {name}-")))
}

fn edit(values: &mut Values, set: Values, remove: &[String]) -> Result<(), String> {
    for (name, value) in &set {
        check_label_key(name).map_err(|error| error.to_string())?;
        if remove.contains(name) {
            return Err(format!("{name:?} is both set and removed"));
        }
        if value == REDACTED {
            return Err(format!(
                "{name:?} is set to a redaction; give the real value"
            ));
        }
    }
    values.extend(set);
    remove.iter().for_each(|name| drop(values.remove(name)));
    match values
        .iter()
        .map(|(name, value)| name.len() + value.len())
        .sum()
    {
        ..=MAX_VALUE_BYTES => Ok(()),
        _ => Err(format!(
            "together they are over the limit of {} KiB for one cluster",
            MAX_VALUE_BYTES >> 10
        )),
    }
}

fn put(tx: &mut Tx, key: &Key, settings: ClusterSettings, confirm: bool) -> Result<()> {
    let labels = tx.cluster(key)?.meta.labels.clone();
    let draft = ClusterDraft {
        key: key.clone(),
        labels,
        settings: Some(settings),
        expected_version: String::new(),
    };
    clusters::apply(tx, &[draft], confirm).map(drop)
}

fn current(tx: &Tx, key: &Key, expected_version: &str) -> Result<ClusterSettings> {
    let cluster = tx.cluster(key)?;
    check_version("cluster", key, expected_version, Some(cluster.meta.version))?;
    Ok(cluster.settings.clone())
}

pub(crate) fn taint(tx: &mut Tx, key: &Key, request: v1::TaintClusterRequest) -> Result<()> {
    let mut settings = current(tx, key, &request.expected_version)?;
    for (index, gone) in request.remove.iter().enumerate() {
        let effect = (!gone.effect.is_empty()).then(|| gone.effect.parse::<TaintEffect>());
        let effect = effect.transpose().at(format!("remove[{index}].effect"))?;
        settings.taints.retain(|taint| {
            taint.key != gone.key || effect.is_some_and(|effect| effect != taint.effect)
        });
    }
    settings.add_taints(request.add, "add")?;
    put(tx, key, settings, request.confirm)
}

pub(crate) fn configure(
    tx: &mut Tx,
    key: &Key,
    request: v1::ConfigureClusterRequest,
) -> Result<()> {
    let mut settings = current(tx, key, &request.expected_version)?;
    edit(&mut settings.vars, request.set_vars, &request.remove_vars).at("vars")?;
    let old = tx.vaults.get(key).cloned().unwrap_or_default();
    let mut secrets = old.0.clone();
    edit(&mut secrets, request.set_secrets, &request.remove_secrets).at("secrets")?;
    if secrets != old.0 {
        tx.record(
            Event::new(
                "ClusterConfigured",
                some_of(changed("secret", &old.0, &secrets)),
            )
            .on_cluster(key),
        );
        tx.put_vault(
            key,
            (!secrets.is_empty()).then_some(ClusterSecrets(secrets)),
        );
        tx.put_cluster(key, Some(tx.edit_cluster(key, "")?));
        tx.place_cluster(key);
    }
    put(tx, key, settings, request.confirm)
}
