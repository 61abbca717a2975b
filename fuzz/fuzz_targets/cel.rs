//! No expression panics, overflows the stack or runs long. The first line is the expression, and the rest an object.
#![no_main]

use serde_json::json;
use towline_common::model::spec::cel::Condition;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (source, object) = text.split_once('\n').unwrap_or((text, ""));
    let object = serde_json::from_str(object)
        .unwrap_or_else(|_| json!({"a": [1, "é", {"b": null}], "b": object}));
    // Few random inputs reach the patterns, so each is also tried as one.
    for source in [source, &format!("object.b.matches(r'''{source}''')")] {
        if let Ok(condition) = Condition::compile(source) {
            let _any_verdict = condition.check();
            let _any_answer = condition.evaluate(&object);
        }
    }
});
