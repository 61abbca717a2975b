//! What CEL may cost, and the JSONPaths of feedback beside kubectl's.

use std::collections::BTreeMap;

use towline_tests::prelude::*;

use crate::support::{
    member::Widgets,
    works::{apply_with, deliver_with, wait_for_report, wait_for_verdict, work_with},
};

const PATHS: &[&str] = &[
    r"{.metadata.labels.app\.kubernetes\.io/name}",
    r"{.metadata.labels['app\.kubernetes\.io/name']}",
    "{.metadata.labels.my-label}",
    "{ $.spec.2xx }",
    "{['spec']['ports']}",
    "{.spec.ports[-1]}",
    "{.spec.ports[-1:]}",
    "{.spec.ports[0:2]}",
    "{.spec.ports[::2]}",
    "{.spec.ports[0,2]}",
    "{.spec.ports[]}",
    "{.spec.ports.*}",
    "{.spec.ports[?(@>80)]}",
    "{.spec.only.*}",
    "{.spec.parts[*].type}",
    "{.spec.parts[*]['type','state']}",
    r#"{.spec.parts[?(@.type=="A")].state}"#,
    "{.spec.parts[?(@.type=='B')]}",
    "{.spec.parts[?(@.type!='A')].state}",
    "{.spec.parts[?(@.is-on)].type}",
    "{.spec.parts[?(@.is-on==true)].type}",
    "{.spec.parts[?(@.load>=1.75)].type}",
    "{.spec..type}",
    "{.spec.absent}",
];

/// What kubectl finds, written as a value of feedback.
async fn by_kubectl(fleet: &Fleet, object: &Value, path: &str) -> Result<Option<String>> {
    let output = format!("jsonpath-as-json={path}");
    let kubectl = fleet.plane().kubectl(&[
        "patch", "--local", "-f", "-", "-p", "{}", "--type", "merge", "-o", &output,
    ])?;
    let printed = kubectl.stdin(object.to_string()).ok().await?;
    let found: Vec<Value> =
        serde_json::from_str(&printed).with_context(|| format!("{path} gave {printed:?}"))?;
    Ok(match &found[..] {
        [] => None,
        [Value::String(text)] => Some(text.clone()),
        [value] => Some(value.to_string()),
        _ => Some(json!(found).to_string()),
    })
}

fn healthy_if(expression: &str) -> Value {
    json!({"rules": [{"match": {"kind": "ConfigMap"}, "health": {"healthy": expression}}]})
}

fn with_keys(fleet: &Fleet, name: &str, keys: usize) -> Value {
    let mut map = config_map(&fleet.namespace, name, "");
    map["data"] = (0..keys).map(|index| (format!("k{index}"), "")).collect();
    map
}

#[tokio::test]
async fn feedback_finds_what_kubectl_does() -> Result<()> {
    let fleet = Fleet::one().await?;
    let widgets = Widgets::with_status();
    widgets.install(fleet.plane()).await?;
    let mut widget = widgets.widget("v1", &fleet.namespace, "gear");
    widget["metadata"]["labels"] = json!({"app.kubernetes.io/name": "shop", "my-label": "mine"});
    let parts = json!([
        {"type": "A", "state": "Up", "is-on": true, "load": 1.5},
        {"type": "B", "state": "Down", "is-on": false, "load": 2.5},
        {"state": "Lost"},
    ]);
    widget["spec"] =
        json!({"2xx": 5, "ports": [80, 443, 8080], "only": {"key": "value"}, "parts": parts});

    let mut paths = BTreeMap::from([("bare".to_owned(), "{spec.2xx}")]);
    let mut expected = BTreeMap::from([("bare".to_owned(), "5".to_owned())]);
    for (index, path) in PATHS.iter().enumerate() {
        let name = format!("path-{index}");
        expected.extend(
            by_kubectl(&fleet, &widget, path)
                .await?
                .map(|value| (name.clone(), value)),
        );
        paths.insert(name, path);
    }
    apply_with(
        &fleet,
        "app",
        &[&widget],
        json!({"rules": [{"feedback": paths}]}),
    )
    .await?;
    let report = wait_for_report(&fleet, "app", &widget, "feedback", |report| {
        !report.feedback.is_empty()
    })
    .await?;
    assert_eq!(json!(report.feedback), json!(expected));
    Ok(())
}

#[tokio::test]
async fn a_descent_finds_nothing_of_a_secret() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut secret = object("v1", "Secret", &fleet.namespace, "key");
    secret["data"] = json!({"password": "aHVudGVyMg=="});
    let paths = json!({"name": "{..password}", "all": "{..*}"});
    apply_with(
        &fleet,
        "app",
        &[&secret],
        json!({"rules": [{"feedback": paths}]}),
    )
    .await?;
    let report = wait_for_report(&fleet, "app", &secret, "feedback", |report| {
        !report.feedback.is_empty()
    })
    .await?;
    assert!(!format!("{report:?}").contains("aHVudGVyMg"), "{report:?}");
    Ok(())
}

#[tokio::test]
async fn a_regular_expression_is_checked_at_apply_and_charged_by_its_input() -> Result<()> {
    let fleet = Fleet::one().await?;
    let mut map = with_keys(&fleet, "wide", 40);
    for (pattern, complaint) in [("(", "unclosed group"), (r"\pL{900}", "cost limit")] {
        let work = work_with(
            "app",
            &[&map],
            healthy_if(&format!("object.kind.matches(r'{pattern}')")),
        );
        let apply = fleet.cli(&["apply", "-f", "-"])?.stdin(work.to_string());
        apply
            .exits(1)
            .await?
            .complains_of(&["health.healthy", complaint])?;
    }

    let rules = healthy_if(r"object.data.all(k, !object.data[k].matches(r'\w{1,200}!'))");
    deliver_with(&fleet, "app", &[&map], rules.clone()).await?;
    map["data"] = json!({"long": "a".repeat(100_000)});
    apply_with(&fleet, "app", &[&map], rules).await?;
    wait_for_verdict(&fleet, "app", &map, "Failed", "HealthTooCostly")
        .await
        .map(drop)
}

#[tokio::test]
async fn more_slow_works_than_the_agent_has_workers_all_finish_beside_another() -> Result<()> {
    let fleet = Fleet::one().await?;
    let names: Vec<_> = (0..8).map(|index| format!("slow-{index}")).collect();
    for name in &names {
        let maps: Vec<_> = (0..5)
            .map(|index| with_keys(&fleet, &format!("{name}-{index}"), 100))
            .collect();
        apply_with(
            &fleet,
            name,
            &maps,
            healthy_if("object.data.all(a, object.data.all(b, a + b != ''))"),
        )
        .await?;
    }
    fleet.deliver_one("other").await?;
    for name in &names {
        fleet.client.wait_for_work(name, "Healthy").await?;
    }
    Ok(())
}
