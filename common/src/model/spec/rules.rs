//! Resolves a Work's policy and rules for one object.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use towline_proto::v1::{self, Match, Policy};

use super::{
    cel::Condition,
    feedback::JsonPath,
    policy::{Deletion, OnImmutable, PolicyChoices, Update},
};
use crate::model::{AtField, Invalid, manifest::ObjectId, text::quote};

/// Compiled CEL conditions that judge an object. At least one is there.
pub struct HealthCheck {
    pub healthy: Option<Condition>,
    pub failed: Option<Condition>,
}

impl HealthCheck {
    pub fn compile(health: &v1::HealthCheck) -> Result<Self, Invalid> {
        let condition = |text: &str, field| match text {
            "" => Ok(None),
            _ => Condition::compile(text).map(Some).at(field),
        };
        let healthy = condition(&health.healthy, "health.healthy")?;
        let failed = condition(&health.failed, "health.failed")?;
        if healthy.is_none() && failed.is_none() {
            return Err(Invalid::new("health", "healthy or failed is required"));
        }
        Ok(Self { healthy, failed })
    }

    /// See [`Condition::check`].
    pub(super) fn check(&self) -> Result<(), Invalid> {
        if let Some(healthy) = &self.healthy {
            healthy.check().at("health.healthy")?;
        }
        if let Some(failed) = &self.failed {
            failed.check().at("health.failed")?;
        }
        Ok(())
    }
}

/// A rule without `health` and `feedback`, which are slow to compile, and without `pods`. None has a
/// bearing on what is written or removed.
pub fn without_expressions(rule: &v1::Rule) -> v1::Rule {
    v1::Rule {
        health: None,
        feedback: Default::default(),
        pods: None,
        ..rule.clone()
    }
}

pub(super) fn check_match(matcher: Option<&Match>) -> Result<(), Invalid> {
    if let Some(group) = matcher.and_then(|matcher| matcher.group.as_deref())
        && group.contains('/')
    {
        return Err(Invalid::new(
            "match.group",
            format!("{} has a version; give the group alone", quote(group)),
        ));
    }
    Ok(())
}

/// One entry of a Work's `rules`, compiled.
pub(super) struct Rule {
    matcher: Match,
    settings: ObjectSettings,
}

/// All that the rules say of one object.
#[derive(Clone, Default)]
pub struct ObjectSettings {
    pub policy: PolicyChoices,
    pub wave: Option<i32>,
    /// JSON pointers.
    pub ignore_fields: Vec<String>,
    pub feedback: BTreeMap<String, Arc<JsonPath>>,
    pub health: Option<Arc<HealthCheck>>,
}

impl Rule {
    pub(super) fn compile(rule: &v1::Rule) -> Result<Self, Invalid> {
        let policy = PolicyChoices::parse(rule.policy.as_ref())
            .map_err(|invalid| invalid.within("policy"))?;
        let mut feedback = BTreeMap::new();
        for (name, path) in &rule.feedback {
            let path = JsonPath::compile(path).at(format_args!("feedback.{name}"))?;
            feedback.insert(name.clone(), Arc::new(path));
        }
        let health = match &rule.health {
            Some(health) => Some(Arc::new(HealthCheck::compile(health)?)),
            None => None,
        };
        let settings = ObjectSettings {
            policy,
            wave: rule.wave,
            ignore_fields: rule.ignore_fields.clone(),
            feedback,
            health,
        };
        Ok(Self {
            matcher: rule.r#match.clone().unwrap_or_default(),
            settings,
        })
    }
}

/// A deletion policy that somebody set for an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeletionChoice {
    pub deletion: Deletion,
    /// False if it comes from the Work's `policy`.
    pub by_rule: bool,
}

/// A Work's `policy` and `rules`, compiled. Of several rules that match an object, the later wins.
pub struct Rules {
    policy: PolicyChoices,
    rules: Vec<Rule>,
}

impl Rules {
    pub fn compile(policy: Option<&Policy>, rules: &[v1::Rule]) -> Result<Self, Invalid> {
        Ok(Self {
            policy: PolicyChoices::parse(policy)?,
            rules: rules.iter().map(Rule::compile).collect::<Result<_, _>>()?,
        })
    }

    /// Compiles each rule [`without_expressions`].
    pub fn compile_policies(policy: Option<&Policy>, rules: &[v1::Rule]) -> Result<Self, Invalid> {
        Self::compile(
            policy,
            &rules.iter().map(without_expressions).collect::<Vec<_>>(),
        )
    }

    /// Whether a path of `feedback` is one that an agent without `work.v2` would refuse.
    pub fn has_extended_paths(&self) -> bool {
        self.rules
            .iter()
            .flat_map(|rule| rule.settings.feedback.values())
            .any(|path| path.is_extended())
    }

    fn matching(&self, id: &ObjectId) -> impl DoubleEndedIterator<Item = &Rule> {
        self.rules
            .iter()
            .filter(move |rule| id.matches(&rule.matcher))
    }

    pub fn settings(&self, id: &ObjectId) -> ObjectSettings {
        let mut all = ObjectSettings {
            policy: self.policy,
            ..ObjectSettings::default()
        };
        for Rule { settings, .. } in self.matching(id) {
            all.policy = settings.policy.over(all.policy);
            all.wave = settings.wave.or(all.wave);
            if !settings.ignore_fields.is_empty() {
                all.ignore_fields.clone_from(&settings.ignore_fields);
            }
            all.feedback.extend(settings.feedback.clone());
            all.health = settings.health.clone().or(all.health);
        }
        all
    }

    /// What these rules choose for an object's deletion, if they say anything. To only observe is
    /// to keep.
    pub fn deletion_choice(&self, id: &ObjectId) -> Option<DeletionChoice> {
        let update = self
            .matching(id)
            .rev()
            .find_map(|rule| rule.settings.policy.update)
            .or(self.policy.update);
        if update == Some(Update::Observe) {
            return Some(DeletionChoice {
                deletion: Deletion::Keep,
                by_rule: true,
            });
        }
        // Only a rule that names the kind can delete what is kept by default.
        let counts = |deletion, kind: &str| {
            deletion == Deletion::Keep || !is_kept_by_default(id) || kind == id.kind
        };
        let by_rule = self
            .matching(id)
            .rev()
            .find_map(|Rule { matcher, settings }| {
                settings
                    .policy
                    .deletion
                    .filter(|deletion| counts(*deletion, &matcher.kind))
            });
        let by_policy = self
            .policy
            .deletion
            .filter(|deletion| counts(*deletion, ""));
        by_rule.or(by_policy).map(|deletion| DeletionChoice {
            deletion,
            by_rule: by_rule.is_some(),
        })
    }

    /// The choice that counts for an object that has left the Work, given what was chosen
    /// `earlier`.
    ///
    /// The last one counts, but silence is no choice: removing an object together with its `Keep`
    /// rule keeps it.
    pub fn last_choice(
        &self,
        id: &ObjectId,
        earlier: Option<DeletionChoice>,
    ) -> Option<DeletionChoice> {
        const KEPT_BY_RULE: DeletionChoice = DeletionChoice {
            deletion: Deletion::Keep,
            by_rule: true,
        };
        match self.deletion_choice(id) {
            Some(current) if !current.by_rule && earlier == Some(KEPT_BY_RULE) => earlier,
            current => current.or(earlier),
        }
    }

    /// What becomes of an object that is no longer wanted.
    pub fn deletion(&self, id: &ObjectId, earlier: Option<DeletionChoice>) -> Deletion {
        let default = if is_kept_by_default(id) {
            Deletion::Keep
        } else {
            Deletion::Delete
        };
        self.last_choice(id, earlier)
            .map_or(default, |choice| choice.deletion)
    }

    /// Whether a rule that names the object's kind says `Delete`. That outranks a keep mark.
    pub fn deletes_kind(&self, id: &ObjectId) -> bool {
        self.policies_naming_kind(id)
            .any(|policy| policy.deletion == Some(Deletion::Delete))
    }

    /// Whether a rule that names the object's kind lets it be made again in spite of a keep mark.
    pub fn recreates_kind(&self, id: &ObjectId) -> bool {
        self.deletes_kind(id)
            || self
                .policies_naming_kind(id)
                .any(|policy| policy.on_immutable == Some(OnImmutable::Recreate))
    }

    fn policies_naming_kind(&self, id: &ObjectId) -> impl Iterator<Item = PolicyChoices> {
        self.matching(id)
            .filter(move |rule| rule.matcher.kind == id.kind)
            .map(|rule| rule.settings.policy)
    }

    /// Whether any object could have a [`DeletionChoice`].
    pub fn has_deletion_choices(&self) -> bool {
        let mut policies = self
            .rules
            .iter()
            .map(|rule| rule.settings.policy)
            .chain([self.policy]);
        policies.any(|policy| policy.deletion.is_some() || policy.update == Some(Update::Observe))
    }
}

/// Deleting one of these destroys data, or many other objects.
pub fn is_kept_by_default(id: &ObjectId) -> bool {
    matches!(
        (id.group.as_str(), id.kind.as_str()),
        (
            "",
            "Namespace" | "PersistentVolume" | "PersistentVolumeClaim"
        ) | ("apiextensions.k8s.io", "CustomResourceDefinition")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(kind: &str, name: &str) -> ObjectId {
        ObjectId {
            kind: kind.into(),
            name: name.into(),
            namespace: "shop".into(),
            group: String::new(),
        }
    }

    fn rules(policy: &str, rules: &[(&str, &str)]) -> Rules {
        let deletion = |deletion: &str| Policy {
            deletion: deletion.into(),
            ..Default::default()
        };
        let rules = rules.iter().map(|(kind, choice)| v1::Rule {
            r#match: Some(Match {
                kind: (*kind).into(),
                ..Default::default()
            }),
            policy: Some(deletion(choice)),
            ..Default::default()
        });
        Rules::compile(Some(&deletion(policy)), &rules.collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn only_a_rule_that_names_the_kind_deletes_a_claim() {
        let claim = id("PersistentVolumeClaim", "data");
        for weak in [
            rules("", &[]),
            rules("Delete", &[]),
            rules("", &[("", "Delete")]),
            rules("", &[("Persistent*", "Delete")]),
        ] {
            assert_eq!(weak.deletion(&claim, None), Deletion::Keep);
        }
        assert_eq!(
            rules("Keep", &[("PersistentVolumeClaim", "Delete")]).deletion(&claim, None),
            Deletion::Delete
        );
        assert_eq!(
            rules("", &[("PersistentVolumeClaim", "Delete"), ("", "Keep")]).deletion(&claim, None),
            Deletion::Keep
        );
    }

    #[test]
    fn the_last_choice_counts_and_silence_is_none() {
        let map = id("ConfigMap", "a");
        let deletion =
            |before: Rules, after: Rules| after.deletion(&map, before.deletion_choice(&map));
        assert_eq!(deletion(rules("", &[]), rules("", &[])), Deletion::Delete);
        assert_eq!(
            deletion(rules("", &[("ConfigMap", "Keep")]), rules("Delete", &[])),
            Deletion::Keep
        );
        assert_eq!(
            deletion(
                rules("", &[("ConfigMap", "Keep")]),
                rules("", &[("ConfigMap", "Delete")])
            ),
            Deletion::Delete
        );
        assert_eq!(deletion(rules("Keep", &[]), rules("", &[])), Deletion::Keep);
        assert_eq!(
            deletion(rules("Keep", &[]), rules("Delete", &[])),
            Deletion::Delete
        );
        assert_eq!(
            deletion(rules("", &[("ConfigMap", "Delete")]), rules("Keep", &[])),
            Deletion::Keep
        );
    }
}
