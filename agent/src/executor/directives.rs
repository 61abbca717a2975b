//! Takes directives and bundles from the link.

use std::{collections::HashSet, sync::Arc};

use towline_common::model::bundle::{MAX_BUNDLE_BYTES, Packed};
use towline_proto::v1::{Chunk, Dependency, Directive, HeldWork, Tombstone, WorkReport};

use super::{
    Executor, UNPACKING,
    decide::state::{
        desired::{Content, Desired},
        progress::Progress,
    },
    registry::{Incoming, Registry, WorkEntry},
};
use crate::{reports::receiving, work::WorkKey};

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
        let held = |Directive {
                        workspace,
                        name,
                        sequence,
                        digest,
                        revision,
                        tombstone,
                        ..
                    }: &Directive| HeldWork {
            workspace: workspace.clone(),
            name: name.clone(),
            sequence: *sequence,
            digest: if tombstone.is_some() {
                String::new()
            } else {
                digest.clone()
            },
            revision: *revision,
        };
        current
            .map(|entry| held(&entry.desired.directive))
            .collect()
    }

    /// Takes a whole batch of directives. The first of a session holds all that differs from the
    /// hello.
    pub(crate) fn announce(self: &Arc<Self>, directives: Vec<Directive>, is_first: bool) {
        let registry = &mut *self.registry.lock();
        registry.batches += 1;
        let keyed = directives.into_iter().filter_map(|directive| {
            Some((
                WorkKey::parse(&directive.workspace, &directive.name)?,
                directive,
            ))
        });
        let keyed: Vec<_> = keyed.collect();
        if is_first {
            self.begin_session(registry, &keyed.iter().map(|(key, _)| key).collect());
        }
        for (key, mut directive) in keyed {
            let earlier = registry.incoming.remove(&key);
            let batch = earlier
                .as_ref()
                .map_or(registry.batches, |earlier| earlier.batch);
            let at_hand = registry.works.get(&key).and_then(|entry| {
                let mut contents = entry
                    .contents()
                    .chain(entry.refused.iter().flat_map(|desired| &desired.content));
                contents
                    .find(|content| {
                        content.digest().to_string() == directive.digest
                            && (content.plan.is_ok() || !is_first)
                    })
                    .cloned()
            });
            // The link has answered it, and it must not be saved.
            directive.acknowledge = false;
            if at_hand.is_some() || directive.digest.is_empty() {
                self.accept(registry, key, directive, at_hand, registry.batches);
                continue;
            }
            if is_first {
                // The broker may still show what was reported before the agent lost its state.
                self.report(&key, &receiving(&directive));
            }
            let continued =
                earlier.filter(|earlier| !is_first && earlier.directive.digest == directive.digest);
            registry.incoming.insert(
                key,
                Incoming {
                    directive,
                    batch,
                    bytes: continued.map_or(Some(Vec::new()), |earlier| earlier.bytes),
                },
            );
        }
        self.registry_changed.send_replace(());
    }

    fn begin_session(&self, registry: &mut Registry, named: &HashSet<&WorkKey>) {
        registry.incoming.retain(|key, _| named.contains(key));
        for entry in registry
            .works
            .values_mut()
            .filter(|entry| entry.refused.is_some())
        {
            entry.refused = None;
            entry.wake.notify_one();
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
        let whole = self
            .registry
            .lock()
            .incoming
            .get_mut(&key)
            .and_then(|incoming| {
                // What is cut off here fails its digest.
                incoming
                    .bytes
                    .as_mut()
                    .filter(|bytes| bytes.len() < MAX_BUNDLE_BYTES)
                    .into_iter()
                    .for_each(|bytes| bytes.extend_from_slice(&chunk.data));
                let bytes = incoming
                    .bytes
                    .take_if(|_| chunk.last)?
                    .into_boxed_slice()
                    .into();
                Some(Packed {
                    digest: incoming.directive.digest.parse().ok()?,
                    bytes,
                })
            });
        let Some(packed) = whole else { return };
        let (is_small, executor) = (packed.bytes.len() <= SMALL_BUNDLE_BYTES, self.clone());
        let unpack =
            move || {
                let content = Content::open(packed);
                let registry = &mut *executor.registry.lock();
                if registry.incoming.get(&key).is_some_and(|incoming| {
                    incoming.directive.digest == content.digest().to_string()
                }) && let Some(Incoming { directive, .. }) = registry.incoming.remove(&key)
                {
                    executor.accept(registry, key, directive, Some(content), registry.batches);
                    executor.registry_changed.send_replace(());
                }
            };
        if is_small {
            unpack()
        } else {
            drop(tokio::task::spawn_blocking(|| UNPACKING.run(unpack)))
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

    fn accept(
        self: &Arc<Self>,
        registry: &mut Registry,
        key: WorkKey,
        mut directive: Directive,
        content: Option<Arc<Content>>,
        batch: u64,
    ) {
        directive.requires.shrink_to_fit();
        let mut desired = Desired {
            directive,
            content,
            identity: self.context.membership.identity.clone(),
        };
        complete_tombstone(&mut desired, registry.works.get(&key));
        let desired = Arc::new(desired);
        let Some(entry) = registry.works.get_mut(&key) else {
            self.unsaved.mark(&key);
            let mut entry = WorkEntry::new(desired, Progress::default(), batch);
            entry.version = 1;
            return self.add(registry, key, entry);
        };
        entry.wake.notify_one();
        let (held, new) = (&entry.desired.directive, &desired.directive);
        if new.order_sequence() < held.order_sequence() && new.digest != held.digest {
            entry.refused = Some(desired);
            return;
        }
        (entry.desired, entry.refused, entry.batch) = (desired, None, batch);
        entry.version += 1;
        registry.reindex(&key);
        self.unsaved.mark(&key);
    }

    /// The broker has stored these, so their tombstones have done their job.
    pub(crate) fn removals_recorded(&self, reports: &[WorkReport]) {
        for (key, report) in reports
            .iter()
            .filter_map(|report| Some((WorkKey::parse(&report.workspace, &report.name)?, report)))
        {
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
    for name in running.chain(
        entry
            .desired
            .directive
            .dependencies
            .iter()
            .map(|held| held.name.clone()),
    ) {
        if !directive
            .dependencies
            .iter()
            .any(|dependency| dependency.name == name)
        {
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

/// The terms on which the Work that a slot holds would be removed, for when the broker no longer
/// knows them.
fn terms_of(entry: &WorkEntry) -> Option<Tombstone> {
    let held = entry.desired.directive.tombstone.clone();
    held.or_else(|| {
        let spec = entry
            .contents()
            .find_map(|content| content.packed.open().ok()?.spec)?;
        let service_account = spec.service_account;
        Some(Tombstone {
            policy: spec.policy,
            rules: spec.rules,
            service_account,
            ..Tombstone::default()
        })
    })
}
