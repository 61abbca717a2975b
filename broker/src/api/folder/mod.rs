//! `ApplyWorks`, for people and for Sources: Works, Clusters and Sources in one commit.

mod request;
mod response;

use std::sync::Arc;

use prost::Message;
use tonic::Status;
use towline_common::model::names::Name;
use towline_proto::v1;

use self::{
    request::{Applicant, Checked, check_request},
    response::{respond, work_results},
};
use super::{
    apply::{Applier, ContentSource, Entry, UncommittedApply},
    error::ApiError,
};
use crate::{
    auth::Caller,
    fleet::{
        Fleet, Tx,
        brake::checks::{Confirmed, check_forecast},
        folder::{Folder, Neighbours, apply_folder, check_folder, check_source_ownership},
        model::error::DecisionError,
        records::Key,
        work::draft::Draft,
    },
};

/// Runs last in the apply's transaction. Its error drops the whole.
pub(crate) type RecordSync =
    Arc<dyn Fn(&mut Tx, &v1::ApplyWorksResponse) -> Result<(), DecisionError> + Send + Sync>;

/// What makes an apply a Source's.
pub(crate) struct SourceSync {
    pub(crate) source: Name,
    pub(crate) neighbours: Neighbours,
    pub(crate) record: RecordSync,
}

/// A folder's apply that was decided, and not stored.
pub(super) struct UncommittedFolder {
    pub(super) apply: UncommittedApply,
    /// They are live in `apply.before`.
    pub(super) pruned: Vec<Key>,
}

impl Applier {
    pub(crate) async fn apply_folder(
        &self,
        caller: Caller,
        request: v1::ApplyWorksRequest,
        sync: Option<SourceSync>,
    ) -> Result<v1::ApplyWorksResponse, Status> {
        let intent = caller.intent(request.validate_only);
        let is_confirmed = request.confirm;
        let applicant = match &sync {
            Some(sync) => Applicant::Source(sync.source.clone()),
            None => Applicant::Person,
        };
        let checked = self.check(&caller, request, applicant).await?;
        // Again in the transaction, but this spares a Work that is refused its fetches.
        check_owners(&self.state.fleet(), &checked.folder, &checked.keys)?;
        let (neighbours, record) = sync.map(|sync| (sync.neighbours, sync.record)).unzip();
        let folder = Arc::new(Folder {
            neighbours: neighbours.unwrap_or_default(),
            ..checked.folder
        });
        let drafts = self.draft_folder(caller, &folder, checked.entries).await?;
        let keys = Arc::new(checked.keys);
        let decide = move |tx: &mut Tx, drafts: &Arc<Vec<Draft>>| {
            check_owners(tx, &folder, &keys)?;
            let before = Fleet::clone(tx);
            let applied = apply_folder(tx, &folder, drafts)?;
            if !is_confirmed {
                check_folder(tx, &folder, drafts, &applied)?;
            }
            let mut response = respond(&before, tx, &folder, &applied)?;
            response.results = work_results(tx, &keys, drafts, &applied)?;
            if let Some(record) = &record {
                record(tx, &response)?;
            }
            Ok(response)
        };
        self.commit(intent, is_confirmed.into(), drafts, decide)
            .await
    }

    /// A Source's Work can be previewed by anyone who may edit, and earns a warning.
    pub(super) async fn dry_run_folder(
        &self,
        caller: Caller,
        request: v1::DiffWorksRequest,
    ) -> Result<UncommittedFolder, Status> {
        let request = v1::ApplyWorksRequest {
            works: request.works,
            clusters: request.clusters,
            owner: request.owner,
            prune: request.prune,
            workspace: request.workspace,
            ..Default::default()
        };
        let intent = caller.intent_to_validate();
        let checked = self.check(&caller, request, Applicant::Preview).await?;
        let folder = Arc::new(checked.folder);
        let mut drafts = self.draft_folder(caller, &folder, checked.entries).await?;
        let fleet = self.state.fleet();
        for draft in &mut drafts {
            let owned = check_source_ownership(&fleet, &draft.key, folder.owner.as_deref());
            if let Err(refusal) = owned {
                let warning = format!("an apply by hand would be refused, as {refusal}");
                draft.warnings.push(warning);
            }
        }
        let decide = move |tx: &mut Tx, drafts: &Arc<Vec<Draft>>| {
            let before = Fleet::clone(tx);
            let applied = apply_folder(tx, &folder, drafts)?;
            let objections = check_folder(tx, &folder, drafts, &applied)
                .and_then(|()| check_forecast(tx))
                .err();
            let apply = UncommittedApply {
                before,
                after: Fleet::clone(tx),
                drafts: drafts.clone(),
                outcomes: applied.works,
                forecast: tx.forecast.clone(),
                needs_confirmation: objections.map(|it| ApiError::from(it).to_string()),
            };
            let pruned = applied.pruned;
            Ok(UncommittedFolder { apply, pruned })
        };
        self.commit(intent, Confirmed::Yes, drafts, decide).await
    }

    async fn draft_folder(
        &self,
        caller: Caller,
        folder: &Folder,
        entries: Vec<Entry>,
    ) -> Result<Vec<Draft>, Status> {
        let mut drafts = self.draft_all(caller, entries, ContentSource::New).await?;
        for draft in &mut drafts {
            draft.has_company = !folder.clusters.is_empty() || !folder.prune_in.is_empty();
        }
        Ok(drafts)
    }

    async fn check(
        &self,
        caller: &Caller,
        request: v1::ApplyWorksRequest,
        applicant: Applicant,
    ) -> Result<Checked, Status> {
        let fleet = self.state.fleet();
        let caller = caller.clone();
        // Only a Source's Works are read whole here, for their digests.
        let cost = match applicant {
            Applicant::Source(_) => request.encoded_len(),
            _ => request.clusters.iter().map(Message::encoded_len).sum(),
        };
        let job = move || check_request(&fleet, &caller, request, &applicant);
        self.bundles.run_blocking_if_large(cost, job).await?
    }
}

fn check_owners(fleet: &Fleet, folder: &Folder, keys: &[Key]) -> Result<(), DecisionError> {
    keys.iter()
        .try_for_each(|key| check_source_ownership(fleet, key, folder.owner.as_deref()))
}
