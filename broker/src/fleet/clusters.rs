//! What operators do to a cluster's record: make it, label it, remove it.

use std::collections::{BTreeMap, HashSet};

use towline_common::model::{
    AtField, Invalid,
    names::{Labels, check_label_key, check_labels},
    states::Outcome,
};

use super::{
    FleetError, Result, Tx, brake, check_version,
    events::Event,
    new_uid,
    records::{AgentStatus, Cluster, ClusterSettings, Key, Member, Meta, Revocation},
};

pub(crate) struct ClusterDraft {
    pub(crate) key: Key,
    pub(crate) labels: Labels,
    /// None leaves them as they are.
    pub(crate) settings: Option<ClusterSettings>,
    pub(crate) expected_version: String,
}

impl Tx {
    pub(super) fn blank_cluster(&self) -> Cluster {
        let meta = Meta {
            uid: new_uid(),
            version: self.sequence,
            created: self.now,
            labels: Labels::new(),
        };
        Cluster {
            meta,
            member: None,
            applicant: None,
            share: None,
            removing: false,
            link: AgentStatus::default(),
            settings: ClusterSettings::default(),
            diverged_works: BTreeMap::new(),
        }
    }

    /// A copy to edit, at its next version.
    pub(super) fn edit_cluster(&self, key: &Key, expected_version: &str) -> Result<Cluster> {
        let mut cluster = (**self.cluster(key)?).clone();
        check_version("cluster", key, expected_version, Some(cluster.meta.version))?;
        cluster.meta.version = self.sequence;
        Ok(cluster)
    }

    pub(super) fn revoke(&mut self, member: &Member, replaced: bool) {
        self.put_revocation(
            member.identity.clone(),
            Revocation {
                time: self.now,
                replaced,
            },
        );
    }

    /// Removes a record and its guests' records. No tombstone is sent, so the workloads stay.
    pub(super) fn erase_cluster(&mut self, key: &Key) {
        for record in self.records_of(key).into_iter().rev() {
            let assignments: Vec<_> = self
                .assignments_on(&record)
                .map(|(key, _)| key.clone())
                .collect();
            assignments
                .iter()
                .for_each(|assignment| self.drop_assignment(assignment));
            let cluster = self.clusters[&record].clone();
            for member in cluster.member.iter().chain(
                cluster
                    .applicant
                    .as_ref()
                    .map(|applicant| &applicant.member),
            ) {
                self.revoke(member, false);
            }
            self.put_cluster(&record, None);
            if self.vaults.contains_key(&record) {
                self.put_vault(&record, None);
            }
            self.place_without(&record);
        }
    }

    /// Sends tombstones for everything on a record, which goes when the last is confirmed.
    pub(super) fn start_removing(&mut self, key: &Key) -> Result<()> {
        let cluster = self.edit_cluster(key, "")?;
        self.put_cluster(
            key,
            Some(Cluster {
                removing: true,
                applicant: None,
                ..cluster
            }),
        );
        self.place_cluster(key);
        Ok(())
    }

    pub(super) fn finish_removing(&mut self, key: &Key) {
        for key in [key.clone(), key.host()] {
            let is_empty = self
                .records_of(&key)
                .iter()
                .all(|record| self.assignments_on(record).next().is_none());
            if is_empty
                && self
                    .clusters
                    .get(&key)
                    .is_some_and(|cluster| cluster.removing)
            {
                self.erase_cluster(&key);
            }
        }
    }
}

pub(crate) fn apply(tx: &mut Tx, drafts: &[ClusterDraft], confirm: bool) -> Result<Vec<Outcome>> {
    let (mut outcomes, mut seen, mut left) =
        (Vec::new(), HashSet::new(), BTreeMap::<_, Vec<_>>::new());
    for ClusterDraft {
        key,
        labels,
        settings,
        expected_version,
    } in drafts
    {
        tx.workspace(&key.workspace)?;
        check_labels(labels).at("metadata.labels")?;
        if !seen.insert(key) {
            return Err(
                Invalid::new("clusters", format!("cluster {:?} is given twice", key.name)).into(),
            );
        }
        let old = tx.clusters.get(key).cloned();
        check_version(
            "cluster",
            key,
            expected_version,
            old.as_ref().map(|old| old.meta.version),
        )?;
        let (mut cluster, outcome) = match old {
            Some(old)
                if old.meta.labels == *labels
                    && settings.as_ref().is_none_or(|new| *new == old.settings) =>
            {
                outcomes.push(Outcome::Unchanged);
                continue;
            }
            Some(_) => (tx.edit_cluster(key, "")?, Outcome::Configured),
            None if key.host() != *key => return Err(key.not_found("cluster")),
            None => (tx.blank_cluster(), Outcome::Created),
        };
        if outcome == Outcome::Created || cluster.meta.labels != *labels {
            let reason = if outcome == Outcome::Created {
                "ClusterCreated"
            } else {
                "ClusterLabelled"
            };
            tx.record(
                Event::new(reason, describe_edit(&cluster.meta.labels, labels)).on_cluster(key),
            );
            cluster.meta.labels.clone_from(labels);
        }
        if let Some(settings) = settings.as_ref().filter(|new| **new != cluster.settings) {
            tx.record(
                Event::new(
                    "ClusterConfigured",
                    cluster.settings.describe_edit(settings),
                )
                .on_cluster(key),
            );
            cluster.settings.clone_from(settings);
        }
        tx.put_cluster(key, Some(cluster));
        tx.place_cluster(key)
            .into_iter()
            .for_each(|work| left.entry(work).or_default().push(key.name.clone()));
        outcomes.push(outcome);
    }
    if !confirm {
        brake::check_clusters(tx, drafts.iter().map(|draft| &draft.key), &left)?;
    }
    left.iter()
        .for_each(|(work, lost)| brake::note_losses(tx, work, lost));
    Ok(outcomes)
}

fn describe_edit(old: &Labels, new: &Labels) -> String {
    let set = new
        .iter()
        .filter(|(key, value)| old.get(*key) != Some(value))
        .map(|(key, value)| format!("{key}={value}"));
    let removed = old
        .keys()
        .filter(|key| !new.contains_key(*key))
        .map(|key| format!("{key}-"));
    set.chain(removed).collect::<Vec<_>>().join(" ")
}

/// `edit.labels` are set on top of those that the cluster has.
pub(crate) fn label(
    tx: &mut Tx,
    mut edit: ClusterDraft,
    remove: &[String],
    confirm: bool,
) -> Result<()> {
    check_labels(&edit.labels).at("set")?;
    remove
        .iter()
        .try_for_each(|key| check_label_key(key))
        .at("remove")?;
    if let Some(both) = remove.iter().find(|key| edit.labels.contains_key(*key)) {
        return Err(Invalid::new("remove", format!("{both:?} is both set and removed")).into());
    }
    for (key, value) in tx
        .cluster(&edit.key)?
        .meta
        .labels
        .iter()
        .filter(|(key, _)| !remove.contains(key))
    {
        edit.labels
            .entry(key.clone())
            .or_insert_with(|| value.clone());
    }
    apply(tx, &[edit], confirm).map(drop)
}

pub(crate) fn delete(tx: &mut Tx, key: &Key, purge: bool, expected_version: &str) -> Result<()> {
    if tx.edit_cluster(key, expected_version)?.share.is_some() {
        let name = &key.name;
        return Err(FleetError::Precondition(format!(
            "cluster {name:?} belongs to another workspace; use `towline cluster unshare {name}`"
        )));
    }
    let how = if purge {
        "its Works are removed first"
    } else {
        "its workloads stay"
    };
    tx.record(Event::new("ClusterDeleted", how).on_cluster(key));
    if purge {
        tx.records_of(key)
            .iter()
            .try_for_each(|record| tx.start_removing(record))?;
        tx.finish_removing(key);
    } else {
        tx.erase_cluster(key);
    }
    Ok(())
}
