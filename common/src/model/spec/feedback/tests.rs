//! What paths pick, and which are refused.

use serde_json::json;

use super::*;

fn read(path: &str) -> Option<String> {
    let conditions = json!([
        {"type": "A,B", "status": "True", "my-key": 1.5},
        {"type": "C", "status": "False", "reason": null},
        {"status": "Unknown"},
    ]);
    let object = json!({
        "metadata": {"labels": {"app.kubernetes.io/name": "shop", "a b": "spaced"}},
        "status": {"ready": 2, "2xx": 5, "ports": [10, 11, 12, 13], "conditions": conditions},
    });
    JsonPath::compile(path).unwrap().read(&object)
}

#[test]
fn standard_paths_pick_values() {
    for (path, value) in [
        ("$.status.ready", "2"),
        ("$.metadata.labels['app.kubernetes.io/name']", "shop"),
        (
            "$.status.conditions[?@.type != 'C'].status",
            r#"["True","Unknown"]"#,
        ),
        (
            "$.status.conditions[?length(@.type) == 1 || !@.type].status",
            r#"["False","Unknown"]"#,
        ),
        (
            "$.status.conditions[:2]['type','status']",
            r#"["A,B","True","C","False"]"#,
        ),
        ("$.status.ports[::-2]", "[13,11]"),
        ("$.status.ports[?@ == $.status.ports[1]]", "11"),
    ] {
        assert_eq!(read(path).as_deref(), Some(value), "{path}");
    }
    assert_eq!(read("$.status.absent"), None);
}

#[test]
fn kubectls_paths_pick_what_kubectl_does() {
    for (path, value) in [
        (r"{.metadata.labels.app\.kubernetes\.io/name}", "shop"),
        (r"{.metadata.labels['app\.kubernetes\.io/name']}", "shop"),
        (r".metadata.labels.a\ b", "spaced"),
        ("{status.ready}", "2"),
        ("status.2xx", "5"),
        ("{ @.status.ready }", "2"),
        ("{['status']['ready']}", "2"),
        ("{.status.ports[-1:]}", "13"),
        ("{.status.ports[0:2]}", "[10,11]"),
        ("{.status.ports[0,2]}", "[10,12]"),
        ("{.status.ports[]}", "10"),
        ("{.status.ports.*}", "[10,11,12,13]"),
        (".status.conditions[*].type", r#"["A,B","C"]"#),
        (r#"{.status.conditions[?(@.type=="A,B")].status}"#, "True"),
        ("{.status.conditions[?(@.type!='C')].status}", "True"),
        ("{.status.conditions[?(@.my-key>1.25)].status}", "True"),
        ("{.status.conditions[?(@.reason)].type}", "C"),
        (
            "{.status.conditions[:2]['type','status']}",
            r#"["A,B","C","True","False"]"#,
        ),
        ("{..my-key}", "1.5"),
    ] {
        assert_eq!(read(path).as_deref(), Some(value), "{path}");
    }
}

#[test]
fn what_is_not_one_path_is_refused_with_the_reason() {
    for (path, reason) in [
        ("", "not a JSONPath"),
        ("$.a[", "not a JSONPath"),
        ("{.a}/{.b}", "template"),
        ("{range .a[*]}{.b}{end}", "template"),
        ("$[?match(@.a, 'b{1000}')]", "function"),
        ("$..[?count(@[?search(@, 'b')]) > 0]", "function"),
        ("$[?((((((@.a))))))]", "too costly"),
    ] {
        assert!(
            JsonPath::compile(path)
                .err()
                .unwrap()
                .to_string()
                .contains(reason),
            "{path}"
        );
    }
}

#[test]
fn a_path_that_multiplies_its_matches_is_stopped() {
    let mut object = json!(["é".repeat(1000)]);
    for _ in 0..100 {
        object = json!([object]);
    }
    let read = |path: &str| JsonPath::compile(path).unwrap().read(&object);
    assert_eq!(read(&format!("${}", "[0,0,0]".repeat(30))), None);
    assert_eq!(read(&format!("${}", "..*".repeat(30))), None);
    assert!(
        read("$..*..*")
            .is_some_and(|value| value.len() <= MAX_VALUE_BYTES && value.ends_with("é..."))
    );
}

#[test]
fn only_what_an_older_agent_refuses_is_extended() {
    let is_extended = |path| JsonPath::compile(path).unwrap().is_extended();
    assert!(
        !["$.a", "{.a[?(@.b=='..,$')]}", "{$.a[-1:]}"]
            .into_iter()
            .any(is_extended)
    );
    assert!(
        ["a", ".a-b", "$..a", "$[0,1]", ".a[?@ == $.b]"]
            .into_iter()
            .all(is_extended)
    );
}
