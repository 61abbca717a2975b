//! Works out what a directive would do. Every read and every dry run is made as the account that it would run as.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use prost::Message;
use tokio::{sync::Notify, time::Instant};
use towline_common::model::{
    bundle::Packed,
    manifest::{ObjectId, change::Change},
    spec::removal::{RemovalTerms, by_id},
};
use towline_proto::v1::{Directive, DryRun, Prospect};

use crate::{
    executor::{
        Executor, UNPACKING,
        client::Caller,
        decide::{
            apply::{examine::examine, install::Trace, step::Presence},
            object::{
                live::Live,
                ownership::{Claim, Owner, Stance, own_stamp},
            },
            plan::{
                FIRST_WAVE, Plan, Target, Wave,
                delivery::{Delivery, DeliveryKind},
                jobs::Runs,
            },
            state::{
                desired::{Content, account},
                progress::Progress,
            },
        },
    },
    member::{ApiError, Lookup, Member, Resource},
    work::WorkKey,
};

/// Fewer than a Work has in flight, so that a preview gives way to real work.
pub(super) const IN_FLIGHT: usize = 4;
/// Past this, objects are listed without their content.
const MAX_CONTENT_BYTES: usize = 24 << 20;

pub(super) struct Rehearsal<'a> {
    pub(super) executor: &'a Executor,
    pub(super) member: Member,
    pub(super) owner: Owner,
    pub(super) directive: Directive,
    pub(super) terms: RemovalTerms,
    /// None for a tombstone.
    pub(super) plan: Option<Arc<Plan>>,
    /// What the agent enforces now.
    pub(super) progress: Arc<Progress>,
    /// How far the delivery has come, if it is the one that is under way.
    pub(super) wave: Wave,
    /// The Jobs that would count as having run.
    pub(super) runs: Runs,
    /// These two are of other Works in the same apply, each with its Work's name.
    pub(super) released: BTreeMap<ObjectId, String>,
    pub(super) wanted: BTreeMap<ObjectId, String>,
    since: Instant,
}

pub(super) async fn run(executor: &Executor, asked: DryRun) -> Result<Vec<Prospect>, String> {
    let rehearsal = Rehearsal::new(executor, asked).await?;
    let mut prospects = Prospects::default();
    if let Some(plan) = &rehearsal.plan {
        // Objects that are not yet as later ones need them.
        let mut pending: Vec<ObjectId> = rehearsal.wanted.keys().cloned().collect();
        let turns: Vec<_> = plan
            .order
            .chunk_by(|a, b| plan.targets[*a].turn == plan.targets[*b].turn)
            .collect();
        for batch in turns
            .into_iter()
            .flat_map(|turn| turn.chunks(IN_FLIGHT))
            .collect::<Vec<_>>()
        {
            let asking: Vec<_> = batch
                .iter()
                .map(|index| rehearsal.foresee(plan, *index, &pending))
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
    }
    prospects.all.extend(rehearsal.foresee_leaving().await);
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
            (prospect.before, prospect.after) = Default::default();
            prospect.message = "there is too much to show it all".into();
        } else {
            self.bytes += bytes;
        }
        self.all.push(prospect);
    }
}

impl<'a> Rehearsal<'a> {
    async fn new(executor: &'a Executor, asked: DryRun) -> Result<Self, String> {
        let unreadable = |problem: String| format!("its agent cannot read the Work: {problem}");
        let directive =
            Directive::decode(asked.directive).map_err(|error| unreadable(error.to_string()))?;
        let terms = RemovalTerms::of(&directive).map_err(|error| unreadable(error.to_string()))?;
        let work = WorkKey::parse(&directive.workspace, &directive.name)
            .ok_or("the Work's name is not valid")?;
        let plan = match (&directive.tombstone, directive.digest.parse()) {
            (Some(_), _) => None,
            (None, Err(error)) => return Err(unreadable(format!("{error}"))),
            (None, Ok(digest)) => {
                let opening = tokio::task::spawn_blocking(move || {
                    UNPACKING.run(|| {
                        Content::open(Packed {
                            digest,
                            bytes: asked.bundle,
                        })
                    })
                });
                Some(
                    opening
                        .await
                        .map_err(|error| error.to_string())?
                        .plan
                        .clone()
                        .map_err(unreadable)?,
                )
            }
        };
        let account = account(&directive, plan.as_deref())?;
        let progress = executor
            .registry
            .lock()
            .works
            .get(&work)
            .map(|slot| slot.progress.clone());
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
        let mut rehearsal = Self {
            wave,
            executor,
            member: executor.context.secrets.member.impersonating(account),
            owner: executor.owner(work),
            directive,
            terms,
            plan,
            progress,
            runs,
            released: by_id(&asked.released),
            wanted: by_id(&asked.wanted),
            since: Instant::now(),
        };
        if let Some(plan) = rehearsal.plan.clone() {
            let kind = match delivery.kind {
                DeliveryKind::Unknown if plan.has_hooks => {
                    rehearsal.find_delivery(&plan, delivery).await
                }
                kind => kind,
            };
            rehearsal.plan = Some(plan.fitted(Delivery { kind, ..delivery }, wave, &[]));
        }
        Ok(rehearsal)
    }

    async fn find_delivery(&self, plan: &Plan, delivery: Delivery) -> DeliveryKind {
        let telling: Vec<_> = plan
            .targets
            .iter()
            .filter(|target| target.tells_of_install())
            .collect();
        let mut traces = Vec::new();
        for batch in telling.chunks(IN_FLIGHT) {
            let reading: Vec<_> = batch
                .iter()
                .map(|target| self.trace(plan, target))
                .collect();
            traces.extend(
                join_all(reading)
                    .await
                    .into_iter()
                    .filter_map(|read| read.unwrap_or(Some(Trace::Unreadable))),
            );
        }
        delivery
            .kind_by(&traces, false)
            .unwrap_or(DeliveryKind::Install)
    }

    async fn trace(&self, plan: &Plan, target: &Target) -> Result<Option<Trace>, ApiError> {
        let place = &plan.places[target.place];
        let Some(caller) = self.caller(&place.api_version, &place.kind, false).await? else {
            return Ok(Some(Trace::Absent));
        };
        let id = caller.resource.locate(&target.id);
        let Some(live) = self.executor.lanes.run(false, || caller.get(&id)).await? else {
            return Ok(Trace::of(target, &Presence::Absent));
        };
        let examination = &examine(target, &caller.resource, &live, false);
        let claim = self.claim(target, &id, &live);
        Ok(Trace::of(
            target,
            &Presence::Present {
                live: &live,
                stamp: own_stamp(&id, &live),
                claim,
                examination,
            },
        ))
    }

    /// `id` has the namespace that the object is really in.
    pub(super) fn claim(&self, target: &Target, id: &ObjectId, live: &Live) -> Claim {
        let was_ours = |uid: &str| self.progress.has_uid(uid);
        self.owner.claim(
            id,
            live,
            was_ours,
            target.settings.policy.existing,
            |stamp| {
                let is_released = self
                    .released
                    .get(&target.id)
                    .is_some_and(|work| *work == *stamp.work);
                match is_released && stamp.workspace == self.owner.work.workspace {
                    true => Stance::LetsGo,
                    false => self.executor.registry.lock().stance(stamp, id),
                }
            },
        )
    }

    pub(super) fn active_plan(&self) -> Option<&Plan> {
        self.progress.active.as_ref()?.content.plan.as_deref().ok()
    }

    /// None if the kind is not served. An object that is leaving may be reached at any version.
    pub(super) async fn caller(
        &self,
        api_version: &str,
        kind: &str,
        is_leaving: bool,
    ) -> Result<Option<Caller<'_>>, ApiError> {
        let (discovery, answered) = (&self.executor.discovery, Arc::new(Notify::new()));
        let resource: Arc<Resource> = loop {
            let lookup = match is_leaving {
                true => discovery.lookup_any_version(api_version, kind, self.since, &answered),
                false => discovery.lookup(api_version, kind, self.since, &answered),
            };
            match lookup {
                Lookup::Served(resource) => break resource,
                Lookup::Asking => answered.notified().await,
                Lookup::NotServed(_) => return Ok(None),
                Lookup::Unavailable(error, _) => return Err(error),
            }
        };
        Ok(Some(Caller {
            member: &self.member,
            owner: &self.owner,
            resource,
        }))
    }
}
