//! Checks a Work's spec before it is stored.

use prost::Message;
use towline_proto::v1::{PodFields, Rule, WorkSpec};

use super::{
    from,
    limits::{MAX_LIST_ENTRIES, check_limit},
    placement,
    policy::PolicyChoices,
    rules::{self, check_match},
};
use crate::model::{
    AtField, Invalid,
    names::{Account, Name, check_label_key},
    text::quote,
};

const MAX_RULES: usize = 1000;
const MAX_RULES_BYTES: usize = 256 << 10;
const MAX_HEALTH_CHECKS: usize = 64;
const IDENTITY_FIELDS: [&str; 5] = [
    "/apiVersion",
    "/kind",
    "/metadata",
    "/metadata/name",
    "/metadata/namespace",
];

/// Checks all but the manifests, the overrides' edits and the rollout. Fields are named from inside
/// the spec.
pub fn validate(spec: &WorkSpec) -> Result<(), Invalid> {
    validate_stored(spec)?;
    check_expressions(spec)
}

/// The part of [`validate`] that an earlier release's revision may fail.
pub fn check_expressions(spec: &WorkSpec) -> Result<(), Invalid> {
    for (index, rule) in spec.rules.iter().enumerate() {
        if let Some(health) = &rule.health {
            rules::HealthCheck::compile(health)
                .and_then(|compiled| compiled.check())
                .map_err(|invalid| invalid.within(format!("rules[{index}]")))?;
        }
    }
    Ok(())
}

/// [`validate`] without [`check_expressions`], so that an earlier release's revision can still be
/// returned to and recovered.
pub fn validate_stored(spec: &WorkSpec) -> Result<(), Invalid> {
    if !spec.default_namespace.is_empty() {
        Name::label(&spec.default_namespace).at("defaultNamespace")?;
    }
    placement::check(spec)?;
    if let Some(from) = &spec.from {
        from::check(from)?;
    }
    PolicyChoices::parse(spec.policy.as_ref()).map_err(|invalid| invalid.within("policy"))?;
    check_rules(&spec.rules)?;
    Account::optional(&spec.service_account).at("serviceAccount")?;
    check_limit(spec.depends_on.len(), MAX_LIST_ENTRIES, "entries").at("dependsOn")?;
    for name in &spec.depends_on {
        Name::subdomain(name).at("dependsOn")?;
    }
    Ok(())
}

fn check_rules(rules: &[Rule]) -> Result<(), Invalid> {
    check_limit(rules.len(), MAX_RULES, "entries").at("rules")?;
    let bytes = rules.iter().map(Rule::encoded_len).sum();
    check_limit(bytes, MAX_RULES_BYTES, "bytes").at("rules")?;
    let health_checks = rules.iter().filter(|rule| rule.health.is_some()).count();
    check_limit(health_checks, MAX_HEALTH_CHECKS, "health checks").at("rules")?;
    for (index, rule) in rules.iter().enumerate() {
        check_rule(rule).map_err(|invalid| invalid.within(format!("rules[{index}]")))?;
    }
    Ok(())
}

fn check_rule(rule: &Rule) -> Result<(), Invalid> {
    check_limit(rule.ignore_fields.len(), MAX_LIST_ENTRIES, "entries").at("ignoreFields")?;
    for pointer in &rule.ignore_fields {
        check_pointer(pointer).at("ignoreFields")?;
    }
    check_limit(rule.feedback.len(), MAX_LIST_ENTRIES, "entries").at("feedback")?;
    for name in rule.feedback.keys() {
        check_label_key(name).at("feedback")?;
    }
    check_match(rule.r#match.as_ref())?;
    if let Some(pods) = &rule.pods {
        check_pod_fields(rule, pods)?;
    }
    rules::Rule::compile(rule)?;
    Ok(())
}

fn check_pod_fields(rule: &Rule, pods: &PodFields) -> Result<(), Invalid> {
    if rule.r#match.as_ref().is_none_or(|it| it.kind.is_empty()) {
        return Err(Invalid::new("match.kind", "it is required with `pods`"));
    }
    check_pointer(&pods.template).at("pods.template")?;
    if !pods.replicas.is_empty() {
        check_pointer(&pods.replicas).at("pods.replicas")?;
    }
    Ok(())
}

#[derive(Debug, thiserror::Error)]
enum PointerError {
    #[error("{} is not a JSON pointer such as /spec/replicas", quote(.0))]
    NotAPointer(String),
    #[error("{0} identifies the object, and cannot be ignored or changed")]
    Identity(String),
}

fn check_pointer(pointer: &str) -> Result<(), PointerError> {
    let escapes_are_valid = pointer
        .split('~')
        .skip(1)
        .all(|rest| rest.starts_with(['0', '1']));
    if !pointer.starts_with('/') || pointer.ends_with('/') || !escapes_are_valid {
        return Err(PointerError::NotAPointer(pointer.into()));
    }
    if IDENTITY_FIELDS.contains(&pointer) {
        return Err(PointerError::Identity(pointer.into()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use towline_proto::v1::{HealthCheck, LabelSelector, Placement, Policy};

    use super::*;

    #[test]
    fn a_bad_value_is_named_by_its_field() {
        let refusal = |rule: Rule| {
            let placement = Some(Placement {
                selector: Some(LabelSelector::default()),
                ..Default::default()
            });
            validate(&WorkSpec {
                placement,
                rules: vec![Rule::default(), rule],
                ..Default::default()
            })
            .unwrap_err()
            .field
        };
        let policy = Some(Policy {
            drift: "repair".into(),
            ..Default::default()
        });
        assert_eq!(
            refusal(Rule {
                policy,
                ..Default::default()
            }),
            "rules[1].policy.drift"
        );
        let policy = Some(Policy {
            prune: "Never".into(),
            ..Default::default()
        });
        assert_eq!(
            refusal(Rule {
                policy,
                ..Default::default()
            }),
            "rules[1].policy.prune"
        );
        let policy = Some(Policy {
            settle: "10".into(),
            ..Default::default()
        });
        assert_eq!(
            refusal(Rule {
                policy,
                ..Default::default()
            }),
            "rules[1].policy.settle"
        );
        assert_eq!(
            refusal(Rule {
                ignore_fields: vec!["spec.replicas".into()],
                ..Default::default()
            }),
            "rules[1].ignoreFields"
        );
        let health = Some(HealthCheck {
            healthy: "object.a ==".into(),
            failed: String::new(),
        });
        assert_eq!(
            refusal(Rule {
                health,
                ..Default::default()
            }),
            "rules[1].health.healthy"
        );
        let health = Some(HealthCheck {
            healthy: String::new(),
            failed: "object.a.matches('(')".into(),
        });
        assert_eq!(
            refusal(Rule {
                health,
                ..Default::default()
            }),
            "rules[1].health.failed"
        );
        assert_eq!(
            refusal(Rule {
                feedback: [("a".into(), "$.x[".into())].into(),
                ..Default::default()
            }),
            "rules[1].feedback.a"
        );
        assert_eq!(
            validate(&WorkSpec::default()).unwrap_err().field,
            "placement"
        );
    }
}
