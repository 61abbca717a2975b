//! An assignment's view, in two steps: what the fleet holds, and then its objects from the store.

use prost::Message;
use tonic::Status;
use towline_common::model::bundle::Digest;
use towline_proto::v1;

use crate::{
    api::{
        status::internal,
        views::assignments::{assignment_view, shown_objects},
    },
    fleet::{Fleet, records::AssignmentKey},
    state::State,
    store::{
        StoreError,
        bundles::{Bundles, ReadError},
    },
};

/// How often a report may be replaced while its objects are being read.
const MAX_READS: usize = 16;

pub(super) struct Outline {
    pub(super) at: AssignmentKey,
    pub(super) view: v1::Assignment,
    /// Set if the view lacks them.
    pub(super) objects: Option<Digest>,
}

impl Outline {
    pub(super) fn of(fleet: &Fleet, at: &AssignmentKey, omit_objects: bool) -> Option<Self> {
        let assignment = fleet.assignments.get(at)?;
        let mut outline = Self {
            at: at.clone(),
            view: assignment_view(fleet, at, assignment),
            objects: None,
        };
        if omit_objects {
            outline.set_objects(Vec::new());
        } else {
            outline.objects = shown_objects(fleet, at, assignment);
        }
        Some(outline)
    }

    fn set_objects(&mut self, objects: Vec<v1::ObjectStatus>) {
        self.view.status.get_or_insert_default().objects = objects;
    }

    /// If its report has been replaced meanwhile, this is the view of the later one. None if the
    /// assignment is gone.
    pub(super) async fn complete(
        mut self,
        state: &State,
        bundles: &Bundles,
    ) -> Result<Option<v1::Assignment>, Status> {
        for _ in 0..MAX_READS {
            let Some(digest) = self.objects else {
                return Ok(Some(self.view));
            };
            let is_damaged = match bundles.get(digest).await {
                Ok(packed) => {
                    let encoded = packed.encoding().map_err(internal)?;
                    let list = v1::AssignmentStatus::decode(&encoded[..]).map_err(internal)?;
                    self.set_objects(list.objects);
                    return Ok(Some(self.view));
                }
                Err(ReadError::Gone) => false,
                Err(ReadError::Store(StoreError::Corrupt(_))) => true,
                Err(error) => return Err(error.into()),
            };
            state.catch_up_with_store().await?;
            let Some(later) = Self::of(&state.fleet(), &self.at, false) else {
                return Ok(None);
            };
            self = later;
            if self.objects == Some(digest) && is_damaged {
                break;
            }
        }
        // One damaged list must not hide the state of this assignment, or of the others in its page.
        tracing::warn!(
            workspace = %self.at.cluster.workspace,
            work = %self.at.work,
            cluster = %self.at.cluster.name,
            "the objects of a report cannot be read"
        );
        Ok(Some(self.view))
    }
}
