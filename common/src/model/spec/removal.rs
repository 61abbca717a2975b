//! Decides what becomes of an object that leaves a Work. The agent acts on this, and both previews foretell it.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_proto::v1::{Directive, Neighbour};

use super::{
    marks::{DeletionCause, KeepMark},
    policy::Deletion,
    rules::{DeletionChoice, Rules},
};
use crate::model::manifest::ObjectId;
use crate::model::{Invalid, UnknownWord};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Disposition {
    Delete,
    /// With the reason.
    Keep(&'static str),
    /// It is released for the Work of this name, which now wants it.
    HandOver(String),
}

/// What only the caller knows of an object. The broker fills in `heir` alone.
#[derive(Default)]
pub struct RemovalContext {
    pub heir: Option<String>,
    pub is_part_of_agent: bool,
    /// It [`contains`] an object that is wanted or kept, or a kept workload uses it.
    pub holds_others: bool,
}

/// The terms on which objects leave under one directive.
pub struct RemovalTerms {
    departures: BTreeMap<ObjectId, DeletionChoice>,
    new_owners: BTreeMap<ObjectId, String>,
    marks: BTreeMap<ObjectId, KeepMark>,
    tombstone_rules: Option<Rules>,
    /// The latest revision's, where the tombstone's own are an earlier one's.
    latest_rules: Option<Rules>,
    keep_resources: bool,
    rollback_to: Option<u32>,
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
    /// Fails on a deletion policy that this release does not know, which must not be read as the default.
    pub fn of(directive: &Directive) -> Result<Self, RemovalTermsError> {
        let (mut departures, mut new_owners) = (BTreeMap::new(), BTreeMap::new());
        let mut marks = BTreeMap::new();
        for left in directive.departures.iter().cloned() {
            let choice = DeletionChoice {
                deletion: left.deletion.parse::<Deletion>()?,
                by_rule: left.by_rule,
            };
            let id = ObjectId {
                group: left.group,
                kind: left.kind,
                name: left.name,
                namespace: left.namespace,
            };
            if !left.heir.is_empty() {
                new_owners.insert(id.clone(), left.heir);
            }
            if let Ok(mark) = left.keep_mark.parse() {
                marks.insert(id, mark);
            } else {
                departures.insert(id, choice);
            }
        }
        let tombstone = directive.tombstone.as_ref();
        let rules = tombstone
            .map(|tombstone| Rules::compile_policies(tombstone.policy.as_ref(), &tombstone.rules));
        let latest =
            tombstone.filter(|it| it.latest_policy.is_some() || !it.latest_rules.is_empty());
        let latest = latest.map(|tombstone| {
            Rules::compile_policies(tombstone.latest_policy.as_ref(), &tombstone.latest_rules)
        });
        Ok(Self {
            departures,
            new_owners,
            marks,
            tombstone_rules: rules.transpose()?,
            latest_rules: latest.transpose()?,
            keep_resources: tombstone.is_some_and(|tombstone| tombstone.keep_resources),
            rollback_to: directive
                .rollback
                .as_ref()
                .map(|rollback| rollback.to_revision),
            missed_rollback_to: directive
                .missed_rollback
                .as_ref()
                .map(|rollback| rollback.to_revision),
        })
    }

    /// The rules that were last set, if the directive is a tombstone. They count in place of a revision's.
    pub fn tombstone_rules(&self) -> Option<&Rules> {
        self.tombstone_rules.as_ref()
    }

    pub fn is_tombstone(&self) -> bool {
        self.tombstone_rules.is_some()
    }

    /// The revisions after this one have been taken back, by this directive or by one that the cluster missed.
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
    pub fn heeds_marks(&self, rules: &Rules, id: &ObjectId) -> bool {
        !self.all(rules).all(|rules| rules.deletes_kind(id))
    }

    /// The mark that keeps a manifest or a live object.
    pub fn keep_mark(&self, rules: &Rules, id: &ObjectId, object: &Value) -> Option<KeepMark> {
        KeepMark::on(object, self.deletion_cause())
            .or(self.missed_mark(id))
            .filter(|_| self.heeds_marks(rules, id))
    }

    /// The mark that the broker says an object had, as the cluster may never have seen it.
    pub fn missed_mark(&self, id: &ObjectId) -> Option<KeepMark> {
        find_declared(&self.marks, id).copied()
    }

    /// What any of these keeps is kept.
    fn all<'a>(&'a self, rules: &'a Rules) -> impl Iterator<Item = &'a Rules> {
        std::iter::once(rules).chain(&self.latest_rules)
    }

    /// The policy that counts for an object, which its manifest names `declared` and its cluster `live`.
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
            .all(rules)
            .any(|rules| rules.deletion(declared, earlier) == Deletion::Keep);
        if is_kept {
            Deletion::Keep
        } else {
            Deletion::Delete
        }
    }

    /// The Work that is to take an object over, and may not have reached the cluster yet.
    pub fn heir(&self, live: &ObjectId) -> Option<String> {
        find_declared(&self.new_owners, live).cloned()
    }

    pub fn disposition(&self, deletion: Deletion, context: RemovalContext) -> Disposition {
        if let Some(heir) = context.heir {
            return Disposition::HandOver(heir);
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

fn find_declared<'a, T>(by_declared: &'a BTreeMap<ObjectId, T>, live: &ObjectId) -> Option<&'a T> {
    by_declared
        .range(live..)
        .next()
        .filter(|(id, _)| stands_for(id, live))
        .map(|(_, found)| found)
}

/// The `Keep` that an object carries out of the revision that it leaves. A tombstone brings rules of its own.
pub fn carried(old: &Rules, id: &ObjectId, is_tombstone: bool) -> Option<DeletionChoice> {
    old.deletion_choice(id)
        .filter(|choice| choice.deletion == Deletion::Keep && !is_tombstone)
}

/// A live object that has no namespace matches whichever was assumed for it.
pub fn stands_for(declared: &ObjectId, live: &ObjectId) -> bool {
    declared.name == live.name
        && declared.is(&live.group, &live.kind)
        && (live.namespace.is_empty() || declared.namespace == live.namespace)
}

/// Whether deleting it deletes other objects.
pub fn is_holder(id: &ObjectId) -> bool {
    id.is("", "Namespace") || id.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

/// Whether `other` would go with `holder`. Without a CRD's live `definition`, every kind of its group counts.
pub fn contains(holder: &ObjectId, definition: Option<&Value>, other: &ObjectId) -> bool {
    if holder.is("", "Namespace") {
        return other.namespace == holder.name;
    }
    defines(holder, other)
        && definition
            .and_then(|it| it["spec"]["names"]["kind"].as_str())
            .is_none_or(|kind| kind == other.kind)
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
pub fn by_id(neighbours: &[Neighbour]) -> BTreeMap<ObjectId, String> {
    let entry = |Neighbour {
                     work,
                     group,
                     kind,
                     namespace,
                     name,
                 }| {
        (
            ObjectId {
                group,
                kind,
                name,
                namespace,
            },
            work,
        )
    };
    neighbours.iter().cloned().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_proto::v1::{Departure, Match, Policy, Rule, Tombstone};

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
        let (terms, rules) = (
            with_departure("Keep").unwrap(),
            Rules::compile(None, &[]).unwrap(),
        );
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
        let (terms, alone) = (
            RemovalTerms::of(&Directive::default()).unwrap(),
            RemovalContext::default,
        );
        assert_eq!(
            terms.disposition(Deletion::Delete, alone()),
            Disposition::Delete
        );
        let heir = RemovalContext {
            heir: Some("next".into()),
            ..alone()
        };
        assert_eq!(
            terms.disposition(Deletion::Keep, heir),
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
