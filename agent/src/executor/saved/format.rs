//! What the agent stores on its member, as protobuf. A field's number and meaning never change.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use towline_common::model::{
    bundle::PackedBundle,
    clock::Time,
    manifest::{ObjectId, split_api_version},
    spec::{policy::Deletion, rules::DeletionChoice},
};
use towline_proto::v1::{CheckResult, Directive};

use super::{freezes::SavedFreezes, takeover::SavedTakeover};
use crate::{
    deadline::Deadline,
    executor::decide::{
        plan::{
            ApplyOrder, FIRST_WAVE,
            delivery::{Delivery, DeliveryKind},
            jobs::{Outcome, Repeat, Run, Runs},
        },
        prune::candidate::{Lifetime, PruneCandidate, User},
        state::{
            desired::{Content, Desired},
            progress::{Active, Breaches, Progress, Settled},
        },
    },
};

pub(super) const FORMAT: u32 = 2;

/// The value of a shard's Secret.
#[derive(Message)]
pub(super) struct ShardHeader {
    #[prost(uint32, tag = "1")]
    pub(super) format: u32,
    /// A zstd-compressed `Shard`.
    #[prost(message, tag = "2")]
    pub(super) shard: Option<Blob>,
}

/// Bytes that stand here, or in Secrets of their own that are named by their hash.
#[derive(Clone, Message)]
pub(super) struct Blob {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) inline: Bytes,
    #[prost(string, repeated, tag = "2")]
    pub(super) parts: Vec<String>,
}

#[derive(Message)]
pub(super) struct Shard {
    #[prost(string, tag = "1")]
    pub(super) broker_id: String,
    #[prost(message, repeated, tag = "2")]
    pub(super) works: Vec<SavedWork>,
    /// Format 1 lacks this.
    #[prost(message, tag = "3")]
    pub(super) freezes: Option<SavedFreezes>,
}

#[derive(Message)]
pub(super) struct SavedWork {
    #[prost(message, tag = "1")]
    directive: Option<Directive>,
    #[prost(string, tag = "2")]
    identity: String,
    /// That of the directive, and those of the active revision and of `before` if they are others.
    #[prost(message, repeated, tag = "3")]
    pub(super) bundles: Vec<SavedBundle>,
    #[prost(message, tag = "4")]
    active: Option<ActiveRevision>,
    #[prost(message, repeated, tag = "5")]
    prune_candidates: Vec<SavedCandidate>,
    #[prost(message, repeated, tag = "6")]
    runs: Vec<JobRun>,
    /// Format 1 lacks this and the following fields.
    #[prost(uint32, tag = "7")]
    runs_complete_since: u32,
    #[prost(message, repeated, tag = "8")]
    settled: Vec<SettledWorkload>,
    #[prost(uint32, tag = "9")]
    last_healthy_revision: u32,
    #[prost(uint64, tag = "10")]
    last_healthy_sequence: u64,
    #[prost(fixed64, repeated, tag = "11")]
    uids: Vec<u64>,
    #[prost(message, tag = "12")]
    takeover: Option<SavedTakeover>,
    /// In microseconds, by the agent's clock.
    #[prost(uint64, optional, tag = "13")]
    start_by: Option<u64>,
    /// It has only the fields of a `Progress`.
    #[prost(message, optional, boxed, tag = "14")]
    before: Option<Box<SavedWork>>,
    #[prost(bool, tag = "15")]
    is_leaving: bool,
    #[prost(uint64, tag = "16")]
    breached_soak: u64,
    #[prost(message, repeated, tag = "17")]
    breaches: Vec<CheckResult>,
}

#[derive(Message)]
struct SettledWorkload {
    #[prost(string, tag = "1")]
    group: String,
    #[prost(string, tag = "2")]
    kind: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "4")]
    name: String,
    #[prost(string, tag = "5")]
    content: String,
    #[prost(bool, tag = "6")]
    is_in_doubt: bool,
    #[prost(int64, optional, tag = "7")]
    forgiven: Option<i64>,
}

#[derive(Message)]
pub(super) struct SavedBundle {
    #[prost(string, tag = "1")]
    pub(super) digest: String,
    #[prost(message, tag = "2")]
    pub(super) blob: Option<Blob>,
}

#[derive(Message)]
struct ActiveRevision {
    #[prost(string, tag = "1")]
    digest: String,
    #[prost(uint32, tag = "2")]
    revision: u32,
    #[prost(uint64, tag = "3")]
    sequence: u64,
    #[prost(sint32, repeated, tag = "4")]
    wave: Vec<i32>,
    #[prost(bool, tag = "5")]
    is_complete: bool,
    #[prost(bool, tag = "6")]
    was_healthy: bool,
    /// Format 1 lacks these two. The first is an index into `DELIVERY_KINDS`.
    #[prost(uint32, tag = "7")]
    delivery_kind: u32,
    #[prost(uint64, tag = "8")]
    delivery_sequence: u64,
    #[prost(bool, tag = "9")]
    has_objects: bool,
}

const DELIVERY_KINDS: [DeliveryKind; 6] = [
    DeliveryKind::Unknown,
    DeliveryKind::Install,
    DeliveryKind::Upgrade,
    DeliveryKind::Rollback,
    DeliveryKind::Found,
    DeliveryKind::EarlyUpgrade,
];

fn delivery_index(kind: DeliveryKind) -> u32 {
    let index = DELIVERY_KINDS.iter().position(|it| *it == kind);
    index.unwrap_or_default() as u32
}

#[derive(Message)]
struct SavedCandidate {
    #[prost(string, tag = "1")]
    api_version: String,
    #[prost(string, tag = "2")]
    kind: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "4")]
    name: String,
    #[prost(sint32, repeated, tag = "5")]
    wave: Vec<i32>,
    #[prost(bool, tag = "6")]
    was_ours: bool,
    /// Set if it was to be kept: whether a rule said so.
    #[prost(bool, optional, tag = "7")]
    keep: Option<bool>,
    #[prost(bool, tag = "8")]
    holds_kept: bool,
    #[prost(string, optional, tag = "9")]
    mark: Option<String>,
    #[prost(uint64, tag = "10")]
    wanted_at: u64,
    #[prost(uint32, optional, tag = "11")]
    last_lasting_revision: Option<u32>,
    #[prost(message, repeated, tag = "12")]
    users: Vec<UsingWorkload>,
    /// An index into `LIFETIMES`.
    #[prost(uint32, tag = "13")]
    lifetime: u32,
}

const LIFETIMES: [Lifetime; 3] = [Lifetime::Revision, Lifetime::Release, Lifetime::Cluster];

fn lifetime_index(lifetime: Lifetime) -> u32 {
    let index = LIFETIMES.iter().position(|it| *it == lifetime);
    index.unwrap_or_default() as u32
}

/// A workload in the namespace of what it uses.
#[derive(Message)]
struct UsingWorkload {
    #[prost(string, tag = "1")]
    group: String,
    #[prost(string, tag = "2")]
    kind: String,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, optional, tag = "4")]
    new_owner: Option<String>,
}

impl UsingWorkload {
    fn new(User { id, new_owner }: &User) -> Self {
        Self {
            group: id.group.clone(),
            kind: id.kind.clone(),
            name: id.name.clone(),
            new_owner: new_owner.clone(),
        }
    }

    fn restore(self, namespace: &str) -> User {
        let Self {
            group,
            kind,
            name,
            new_owner,
        } = self;
        User {
            id: Arc::new(ObjectId {
                group,
                kind,
                name,
                namespace: namespace.into(),
            }),
            new_owner,
        }
    }
}

/// No outcome is set for one that has only started.
#[derive(Message)]
struct JobRun {
    #[prost(string, tag = "1")]
    hash: String,
    #[prost(bool, tag = "2")]
    succeeded: bool,
    #[prost(string, optional, tag = "3")]
    failure: Option<String>,
    #[prost(bool, tag = "4")]
    presumed: bool,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(uint64, tag = "6")]
    sequence: u64,
    /// Unset for `AsRepair`, false for `Never` and true for `Now`.
    #[prost(bool, optional, tag = "7")]
    repeat: Option<bool>,
}

impl SavedWork {
    pub(super) fn new(desired: &Desired, progress: &Progress, bundles: Vec<SavedBundle>) -> Self {
        Self {
            directive: Some(desired.directive.clone()),
            identity: desired.identity.clone(),
            start_by: desired.start_by.map(|it| it.wall_time.0),
            bundles,
            ..Self::of_progress(progress)
        }
    }

    fn of_progress(progress: &Progress) -> Self {
        let active = progress.active.as_ref().map(|active| ActiveRevision {
            digest: active.content.digest().to_string(),
            revision: active.revision,
            sequence: active.sequence,
            wave: active.wave.into(),
            is_complete: active.is_complete,
            was_healthy: active.was_healthy,
            delivery_kind: delivery_index(active.delivery.kind),
            delivery_sequence: active.delivery.sequence,
            has_objects: active.has_objects,
        });
        let prune_candidates =
            progress
                .prune_candidates
                .iter()
                .map(|(id, candidate)| SavedCandidate {
                    api_version: candidate.api_version.clone(),
                    kind: id.kind.clone(),
                    namespace: id.namespace.clone(),
                    name: id.name.clone(),
                    wave: candidate.apply_order.wave.into(),
                    was_ours: candidate.was_ours,
                    keep: candidate.keep.map(|keep| keep.by_rule),
                    lifetime: lifetime_index(candidate.lifetime),
                    holds_kept: candidate.holds_kept,
                    mark: candidate.mark.map(|mark| mark.to_string()),
                    wanted_at: candidate.wanted_at,
                    last_lasting_revision: candidate.last_lasting_revision,
                    users: candidate.users.iter().map(UsingWorkload::new).collect(),
                });
        let runs = progress.runs.by_hash.iter().map(|(hash, run)| JobRun {
            hash: hash.clone(),
            succeeded: run.outcome == Outcome::Succeeded,
            failure: if let Outcome::Failed(why) = &run.outcome {
                Some(why.clone())
            } else {
                None
            },
            presumed: run.outcome == Outcome::Presumed,
            uid: run.uid.clone(),
            sequence: run.sequence,
            repeat: match run.repeat {
                Repeat::AsRepair => None,
                Repeat::Never => Some(false),
                Repeat::Now => Some(true),
            },
        });
        let settled = progress.settled.iter().map(|(id, settled)| {
            let ObjectId {
                group,
                kind,
                name,
                namespace,
            } = ObjectId::clone(id);
            let content = settled.content.to_string();
            SettledWorkload {
                group,
                kind,
                namespace,
                name,
                content,
                is_in_doubt: settled.is_in_doubt,
                forgiven: settled.forgiven,
            }
        });
        let breaches = progress.breaches.as_deref();
        Self {
            active,
            prune_candidates: prune_candidates.collect(),
            runs: runs.collect(),
            runs_complete_since: progress.runs.complete_since,
            settled: settled.collect(),
            last_healthy_revision: progress.last_healthy_revision,
            last_healthy_sequence: progress.last_healthy_sequence,
            uids: progress.uids.to_vec(),
            takeover: progress.takeover.as_deref().map(SavedTakeover::new),
            before: progress
                .before
                .as_deref()
                .map(Self::of_progress)
                .map(Box::new),
            is_leaving: progress.is_leaving,
            breached_soak: breaches.map_or(0, |it| it.soak_id),
            breaches: breaches.map(|it| it.results.clone()).unwrap_or_default(),
            ..Self::default()
        }
    }

    /// None if a part of it is missing; the broker then sends the Work again.
    pub(super) fn restore(
        mut self,
        format: u32,
        read: impl Fn(Blob) -> Option<Bytes>,
    ) -> Option<(Desired, Progress)> {
        let open = |bundle: SavedBundle| {
            Some(Content::open(PackedBundle {
                digest: bundle.digest.parse().ok()?,
                bytes: read(bundle.blob?)?,
            }))
        };
        let contents = std::mem::take(&mut self.bundles)
            .into_iter()
            .map(open)
            .collect::<Option<Vec<_>>>()?;
        let find = |digest: &str| {
            contents
                .iter()
                .find(|content| content.digest().to_string() == digest)
                .cloned()
        };
        let directive = self.directive.take()?;
        let content = if directive.digest.is_empty() {
            None
        } else {
            Some(find(&directive.digest)?)
        };
        let desired = Desired {
            directive,
            content,
            start_by: self.start_by.map(Time).map(Deadline::restored),
            identity: std::mem::take(&mut self.identity),
        };
        let mut progress = self.into_progress(&find)?;
        if format < 2 {
            upgrade(&mut progress);
            progress.is_leaving = desired.content.is_none() && progress.active.is_none();
        }
        Some((desired, progress))
    }

    /// `find` gives the content that has a digest.
    fn into_progress(self, find: &dyn Fn(&str) -> Option<Arc<Content>>) -> Option<Progress> {
        let before = match self.before {
            Some(saved) => Some(Arc::new(saved.into_progress(find)?)),
            None => None,
        };
        let breaches = (!self.breaches.is_empty()).then_some(Breaches {
            soak_id: self.breached_soak,
            results: self.breaches,
        });
        let active = match self.active {
            Some(saved) => Some(Active {
                content: find(&saved.digest)?,
                revision: saved.revision,
                sequence: saved.sequence,
                wave: saved.wave.try_into().unwrap_or_default(),
                has_objects: saved.has_objects,
                is_complete: saved.is_complete,
                was_healthy: saved.was_healthy,
                delivery: Delivery {
                    kind: DELIVERY_KINDS
                        .get(saved.delivery_kind as usize)
                        .copied()
                        .unwrap_or_default(),
                    sequence: saved.delivery_sequence,
                },
            }),
            None => None,
        };
        let by_hash = self.runs.into_iter().map(JobRun::restore).collect();
        Some(Progress {
            active,
            prune_candidates: self
                .prune_candidates
                .into_iter()
                .map(SavedCandidate::restore)
                .collect(),
            runs: Runs {
                by_hash,
                complete_since: self.runs_complete_since,
            },
            settled: self
                .settled
                .into_iter()
                .map(SettledWorkload::restore)
                .collect(),
            last_healthy_revision: self.last_healthy_revision,
            last_healthy_sequence: self.last_healthy_sequence,
            uids: self.uids.into(),
            takeover: self.takeover.and_then(SavedTakeover::restore).map(Arc::new),
            before,
            is_leaving: self.is_leaving,
            breaches: breaches.map(Arc::new),
        })
    }
}

/// Format 1 forgot the Jobs of earlier revisions, and took a workload's word at once. What it had
/// applied stands.
fn upgrade(progress: &mut Progress) {
    let Some(active) = &mut progress.active else {
        return;
    };
    // It ran every hook at every delivery, and numbered their waves otherwise. They are gone
    // through again, and found done.
    active.delivery.kind = match active.revision {
        ..=1 => DeliveryKind::Install,
        _ if active.is_complete => DeliveryKind::Upgrade,
        _ => DeliveryKind::Unknown,
    };
    if active
        .content
        .plan
        .as_ref()
        .is_ok_and(|plan| plan.has_hooks)
    {
        active.wave = FIRST_WAVE;
    }
    progress.runs.complete_since = active.revision;
    active.was_healthy = active.is_complete && progress.prune_candidates.is_empty();
    progress.last_healthy_revision = active.revision;
    progress.last_healthy_sequence = active.sequence;
    let targets = active.content.plan.iter().flat_map(|plan| &plan.targets);
    for target in targets.filter(|target| active.is_complete && target.must_settle()) {
        progress.settled.insert(
            target.id.clone(),
            Settled {
                content: target.content().into(),
                is_in_doubt: false,
                forgiven: None,
            },
        );
    }
}

impl SavedCandidate {
    fn restore(self) -> (Arc<ObjectId>, PruneCandidate) {
        let group = split_api_version(&self.api_version).0.into();
        let id = ObjectId {
            group,
            kind: self.kind,
            namespace: self.namespace,
            name: self.name,
        };
        let candidate = PruneCandidate {
            api_version: self.api_version,
            apply_order: ApplyOrder {
                wave: self.wave.try_into().unwrap_or_default(),
                ..ApplyOrder::of(&id, None)
            },
            was_ours: self.was_ours,
            keep: self.keep.map(|by_rule| DeletionChoice {
                deletion: Deletion::Keep,
                by_rule,
            }),
            lifetime: LIFETIMES
                .get(self.lifetime as usize)
                .copied()
                .unwrap_or_default(),
            holds_kept: self.holds_kept,
            users: self
                .users
                .into_iter()
                .map(|user| user.restore(&id.namespace))
                .collect(),
            mark: self.mark.and_then(|mark| mark.parse().ok()),
            wanted_at: self.wanted_at,
            last_lasting_revision: self.last_lasting_revision,
        };
        (Arc::new(id), candidate)
    }
}

impl JobRun {
    fn restore(self) -> (String, Run) {
        let outcome = match self.failure {
            Some(why) => Outcome::Failed(why),
            None if self.succeeded => Outcome::Succeeded,
            None if self.presumed => Outcome::Presumed,
            None => Outcome::Started,
        };
        let repeat = match self.repeat {
            None => Repeat::AsRepair,
            Some(false) => Repeat::Never,
            Some(true) => Repeat::Now,
        };
        (
            self.hash,
            Run {
                outcome,
                uid: self.uid,
                sequence: self.sequence,
                repeat,
            },
        )
    }
}

impl SettledWorkload {
    fn restore(self) -> (Arc<ObjectId>, Settled) {
        let Self {
            group,
            kind,
            namespace,
            name,
            content,
            is_in_doubt,
            forgiven,
        } = self;
        (
            Arc::new(ObjectId {
                group,
                kind,
                name,
                namespace,
            }),
            Settled {
                content: content.into(),
                is_in_doubt,
                forgiven,
            },
        )
    }
}
