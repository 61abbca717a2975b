//! Finds the fields in which a live object has left its manifest.
//!
//! Whoever changes or removes a field takes it out of our field set. So a field that is still ours
//! has not drifted, however the server or a webhook rewrote its value, and no record of the last
//! apply is needed to know that.

use std::collections::VecDeque;

use serde_json::{Map, Value};
use towline_common::model::quantity::Quantity;

use crate::executor::decide::object::fields::{ListKeys, Managers, Path, is_leaf};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Difference {
    pub(crate) path: Path,
    /// The same, as `managedFields` spells it.
    pub(crate) elements: Vec<String>,
    /// Who has the field now. Nobody has one that was removed.
    pub(crate) manager: Option<String>,
}

pub(crate) fn differences(
    manifest: &Value,
    live: &Value,
    managers: &Managers<'_>,
) -> Vec<Difference> {
    let mut walk = Walk {
        path: Vec::new(),
        elements: Vec::new(),
        found: Vec::new(),
    };
    for (key, wanted) in manifest
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !matches!(key.as_str(), "apiVersion" | "kind" | "status"))
    {
        walk.step(
            key.clone(),
            format!("f:{key}"),
            wanted,
            live.get(key),
            managers,
        );
    }
    // These name the object, and belong to no manager.
    walk.found.retain(|difference| {
        difference.path != ["metadata", "name"] && difference.path != ["metadata", "namespace"]
    });
    walk.found
}

struct Walk {
    path: Path,
    elements: Vec<String>,
    found: Vec<Difference>,
}

impl Walk {
    fn step(
        &mut self,
        step: String,
        element: String,
        wanted: &Value,
        live: Option<&Value>,
        above: &Managers<'_>,
    ) {
        let managers = &above.below(&element);
        self.path.push(step);
        self.elements.push(element);
        if self.differs(wanted, live.filter(|live| !live.is_null()), managers) {
            self.found.push(Difference {
                path: self.path.clone(),
                elements: self.elements.clone(),
                manager: managers.others.first().map(|other| other.name.into()),
            });
        }
        self.path.pop();
        self.elements.pop();
    }

    /// Whether the value differs as a whole. Differences inside it are recorded where they are.
    fn differs(&mut self, wanted: &Value, live: Option<&Value>, managers: &Managers<'_>) -> bool {
        let is_ours = managers.ours.is_some();
        let is_taken_whole = !is_ours && managers.others.iter().any(|other| is_leaf(other.fields));
        match (wanted, live) {
            (Value::Null, _) => false,
            (Value::Object(fields), None) if fields.is_empty() => !is_ours,
            (Value::Object(_), Some(live)) if is_taken_whole => !same(wanted, live),
            (Value::Object(fields), _) => {
                // Inside a value that is ours as a whole, only a field that has gone can be
                // somebody's doing.
                let is_all_ours = managers.ours.is_some_and(is_leaf) && managers.others.is_empty();
                let has_gone = |key: &str, field: &Value| {
                    !is_blank(field) && live.and_then(|live| live.get(key)).is_none()
                };
                for (key, field) in fields
                    .iter()
                    .filter(|(key, field)| !is_all_ours || has_gone(key, field))
                {
                    self.step(
                        key.clone(),
                        format!("f:{key}"),
                        field,
                        live.and_then(|live| live.get(key)),
                        managers,
                    );
                }
                false
            }
            (Value::Array(items), None) => !is_ours && !items.is_empty(),
            (Value::Array(items), Some(live)) => {
                self.list_differs(items, live.as_array().map_or(&[], Vec::as_slice), managers)
            }
            (_, live) => {
                !is_ours
                    && !live.is_some_and(|live| {
                        wanted == live
                            || quantities(&self.path, wanted, live).is_some_and(|(a, b)| a == b)
                    })
            }
        }
    }

    fn list_differs(&mut self, wanted: &[Value], live: &[Value], managers: &Managers<'_>) -> bool {
        let keys = match ListKeys::of(managers) {
            None => return managers.ours.is_none() && !same_items(wanted, live),
            Some(keys @ ListKeys::Values) => {
                let is_missing = |item| {
                    !live.contains(item) && managers.below(&keys.element(item)).ours.is_none()
                };
                return wanted.iter().any(is_missing);
            }
            Some(keys) => keys,
        };
        // Where a key is repeated, each item has a match of its own.
        let mut unmet: VecDeque<_> = live.iter().collect();
        for (index, item) in wanted.iter().enumerate() {
            let matching = unmet
                .iter()
                .position(|matching| keys.is_same_item(item, matching))
                .and_then(|at| unmet.remove(at));
            let element = keys.element(matching.unwrap_or(item));
            match matching {
                Some(_) => self.step(index.to_string(), element, item, matching, managers),
                // A missing item is one difference, not one for each of its fields.
                None => self.step(
                    index.to_string(),
                    element,
                    &Value::Bool(true),
                    None,
                    managers,
                ),
            }
        }
        false
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

fn same_items(a: &[Value], b: &[Value]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
}

/// Equal but for the server's ways: it drops what is blank.
fn same(a: &Value, b: &Value) -> bool {
    let covers = |a: &Map<String, Value>, b: &Map<String, Value>| {
        a.iter()
            .all(|(key, value)| b.contains_key(key) || is_blank(value))
    };
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            covers(a, b)
                && covers(b, a)
                && a.iter()
                    .all(|(key, value)| b.get(key).is_none_or(|other| same(value, other)))
        }
        (Value::Array(a), Value::Array(b)) => same_items(a, b),
        _ => a == b,
    }
}

/// The two amounts in a field, which the server respells. Only resources count: elsewhere "1.0" is
/// not "1".
pub(crate) fn quantities(
    path: &[String],
    wanted: &Value,
    live: &Value,
) -> Option<(Quantity, Quantity)> {
    let amount = |value: &Value| {
        Quantity::parse(
            &value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned),
        )
    };
    let is_resource = path.iter().rev().nth(1).is_some_and(|parent| {
        matches!(parent.as_str(), "requests" | "limits" | "hard" | "capacity")
    });
    is_resource.then(|| amount(wanted).zip(amount(live)))?
}
