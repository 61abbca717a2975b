//! The way from a request's Works to a commit, with the costly steps kept off the ledger and the runtime.

use std::sync::Arc;

use prost::Message;
use tonic::{Code, Status};
use towline_common::model::{AtField, Invalid, names::Name, spec, states::Outcome};
use towline_proto::v1;

use super::{Api, expected_versions};
use crate::{
    auth::Caller,
    fleet::{self, Fleet, FleetError, Tx, brake, draft::Draft, records::Key, views, works},
    state::Intent,
    store::bundles::{SMALL_BYTES, objects_of},
};

/// An apply that was decided, and not stored.
pub(crate) struct Tried {
    pub(crate) before: Fleet,
    pub(crate) after: Fleet,
    pub(crate) drafts: Arc<Vec<Draft>>,
    pub(crate) outcomes: Vec<Outcome>,
    /// What the brake would say.
    pub(crate) needs_confirmation: Option<String>,
}

/// Where the content of a draft comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    New,
    /// A revision that was accepted before, perhaps by a release that checked less.
    Stored,
}

const MAX_WORKS_AT_ONCE: usize = 5000;

impl Api {
    pub(super) async fn draft(
        &self,
        caller: Caller,
        works: Vec<v1::Work>,
        versions: Vec<String>,
        content: Content,
    ) -> Result<Vec<Draft>, Status> {
        if works.is_empty() || works.len() > MAX_WORKS_AT_ONCE {
            return Err(Invalid::new(
                "works",
                format!("give at least one Work, and at most the limit of {MAX_WORKS_AT_ONCE}"),
            )
            .into());
        }
        let versions = expected_versions(versions, works.len())?;
        let (fleet, several) = (self.0.ledger.fleet(), works.len() > 1);
        let rules = works
            .iter()
            .filter_map(|work| work.spec.as_ref())
            .flat_map(|spec| &spec.rules);
        let weight = works.iter().map(Message::encoded_len).sum::<usize>()
            + rules.map(slow_parts).sum::<usize>() * SMALL_BYTES;
        let draft = move |(index, (work, version)): (usize, (v1::Work, String))| {
            let place = |invalid: Invalid| {
                if several {
                    invalid.within(format!("works[{index}]"))
                } else {
                    invalid
                }
            };
            let v1::Metadata {
                name,
                workspace,
                labels,
                ..
            } = work.metadata.unwrap_or_default();
            let key = Key {
                workspace: caller.workspace(&fleet, &workspace)?,
                name: Name::subdomain(&name).at("metadata.name").map_err(place)?,
            };
            let draft = Draft::new(&fleet, key, labels, work.spec.unwrap_or_default(), version);
            let draft = draft.map_err(|error| match error {
                FleetError::Invalid(invalid) => place(invalid).into(),
                other => Status::from(other),
            })?;
            if content == Content::New {
                spec::check_expressions(&draft.spec)
                    .map_err(|invalid| place(invalid.within("spec")))?;
            }
            Ok(draft)
        };
        let read = move || {
            works
                .into_iter()
                .zip(versions)
                .enumerate()
                .map(draft)
                .collect()
        };
        let mut drafts: Vec<_> = self.0.bundles.weighed(weight, read).await?;
        Draft::acquaint(&mut drafts);
        Ok(drafts)
    }

    /// Runs `decide` on the drafts once each knows the objects that it replaces.
    pub(super) async fn commit<T: Send + 'static>(
        &self,
        intent: Intent,
        mut drafts: Vec<Draft>,
        decide: impl Fn(&mut Tx, &Arc<Vec<Draft>>) -> fleet::Result<T> + Clone + Send + 'static,
    ) -> Result<T, Status> {
        let is_outrun = |drafts: &[Draft]| {
            drafts
                .iter()
                .any(|draft| draft.is_outrun(&self.0.ledger.fleet()))
        };
        let mut attempts = 0;
        loop {
            for draft in &mut drafts {
                if let Some(digest) = draft.needs_objects_of(&self.0.ledger.fleet()) {
                    draft.replaced = Some((digest, self.0.bundles.read(digest, objects_of).await?));
                }
            }
            let shared = Arc::new(drafts);
            let (applying, decide) = (shared.clone(), decide.clone());
            let written = self
                .0
                .ledger
                .write(intent.clone(), move |tx| decide(tx, &applying));
            attempts += 1;
            // Another writer may have replaced the revision whose objects were just read.
            drafts = match (written.await, Arc::into_inner(shared)) {
                (Err(status), Some(drafts))
                    if status.code() == Code::Aborted && attempts < 5 && is_outrun(&drafts) =>
                {
                    drafts
                }
                (outcome, _) => return outcome,
            };
        }
    }

    pub(super) async fn apply(
        &self,
        caller: Caller,
        request: v1::ApplyWorksRequest,
    ) -> Result<Vec<v1::ApplyWorkResponse>, Status> {
        let (intent, confirm) = (caller.intent(request.validate_only), request.confirm);
        let drafts = self
            .draft(
                caller,
                request.works,
                request.expected_versions,
                Content::New,
            )
            .await?;
        self.apply_drafts(intent, drafts, confirm).await
    }

    pub(super) async fn apply_drafts(
        &self,
        intent: Intent,
        drafts: Vec<Draft>,
        confirm: bool,
    ) -> Result<Vec<v1::ApplyWorkResponse>, Status> {
        let decide = move |tx: &mut Tx, drafts: &Arc<Vec<Draft>>| {
            let outcomes = works::apply(tx, drafts, confirm)?;
            let respond = |(draft, outcome): (&Draft, _)| {
                let work = Some(views::work(tx, &draft.key, tx.work(&draft.key)?));
                Ok(v1::ApplyWorkResponse {
                    work,
                    outcome: format!("{outcome}"),
                    warnings: draft.warnings.clone(),
                })
            };
            drafts.iter().zip(outcomes).map(respond).collect()
        };
        self.commit(intent, drafts, decide).await
    }

    pub(super) async fn try_works(
        &self,
        caller: Caller,
        works: Vec<v1::Work>,
        content: Content,
    ) -> Result<Tried, Status> {
        let decide = |tx: &mut Tx, drafts: &Arc<Vec<Draft>>| {
            let before = Fleet::clone(tx);
            let outcomes = works::apply(tx, drafts, true)?;
            let needs_confirmation = brake::check_works(tx, drafts)
                .err()
                .map(|refusal| refusal.to_string());
            Ok(Tried {
                before,
                after: Fleet::clone(tx),
                drafts: drafts.clone(),
                outcomes,
                needs_confirmation,
            })
        };
        self.commit(
            caller.intent(true),
            self.draft(caller, works, Vec::new(), content).await?,
            decide,
        )
        .await
    }
}

/// CEL is slow to parse however short it is, and so is a JSONPath with functions or groups in its filters.
fn slow_parts(rule: &v1::Rule) -> usize {
    let nested = rule
        .feedback
        .values()
        .filter(|path| path.matches(['(', '?']).count() > 2);
    usize::from(rule.health.is_some()) + nested.count()
}
