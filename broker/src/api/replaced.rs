//! Opens the revisions that drafts replace, each once, for all that an apply needs of them.

use std::convert::identity;

use futures::{StreamExt, stream};
use prost::Message;
use tonic::Status;
use towline_common::model::bundle::Digest;

use super::status::internal;
use crate::{
    fleet::{
        Fleet,
        work::{
            changes::ContentChanges,
            draft::{Draft, ReplacedRevision},
        },
    },
    render::object_ids,
    store::bundles::Bundles,
};

/// It bounds the revisions that one apply has open.
const READS_AT_ONCE: usize = 8;

/// What a draft has yet to learn of the revision that it replaces.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Lack {
    digest: Digest,
    objects: bool,
    changes: bool,
}

impl Lack {
    fn of(draft: &Draft, fleet: &Fleet, wants_changes: bool) -> Option<Self> {
        let digest = fleet.works.get(&draft.key)?.latest.digest;
        let objects = draft.is_stale(fleet);
        let is_compared = draft.changes.as_ref().is_some_and(|it| it.from == digest);
        let changes = wants_changes && !is_compared && draft.replaces(fleet).is_some();
        (objects || changes).then_some(Self {
            digest,
            objects,
            changes,
        })
    }
}

/// Fills in each draft's `replaced` and `changes`, unless an earlier attempt's are still right.
pub(super) async fn read_replaced(
    bundles: &Bundles,
    fleet: &Fleet,
    drafts: &mut [Draft],
    wants_changes: bool,
) -> Result<(), Status> {
    let mut reads = Vec::new();
    for draft in drafts {
        if let Some(lack) = Lack::of(draft, fleet, wants_changes) {
            reads.push(fill_in(bundles, draft, lack));
        }
    }
    let mut reads = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
    while let Some(outcome) = reads.next().await {
        outcome?;
    }
    Ok(())
}

async fn fill_in(bundles: &Bundles, draft: &mut Draft, lack: Lack) -> Result<(), Status> {
    let outcome = read(bundles, draft, lack).await;
    // The changes are only for the event, so no apply fails for the lack of them.
    if let Err(status) = &outcome
        && (!lack.objects
            || draft
                .replaced
                .as_ref()
                .is_some_and(|it| it.digest == lack.digest))
    {
        let problem = status.message();
        tracing::debug!(
            "the event of work {} will name no objects: {problem}",
            draft.key
        );
        return Ok(());
    }
    outcome
}

async fn read(bundles: &Bundles, draft: &mut Draft, lack: Lack) -> Result<(), Status> {
    let digest = lack.digest;
    let old = bundles.with_stored_spec(digest, identity).await?;
    let new = draft.content.clone();
    let bytes = old.encoded_len() + new.encoded_len();
    let parse = move || {
        let objects = lack.objects.then(|| object_ids(&old));
        let changes = lack
            .changes
            .then(|| ContentChanges::between(digest, &old, &new));
        (objects, changes)
    };
    let (objects, changes) = bundles.run_blocking_if_large(bytes, parse).await?;
    if let Some(objects) = objects.transpose().map_err(internal)? {
        draft.replaced = Some(ReplacedRevision { digest, objects });
    }
    if let Some(changes) = changes.transpose().map_err(internal)? {
        draft.changes = Some(changes);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_common::model::{names::Labels, proto_json};
    use towline_proto::v1::WorkSpec;

    use super::*;
    use crate::fleet::{
        brake::checks::Confirmed,
        tests::{World, key},
        work::apply::apply_works,
    };

    fn draft(world: &World, object: &str) -> Draft {
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": object}});
        let mut spec: WorkSpec = proto_json::read(json!({"placement": {"selector": {}}})).unwrap();
        spec.manifests.push(object.to_string());
        Draft::read(
            &world.fleet,
            key("web"),
            Labels::default(),
            spec,
            String::new(),
        )
        .unwrap()
    }

    fn apply(world: &mut World, object: &str) -> Draft {
        let drafts = [draft(world, object)];
        world
            .commit(|tx| apply_works(tx, &drafts, Confirmed::Yes))
            .unwrap();
        let [applied] = drafts;
        applied
    }

    #[test]
    fn one_read_serves_both_needs_and_is_repeated_only_for_another_revision() {
        let mut world = World::with_clusters(&[]);
        let old = apply(&mut world, "old");
        assert_eq!(Lack::of(&old, &world.fleet, true), None);

        let mut new = draft(&world, "new");
        assert_eq!(Lack::of(&new, &world.fleet, false), None);
        new.may_lose_objects = true;
        let both = |digest| {
            Some(Lack {
                digest,
                objects: true,
                changes: true,
            })
        };
        let digest = old.bundle.digest;
        assert_eq!(Lack::of(&new, &world.fleet, true), both(digest));

        new.changes = ContentChanges::between(digest, &old.content, &new.content).ok();
        new.replaced = Some(ReplacedRevision {
            digest,
            objects: old.objects,
        });
        assert_eq!(Lack::of(&new, &world.fleet, true), None);
        let rival = apply(&mut world, "rival");
        assert_eq!(
            Lack::of(&new, &world.fleet, true),
            both(rival.bundle.digest)
        );
    }
}
