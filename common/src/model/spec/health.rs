//! A workspace's health rules, which count for all its Works.

use std::sync::Arc;

use prost::Message;
use towline_proto::v1::{self, Match};

use super::{
    limits::check_limit,
    rules::{HealthCheck, check_match},
};
use crate::model::{AtField, Invalid, manifest::ObjectId, text::glob};

const FIELD: &str = "healthRules";
const MAX_RULES: usize = 256;
/// One directive may carry them all.
const MAX_BYTES: usize = 128 << 10;

/// A workspace's health rules, compiled.
#[derive(Clone, Default)]
pub struct HealthRules(Vec<CompiledRule>);

#[derive(Clone)]
struct CompiledRule {
    matcher: Match,
    health: Arc<HealthCheck>,
}

impl HealthRules {
    pub fn compile(rules: &[v1::HealthRule]) -> Result<Self, Invalid> {
        let mut compiled = Vec::with_capacity(rules.len());
        for (index, rule) in rules.iter().enumerate() {
            compiled.push(CompiledRule::compile(rule).map_err(|invalid| in_rule(invalid, index))?);
        }
        Ok(Self(compiled))
    }

    /// Of several that match, the later wins.
    pub fn find(&self, id: &ObjectId) -> Option<Arc<HealthCheck>> {
        self.0
            .iter()
            .rev()
            .find(|rule| id.matches(&rule.matcher))
            .map(|rule| rule.health.clone())
    }
}

impl CompiledRule {
    fn compile(rule: &v1::HealthRule) -> Result<Self, Invalid> {
        let health = HealthCheck::compile(&rule.health.clone().unwrap_or_default())?;
        Ok(Self {
            matcher: rule.r#match.clone().unwrap_or_default(),
            health: Arc::new(health),
        })
    }
}

/// For rules that are about to be stored.
pub fn validate(rules: &[v1::HealthRule]) -> Result<(), Invalid> {
    check_limit(rules.len(), MAX_RULES, "entries").at(FIELD)?;
    let bytes = rules.iter().map(Message::encoded_len).sum();
    check_limit(bytes, MAX_BYTES, "bytes").at(FIELD)?;
    for (index, rule) in rules.iter().enumerate() {
        check_rule(rule).map_err(|invalid| in_rule(invalid, index))?;
    }
    Ok(())
}

fn check_rule(rule: &v1::HealthRule) -> Result<(), Invalid> {
    check_match(rule.r#match.as_ref())?;
    CompiledRule::compile(rule)?.health.check()
}

/// Whether a rule can match an object of this kind, given the right name and namespace.
pub fn may_match(rule: &v1::HealthRule, group: &str, kind: &str) -> bool {
    let Some(matcher) = &rule.r#match else {
        return true;
    };
    let matches_kind = matcher.kind.is_empty() || glob(&matcher.kind, kind);
    matches_kind
        && matcher
            .group
            .as_ref()
            .is_none_or(|pattern| glob(pattern, group))
}

fn in_rule(invalid: Invalid, index: usize) -> Invalid {
    invalid.within(format!("{FIELD}[{index}]"))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn rule(group: &str, name: &str, healthy: &str) -> v1::HealthRule {
        v1::HealthRule {
            r#match: Some(Match {
                group: Some(group.into()),
                name: name.into(),
                ..Match::default()
            }),
            health: Some(v1::HealthCheck {
                healthy: healthy.into(),
                failed: String::new(),
            }),
        }
    }

    #[test]
    fn the_later_rule_wins() {
        let rules = HealthRules::compile(&[
            rule("*.example.com", "", "true"),
            rule("db.example.com", "old-*", "false"),
        ]);
        let rules = rules.unwrap();
        let answer = |group: &str, name: &str| {
            let id = ObjectId {
                group: group.into(),
                kind: "Database".into(),
                name: name.into(),
                namespace: "a".into(),
            };
            rules
                .find(&id)?
                .healthy
                .as_ref()?
                .evaluate(&Value::Null)
                .ok()
        };
        assert_eq!(answer("db.example.com", "new-1"), Some(true));
        assert_eq!(answer("db.example.com", "old-1"), Some(false));
        assert_eq!(answer("apps", "old-1"), None);
    }

    #[test]
    fn a_bad_rule_is_named_by_its_field() {
        let field = |bad| validate(&[rule("", "", "true"), bad]).unwrap_err().field;
        assert_eq!(
            field(rule("apps/v1", "", "true")),
            "healthRules[1].match.group"
        );
        assert_eq!(
            field(rule("", "", "self.ready")),
            "healthRules[1].health.healthy"
        );
        assert_eq!(
            field(rule("", "", "object.a.matches('(')")),
            "healthRules[1].health.healthy"
        );
        assert_eq!(field(v1::HealthRule::default()), "healthRules[1].health");
        assert_eq!(
            field(rule("", &"a".repeat(MAX_BYTES), "true")),
            "healthRules"
        );
        assert_eq!(
            validate(&vec![rule("", "", "true"); MAX_RULES + 1])
                .unwrap_err()
                .field,
            "healthRules"
        );
    }
}
