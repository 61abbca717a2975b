//! Gathers what one plan must know of clusters.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio::time::timeout;
use towline_common::model::{
    bundle::PackedBundle,
    names::Name,
    text::{clip, list_some},
};
use towline_proto::v1::{AssignmentStatus, ObjectStatus};

use super::{demands::Demands, estimates::Estimates};
use crate::{
    content::{ContentError, Purpose},
    fleet::{
        Fleet,
        assignment::redaction::redact_secrets,
        records::{AssignmentKey, Key},
        schedule::{Estimate, Knowledge, Needs, NoEstimate, Situation, asked_workloads, question},
    },
    render::Demand,
    state::State,
    store::bundles::{Bundles, ReadError},
};

/// Each may run helm.
const RENDERS_AT_ONCE: usize = 8;
const CLUSTERS_AT_ONCE: usize = 1024;

/// What a cluster is passed over for does not come to it later, so its facts are worth a wait.
const FIRST_FACTS_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Inquiry<'a> {
    pub(super) state: &'a State,
    pub(super) demands: &'a Demands,
    pub(super) estimates: &'a Arc<Estimates>,
    pub(super) bundles: &'a Bundles,
    pub(super) situation: &'a Situation<'a>,
    pub(super) unstored: Option<&'a PackedBundle>,
    pub(super) purpose: Purpose,
}

impl Inquiry<'_> {
    /// Fails only for the broker's own trouble.
    pub(super) async fn find_out(
        &self,
        mut needs: Needs,
        knowledge: &mut Knowledge,
    ) -> Result<(), ContentError> {
        needs.demands.extend(
            needs
                .estimates
                .iter()
                .map(|name| (name.clone(), self.situation.revision)),
        );
        needs
            .demands
            .retain(|it| !knowledge.demands.contains_key(it));
        let renders: Vec<_> = needs
            .demands
            .into_iter()
            .map(|(name, revision)| self.demand(name, revision))
            .collect();
        let mut renders = stream::iter(renders).buffer_unordered(RENDERS_AT_ONCE);
        while let Some((key, demand)) = renders.try_next().await? {
            knowledge.demands.insert(key, demand);
        }
        let asks: Vec<_> = needs
            .estimates
            .into_iter()
            .map(|name| self.estimate(name, knowledge))
            .collect();
        let estimates: Vec<_> = stream::iter(asks)
            .buffer_unordered(CLUSTERS_AT_ONCE)
            .collect()
            .await;
        knowledge.estimates.extend(estimates);
        for name in needs.objects {
            let objects = self.objects(&name).await?;
            knowledge.objects.insert(name, objects);
        }
        Ok(())
    }

    async fn demand(
        &self,
        cluster: Name,
        number: u32,
    ) -> Result<((Name, u32), Result<Arc<Demand>, NoEstimate>), ContentError> {
        let Situation {
            fleet, key, work, ..
        } = *self.situation;
        let at = AssignmentKey::new(key, &cluster);
        let revision = work.revision(number).ok_or(ReadError::Gone)?;
        let demand = match self
            .demands
            .of(fleet, &at, revision, self.unstored, self.purpose)
            .await
        {
            Ok(demand) => Ok(demand),
            Err(error @ ContentError::Interrupted(_)) => return Err(error),
            Err(error) => {
                let mut problem = error.to_string();
                redact_secrets(fleet, &at.cluster, &mut problem);
                Err(NoEstimate::NotRendered(clip(&problem, 512)))
            }
        };
        Ok(((cluster, number), demand))
    }

    async fn estimate(
        &self,
        cluster: Name,
        knowledge: &Knowledge,
    ) -> (Name, Result<Estimate, NoEstimate>) {
        let situation = self.situation;
        let estimate = match &knowledge.demands[&(cluster.clone(), situation.revision)] {
            _ if !situation.is_up(&cluster) => Err(NoEstimate::NotReady),
            Err(problem) => Err(problem.clone()),
            Ok(demand) => match self.check_kinds(&cluster, demand).await {
                Some(problem) => Err(problem),
                None => self.ask(&cluster, demand).await,
            },
        };
        (cluster, estimate)
    }

    async fn ask(&self, cluster: &Name, demand: &Demand) -> Result<Estimate, NoEstimate> {
        let situation = self.situation;
        let question = question(situation, cluster, demand);
        let record = situation.key.beside(cluster);
        let (mut rooms, sequence) = match question.groups.is_empty() {
            true => (Vec::new(), u64::MAX),
            false => self.estimates.ask(record.host(), question).await?,
        };
        for room in &mut rooms {
            redact_secrets(situation.fleet, &record, &mut room.bound);
        }
        let keys = asked_workloads(situation, cluster, demand)
            .into_iter()
            .map(|it| it.key.clone());
        Ok(Estimate {
            rooms: keys.zip(rooms).collect(),
            sequence,
            entry: 0,
        })
    }

    /// None if the cluster serves the Work's kinds, or will once it has the Work and its dependencies.
    async fn check_kinds(&self, cluster: &Name, demand: &Demand) -> Option<NoEstimate> {
        let Situation {
            fleet, key, work, ..
        } = *self.situation;
        let with_facts = self.with_facts_of(&key.beside(cluster)).await;
        let with_facts = with_facts.as_deref().unwrap_or(fleet);
        let Some(platform) = with_facts
            .platform(&key.beside(cluster))
            .filter(|it| it.is_complete())
        else {
            return Some(NoEstimate::Unanswered(
                "its agent has not said which APIs it serves".into(),
            ));
        };
        let brings = |demand: &Demand, (api, kind): &(String, String)| {
            demand
                .brought_kinds
                .iter()
                .any(|it| it.0 == *api && (it.1.is_empty() || it.1 == *kind))
        };
        let mut unserved: Vec<_> = demand
            .kinds
            .iter()
            .filter(|it| !platform.serves(&it.0, &it.1) && !brings(demand, it))
            .collect();
        let mut dependencies: Vec<_> = work.spec.depends_on.iter().collect();
        let mut seen = BTreeSet::new();
        while !unserved.is_empty()
            && let Some(name) = dependencies.pop()
        {
            let Some(other) = Name::subdomain(name).ok().map(|name| key.beside(&name)) else {
                continue;
            };
            let Some(dependency) = fleet
                .live_work(&other)
                .filter(|_| seen.insert(name) && fleet.holds(&other, cluster))
            else {
                continue;
            };
            dependencies.extend(&dependency.spec.depends_on);
            let at = AssignmentKey::new(&other, cluster);
            // One that cannot be rendered, or is only being previewed, brings nothing.
            if let Ok(theirs) = self
                .demands
                .of(fleet, &at, dependency.goal_revision(), None, self.purpose)
                .await
            {
                unserved.retain(|kind| !brings(&theirs, kind));
            }
        }
        let kinds = unserved
            .iter()
            .map(|(api, kind)| format!("{kind} in {api}"));
        (!unserved.is_empty()).then(|| NoEstimate::Unserved(list_some(kinds)))
    }

    /// For a cluster that has only just joined: a later fleet, in which it has sent its first facts.
    async fn with_facts_of(&self, cluster: &Key) -> Option<Arc<Fleet>> {
        if self.situation.fleet.platform(cluster).is_some() {
            return None;
        }
        let mut commits = self.state.subscribe();
        let has_facts = commits.wait_for(|fleet| fleet.platform(cluster).is_some());
        Some(
            timeout(FIRST_FACTS_TIMEOUT, has_facts)
                .await
                .ok()?
                .ok()?
                .clone(),
        )
    }

    async fn objects(&self, cluster: &Name) -> Result<Vec<ObjectStatus>, ContentError> {
        let assignment = self.situation.fleet.assignment(self.situation.key, cluster);
        let Some(report) = assignment.and_then(|it| it.report.as_ref()) else {
            return Ok(Vec::new());
        };
        let Some(digest) = report.objects else {
            return Ok(report.status.decode().objects);
        };
        let encoded = match self.bundles.get(digest).await {
            Ok(packed) => packed.encoding().map_err(ReadError::from)?,
            // A later report has replaced it, and brings another look.
            Err(ReadError::Gone) => return Ok(Vec::new()),
            Err(error) => return Err(error.into()),
        };
        Ok(AssignmentStatus::decode(&encoded[..])
            .map_err(ContentError::failed)?
            .objects)
    }
}
