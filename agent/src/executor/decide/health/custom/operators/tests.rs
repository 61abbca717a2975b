use serde_json::json;

use super::*;
use crate::executor::decide::health::custom::tests::{Examples, check_all};

const EXAMPLES: &str = include_str!("examples.yaml");

pub(in crate::executor::decide) fn read_examples(file: &str) -> Vec<Examples> {
    read(file).collect::<Result<_, _>>().unwrap()
}

#[test]
fn every_file_is_read_and_every_expression_compiles() {
    for rule in FILES.iter().flat_map(|file| read::<Rule>(file)) {
        let rule = rule.unwrap();
        for expression in rule
            .checks
            .iter()
            .map(|check| &check.when)
            .chain(&rule.only)
        {
            assert_eq!(
                Condition::compile(&expression.source).err(),
                None,
                "{}",
                expression.source
            );
        }
        for check in rule
            .checks
            .iter()
            .filter(|check| !matches!(check.then, CheckResult::Healthy))
        {
            assert!(
                !check.reason.is_empty(),
                "{} gives no reason",
                check.when.source
            );
        }
    }
}

#[test]
fn each_operators_objects_are_judged_as_its_api_means_them() {
    check_all(&read_examples(EXAMPLES));
}

#[test]
fn every_rule_has_a_healthy_and_an_unhealthy_example_and_every_check_decides_one() {
    let all = read_examples(EXAMPLES);
    let mut lacking = Vec::new();
    for rule in RULES.iter() {
        let of_rule = all
            .iter()
            .filter(|kind| rules_for(&kind.id()).any(|found| std::ptr::eq(found, rule)));
        let examples: Vec<_> = of_rule.flat_map(|kind| &kind.examples).collect();
        let healthy = examples
            .iter()
            .filter(|example| example.is.starts_with("Healthy"))
            .count();
        if healthy == 0 || healthy == examples.len() {
            lacking.push(&rule.kinds[0]);
        }
        let decide = |object: Value| {
            rule.checks
                .iter()
                .position(|check| check.when.evaluate(&object) == Ok(true))
        };
        let deciding: Vec<_> = examples
            .iter()
            .filter_map(|example| decide(example.object()))
            .collect();
        let idle = rule
            .checks
            .iter()
            .enumerate()
            .filter(|(index, _)| !deciding.contains(index));
        lacking.extend(idle.map(|(_, check)| &check.when.source));
    }
    assert!(lacking.is_empty(), "{lacking:#?}");
}

#[test]
fn a_rule_shows_the_operators_own_words() {
    let id = ObjectId {
        group: "argoproj.io".into(),
        kind: "Rollout".into(),
        ..ObjectId::default()
    };
    let stuck = json!({"type": "Progressing", "status": "False", "reason": "RolloutAborted", "message": "too slow"});
    let object = json!({"status": {"abort": true, "conditions": [stuck]}});
    assert_eq!(
        assess(&Subject::new(&id, &object)),
        Some(Finding::failed("RolloutAborted", "too slow"))
    );
}
