//! Kubernetes label selectors: the text form, validation and matching.

use towline_proto::v1::{LabelRequirement, LabelSelector};

use crate::{
    model::{
        AtField, Invalid,
        names::{Labels, check_label_key, check_label_value, check_labels},
        text::quote,
    },
    string_enum,
};

string_enum! {
    enum Operator { In, NotIn, Exists, DoesNotExist }
}

/// An operator that this release does not know matches nothing.
pub fn matches(selector: &LabelSelector, labels: &Labels) -> bool {
    selector
        .match_labels
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
        && selector.match_expressions.iter().all(|requirement| {
            let value = labels.get(&requirement.key);
            let listed = value.is_some_and(|value| requirement.values.contains(value));
            match requirement.operator.parse() {
                Ok(Operator::In) => listed,
                Ok(Operator::NotIn) => !listed,
                Ok(Operator::Exists) => value.is_some(),
                Ok(Operator::DoesNotExist) => value.is_none(),
                Err(_) => false,
            }
        })
}

pub fn validate(selector: &LabelSelector) -> Result<(), Invalid> {
    check_labels(&selector.match_labels).at("matchLabels")?;
    for (index, requirement) in selector.match_expressions.iter().enumerate() {
        validate_requirement(requirement)
            .map_err(|invalid| invalid.within(format!("matchExpressions[{index}]")))?;
    }
    Ok(())
}

fn validate_requirement(requirement: &LabelRequirement) -> Result<(), Invalid> {
    check_label_key(&requirement.key).at("key")?;
    let operator: Operator = requirement.operator.parse().at("operator")?;
    match (
        matches!(operator, Operator::In | Operator::NotIn),
        requirement.values.is_empty(),
    ) {
        (true, true) => Err(Invalid::new(
            "values",
            format!("{operator} needs at least one value"),
        )),
        (false, false) => Err(Invalid::new(
            "values",
            format!("{operator} takes no values"),
        )),
        _ => requirement
            .values
            .iter()
            .try_for_each(|value| check_label_value(value))
            .at("values"),
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} is not a valid selector: {problem}", quote(text))]
pub struct SelectorError {
    text: String,
    problem: String,
}

/// Reads `env=prod,tier in (web,api),!legacy`. An empty text selects everything.
pub fn parse(text: &str) -> Result<LabelSelector, SelectorError> {
    let mut selector = LabelSelector::default();
    if text.trim().is_empty() {
        return Ok(selector);
    }
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    for term in terms {
        let bad = |problem: &str| SelectorError {
            text: text.into(),
            problem: problem.into(),
        };
        let (requirement, is_equality) = parse_term(term.trim()).map_err(bad)?;
        validate_requirement(&requirement).map_err(|invalid| bad(&invalid.problem))?;
        if is_equality && !selector.match_labels.contains_key(&requirement.key) {
            selector
                .match_labels
                .insert(requirement.key, requirement.values.concat());
        } else {
            selector.match_expressions.push(requirement);
        }
    }
    Ok(selector)
}

fn parse_term(term: &str) -> Result<(LabelRequirement, bool), &'static str> {
    let requirement = |key: &str, operator: Operator, values: &[&str]| LabelRequirement {
        key: key.trim().into(),
        operator: operator.to_string(),
        values: values.iter().map(|value| value.trim().into()).collect(),
    };
    Ok(if let Some((head, set)) = term.split_once('(') {
        let set = set
            .strip_suffix(')')
            .ok_or("a set of values must end with ')'")?;
        let values: Vec<_> = if set.trim().is_empty() {
            vec![]
        } else {
            set.split(',').collect()
        };
        match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (requirement(key, Operator::In, &values), false),
            [key, "notin"] => (requirement(key, Operator::NotIn, &values), false),
            _ => return Err("write a set as 'KEY in (A,B)' or 'KEY notin (A,B)'"),
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (requirement(key, Operator::NotIn, &[value]), false)
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (requirement(key, Operator::In, &[value]), true)
    } else if let Some(key) = term.strip_prefix('!') {
        (requirement(key, Operator::DoesNotExist, &[]), false)
    } else {
        (requirement(term, Operator::Exists, &[]), false)
    })
}

/// The text form, which [`parse`] reads back.
pub fn format(selector: &LabelSelector) -> String {
    let equalities = selector
        .match_labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"));
    let others = selector.match_expressions.iter().map(
        |LabelRequirement {
             key,
             operator,
             values,
         }| match operator.parse() {
            Ok(Operator::Exists) => key.clone(),
            Ok(Operator::DoesNotExist) => format!("!{key}"),
            _ => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        },
    );
    equalities.chain(others).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_in_kubernetes() {
        let labels = Labels::from([("env".into(), "prod".into()), ("tier".into(), "web".into())]);
        let yes = [
            "",
            "env=prod",
            "env == prod, tier",
            "tier in (api, web),!old",
            "zone!=a",
            "zone notin (a)",
        ];
        let no = [
            "env=dev",
            "env=prod,env=dev",
            "!env",
            "zone",
            "tier notin (web)",
            "env=",
        ];
        for (texts, expected) in [(yes, true), (no, false)] {
            for text in texts {
                let selector = parse(text).unwrap();
                assert_eq!(matches(&selector, &labels), expected, "{text}");
                assert_eq!(parse(&format(&selector)).unwrap(), selector);
            }
        }
    }

    #[test]
    fn a_mistyped_selector_is_refused() {
        for text in [
            "env=prod,",
            "env in prod",
            "env in (a",
            "env in ()",
            "env===a",
            "=a",
            "env:prod",
            "a=b c",
        ] {
            assert!(
                parse(text)
                    .unwrap_err()
                    .to_string()
                    .contains("not a valid selector"),
                "{text}"
            );
        }
    }
}
