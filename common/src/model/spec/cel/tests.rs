//! What conditions answer, and which are stopped or refused for their cost.

use serde_json::json;

use super::*;

fn evaluate(source: &str, object: &Value) -> Result<bool, EvaluationError> {
    Condition::compile(source).unwrap().evaluate(object)
}

fn refusal(source: &str) -> String {
    Condition::compile(source)
        .and_then(|condition| condition.check())
        .unwrap_err()
        .to_string()
}

#[test]
fn usual_checks_run_on_large_objects() {
    let conditions =
        json!([{"type": "Synced", "status": "False"}, {"type": "Ready", "status": "True"}]);
    let status = json!({"seen": 2, "conditions": conditions});
    let spec = vec!["x".repeat(100); 20_000];
    let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
    for (source, answer) in [
        (
            "object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')",
            true,
        ),
        (
            "object.status.conditions.filter(c, c.type == 'Synced').all(c, c.status == 'True')",
            false,
        ),
        (
            "has(object.status) && object.status.seen == object.metadata.generation",
            true,
        ),
        (
            "object.status.seen + 1 > 2 && object.status.seen - 3 < 0",
            true,
        ),
        (
            "object.?status.?phase.orValue('None') == 'None' && object['status'].size() == 2",
            true,
        ),
        (
            "has(object.spec) && !has(object.status.phase) && 'seen' in object.status",
            true,
        ),
        ("object.spec.all(line, line != '')", true),
    ] {
        assert_eq!(evaluate(source, &object), Ok(answer), "{source}");
    }
    assert!(matches!(
        evaluate("object.status.phase == 'Up'", &object),
        Err(EvaluationError::Interpreter(_))
    ));
}

#[test]
fn what_would_run_long_never_starts() {
    let object = json!({"items": vec![1; 3000], "one": [vec![1; 100_000]]});
    for source in [
        "object.items.all(a, object.items.all(b, object.items.all(c, a == c)))",
        // Each of these copies a large value without using it.
        "object.items.all(a, object.one.all(b, true))",
        "object.items.all(a, object.?one.hasValue())",
        "object.one in object.items",
        // With its dot, this is the object and not the loop's variable.
        "[1].all(.object, .object.items.all(a, .object.items.all(b, true)))",
    ] {
        assert_eq!(
            evaluate(source, &object),
            Err(EvaluationError::TooCostly),
            "{source}"
        );
    }
}

#[test]
fn what_no_object_could_answer_is_refused_and_still_loads() {
    let doubling = format!("['ab']{}.size() > 0", ".map(a, a+a+a+a+a+a+a+a)".repeat(12));
    let loops = format!(
        "{}true{}",
        "[1,2,3,4,5,6,7,8,9].all(a, ".repeat(9),
        ")".repeat(9)
    );
    let masked = format!("[].all(x, A{{}} == 1) && {loops}");
    for source in [
        &doubling,
        &loops,
        &masked,
        r"'a'.matches(r'\pL{1,900}') || true",
    ] {
        assert!(refusal(source).contains("cost limit"), "{source}");
        assert_eq!(
            evaluate(source, &json!({})),
            Err(EvaluationError::TooCostly),
            "{source}"
        );
    }
    assert!(refusal("'a'.matches('(')").contains("unclosed group"));
    assert!(matches!(
        evaluate("'a'.matches('(')", &json!({})),
        Err(EvaluationError::Interpreter(_))
    ));
    assert!(refusal("self.ready").contains("`object`"));
}

#[test]
fn a_pattern_is_charged_by_its_size_and_its_input() {
    let keys: serde_json::Map<_, _> = (0..40)
        .map(|index| (format!("k{index}"), json!("")))
        .collect();
    let object = json!({"data": keys, "long": "a".repeat(20_000)});
    assert_eq!(
        evaluate(r"object.data.all(k, !k.matches(r'^\w{1,200}!$'))", &object),
        Ok(true)
    );
    assert_eq!(evaluate("matches(object.long, '^a+$')", &object), Ok(true));
    assert_eq!(
        evaluate(r"object.long.matches(r'\w{1,200}!') || true", &object),
        Err(EvaluationError::TooCostly)
    );
}

#[test]
fn usual_patterns_can_read_a_long_status() {
    let condition = json!({"message": "3 of 5 replicas are ready. ".repeat(200)});
    let object = json!({"conditions": vec![condition; 8]});
    for pattern in [
        r"(?i)fail|error \w{1,20}",
        r"(?i)error.{0,40}quota",
        r"\d{1,3}(\.\d{1,3}){3}",
        r"\pL+ failed",
    ] {
        let source = format!("object.conditions.exists(c, c.message.matches(r'{pattern}'))");
        assert_eq!(evaluate(&source, &object), Ok(false), "{pattern}");
    }
}

#[test]
fn a_computed_pattern_is_charged_once_for_compiling() {
    let object = json!({"name": "web", "pods": (0..2000).map(|index| format!("web-{index}")).collect::<Vec<_>>()});
    assert_eq!(
        evaluate(
            r"object.pods.all(p, p.matches('^' + object.name + r'-\d+$'))",
            &object
        ),
        Ok(true)
    );
    assert_eq!(
        evaluate("object.pods.all(p, p.matches(p))", &object),
        Err(EvaluationError::TooCostly)
    );
}

/// A thread of a test has the stack that one of a runtime has.
#[test]
fn no_nesting_overflows_the_stack() {
    let mut object = json!(1);
    for _ in 0..127 {
        object = json!({"a": object});
    }
    let chains = [
        ".a",
        ".?a",
        "[0]",
        ".a()",
        "+1",
        "||true",
        ".map(a,a)",
        "?1:1",
        "==1",
    ]
    .map(|link| ("", link));
    let nests = [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("!", ""),
        ("-", ""),
        ("dyn(", ")"),
        ("[1].map(a,", ")"),
    ];
    for (before, after) in chains.into_iter().chain(nests) {
        let most = (MAX_SOURCE_BYTES - OBJECT.len()) / (before.len() + after.len());
        for depth in [11, 23, 24, 100, most] {
            let source = format!("{}object{}", before.repeat(depth), after.repeat(depth));
            let _any_outcome =
                Condition::compile(&source).map(|condition| condition.evaluate(&object));
        }
    }
}
