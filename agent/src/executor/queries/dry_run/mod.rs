//! Works out what a directive would do. Every read and every dry run is made as the account that it
//! would run as.

mod apply;
mod prospect;
mod prune;
mod takeover;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use futures::future::join_all;
use prost::Message;
use tokio::{task::JoinError, time::Instant};
use towline_common::model::{
    bundle::{BundleError, PackedBundle},
    manifest::{ObjectId, change::Change},
    names::NameError,
    spec::removal::{RemovalTerms, RemovalTermsError, neighbours_by_id},
};
use towline_proto::v1::{Directive, DryRun, Prospect};

use crate::{
    executor::{
        Executor, UNPACKING,
        client::{ObjectClient, helm::HelmError},
        decide::{
            apply::{examine::examine, install::InstallSign, manifest::Scaling, step::Presence},
            helm::{
                ownership::{existing_policy, sharing_definitions},
                takeover::Takeover,
            },
            object::{
                live::Live,
                ownership::{Owner, OwnerIntent, Ownership, own_stamp},
            },
            pass::request::Attempt,
            plan::{
                ApplyPlan, FIRST_WAVE, PlanError, Target, Wave,
                delivery::{Delivery, DeliveryKind},
                jobs::Runs,
            },
            state::{
                desired::{Content, account},
                progress::Progress,
            },
        },
    },
    member::{ApiError, Member},
    work::WorkKey,
};

/// Fewer than a Work has in flight, so that a preview gives way to real work.
pub(super) const IN_FLIGHT: usize = 4;
/// Past this, objects are listed without their content.
const MAX_CONTENT_BYTES: usize = 24 << 20;

/// Why a dry run could not begin. The broker shows this after the cluster's name.
#[derive(Debug, thiserror::Error)]
pub(super) enum DryRunError {
    #[error("its agent cannot read the Work: {0}")]
    Directive(#[from] prost::DecodeError),
    #[error("its agent cannot read the Work: {0}")]
    Terms(#[from] RemovalTermsError),
    #[error("its agent cannot read the Work: {0}")]
    Digest(#[from] BundleError),
    #[error("its agent cannot read the Work: {0}")]
    Plan(#[from] Arc<PlanError>),
    #[error("the Work's name is not valid")]
    InvalidName,
    #[error(transparent)]
    Account(#[from] NameError),
    #[error(transparent)]
    Unpacking(#[from] JoinError),
    #[error(transparent)]
    Helm(#[from] HelmError),
}

/// At which API version an object is reached.
#[derive(Clone, Copy)]
pub(super) enum VersionChoice {
    Exact,
    /// For an object that is leaving, whose own may no longer be served.
    Any,
}

/// One dry run of one directive.
pub(super) struct Previewer<'a> {
    pub(super) executor: &'a Executor,
    pub(super) member: Member,
    pub(super) owner: Owner,
    pub(super) directive: Directive,
    pub(super) terms: RemovalTerms,
    /// None for a tombstone.
    pub(super) plan: Option<Arc<ApplyPlan>>,
    /// What the agent enforces now.
    pub(super) progress: Arc<Progress>,
    /// How far the delivery has come, if it is the one that is under way.
    pub(super) wave: Wave,
    /// The Jobs that would count as having run.
    pub(super) runs: Runs,
    /// These two are of other Works in the same apply, each with its Work's name.
    pub(super) released: BTreeMap<ObjectId, String>,
    pub(super) wanted: BTreeMap<ObjectId, String>,
    /// Of a Helm release, if one would begin or go on.
    takeover: Option<Takeover>,
    since: Instant,
}

pub(super) async fn run(executor: &Executor, query: DryRun) -> Result<Vec<Prospect>, DryRunError> {
    let previewer = Previewer::new(executor, query).await?;
    let mut prospects = Prospects::default();
    if let Some(plan) = &previewer.plan {
        // Objects that are not yet as later ones need them.
        let mut pending: Vec<ObjectId> = previewer.wanted.keys().cloned().collect();
        let groups: Vec<_> = plan.groups().collect();
        for batch in groups
            .into_iter()
            .flat_map(|group| group.chunks(IN_FLIGHT))
            .collect::<Vec<_>>()
        {
            let asking: Vec<_> = batch
                .iter()
                .map(|index| previewer.preview_apply(plan, *index, &pending))
                .collect();
            for (index, prospect) in batch.iter().zip(join_all(asking).await) {
                let is_written = |prospect: &Prospect| {
                    prospect.action == Change::Create || prospect.action == Change::Change
                };
                if prospect.as_ref().is_some_and(is_written) {
                    pending.push(ObjectId::clone(&plan.targets[*index].id));
                }
                prospects.add(prospect);
            }
        }
        if let Some(takeover) = &previewer.takeover {
            prospects
                .all
                .extend(takeover::preview_takeover(takeover, plan));
        }
    }
    prospects.all.extend(previewer.preview_prune().await);
    Ok(prospects.all)
}

#[derive(Default)]
struct Prospects {
    all: Vec<Prospect>,
    bytes: usize,
}

impl Prospects {
    fn add(&mut self, prospect: Option<Prospect>) {
        const MAX_OBJECT_BYTES: usize = 3 << 20;
        let Some(mut prospect) = prospect else { return };
        let bytes = prospect.before.len() + prospect.after.len();
        if bytes > MAX_OBJECT_BYTES || self.bytes + bytes > MAX_CONTENT_BYTES {
            prospect.before = String::new();
            prospect.after = String::new();
            prospect.message = "there is too much to show it all".into();
        } else {
            self.bytes += bytes;
        }
        self.all.push(prospect);
    }
}

impl<'a> Previewer<'a> {
    async fn new(executor: &'a Executor, query: DryRun) -> Result<Self, DryRunError> {
        let directive = Directive::decode(query.directive)?;
        let terms = RemovalTerms::of(&directive)?;
        let work = WorkKey::parse(&directive.workspace, &directive.name)
            .ok_or(DryRunError::InvalidName)?;
        let plan = match directive.tombstone {
            Some(_) => None,
            None => Some(unpack(&directive.digest, query.bundle).await?),
        };
        let account = account(&directive, plan.as_deref())?;
        let progress = executor
            .registry
            .lock()
            .works
            .get(&work)
            .map(|entry| entry.progress.clone());
        let progress = progress.unwrap_or_default();
        let mut runs = progress.runs.clone();
        if let Some(plan) = &plan {
            let active = progress
                .active
                .as_ref()
                .and_then(|active| active.content.plan.as_deref().ok());
            runs.begin(
                active,
                plan,
                directive.revision,
                progress.transition_to(&directive),
            );
        }
        let enforced = progress
            .active
            .as_ref()
            .filter(|active| active.content.digest().to_string() == directive.digest);
        let delivery = enforced.map(|active| active.delivery);
        let delivery = delivery
            .or_else(|| Some(progress.delivery_of(plan.as_ref()?, &directive)))
            .unwrap_or_default();
        let wave = progress
            .active
            .as_ref()
            .filter(|it| it.delivery == delivery)
            .map_or(FIRST_WAVE, |it| it.wave);
        let mut previewer = Self {
            wave,
            executor,
            member: executor.context.secrets.member.impersonating(account),
            owner: executor.owner(work),
            directive,
            terms,
            plan,
            progress,
            runs,
            released: neighbours_by_id(&query.released),
            wanted: neighbours_by_id(&query.wanted),
            takeover: None,
            since: Instant::now(),
        };
        if let Some(plan) = previewer.plan.clone() {
            previewer.takeover = previewer.find_takeover(&plan).await?;
            let mut kind = match delivery.kind {
                DeliveryKind::Unknown if plan.has_hooks => {
                    previewer.find_delivery(&plan, delivery).await
                }
                kind => kind,
            };
            if previewer.takeover.is_some() {
                kind = kind.over_release();
            }
            previewer.plan = Some(plan.fitted(Delivery { kind, ..delivery }, wave, &[]));
        }
        Ok(previewer)
    }

    async fn find_delivery(&self, plan: &ApplyPlan, delivery: Delivery) -> DeliveryKind {
        let telling: Vec<_> = plan
            .targets
            .iter()
            .filter(|target| target.shows_install())
            .collect();
        let mut signs = Vec::new();
        for batch in telling.chunks(IN_FLIGHT) {
            let reading: Vec<_> = batch
                .iter()
                .map(|target| self.install_sign(plan, target))
                .collect();
            signs.extend(
                join_all(reading)
                    .await
                    .into_iter()
                    .filter_map(|read| read.unwrap_or(Some(InstallSign::Unreadable))),
            );
        }
        let is_rollback = false;
        delivery
            .kind_from_signs(&signs, is_rollback)
            .unwrap_or(DeliveryKind::Install)
    }

    async fn install_sign(
        &self,
        plan: &ApplyPlan,
        target: &Target,
    ) -> Result<Option<InstallSign>, ApiError> {
        let collection = &plan.collections[target.collection];
        let Some(client) = self
            .client(
                &collection.api_version,
                &collection.kind,
                VersionChoice::Exact,
            )
            .await?
        else {
            return Ok(Some(InstallSign::Absent));
        };
        let id = client.resource.locate(&target.id);
        let Some(live) = self
            .executor
            .limiter
            .run(Attempt::First, || client.get(&id))
            .await?
        else {
            return Ok(InstallSign::of(target, &Presence::Absent));
        };
        let examination = &examine(target, &client.resource, &live, Scaling::ByManifest);
        let ownership = self.ownership(target, &id, &live);
        Ok(InstallSign::of(
            target,
            &Presence::Present {
                live: &live,
                stamp: own_stamp(&id, &live),
                ownership,
                examination,
            },
        ))
    }

    /// `id` has the namespace that the object is really in.
    pub(super) fn ownership(&self, target: &Target, id: &ObjectId, live: &Live) -> Ownership {
        let was_ours = |uid: &str| self.progress.has_uid(uid);
        let ownership =
            self.owner
                .ownership(id, live, was_ours, existing_policy(target, live), |stamp| {
                    let is_released = self
                        .released
                        .get(&target.id)
                        .is_some_and(|work| *work == *stamp.work);
                    if is_released && stamp.workspace == self.owner.work.workspace {
                        OwnerIntent::Releases
                    } else {
                        self.executor.registry.lock().owner_intent(stamp, id)
                    }
                });
        match &self.plan {
            Some(plan) => sharing_definitions(plan, target, live, ownership),
            None => ownership,
        }
    }

    pub(super) fn active_plan(&self) -> Option<&ApplyPlan> {
        self.progress.active.as_ref()?.content.plan.as_deref().ok()
    }

    /// None if the kind is not served.
    pub(super) async fn client(
        &self,
        api_version: &str,
        kind: &str,
        version: VersionChoice,
    ) -> Result<Option<ObjectClient<'_>>, ApiError> {
        let discovery = &self.executor.discovery;
        let resource = match version {
            VersionChoice::Any => {
                discovery
                    .find_any_version(api_version, kind, self.since)
                    .await?
            }
            VersionChoice::Exact => discovery.find(api_version, kind, self.since).await?,
        };
        Ok(resource.map(|resource| ObjectClient {
            member: &self.member,
            owner: &self.owner,
            resource,
        }))
    }
}

async fn unpack(digest: &str, bytes: Bytes) -> Result<Arc<ApplyPlan>, DryRunError> {
    let packed = PackedBundle {
        digest: digest.parse()?,
        bytes,
    };
    let content = tokio::task::spawn_blocking(|| UNPACKING.run(|| Content::open(packed))).await?;
    Ok(content.plan.clone()?)
}
