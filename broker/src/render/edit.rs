//! The change that one override makes: read from its text, and made within bounds.

use json_patch::{
    PatchOperation,
    jsonptr::{Pointer, Token},
};
use serde_json::Value;
use towline_common::model::{
    AtField, Invalid,
    evaluator::guard,
    manifest::{MAX_OBJECT_BYTES, MAX_OBJECT_DEPTH, MAX_WORK_BYTES, depth, documents},
    text::quote,
};
use towline_proto::v1::{ImageOverride, Override};

use super::images;

pub(super) enum Edit {
    /// With its size.
    Merge(Value, usize),
    Json(Vec<PatchOperation>),
    Images(Vec<ImageOverride>),
}

/// A few lines of patch can double an object again and again, or be multiplied by ten thousand objects.
#[derive(Default)]
pub(super) struct Budget {
    /// No less than the size of the object at hand.
    object: usize,
    /// Bytes that edits have read or written, over all objects.
    handled: usize,
}

impl Budget {
    const MAX_HANDLED_BYTES: usize = 4 * MAX_WORK_BYTES;
    /// What one override on one object counts for, however little it does.
    const MIN_EDIT_BYTES: usize = 256;

    pub(super) fn begin_object(&mut self, bytes: usize) {
        self.object = bytes;
    }

    fn handle(&mut self, bytes: usize) -> Result<(), String> {
        self.handled += bytes;
        if self.handled > Self::MAX_HANDLED_BYTES {
            let most = Self::MAX_HANDLED_BYTES >> 20;
            return Err(format!(
                "the overrides handle more than the limit of {most} MiB; narrow their `match`"
            ));
        }
        Ok(())
    }

    /// What is replaced is not subtracted, so this lets pass twice the limit. The exact size is checked at the end.
    fn grow(&mut self, bytes: usize) -> Result<(), String> {
        self.object += bytes;
        if self.object > 2 * MAX_OBJECT_BYTES {
            return Err(format!(
                "the result is over the limit of {} MiB for an object",
                MAX_OBJECT_BYTES >> 20
            ));
        }
        self.handle(bytes)
    }
}

impl Edit {
    pub(super) fn read(of: &Override) -> Result<Self, Invalid> {
        let field = if of.json_patch.is_empty() {
            "mergePatch"
        } else {
            "jsonPatch"
        };
        guard(|| Self::read_unguarded(of))
            .map_err(|panicked| Invalid::new(field, panicked.to_string()))?
    }

    fn read_unguarded(of: &Override) -> Result<Self, Invalid> {
        match (
            of.merge_patch.as_str(),
            of.json_patch.as_str(),
            &of.images[..],
        ) {
            ("", "", []) => Err(Invalid::new(
                "mergePatch",
                "one of mergePatch, jsonPatch and images is required",
            )),
            (text, "", []) => merge_patch(text)
                .map(|patch| Self::Merge(patch, text.len()))
                .at("mergePatch"),
            ("", text, []) => json_patch(text).map(Self::Json).at("jsonPatch"),
            ("", "", list) => images::check(list).map(|()| Self::Images(list.to_vec())),
            (.., list) => Err(Invalid::new(
                if list.is_empty() {
                    "jsonPatch"
                } else {
                    "images"
                },
                "an override takes only one of mergePatch, jsonPatch and images",
            )),
        }
    }

    pub(super) fn field(&self) -> &'static str {
        match self {
            Self::Merge(..) => "mergePatch",
            Self::Json(_) => "jsonPatch",
            Self::Images(_) => "images",
        }
    }

    /// Stores a patch as compact JSON with sorted keys, so that its spelling makes no new revision.
    pub(super) fn write(&self, to: &mut Override) {
        match self {
            Self::Merge(patch, _) => to.merge_patch = patch.to_string(),
            Self::Json(steps) => to.json_patch = serde_json::json!(steps).to_string(),
            Self::Images(_) => {}
        }
    }

    /// All that it can put into an object.
    pub(super) fn values(&self) -> Vec<Value> {
        match self {
            Self::Merge(patch, _) => vec![patch.clone()],
            Self::Json(steps) => steps.iter().filter_map(written).cloned().collect(),
            Self::Images(list) => list
                .iter()
                .flat_map(|image| [&image.new_name, &image.new_tag])
                .map(|text| text.as_str().into())
                .collect(),
        }
    }

    /// After an error the object is half edited.
    pub(super) fn apply(&self, object: &mut Value, budget: &mut Budget) -> Result<(), String> {
        guard(|| self.apply_unguarded(object, budget)).map_err(|panicked| panicked.to_string())?
    }

    fn apply_unguarded(&self, object: &mut Value, budget: &mut Budget) -> Result<(), String> {
        budget.handle(Budget::MIN_EDIT_BYTES)?;
        match self {
            Self::Merge(patch, bytes) => budget
                .grow(*bytes)
                .map(|()| json_patch::merge(object, patch)),
            Self::Json(steps) => steps.iter().enumerate().try_for_each(|(index, step)| {
                let path = || quote(step.path().as_str());
                apply_operation(object, step, budget)
                    .map_err(|problem| format!("operation {index} at {}: {problem}", path()))
            }),
            Self::Images(list) => {
                budget.handle(budget.object)?;
                images::replace(object, list, &mut |bytes| budget.grow(bytes))
            }
        }
    }
}

fn written(step: &PatchOperation) -> Option<&Value> {
    match step {
        PatchOperation::Add(add) => Some(&add.value),
        PatchOperation::Replace(replace) => Some(&replace.value),
        _ => None,
    }
}

pub(super) fn source(step: &PatchOperation) -> Option<&Pointer> {
    match step {
        PatchOperation::Move(moved) => Some(&moved.from),
        PatchOperation::Copy(copied) => Some(&copied.from),
        _ => None,
    }
}

fn apply_operation(
    object: &mut Value,
    step: &PatchOperation,
    budget: &mut Budget,
) -> Result<(), String> {
    budget.handle(step.path().as_str().len() + size_of::<PatchOperation>())?;
    budget.handle(match step {
        PatchOperation::Test(test) => test.value.to_string().len(),
        PatchOperation::Replace(_) => 0,
        PatchOperation::Move(moved) => shifted(object, &moved.from) + shifted(object, &moved.path),
        _ => shifted(object, step.path()),
    })?;
    if let Some(value) = written(step).or_else(|| object.pointer(source(step)?.as_str())) {
        if step.path().count() + depth(value) > MAX_OBJECT_DEPTH {
            return Err(format!(
                "nesting is over the limit of {MAX_OBJECT_DEPTH} levels"
            ));
        }
        budget.grow(value.to_string().len())?;
    }
    json_patch::patch_unsafe(object, std::slice::from_ref(step)).map_err(|error| match error.kind {
        json_patch::PatchErrorKind::InvalidPointer => "the object has no such path".into(),
        json_patch::PatchErrorKind::InvalidFromPointer => "the object has nothing at `from`".into(),
        other => other.to_string(),
    })
}

/// How many items of a list move when one is added or removed at `place`.
fn shifted(object: &Value, place: &Pointer) -> usize {
    let after = |(list, index): (&Pointer, Token)| {
        let items = object.pointer(list.as_str())?.as_array()?;
        items.len().checked_sub(index.encoded().parse().ok()?)
    };
    place.split_back().and_then(after).unwrap_or(0)
}

fn one_document(text: &str) -> Result<Value, String> {
    match &mut documents(text)
        .take(2)
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| error.to_string())?[..]
    {
        [only] => Ok(only.value.take()),
        _ => Err("it must be one YAML or JSON document".into()),
    }
}

fn merge_patch(text: &str) -> Result<Value, String> {
    let patch = one_document(text)?;
    if patch.is_object() {
        Ok(patch)
    } else {
        Err("it must be a map; a list of operations goes in jsonPatch".into())
    }
}

fn json_patch(text: &str) -> Result<Vec<PatchOperation>, String> {
    let Value::Array(steps) = one_document(text)? else {
        return Err("it must be a list of operations; a map goes in mergePatch".into());
    };
    let read =
        |(index, step)| operation(step).map_err(|problem| format!("operation {index}: {problem}"));
    steps.into_iter().enumerate().map(read).collect()
}

/// serde would let a misspelt field pass, and quote a misplaced value.
fn operation(step: Value) -> Result<PatchOperation, String> {
    let fields: &[&str] = match step["op"].as_str() {
        Some("add" | "replace" | "test") => &["op", "path", "value"],
        Some("move" | "copy") => &["op", "path", "from"],
        Some("remove") => &["op", "path"],
        _ => return Err("op must be one of add, remove, replace, move, copy and test".into()),
    };
    if let Some(missing) = fields.iter().find(|field| step.get(field).is_none()) {
        return Err(format!("{missing} is required"));
    }
    if let Some(extra) = step
        .as_object()
        .into_iter()
        .flat_map(|map| map.keys())
        .find(|key| !fields.contains(&&***key))
    {
        return Err(format!("unknown field {}", quote(extra)));
    }
    serde_json::from_value(step)
        .map_err(|_| "path and from must be JSON pointers, such as /spec/replicas".into())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn edited(change: &Override, mut object: Value) -> Result<Value, String> {
        let edit = Edit::read_unguarded(change).map_err(|invalid| invalid.to_string())?;
        edit.apply_unguarded(&mut object, &mut Budget::default())
            .map(|()| object)
    }

    fn value() -> impl Strategy<Value = Value> {
        select(vec![json!(null), json!(1), json!("é"), json!([0, [1]])]).prop_recursive(
            3,
            16,
            3,
            |inner| {
                prop_oneof![
                    prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                    prop::collection::vec((select(&["a", "0", "", "/"][..]), inner), 0..4)
                        .prop_map(Value::from_iter),
                ]
            },
        )
    }

    fn step() -> impl Strategy<Value = Value> {
        const TOKENS: &[&str] = &[
            "/a",
            "/a",
            "/0",
            "/0",
            "/1",
            "/-",
            "/",
            "/~1",
            "/~",
            "/01",
            "/18446744073709551615",
        ];
        let pointer =
            || prop::collection::vec(select(TOKENS), 0..3).prop_map(|tokens| tokens.concat());
        let op = select(&["add", "replace", "test", "move", "copy", "remove"][..]);
        (op, pointer(), pointer(), value()).prop_map(|(op, path, from, value)| match op {
            "move" | "copy" => json!({"op": op, "path": path, "from": from}),
            "remove" => json!({"op": op, "path": path}),
            _ => json!({"op": op, "path": path, "value": value}),
        })
    }

    fn seeded() -> ProptestConfig {
        ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_json_patch_does_what_the_library_does(steps in prop::collection::vec(step(), 1..4), inner in value()) {
            let object = json!({"a": inner, "0": [0, {"a": 1}]});
            let mut expected = object.clone();
            let patch = serde_json::from_value::<Vec<PatchOperation>>(json!(steps));
            let is_applied = patch.is_ok_and(|patch| json_patch::patch_unsafe(&mut expected, &patch).is_ok());
            let change = Override { json_patch: json!(steps).to_string(), ..Override::default() };
            prop_assert_eq!(edited(&change, object).ok(), is_applied.then_some(expected));
        }

        #[test]
        fn a_merge_patch_changes_nothing_the_second_time(patch in value(), inner in value()) {
            let change = Override { merge_patch: json!({"a": patch}).to_string(), ..Override::default() };
            let once = edited(&change, json!({"a": inner})).unwrap();
            prop_assert_eq!(edited(&change, once.clone()), Ok(once));
        }
    }

    #[test]
    fn moving_the_items_of_a_long_list_counts() {
        let steps = json!(vec![
            json!({"op": "move", "from": "/a/0", "path": "/a/1"});
            1000
        ]);
        let change = Override {
            json_patch: steps.to_string(),
            ..Override::default()
        };
        assert!(
            edited(&change, json!({"a": vec![0; 500_000]}))
                .unwrap_err()
                .contains("handle more than the limit")
        );
    }
}
