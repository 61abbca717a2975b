//! Overrides, substitution and redaction, on whole Works.

mod charts;
mod plain;
mod strategic;
mod variables;

use proptest::prelude::*;
use serde_json::{Value, json};
use towline_common::model::manifest::{masking, secret::REDACTED};
use towline_proto::v1::{ImageOverride, Match, Override, WorkSpec};

use super::{Recipe, inspect, recipe::render, redact, render_redacted};
use crate::render::recipe::RenderError;

fn map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

fn secret(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key"}, "stringData": data})
}

fn deployment(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

fn spec(objects: &[Value], overrides: Vec<Override>) -> WorkSpec {
    let manifests = objects.iter().map(Value::to_string).collect();
    WorkSpec {
        manifests,
        overrides,
        substitute: true,
        ..WorkSpec::default()
    }
}

fn merge(text: &str) -> Override {
    Override {
        merge_patch: text.into(),
        ..Override::default()
    }
}

fn patch(text: &str) -> Override {
    Override {
        json_patch: text.into(),
        ..Override::default()
    }
}

fn image(name: &str, new_name: &str, new_tag: &str) -> Override {
    let image = ImageOverride {
        name: name.into(),
        new_name: new_name.into(),
        new_tag: new_tag.into(),
    };
    Override {
        images: vec![image],
        ..Override::default()
    }
}

fn recipe(spec: &WorkSpec, values: &[(&str, &str)]) -> Recipe {
    let values = values
        .iter()
        .map(|(variable, value)| (variable.to_string(), value.to_string()))
        .collect();
    Recipe {
        overrides: (0..spec.overrides.len()).collect(),
        values,
        reads_workspace: true,
        ..Recipe::default()
    }
}

fn objects(spec: WorkSpec) -> Vec<Value> {
    spec.manifests
        .iter()
        .map(|text| serde_json::from_str(text).unwrap())
        .collect()
}

fn rendered(mut spec: WorkSpec, values: &[(&str, &str)]) -> Result<Vec<Value>, RenderError> {
    inspect(&mut spec).unwrap();
    render(&spec, &[], &recipe(&spec, values)).map(objects)
}

fn refusal(mut spec: WorkSpec) -> String {
    inspect(&mut spec).err().unwrap().to_string()
}

#[test]
fn shares_come_first_then_overrides_in_order_then_substitution() {
    let overrides = vec![
        patch(
            "[{op: test, path: /spec/replicas, value: 3}, {op: add, path: /spec/note, value: first}]",
        ),
        merge("spec: {note: '${cluster.name}'}"),
    ];
    let mut spec = spec(
        &[
            deployment("a", json!({"replicas": 10})),
            deployment("b", json!({})),
        ],
        overrides,
    );
    spec.overrides[0].r#match = Some(Match {
        name: "a*".into(),
        ..Match::default()
    });
    let needs = inspect(&mut spec).unwrap();
    assert_eq!(
        (needs.replicas, needs.variables),
        ([1, 10].into(), ["name".into()].into())
    );

    let recipe = Recipe {
        shares: [(10, 3), (1, 0)].into(),
        ..recipe(&spec, &[("name", "eu-1")])
    };
    let result = render(&spec, &[], &recipe).unwrap();
    assert!(result.overrides.is_empty() && !result.substitute);
    let specs: Vec<_> = objects(result)
        .into_iter()
        .map(|object| object["spec"].clone())
        .collect();
    assert_eq!(
        specs,
        [
            json!({"replicas": 3, "note": "eu-1"}),
            json!({"replicas": 0, "note": "eu-1"})
        ]
    );
}

#[test]
fn only_the_variables_of_a_cluster_are_replaced_and_only_in_values() {
    let text = "${HOME} $${cluster.name} $$ ${X:-${cluster.name}} $";
    let template = spec(&[map("a", json!({"${cluster.name}": text}))], vec![]);
    let data = &rendered(template.clone(), &[("name", "eu-1")]).unwrap()[0]["data"];
    assert_eq!(
        *data,
        json!({"${cluster.name}": "${HOME} ${cluster.name} $$ ${X:-eu-1} $"})
    );
    let untouched = rendered(
        WorkSpec {
            substitute: false,
            ..template
        },
        &[],
    )
    .unwrap();
    assert_eq!(untouched[0]["data"]["${cluster.name}"], text);
}

#[test]
fn images_are_matched_by_their_whole_name() {
    for (old, change, new) in [
        ("web:1", image("web", "", "2"), "web:2"),
        (
            "web",
            image("web", "mirror:5000/web", ""),
            "mirror:5000/web",
        ),
        (
            "host:5000/web:1@sha256:aa",
            image("host:5000/web", "", "2"),
            "host:5000/web:2",
        ),
        (
            "web:1@sha256:aa",
            image("web", "other", ""),
            "other:1@sha256:aa",
        ),
        ("web:1", image("web", "", "sha256:bb"), "web@sha256:bb"),
        ("web-admin:1", image("web", "", "2"), "web-admin:1"),
    ] {
        let pod = |image| {
            let containers = json!([{"image": image}]);
            json!({"spec": {"containers": containers, "initContainers": containers}})
        };
        let result = rendered(
            spec(
                &[deployment("a", json!({"template": pod(old)}))],
                vec![change],
            ),
            &[],
        );
        assert_eq!(result.unwrap()[0]["spec"]["template"], pod(new));
    }
}

#[test]
fn a_bad_override_is_refused_with_its_field() {
    let both = Override {
        json_patch: "[]".into(),
        ..merge("{}")
    };
    for (bad, expected) in [
        (Override::default(), "mergePatch: one of"),
        (both, "jsonPatch: an override takes only one"),
        (merge("[1]"), "mergePatch: it must be a map"),
        (merge("a: [1"), "mergePatch: line"),
        (
            merge("metadata: {name: b}"),
            "mergePatch: on ConfigMap/default/a: a patch may not change",
        ),
        (
            merge("metadata: null"),
            "mergePatch: on ConfigMap/default/a: a patch may not change",
        ),
        (
            merge("data: {k: '${cluster.nope}'}"),
            "mergePatch: at \"/data/k\"",
        ),
        (
            merge(&format!("data: {{k: '{REDACTED}'}}")),
            "mergePatch: it holds a redaction",
        ),
        (patch("{op: remove}"), "jsonPatch: it must be a list"),
        (
            patch("[{op: delete, path: /a}]"),
            "jsonPatch: operation 0: op must be",
        ),
        (
            patch("[{op: add, path: /a}]"),
            "jsonPatch: operation 0: value is required",
        ),
        (
            patch("[{op: remove, path: /a, valeu: 1}]"),
            "jsonPatch: operation 0: unknown field \"valeu\"",
        ),
        (
            patch("[{op: remove, path: a.b}]"),
            "jsonPatch: operation 0: path and from must be JSON pointers",
        ),
        (
            patch("[{op: replace, path: /metadata/name, value: b}]"),
            "jsonPatch: operation 0: a patch may not",
        ),
        (image("web:1", "", "2"), "images[0].name:"),
        (image("web", "", ""), "images[0].newTag:"),
        (image("web", "", "a/b"), "images[0].newTag:"),
    ] {
        let said = refusal(spec(
            &[map("a", json!({}))],
            vec![merge("metadata: {name: a}"), bad],
        ));
        assert!(
            said.starts_with(&format!("overrides[1].{expected}")),
            "{said}"
        );
    }
}

#[test]
fn a_bad_variable_is_refused_with_its_manifest() {
    let said = |object| refusal(spec(&[object], vec![]));
    let unknown = said(map("a", json!({"k": "${cluster.label.env}"})));
    assert!(
        unknown.starts_with(
            "manifests: ConfigMap/default/a: at \"/data/k\", \"${cluster.label.env}\""
        ),
        "{unknown}"
    );
    assert!(said(map("a", json!({"k": "${cluster.name"}))).contains("no closing"));
    assert!(
        said(map("${cluster.secrets.k}", json!({}))).contains("cannot take a cluster's secret")
    );
    assert!(!said(secret(json!({"k": "${cluster.hunter2}"}))).contains("hunter2"));

    let mut placed = map("a", json!({}));
    placed["metadata"]["namespace"] = "${cluster.name}".into();
    assert!(
        refusal(WorkSpec {
            substitute: false,
            ..spec(&[placed], vec![])
        })
        .contains("substitute: true")
    );
}

#[test]
fn spelling_makes_no_difference_and_an_idle_override_is_pointed_out() {
    let elsewhere = Override {
        r#match: Some(Match {
            kind: "Job".into(),
            ..Match::default()
        }),
        ..merge("b: 1\na: 2")
    };
    let overrides = vec![
        elsewhere,
        image("web", "", "2"),
        patch("- {path: /a, op: remove}"),
    ];
    let mut spec = spec(&[map("a", json!({}))], overrides);
    let warnings = inspect(&mut spec).unwrap().warnings;
    assert_eq!(spec.overrides[0].merge_patch, r#"{"a":2,"b":1}"#);
    assert_eq!(
        spec.overrides[2].json_patch,
        r#"[{"op":"remove","path":"/a"}]"#
    );
    let idle = [
        "[0].match selects no object",
        "[1].images: no container has the image \"web\"",
    ];
    assert_eq!(warnings, idle.map(|text| format!("spec.overrides{text}")));
}

#[test]
fn the_result_is_checked_like_any_manifests() {
    let named = || {
        spec(
            &[
                map("${cluster.labels.a.io/b}", json!({})),
                map("taken", json!({"a": "b"})),
            ],
            vec![],
        )
    };
    let with = |value| rendered(named(), &[("labels.a.io/b", value)]);
    assert_eq!(with("free").unwrap()[0]["metadata"]["name"], "free");
    assert!(
        with("taken")
            .unwrap_err()
            .to_string()
            .contains("given twice")
    );
    assert!(with("../x").unwrap_err().to_string().contains("not valid"));
    assert!(
        with("${cluster.labels.a/b}")
            .unwrap_err()
            .to_string()
            .contains("not valid")
    );
    assert!(
        rendered(named(), &[])
            .unwrap_err()
            .to_string()
            .contains("no value for ${cluster.labels.a.io/b}")
    );

    let hook = merge("metadata: {annotations: {helm.sh/hook: test}}");
    assert!(
        rendered(spec(&[map("a", json!({}))], vec![hook]), &[])
            .unwrap_err()
            .to_string()
            .contains("hook that is skipped")
    );
}

#[test]
fn nothing_grows_without_bound() {
    let steps =
        |step: &dyn Fn(usize) -> Value| patch(&(0..500).map(step).collect::<Value>().to_string());
    let doubling =
        steps(&|index| json!({"op": "copy", "from": "/data", "path": format!("/data/{index}")}));
    let deepening = steps(&|_| json!({"op": "copy", "from": "/data", "path": "/data/k"}));
    for (bomb, limit) in [(doubling, "3 MiB"), (deepening, "120 levels")] {
        let said = rendered(spec(&[map("a", json!({"k": "v"}))], vec![bomb]), &[])
            .unwrap_err()
            .to_string();
        assert!(said.contains(limit), "{said}");
    }
    let repeated = spec(
        &[map("a", json!({"k": "${cluster.vars.k}".repeat(50_000)}))],
        vec![],
    );
    assert!(
        rendered(repeated, &[("vars.k", &"v".repeat(1 << 20))])
            .unwrap_err()
            .to_string()
            .contains("3 MiB")
    );
    assert!(refusal(spec(&[], vec![merge("{}"); 1001])).contains("limit of 1000"));
}

#[test]
fn many_secret_fields_under_a_long_key_are_hidden_without_a_copy_of_it_for_each() {
    let fields: Value = (0..20_000)
        .map(|index| (index.to_string(), json!("${cluster.secrets.k}")))
        .collect();
    let template = spec(&[map("a", json!({"k".repeat(1 << 20): fields}))], vec![]);
    let mut object = rendered(template, &[("secrets.k", "hunter2")])
        .unwrap()
        .remove(0);
    masking::mask(&mut object, &mut Value::Null);
    assert!(!object.to_string().contains("hunter2"));
}

#[test]
fn an_object_that_becomes_a_list_is_refused_before_its_items_are_read() {
    let object = json!({"apiVersion": "a.io/v1", "kind": "AllowList", "metadata": {"name": "a"}});
    let template = spec(
        &[object],
        vec![merge("items: [{kind: '${cluster.secrets.k}'}]")],
    );
    let said = rendered(template, &[("secrets.k", "hunter2!")])
        .unwrap_err()
        .to_string();
    assert_eq!(
        said,
        "AllowList/default/a: it may not be turned into a list"
    );
}

#[test]
fn no_error_quotes_a_secret() {
    for failing in [
        patch("[{op: test, path: /stringData/k, value: hunter3}]"),
        patch("[{op: copy, from: /stringData/k, path: /apiVersion}]"),
        patch("[{op: move, from: /stringData, path: /data}]"),
        merge("data: {k: '${cluster.secrets.k}'}"),
    ] {
        let template = spec(&[secret(json!({"k": "hunter2/!"}))], vec![failing]);
        let said = rendered(template, &[("secrets.k", "hunter4!")])
            .unwrap_err()
            .to_string();
        assert!(
            said.contains("Secret/default/key") && !said.contains("hunter"),
            "{said}"
        );
    }
}

#[test]
fn a_viewer_sees_patches_but_no_value_that_may_reach_a_secret() {
    let for_maps = Some(Match {
        kind: "ConfigMap".into(),
        ..Match::default()
    });
    let overrides = vec![
        merge(
            "{stringData: {k: hunter2, gone: null}, metadata: {labels: {shown: a}, annotations: {k: hunter2}}}",
        ),
        patch(
            "[{op: add, path: /data/k, value: hunter2}, {op: add, path: /metadata/labels, value: {shown: b}}]",
        ),
        patch("[{op: add, path: /x, value: hunter2}, {op: move, from: /x, path: /stringData/k}]"),
        Override {
            r#match: for_maps,
            ..merge("data: {shown: c}")
        },
    ];
    let mut spec = spec(&[secret(json!({"k": "hunter2"}))], overrides);
    inspect(&mut spec).unwrap();
    redact(&mut spec);
    let seen = format!("{spec:?}");
    assert_eq!(
        (
            seen.matches("hunter2").count(),
            seen.matches("shown").count()
        ),
        (0, 3),
        "{seen}"
    );
    assert!(refusal(spec).contains("redaction"));
}

#[test]
fn a_slip_in_an_override_shows_a_viewer_no_value() {
    let of = |kind: &str, edit: Override| Override {
        r#match: Some(Match {
            kind: kind.into(),
            ..Match::default()
        }),
        ..edit
    };
    let hidden = [
        of("Secrets", merge("spec: {k: hunter2}")),
        of(
            "Secert",
            patch("[{op: add, path: /password, value: hunter2}]"),
        ),
        of("Secret", merge("{stringData: {k:hunter2}, k=hunter2}")),
        of("Sekrit", merge("data: {k: hunter2}")),
        of("ConfigMap", merge("stringData: {k: hunter2}")),
        of(
            "Template",
            merge("objects: [{kind: Secret, metadata: {annotations: {k: hunter2}}}]"),
        ),
        of(
            "Template",
            patch("[{op: add, path: /objects/0/data/k, value: hunter2}]"),
        ),
        merge("stringdata: {k: hunter2}"),
        merge("spec: {Data: {k: hunter2}}"),
    ];
    let shown = [
        merge("spec: {image: shown}"),
        of("Deployment", merge("metadata: {annotations: {k: shown}}")),
    ];
    let mut without_secret = spec(
        &[map("a", json!({}))],
        hidden.into_iter().chain(shown).collect(),
    );
    let mut with_secret = spec(&[secret(json!({}))], vec![merge("spec: {k: hunter2}")]);
    for (spec, shown) in [(&mut without_secret, 2), (&mut with_secret, 0)] {
        inspect(spec).unwrap();
        redact(spec);
        let seen = format!("{spec:?}");
        assert!(
            !seen.contains("hunter2") && seen.matches("shown").count() == shown,
            "{seen}"
        );
    }
}

#[test]
fn a_failure_names_the_override_the_object_and_what_to_do() {
    let failure = |data, overrides| {
        rendered(spec(&[map("a", data)], overrides), &[])
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        failure(json!({}), vec![patch("[{op: remove, path: /absent}]")]),
        "overrides[0].jsonPatch on ConfigMap/default/a: operation 0 at \"/absent\": the object has no such path"
    );
    assert_eq!(
        failure(json!({"k": "${cluster.vars.k}"}), vec![]),
        "ConfigMap/default/a: the cluster has no value for ${cluster.vars.k}; set it with `towline cluster set NAME --var k=VALUE`"
    );
    assert_eq!(
        refusal(spec(&[secret(json!({"k": "${cluster.x}"}))], vec![])),
        "manifests: Secret/default/key: at \"/stringData/k\", a ${cluster...} is not a variable; \
         use ${cluster.name}, ${cluster.labels.K}, .claims.K, .vars.K or .secrets.K, ${workspace.vars.K} or .secrets.K, or write $${ for ${"
    );
}

/// The value with every string emptied.
fn shape(value: &Value) -> Value {
    match value {
        Value::String(_) => "".into(),
        Value::Array(items) => items.iter().map(shape).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.clone(), shape(field)))
            .collect(),
        other => other.clone(),
    }
}

fn hostile() -> impl Strategy<Value = String> {
    let syntax = [
        "\"",
        "\\",
        "\n",
        "\n---\n",
        ": ",
        "\",\"x\":\"",
        "}",
        "{",
        "[",
        "- ",
        "null",
        "1",
        "$",
        "${cluster.name}",
    ];
    let piece = prop_oneof![
        prop::sample::select(syntax.to_vec()).prop_map(String::from),
        any::<String>()
    ];
    prop::collection::vec(piece, 0..6).prop_map(|pieces| pieces.concat())
}

fn tree(variable: &'static str) -> impl Strategy<Value = Value> {
    let leaf = prop::sample::select(vec![
        json!(1),
        json!("plain"),
        json!(variable),
        json!(format!("a{variable}b")),
    ]);
    leaf.prop_recursive(4, 24, 4, |inner| {
        let fields = prop::collection::btree_map("name|[a-c*]", inner.clone(), 0..4)
            .prop_map(Value::from_iter);
        prop_oneof![
            prop::collection::vec(inner, 0..4).prop_map(Value::from),
            fields
        ]
    })
}

proptest! {
    #[test]
    fn a_value_arrives_whole_and_adds_no_structure(
        value in hostile(),
        data in tree("${cluster.vars.k}"),
    ) {
        let template = map("a", json!({"whole": "${cluster.vars.k}", "tree": data}));
        let values = [("vars.k", value.as_str()), ("name", "never")];
        let result = rendered(spec(std::slice::from_ref(&template), vec![]), &values).unwrap();
        prop_assert_eq!(result.iter().map(shape).collect::<Vec<_>>(), [shape(&template)]);
        prop_assert_eq!(&result[0]["data"]["whole"], &value);
    }

    #[test]
    fn escaped_text_comes_back_as_it_was(text in hostile()) {
        let template = map("a", json!({"k": text.replace("${", "$${")}));
        let result = rendered(spec(&[template], vec![]), &[]).unwrap();
        prop_assert_eq!(&result[0]["data"]["k"], &text);
    }

    #[test]
    fn a_secret_can_be_hidden_wherever_it_went(data in tree("${cluster.secrets.k}")) {
        let template = spec(&[map("a", json!({"tree": data}))], vec![]);
        let recipe = recipe(&template, &[("secrets.k", "hunter2")]);
        let mut object = objects(render(&template, &[], &recipe).unwrap()).remove(0);
        masking::mask(&mut object, &mut Value::Null);
        prop_assert!(!object.to_string().contains("hunter2"));
        let redacted = render_redacted(&template, &recipe).unwrap();
        prop_assert!(!redacted.manifests[0].contains("hunter2"));
    }
}

#[test]
fn a_variable_that_will_stay_as_written_is_warned_of() {
    let warnings = |substitute, object: &Value, overrides| {
        inspect(&mut WorkSpec {
            substitute,
            ..spec(std::slice::from_ref(object), overrides)
        })
        .unwrap()
        .warnings
        .join("\n")
    };
    let plain = map("a", json!({"currency": "${cluster.vars.currency}"}));
    assert!(warnings(false, &plain, vec![]).contains("`substitute: true`"));
    assert_eq!(warnings(true, &plain, vec![]), "");

    let foreign = map(
        "a",
        json!({"script": "${HOME} ${cluster.nodes} $${cluster.name}"}),
    );
    assert_eq!(warnings(false, &foreign, vec![]), "");
    assert!(
        warnings(
            false,
            &foreign,
            vec![merge("data: {id: '${cluster.name}'}")]
        )
        .starts_with("spec.overrides[0]: ")
    );

    let mut generated = secret(json!({}));
    // ${cluster.secrets.db}
    generated["data"] = json!({"password": "JHtjbHVzdGVyLnNlY3JldHMuZGJ9", "user": "c2hvcA=="});
    let warning = warnings(true, &generated, vec![]);
    assert!(
        warning.contains("data[\"password\"]") && !warning.contains("secrets.db"),
        "{warning}"
    );
}
