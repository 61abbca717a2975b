//! What the Works on this agent need to know of each other.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use tokio::{sync::Notify, time::Instant};
use towline_common::model::{
    bundle::Digest,
    manifest::{ObjectHashes, ObjectId},
    names::Name,
    spec::removal::{deletes_others, is_same_object},
};
use towline_proto::v1::{Dependency, Directive};

use super::{
    decide::{
        object::{live::Stamp, ownership::OwnerIntent, text::JsonText},
        pass::holds::Holds,
        plan::ApplyPlan,
        state::{
            desired::{Content, Desired},
            progress::{Progress, contents, kept_contents},
        },
    },
    transfer::Transfer,
};
use crate::{
    deadline::Deadline,
    freezes::{Freeze, Freezes},
    work::WorkKey,
};

const NOT_HEALTHY: &str = "is not Healthy on this cluster";

/// All Works, under one lock.
#[derive(Default)]
pub(super) struct Registry {
    pub(super) works: HashMap<WorkKey, WorkEntry>,
    /// Directives whose bundle has yet to arrive. A hash table would keep the room of the largest
    /// batch for good.
    pub(super) incoming: BTreeMap<WorkKey, Incoming>,
    /// Every object in an enforced or a latest revision, with its Work.
    objects: BTreeSet<(Arc<ObjectId>, WorkKey)>,
    /// The Works that are leaving and depend on others.
    leaving_dependents: BTreeSet<WorkKey>,
    /// How many whole batches of directives have come since the agent started.
    pub(super) batches: u64,
    pub(super) freezes: Freezes,
    /// Takes the place of `freezes` with the next batch.
    pub(super) next_freezes: Option<Freezes>,
    /// The workspace that the cluster has joined.
    owner: String,
}

/// One Work, as its task, the link, the saver and the other Works see it.
pub(super) struct WorkEntry {
    pub(super) desired: Arc<Desired>,
    pub(super) progress: Arc<Progress>,
    /// A directive that is older than the one held, which means that the broker's store has gone
    /// back in time.
    pub(super) refused: Option<Arc<Desired>>,
    pub(super) wake: Arc<Notify>,
    /// The trace that the directive came in, until it has been carried out. It is not saved.
    pub(super) traceparent: Box<str>,
    /// The batch that brought the directive. Saved ones count as of the first.
    pub(super) batch: u64,
    /// The sequence at which the Work is Healthy now, if it is.
    pub(super) healthy_at: Option<u64>,
    /// The revision at which it is Healthy, while a hold keeps a later directive back.
    pub(super) healthy_under_hold: Option<u32>,
    /// A freeze that stopped repair, and was lifted with a change on its way. Repair would bring
    /// back what that change replaces, over a hotfix.
    pub(super) lifted_stop: Option<Arc<Freeze>>,
    /// The sequence of a tombstone that has been carried out.
    pub(super) removed_at: Option<u64>,
    /// These count the changes to what is saved, and how many of them the member has.
    pub(super) version: u64,
    pub(super) saved: u64,
    /// The plans whose objects are in the registry's index.
    indexed_plans: Vec<Arc<ApplyPlan>>,
}

/// A directive whose bundle is being received.
pub(super) struct Incoming {
    pub(super) directive: Directive,
    /// As in `Desired`.
    pub(super) start_by: Option<Deadline>,
    /// The batch that brought it, or the first directive that it replaced as that waited.
    pub(super) batch: u64,
    pub(super) transfer: Transfer,
    /// Of the objects in its bundle, if the broker has told them.
    pub(super) object_hashes: Option<ObjectHashes>,
}

impl Incoming {
    /// Whether its bundle may have the object, or one that would be deleted with it.
    pub(super) fn may_want(&self, id: &ObjectId) -> bool {
        let hashes = self.object_hashes.as_ref();
        deletes_others(id) || hashes.is_none_or(|hashes| hashes.may_include(id))
    }
}

fn plan_of(content: &Content) -> Option<&Arc<ApplyPlan>> {
    content.plan.as_ref().ok()
}

impl WorkEntry {
    pub(super) fn new(desired: Arc<Desired>, progress: Progress, batch: u64) -> Self {
        let progress = Arc::new(progress);
        Self {
            desired,
            progress,
            refused: None,
            wake: Arc::default(),
            traceparent: Box::default(),
            batch,
            healthy_at: None,
            healthy_under_hold: None,
            lifted_stop: None,
            removed_at: None,
            version: 0,
            saved: 0,
            indexed_plans: Vec::new(),
        }
    }

    pub(super) fn contents(&self) -> impl Iterator<Item = &Arc<Content>> {
        contents(&self.desired, &self.progress)
    }

    /// A bundle that need not be sent again.
    pub(super) fn content_at_hand(&self, digest: Digest) -> Option<&Arc<Content>> {
        let refused = self.refused.iter().flat_map(|desired| &desired.content);
        let mut contents = kept_contents(&self.desired, &self.progress).chain(refused);
        contents.find(|content| content.digest() == digest)
    }

    pub(super) fn has_change_to_begin(&self) -> bool {
        self.progress.has_yet_to_begin(&self.desired)
    }

    fn wants(&self, id: &ObjectId) -> bool {
        let plan = self.desired.content.as_deref().and_then(plan_of);
        !self.desired.is_disputed() && plan.is_some_and(|plan| plan.wants(id))
    }
}

impl Registry {
    pub(super) fn new(owner: &str, freezes: Freezes) -> Self {
        Self {
            freezes,
            owner: owner.into(),
            ..Self::default()
        }
    }

    /// A Work that has a change on its way keeps the stop that this lifts.
    pub(super) fn replace_freezes(&mut self, freezes: Freezes) {
        let now = Instant::now();
        for (key, entry) in &mut self.works {
            let stop_in = |list: &Freezes| {
                let strictest = list.on(key, &self.owner, now);
                strictest.filter(|it| it.stops_repair()).cloned()
            };
            let awaits_change = self.incoming.contains_key(key) || entry.has_change_to_begin();
            if awaits_change
                && stop_in(&freezes).is_none()
                && let Some(stop) = stop_in(&self.freezes)
            {
                entry.lifted_stop = Some(stop);
            }
        }
        self.freezes = freezes;
    }

    /// After a restart a lifted stop is a freeze of its Work, until the broker sends the change.
    pub(super) fn freezes_to_save(&self) -> Freezes {
        let mut freezes = self.freezes.clone();
        for (key, entry) in &self.works {
            if let Some(stop) = &entry.lifted_stop {
                freezes.list.push(Arc::new(stop.narrowed_to(key)));
            }
        }
        freezes
    }

    pub(super) fn holds_on(&self, key: &WorkKey, desired: &Desired) -> Holds {
        let start_by = desired.start_by;
        let entry = self.works.get(key);
        let lifted_stop = entry.and_then(|entry| entry.lifted_stop.as_ref());
        // It stays in full force until the change is here.
        let lasting_stop = lifted_stop.filter(|_| self.incoming.contains_key(key));
        let freeze = lasting_stop.or_else(|| self.freezes.on(key, &self.owner, Instant::now()));
        Holds {
            freeze: freeze.cloned(),
            is_window_closed: start_by.is_some_and(Deadline::has_passed_by_either_clock),
            has_lifted_stop: lifted_stop.is_some(),
        }
    }

    /// Whether a hold keeps the Work from doing what its latest directive asks.
    fn is_held(&self, key: &WorkKey, entry: &WorkEntry) -> bool {
        let holds = self.holds_on(key, &entry.desired);
        holds.stops_repair() || holds.keeps_back(&entry.desired, &entry.progress)
    }

    /// Brings the index of objects in line with a Work's entry.
    pub(super) fn reindex(&mut self, key: &WorkKey) {
        let Some(entry) = self.works.get_mut(key) else {
            return;
        };
        let directive = &entry.desired.directive;
        // One that is in dispute may stay so for good.
        if directive.tombstone.is_some()
            && !directive.dependencies.is_empty()
            && !entry.desired.is_disputed()
        {
            self.leaving_dependents.insert(key.clone());
        } else {
            self.leaving_dependents.remove(key);
        }
        let mut plans: Vec<_> = entry
            .contents()
            .filter_map(|content| plan_of(content))
            .cloned()
            .collect();
        plans.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let indexed = entry.indexed_plans.iter().map(Arc::as_ptr);
        if plans.iter().map(Arc::as_ptr).eq(indexed) {
            return;
        }
        for target in entry.indexed_plans.iter().flat_map(|plan| &plan.targets) {
            self.objects.remove(&(target.id.clone(), key.clone()));
        }
        for target in plans.iter().flat_map(|plan| &plan.targets) {
            self.objects.insert((target.id.clone(), key.clone()));
        }
        entry.indexed_plans = plans;
    }

    /// The Work's task sees that it is gone, and ends.
    pub(super) fn remove(&mut self, key: &WorkKey) {
        let Some(entry) = self.works.remove(key) else {
            return;
        };
        self.leaving_dependents.remove(key);
        for target in entry.indexed_plans.iter().flat_map(|plan| &plan.targets) {
            self.objects.remove(&(target.id.clone(), key.clone()));
        }
        entry.wake.notify_one();
    }

    pub(super) fn works_naming<'a>(
        &'a self,
        id: &'a ObjectId,
    ) -> impl Iterator<Item = (&'a WorkKey, &'a WorkEntry)> {
        let objects = self
            .objects
            .range((Arc::new(id.clone()), WorkKey::default())..)
            .take_while(|(declared, _)| is_same_object(declared, id));
        objects.filter_map(|(_, work)| self.works.get_key_value(work))
    }

    pub(super) fn owner_of(&self, stamp: &Stamp) -> Option<(&WorkKey, &WorkEntry)> {
        self.works.get_key_value(&stamp.work_key())
    }

    pub(super) fn owner_intent(&self, stamp: &Stamp, id: &ObjectId) -> OwnerIntent {
        if self.incoming.contains_key(&stamp.work_key()) || self.batches == 0 {
            return OwnerIntent::Unsettled;
        }
        let Some((key, entry)) = self.owner_of(stamp) else {
            return OwnerIntent::NotHere;
        };
        let content = entry.desired.content.as_ref();
        let is_unreadable = content.is_some_and(|content| content.plan.is_err());
        if entry.wants(id) {
            OwnerIntent::Wants
        } else if entry.desired.directive.suspend || is_unreadable || self.is_held(key, entry) {
            OwnerIntent::Unsettled
        } else {
            OwnerIntent::Releases
        }
    }

    /// Another Work of the workspace that wants an object which `work` is letting go of.
    pub(super) fn new_owner(&self, work: &WorkKey, id: &ObjectId) -> Option<Name> {
        let mut others = self
            .works_naming(id)
            .filter(|(other, _)| *other != work && other.workspace == work.workspace);
        others
            .find(|(_, entry)| entry.wants(id))
            .map(|(other, _)| other.name.clone())
    }

    /// The other Works that would write this object, each with its manifest for it.
    pub(super) fn other_manifests(
        &self,
        work: &WorkKey,
        id: &ObjectId,
    ) -> Vec<(WorkKey, JsonText)> {
        let others = self
            .works_naming(id)
            .filter(|(other, entry)| *other != work && entry.wants(id));
        let manifest = |(other, entry): (&WorkKey, &WorkEntry)| {
            let plan = entry.desired.content.as_deref().and_then(plan_of)?;
            let target = plan.matching(id).find(|target| !target.creates_only())?;
            Some((other.clone(), target.text().clone()))
        };
        others.filter_map(manifest).collect()
    }

    pub(super) fn names_any(&self, matches: impl Fn(&ObjectId) -> bool) -> bool {
        self.objects.iter().any(|(id, _)| matches(id))
    }

    /// Whether this Work's next revision is still being received, or a Work that came no later than
    /// this one and could take over an object that is `leaving`.
    pub(super) fn is_receiving_heir<'a>(
        &self,
        key: &WorkKey,
        entry: &WorkEntry,
        leaving: &(impl Iterator<Item = &'a ObjectId> + Clone),
    ) -> bool {
        let could_take_over = |incoming: &Incoming| {
            incoming.batch <= entry.batch && leaving.clone().any(|id| incoming.may_want(id))
        };
        self.incoming.contains_key(key) || self.incoming.values().any(could_take_over)
    }

    /// Why a dependency is not met, if it is not. `awaited` is how it was when the dependent was
    /// applied.
    pub(super) fn unmet(
        &self,
        dependency: &WorkKey,
        awaited: Option<&Dependency>,
    ) -> Option<String> {
        if self.incoming.contains_key(dependency) {
            return Some("is still being received".into());
        }
        let Some(entry) = self.works.get(dependency) else {
            return Some("is not assigned to this cluster".into());
        };
        let Directive {
            uid,
            revision,
            sequence,
            tombstone,
            ..
        } = &entry.desired.directive;
        let is_healthy = entry.healthy_at == Some(*sequence);
        let Some(awaited) = awaited.filter(|_| tombstone.is_none()) else {
            return (!is_healthy).then(|| NOT_HEALTHY.into());
        };
        // What a hold keeps back counts as never sent.
        let revision = entry.healthy_under_hold.unwrap_or(*revision);
        if awaited.uid == *uid && awaited.revision > revision {
            return Some(format!(
                "has yet to bring revision {} to this cluster",
                awaited.revision
            ));
        }
        (!is_healthy && entry.healthy_under_hold.is_none()).then(|| NOT_HEALTHY.into())
    }

    /// A Work that must finish leaving before this one starts to. Works that wait for each other go
    /// together.
    pub(super) fn leaving_dependent(&self, work: &WorkKey) -> Option<Name> {
        let mut dependents = self.leaving_dependents_of(work);
        dependents
            .find(|dependent| !self.is_removed_after(dependent, work))
            .map(|dependent| dependent.name.clone())
    }

    fn leaving_dependents_of<'a>(&'a self, work: &'a WorkKey) -> impl Iterator<Item = &'a WorkKey> {
        let depends = move |entry: &WorkEntry| {
            let Directive {
                sequence,
                dependencies,
                ..
            } = &entry.desired.directive;
            entry.removed_at != Some(*sequence)
                && dependencies
                    .iter()
                    .any(|dependency| *dependency.name == *work.name)
        };
        let neighbours = self
            .leaving_dependents
            .iter()
            .filter(move |other| other.workspace == work.workspace);
        neighbours.filter(move |other| self.works.get(other).is_some_and(depends))
    }

    fn is_removed_after(&self, work: &WorkKey, other: &WorkKey) -> bool {
        let mut seen = BTreeSet::new();
        let mut pending = vec![work];
        while let Some(next) = pending.pop() {
            pending.extend(
                self.leaving_dependents_of(next)
                    .filter(|dependent| seen.insert(*dependent)),
            );
        }
        seen.contains(other)
    }
}
