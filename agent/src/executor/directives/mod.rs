//! Takes directives and bundles from the link.

use std::{collections::HashSet, sync::Arc};

use towline_common::model::{
    bundle::{Digest, PackedBundle},
    delta::Delta,
    manifest::ObjectHashes,
};
use towline_proto::v1::{
    Chunk, Dependency, Directive, HeldWork, Tombstone, WantedBundle, WorkReport,
};

use super::{
    Executor, UNPACKING,
    decide::state::{
        desired::{Content, Desired},
        progress::Progress,
    },
    registry::{Incoming, Registry, WorkEntry},
    transfer::{Next, Transfer},
};
use crate::{
    deadline::Deadline,
    reports::receiving,
    work::{BatchKind, WorkKey},
};

/// Up to here a bundle is unpacked on the spot, as handing it to another thread would take longer.
const SMALL_BUNDLE_BYTES: usize = 4 << 10;

impl Executor {
    /// For the hello: what the broker need not send again.
    pub(crate) fn held(&self) -> Vec<HeldWork> {
        let registry = self.registry.lock();
        let current = registry
            .works
            .values()
            .filter(|entry| entry.desired.identity == self.context.membership.identity);
        // A bundle that could not be read is asked for again.
        let current = current.filter(|entry| {
            entry
                .desired
                .content
                .as_ref()
                .is_none_or(|content| content.plan.is_ok())
        });
        current
            .map(|entry| held_work(&entry.desired.directive))
            .collect()
    }

    /// Takes a whole batch of directives.
    pub(crate) fn announce(self: &Arc<Self>, directives: Vec<Directive>, kind: BatchKind) {
        let is_first = kind == BatchKind::First;
        let registry = &mut *self.registry.lock();
        registry.batches += 1;
        let mut keyed = Vec::new();
        for directive in directives {
            if let Some(key) = WorkKey::parse(&directive.workspace, &directive.name) {
                keyed.push((key, directive));
            }
        }
        if is_first {
            self.begin_session(registry, &keyed.iter().map(|(key, _)| key).collect());
        }
        for (key, directive) in keyed {
            let incoming = begin_receiving(registry, &key, directive, kind);
            let digest = &incoming.directive.digest;
            let at_hand = digest
                .parse()
                .ok()
                .and_then(|digest| registry.works.get(&key)?.content_at_hand(digest))
                .filter(|content| content.plan.is_ok() || !is_first)
                .cloned();
            if at_hand.is_some() || digest.is_empty() {
                self.accept(registry, key, incoming, at_hand);
                continue;
            }
            if is_first {
                // The broker may still show what was reported before the agent lost its state.
                self.report(&key, &receiving(&incoming.directive));
            }
            registry.incoming.insert(key, incoming);
        }
        if let Some(freezes) = registry.next_freezes.take() {
            self.replace_freezes(registry, freezes);
        }
        self.registry_changed.send_replace(());
    }

    fn begin_session(&self, registry: &mut Registry, named: &HashSet<&WorkKey>) {
        registry.incoming.retain(|key, _| named.contains(key));
        for entry in registry.works.values_mut() {
            // The change that a lifted stop waits for may have been dropped just now.
            if entry.refused.take().is_some() || entry.lifted_stop.is_some() {
                entry.wake.notify_one();
            }
        }
        // The cluster was removed and has joined anew. What the broker no longer names stays as it
        // is, unmanaged.
        let unnamed = registry.works.iter().filter(|(key, entry)| {
            entry.desired.identity != self.context.membership.identity && !named.contains(key)
        });
        for key in unnamed.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.forget(registry, &key);
        }
    }

    pub(crate) fn receive(self: &Arc<Self>, chunk: Chunk) {
        let Some(key) = WorkKey::parse(&chunk.workspace, &chunk.name) else {
            return;
        };
        if chunk.cancelled {
            return self.cancel_transfer(&key);
        }
        let Some((digest, next)) = self.add_chunk(&key, &chunk) else {
            return;
        };
        match next {
            Next::Wait => {}
            Next::WantWhole => self.want_whole(&key, digest),
            Next::Unpack(bytes) if bytes.len() <= SMALL_BUNDLE_BYTES => {
                self.unpack(key, PackedBundle { digest, bytes });
            }
            Next::Unpack(bytes) => self.open_off_runtime(move |executor| {
                executor.unpack(key, PackedBundle { digest, bytes });
            }),
            // However small it is, it may stand for the largest bundle.
            Next::Apply { delta, base } => self.open_off_runtime(move |executor| {
                executor.apply_delta(key, &delta, &base, digest);
            }),
        }
    }

    /// Returns the digest of the bundle too. None if no directive waits for one.
    fn add_chunk(&self, key: &WorkKey, chunk: &Chunk) -> Option<(Digest, Next)> {
        let registry = &mut *self.registry.lock();
        let incoming = registry.incoming.get_mut(key)?;
        let digest = incoming.directive.digest.parse().ok()?;
        if !chunk.object_hashes.is_empty() {
            // A slice would keep the whole message in memory.
            let hashes = chunk.object_hashes.to_vec().into();
            incoming.object_hashes = Some(ObjectHashes(hashes));
            self.registry_changed.send_replace(());
        }
        let find = |base| {
            let content = registry.works.get(key)?.content_at_hand(base)?;
            Some(content.packed.clone())
        };
        Some((digest, incoming.transfer.add(chunk, find)))
    }

    /// Nothing waits for `job`: it puts its result into the registry itself.
    fn open_off_runtime(self: &Arc<Self>, job: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let executor = self.clone();
        tokio::task::spawn_blocking(move || UNPACKING.run(|| job(&executor)));
    }

    fn apply_delta(
        self: &Arc<Self>,
        key: WorkKey,
        delta: &Delta,
        base: &PackedBundle,
        digest: Digest,
    ) {
        let error = match delta.apply(base, digest) {
            Ok(packed) => return self.unpack(key, packed),
            Err(error) => error,
        };
        tracing::warn!(workspace = %key.workspace, work = %key.name, "cannot use a delta: {error}");
        let mut registry = self.registry.lock();
        let incoming = awaiting(&mut registry, &key, digest);
        if incoming.is_some_and(|incoming| incoming.transfer.give_up_delta()) {
            self.want_whole(&key, digest);
        }
    }

    fn want_whole(&self, key: &WorkKey, digest: Digest) {
        self.context.reports.want_bundle(WantedBundle {
            workspace: key.workspace.to_string(),
            name: key.name.to_string(),
            digest: digest.to_string(),
        });
    }

    fn unpack(self: &Arc<Self>, key: WorkKey, packed: PackedBundle) {
        let content = Content::open(packed);
        let registry = &mut *self.registry.lock();
        if awaiting(registry, &key, content.digest()).is_some()
            && let Some(incoming) = registry.incoming.remove(&key)
        {
            self.accept(registry, key, incoming, Some(content));
            self.registry_changed.send_replace(());
        }
    }

    /// The directive that waited for its bundle has been taken back. What the Work ran before stays
    /// as it is.
    fn cancel_transfer(&self, key: &WorkKey) {
        let registry = &mut *self.registry.lock();
        if registry.incoming.remove(key).is_none() {
            return;
        }
        match registry.works.get(key) {
            Some(entry) => entry.wake.notify_one(),
            None => self.context.reports.forget(key),
        }
        self.registry_changed.send_replace(());
    }

    /// Makes a directive the Work's latest, and starts the Work's task if it is new.
    fn accept(
        self: &Arc<Self>,
        registry: &mut Registry,
        key: WorkKey,
        incoming: Incoming,
        content: Option<Arc<Content>>,
    ) {
        let Incoming {
            mut directive,
            start_by,
            ..
        } = incoming;
        let batch = registry.batches;
        directive.requires.shrink_to_fit();
        let traceparent = std::mem::take(&mut directive.traceparent).into();
        let mut desired = Desired {
            directive,
            content,
            start_by,
            identity: self.context.membership.identity.clone(),
        };
        complete_tombstone(&mut desired, registry.works.get(&key));
        let desired = Arc::new(desired);
        let Some(entry) = registry.works.get_mut(&key) else {
            self.unsaved.mark(&key);
            let mut entry = WorkEntry::new(desired, Progress::default(), batch);
            entry.version = 1;
            entry.traceparent = traceparent;
            return self.add(registry, key, entry);
        };
        entry.wake.notify_one();
        let held = &entry.desired.directive;
        let new = &desired.directive;
        if new.desired_sequence() < held.desired_sequence() && new.digest != held.digest {
            entry.refused = Some(desired);
            return;
        }
        entry.desired = desired;
        entry.refused = None;
        entry.batch = batch;
        entry.traceparent = traceparent;
        entry.version += 1;
        registry.reindex(&key);
        self.unsaved.mark(&key);
    }

    /// The broker has stored these, so their tombstones have done their job.
    pub(crate) fn removals_recorded(&self, reports: &[WorkReport]) {
        for report in reports {
            let Some(key) = WorkKey::parse(&report.workspace, &report.name) else {
                continue;
            };
            let registry = &mut *self.registry.lock();
            if registry
                .works
                .get(&key)
                .is_some_and(|entry| entry.desired.directive.sequence == report.sequence)
            {
                self.forget(registry, &key);
            }
        }
    }
}

/// Takes the place of the Work's directive that still waits for its bundle, if there is one.
fn begin_receiving(
    registry: &mut Registry,
    key: &WorkKey,
    mut directive: Directive,
    kind: BatchKind,
) -> Incoming {
    // The link has answered it, and it must not be saved.
    directive.acknowledge = false;
    let start_by = directive.start_within.take().map(Deadline::after);
    let mut incoming = Incoming {
        directive,
        start_by,
        batch: registry.batches,
        transfer: Transfer::default(),
        object_hashes: None,
    };
    if let Some(earlier) = registry.incoming.remove(key) {
        incoming.batch = earlier.batch;
        if kind == BatchKind::Later && earlier.directive.digest == incoming.directive.digest {
            incoming.transfer = earlier.transfer;
            incoming.object_hashes = earlier.object_hashes;
        }
    }
    incoming
}

/// None if another directive has come since the bundle with this digest was sent.
fn awaiting<'a>(
    registry: &'a mut Registry,
    key: &WorkKey,
    digest: Digest,
) -> Option<&'a mut Incoming> {
    let incoming = registry.incoming.get_mut(key)?;
    (incoming.directive.digest == digest.to_string()).then_some(incoming)
}

fn held_work(directive: &Directive) -> HeldWork {
    let digest = match directive.tombstone {
        Some(_) => String::new(),
        None => directive.digest.clone(),
    };
    HeldWork {
        workspace: directive.workspace.clone(),
        name: directive.name.clone(),
        sequence: directive.sequence,
        digest,
        revision: directive.revision,
    }
}

/// Adds to a tombstone what only the agent knows, so that it is saved with it.
fn complete_tombstone(desired: &mut Desired, entry: Option<&WorkEntry>) {
    let is_disputed = desired.is_disputed();
    let directive = &mut desired.directive;
    let Some(tombstone) = &mut directive.tombstone else {
        return;
    };
    if tombstone.as_held {
        // With no terms to go by, whatever is found may be something that was to be kept.
        let held = entry.and_then(terms_of).unwrap_or_else(|| Tombstone {
            keep_resources: true,
            ..Tombstone::default()
        });
        *tombstone = Tombstone {
            keep_resources: tombstone.keep_resources || held.keep_resources,
            as_held: true,
            ..held
        };
    }
    let Some(entry) = entry else { return };
    // The revision that runs here may depend on other Works than the latest does.
    let plans = entry
        .contents()
        .filter_map(|content| content.plan.as_ref().ok());
    let running = plans
        .flat_map(|plan| &plan.depends_on)
        .map(|name| name.to_string());
    let held = entry.desired.directive.dependencies.iter();
    for name in running.chain(held.map(|dependency| dependency.name.clone())) {
        let is_listed = directive.dependencies.iter().any(|it| it.name == name);
        if !is_listed {
            directive.dependencies.push(Dependency {
                name,
                ..Dependency::default()
            });
        }
    }
    if is_disputed && let Some(content) = &entry.desired.content {
        directive.digest = content.digest().to_string();
        directive.revision = entry.desired.directive.revision;
        desired.content = Some(content.clone());
    }
}

/// The terms on which the Work that an entry holds would be removed, for when the broker no longer
/// knows them.
fn terms_of(entry: &WorkEntry) -> Option<Tombstone> {
    let held = entry.desired.directive.tombstone.clone();
    held.or_else(|| {
        let spec = entry
            .contents()
            .find_map(|content| content.packed.unpack().ok()?.spec)?;
        let service_account = spec.service_account;
        Some(Tombstone {
            policy: spec.policy,
            rules: spec.rules,
            service_account,
            ..Tombstone::default()
        })
    })
}

#[cfg(test)]
mod delta_tests;
#[cfg(test)]
mod handover_tests;
