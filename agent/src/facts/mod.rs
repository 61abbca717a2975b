//! What the agent says of its cluster: whether the API server is up, and what the cluster is made of.

mod amounts;
mod apis;
mod census;
mod endpoint;
mod pods;
mod probe;
mod resources;

use std::{sync::Arc, time::Duration};

use census::{Census, Counted};
use pods::Pod;
use prost::Message;
use resources::Node;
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
    member::{ApiError, Call, Feed, Member},
    options::{FactOptions, Options},
    reports::Reports,
};

#[derive(Clone)]
pub(crate) struct Collector {
    member: Member,
    options: FactOptions,
    is_on: bool,
    resync: Duration,
    claims: Labels,
    endpoint: Option<ApiEndpoint>,
}

impl Collector {
    pub(crate) fn new(member: Member, options: &Options) -> Result<Self, String> {
        let claims: Labels = options.facts.claim.iter().cloned().collect();
        check_labels(&claims).map_err(|problem| format!("--claim: {problem}"))?;
        Ok(Self {
            endpoint: Some(endpoint::from_flags(&options.facts)?)
                .filter(|endpoint| *endpoint != ApiEndpoint::default()),
            is_on: options.controllers.contains(&Controller::ClusterStatus),
            options: options.facts.clone(),
            resync: options.pace.resync,
            member,
            claims,
        })
    }

    pub(crate) async fn run(self, reports: Arc<Reports>, health: Arc<Health>, monitor: Monitor) {
        if !self.is_on {
            return reports.set_facts(ClusterFacts::default());
        }
        let changed = Arc::new(Notify::new());
        let (nodes, pods) = (
            Census::<Node>::new(changed.clone()),
            Census::<Pod>::new(changed.clone()),
        );
        let feed = |query: &str| Feed {
            member: self.member.clone(),
            query: query.into(),
            resync: self.resync,
        };
        let unfinished =
            "/api/v1/pods?fieldSelector=status.phase%21%3DSucceeded%2Cstatus.phase%21%3DFailed";
        tokio::select! {
            never = feed("/api/v1/nodes?").run(nodes.listener()) => match never {},
            never = feed(unfinished).run(pods.listener()) => match never {},
            () = self.probe(&health, &monitor) => {}
            () = self.describe(&reports, &nodes, &pods, &changed) => {}
        }
    }

    async fn describe(
        &self,
        reports: &Reports,
        nodes: &Census<Node>,
        pods: &Census<Pod>,
        changed: &Notify,
    ) {
        let interval = self.options.facts_interval;
        let (mut facts, mut next_look) = (
            ClusterFacts {
                endpoint: self.endpoint.clone(),
                ..ClusterFacts::default()
            },
            Instant::now(),
        );
        loop {
            if next_look <= Instant::now() {
                // On a failure the last answer stands, and the probe is what tells of an outage.
                let looked = self.look_at_server(&mut facts).await;
                next_look = Instant::now()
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
            resources::describe(&mut facts, nodes.as_deref(), pods.as_deref());
            facts.claims.extend(self.claims.clone());
            if check_labels(&facts.claims).is_err() {
                facts.claims.clone_from(&self.claims);
            }
            reports.set_facts(within_limit(facts.clone()));
            sleep(interval).await;
            drop(tokio::time::timeout_at(next_look, changed.notified()).await);
        }
    }

    async fn look_at_server(&self, facts: &mut ClusterFacts) -> Result<(), ApiError> {
        let version: k8s_openapi::apimachinery::pkg::version::Info =
            self.member.fetch(Call::get("/version")).await?;
        facts.kubernetes_version = version.git_version;
        facts.apis = apis::served(&self.member).await?;
        Ok(())
    }
}

fn counted<T: Counted>(
    census: &Census<T>,
    what: &str,
    facts: &mut ClusterFacts,
) -> Option<Vec<(Arc<T>, usize)>> {
    census
        .tally()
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
