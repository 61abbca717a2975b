//! The Works that one simulated agent holds, and those that are still arriving.

use std::{collections::BTreeMap, sync::Arc};

use towline_common::model::states::{AssignmentState, CheckState, ObjectState};
use towline_proto::v1;

use super::content::{Content, Object};
use crate::work::WorkKey;

#[derive(Default)]
pub(super) struct Works {
    held: BTreeMap<WorkKey, Held>,
    /// Boxed, because a map that has been emptied keeps a node.
    incoming: BTreeMap<WorkKey, Box<Incoming>>,
    scalings: usize,
}

struct Held {
    sequence: u64,
    revision: u32,
    /// None for a tombstone.
    content: Option<Arc<Content>>,
    checks: Vec<String>,
    /// Its first workload has one replica more than the manifest says.
    is_scaled: bool,
}

/// A directive whose bundle is still arriving.
struct Incoming {
    directive: v1::Directive,
    /// Of the bytes so far. Empty unless they are a delta.
    base: String,
    bytes: Vec<u8>,
    has_asked_for_whole: bool,
}

/// What the broker must be told after a chunk.
pub(super) enum Reply {
    Report(Box<v1::WorkReport>),
    Want(v1::WantedBundle),
}

impl Works {
    /// Returns the report on it, unless its bundle has yet to come.
    pub(super) fn announce(
        &mut self,
        key: &WorkKey,
        directive: v1::Directive,
    ) -> Option<v1::WorkReport> {
        let earlier = self.incoming.remove(key);
        if directive.tombstone.is_some() {
            return Some(self.hold(key, directive, None));
        }
        if let Some(content) = self.content(key, &directive.digest) {
            return Some(self.hold(key, directive, Some(content)));
        }
        let incoming = match earlier {
            Some(earlier) if earlier.directive.digest == directive.digest => Incoming {
                directive,
                ..*earlier
            },
            _ => Incoming {
                directive,
                base: String::new(),
                bytes: Vec::new(),
                has_asked_for_whole: false,
            },
        };
        self.incoming.insert(key.clone(), Box::new(incoming));
        None
    }

    /// A damaged bundle gets no reply, so its Work never turns Healthy.
    pub(super) fn receive(&mut self, key: &WorkKey, chunk: v1::Chunk) -> Option<Reply> {
        if chunk.cancelled {
            self.incoming.remove(key);
        }
        let base = self.content(key, &chunk.base);
        let incoming = self.incoming.get_mut(key)?;
        if !chunk.base.is_empty() && base.is_none() {
            return incoming.ask_for_whole().map(Reply::Want);
        }
        if chunk.base != incoming.base {
            incoming.base = chunk.base;
            incoming.bytes.clear();
        }
        incoming.bytes.extend_from_slice(&chunk.data);
        if !chunk.last {
            return None;
        }
        let whole = self.incoming.remove(key)?;
        let digest = whole.directive.digest.parse().ok()?;
        let content = Content::open(digest, &whole.bytes, base.as_deref())?;
        let report = self.hold(key, whole.directive, Some(content));
        Some(Reply::Report(Box::new(report)))
    }

    pub(super) fn forget_transfers(&mut self) {
        self.incoming.clear();
    }

    /// Forgets a Work whose removal the broker has stored, unless it has come back since.
    pub(super) fn forget(&mut self, key: &WorkKey, sequence: u64) {
        let held = self.held.get(key);
        if held.is_some_and(|held| held.sequence == sequence) {
            self.held.remove(key);
        }
    }

    /// Scales the next Work's first workload up or back down.
    pub(super) fn scale_one(&mut self) -> Option<(WorkKey, v1::WorkReport)> {
        self.scalings += 1;
        let turn = self.scalings.checked_rem(self.held.len())?;
        let (key, held) = self.held.iter_mut().nth(turn)?;
        held.is_scaled = !held.is_scaled;
        Some((key.clone(), held.report(key)))
    }

    pub(super) fn reports(&self) -> impl Iterator<Item = (&WorkKey, v1::WorkReport)> {
        self.held.iter().map(|(key, held)| (key, held.report(key)))
    }

    pub(super) fn for_hello(&self) -> Vec<v1::HeldWork> {
        let describe = |(key, held): (&WorkKey, &Held)| v1::HeldWork {
            workspace: key.workspace.to_string(),
            name: key.name.to_string(),
            sequence: held.sequence,
            digest: held.digest(),
            revision: held.revision,
        };
        self.held.iter().map(describe).collect()
    }

    pub(super) fn pods(&self) -> u32 {
        let objects = self.held.values().flat_map(Held::objects);
        objects
            .filter_map(|object| object.replicas)
            .fold(0, u32::saturating_add)
            .min(1 << 20)
    }

    pub(super) fn installed(&self) -> Vec<WorkKey> {
        let held = self.held.iter();
        let installed = held.filter(|(_, held)| !held.objects().is_empty());
        installed.map(|(key, _)| key.clone()).collect()
    }

    /// What the agent holds of this Work, if it has this digest.
    fn content(&self, key: &WorkKey, digest: &str) -> Option<Arc<Content>> {
        let content = self.held.get(key)?.content.as_ref()?;
        let is_it = content.packed.digest == digest.parse().ok()?;
        is_it.then(|| content.clone())
    }

    fn hold(
        &mut self,
        key: &WorkKey,
        directive: v1::Directive,
        content: Option<Arc<Content>>,
    ) -> v1::WorkReport {
        let checks = directive.soak.into_iter().flat_map(|soak| soak.checks);
        let held = Held {
            sequence: directive.sequence,
            revision: directive.revision,
            content,
            checks: checks.map(|check| check.name).collect(),
            is_scaled: false,
        };
        let report = held.report(key);
        self.held.insert(key.clone(), held);
        report
    }
}

impl Incoming {
    /// None if it has asked already.
    fn ask_for_whole(&mut self) -> Option<v1::WantedBundle> {
        if self.has_asked_for_whole {
            return None;
        }
        self.has_asked_for_whole = true;
        Some(v1::WantedBundle {
            workspace: self.directive.workspace.clone(),
            name: self.directive.name.clone(),
            digest: self.directive.digest.clone(),
        })
    }
}

impl Held {
    fn digest(&self) -> String {
        match &self.content {
            Some(content) => content.packed.digest.to_string(),
            None => String::new(),
        }
    }

    fn objects(&self) -> &[Object] {
        match &self.content {
            Some(content) => &content.objects,
            None => &[],
        }
    }

    fn report(&self, key: &WorkKey) -> v1::WorkReport {
        let passed = |name: &String| v1::CheckResult {
            name: name.clone(),
            state: CheckState::Passed.to_string(),
            ..Default::default()
        };
        let mut objects = Vec::with_capacity(self.objects().len());
        for object in self.objects() {
            let is_scaled = self.is_scaled && objects.is_empty();
            objects.push(healthy(object, is_scaled.into()));
        }
        let status = v1::AssignmentStatus {
            state: AssignmentState::Healthy.to_string(),
            revision: self.revision,
            digest: self.digest(),
            total_objects: objects.len() as u32,
            healthy_objects: objects.len() as u32,
            objects,
            checks: self.checks.iter().map(passed).collect(),
            ..Default::default()
        };
        match self.content {
            Some(_) => key.report(self.sequence, status),
            None => key.removal_report(self.sequence, status),
        }
    }
}

fn healthy(object: &Object, extra_replicas: u32) -> v1::ObjectStatus {
    let all_available = |written: u32| {
        let desired = written.saturating_add(extra_replicas);
        v1::Replicas {
            desired,
            updated: desired,
            ready: desired,
            available: desired,
        }
    };
    v1::ObjectStatus {
        group: object.id.group.clone(),
        kind: object.id.kind.clone(),
        namespace: object.id.namespace.clone(),
        name: object.id.name.clone(),
        state: ObjectState::Healthy.to_string(),
        replicas: object.replicas.map(all_available),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests;
