//! Keeps a ServiceImport, a derived Service and EndpointSlices on the member for each Service in the catalog.

mod live;
mod plan;
mod render;
mod traffic;

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    convert::Infallible,
    sync::Arc,
};

use futures::{StreamExt, stream::FuturesUnordered};
use live::{Kind, Live, Parts};
use parking_lot::Mutex;
use plan::{Action, Step, Survey};
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use towline_common::{
    kubernetes::install::FIELD_MANAGER,
    model::{bundle::Digest, exports::ServiceId, names::Name, text::clip},
};
use towline_proto::v1::ExportTerms;

use super::{Context, RETRY, read::Key, table::Table};
use crate::member::{ApiError, Call};

/// How many imports are written to at once.
const CONCURRENCY: usize = 8;
/// Fewer failures in a row may be a race with the watch, and are not worth a word.
const FAILURES_TO_REPORT: u32 = 3;

/// The imports to look at again.
#[derive(Default)]
pub(super) struct Due {
    /// Some, and whether all.
    marked: Mutex<(BTreeSet<ServiceId>, bool)>,
    changed: Notify,
}

impl Due {
    pub(super) fn mark(&self, service: ServiceId) {
        self.marked.lock().0.insert(service);
        self.changed.notify_one();
    }

    pub(super) fn mark_all(&self) {
        self.marked.lock().1 = true;
        self.changed.notify_one();
    }
}

pub(super) struct Importer {
    /// The broker's id, and the workspace.
    owner: (String, String),
    pub(super) due: Arc<Due>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Importer {
    pub(super) fn start(context: &Arc<Context>, terms: &ExportTerms) -> Self {
        let (due, broker) = (Arc::<Due>::default(), terms.broker_id.clone());
        let owner = (broker.clone(), terms.workspace.clone());
        let live = Live::watch(context, &broker, &due);
        let writer = Writer {
            context: context.clone(),
            broker,
            due: due.clone(),
            live,
        };
        Self {
            owner,
            due,
            _task: AbortOnDropHandle::new(tokio::spawn(async move { writer.run().await })),
        }
    }

    pub(super) fn serves(&self, terms: &ExportTerms) -> bool {
        self.owner.0 == terms.broker_id && self.owner.1 == terms.workspace
    }
}

/// An import whose writes fail. Only those very requests wait, so the rest of it goes on changing.
#[derive(Default)]
struct Trouble {
    failures: u32,
    problem: String,
    refused: BTreeSet<Digest>,
    retry: Option<Instant>,
}

#[derive(Default)]
struct Troubles(HashMap<ServiceId, Trouble>);

impl Troubles {
    fn failed(&mut self, service: &ServiceId, requests: Vec<(Digest, ApiError)>) {
        let Some((_, error)) = requests.first() else {
            return;
        };
        let trouble = self.0.entry(service.clone()).or_default();
        trouble.problem = clip(&error.message, 1024);
        trouble
            .refused
            .extend(requests.iter().map(|(digest, _)| *digest));
        if trouble.retry.is_none() {
            trouble.failures += 1;
            trouble.retry = Some(Instant::now() + RETRY.half_jitter(trouble.failures));
            if trouble.failures == FAILURES_TO_REPORT {
                tracing::warn!(%service, "cannot import a Service: {}", trouble.problem);
            }
        }
    }

    /// Returns whether this ends a trouble.
    fn passed(&mut self, service: &ServiceId) -> bool {
        self.0
            .get(service)
            .is_some_and(|trouble| trouble.retry.is_none())
            && self.0.remove(service).is_some()
    }

    fn next_retry(&self) -> Option<Instant> {
        self.0.values().filter_map(|trouble| trouble.retry).min()
    }

    fn release(&mut self, due: &Due) {
        for (service, trouble) in &mut self.0 {
            if trouble.retry.take_if(|at| *at <= Instant::now()).is_some() {
                trouble.refused.clear();
                due.mark(service.clone());
            }
        }
    }
}

struct Writer {
    context: Arc<Context>,
    broker: String,
    due: Arc<Due>,
    live: Live,
}

impl Writer {
    async fn run(&self) -> Infallible {
        let (mut jobs, mut troubles) = (FuturesUnordered::new(), Troubles::default());
        // First come, first served, so that one import under churn cannot starve the others.
        let (mut queue, mut taken) = (VecDeque::new(), HashSet::new());
        loop {
            if let Some(parts) = self.ready() {
                queue.extend(
                    self.take_due()
                        .into_iter()
                        .filter(|service| taken.insert(service.clone())),
                );
                while jobs.len() < CONCURRENCY
                    && let Some(service) = queue.pop_front()
                {
                    let steps = self.plan(parts, &service, troubles.0.get(&service));
                    if !steps.is_empty() {
                        jobs.push(self.carry_out(parts, service, steps));
                        continue;
                    }
                    taken.remove(&service);
                    if troubles.passed(&service) {
                        self.due.mark(service);
                    }
                }
            }
            let retry = troubles.next_retry();
            tokio::select! {
                Some((service, failed)) = jobs.next() => {
                    troubles.failed(&service, failed);
                    // It stays taken, and is looked at again whatever changed meanwhile.
                    queue.push_back(service);
                }
                () = self.due.changed.notified() => {}
                () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => troubles.release(&self.due),
            }
        }
    }

    /// Some when there may be something to write, and both sides are known.
    fn ready(&self) -> Option<&Parts> {
        // Asked first, because a list that ends in between brings imports whose parts are not watched yet.
        let was_current = self.live.is_current();
        if !self.live.imports.entries().is_empty()
            || !self.context.catalog.borrow().records.is_empty()
        {
            self.live.watch_parts(&self.context, &self.due);
        }
        if !was_current || !self.live.is_current() {
            return None;
        }
        if self.context.catalog.borrow().awaited.is_none() {
            let sources = self.live.sources();
            self.context
                .catalog
                .send_modify(|catalog| catalog.awaited = Some(sources));
        }
        self.live
            .parts
            .get()
            .filter(|_| self.context.catalog.borrow().is_synced)
    }

    fn take_due(&self) -> BTreeSet<ServiceId> {
        let (mut services, is_all) = std::mem::take(&mut *self.due.marked.lock());
        if is_all {
            services.extend(self.live.services());
            services.extend(
                self.context
                    .catalog
                    .borrow()
                    .records
                    .keys()
                    .map(|id| id.service.clone()),
            );
        }
        services
    }

    fn plan(&self, parts: &Parts, service: &ServiceId, trouble: Option<&Trouble>) -> Vec<Step> {
        let namespace = Key {
            namespace: Name::default(),
            name: service.namespace.clone(),
        };
        if parts
            .namespaces
            .entries()
            .get(&namespace)
            .is_none_or(|namespace| namespace.is_leaving)
        {
            return Vec::new();
        }
        let none = BTreeSet::new();
        let served = *self.context.served.borrow();
        let survey = Survey {
            broker: &self.broker,
            served,
            service,
            catalog: &self.context.catalog.borrow(),
            imports: &self.live.imports.entries(),
            services: &parts.services.entries(),
            slices: &parts.slices.entries(),
            refused: trouble.map_or(&none, |trouble| &trouble.refused),
            problem: trouble
                .filter(|it| it.failures >= FAILURES_TO_REPORT)
                .map(|it| &*it.problem),
        };
        survey.plan()
    }

    /// Returns the requests that failed.
    async fn carry_out(
        &self,
        parts: &Parts,
        service: ServiceId,
        steps: Vec<Step>,
    ) -> (ServiceId, Vec<(Digest, ApiError)>) {
        let mut failed = Vec::new();
        for step in steps {
            let outcome = match step.kind {
                Kind::Import => {
                    self.send(&self.live.imports, &service.namespace, &step)
                        .await
                }
                Kind::Service => self.send(&parts.services, &service.namespace, &step).await,
                Kind::Slice => self.send(&parts.slices, &service.namespace, &step).await,
            };
            failed.extend(outcome.err().map(|error| (step.digest, error)));
        }
        (service, failed)
    }

    async fn send<T: Send + 'static>(
        &self,
        table: &Table<T>,
        namespace: &Name,
        step: &Step,
    ) -> Result<(), ApiError> {
        let collection = step
            .kind
            .collection(&self.context.served.borrow(), namespace);
        let path = format!("{collection}/{}", step.name);
        let call = match &step.action {
            Action::Create(object) => {
                Call::post(format!("{collection}?fieldManager={FIELD_MANAGER}"), object)
            }
            Action::Patch(patch) => Call::merge(&path, patch),
            Action::PatchStatus(patch) => Call::merge(&format!("{path}/status"), patch),
            Action::Delete { uid } => Call::delete(path, &json!({"preconditions": {"uid": uid}})),
        };
        match (self.context.member.send(call).await, &step.action) {
            (Err(error), Action::Delete { .. }) if !error.is_absence_of(&step.name) => {
                return Err(error);
            }
            (_, Action::Delete { uid }) => {
                table.deleted(
                    &Key {
                        namespace: namespace.clone(),
                        name: step.name.clone(),
                    },
                    uid,
                );
            }
            (answer, _) => table.wrote(step.digest, &String::from_utf8_lossy(&answer?)),
        }
        Ok(())
    }
}
