//! Takes the objects out of a `List`, a typed list such as `PodList`, or a plain array.

use serde_json::Value;

/// Calls `visit` with the value, or with each item if it is a List or an array. `origin` names the
/// value in errors, and `visit` gets that of each item.
pub fn unwrap_lists<E>(
    mut value: Value,
    origin: &str,
    visit: &mut dyn FnMut(Value, &str) -> Result<(), E>,
) -> Result<(), E> {
    let Some(items) = take_items(&mut value) else {
        return visit(value, origin);
    };
    let item_kind = item_kind(&value).unwrap_or_default();
    for (index, mut item) in items.into_iter().enumerate() {
        if item.is_null() {
            continue;
        }
        // The API server's own lists name the kind once, for all of their items.
        if !item_kind.is_empty()
            && let Value::Object(fields) = &mut item
        {
            fields.entry("kind").or_insert_with(|| item_kind.into());
            fields
                .entry("apiVersion")
                .or_insert_with(|| value["apiVersion"].clone());
        }
        unwrap_lists(item, &format!("{origin}, items[{index}]"), visit)?;
    }
    Ok(())
}

/// "Pod" for a `PodList`, and "" for a `List`.
fn item_kind(list: &Value) -> Option<&str> {
    list["kind"].as_str()?.strip_suffix("List")
}

/// None if the value is not a list.
fn take_items(value: &mut Value) -> Option<Vec<Value>> {
    if let Value::Array(items) = value {
        return Some(std::mem::take(items));
    }
    let is_plain_list = item_kind(value)?.is_empty();
    match value.get_mut("items") {
        Some(Value::Array(items)) => Some(std::mem::take(items)),
        Some(Value::Null) => Some(Vec::new()),
        None if is_plain_list => Some(Vec::new()),
        // A custom kind's name may end in "List" too.
        _ => None,
    }
}
