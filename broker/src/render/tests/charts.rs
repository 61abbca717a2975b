//! A chart's values, and what shares, patches and variables do to its objects.

use serde_json::{Value, json};
use towline_common::model::manifest::masking::{self, SECRET_FIELDS_ANNOTATION};
use towline_proto::v1::{Bundle, From, HelmChart, Match, Override, Release, WorkSpec};

use super::{
    deployment, image, map, merge, objects, patch, recipe, refusal, spec, strategic::strategic,
};
use crate::render::{
    Recipe, inspect,
    recipe::{RenderError, render},
    redact, replica_totals,
};

fn with_chart(values: &str, overrides: Vec<Override>) -> WorkSpec {
    let helm = HelmChart {
        values: values.into(),
        archive: "the chart's files".into(),
        ..HelmChart::default()
    };
    WorkSpec {
        from: Some(From {
            helm: Some(helm),
            ..From::default()
        }),
        ..spec(&[], overrides)
    }
}

fn values(text: &str) -> Override {
    Override {
        values: text.into(),
        ..Override::default()
    }
}

fn marked(mut object: Value, paths: Value) -> Value {
    object["metadata"]["annotations"][SECRET_FIELDS_ANNOTATION] = paths.to_string().into();
    object
}

fn patched(object: &Value, overrides: Vec<Override>, values: &[(&str, &str)]) -> Value {
    let mut template = with_chart("", overrides);
    assert_eq!(inspect(&mut template).unwrap().warnings, [""; 0]);
    let result = render(&template, &[object.to_string()], &recipe(&template, values));
    objects(result.unwrap()).remove(0)
}

#[test]
fn values_are_merged_in_order_and_then_get_their_variables() {
    let overrides = vec![
        values("a: {skipped: '${cluster.vars.unset}'}"),
        merge("spec: {}"),
        values("a: {c: null, d: '${workspace.vars.on|bool}'}"),
    ];
    let mut template = with_chart("a:\n  c: 1\n  b: ${cluster.vars.n:-2|int}", overrides);
    let names = ["vars.n", "vars.unset", "workspace.vars.on"];
    assert_eq!(
        Vec::from_iter(inspect(&mut template).unwrap().variables),
        names
    );
    let stored = &template
        .from
        .as_ref()
        .unwrap()
        .helm
        .as_ref()
        .unwrap()
        .values;
    assert_eq!(stored, r#"{"a":{"b":"${cluster.vars.n:-2|int}","c":1}}"#);

    let all = recipe(&template, &[("workspace.vars.on", "true")]);
    let said = all.chart_values(&template).err().unwrap().to_string();
    assert!(
        said.starts_with("the chart's values: the cluster has no value"),
        "{said}"
    );
    let some = Recipe {
        overrides: vec![1, 2],
        ..all
    };
    let given = some.chart_values(&template).unwrap();
    assert!(given.stand_in.is_none());
    assert_eq!(
        json!(given.values),
        json!({"a": {"b": 2, "c": null, "d": true}})
    );
}

#[test]
fn a_stand_in_has_the_shape_of_its_secret_and_none_of_its_letters() {
    let template = with_chart(
        "{key: '${cluster.secrets.k}', at: '${cluster.name}'}",
        vec![],
    );
    for secret in ["user:Pa55-wörd\n", "00ff", "!?"] {
        let variables = [
            ("secrets.k", secret),
            ("secrets.unused", "x"),
            ("name", "a"),
        ];
        let given = recipe(&template, &variables)
            .chart_values(&template)
            .unwrap();
        let stand_in = given.stand_in.unwrap();
        assert_eq!(given.values["key"], secret);
        assert_eq!(stand_in.secrets, [secret]);
        assert_eq!(stand_in.values["at"], "a");
        let text = stand_in.values["key"].as_str().unwrap();
        assert!(text != secret && text.chars().count() == secret.chars().count());
        for (real, other) in secret.chars().zip(text.chars()) {
            assert_eq!(real.is_ascii_hexdigit(), other.is_ascii_hexdigit());
            assert_eq!(real == other, ":-\n".contains(real));
        }
    }
}

#[test]
fn values_need_a_chart_and_take_no_match_and_no_redaction() {
    let matching = Override {
        r#match: Some(Match {
            kind: "Job".into(),
            ..Match::default()
        }),
        ..values("a: 1")
    };
    let large = format!("a: {}", "x".repeat(2 << 20));
    for (template, expected) in [
        (
            spec(&[], vec![values("a: 1")]),
            "overrides[0].values: they are for a chart",
        ),
        (
            with_chart("", vec![matching]),
            "overrides[0].values: they go to the whole chart",
        ),
        (
            with_chart("", vec![values("[1]")]),
            "overrides[0].values:1: ",
        ),
        (
            with_chart("a: <redacted by towline>", vec![]),
            "from.helm.values: it holds a redaction",
        ),
        (
            with_chart("a: ${cluster.hunter2}", vec![]),
            "from.helm.values: at \"/a\", a ${cluster...}",
        ),
        (
            with_chart(&large, vec![]),
            "from.helm.values: they are over the limit of 2 MiB",
        ),
    ] {
        let said = refusal(template);
        assert!(said.starts_with(expected), "{said}");
    }
}

#[test]
fn a_viewer_gets_the_keys_of_values_and_no_archive() {
    let mut template = with_chart("db: {pin: 4711}", vec![values("users: [hunter2]")]);
    inspect(&mut template).unwrap();
    redact(&mut template);
    let seen = format!("{template:?}");
    assert!(seen.contains("pin") && seen.contains("users"), "{seen}");
    for hidden in ["4711", "hunter2", "the chart's files"] {
        assert!(!seen.contains(hidden), "{seen}");
    }
}

#[test]
fn a_charts_own_text_is_never_searched_for_variables() {
    let text = "${cluster.secrets.k} $${a} $$${cluster.name} ${cluster.x";
    let overrides = vec![
        patch("[{op: copy, from: /data/own, path: /data/copy}]"),
        merge("data: {added: '${cluster.name}'}"),
    ];
    let variables = [("secrets.k", "hunter2"), ("name", "eu-1")];
    assert_eq!(
        patched(&map("a", json!({"own": text})), overrides, &variables),
        map("a", json!({"own": text, "copy": text, "added": "eu-1"}))
    );
}

#[test]
fn a_charts_marks_survive_and_follow_a_patch() {
    let container = json!({
        "name": "web", "image": "web:hunter2", "args": ["shown", "--hunter2"],
        "env": [{"name": "KEY", "value": "hunter2"}], "users": {"hunter2": {}},
    });
    let paths = json!([
        ["spec", "containers", "web", "image"],
        ["spec", "containers", "web", "users"],
        ["spec", "containers", "web", "args", "1"],
        ["spec", "containers", "web", "env", "KEY", "value"],
    ]);
    let object = marked(deployment("a", json!({"containers": [container]})), paths);
    let copy = || patch("[{op: copy, from: /spec/containers, path: /spec/initContainers}]");
    for overrides in [
        vec![],
        vec![merge("metadata: {annotations: null}")],
        vec![strategic(
            "metadata: {annotations: {towline.dev/secret-fields: '[]'}}",
        )],
        vec![merge("spec: {other: '${cluster.secrets.k}'}")],
        vec![patch(
            "[{op: move, from: /spec/containers/0/env/0/value, path: /spec/moved}]",
        )],
        vec![patch(
            "[{op: add, path: /spec/containers/0/args/0, value: first}]",
        )],
        vec![patch(
            "[{op: replace, path: /spec/containers/0/name, value: '${cluster.name}'}]",
        )],
        vec![patch(
            "[{op: copy, from: /spec/containers/0/args/1, path: /spec/containers/0/name}]",
        )],
        vec![copy(), image("web", "mirror", "")],
        vec![image("web", "mirror", ""), copy()],
    ] {
        let variables = [("secrets.k", "hunter2!"), ("name", "eu-1")];
        let mut result = patched(&object, overrides, &variables);
        let marks = result["metadata"]["annotations"].to_string();
        assert!(
            result.to_string().contains("hunter2") && !marks.contains("hunter2"),
            "{marks}"
        );
        masking::mask(&mut result, &mut Value::Null);
        assert!(!result.to_string().contains("hunter2"), "{result}");
        assert_eq!(result["spec"]["containers"][0]["env"][0]["name"], "KEY");
    }
}

#[test]
fn the_bundle_has_both_sets_of_objects_with_their_shares_and_the_release() {
    let bundle = |spec| Bundle {
        spec: Some(spec),
        ..Bundle::default()
    };
    let with_own = |name| {
        bundle(WorkSpec {
            manifests: vec![deployment(name, json!({"replicas": 4})).to_string()],
            ..with_chart("", vec![])
        })
    };
    let made = spec(&[deployment("made", json!({"replicas": 4}))], vec![]);
    assert_eq!(replica_totals(&made.manifests, ""), [4].into());
    let chart = Bundle {
        release: Some(Release::default()),
        has_cluster_secrets: true,
        ..bundle(made)
    };
    let recipe = Recipe {
        shares: [(4, 1)].into(),
        ..Recipe::default()
    };

    let packed = recipe.render_bundle(&with_own("own"), Some(&chart), &Default::default());
    let result = packed.unwrap().unpack().unwrap();
    assert!(result.has_cluster_secrets && result.release == chart.release);
    let spec = result.spec.unwrap();
    assert_eq!(spec.from, None);
    let expected = ["made", "own"].map(|name| deployment(name, json!({"replicas": 1})));
    assert_eq!(objects(spec), expected);

    let twice = recipe.render_bundle(&with_own("made"), Some(&chart), &Default::default());
    assert!(matches!(twice, Err(RenderError::AlsoInChart(_))));
    let without = recipe.render_bundle(&with_own("own"), None, &Default::default());
    assert!(matches!(without, Err(RenderError::ChartMissing)));
}
