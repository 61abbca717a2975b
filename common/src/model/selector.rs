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
    let has_label = |(key, value)| labels.get::<String>(key) == Some(value);
    selector.match_labels.iter().all(has_label)
        && selector
            .match_expressions
            .iter()
            .all(|requirement| meets(requirement, labels))
}

fn meets(requirement: &LabelRequirement, labels: &Labels) -> bool {
    let value = labels.get(&requirement.key);
    let is_listed = value.is_some_and(|value| requirement.values.contains(value));
    match requirement.operator.parse() {
        Ok(Operator::In) => is_listed,
        Ok(Operator::NotIn) => !is_listed,
        Ok(Operator::Exists) => value.is_some(),
        Ok(Operator::DoesNotExist) => value.is_none(),
        Err(_) => false,
    }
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
    let takes_values = matches!(operator, Operator::In | Operator::NotIn);
    if takes_values && requirement.values.is_empty() {
        return Err(Invalid::new(
            "values",
            format!("{operator} needs at least one value"),
        ));
    }
    if !takes_values && !requirement.values.is_empty() {
        return Err(Invalid::new(
            "values",
            format!("{operator} takes no values"),
        ));
    }
    for value in &requirement.values {
        check_label_value(value).at("values")?;
    }
    Ok(())
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} is not a valid selector: {problem}", quote(text))]
pub struct SelectorError {
    text: String,
    problem: TermError,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
enum TermError {
    #[error("a set of values must end with ')'")]
    UnclosedSet,
    #[error("write a set as 'KEY in (A,B)' or 'KEY notin (A,B)'")]
    SetOperator,
    /// The text form has no fields to name.
    #[error("{}", .0.problem)]
    Requirement(Invalid),
}

/// One of the comma-separated parts of the text form.
struct Term {
    requirement: LabelRequirement,
    /// It was written `KEY=VALUE`, so it can go in `matchLabels`.
    is_equality: bool,
}

impl Term {
    fn new(key: &str, operator: Operator, values: &[&str]) -> Self {
        let requirement = LabelRequirement {
            key: key.trim().into(),
            operator: operator.to_string(),
            values: values.iter().map(|value| value.trim().into()).collect(),
        };
        Self {
            requirement,
            is_equality: false,
        }
    }
}

/// Reads `env=prod,tier in (web,api),!legacy`. An empty text selects everything.
pub fn parse(text: &str) -> Result<LabelSelector, SelectorError> {
    let mut selector = LabelSelector::default();
    if text.trim().is_empty() {
        return Ok(selector);
    }
    for term in split_terms(text) {
        add_term(&mut selector, term.trim()).map_err(|problem| SelectorError {
            text: text.into(),
            problem,
        })?;
    }
    Ok(selector)
}

/// Splits at the commas that are not in a set.
fn split_terms(text: &str) -> Vec<&str> {
    let mut terms = Vec::new();
    let mut start = 0;
    let mut is_in_set = false;
    for (at, character) in text.char_indices() {
        match character {
            '(' => is_in_set = true,
            ')' => is_in_set = false,
            ',' if !is_in_set => {
                terms.push(&text[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    terms.push(&text[start..]);
    terms
}

fn add_term(selector: &mut LabelSelector, text: &str) -> Result<(), TermError> {
    let Term {
        requirement,
        is_equality,
    } = parse_term(text)?;
    validate_requirement(&requirement).map_err(TermError::Requirement)?;
    if is_equality && !selector.match_labels.contains_key(&requirement.key) {
        let value = requirement.values.concat();
        selector.match_labels.insert(requirement.key, value);
    } else {
        selector.match_expressions.push(requirement);
    }
    Ok(())
}

fn parse_term(text: &str) -> Result<Term, TermError> {
    if let Some((head, rest)) = text.split_once('(') {
        return parse_set_term(head, rest);
    }
    if let Some((key, value)) = text.split_once("!=") {
        return Ok(Term::new(key, Operator::NotIn, &[value]));
    }
    if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
        return Ok(Term {
            is_equality: true,
            ..Term::new(key, Operator::In, &[value])
        });
    }
    Ok(match text.strip_prefix('!') {
        Some(key) => Term::new(key, Operator::DoesNotExist, &[]),
        None => Term::new(text, Operator::Exists, &[]),
    })
}

/// `head` is before the opening parenthesis, and `rest` after it.
fn parse_set_term(head: &str, rest: &str) -> Result<Term, TermError> {
    let set = rest.strip_suffix(')').ok_or(TermError::UnclosedSet)?;
    let values: Vec<_> = if set.trim().is_empty() {
        Vec::new()
    } else {
        set.split(',').collect()
    };
    let words: Vec<_> = head.split_whitespace().collect();
    match words[..] {
        [key, "in"] => Ok(Term::new(key, Operator::In, &values)),
        [key, "notin"] => Ok(Term::new(key, Operator::NotIn, &values)),
        _ => Err(TermError::SetOperator),
    }
}

/// The text form, which [`parse`] reads back.
pub fn format(selector: &LabelSelector) -> String {
    let equalities = selector
        .match_labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"));
    let others = selector.match_expressions.iter().map(format_requirement);
    equalities.chain(others).collect::<Vec<_>>().join(",")
}

fn format_requirement(requirement: &LabelRequirement) -> String {
    let LabelRequirement {
        key,
        operator,
        values,
    } = requirement;
    match operator.parse() {
        Ok(Operator::Exists) => key.clone(),
        Ok(Operator::DoesNotExist) => format!("!{key}"),
        _ => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
    }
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
