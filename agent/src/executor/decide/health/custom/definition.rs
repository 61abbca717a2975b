//! What a CustomResourceDefinition allows in a status.

use serde_json::Value;

/// False if the API server prunes all that is written to the status of that version's objects.
pub(crate) fn can_have_status(definition: &Value, version: &str) -> bool {
    let mut versions = definition["spec"]["versions"]
        .as_array()
        .into_iter()
        .flatten();
    let Some(served) = versions.find(|served| served["name"] == version) else {
        return true;
    };
    let schema = &served["schema"]["openAPIV3Schema"];
    if !schema.is_object() {
        return true;
    }
    if definition["spec"]["preserveUnknownFields"] == true {
        return true;
    }
    let Some(status) = schema["properties"].get("status") else {
        return keeps_unknown_fields(schema);
    };
    let has_properties = status["properties"]
        .as_object()
        .is_some_and(|properties| !properties.is_empty());
    status["type"] != "object" || has_properties || keeps_unknown_fields(status)
}

fn keeps_unknown_fields(schema: &Value) -> bool {
    let others = &schema["additionalProperties"];
    schema["x-kubernetes-preserve-unknown-fields"] == true || others.is_object() || *others == true
}
