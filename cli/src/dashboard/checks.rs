//! What a rollout's checks have found, summed up over the clusters of each stage.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use towline_common::model::states::CheckState;
use towline_proto::v1;

use super::listing::cluster_of;

/// The results that are worth an example, the worst first.
const TROUBLE: [CheckState; 3] = [CheckState::Breached, CheckState::Error, CheckState::NoData];

/// A cluster's name, and what it found.
type Finding<'a> = (&'a str, &'a v1::CheckResult);

/// One entry for each check of each stage that some cluster makes.
pub(super) fn findings(assignments: &[v1::Assignment]) -> Value {
    let mut by_check = BTreeMap::<_, Vec<Finding<'_>>>::new();
    for assignment in assignments {
        let (Some(spec), Some(status)) = (&assignment.spec, &assignment.status) else {
            continue;
        };
        for result in &status.checks {
            let findings = by_check.entry((&spec.stage, &result.name)).or_default();
            findings.push((cluster_of(assignment), result));
        }
    }
    by_check
        .iter()
        .map(|((stage, name), findings)| summary(stage, name, findings))
        .collect()
}

fn summary(stage: &str, name: &str, findings: &[Finding<'_>]) -> Value {
    let mut counts = BTreeMap::<&str, usize>::new();
    for (_, result) in findings {
        *counts.entry(&result.state).or_default() += 1;
    }
    let values = || findings.iter().filter_map(|(_, result)| result.value);
    let worst = TROUBLE.iter().find_map(|state| {
        let mut findings = findings.iter();
        findings.find(|(_, result)| result.state == state.as_str())
    });
    let example =
        |(cluster, result): &Finding<'_>| json!({"cluster": cluster, "message": result.message});
    json!({
        "stage": stage,
        "name": name,
        "counts": counts,
        "lowest": values().reduce(f64::min),
        "highest": values().reduce(f64::max),
        "worst": worst.map(example),
    })
}
