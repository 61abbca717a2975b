//! Reads the watches and the registry into the snapshots that the decisions go by.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towline_common::model::{
    manifest::ObjectId,
    spec::removal::{contains, deletes_others},
};

use super::{
    WorkHandle,
    queue::Destination,
    subscriptions::{MissingKind, Source, Subscriptions},
};
use crate::{
    executor::{
        decide::{
            apply::namespaces,
            object::{live::Live, ownership::own_stamp},
            pass::{
                Pass,
                prune::{OtherWorks, new_owner_questions},
                request::PruneRequest,
                snapshot::{
                    ApplySnapshot, Listing, NewOwner, Observation, Preconditions, SharedNamespace,
                    WatchState,
                },
            },
            plan::{ApplyPlan, Collection, Role, Target},
            state::{desired::Desired, work::WorkState},
        },
        watches::Watch,
    },
    work::WorkKey,
};

/// Gathers one snapshot. It copies no object: the snapshot shares them with the watches.
pub(super) struct Gatherer<'w, 'a> {
    work: &'w WorkHandle,
    state: &'a WorkState,
    subscriptions: &'a mut Subscriptions,
    pass: &'a mut Pass,
    sources: Vec<WatchState>,
    /// For each of `sources` that is served, where its requests go.
    destinations: Vec<Option<Destination>>,
}

impl<'w, 'a> Gatherer<'w, 'a> {
    pub(super) fn new(
        work: &'w WorkHandle,
        state: &'a WorkState,
        subscriptions: &'a mut Subscriptions,
        pass: &'a mut Pass,
    ) -> Self {
        Self {
            work,
            state,
            subscriptions,
            pass,
            sources: Vec::new(),
            destinations: Vec::new(),
        }
    }

    pub(super) fn into_destinations(self) -> Vec<Option<Destination>> {
        self.destinations
    }

    /// Returns its index.
    fn add_source(&mut self, Source { state, watch }: Source) -> usize {
        self.destinations.push(match &state {
            WatchState::Served(view) => Some(Destination {
                resource: view.resource.clone(),
                watch,
            }),
            _ => None,
        });
        self.sources.push(state);
        self.sources.len() - 1
    }

    fn watch(&self, source: usize) -> Option<&Watch> {
        self.destinations[source].as_ref()?.watch.as_deref()
    }

    fn observe(&self, source: usize, id: &ObjectId) -> Observation {
        Observation {
            source,
            live: self.watch(source).and_then(|watch| watch.get(id)),
        }
    }

    pub(super) fn apply_snapshot(
        &mut self,
        plan: &ApplyPlan,
        desired: &'w Desired,
        is_stopped: bool,
        version_to_save: u64,
    ) -> ApplySnapshot<'w> {
        let mut snapshot = ApplySnapshot {
            owner: &self.work.owner,
            desired,
            is_stopped,
            default_settle: self.work.executor.context.default_settle,
            active_since: self.subscriptions.since,
            sources: Vec::new(),
            objects: vec![Observation::default(); plan.targets.len()],
            ended: BTreeMap::new(),
            other_owners: BTreeMap::new(),
            mislabelled: BTreeMap::new(),
            is_revision_saved: false,
            saved_progress: None,
        };
        let mut by_collection = vec![None; plan.collections.len()];
        // In the order of the apply, so that the earliest objects get the watches if there are too
        // few.
        for &index in &plan.order {
            let target = &plan.targets[index];
            if target.role == Role::Dormant {
                continue;
            }
            let collection = &plan.collections[target.collection];
            let source = if target.is_observed() || self.state.objects[index].is_watched_by_name {
                self.open(collection, Some(&target.id.name))
            } else {
                *by_collection[target.collection].get_or_insert_with(|| self.open(collection, None))
            };
            let observation = self.observe(source, &target.id);
            self.add_details(index, target, &observation, &mut snapshot);
            snapshot.objects[index] = observation;
        }
        snapshot.sources = std::mem::take(&mut self.sources);
        self.work.with_entry(|entry| {
            snapshot.is_revision_saved = entry.saved >= version_to_save;
            if entry.saved >= entry.version {
                snapshot.saved_progress = Some(entry.progress.clone());
            }
        });
        snapshot
    }

    fn open(&mut self, collection: &Collection, name: Option<&str>) -> usize {
        let source = self
            .subscriptions
            .open(self.work, collection, name, self.pass);
        self.add_source(source)
    }

    /// Adds what only a few objects need, so that the rest take no lock on the registry.
    fn add_details(
        &self,
        index: usize,
        target: &Target,
        observation: &Observation,
        snapshot: &mut ApplySnapshot<'_>,
    ) {
        let WatchState::Served(view) = &self.sources[observation.source] else {
            return;
        };
        let Some(live) = observation.latest(view, &self.state.objects[index]) else {
            if target.is_run()
                && let Some(watch) = self.watch(observation.source)
                && let Some(job) = watch.take_ended(&target.id)
            {
                snapshot.ended.insert(index, job);
            }
            return;
        };
        let key = &self.work.owner.work;
        let registry = &self.work.executor.registry;
        // `Owner::ownership` settles every other case before it asks what the owner intends.
        if let Some(stamp) = &live.stamp
            && !stamp.released
            && (stamp.work != key.name || stamp.workspace != key.workspace)
            && *stamp.broker == self.work.owner.broker
            && !target.id.is("", "Namespace")
            && own_stamp(&target.id, live).is_some()
        {
            let real_id = ObjectId {
                namespace: live.namespace.to_string(),
                ..ObjectId::clone(&target.id)
            };
            let intent = registry.lock().owner_intent(stamp, &real_id);
            snapshot.other_owners.insert(index, intent);
        }
        if namespaces::needs_labels(target, live, key) {
            let registry = registry.lock();
            let others = registry.other_manifests(key, &target.id);
            let is_changing = |work| registry.incoming.contains_key(work);
            let may_change = is_changing(key) || others.iter().any(|(other, _)| is_changing(other));
            let shared = SharedNamespace { others, may_change };
            snapshot.mislabelled.insert(index, shared);
        }
    }

    pub(super) fn listings(&mut self, collections: BTreeSet<Collection>) -> Vec<Listing> {
        // Once the revision has been Healthy, nothing is lost if a kind is wrongly said to be
        // missing.
        let missing = if self.state.progress.was_healthy() {
            MissingKind::Believe
        } else {
            MissingKind::Confirm
        };
        // One watch may cover the collections of many namespaces.
        let mut searched = BTreeSet::new();
        let mut listings = Vec::new();
        for collection in collections {
            let Source { state, watch } =
                self.subscriptions
                    .open_any_version(self.work, &collection, missing, self.pass);
            let mut stamped = Vec::new();
            if let Some(watch) = watch
                && searched.insert(Arc::as_ptr(&watch).addr())
            {
                stamped = watch.stamped_for(&self.work.owner.work);
            }
            listings.push(Listing {
                collection,
                state,
                stamped,
            });
        }
        listings
    }

    /// Returns the sources, and what they show of each prune candidate.
    pub(super) fn observe_candidates(
        &mut self,
    ) -> (Vec<WatchState>, BTreeMap<Arc<ObjectId>, Observation>) {
        let state = self.state;
        let mut by_collection = BTreeMap::new();
        let mut observations = Vec::with_capacity(state.progress.prune_candidates.len());
        for (id, candidate) in &state.progress.prune_candidates {
            let source = *by_collection
                .entry(candidate.collection(id))
                .or_insert_with_key(|collection| {
                    let source = self.subscriptions.open_any_version(
                        self.work,
                        collection,
                        MissingKind::Confirm,
                        self.pass,
                    );
                    self.add_source(source)
                });
            observations.push((id.clone(), self.observe(source, id)));
        }
        (
            std::mem::take(&mut self.sources),
            observations.into_iter().collect(),
        )
    }

    pub(super) fn preconditions(&self, version_to_save: u64) -> Preconditions {
        if self.state.progress.prune_candidates.is_empty() {
            return Preconditions::default();
        }
        let key = &self.work.owner.work;
        let registry = self.work.executor.registry.lock();
        let Some(entry) = registry.works.get(key) else {
            return Preconditions::default();
        };
        let leaving = self.state.progress.prune_candidates.keys();
        let leaving = leaving.map(|id| &**id);
        let mut preconditions = Preconditions {
            has_synced: registry.batches > 0,
            is_batch_received: !registry.is_receiving_heir(key, entry, &leaving),
            is_saved: entry.saved >= version_to_save,
            leaving_dependent: None,
        };
        // This walks the other Works, and matters only once the rest holds.
        if preconditions.has_synced && preconditions.is_batch_received && preconditions.is_saved {
            preconditions.leaving_dependent = registry.leaving_dependent(key);
        }
        preconditions
    }

    pub(super) fn new_owners(&self) -> BTreeMap<Arc<ObjectId>, NewOwner> {
        let key = &self.work.owner.work;
        let mut new_owners = BTreeMap::new();
        for id in new_owner_questions(self.state, self.pass) {
            let registry = self.work.executor.registry.lock();
            if let Some(name) = registry.new_owner(key, id) {
                let other = WorkKey {
                    name,
                    ..key.clone()
                };
                let is_healthy = registry.unmet(&other, None).is_none();
                new_owners.insert(
                    id.clone(),
                    NewOwner {
                        name: other.name,
                        is_healthy,
                    },
                );
            }
        }
        new_owners
    }
}

/// It may scan the objects of all Works, so it is asked only of an object that is about to be
/// removed.
pub(super) fn other_works(work: &WorkHandle, request: &PruneRequest) -> OtherWorks {
    let id = &request.real_id;
    let definition = request
        .live
        .as_deref()
        .filter(|_| deletes_others(id))
        .map(Live::value);
    let is_inside = |other: &ObjectId| contains(id, definition.as_ref(), other);
    let registry = work.executor.registry.lock();
    OtherWorks {
        new_owner: registry.new_owner(&work.owner.work, id),
        names_object_inside: deletes_others(id) && registry.names_any(is_inside),
    }
}
