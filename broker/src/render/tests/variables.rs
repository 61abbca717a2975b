//! Defaults, types, and the workspace's variables.

use serde_json::{Value, json};
use towline_proto::v1::Bundle;

use super::{deployment, image, map, merge, objects, recipe, refusal, rendered, secret, spec};
use crate::render::{
    Recipe, fill, inspect,
    recipe::{RenderError, render},
    render_redacted,
};

fn replaced(text: &str, values: &[(&str, &str)]) -> Result<Value, RenderError> {
    let template = spec(&[map("a", json!({"k": text}))], vec![]);
    Ok(rendered(template, values)?[0]["data"]["k"].clone())
}

#[test]
fn a_default_stands_in_for_a_variable_that_is_unset_or_empty() {
    let values = [("vars.set", "1"), ("vars.empty", "")];
    for (text, expected) in [
        ("${cluster.vars.set:-2}", "1"),
        ("${cluster.vars.empty:-2}", "2"),
        ("${cluster.vars.empty}", ""),
        ("a${workspace.vars.unset:-}b", "ab"),
        ("${cluster.labels.a.io/b:-x:-y|z}", "x:-y|z"),
    ] {
        assert_eq!(replaced(text, &values).unwrap(), expected);
        let value_of = |name: &str| Some(values.iter().find(|(key, _)| *key == name)?.1);
        assert_eq!(fill(text, value_of).unwrap(), expected);
    }
}

#[test]
fn a_type_makes_a_whole_value_a_number_or_a_boolean() {
    let typed = |text, value| replaced(text, &[("vars.k", value)]);
    assert_eq!(typed("${cluster.vars.k|int}", "-010").unwrap(), json!(-10));
    assert_eq!(typed("${cluster.vars.k:-2|int}", "").unwrap(), json!(2));
    assert_eq!(
        typed("${cluster.vars.k|bool}", "True").unwrap(),
        json!(true)
    );
    for bad in ["", "1.5", "1e3", " 1", "0x10", "9223372036854775808"] {
        assert_eq!(
            typed("${cluster.vars.k|int}", bad).unwrap_err().to_string(),
            format!(
                "ConfigMap/default/a: ${{cluster.vars.k}} is {bad:?}, which is not a whole number"
            )
        );
    }
}

#[test]
fn a_variable_that_no_cluster_could_fill_is_refused_without_its_default() {
    for (text, problem) in [
        ("${cluster.vars.k|int}s", "must be the whole value"),
        ("${cluster.vars.k:-hunter2|int}", "is not a whole number"),
        ("${cluster.vars.k:-|bool}", "is not true or false"),
        ("${workspace.secrets.k:-hunter2|int}", "is a secret"),
        ("${cluster.vars.k:-${workspace.vars.k}}", "is plain text"),
        ("${cluster.vars.k|float}", "is not a variable"),
        ("${workspace.secret.k:-hunter2}", "is not a variable"),
        ("${cluster.workspace.vars.k}", "is not a variable"),
        ("${workspace.vars.k:-hunter2", "no closing"),
    ] {
        for object in [map("a", json!({"k": text})), secret(json!({"k": text}))] {
            let said = refusal(spec(&[object], vec![]));
            assert!(
                said.contains(problem) && !said.contains("hunter2"),
                "{said}"
            );
        }
    }
    let named = |name| refusal(spec(&[map(name, json!({}))], vec![]));
    assert!(named("${cluster.vars.k|int}").contains("takes no type"));
    assert!(named("${workspace.secrets.k}").contains("every viewer would see it"));
    let tagged = spec(&[], vec![image("web", "", "${cluster.vars.k|int}")]);
    assert!(refusal(tagged).contains("must be the whole value"));
}

#[test]
fn the_colon_of_a_default_is_not_that_of_an_images_tag() {
    let pod = |image| json!({"containers": [{"image": image}]});
    let change = image(
        "${cluster.vars.app:-web}",
        "${cluster.vars.mirror:-m:5000/web}",
        "",
    );
    let template = spec(
        &[deployment("a", pod("${cluster.vars.app:-web}:1"))],
        vec![change],
    );
    assert_eq!(
        rendered(template, &[]).unwrap()[0]["spec"],
        pod("m:5000/web:1")
    );
}

#[test]
fn a_workspaces_secret_is_marked_and_hidden_and_its_default_is_not() {
    let data = json!({"a": "${workspace.secrets.set}", "b": "${workspace.secrets.unset:-none}"});
    let mut template = spec(
        &[map("a", data)],
        vec![merge("data: {c: '${cluster.vars.k:-}'}")],
    );
    let names = ["vars.k", "workspace.secrets.set", "workspace.secrets.unset"];
    assert_eq!(
        Vec::from_iter(inspect(&mut template).unwrap().variables),
        names
    );

    let recipe = recipe(&template, &[("workspace.secrets.set", "hunter2")]);
    let shown = objects(render_redacted(&template, &recipe).unwrap());
    assert_eq!(
        shown[0]["data"],
        json!({"a": "<redacted by towline>", "b": "none", "c": ""})
    );
    let template = Bundle {
        spec: Some(template),
        ..Bundle::default()
    };
    let bundle = recipe
        .render_bundle(&template, None, &Default::default())
        .unwrap()
        .unpack()
        .unwrap();
    assert!(bundle.has_cluster_secrets);
    assert_eq!(
        objects(bundle.spec.unwrap())[0]["metadata"]["annotations"],
        json!({"towline.dev/secret-fields": r#"[["data","a"]]"#})
    );
}

#[test]
fn a_revision_that_lists_no_variable_of_the_workspace_keeps_its_text_and_its_hash() {
    let text = "${workspace.vars.k} ${workspace.secrets.${cluster.name}} ${workspace.var";
    let recipe = Recipe {
        values: [("name".into(), "eu-1".into())].into(),
        ..Recipe::default()
    };
    let stored = spec(&[map("a", json!({"k": text}))], vec![]);
    assert_eq!(
        objects(render(&stored, &[], &recipe).unwrap())[0]["data"]["k"],
        "${workspace.vars.k} ${workspace.secrets.eu-1} ${workspace.var"
    );
    assert_eq!(
        serde_json::to_string(&recipe).unwrap(),
        r#"{"overrides":[],"values":{"name":"eu-1"},"shares":{}}"#
    );
}

#[test]
fn another_tools_workspace_stays_with_a_warning_unless_it_is_escaped() {
    for (text, warnings) in [("${workspace.root}", 1), ("$${workspace.root}", 0)] {
        let mut template = spec(&[map("a", json!({"k": text}))], vec![]);
        assert_eq!(inspect(&mut template).unwrap().warnings.len(), warnings);
        assert_eq!(replaced(text, &[]).unwrap(), "${workspace.root}");
    }
}
