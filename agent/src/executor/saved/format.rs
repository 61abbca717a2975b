//! What the agent stores on its member, as protobuf. A field's number and meaning never change.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use towline_common::{
    bundle::Packed,
    manifest::{ObjectId, split_api_version},
    spec::{policy::Deletion, rules::DeletionChoice},
};
use towline_proto::v1::Directive;

use crate::executor::{
    decide::{plan::Turn, step::Run},
    holding::{Active, Content, Leftover, Orders, Progress},
};

pub(super) const FORMAT: u32 = 1;

/// The value of a shard's Secret.
#[derive(Message)]
pub(super) struct Head {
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
    pub(super) works: Vec<Work>,
}

#[derive(Message)]
pub(super) struct Work {
    #[prost(message, tag = "1")]
    directive: Option<Directive>,
    #[prost(string, tag = "2")]
    identity: String,
    /// That of the directive, and that of the active revision if it is another.
    #[prost(message, repeated, tag = "3")]
    pub(super) bundles: Vec<Bundle>,
    #[prost(message, tag = "4")]
    active: Option<ActiveRevision>,
    #[prost(message, repeated, tag = "5")]
    leftovers: Vec<LeftObject>,
    #[prost(message, repeated, tag = "6")]
    runs: Vec<JobRun>,
}

#[derive(Message)]
pub(super) struct Bundle {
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
}

#[derive(Message)]
struct LeftObject {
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
}

/// Neither flag is set for one that has only started.
#[derive(Message)]
struct JobRun {
    #[prost(string, tag = "1")]
    hash: String,
    #[prost(bool, tag = "2")]
    succeeded: bool,
    #[prost(string, optional, tag = "3")]
    failure: Option<String>,
}

impl Work {
    pub(super) fn new(orders: &Orders, progress: &Progress, bundles: Vec<Bundle>) -> Self {
        let active = progress.active.as_ref().map(|active| ActiveRevision {
            digest: active.content.digest().to_string(),
            revision: active.revision,
            sequence: active.sequence,
            wave: active.wave.into(),
            is_complete: active.is_complete,
        });
        let leftovers = progress.leftovers.iter().map(|(id, leftover)| LeftObject {
            api_version: leftover.api_version.clone(),
            kind: id.kind.clone(),
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            wave: leftover.turn.wave.into(),
            was_ours: leftover.was_ours,
            keep: leftover.keep.map(|keep| keep.by_rule),
            holds_kept: leftover.holds_kept,
        });
        let runs = progress.runs.iter().map(|(hash, run)| JobRun {
            hash: hash.clone(),
            succeeded: *run == Run::Succeeded,
            failure: if let Run::Failed(why) = run { Some(why.clone()) } else { None },
        });
        Self {
            directive: Some(orders.directive.clone()),
            identity: orders.identity.clone(),
            bundles,
            active,
            leftovers: leftovers.collect(),
            runs: runs.collect(),
        }
    }

    /// None if a part of it is missing; the broker then sends the Work again.
    pub(super) fn restore(self, read: impl Fn(Blob) -> Option<Bytes>) -> Option<(Orders, Progress)> {
        let open = |bundle: Bundle| {
            Some(Content::open(Packed { digest: bundle.digest.parse().ok()?, bytes: read(bundle.blob?)? }))
        };
        let contents = self.bundles.into_iter().map(open).collect::<Option<Vec<_>>>()?;
        let find = |digest: &str| contents.iter().find(|content| content.digest().to_string() == digest).cloned();
        let wave = |wave: Vec<i32>| wave.try_into().unwrap_or_default();
        let directive = self.directive?;
        let content = if directive.digest.is_empty() { None } else { Some(find(&directive.digest)?) };
        let active = match self.active {
            Some(saved) => Some(Active {
                content: find(&saved.digest)?,
                revision: saved.revision,
                sequence: saved.sequence,
                wave: wave(saved.wave),
                is_complete: saved.is_complete,
            }),
            None => None,
        };
        let leftovers = self.leftovers.into_iter().map(
            |LeftObject { api_version, kind, namespace, name, wave: saved_wave, was_ours, keep, holds_kept }| {
                let id = ObjectId { group: split_api_version(&api_version).0.into(), kind, namespace, name };
                let turn = Turn { wave: wave(saved_wave), ..Turn::of(&id, None, None) };
                (
                    Arc::new(id),
                    Leftover {
                        api_version,
                        turn,
                        was_ours,
                        keep: keep.map(|by_rule| DeletionChoice { deletion: Deletion::Keep, by_rule }),
                        holds_kept,
                    },
                )
            },
        );
        let runs = self.runs.into_iter().map(|run| {
            (run.hash, run.failure.map_or(if run.succeeded { Run::Succeeded } else { Run::Started }, Run::Failed))
        });
        Some((
            Orders { directive, content, identity: self.identity },
            Progress { active, leftovers: leftovers.collect(), runs: runs.collect() },
        ))
    }
}
