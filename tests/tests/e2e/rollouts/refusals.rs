//! A Work's file is read as it is typed, and each bad field is refused by name.

use towline_tests::prelude::*;

use crate::support::estate::*;

const EVERYTHING: &str = "
apiVersion: towline.dev/v1
kind: Work
metadata: {name: till}
spec:
  manifests:
  - {apiVersion: example.test/v1, kind: Ledger, metadata: {name: web}, spec: {}}
  placement:
    selector: {matchLabels: {env: prod}}
    claimSelector: {matchLabels: {region: eu}}
    tolerations: [{key: gpu, operator: Exists}]
    count: 3
    spreadBy: region
    failoverAfter: 5m
    divideReplicas: {weights: [{selector: {matchLabels: {size: big}}, weight: 2}]}
  overrides:
  - selector: {matchLabels: {region: eu}}
    match: {kind: Ledger, name: web}
    mergePatch: {spec: {serial: 9007199254740993, old: null}}
  - clusters: [eu-1]
    jsonPatch: [{op: add, path: /spec/open, value: true}]
  rollout:
    stages: [{name: canary, selector: {matchLabels: {ring: canary}}, minHealthy: 1, soak: 5m, manualApproval: false}]
    maxConcurrent: 20%
    maxFailures: 0
    deadline: 10m
    onFailure: Halt
";

#[tokio::test]
async fn every_field_is_read_and_survives_an_export_and_an_apply_by_name() -> Result<()> {
    let estate = Estate::of(&[]).await?;
    let apply = async |flags: &str, input: &str| {
        estate
            .cli(&format!("apply {flags} -f -"))?
            .stdin(input)
            .ok()
            .await
    };
    assert_eq!(
        apply("--dry-run", EVERYTHING).await?,
        "work/till created (dry run)"
    );
    assert!(estate.client.work_names().await?.is_empty());
    assert_eq!(apply("", EVERYTHING).await?, "work/till created");
    for format in ["yaml", "json"] {
        assert_eq!(
            apply(
                "",
                &estate.run(&format!("get work till -o {format}")).await?
            )
            .await?,
            "work/till unchanged"
        );
    }
    let mut spec = estate.cli("get work till -o json")?.json().await?["spec"].take();
    assert_eq!(
        spec["overrides"][0]["mergePatch"],
        json!({"spec": {"serial": 9_007_199_254_740_993_u64, "old": null}})
    );
    assert_eq!(spec["overrides"][1]["jsonPatch"][0]["value"], true);

    apply("till -l env=test", &spec["manifests"][0].to_string()).await?;
    spec["placement"]["selector"] = json!({"matchLabels": {"env": "test"}});
    assert_eq!(
        estate.cli("get work till -o json")?.json().await?["spec"],
        spec
    );
    Ok(())
}

#[tokio::test]
async fn a_bad_field_is_refused_by_name() -> Result<()> {
    let estate = Estate::of(&[]).await?;
    let staged = |settings| json!({"stages": [stage("canary", settings)]});
    let bad_selector = json!({"matchExpressions": [{"key": "a", "operator": "Near"}]});
    let rollouts = [
        ("maxConcurrent", json!({"maxConcurrent": 0})),
        ("maxConcurrent", json!({"maxConcurrent": "0%"})),
        ("maxConcurrent", json!({"maxConcurrent": "120%"})),
        ("maxConcurrent", json!({"maxConcurrent": 1.5})),
        ("maxFailures", json!({"maxFailures": -1})),
        ("maxFailures", json!({"maxFailures": "few"})),
        ("deadline", json!({"deadline": "soon"})),
        ("deadline", json!({"deadline": 600})),
        ("deadline", json!({"deadline": "0s"})),
        ("onFailure", json!({"onFailure": "rollback"})),
        (
            "stages[0].minHealthy",
            staged(json!({"minHealthy": "101%"})),
        ),
        ("stages[0].soak", staged(json!({"soak": "5"}))),
        ("stages[0].name", json!({"stages": [{"selector": {}}]})),
        (
            "stages[0].name",
            json!({"stages": [stage("rest", json!({}))]}),
        ),
        (
            "stages[1].name",
            json!({"stages": [stage("twice", json!({})), stage("twice", json!({}))]}),
        ),
        (
            "stages[0].selector",
            json!({"stages": [{"name": "a", "selector": bad_selector}]}),
        ),
    ];
    let placements = [
        ("claimSelector", json!({"claimSelector": bad_selector})),
        ("count", json!({"count": 0})),
        ("count", json!({"count": -1})),
        ("spreadBy", json!({"spreadBy": "region"})),
        ("spreadBy", json!({"count": 2, "spreadBy": "not a label"})),
        ("failoverAfter", json!({"failoverAfter": "5m"})),
        (
            "failoverAfter",
            json!({"count": 1, "failoverAfter": "later"}),
        ),
        (
            "tolerations[0].operator",
            json!({"tolerations": [{"key": "gpu", "operator": "In"}]}),
        ),
        (
            "tolerations[0].effect",
            json!({"tolerations": [{"key": "gpu", "effect": "PreferNoSchedule"}]}),
        ),
        (
            "tolerations[0].value",
            json!({"tolerations": [{"key": "gpu", "operator": "Exists", "value": "a"}]}),
        ),
        (
            "tolerations[0].key",
            json!({"tolerations": [{"value": "a"}]}),
        ),
        (
            "divideReplicas.weights[0].selector",
            json!({"divideReplicas": {"weights": [{"selector": bad_selector, "weight": 1}]}}),
        ),
    ];
    let rollouts =
        rollouts.map(|(field, rollout)| (format!("rollout.{field}"), json!({"rollout": rollout})));
    let placements = placements
        .map(|(field, given)| (format!("placement.{field}"), json!({"placement": given})));
    let mut wrong = Vec::new();
    for (field, mut spec) in rollouts.into_iter().chain(placements) {
        spec["placement"]["selector"] = json!({});
        let case = spec.to_string();
        spec["manifests"] = json!([config_map("till", "version", "v1")]);
        let output = estate.apply_spec(spec, "--dry-run")?.output().await?;
        if output.code != Some(1) || !output.stderr.contains(&format!("spec.{field}")) {
            wrong.push(format!(
                "{field} of {case}: {}{}",
                output.stdout, output.stderr
            ));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    let misspelt = estate
        .apply("v1", &json!({"maxConcurent": 1}), "")?
        .exits(1)
        .await?;
    misspelt.complains_of(&["spec.rollout", "maxConcurent"])
}
