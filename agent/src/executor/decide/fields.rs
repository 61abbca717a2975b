//! Paths into a manifest, and the API server's record of who set which field.

use serde_json::Value;
use towline_common::install::FIELD_MANAGER;

/// Keys of maps and indexes of lists, as they stand in the manifest.
pub(crate) type Path = Vec<String>;

pub(super) fn parse_pointer(pointer: &str) -> Path {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
}

pub(super) fn pointer(path: &[String]) -> String {
    path.iter().map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1"))).collect()
}

/// One entry of `managedFields`, or the part of it below some path.
#[derive(Clone, Copy)]
pub(super) struct Manager<'a> {
    pub(super) name: &'a str,
    pub(super) fields: &'a Value,
}

pub(super) struct Managers<'a> {
    pub(super) ours: Option<&'a Value>,
    /// The most recent first. Writers of status are left out.
    pub(super) others: Vec<Manager<'a>>,
}

impl<'a> Managers<'a> {
    pub(super) fn of(live: &'a Value) -> Self {
        let mut entries: Vec<_> = live["metadata"]["managedFields"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|entry| entry["subresource"] != "status")
            .collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry["time"].as_str()));
        let (ours, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry["manager"] == FIELD_MANAGER);
        Self {
            ours: ours.into_iter().find(|entry| entry["operation"] == "Apply").map(|entry| &entry["fieldsV1"]),
            others: others
                .into_iter()
                .map(|entry| Manager {
                    name: entry["manager"].as_str().unwrap_or_default(),
                    fields: &entry["fieldsV1"],
                })
                .collect(),
        }
    }

    pub(super) fn below(&self, element: &str) -> Self {
        let others =
            self.others.iter().filter_map(|other| Some(Manager { fields: other.fields.get(element)?, ..*other }));
        Self { ours: self.ours.and_then(|fields| fields.get(element)), others: others.collect() }
    }

    /// The names of the elements that anybody owns at this level.
    pub(super) fn elements(&self) -> impl Iterator<Item = &'a String> {
        self.ours
            .into_iter()
            .chain(self.others.iter().map(|other| other.fields))
            .filter_map(Value::as_object)
            .flat_map(|fields| fields.keys())
    }
}

/// Gives the field at `path` the value that it has in `live`, or takes it out if it has none there.
pub(super) fn keep_live(manifest: &mut Value, live: Option<&Value>, path: &[String]) {
    let Some((step, rest)) = path.split_first() else { return };
    match manifest {
        Value::Object(fields) => match (live.and_then(|live| live.get(step)), rest) {
            (None, []) => drop(fields.remove(step)),
            (Some(live), []) => drop(fields.insert(step.clone(), live.clone())),
            (live, _) => {
                // A parent that has left the manifest is still needed to hold what stays.
                if !fields.contains_key(step)
                    && live.is_some_and(|live| live.is_object() && live.pointer(&pointer(rest)).is_some())
                {
                    fields.insert(step.clone(), Value::Object(Default::default()));
                }
                fields.get_mut(step).into_iter().for_each(|field| keep_live(field, live, rest));
            }
        },
        Value::Array(items) => {
            let Some((index, item)) = step.parse().ok().and_then(|index: usize| Some((index, items.get_mut(index)?)))
            else {
                return;
            };
            // An injector may have put an item before this one.
            let twin = live.and_then(Value::as_array).and_then(|live| match item.get("name") {
                Some(name) => live.iter().find(|twin| twin.get("name") == Some(name)),
                None => live.get(index),
            });
            match (twin, rest) {
                // The item is new, so this is its creation.
                (None, _) => {}
                (Some(twin), []) => item.clone_from(twin),
                (twin, _) => keep_live(item, twin, rest),
            }
        }
        _ => {}
    }
}
