//! Works out what a directive would do. Every read and every dry run is made as the account that it would run as.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use prost::Message;
use tokio::{sync::Notify, time::Instant};
use towline_common::{
    bundle::Packed,
    manifest::{ObjectId, change::Change},
    spec::removal::{Terms, by_id},
};
use towline_proto::v1::{Directive, DryRun, Prospect};

use crate::{
    executor::{
        Executor,
        calls::Caller,
        decide::{
            jobs::Runs,
            ownership::Owner,
            plan::{FIRST_WAVE, Plan, Wave},
        },
        holding::{Content, Progress, account},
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
    pub(super) terms: Terms,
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
        let turns: Vec<_> = plan.order.chunk_by(|a, b| plan.targets[*a].turn == plan.targets[*b].turn).collect();
        for batch in turns.into_iter().flat_map(|turn| turn.chunks(IN_FLIGHT)).collect::<Vec<_>>() {
            let asking: Vec<_> = batch.iter().map(|index| rehearsal.foresee(plan, *index, &pending)).collect();
            for (index, prospect) in batch.iter().zip(join_all(asking).await) {
                let is_written =
                    |prospect: &Prospect| prospect.action == Change::Create || prospect.action == Change::Change;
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
        let directive = Directive::decode(asked.directive).map_err(|error| unreadable(error.to_string()))?;
        let terms = Terms::of(&directive).map_err(unreadable)?;
        let work = WorkKey::parse(&directive.workspace, &directive.name).ok_or("the Work's name is not valid")?;
        let plan = match (&directive.tombstone, directive.digest.parse()) {
            (Some(_), _) => None,
            (None, Err(error)) => return Err(unreadable(format!("{error}"))),
            (None, Ok(digest)) => {
                let opening =
                    tokio::task::spawn_blocking(move || Content::open(Packed { digest, bytes: asked.bundle }));
                Some(opening.await.map_err(|error| error.to_string())?.plan.clone().map_err(unreadable)?)
            }
        };
        let account = account(&directive, plan.as_deref())?;
        let progress = executor.registry.lock().works.get(&work).map(|slot| slot.progress.clone());
        let progress = progress.unwrap_or_default();
        let mut runs = progress.runs.clone();
        if let Some(plan) = &plan {
            let active = progress.active.as_ref().and_then(|active| active.content.plan.as_deref().ok());
            runs.begin(active, plan, directive.revision, progress.transition_to(&directive));
        }
        let enforced =
            progress.active.as_ref().filter(|active| active.content.digest().to_string() == directive.digest);
        let delivery = enforced.map(|active| active.delivery);
        let delivery = delivery.or_else(|| Some(progress.delivery_of(plan.as_ref()?, &directive))).unwrap_or_default();
        let wave = progress.active.as_ref().filter(|it| it.delivery == delivery).map_or(FIRST_WAVE, |it| it.wave);
        let plan = plan.map(|plan| plan.fitted(delivery, wave, &[]));
        Ok(Self {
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
        })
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
        Ok(Some(Caller { member: &self.member, owner: &self.owner, resource }))
    }
}
