//! What a simulated agent does with all that its session brings.

use std::{convert::Infallible, sync::Arc};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_stream::StreamExt;
use tonic::transport::Channel;
use towline_common::model::states::Capability;
use towline_proto::v1::{self, agent_service_client::AgentServiceClient, question::Errand};

use super::{
    facts::Facts,
    outbox::Outbox,
    works::{Reply, Works},
};
use crate::{
    executor::serve_query,
    freezes::Freezes,
    link::interfaces::{Connection, SessionHandler},
    reports::Reports,
    work::{BatchKind, WorkKey},
};

/// Whatever its template says.
const MILLICORES_A_POD: u32 = 500;

pub(super) struct Handler(Mutex<Cluster>);

struct Cluster {
    facts: Facts,
    works: Works,
    freezes: Freezes,
    outbox: Outbox,
    phase: Phase,
}

/// How far the latest session has come.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    AwaitsFirstBatch,
    Reporting,
    CaughtUp,
}

impl Handler {
    pub(super) fn new(name: &str, reports: Arc<Reports>) -> Self {
        Self(Mutex::new(Cluster {
            facts: Facts::of(name),
            works: Works::default(),
            freezes: Freezes::default(),
            outbox: Outbox::new(reports),
            phase: Phase::AwaitsFirstBatch,
        }))
    }

    pub(super) fn has_caught_up(&self) -> bool {
        self.0.lock().phase == Phase::CaughtUp
    }

    pub(super) fn is_frozen(&self) -> bool {
        !self.0.lock().freezes.list.is_empty()
    }

    pub(super) fn use_usual_platform(&self) {
        self.0.lock().facts.use_usual_platform();
    }

    pub(super) fn change_facts(&self) {
        let cluster = &mut *self.0.lock();
        cluster.facts.change();
        cluster.outbox.set_facts(cluster.facts.message());
    }

    pub(super) fn change_a_report(&self) {
        let cluster = &mut *self.0.lock();
        if let Some((key, report)) = cluster.works.scale_one() {
            cluster.outbox.set_work(&key, &report);
        }
    }
}

impl SessionHandler for Handler {
    /// A hello starts a session, which must be told everything again.
    fn held(&self) -> Vec<v1::HeldWork> {
        let cluster = &mut *self.0.lock();
        cluster.phase = Phase::AwaitsFirstBatch;
        cluster.outbox.set_facts(cluster.facts.message());
        for (key, report) in cluster.works.reports() {
            cluster.outbox.set_work(key, &report);
        }
        cluster.works.for_hello()
    }

    fn obeyed(&self) -> Vec<v1::FreezeOrder> {
        self.0.lock().freezes.orders(Instant::now())
    }

    fn obey(&self, orders: Vec<v1::FreezeOrder>) {
        self.0.lock().freezes = Freezes::received(orders, "");
    }

    /// It repairs nothing, so a thaw need not wait.
    fn obey_with_batch(&self, orders: Vec<v1::FreezeOrder>) {
        self.obey(orders);
    }

    fn announce(&self, directives: Vec<v1::Directive>, kind: BatchKind) {
        let cluster = &mut *self.0.lock();
        if kind == BatchKind::First {
            cluster.works.forget_transfers();
            cluster.phase = Phase::Reporting;
        }
        for directive in directives {
            if let Some(key) = WorkKey::parse(&directive.workspace, &directive.name)
                && let Some(report) = cluster.works.announce(&key, directive)
            {
                cluster.outbox.set_work(&key, &report);
            }
        }
    }

    fn receive(&self, chunk: v1::Chunk) {
        let Some(key) = WorkKey::parse(&chunk.workspace, &chunk.name) else {
            return;
        };
        let cluster = &mut *self.0.lock();
        match cluster.works.receive(&key, chunk) {
            Some(Reply::Report(report)) => cluster.outbox.set_work(&key, &report),
            Some(Reply::Want(wanted)) => cluster.outbox.want_bundle(wanted),
            None => {}
        }
    }

    /// The link calls this after every answer, also with no report.
    fn removals_recorded(&self, reports: &[v1::WorkReport]) {
        let cluster = &mut *self.0.lock();
        for report in reports {
            if let Some(key) = WorkKey::parse(&report.workspace, &report.name) {
                cluster.works.forget(&key, report.sequence);
            }
        }
        let is_all_answered = cluster.outbox.answered();
        if is_all_answered && cluster.phase == Phase::Reporting {
            cluster.phase = Phase::CaughtUp;
        }
    }

    fn answer_summons(
        &self,
        summons: v1::Summons,
        connection: &Connection,
    ) -> Option<BoxFuture<'static, ()>> {
        if summons.capability != Capability::Query {
            return None;
        }
        let cluster = self.0.lock();
        let installed = cluster.works.installed();
        let free_millicores = cluster
            .facts
            .millicores()
            .saturating_sub(cluster.works.pods() * MILLICORES_A_POD);
        let respond =
            move |question| std::future::ready(answer(question, &installed, free_millicores));
        let channel = connection.channel.clone();
        Some(Box::pin(serve_query(channel, summons.ticket, respond)))
    }

    /// Holds the stream open as an agent with nothing to export does.
    fn sync_services(&self, channel: Channel, session: u64) -> BoxFuture<'_, Infallible> {
        let hello = v1::SyncServicesRequest {
            session,
            ..Default::default()
        };
        let nothing = v1::SyncServicesRequest {
            complete: true,
            ..Default::default()
        };
        Box::pin(async move {
            let outbound = tokio_stream::iter([hello, nothing]).chain(tokio_stream::pending());
            if let Ok(mut inbound) = AgentServiceClient::new(channel)
                .sync_services(outbound)
                .await
            {
                while let Ok(Some(_)) = inbound.get_mut().message().await {}
            }
            std::future::pending().await
        })
    }
}

/// With no cluster there is nothing to look up, or to try a directive on.
fn answer(question: v1::Question, installed: &[WorkKey], free_millicores: u32) -> v1::Answer {
    match question.errand {
        Some(Errand::InstallCheck(check)) => v1::Answer {
            is_installed: WorkKey::parse(&check.workspace, &check.name)
                .is_some_and(|work| installed.contains(&work)),
            ..Default::default()
        },
        Some(Errand::ImageQuery(_)) => v1::Answer::default(),
        Some(Errand::FitQuery(query)) => v1::Answer {
            rooms: rooms(&query, free_millicores),
            ..Default::default()
        },
        _ => v1::Answer {
            error: "its agent is simulated, and has no cluster".into(),
            ..Default::default()
        },
    }
}

/// The cluster is one large node, and all pods are alike.
fn rooms(query: &v1::FitQuery, free_millicores: u32) -> Vec<v1::Room> {
    let reserved: u32 = query.reserved.iter().map(|group| group.given).sum();
    let mut rooms = Vec::new();
    for question in &query.questions {
        let mut left = (free_millicores / MILLICORES_A_POD).saturating_sub(reserved);
        for group in &question.groups {
            let more = group.wanted.saturating_sub(group.given).min(left);
            left -= more;
            rooms.push(v1::Room {
                fits: group.given + more,
                spare: left,
                bound: "cpu".into(),
                scheduled: group.given,
                requests: format!("cpu={MILLICORES_A_POD}m"),
                ..Default::default()
            });
        }
    }
    rooms
}
