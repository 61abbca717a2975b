//! Paths into a manifest, and the API server's record of who set which field.

use serde_json::{Map, Value, json};
use towline_common::kubernetes::install::FIELD_MANAGER;

/// Keys of maps and indexes of lists, as they stand in the manifest.
pub(crate) type Path = Vec<String>;

pub(crate) fn parse_pointer(pointer: &str) -> Path {
    pointer
        .split('/')
        .skip(1)
        .map(|step| step.replace("~1", "/").replace("~0", "~"))
        .collect()
}

pub(crate) fn pointer(path: &[String]) -> String {
    path.iter()
        .map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1")))
        .collect()
}

/// One entry of `managedFields`, or the part of it below some path.
#[derive(Clone, Copy)]
pub(crate) struct Manager<'a> {
    pub(crate) name: &'a str,
    pub(crate) is_apply: bool,
    pub(crate) fields: &'a Value,
}

impl Manager<'_> {
    /// Whether it brought the value here, and did not only write inside it. An apply says that only
    /// of list items.
    pub(crate) fn has_made(&self) -> bool {
        is_leaf(self.fields) || self.fields.get(".").is_some()
    }
}

/// Who owns the fields at one path of an object, by its `managedFields`.
pub(crate) struct Managers<'a> {
    pub(crate) ours: Option<&'a Value>,
    /// What we have written other than by an apply. The server counts that as another manager's.
    pub(crate) patched: Option<&'a Value>,
    /// The most recent first. Writers of status are left out.
    pub(crate) others: Vec<Manager<'a>>,
}

impl<'a> Managers<'a> {
    pub(crate) fn of(live: &'a Value) -> Self {
        let mut entries: Vec<_> = live["metadata"]["managedFields"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|entry| entry["subresource"] != "status")
            .collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry["time"].as_str()));
        let (ours, others): (Vec<_>, Vec<_>) = entries
            .into_iter()
            .partition(|entry| entry["manager"] == FIELD_MANAGER);
        let by = |operation: &str| {
            ours.iter()
                .find(|entry| entry["operation"] == operation)
                .map(|it| &it["fieldsV1"])
        };
        Self {
            ours: by("Apply"),
            patched: by("Update"),
            others: others
                .into_iter()
                .map(|entry| Manager {
                    name: entry["manager"].as_str().unwrap_or_default(),
                    is_apply: entry["operation"] == "Apply",
                    fields: &entry["fieldsV1"],
                })
                .collect(),
        }
    }

    pub(crate) fn below(&self, element: &str) -> Self {
        let others = self.others.iter().filter_map(|other| {
            Some(Manager {
                fields: other.fields.get(element)?,
                ..*other
            })
        });
        let below = |fields: &'a Value| fields.get(element);
        Self {
            ours: self.ours.and_then(below),
            patched: self.patched.and_then(below),
            others: others.collect(),
        }
    }

    /// What each manager owns at this level.
    pub(crate) fn all(&self) -> impl Iterator<Item = &'a Value> {
        self.ours
            .into_iter()
            .chain(self.patched)
            .chain(self.others.iter().map(|other| other.fields))
    }
}

/// The whole value is owned as one.
pub(crate) fn is_leaf(fields: &Value) -> bool {
    fields.as_object().is_some_and(Map::is_empty)
}

pub(crate) fn unite(all: &mut Value, more: Value) {
    let (Value::Object(all), Value::Object(more)) = (all, more) else {
        return;
    };
    for (key, below) in more {
        unite(all.entry(key).or_insert_with(|| json!({})), below);
    }
}

/// What tells the items of a list apart.
pub(crate) enum ListKeys {
    /// It is a set.
    Values,
    Fields(Vec<String>),
}

impl ListKeys {
    /// None if the list is owned as one value, or by nobody.
    pub(crate) fn of(managers: &Managers<'_>) -> Option<Self> {
        let mut elements = managers
            .all()
            .filter_map(Value::as_object)
            .flat_map(Map::keys);
        let element = elements.find(|element| *element != ".")?;
        if element.starts_with("v:") {
            return Some(Self::Values);
        }
        let keys: Map<String, Value> = serde_json::from_str(element.strip_prefix("k:")?).ok()?;
        Some(Self::Fields(keys.into_iter().map(|(key, _)| key).collect()))
    }

    /// A manifest may leave out a key that has a default.
    pub(crate) fn is_same_item(&self, written: &Value, live: &Value) -> bool {
        let Self::Fields(keys) = self else {
            return written == live;
        };
        keys.iter().all(|key| match written.get(key) {
            Some(value) => live.get(key).map_or(*value == "", |live| live == value),
            None => key != "protocol" || live.get(key).is_none_or(|protocol| protocol == "TCP"),
        })
    }

    /// How `managedFields` names an item.
    pub(crate) fn element(&self, item: &Value) -> String {
        let Self::Fields(keys) = self else {
            return format!("v:{item}");
        };
        let key: Map<_, _> = keys
            .iter()
            .filter_map(|key| Some((key.clone(), item.get(key)?.clone())))
            .collect();
        format!("k:{}", Value::Object(key))
    }
}

/// Gives the field at `path` the value that it has in `live`, or takes it out if it has none there.
pub(crate) fn keep_live(manifest: &mut Value, live: Option<&Value>, path: &[String]) {
    let Some((step, rest)) = path.split_first() else {
        return;
    };
    match manifest {
        Value::Object(fields) => match (live.and_then(|live| live.get(step)), rest) {
            (None, []) => {
                fields.remove(step);
            }
            (Some(live), []) => {
                fields.insert(step.clone(), live.clone());
            }
            (live, _) => {
                // A parent that has left the manifest is still needed to hold what stays.
                if !fields.contains_key(step)
                    && live.is_some_and(|live| {
                        live.is_object() && live.pointer(&pointer(rest)).is_some()
                    })
                {
                    fields.insert(step.clone(), Value::Object(Default::default()));
                }
                if let Some(field) = fields.get_mut(step) {
                    keep_live(field, live, rest);
                }
            }
        },
        Value::Array(items) => {
            let Some((index, item)) = step
                .parse()
                .ok()
                .and_then(|index: usize| Some((index, items.get_mut(index)?)))
            else {
                return;
            };
            // An injector may have put an item before this one.
            let matching = live
                .and_then(Value::as_array)
                .and_then(|live| match item.get("name") {
                    Some(name) => live
                        .iter()
                        .find(|matching| matching.get("name") == Some(name)),
                    None => live.get(index),
                });
            match (matching, rest) {
                // The item is new, so this is its creation.
                (None, _) => {}
                (Some(matching), []) => item.clone_from(matching),
                (matching, _) => keep_live(item, matching, rest),
            }
        }
        _ => {}
    }
}
