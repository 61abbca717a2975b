//! What the agent says of its cluster: whether the API server is up, and what the cluster is made of.

mod amounts;
mod apis;
mod counter;
mod endpoint;
mod nodes;
mod pods;
mod probe;

use std::{sync::Arc, time::Duration};

use counter::{Counted, ResourceCounter};
use nodes::Node;
use pods::Pod;
use prost::Message;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use towline_common::{
    kubernetes::install::Controller,
    model::names::{Labels, check_labels},
    runtime::{net::MAX_REPORT_BYTES, server::Monitor},
};
use towline_proto::v1::{ApiEndpoint, ClusterFacts};

use crate::{
    health::Health,
    member::{ApiError, Call, ListWatch, Member},
    options::{FactOptions, Options},
    reports::Reports,
};

#[derive(Clone)]
pub(crate) struct FactsCollector {
    member: Member,
    options: FactOptions,
    is_enabled: bool,
    resync: Duration,
    claims: Labels,
    endpoint: Option<ApiEndpoint>,
}

impl FactsCollector {
    pub(crate) fn new(member: Member, options: &Options) -> Result<Self, String> {
        let claims: Labels = options.facts.claim.iter().cloned().collect();
        check_labels(&claims).map_err(|problem| format!("--claim: {problem}"))?;
        Ok(Self {
            endpoint: Some(endpoint::from_flags(&options.facts)?)
                .filter(|endpoint| *endpoint != ApiEndpoint::default()),
            is_enabled: options.controllers.contains(&Controller::ClusterStatus),
            options: options.facts.clone(),
            resync: options.pace.resync,
            member,
            claims,
        })
    }

    pub(crate) async fn run(self, reports: Arc<Reports>, health: Arc<Health>, monitor: Monitor) {
        if !self.is_enabled {
            return reports.set_facts(ClusterFacts::default());
        }
        let changed = Arc::new(Notify::new());
        let (nodes, pods) = (
            ResourceCounter::<Node>::new(changed.clone()),
            ResourceCounter::<Pod>::new(changed.clone()),
        );
        let list_watch = |query: &str| ListWatch {
            member: self.member.clone(),
            query: query.into(),
            resync: self.resync,
        };
        let unfinished =
            "/api/v1/pods?fieldSelector=status.phase%21%3DSucceeded%2Cstatus.phase%21%3DFailed";
        tokio::select! {
            never = list_watch("/api/v1/nodes?").run(nodes.listener()) => match never {},
            never = list_watch(unfinished).run(pods.listener()) => match never {},
            () = self.probe(&health, &monitor) => {}
            () = self.describe(&reports, &nodes, &pods, &changed) => {}
        }
    }

    async fn describe(
        &self,
        reports: &Reports,
        nodes: &ResourceCounter<Node>,
        pods: &ResourceCounter<Pod>,
        changed: &Notify,
    ) {
        let interval = self.options.facts_interval;
        let (mut facts, mut next_discovery) = (
            ClusterFacts {
                endpoint: self.endpoint.clone(),
                ..ClusterFacts::default()
            },
            Instant::now(),
        );
        loop {
            if next_discovery <= Instant::now() {
                // On a failure the last answer stands, and the probe is what tells of an outage.
                let looked = self.read_version_and_apis(&mut facts).await;
                next_discovery = Instant::now()
                    + if looked.is_ok() {
                        interval * 6
                    } else {
                        interval
                    };
            }
            // The first report waits a moment for the counts, which spares a second one.
            let first_counts = async {
                while nodes.is_starting() || pods.is_starting() {
                    changed.notified().await;
                }
            };
            drop(tokio::time::timeout(interval.min(Duration::from_secs(2)), first_counts).await);
            (facts.claims, facts.warnings) = Default::default();
            let (nodes, pods) = (
                counted(nodes, "nodes", &mut facts),
                counted(pods, "pods", &mut facts),
            );
            nodes::describe(&mut facts, nodes.as_deref(), pods.as_deref());
            facts.claims.extend(self.claims.clone());
            if check_labels(&facts.claims).is_err() {
                facts.claims.clone_from(&self.claims);
            }
            reports.set_facts(within_limit(facts.clone()));
            sleep(interval).await;
            drop(tokio::time::timeout_at(next_discovery, changed.notified()).await);
        }
    }

    async fn read_version_and_apis(&self, facts: &mut ClusterFacts) -> Result<(), ApiError> {
        let version: k8s_openapi::apimachinery::pkg::version::Info =
            self.member.fetch(Call::get("/version")).await?;
        facts.kubernetes_version = version.git_version;
        facts.apis = apis::served(&self.member).await?;
        Ok(())
    }
}

fn counted<T: Counted>(
    counter: &ResourceCounter<T>,
    what: &str,
    facts: &mut ClusterFacts,
) -> Option<Vec<(Arc<T>, usize)>> {
    counter
        .counts()
        .inspect_err(|why| {
            facts
                .warnings
                .push(format!("{what} are not counted: {why}"))
        })
        .ok()
}

fn within_limit(mut facts: ClusterFacts) -> ClusterFacts {
    if facts.encoded_len() > MAX_REPORT_BYTES {
        facts.apis.iter_mut().for_each(|api| api.kinds.clear());
        facts
            .warnings
            .push("the kinds of each API are left out, as there are too many to report".into());
    }
    if facts.encoded_len() > MAX_REPORT_BYTES {
        (facts.apis, facts.resources) = Default::default();
    }
    facts
}
