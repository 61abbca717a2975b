//! Decides what becomes of an object that leaves a Work. The agent acts on this, and both previews
//! predict it.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_proto::v1::{Departure, Directive, Neighbour, Tombstone};

use super::{
    marks::{DeletionCause, KeepMark},
    policy::Deletion,
    rules::{DeletionChoice, Rules},
};
use crate::model::{Invalid, UnknownWord, manifest::ObjectId};

/// What is done with an object that leaves a Work.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Disposition {
    Delete,
    /// With the reason.
    Keep(&'static str),
    /// It is released for the Work of this name, which now wants it.
    HandOver(String),
}

/// What only the caller knows of an object. The broker fills in `new_owner` alone.
#[derive(Default)]
pub struct RemovalContext {
    /// The Work that is to be its new owner.
    pub new_owner: Option<String>,
    pub is_part_of_agent: bool,
    /// It [`contains`] an object that is wanted or kept, or a kept workload uses it.
    pub holds_others: bool,
}

/// The terms on which objects leave under one directive.
pub struct RemovalTerms {
    /// The policies of objects that earlier revisions dropped, by their declared ids.
    departures: BTreeMap<ObjectId, DeletionChoice>,
    new_owners: BTreeMap<ObjectId, String>,
    marks: BTreeMap<ObjectId, KeepMark>,
    tombstone_rules: Option<Rules>,
    /// The latest revision's, where the tombstone's own are an earlier one's.
    latest_rules: Option<Rules>,
    /// The Work was removed with its resources kept.
    keep_resources: bool,
    /// The revision that this directive returns to.
    rollback_to: Option<u32>,
    /// The same, of a directive that the cluster never got.
    missed_rollback_to: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RemovalTermsError {
    #[error(transparent)]
    Deletion(#[from] UnknownWord),
    #[error(transparent)]
    Rules(#[from] Invalid),
}

impl RemovalTerms {
    /// Fails on a deletion policy that this release does not know, which must not be read as the
    /// default.
    pub fn of(directive: &Directive) -> Result<Self, RemovalTermsError> {
        let mut terms = Self {
            departures: BTreeMap::new(),
            new_owners: BTreeMap::new(),
            marks: BTreeMap::new(),
            tombstone_rules: None,
            latest_rules: None,
            keep_resources: false,
            rollback_to: directive
                .rollback
                .as_ref()
                .map(|rollback| rollback.to_revision),
            missed_rollback_to: directive
                .missed_rollback
                .as_ref()
                .map(|rollback| rollback.to_revision),
        };
        for departure in &directive.departures {
            terms.add_departure(departure.clone())?;
        }
        if let Some(tombstone) = &directive.tombstone {
            terms.set_tombstone(tombstone)?;
        }
        Ok(terms)
    }

    fn add_departure(&mut self, departure: Departure) -> Result<(), UnknownWord> {
        let choice = DeletionChoice {
            deletion: departure.deletion.parse()?,
            by_rule: departure.by_rule,
        };
        let id = ObjectId {
            group: departure.group,
            kind: departure.kind,
            name: departure.name,
            namespace: departure.namespace,
        };
        if !departure.heir.is_empty() {
            self.new_owners.insert(id.clone(), departure.heir);
        }
        if let Ok(mark) = departure.keep_mark.parse() {
            self.marks.insert(id, mark);
        } else {
            self.departures.insert(id, choice);
        }
        Ok(())
    }

    fn set_tombstone(&mut self, tombstone: &Tombstone) -> Result<(), Invalid> {
        let rules = Rules::compile_policies(tombstone.policy.as_ref(), &tombstone.rules)?;
        self.tombstone_rules = Some(rules);
        let latest_policy = tombstone.latest_policy.as_ref();
        if latest_policy.is_some() || !tombstone.latest_rules.is_empty() {
            let rules = Rules::compile_policies(latest_policy, &tombstone.latest_rules)?;
            self.latest_rules = Some(rules);
        }
        self.keep_resources = tombstone.keep_resources;
        Ok(())
    }

    /// The rules that were last set, if the directive is a tombstone. They count in place of a
    /// revision's.
    pub fn tombstone_rules(&self) -> Option<&Rules> {
        self.tombstone_rules.as_ref()
    }

    pub fn is_tombstone(&self) -> bool {
        self.tombstone_rules.is_some()
    }

    /// The revisions after this one have been taken back, by this directive or by one that the
    /// cluster missed.
    pub fn taken_back_after(&self) -> Option<u32> {
        self.rollback_to
            .into_iter()
            .chain(self.missed_rollback_to)
            .min()
    }

    pub fn deletion_cause(&self) -> DeletionCause {
        match (self.is_tombstone(), self.rollback_to) {
            (false, _) => DeletionCause::Prune,
            (true, None) => DeletionCause::Uninstall,
            (true, Some(_)) => DeletionCause::Other,
        }
    }

    /// Whether a keep mark on this object would count, as no rule outranks it.
    pub fn respects_keep_marks(&self, rules: &Rules, id: &ObjectId) -> bool {
        !self
            .rules_in_force(rules)
            .all(|rules| rules.deletes_kind(id))
    }

    /// The mark that keeps a manifest or a live object.
    pub fn keep_mark(&self, rules: &Rules, id: &ObjectId, object: &Value) -> Option<KeepMark> {
        KeepMark::on(object, self.deletion_cause())
            .or(self.missed_mark(id))
            .filter(|_| self.respects_keep_marks(rules, id))
    }

    /// The mark that the broker says an object had, as the cluster may never have seen it.
    pub fn missed_mark(&self, id: &ObjectId) -> Option<KeepMark> {
        find_declared(&self.marks, id).copied()
    }

    /// What any of these keeps is kept.
    fn rules_in_force<'a>(&'a self, rules: &'a Rules) -> impl Iterator<Item = &'a Rules> {
        std::iter::once(rules).chain(&self.latest_rules)
    }

    /// The policy that counts for an object, which its manifest names `declared` and its cluster
    /// `live`.
    pub fn deletion(
        &self,
        rules: &Rules,
        declared: &ObjectId,
        live: &ObjectId,
        carried: Option<DeletionChoice>,
    ) -> Deletion {
        if find_declared(&self.new_owners, live).is_some() {
            return Deletion::Keep;
        }
        let earlier = find_declared(&self.departures, live).copied().or(carried);
        let is_kept = self
            .rules_in_force(rules)
            .any(|rules| rules.deletion(declared, earlier) == Deletion::Keep);
        if is_kept {
            Deletion::Keep
        } else {
            Deletion::Delete
        }
    }

    /// The Work that is to take an object over, and may not have reached the cluster yet.
    pub fn new_owner(&self, live: &ObjectId) -> Option<String> {
        find_declared(&self.new_owners, live).cloned()
    }

    pub fn disposition(&self, deletion: Deletion, context: RemovalContext) -> Disposition {
        if let Some(new_owner) = context.new_owner {
            return Disposition::HandOver(new_owner);
        }
        match deletion {
            _ if self.keep_resources => {
                Disposition::Keep("its Work was removed with its resources kept")
            }
            Deletion::Keep => Disposition::Keep("its kind or its deletion policy keeps it"),
            _ if context.is_part_of_agent => Disposition::Keep("it is part of the agent"),
            _ if context.holds_others => {
                Disposition::Keep("objects that are wanted or kept would go with it, or use it")
            }
            Deletion::Delete => Disposition::Delete,
        }
    }
}

/// The entry for `live`, by [`is_same_object`]. An empty namespace sorts first, so it is the next one.
fn find_declared<'a, T>(by_declared: &'a BTreeMap<ObjectId, T>, live: &ObjectId) -> Option<&'a T> {
    let (declared, entry) = by_declared.range(live..).next()?;
    is_same_object(declared, live).then_some(entry)
}

/// The `Keep` that an object carries out of the revision that it leaves. A tombstone brings rules
/// of its own.
pub fn carried_choice(old: &Rules, id: &ObjectId, is_tombstone: bool) -> Option<DeletionChoice> {
    old.deletion_choice(id)
        .filter(|choice| choice.deletion == Deletion::Keep && !is_tombstone)
}

/// A live object that has no namespace matches whichever was assumed for it.
pub fn is_same_object(declared: &ObjectId, live: &ObjectId) -> bool {
    declared.name == live.name
        && declared.is(&live.group, &live.kind)
        && (live.namespace.is_empty() || declared.namespace == live.namespace)
}

/// Whether deleting it deletes other objects.
pub fn deletes_others(id: &ObjectId) -> bool {
    id.is("", "Namespace") || id.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

/// Whether `other` would go with `holder`. Without a CRD's live `definition`, every kind of its
/// group counts.
pub fn contains(holder: &ObjectId, definition: Option<&Value>, other: &ObjectId) -> bool {
    if holder.is("", "Namespace") {
        return other.namespace == holder.name;
    }
    if !defines(holder, other) {
        return false;
    }
    let defined_kind = definition.and_then(|crd| crd["spec"]["names"]["kind"].as_str());
    defined_kind.is_none_or(|kind| kind == other.kind)
}

/// By the group alone: a definition's name holds the plural, which no manifest of the kind does.
pub fn defines(definition: &ObjectId, id: &ObjectId) -> bool {
    definition.is("apiextensions.k8s.io", "CustomResourceDefinition")
        && definition
            .name
            .split_once('.')
            .is_some_and(|(_, group)| group == id.group)
}

/// Each object with the name of its Work.
pub fn neighbours_by_id(neighbours: &[Neighbour]) -> BTreeMap<ObjectId, String> {
    let entry = |neighbour: Neighbour| {
        let id = ObjectId {
            group: neighbour.group,
            kind: neighbour.kind,
            name: neighbour.name,
            namespace: neighbour.namespace,
        };
        (id, neighbour.work)
    };
    neighbours.iter().cloned().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_proto::v1::{Match, Policy, Rule};

    use super::*;

    fn id(group: &str, kind: &str, namespace: &str, name: &str) -> ObjectId {
        ObjectId {
            group: group.into(),
            kind: kind.into(),
            name: name.into(),
            namespace: namespace.into(),
        }
    }

    fn with_departure(deletion: &str) -> Result<RemovalTerms, RemovalTermsError> {
        let ObjectId {
            group,
            kind,
            name,
            namespace,
        } = id("x.io", "A", "shop", "a");
        let departure = Departure {
            group,
            kind,
            namespace,
            name,
            deletion: deletion.into(),
            by_rule: true,
            ..Departure::default()
        };
        RemovalTerms::of(&Directive {
            departures: vec![departure],
            ..Directive::default()
        })
    }

    #[test]
    fn a_definition_that_has_not_been_read_contains_its_whole_group() {
        let holder = id(
            "apiextensions.k8s.io",
            "CustomResourceDefinition",
            "",
            "as.x.io",
        );
        let definition = json!({"spec": {"group": "x.io", "names": {"kind": "A"}}});
        let others = [
            id("x.io", "A", "shop", "a"),
            id("x.io", "B", "shop", "b"),
            id("y.io", "A", "shop", "a"),
        ];
        assert_eq!(
            others
                .each_ref()
                .map(|other| contains(&holder, Some(&definition), other)),
            [true, false, false]
        );
        assert_eq!(
            others
                .each_ref()
                .map(|other| contains(&holder, None, other)),
            [true, true, false]
        );
    }

    #[test]
    fn a_departure_counts_for_an_object_that_turns_out_to_have_no_namespace() {
        let terms = with_departure("Keep").unwrap();
        let rules = Rules::compile(None, &[]).unwrap();
        let declared = id("x.io", "A", "other", "a");
        assert_eq!(
            terms.deletion(&rules, &declared, &id("x.io", "A", "", "a"), None),
            Deletion::Keep
        );
        assert_eq!(
            terms.deletion(&rules, &declared, &declared, None),
            Deletion::Delete
        );
    }

    fn rule(kind: &str, deletion: &str) -> Rule {
        Rule {
            r#match: Some(Match {
                kind: kind.into(),
                ..Match::default()
            }),
            policy: Some(Policy {
                deletion: deletion.into(),
                ..Policy::default()
            }),
            ..Rule::default()
        }
    }

    #[test]
    fn only_a_rule_that_names_the_kind_outranks_a_keep_mark() {
        let key = id("", "Secret", "shop", "key");
        let marked = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
        let terms = RemovalTerms::of(&Directive::default()).unwrap();
        let is_kept = |kind| {
            terms
                .keep_mark(
                    &Rules::compile(None, &[rule(kind, "Delete")]).unwrap(),
                    &key,
                    &marked,
                )
                .is_some()
        };
        assert_eq!(["", "Sec*", "Secret"].map(is_kept), [true, true, false]);
    }

    #[test]
    fn what_the_running_or_the_latest_revision_keeps_is_kept() {
        let key = id("", "Secret", "shop", "key");
        let deletion = |running, latest| {
            let tombstone = Tombstone {
                rules: vec![rule("Secret", running)],
                latest_rules: vec![rule("Secret", latest)],
                ..Tombstone::default()
            };
            let terms = RemovalTerms::of(&Directive {
                tombstone: Some(tombstone),
                ..Directive::default()
            })
            .unwrap();
            terms.deletion(terms.tombstone_rules().unwrap(), &key, &key, None)
        };
        assert_eq!(deletion("Keep", "Delete"), Deletion::Keep);
        assert_eq!(deletion("Delete", "Keep"), Deletion::Keep);
        assert_eq!(deletion("Delete", "Delete"), Deletion::Delete);
    }

    #[test]
    fn an_unknown_deletion_policy_is_not_read_as_the_default() {
        assert!(with_departure("Archive").is_err());
    }

    #[test]
    fn an_object_is_deleted_only_if_nothing_speaks_for_it() {
        let terms = RemovalTerms::of(&Directive::default()).unwrap();
        let alone = RemovalContext::default;
        assert_eq!(
            terms.disposition(Deletion::Delete, alone()),
            Disposition::Delete
        );
        let handed_over = RemovalContext {
            new_owner: Some("next".into()),
            ..alone()
        };
        assert_eq!(
            terms.disposition(Deletion::Keep, handed_over),
            Disposition::HandOver("next".into())
        );
        let tombstone = Tombstone {
            keep_resources: true,
            ..Tombstone::default()
        };
        let keeping = RemovalTerms::of(&Directive {
            tombstone: Some(tombstone),
            ..Directive::default()
        })
        .unwrap();
        for disposition in [
            keeping.disposition(Deletion::Delete, alone()),
            terms.disposition(Deletion::Keep, alone()),
            terms.disposition(
                Deletion::Delete,
                RemovalContext {
                    is_part_of_agent: true,
                    ..alone()
                },
            ),
            terms.disposition(
                Deletion::Delete,
                RemovalContext {
                    holds_others: true,
                    ..alone()
                },
            ),
        ] {
            assert!(
                matches!(disposition, Disposition::Keep(_)),
                "{disposition:?}"
            );
        }
    }
}
