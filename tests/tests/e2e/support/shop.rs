//! A scripted member, for tests that need many clusters or must choose when one turns Healthy.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{task::JoinSet, time::sleep};
use towline_common::model::bundle::PackedBundle;
use towline_tests::{Applicant, FakeAgent, prelude::*};

const TICK: Duration = Duration::from_millis(40);
/// A heartbeat goes after this many ticks.
const QUIET_TICKS: u32 = 50;

struct Held {
    directive: v1::Directive,
    manifests: Vec<Value>,
    /// It overrules what the version says, until the content changes.
    state: Option<&'static str>,
}

impl Held {
    fn version(&self) -> &str {
        self.manifests
            .iter()
            .find_map(|object| object["data"]["value"].as_str())
            .unwrap_or_default()
    }

    fn report(&self) -> v1::WorkReport {
        let v1::Directive {
            workspace,
            name,
            sequence,
            revision,
            digest,
            ..
        } = self.directive.clone();
        let (state, reason) = match (self.state, self.version()) {
            (Some(state), _) => (state, ""),
            (_, version) if version.starts_with("bad") => ("Failed", "Broken"),
            (_, version) if version.starts_with("slow") => ("Progressing", "Starting"),
            _ => ("Healthy", ""),
        };
        let status = v1::AssignmentStatus {
            state: state.into(),
            reason: reason.into(),
            revision,
            digest,
            ..Default::default()
        };
        v1::WorkReport {
            workspace,
            name,
            sequence,
            status: Some(status),
            removed: false,
        }
    }
}

#[derive(Default)]
struct Memory {
    held: Option<Held>,
    versions: Vec<String>,
    claims: BTreeMap<String, String>,
    /// How often it has looked for news and had the broker record any that it found.
    rounds: u64,
}

/// It holds one Work, whose version is the value of its ConfigMap. A version that starts with `bad`
/// fails, one that starts with `slow` stays Progressing, and any other is Healthy.
pub(crate) struct Shop {
    fake_agent: Arc<FakeAgent>,
    memory: Arc<Mutex<Memory>>,
    link: Mutex<JoinSet<()>>,
}

impl Shop {
    pub(crate) async fn join(broker: &Broker, name: &str, labels: &str) -> Result<Self> {
        let grant = v1::JoinGrant {
            labels: pairs(labels),
            ..Default::default()
        };
        let token = broker.client()?.join_token(grant).await?;
        let fake_agent = Arc::new(Applicant::new()?.join(broker, &token, name).await?);
        Ok(Self {
            fake_agent,
            memory: Arc::default(),
            link: Mutex::default(),
        })
    }

    /// It dials again whenever the broker goes away.
    pub(crate) fn switch_on(&self) {
        let fake_agent = self.fake_agent.clone();
        let memory = self.memory.clone();
        self.link.lock().spawn(async move {
            while serve(&fake_agent, &memory).await.is_err() {
                sleep(TICK * 4).await;
            }
        });
    }

    pub(crate) fn switch_off(&self) {
        // Dropping the set aborts its task.
        *self.link.lock() = JoinSet::new();
    }

    pub(crate) fn is_on(&self) -> bool {
        !self.link.lock().is_empty()
    }

    pub(crate) fn rounds(&self) -> u64 {
        self.memory.lock().rounds
    }

    pub(crate) fn claim(&self, claims: &str) {
        self.memory.lock().claims = pairs(claims);
    }

    /// Reports this state for what it holds now.
    pub(crate) fn turn(&self, state: &'static str) {
        self.memory
            .lock()
            .held
            .iter_mut()
            .for_each(|held| held.state = Some(state));
    }

    pub(crate) fn version(&self) -> Option<String> {
        self.memory
            .lock()
            .held
            .as_ref()
            .map(|held| held.version().into())
    }

    /// Every version that it has taken, in order.
    pub(crate) fn versions(&self) -> Vec<String> {
        self.memory.lock().versions.clone()
    }

    pub(crate) fn replicas(&self) -> Option<u64> {
        self.memory
            .lock()
            .held
            .as_ref()?
            .manifests
            .iter()
            .find_map(|object| object["spec"]["replicas"].as_u64())
    }
}

fn pairs(text: &str) -> BTreeMap<String, String> {
    text.split(',')
        .filter_map(|pair| pair.split_once('='))
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

async fn serve(fake_agent: &FakeAgent, memory: &Mutex<Memory>) -> Result<()> {
    let held = memory.lock().held.as_ref().map(|held| {
        let v1::Directive {
            workspace,
            name,
            sequence,
            digest,
            revision,
            ..
        } = held.directive.clone();
        v1::HeldWork {
            workspace,
            name,
            sequence,
            digest,
            revision,
        }
    });
    let mut session = fake_agent.connect(held.into_iter().collect()).await?;
    let mut inbox = Inbox::default();
    let mut said = v1::ReportStatusRequest::default();
    let mut quiet = 0;
    loop {
        let removal = tokio::select! {
            order = session.directives.message() => inbox.take(order?.context("the session ended")?, &mut memory.lock())?,
            () = sleep(TICK) => None,
        };
        let report = {
            let memory = memory.lock();
            let facts = Some(v1::ClusterFacts {
                claims: memory.claims.clone(),
                ..Default::default()
            });
            let works = memory
                .held
                .iter()
                .map(Held::report)
                .chain(removal)
                .collect();
            v1::ReportStatusRequest {
                facts,
                works,
                ..Default::default()
            }
        };
        quiet += 1;
        if report != said {
            session.report(report.clone()).await?;
            said = report;
        } else if quiet % QUIET_TICKS == 0 {
            session.report(v1::ReportStatusRequest::default()).await?;
        }
        memory.lock().rounds += 1;
    }
}

/// The latest directive, until its bundle is whole.
#[derive(Default)]
struct Inbox {
    directive: Option<v1::Directive>,
    bytes: Vec<u8>,
}

impl Inbox {
    /// Gives the answer to a tombstone.
    fn take(
        &mut self,
        mut order: v1::SyncWorkResponse,
        memory: &mut Memory,
    ) -> Result<Option<v1::WorkReport>> {
        if let Some(directive) = order.directives.pop() {
            if self
                .directive
                .as_ref()
                .is_none_or(|earlier| earlier.digest != directive.digest)
            {
                self.bytes.clear();
            }
            self.directive = Some(directive);
        }
        self.bytes
            .extend(order.chunks.iter().flat_map(|chunk| chunk.data.iter()));
        let Some(directive) = self.directive.take() else {
            return Ok(None);
        };
        if directive.tombstone.is_some() {
            memory.held = None;
            let v1::Directive {
                workspace,
                name,
                sequence,
                ..
            } = directive;
            return Ok(Some(v1::WorkReport {
                workspace,
                name,
                sequence,
                status: None,
                removed: true,
            }));
        }
        if let Some(held) = memory
            .held
            .as_mut()
            .filter(|held| held.directive.digest == directive.digest)
        {
            held.directive = directive;
        } else if order.chunks.iter().any(|chunk| chunk.last) {
            let packed = PackedBundle {
                digest: directive.digest.parse()?,
                bytes: std::mem::take(&mut self.bytes).into(),
            };
            let texts = packed.unpack()?.spec.unwrap_or_default().manifests;
            let manifests = texts
                .iter()
                .map(|text| serde_json::from_str(text))
                .collect::<Result<_, _>>()?;
            let held = Held {
                directive,
                manifests,
                state: None,
            };
            memory.versions.push(held.version().into());
            memory.held = Some(held);
        } else {
            self.directive = Some(directive);
        }
        Ok(None)
    }
}
