//! What the agent says of its cluster: whether the API server is up, and what the cluster is made
//! of.

mod amounts;
mod apis;
mod census;
mod constraints;
mod counter;
mod endpoint;
mod error;
mod fit;
mod nodes;
mod pods;
mod probe;

use std::{sync::Arc, time::Duration};

pub(crate) use census::Census;
use counter::{Count, Counted, ResourceCounter};
pub(crate) use error::FactsError;
pub(crate) use fit::{FitError, estimate_fit};
use k8s_openapi::apimachinery::pkg::version::Info;

use prost::Message;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use towline_common::{
    kubernetes::install::Controller,
    model::names::{Labels, check_labels},
    runtime::{net::MAX_REPORT_BYTES, server::Monitor},
};
use towline_proto::v1::{ApiEndpoint, ClusterFacts};

use crate::{
    api_health::Health,
    member::{ApiError, Call, ListWatch, Member},
    options::{FactOptions, Options},
    reports::Reports,
};

/// The longest that a report waits for the first counts.
const FIRST_COUNT_TIMEOUT: Duration = Duration::from_secs(2);
const UNFINISHED_PODS: &str =
    "/api/v1/pods?fieldSelector=status.phase%21%3DSucceeded%2Cstatus.phase%21%3DFailed";

/// The `clusterStatus` controller.
#[derive(Clone)]
pub(crate) struct FactsCollector {
    member: Member,
    options: FactOptions,
    is_enabled: bool,
    resync: Duration,
    /// From the flags. They outrank those that come from the nodes.
    claims: Labels,
    endpoint: Option<ApiEndpoint>,
    pub(crate) census: Arc<Census>,
}

impl FactsCollector {
    pub(crate) fn new(member: Member, options: &Options) -> Result<Self, FactsError> {
        let claims: Labels = options.facts.claim.iter().cloned().collect();
        check_labels(&claims).map_err(FactsError::Claim)?;
        Ok(Self {
            endpoint: endpoint::from_flags(&options.facts)?,
            is_enabled: options.controllers.contains(&Controller::ClusterStatus),
            options: options.facts.clone(),
            resync: options.load.resync,
            member,
            claims,
            census: Arc::default(),
        })
    }

    pub(crate) async fn run(self, reports: Arc<Reports>, health: Arc<Health>, monitor: Monitor) {
        if !self.is_enabled {
            return reports.set_facts(ClusterFacts::default());
        }
        let Census { nodes, pods, .. } = &*self.census;
        let list_watch = |query: &str| ListWatch {
            member: self.member.clone(),
            query: query.into(),
            resync: self.resync,
        };
        tokio::select! {
            never = list_watch("/api/v1/nodes?").run(nodes.listener()) => match never {},
            never = list_watch(UNFINISHED_PODS).run(pods.listener()) => match never {},
            () = probe::run(&self.member, &self.options, &health, &monitor) => {}
            () = self.keep_reporting(&reports) => {}
        }
    }

    async fn keep_reporting(&self, reports: &Reports) {
        let Census {
            nodes,
            pods,
            changed,
        } = &*self.census;
        let interval = self.options.facts_interval;
        let mut facts = ClusterFacts {
            endpoint: self.endpoint.clone(),
            ..ClusterFacts::default()
        };
        let mut next_discovery = Instant::now();
        loop {
            if next_discovery <= Instant::now() {
                // On a failure the last answer stands, and the probe is what tells of an outage.
                let delay = match self.read_version_and_apis(&mut facts).await {
                    Ok(()) => interval * 6,
                    Err(_) => interval,
                };
                next_discovery = Instant::now() + delay;
            }
            // The first report waits a moment for the counts, which spares a second one.
            let first_counts = async {
                while nodes.is_starting() || pods.is_starting() {
                    changed.notified().await;
                }
            };
            // If they are late, the report says so in its warnings.
            drop(timeout(interval.min(FIRST_COUNT_TIMEOUT), first_counts).await);
            facts.claims.clear();
            facts.warnings.clear();
            let nodes = counts_or_warn(nodes, "nodes", &mut facts.warnings);
            let pods = counts_or_warn(pods, "pods", &mut facts.warnings);
            nodes::fill_totals(&mut facts, nodes.as_deref(), pods.as_deref());
            facts.claims.extend(self.claims.clone());
            if check_labels(&facts.claims).is_err() {
                facts.claims.clone_from(&self.claims);
            }
            reports.set_facts(within_limit(facts.clone()));
            let rest = async {
                sleep(interval).await;
                // A change and the time for discovery alike start the next round.
                drop(timeout_at(next_discovery, changed.notified()).await);
            };
            tokio::select! {
                () = rest => {}
                () = reports.apis_changed.notified() => next_discovery = Instant::now(),
            }
        }
    }

    async fn read_version_and_apis(&self, facts: &mut ClusterFacts) -> Result<(), ApiError> {
        let version: Info = self.member.fetch(Call::get("/version")).await?;
        facts.kubernetes_version = version.git_version;
        facts.apis = apis::served(&self.member).await?;
        Ok(())
    }
}

fn counts_or_warn<T: Counted>(
    counter: &ResourceCounter<T>,
    what: &str,
    warnings: &mut Vec<String>,
) -> Option<Vec<Count<T>>> {
    match counter.counts() {
        Ok(counts) => Some(counts),
        Err(why) => {
            warnings.push(format!("{what} are not counted: {why}"));
            None
        }
    }
}

/// Leaves out the largest parts until the broker would take the report.
fn within_limit(mut facts: ClusterFacts) -> ClusterFacts {
    if facts.encoded_len() > MAX_REPORT_BYTES {
        for api in &mut facts.apis {
            api.kinds.clear();
        }
        facts
            .warnings
            .push("the kinds of each API are left out, as there are too many to report".into());
    }
    if facts.encoded_len() > MAX_REPORT_BYTES {
        facts.apis = Vec::new();
        facts.resources = None;
    }
    facts
}
