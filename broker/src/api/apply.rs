//! The way from a request's Works to a commit, with the costly steps kept off the writer and the
//! runtime.

use std::{collections::BTreeSet, sync::Arc};

use prost::Message;
use tonic::Status;
use towline_common::model::{
    AtField, Invalid, manifest::ObjectId, names::Name, spec, states::ApplyOutcome,
};
use towline_documents::sops;
use towline_proto::v1;
use tracing::Span;

use super::{
    error::ApiError,
    replaced::read_replaced,
    request::expected_versions,
    resolve::{Resolver, Unresolved},
    status::internal,
    views::works::work_view,
};
use crate::{
    auth::Caller,
    content::Forecaster,
    fleet::{
        Fleet, Tx,
        brake::{
            charts::confirm_held,
            checks::{Confirmed, check_applied_works},
        },
        model::{error::DecisionError, forecast::Forecast},
        records::Key,
        work::{apply::apply_works, draft::Draft, moves::mark_possible_moves},
    },
    render::object_ids,
    state::{Intent, State, StateError},
    store::bundles::{Bundles, SMALL_BYTES},
};

/// An apply that was decided, and not stored.
pub(super) struct UncommittedApply {
    pub(crate) before: Fleet,
    pub(crate) after: Fleet,
    pub(crate) drafts: Arc<Vec<Draft>>,
    pub(crate) outcomes: Vec<ApplyOutcome>,
    pub(crate) forecast: Forecast,
    /// What the brake would say.
    pub(crate) needs_confirmation: Option<String>,
}

/// Where the content of a draft comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ContentSource {
    New,
    /// A revision that was accepted before, perhaps by a release that checked less.
    Stored,
}

const MAX_WORKS_AT_ONCE: usize = 5000;
const MAX_COMMIT_ATTEMPTS: u32 = 5;

/// One of a request's Works.
pub(super) struct Entry {
    pub(super) work: v1::Work,
    expected_version: String,
    pub(super) position: Position,
}

impl Entry {
    /// `versions` are the expected ones, if any.
    pub(super) fn list(works: Vec<v1::Work>, versions: Vec<String>) -> Result<Vec<Self>, Invalid> {
        if works.is_empty() || works.len() > MAX_WORKS_AT_ONCE {
            return Err(Invalid::new(
                "works",
                format!("give at least one Work, and at most the limit of {MAX_WORKS_AT_ONCE}"),
            ));
        }
        let versions = expected_versions(versions, works.len())?;
        let is_list = works.len() > 1;
        let entry = |(index, (work, expected_version))| Self {
            work,
            expected_version,
            position: if is_list {
                Position::Among(index)
            } else {
                Position::Alone
            },
        };
        let pairs = works.into_iter().zip(versions);
        Ok(pairs.enumerate().map(entry).collect())
    }

    /// Fails if the caller may not use its workspace.
    pub(super) fn key(&self, fleet: &Fleet, caller: &Caller) -> Result<Key, Status> {
        let none = v1::Metadata::default();
        let metadata = self.work.metadata.as_ref().unwrap_or(&none);
        let name = Name::subdomain(&metadata.name).at("metadata.name");
        Ok(Key {
            workspace: caller.resolve_workspace(fleet, &metadata.workspace)?,
            name: name.map_err(|invalid| self.position.locate(invalid))?,
        })
    }
}

/// Where in its request a Work is.
#[derive(Clone, Copy)]
pub(super) enum Position {
    Alone,
    Among(usize),
}

impl Position {
    pub(super) fn locate(self, invalid: Invalid) -> Invalid {
        match self {
            Self::Alone => invalid,
            Self::Among(index) => invalid.within(format_args!("works[{index}]")),
        }
    }
}

/// Applies Works, for every service that does: apply, undo, recover and diff.
#[derive(Clone)]
pub(crate) struct Applier {
    pub(crate) state: State,
    pub(crate) bundles: Arc<Bundles>,
    pub(crate) resolver: Resolver,
    pub(crate) forecaster: Forecaster,
}

impl Applier {
    /// Checks `works` and packs their content. `versions` are the expected ones, if any.
    pub(super) async fn draft(
        &self,
        caller: Caller,
        works: Vec<v1::Work>,
        versions: Vec<String>,
        content: ContentSource,
    ) -> Result<Vec<Draft>, Status> {
        self.draft_all(caller, Entry::list(works, versions)?, content)
            .await
    }

    pub(super) async fn draft_all(
        &self,
        caller: Caller,
        mut entries: Vec<Entry>,
        content: ContentSource,
    ) -> Result<Vec<Draft>, Status> {
        if content == ContentSource::New {
            self.resolve(&caller, &mut entries).await?;
        }
        let fleet = self.state.fleet();
        let cost = parsing_cost(&entries);
        let read = move || {
            let draft = |entry| draft_one(&fleet, &caller, entry, content);
            entries
                .into_iter()
                .map(draft)
                .collect::<Result<Vec<_>, _>>()
        };
        let mut drafts = self.bundles.run_blocking_if_large(cost, read).await??;
        mark_possible_moves(&mut drafts);
        // A request for stored content has named its Work already.
        if content == ContentSource::New
            && let [draft] = &drafts[..]
        {
            Span::current()
                .record("workspace", &*draft.key.workspace)
                .record("work", &*draft.key.name);
        }
        Ok(drafts)
    }

    async fn resolve(&self, caller: &Caller, entries: &mut [Entry]) -> Result<(), Status> {
        let fleet = self.state.fleet();
        let mut works = Vec::new();
        for entry in entries {
            let key = entry.key(&fleet, caller)?;
            let position = entry.position;
            if let Some(spec) = entry.work.spec.as_mut().filter(|spec| spec.from.is_some()) {
                works.push(Unresolved {
                    key,
                    spec,
                    position,
                });
            }
        }
        let resolved = self.resolver.resolve_all(&fleet, works).await;
        resolved.map_err(|(position, error)| {
            error.into_status(|invalid| position.locate(invalid.within("spec")))
        })
    }

    /// Runs `decide` on the drafts once each knows the objects that it replaces.
    pub(super) async fn commit<T: Send + 'static>(
        &self,
        intent: Intent,
        confirmed: Confirmed,
        mut drafts: Vec<Draft>,
        decide: impl Fn(&mut Tx, &Arc<Vec<Draft>>) -> Result<T, DecisionError> + Clone + Send + 'static,
    ) -> Result<T, Status> {
        let mut attempts = 0;
        loop {
            let wants_changes = !intent.validate_only;
            read_replaced(
                &self.bundles,
                &self.state.fleet(),
                &mut drafts,
                wants_changes,
            )
            .await?;
            let shared = Arc::new(drafts);
            let applying = shared.clone();
            let decide = decide.clone();
            let outcome = self
                .write(intent.clone(), confirmed, applying, decide)
                .await;
            attempts += 1;
            // Another writer may have replaced the revision whose objects were just read.
            let is_conflict = matches!(
                outcome,
                Err(StateError::Refused(DecisionError::Conflict { .. }))
            );
            if is_conflict
                && attempts < MAX_COMMIT_ATTEMPTS
                && let Some(stale) = Arc::into_inner(shared)
                && self.has_stale_objects(&stale)
            {
                drafts = stale;
            } else {
                return Ok(outcome?);
            }
        }
    }

    async fn write<T: Send + 'static>(
        &self,
        intent: Intent,
        confirmed: Confirmed,
        drafts: Arc<Vec<Draft>>,
        decide: impl Fn(&mut Tx, &Arc<Vec<Draft>>) -> Result<T, DecisionError> + Clone + Send + 'static,
    ) -> Result<T, StateError> {
        let fleet = self.state.fleet();
        // One Work alone bears on no other's chart, but a folder may edit clusters and prune.
        let bears_on_charts = match &drafts[..] {
            [draft] if !draft.has_company => {
                draft.has_chart()
                    || fleet
                        .works
                        .get(&draft.key)
                        .is_some_and(|it| it.has_charts())
            }
            _ => {
                drafts.iter().any(Draft::has_chart)
                    || fleet.works.values().any(|it| it.has_charts())
            }
        };
        if !bears_on_charts {
            return self
                .state
                .write(intent, move |tx| decide(tx, &drafts))
                .await;
        }
        let decide = move |tx: &mut Tx| {
            let decided = decide(tx, &drafts)?;
            for draft in drafts.iter().filter(|_| confirmed == Confirmed::Yes) {
                confirm_held(tx, &draft.key);
            }
            Ok(decided)
        };
        self.forecaster.write(intent, confirmed, decide).await
    }

    fn has_stale_objects(&self, drafts: &[Draft]) -> bool {
        let fleet = self.state.fleet();
        drafts.iter().any(|draft| draft.is_stale(&fleet))
    }

    /// Whoever owns the Works keeps them. A new document goes through `apply_folder`.
    pub(super) async fn apply_drafts(
        &self,
        intent: Intent,
        drafts: Vec<Draft>,
        confirm: Confirmed,
    ) -> Result<Vec<v1::ApplyWorkResponse>, Status> {
        let decide = move |tx: &mut Tx, drafts: &Arc<Vec<Draft>>| {
            let outcomes = apply_works(tx, drafts, confirm)?;
            let respond = |(draft, outcome): (&Draft, _)| {
                let work = Some(work_view(tx, &draft.key, tx.work(&draft.key)?));
                Ok(v1::ApplyWorkResponse {
                    work,
                    outcome: format!("{outcome}"),
                    warnings: draft.all_warnings(&tx.forecast),
                })
            };
            drafts.iter().zip(outcomes).map(respond).collect()
        };
        self.commit(intent, confirm, drafts, decide).await
    }

    pub(super) async fn dry_run(
        &self,
        caller: Caller,
        works: Vec<v1::Work>,
        content: ContentSource,
    ) -> Result<UncommittedApply, Status> {
        let decide = |tx: &mut Tx, drafts: &Arc<Vec<Draft>>| {
            let before = Fleet::clone(tx);
            let outcomes = apply_works(tx, drafts, Confirmed::Yes)?;
            let keys = drafts.iter().map(|draft| &draft.key);
            let needs_confirmation = check_applied_works(tx, keys)
                .err()
                .map(|refusal| ApiError::from(refusal).to_string());
            Ok(UncommittedApply {
                before,
                after: Fleet::clone(tx),
                drafts: drafts.clone(),
                outcomes,
                forecast: tx.forecast.clone(),
                needs_confirmation,
            })
        };
        let intent = caller.intent_to_validate();
        let drafts = self.draft(caller, works, Vec::new(), content).await?;
        self.commit(intent, Confirmed::Yes, drafts, decide).await
    }
}

fn draft_one(
    fleet: &Fleet,
    caller: &Caller,
    entry: Entry,
    content: ContentSource,
) -> Result<Draft, Status> {
    let key = entry.key(fleet, caller)?;
    let position = entry.position;
    let locate = |invalid: Invalid| position.locate(invalid.within("spec"));
    let labels = entry.work.metadata.unwrap_or_default().labels;
    let spec = entry.work.spec.unwrap_or_default();
    if content == ContentSource::New {
        sops::check_values(&spec).map_err(locate)?;
    }
    let read = Draft::read(fleet, key, labels, spec, entry.expected_version);
    let draft = match read.map_err(ApiError::from) {
        Err(ApiError::Invalid(invalid)) => return Err(position.locate(invalid).into()),
        other => other?,
    };
    if content == ContentSource::New {
        spec::check_expressions(&draft.spec).map_err(locate)?;
    }
    Ok(draft)
}

pub(super) fn objects_of(spec: v1::WorkSpec) -> Result<BTreeSet<ObjectId>, Status> {
    object_ids(&spec).map_err(internal)
}

/// In bytes, or their like.
fn parsing_cost(entries: &[Entry]) -> usize {
    let works = entries.iter().map(|entry| &entry.work);
    let bytes: usize = works.clone().map(Message::encoded_len).sum();
    let specs = works.filter_map(|work| work.spec.as_ref());
    let rules = specs.flat_map(|spec| &spec.rules);
    let slow_expressions: usize = rules.map(count_slow_expressions).sum();
    bytes + slow_expressions * SMALL_BYTES
}

/// CEL is slow to parse however short it is, and so is a JSONPath with functions or groups in its
/// filters.
fn count_slow_expressions(rule: &v1::Rule) -> usize {
    let nested = rule
        .feedback
        .values()
        .filter(|path| path.matches(['(', '?']).count() > 2);
    usize::from(rule.health.is_some()) + nested.count()
}
