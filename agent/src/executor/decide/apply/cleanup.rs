//! Works out the object that a fresh apply of a manifest would give, with what others rightly own
//! carried over.
//!
//! Server-side apply removes only what we alone own. This finds the rest: what a person added, what
//! an earlier manifest shares with another manager, defaults that no longer fit, and whatever the
//! server says stands in the way.

use serde_json::{Map, Value};
use towline_common::model::spec::policy::{Existing, Update};

use super::{defaults, obstacles::Obstacles};
use crate::executor::decide::{
    object::{
        fields::{ListKeys, Manager, Managers, Path, is_leaf},
        kinds::is_built_in,
        managers::{is_catch_all, is_manual_tool_or_installer},
    },
    plan::Target,
};

/// Why a field of the live object is to go.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum RemovalReason {
    /// We alone own it, so an apply removes it.
    Dropped,
    /// An earlier manifest had it, and an apply would not remove it cleanly.
    Shared,
    /// By this person's tool.
    Added(String),
    /// A second item with the key of one of the manifest's, or the manifest's items in another
    /// order.
    Disordered,
    StaleDefault,
    Obstacle,
}

/// Something of the live object's that the cleaned one lacks.
pub(crate) struct RemovedField {
    /// With the indexes of the live object's lists.
    pub(crate) path: Path,
    /// The same, as `managedFields` spells it.
    pub(crate) elements: Vec<String>,
    pub(crate) why: RemovalReason,
}

/// The object as it should be, and what it has lost on the way.
pub(crate) struct Cleaned {
    pub(crate) object: Value,
    pub(crate) removals: Vec<RemovedField>,
}

impl Cleaned {
    pub(crate) fn is_beyond_apply(&self) -> bool {
        self.removals
            .iter()
            .any(|removal| removal.why != RemovalReason::Dropped)
    }
}

/// What one cleanup goes by.
#[derive(Clone, Copy)]
pub(crate) struct Cleanup<'a> {
    pub(crate) target: &'a Target,
    pub(crate) manifest: &'a Value,
    pub(crate) live: &'a Value,
    /// The manifest that the object was last given, if that was another and is known.
    pub(crate) former: Option<&'a Value>,
    pub(crate) obstacles: Option<&'a Obstacles>,
    /// What `obstacles` covers, and has turned out to be none.
    pub(crate) not_obstacles: &'a [Path],
    /// What stays whatever speaks against it.
    pub(crate) kept: &'a [Path],
}

impl<'a> Cleanup<'a> {
    pub(crate) fn new(target: &'a Target, manifest: &'a Value, live: &'a Value) -> Self {
        Self {
            target,
            manifest,
            live,
            former: None,
            obstacles: None,
            not_obstacles: &[],
            kept: &[],
        }
    }
}

pub(crate) fn clean_up(cleanup: Cleanup<'_>) -> Cleaned {
    let Cleanup {
        target,
        manifest,
        live,
        former,
        obstacles,
        not_obstacles,
        kept,
    } = cleanup;
    let managers = Managers::of(live);
    let policy = target.settings.policy;
    let mut walk = Walk {
        target,
        manifest,
        obstacles,
        not_obstacles,
        kept,
        is_shared: policy.existing == Some(Existing::Merge)
            || policy.update == Some(Update::ApplyUnforced),
        is_untracked: managers.ours.is_none()
            && managers.others.iter().all(|other| is_catch_all(other.name)),
        fields: Vec::new(),
        path: Vec::new(),
        elements: Vec::new(),
        removals: Vec::new(),
    };
    let object = walk.merge(
        manifest,
        LiveValue {
            live,
            former,
            managers,
        },
    );
    Cleaned {
        object,
        removals: walk.removals,
    }
}

/// One value of the live object, with what is known of where it came from.
struct LiveValue<'a> {
    live: &'a Value,
    former: Option<&'a Value>,
    managers: Managers<'a>,
}

impl<'a> LiveValue<'a> {
    fn field(&self, key: &str, live: &'a Value) -> Self {
        let former = self.former.and_then(|former| former.get(key));
        Self {
            live,
            former,
            managers: self.managers.below(&format!("f:{key}")),
        }
    }

    fn item(&self, keys: &ListKeys, live: &'a Value) -> Self {
        let former = self.former.and_then(Value::as_array);
        let former =
            former.and_then(|items| items.iter().find(|item| keys.is_same_item(item, live)));
        Self {
            live,
            former,
            managers: self.managers.below(&keys.element(live)),
        }
    }

    /// A default or a webhook brought it, and somebody has only written inside it.
    fn is_only_touched(&self) -> bool {
        let Managers {
            ours,
            patched,
            others,
        } = &self.managers;
        let has_touched = |other: &Manager<'_>| !other.is_apply && !other.has_made();
        let was_ours = ours.is_some() || patched.is_some() || self.former.is_some();
        !was_ours && !others.is_empty() && others.iter().all(has_touched)
    }

    /// Its owners have it as one value.
    fn is_atomic(&self) -> bool {
        self.managers.all().next().is_some() && self.managers.all().all(is_leaf)
    }
}

/// Goes through a live object beside its manifest.
struct Walk<'a> {
    target: &'a Target,
    manifest: &'a Value,
    obstacles: Option<&'a Obstacles>,
    not_obstacles: &'a [Path],
    kept: &'a [Path],
    /// The Work's policy leaves other tools' fields alone.
    is_shared: bool,
    /// The record of managers has been wiped, so nothing says who added what.
    is_untracked: bool,
    /// The path without the indexes of lists.
    fields: Vec<&'a str>,
    path: Path,
    elements: Vec<String>,
    removals: Vec<RemovedField>,
}

impl<'a> Walk<'a> {
    fn in_field<T>(&mut self, key: &'a str, visit: impl FnOnce(&mut Self) -> T) -> T {
        self.fields.push(key);
        let found = self.at(key.into(), format!("f:{key}"), visit);
        self.fields.pop();
        found
    }

    fn at<T>(&mut self, step: String, element: String, visit: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(step);
        self.elements.push(element);
        let found = visit(self);
        self.path.pop();
        self.elements.pop();
        found
    }

    /// Returns what stays of the value.
    fn remove(&mut self, node: &LiveValue<'_>, why: RemovalReason) -> Option<Value> {
        if self.kept.contains(&self.path) {
            return Some(node.live.clone());
        }
        self.removals.push(RemovedField {
            path: self.path.clone(),
            elements: self.elements.clone(),
            why,
        });
        None
    }

    fn merge(&mut self, wanted: &Value, node: LiveValue<'a>) -> Value {
        let earlier = self.removals.len();
        let merged = self.merge_values(wanted, node);
        // An apply that takes the last thing out of a map or a list takes that away too.
        if is_leaf(wanted) || wanted.as_array().is_some_and(Vec::is_empty) {
            for removal in &mut self.removals[earlier..] {
                if removal.why == RemovalReason::Dropped {
                    removal.why = RemovalReason::Shared;
                }
            }
        }
        merged
    }

    fn merge_values(&mut self, wanted: &Value, node: LiveValue<'a>) -> Value {
        match (wanted, node.live) {
            // A map that we gave empty looks like one that is owned whole.
            (Value::Object(fields), _)
                if node.is_atomic() && !(fields.is_empty() && node.managers.ours.is_some()) =>
            {
                wanted.clone()
            }
            (Value::Object(_), Value::Object(live)) => {
                self.merge_fields(wanted, live, &node).into()
            }
            (Value::Array(items), Value::Array(live)) => match ListKeys::of(&node.managers) {
                Some(keys) => self.merge_items(items, live, &keys, &node).into(),
                // Finalizers and owners are never one manager's, whatever is on record.
                None if matches!(self.fields[..], ["metadata", _]) => items
                    .iter()
                    .chain(live.iter().filter(|item| !items.contains(item)))
                    .cloned()
                    .collect(),
                None => {
                    // With no record of its items, an apply would only add to them.
                    if node.managers.all().next().is_none()
                        && !self.is_shared
                        && !is_within(wanted, node.live)
                    {
                        self.removals.push(RemovedField {
                            path: self.path.clone(),
                            elements: Vec::new(),
                            why: RemovalReason::Shared,
                        });
                    }
                    wanted.clone()
                }
            },
            _ => wanted.clone(),
        }
    }

    fn merge_fields(
        &mut self,
        wanted: &Value,
        live: &'a Map<String, Value>,
        node: &LiveValue<'a>,
    ) -> Map<String, Value> {
        let new = wanted
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| !live.contains_key(*key));
        let mut merged: Map<_, _> = new
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        for (key, value) in live {
            let node = node.field(key, value);
            let kept = self.in_field(key, |walk| match wanted.get(key) {
                Some(wanted) => Some(walk.merge(wanted, node)),
                None => walk
                    .extra_field(wanted, node)
                    .or_else(|| walk.state_default(value)),
            });
            merged.extend(kept.map(|kept| (key.clone(), kept)));
        }
        merged
    }

    /// The manifest's items keep its order, and each other item stays behind the one that it
    /// followed.
    fn merge_items(
        &mut self,
        wanted: &[Value],
        live: &'a [Value],
        keys: &ListKeys,
        node: &LiveValue<'a>,
    ) -> Vec<Value> {
        let mut merged: Vec<_> = wanted.iter().map(|item| vec![item.clone()]).collect();
        let mut leading = Vec::new();
        let mut is_matched = vec![false; wanted.len()];
        let mut last_match = None;
        let mut is_disordered = false;
        for (index, item) in live.iter().enumerate() {
            // Where the manifest leaves a key to its default, the item that we wrote is the match.
            let is_ours = |item| node.managers.below(&keys.element(item)).ours.is_some();
            let is_match = |at: &usize| {
                let fits = |item: &&Value| keys.is_same_item(&wanted[*at], item);
                fits(&item) && (is_ours(item) || !live.iter().filter(fits).any(is_ours))
            };
            let next = last_match.map_or(0, |last| last + 1);
            let matching = (next..wanted.len())
                .chain(0..next)
                .filter(|at| !is_matched[*at])
                .find(is_match);
            let is_repeat = matching.is_none() && (0..wanted.len()).any(|at| is_match(&at));
            let node = node.item(keys, item);
            self.at(
                index.to_string(),
                keys.element(item),
                |walk| match matching {
                    Some(matching) => {
                        is_disordered |= matching < next;
                        is_matched[matching] = true;
                        last_match = Some(matching);
                        merged[matching][0] = walk.merge(&wanted[matching], node);
                    }
                    None if is_repeat => is_disordered = true,
                    None => last_match
                        .map_or(&mut leading, |last| &mut merged[last])
                        .extend(walk.extra_item(node)),
                },
            );
        }
        if is_disordered && self.is_open_built_in() && self.fields.first() != Some(&"metadata") {
            self.removals.push(RemovedField {
                path: self.path.clone(),
                elements: Vec::new(),
                why: RemovalReason::Disordered,
            });
        }
        leading
            .into_iter()
            .chain(merged.into_iter().flatten())
            .collect()
    }

    /// What stays of a field that the manifest lacks. `beside` is what the manifest has at that
    /// level.
    fn extra_field(&mut self, beside: &Value, node: LiveValue<'a>) -> Option<Value> {
        if matches!(
            self.fields[..],
            ["status"] | ["spec", "replicas"] | ["metadata", "managedFields"]
        ) {
            return Some(node.live.clone());
        }
        if self
            .obstacles
            .is_some_and(|obstacles| obstacles.has_field(&self.fields))
            && self.may_be_obstacle()
        {
            return self.remove(&node, RemovalReason::Obstacle);
        }
        if defaults::is_superseded(&self.target.id, &self.fields, self.manifest, &node.managers) {
            return self.remove(&node, RemovalReason::Shared);
        }
        let is_claimed = node
            .managers
            .others
            .iter()
            .any(|other| self.may_keep(other.name));
        let is_stale = !is_claimed && self.is_stale(beside, node.live);
        let has_parts = (is_claimed || self.takes_any_key() || node.is_only_touched() && !is_stale)
            && !node.is_atomic();
        match node.live {
            Value::Object(live) if has_parts => {
                let kept = self.merge_fields(&Value::Null, live, &node);
                return (live.is_empty() || !kept.is_empty()).then(|| kept.into());
            }
            Value::Array(live) if has_parts && let Some(keys) = ListKeys::of(&node.managers) => {
                let kept = self.merge_items(&[], live, &keys, &node);
                return (live.is_empty() || !kept.is_empty()).then(|| kept.into());
            }
            _ => {}
        }
        match self.reason_to_go(&node, is_claimed) {
            Some(why) => self.remove(&node, why),
            None if is_stale => self.remove(&node, RemovalReason::StaleDefault),
            None => Some(node.live.clone()),
        }
    }

    /// For a field that has just been removed, and that the server would put back.
    fn state_default(&mut self, live: &Value) -> Option<Value> {
        let default = defaults::to_state(&self.target.id, &self.fields, live)?;
        if let Some(removal) = self
            .removals
            .last_mut()
            .filter(|removal| removal.why == RemovalReason::Dropped)
        {
            removal.why = RemovalReason::Shared;
        }
        Some(default)
    }

    /// An item stays or goes whole: half a container would not be valid.
    fn extra_item(&mut self, mut node: LiveValue<'a>) -> Option<Value> {
        if self
            .obstacles
            .is_some_and(|obstacles| obstacles.has_items_of(&self.fields))
            && self.may_be_obstacle()
        {
            return self.remove(&node, RemovalReason::Obstacle);
        }
        node.managers.others.retain(Manager::has_made);
        let is_claimed = node
            .managers
            .others
            .iter()
            .any(|maker| self.may_keep(maker.name));
        match self.reason_to_go(&node, is_claimed) {
            Some(why) => self.remove(&node, why),
            None if !is_claimed && self.is_unaccounted() => {
                self.remove(&node, RemovalReason::StaleDefault)
            }
            None => Some(node.live.clone()),
        }
    }

    /// `is_claimed` says that a manager has it who may keep it.
    fn reason_to_go(&self, node: &LiveValue<'_>, is_claimed: bool) -> Option<RemovalReason> {
        let Managers {
            ours,
            patched,
            others,
        } = &node.managers;
        if is_claimed {
            // A value that is still the earlier manifest's came from there, whoever else has
            // applied it since.
            let is_ours = node
                .former
                .is_some_and(|former| is_within(former, node.live));
            return (is_ours && self.target.settings.policy.update != Some(Update::ApplyUnforced))
                .then_some(RemovalReason::Shared);
        }
        if ours.is_some() && patched.is_none() && others.is_empty() {
            return Some(RemovalReason::Dropped);
        }
        if ours.is_some() || node.former.is_some() {
            return Some(RemovalReason::Shared);
        }
        let tool = others
            .iter()
            .find(|other| !is_catch_all(other.name) && is_manual_tool_or_installer(other.name));
        tool.map(|tool| RemovalReason::Added(tool.name.into()))
    }

    /// Whether what this manager has added here stays.
    fn may_keep(&self, manager: &str) -> bool {
        let id = &self.target.id;
        // People pause, restart and fill in certificates by hand, and mean it.
        let is_meant = matches!(
            self.fields[..],
            ["spec", "paused" | "suspend" | "restartAt"] | [.., "caBundle"]
        );
        let is_judged = self.is_open_built_in()
            || !is_built_in(&id.group) && self.fields.first() == Some(&"spec");
        !is_catch_all(manager)
            && (!is_manual_tool_or_installer(manager)
                || self.is_shared
                || self.takes_any_key()
                || is_meant
                || !is_judged)
    }

    /// One that is found to be no obstacle is then judged as any other.
    fn may_be_obstacle(&self) -> bool {
        !self.takes_any_key() && !self.not_obstacles.contains(&self.path)
    }

    /// Labels, annotations and the like, and the keys of a ConfigMap or a Secret.
    fn takes_any_key(&self) -> bool {
        let is_mark = |pair: &[&str]| matches!(pair, ["metadata", "labels" | "annotations"]);
        matches!(
            self.fields[..],
            ["metadata" | "data" | "binaryData", ..] | [.., "metadata"]
        ) || self.fields.windows(2).any(is_mark)
    }

    fn is_open_built_in(&self) -> bool {
        is_built_in(&self.target.id.group) && !self.target.has_immutable_spec()
    }

    /// With the record of managers gone, whether what stands here beyond the manifest may be
    /// anybody's doing.
    fn is_unaccounted(&self) -> bool {
        self.is_untracked
            && self.is_open_built_in()
            && !self.is_shared
            && !self.takes_any_key()
            && defaults::is_written_whole(&self.target.id, &self.fields)
    }

    fn is_stale(&self, beside: &Value, live: &Value) -> bool {
        self.is_unaccounted()
            || beside.is_object() && defaults::is_stale(self.target, &self.fields, beside, live)
    }
}

/// Whether `live` is `written` but for defaults.
fn is_within(written: &Value, live: &Value) -> bool {
    match (written, live) {
        (Value::Object(written), Value::Object(live)) => written
            .iter()
            .all(|(key, value)| live.get(key).is_none_or(|live| is_within(value, live))),
        (Value::Array(written), Value::Array(live)) => {
            written.len() == live.len()
                && written
                    .iter()
                    .zip(live)
                    .all(|(written, live)| is_within(written, live))
        }
        _ => written == live,
    }
}
