//! A scripted member that holds any number of Works, and says of each whatever the test wants.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{task::JoinSet, time::interval};
use towline_tests::{Applicant, FakeAgent, prelude::*};

const TICK: std::time::Duration = std::time::Duration::from_millis(100);
const TICKS_A_HEARTBEAT: u32 = 30;

#[derive(Default)]
struct Script {
    facts: v1::ClusterFacts,
    /// By Work. Any other is Healthy.
    statuses: BTreeMap<String, v1::AssignmentStatus>,
    /// Of every Work.
    failing_revision: Option<u32>,
    /// What it finds while a stage soaks.
    check: Option<v1::CheckResult>,
    last_repair: Option<v1::Repair>,
}

/// It falls silent when dropped.
pub(super) struct Member {
    script: Arc<Mutex<Script>>,
    _link: JoinSet<()>,
}

impl Member {
    pub(super) async fn join(broker: &Broker, name: &str, env: &str) -> Result<Self> {
        let grant = v1::JoinGrant {
            labels: [("env".into(), env.into())].into(),
            ..Default::default()
        };
        let client = broker.client()?;
        let fake_agent = Applicant::new()?
            .join(broker, &client.join_token(grant).await?, name)
            .await?;
        let script = Arc::<Mutex<Script>>::default();
        let mut link = JoinSet::new();
        let read = script.clone();
        link.spawn(async move {
            while serve(&fake_agent, &read).await.is_err() {
                tokio::time::sleep(TICK).await;
            }
        });
        client.wait_for_cluster(name, "Ready").await?;
        Ok(Self {
            script,
            _link: link,
        })
    }

    pub(super) fn tell(&self, facts: v1::ClusterFacts) {
        self.script.lock().facts = facts;
    }

    pub(super) fn fail(&self, work: &str, reason: &str, message: &str) {
        self.say(work, "Failed", reason, message);
    }

    /// It says so of the Work, and of its Deployment `shop/web`.
    pub(super) fn say(&self, work: &str, state: &str, reason: &str, message: &str) {
        let state = state.to_owned();
        let reason = reason.to_owned();
        let message = message.to_owned();
        let object = v1::ObjectStatus {
            kind: "Deployment".into(),
            namespace: "shop".into(),
            name: "web".into(),
            state: state.clone(),
            reason: reason.clone(),
            message: message.clone(),
            feedback: [("said".into(), message.clone())].into(),
            ..Default::default()
        };
        let status = v1::AssignmentStatus {
            state,
            reason,
            message,
            total_objects: 1,
            objects: vec![object],
            ..Default::default()
        };
        self.script.lock().statuses.insert(work.into(), status);
    }

    pub(super) fn fail_revision(&self, revision: u32) {
        self.script.lock().failing_revision = Some(revision);
    }

    pub(super) fn measure(&self, result: v1::CheckResult) {
        self.script.lock().check = Some(result);
    }

    pub(super) fn repair(&self, repair: v1::Repair) {
        self.script.lock().last_repair = Some(repair);
    }

    pub(super) fn recover(&self) {
        self.script.lock().statuses.clear();
    }
}

impl Script {
    fn report(&self, directive: &v1::Directive) -> v1::WorkReport {
        let v1::Directive {
            workspace,
            name,
            sequence,
            revision,
            digest,
            tombstone,
            soak,
            ..
        } = directive.clone();
        let is_failing = self.failing_revision == Some(revision);
        let usual = v1::AssignmentStatus {
            state: if is_failing { "Failed" } else { "Healthy" }.into(),
            ..Default::default()
        };
        let status = v1::AssignmentStatus {
            revision,
            digest,
            checks: soak.and(self.check.clone()).into_iter().collect(),
            last_repair: self.last_repair.clone(),
            ..self.statuses.get(&name).cloned().unwrap_or(usual)
        };
        v1::WorkReport {
            workspace,
            name,
            sequence,
            status: Some(status),
            removed: tombstone.is_some(),
        }
    }
}

async fn serve(fake_agent: &FakeAgent, script: &Mutex<Script>) -> Result<()> {
    let mut session = fake_agent
        .connect_with(Vec::new(), &["hold.v1", "check.v1"])
        .await?;
    let mut directives = BTreeMap::new();
    let mut said = v1::ReportStatusRequest::default();
    let mut ticks = interval(TICK);
    let mut quiet = 0;
    loop {
        tokio::select! {
            order = session.directives.message() => {
                let order = order?.context("the session ended")?;
                directives.extend(order.directives.into_iter().map(|directive| (directive.name.clone(), directive)));
            }
            _ = ticks.tick() => quiet += 1,
        }
        let report = {
            let script = script.lock();
            let works = directives
                .values()
                .map(|directive| script.report(directive))
                .collect();
            v1::ReportStatusRequest {
                facts: Some(script.facts.clone()),
                works,
                ..Default::default()
            }
        };
        if report != said {
            session.report(report.clone()).await?;
            said = report;
        } else if quiet >= TICKS_A_HEARTBEAT {
            session.report(v1::ReportStatusRequest::default()).await?;
            quiet = 0;
        }
    }
}
