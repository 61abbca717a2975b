//! A member that speaks the agent's protocol, obeys even old directives, and keeps its objects in
//! the history alone.

use std::{collections::BTreeMap, convert::Infallible, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use futures::channel::mpsc::unbounded;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use towline_common::model::bundle::PackedBundle;
use towline_proto::v1;

use super::{
    history::History,
    members,
    releaser::{BROKEN, SLOW},
};
use crate::{Broker, Client, FakeAgent, Identity, next, secs};

const HEARTBEAT_INTERVAL: Duration = secs(5);
const SLOW_FAILURE_DELAY: Duration = secs(3);
const HEARTBEAT_TIMEOUT: Duration = secs(30);

/// Unlike a real agent it trusts the broker, so the broker's mistakes show in the history.
pub(super) struct SimulatedMember {
    name: String,
    member_uid: String,
    identity: Identity,
    ca: String,
    address: SocketAddr,
}

/// By Work.
type Directives = BTreeMap<String, v1::Directive>;
type HeldWorks = BTreeMap<String, HeldWork>;

/// A directive that has been carried out.
struct HeldWork {
    directive: v1::Directive,
    state: &'static str,
    fails_at: Option<Instant>,
}

/// What a session has been told and has not yet carried out.
#[derive(Default)]
struct Inbox {
    incomplete: Vec<v1::Directive>,
    wanted: Directives,
    /// By Work.
    bundles: BTreeMap<String, Download>,
}

/// A bundle, as far as its chunks have come.
#[derive(Default)]
struct Download {
    digest: String,
    bytes: Vec<u8>,
    is_whole: bool,
}

fn report(held: &HeldWork) -> v1::WorkReport {
    let v1::Directive {
        workspace,
        name,
        sequence,
        revision,
        digest,
        tombstone,
        ..
    } = held.directive.clone();
    let status = v1::AssignmentStatus {
        state: held.state.to_string(),
        revision,
        digest,
        ..Default::default()
    };
    v1::WorkReport {
        workspace,
        name,
        sequence,
        removed: tombstone.is_some(),
        status: tombstone.is_none().then_some(status),
    }
}

impl Inbox {
    fn receive(&mut self, message: v1::SyncWorkResponse) {
        for directive in message.directives {
            let bundle = self.bundles.entry(directive.name.clone()).or_default();
            if bundle.digest != directive.digest {
                *bundle = Download {
                    digest: directive.digest.clone(),
                    ..Download::default()
                };
            }
            self.incomplete.push(directive);
        }
        if message.directives_complete {
            self.wanted.extend(
                self.incomplete
                    .drain(..)
                    .map(|directive| (directive.name.clone(), directive)),
            );
        }
        for chunk in message.chunks {
            let bundle = self.bundles.entry(chunk.name).or_default();
            bundle.bytes.extend(chunk.data);
            bundle.is_whole = chunk.last;
        }
    }

    /// The reports that the broker must have answered before their directives are carried out.
    fn acknowledge(&mut self) -> Vec<v1::WorkReport> {
        let mut reports = Vec::new();
        for directive in self
            .wanted
            .values_mut()
            .filter(|directive| directive.acknowledge)
        {
            directive.acknowledge = false;
            reports.push(report(&HeldWork {
                directive: directive.clone(),
                state: "Pending",
                fails_at: None,
            }));
        }
        reports
    }

    /// The manifests that a directive asks for, once they are here.
    fn manifests(&self, directive: &v1::Directive) -> Result<Option<Vec<String>>> {
        match self.bundles.get(&directive.name) {
            _ if directive.tombstone.is_some() => Ok(Some(Vec::new())),
            Some(Download {
                digest,
                bytes,
                is_whole: true,
            }) if *digest == directive.digest => {
                let packed = PackedBundle {
                    digest: digest.parse().map_err(anyhow::Error::msg)?,
                    bytes: bytes.clone().into(),
                };
                Ok(Some(packed.unpack()?.spec.unwrap_or_default().manifests))
            }
            _ => Ok(None),
        }
    }
}

impl SimulatedMember {
    pub(super) async fn join(broker: &Broker, name: &str, address: SocketAddr) -> Result<Self> {
        let FakeAgent {
            identity,
            member_uid,
            ..
        } = FakeAgent::join(broker, name).await?;
        Ok(Self {
            name: name.into(),
            member_uid,
            identity,
            ca: broker.ca()?,
            address,
        })
    }

    pub(super) async fn run(&self, history: &Mutex<History>) -> Infallible {
        let mut held = HeldWorks::new();
        loop {
            // Faults end sessions all the time. One that can never work shows as a failure to
            // converge.
            drop(self.session(&mut held, history).await);
            sleep(Duration::from_millis(300)).await;
        }
    }

    async fn session(&self, held: &mut HeldWorks, history: &Mutex<History>) -> Result<Infallible> {
        let client = Client::new(self.address, &self.ca, None, Some(&self.identity))?;
        let (hellos, outbound_hellos) = unbounded();
        let (reports, outbound_reports) = unbounded();
        hellos.unbounded_send(self.hello(held))?;
        let open = async {
            let mut directives = client
                .agents()
                .sync_work(outbound_hellos)
                .await?
                .into_inner();
            let first = next(&mut directives).await?;
            let answers = client
                .agents()
                .report_status(outbound_reports)
                .await?
                .into_inner();
            anyhow::Ok((directives, first, answers))
        };
        let (mut directives, mut message, mut answers) = timeout(HEARTBEAT_TIMEOUT, open).await??;
        let session = message.welcome.as_ref().context("no welcome")?.session;
        let mut inbox = Inbox::default();
        let mut works = held.values().map(report).collect::<Vec<_>>();
        loop {
            inbox.receive(message);
            let acknowledgements = inbox.acknowledge();
            if !acknowledgements.is_empty() {
                let request = v1::ReportStatusRequest {
                    session,
                    works: acknowledgements,
                    ..Default::default()
                };
                reports.unbounded_send(request)?;
                timeout(HEARTBEAT_TIMEOUT, next(&mut answers)).await??;
            }
            works.extend(self.carry_out(&mut inbox, held, history)?);
            let works = std::mem::take(&mut works);
            reports.unbounded_send(v1::ReportStatusRequest {
                session,
                works,
                caught_up: true,
                ..Default::default()
            })?;
            timeout(HEARTBEAT_TIMEOUT, next(&mut answers)).await??;
            message = timeout(HEARTBEAT_INTERVAL, next(&mut directives))
                .await
                .unwrap_or_else(|_| Ok(Default::default()))?;
        }
    }

    fn hello(&self, held: &HeldWorks) -> v1::SyncWorkRequest {
        let capabilities = vec!["work.v1".into(), "work.v2".into(), "status.v1".into()];
        let hello = v1::Hello {
            agent_version: "simulated".into(),
            member_uid: self.member_uid.clone(),
            capabilities,
        };
        let held = held.values().map(|work| {
            let directive = work.directive.clone();
            v1::HeldWork {
                workspace: directive.workspace,
                name: directive.name,
                sequence: directive.sequence,
                digest: directive.digest,
                revision: directive.revision,
            }
        });
        v1::SyncWorkRequest {
            hello: Some(hello),
            held: held.collect(),
            held_complete: true,
            wanted: Vec::new(),
            freezes: Vec::new(),
        }
    }

    /// It does not compare sequences, as a real agent would, so that a broker that sends old
    /// directives is found out.
    fn carry_out(
        &self,
        inbox: &mut Inbox,
        held: &mut HeldWorks,
        history: &Mutex<History>,
    ) -> Result<Vec<v1::WorkReport>> {
        let mut reports = Vec::new();
        for (work, directive) in std::mem::take(&mut inbox.wanted) {
            let held_work = if let Some(same) = held
                .get(&work)
                .filter(|it| it.directive.digest == directive.digest)
            {
                HeldWork { directive, ..*same }
            } else if let Some(manifests) = inbox.manifests(&directive)? {
                self.apply(directive, &manifests, history)?
            } else {
                inbox.wanted.insert(work, directive);
                continue;
            };
            reports.push(report(&held_work));
            match held_work.directive.tombstone {
                Some(_) => held.remove(&work),
                None => held.insert(work, held_work),
            };
        }
        for held_work in held.values_mut() {
            if held_work.fails_at.is_some_and(|at| at <= Instant::now()) {
                held_work.fails_at = None;
                held_work.state = "Failed";
                reports.push(report(held_work));
            }
        }
        Ok(reports)
    }

    /// Content that is not Healthy prunes nothing.
    fn apply(
        &self,
        directive: v1::Directive,
        manifests: &[String],
        history: &Mutex<History>,
    ) -> Result<HeldWork> {
        let objects = manifests
            .iter()
            .map(|text| serde_json::from_str(text))
            .collect::<Result<Vec<Value>, _>>()?;
        let Some(how) = objects
            .iter()
            .find_map(|object| object["data"][BROKEN].as_str())
        else {
            members::replace(
                &mut history.lock(),
                &self.name,
                Some(&directive.name),
                &objects,
            )?;
            return Ok(HeldWork {
                directive,
                state: "Healthy",
                fails_at: None,
            });
        };
        members::add(&mut history.lock(), &self.name, &objects)?;
        Ok(HeldWork {
            directive,
            state: "Progressing",
            fails_at: (how == SLOW).then(|| Instant::now() + SLOW_FAILURE_DELAY),
        })
    }
}
