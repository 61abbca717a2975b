//! No path panics or runs long, and no value is over its limit. The first line is the path, and the rest an object.
#![no_main]

use serde_json::json;
use towline_common::model::spec::feedback::JsonPath;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (path, object) = text.split_once('\n').unwrap_or((text, ""));
    let object = serde_json::from_str(object)
        .unwrap_or_else(|_| json!({"a": [1, "é", {"b": null}], "b": object}));
    if let Some(value) = JsonPath::compile(path)
        .ok()
        .and_then(|probe| probe.read(&object))
    {
        assert!(value.len() <= 1024);
    }
});
