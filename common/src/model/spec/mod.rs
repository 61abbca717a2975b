//! A Work's spec: what makes one valid, and what its rules mean for one object.

pub mod cel;
pub mod feedback;
pub mod health;
pub mod marks;
mod placement;
pub mod policy;
pub mod removal;
pub mod rules;
#[cfg(test)]
mod samples;

use prost::Message;
use towline_proto::v1::{Match, Rule, WorkSpec};

use crate::model::{
    AtField, Invalid,
    names::{Account, Name, check_label_key},
    text::quote,
};

const MAX_RULES: usize = 1000;
const MAX_RULES_BYTES: usize = 256 << 10;
const MAX_EXPRESSIONS: usize = 64;
const MAX_LIST_ENTRIES: usize = 64;

/// Checks all but the manifests, the overrides' edits and the rollout. Fields are named from inside the spec.
pub fn validate(spec: &WorkSpec) -> Result<(), Invalid> {
    validate_stored(spec)?;
    check_expressions(spec)
}

/// The part of [`validate`] that an earlier release's revision may fail.
pub fn check_expressions(spec: &WorkSpec) -> Result<(), Invalid> {
    spec.rules.iter().enumerate().try_for_each(|(index, rule)| {
        let Some(health) = &rule.health else {
            return Ok(());
        };
        let checked = rules::HealthCheck::compile(health).and_then(|compiled| compiled.check());
        checked.map_err(|invalid| invalid.within(format!("rules[{index}]")))
    })
}

/// The rest of it, so that such a revision can still be returned to and recovered.
pub fn validate_stored(spec: &WorkSpec) -> Result<(), Invalid> {
    if !spec.default_namespace.is_empty() {
        Name::label(&spec.default_namespace).at("defaultNamespace")?;
    }
    placement::check(spec)?;
    policy::PolicyChoices::parse(spec.policy.as_ref())
        .map_err(|invalid| invalid.within("policy"))?;
    check_limit(spec.rules.len(), MAX_RULES, "entries").at("rules")?;
    check_limit(
        spec.rules.iter().map(Rule::encoded_len).sum(),
        MAX_RULES_BYTES,
        "bytes",
    )
    .at("rules")?;
    check_limit(
        spec.rules
            .iter()
            .filter(|rule| rule.health.is_some())
            .count(),
        MAX_EXPRESSIONS,
        "health checks",
    )
    .at("rules")?;
    for (index, rule) in spec.rules.iter().enumerate() {
        validate_rule(rule).map_err(|invalid| invalid.within(format!("rules[{index}]")))?;
    }
    Account::optional(&spec.service_account).at("serviceAccount")?;
    check_limit(spec.depends_on.len(), MAX_LIST_ENTRIES, "entries").at("dependsOn")?;
    spec.depends_on
        .iter()
        .try_for_each(|name| Name::subdomain(name).map(drop))
        .at("dependsOn")
}

fn check_limit(found: usize, most: usize, unit: &str) -> Result<(), String> {
    if found > most {
        Err(format!("{found} {unit} are over the limit of {most}"))
    } else {
        Ok(())
    }
}

fn validate_rule(rule: &Rule) -> Result<(), Invalid> {
    check_limit(rule.ignore_fields.len(), MAX_LIST_ENTRIES, "entries").at("ignoreFields")?;
    rule.ignore_fields
        .iter()
        .try_for_each(|pointer| check_ignorable(pointer))
        .at("ignoreFields")?;
    check_limit(rule.feedback.len(), MAX_LIST_ENTRIES, "entries").at("feedback")?;
    rule.feedback
        .keys()
        .try_for_each(|name| check_label_key(name))
        .at("feedback")?;
    check_match(rule.r#match.as_ref())?;
    rules::Rule::compile(rule).map(drop)
}

fn check_match(matcher: Option<&Match>) -> Result<(), Invalid> {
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

fn check_ignorable(pointer: &str) -> Result<(), String> {
    let escapes_are_valid = pointer
        .split('~')
        .skip(1)
        .all(|rest| rest.starts_with(['0', '1']));
    if !pointer.starts_with('/') || pointer.ends_with('/') || !escapes_are_valid {
        return Err(format!(
            "{} is not a JSON pointer such as /spec/replicas",
            quote(pointer)
        ));
    }
    if [
        "/apiVersion",
        "/kind",
        "/metadata",
        "/metadata/name",
        "/metadata/namespace",
    ]
    .contains(&pointer)
    {
        return Err(format!(
            "{pointer} identifies the object, and cannot be ignored"
        ));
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
