//! Documents become the Works that they mean, or are refused by name.

use serde_json::{Value, json};

use super::*;
use crate::document;

fn sources(value: &Value) -> Vec<Source> {
    vec![Source { name: "in.json".into(), text: value.to_string() }]
}

fn read(value: &Value) -> Result<v1::Work, String> {
    let all = Resources::read(sources(value), None, &Workspaces { demanded: Some("team"), default: "team" });
    all.map(|mut all| all.works.remove(0)).map_err(|invalid| invalid.to_string())
}

fn spec_of(value: &Value) -> Value {
    document::write(&read(value).unwrap()).unwrap()["spec"].take()
}

fn map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "shop"}})
}

fn exactly(name: &str) -> Value {
    json!({"group": "", "kind": "ConfigMap", "namespace": "shop", "name": name})
}

fn exported(kind: Kind, name: &str, namespace: &str, spec: Value) -> Value {
    let metadata = json!({"name": "app", "namespace": namespace, "uid": "1", "finalizers": ["hub"]});
    json!({"apiVersion": kind.api_version(), "kind": name, "metadata": metadata, "spec": spec, "status": {"a": 1}})
}

#[test]
fn a_work_reads_back_and_its_mistakes_are_named() {
    let spec = json!({"placement": {"selector": {}}, "manifests": [map("a"), map("b").to_string()]});
    let mut work = json!({"apiVersion": API_VERSION, "kind": "Work", "metadata": {"name": "app"}, "spec": spec});
    let first = read(&work).unwrap();
    assert_eq!(read(&document::write(&first).unwrap()), Ok(first));
    assert!(manifests(sources(&work), "").err().unwrap().problem.contains("apply -f"));
    assert!(read(&map("a")).unwrap_err().contains("apply NAME"));

    work["metadata"]["workspace"] = "other".into();
    assert!(read(&work).unwrap_err().contains("-w"));
    work["spec"]["policy"] = json!({"deleteion": "Keep"});
    let error = read(&work).unwrap_err();
    assert!(error.starts_with("in.json:1: spec.policy") && error.contains("deleteion"), "{error}");
}

#[test]
fn a_listed_work_does_not_pass_for_an_empty_one() {
    let spec = json!({"placement": {"selector": {}}});
    let mut work = json!({"apiVersion": API_VERSION, "kind": "Work", "metadata": {"name": "app"}, "spec": spec});
    assert!(read(&work).is_ok());
    work["status"] = json!({"objects": 1});
    assert!(read(&work).unwrap_err().contains("comes from a list"));
    work["spec"]["manifests"] = json!([map("a")]);
    assert!(read(&work).is_ok());
}

#[test]
fn what_pasting_did_is_named_with_its_line_but_only_beside_an_error() {
    let read = |text: &str| manifests(vec![Source { name: "in".into(), text: text.into() }], "");
    let clean = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";
    for (text, note) in [
        (clean.replace("kind: ", "kind:\u{a0}"), "in:2 has a no-break space"),
        (clean.replace("  name", "\u{a0}\u{a0}name"), "in:4 has a no-break space"),
        (clean.replace("  name", "\tname"), "in:4 is indented with a tab"),
        (format!("```yaml\n{clean}```\n"), "in:1 is a Markdown fence"),
        (format!("// a map\n{:#}", map("a")), "in:1 is a comment"),
    ] {
        let problem = read(&text).err().unwrap().problem;
        assert!(problem.contains(note), "{problem}");
    }
    let french = read(&format!("{clean}data:\n  text: |\n    Note:\u{a0}oui\n"));
    assert!(french.unwrap().into_texts()[0].contains("Note:\u{a0}oui"));
}

#[test]
fn the_input_of_helm_or_kustomize_is_named_as_that() {
    let read = |name: &str, text: &str| manifests(vec![Source { name: name.into(), text: text.into() }], "");
    assert!(read("app/kustomization.yaml", "resources: [a.yaml]").err().unwrap().problem.contains("kustomize build"));
    assert!(read("app/Chart.yaml", "apiVersion: v2\nname: app").err().unwrap().problem.contains("helm template"));
    assert!(read("flux/kustomization.yaml", &map("a").to_string()).is_ok());
}

#[test]
fn karmada_adopts_by_rule_unless_every_object_agrees() {
    let mut taken = map("taken");
    taken["metadata"]["annotations"] = json!({"work.karmada.io/conflict-resolution": "overwrite"});
    let work =
        |manifests| exported(Kind::Karmada, "Work", "karmada-es-eu-1", json!({"workload": {"manifests": manifests}}));
    let mixed = spec_of(&work(json!([taken, map("left")])));
    assert_eq!(mixed["rules"], json!([{"match": exactly("taken"), "policy": {"existing": "Adopt"}}]));
    assert_eq!((&mixed["policy"], &mixed["placement"]), (&Value::Null, &json!({"clusters": ["eu-1"]})));
    let agreed = spec_of(&work(json!([taken])));
    assert_eq!((&agreed["policy"], &agreed["rules"]), (&json!({"existing": "Adopt"}), &Value::Null));
}

#[test]
fn the_first_matching_ocm_entry_wins_and_other_options_are_refused() {
    let id = |name| json!({"resource": "configmaps", "namespace": "shop", "name": name});
    let config = |name, kind| json!({"resourceIdentifier": id(name), "updateStrategy": {"type": kind}});
    let spec = json!({
        "workload": {"manifests": [map("a-1"), map("b"), map("c")]},
        "manifestConfigs": [config("a-*", "ReadOnly"), config("c", "Update"), config("*", "CreateOnly")],
        "deleteOption": {"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": {"orphaningRules": [id("b")]}},
    });
    let mut work = exported(Kind::Ocm, "ManifestWork", "eu-1", spec);
    let rules = json!([
        {"match": exactly("a-1"), "policy": {"update": "Observe"}},
        {"match": exactly("b"), "policy": {"update": "CreateOnly", "deletion": "Keep"}},
    ]);
    assert_eq!(spec_of(&work)["rules"], rules);
    work["spec"]["deleteOption"]["ttlSecondsAfterFinished"] = 5.into();
    assert!(read(&work).unwrap_err().contains("spec.deleteOption.ttlSecondsAfterFinished has no counterpart"));
}

#[test]
fn only_a_path_to_one_field_becomes_a_pointer() {
    assert_eq!(ocm::pointer(".spec.containers[0].image").as_deref(), Some("/spec/containers/0/image"));
    for path in [r".labels.a\.b/c", "$.labels['a.b/c']"] {
        assert_eq!(ocm::pointer(path).as_deref(), Some("/labels/a.b~1c"));
    }
    for path in ["", "..a", ".a[*]", ".a.*", ".a[?(@.b=='c')].d", ".a['b','c']"] {
        assert_eq!(ocm::pointer(path), None, "{path}");
    }
}
