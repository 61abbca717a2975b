//! Keeps a ServiceImport, a derived Service and EndpointSlices on the member for each Service in
//! the catalog.

mod dirty;
mod failures;
mod live;
mod plan;
mod render;
mod traffic;

use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    convert::Infallible,
    sync::Arc,
};

pub(super) use dirty::DirtySet;
use failures::{FailedImports, FailedWrite, Failure};
use futures::{StreamExt, stream::FuturesUnordered};
use live::{Kind, LiveImports, PartWatches};
use plan::{Action, ImportSnapshot, Write};
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use towline_common::{
    kubernetes::install::FIELD_MANAGER,
    model::{exports::ServiceId, names::Name},
};
use towline_proto::v1::ExportTerms;

use super::{
    context::{Context, FAILURES_TO_REPORT},
    objects::ObjectKey,
    reflector::Reflector,
};
use crate::member::{ApiError, Call};

/// How many imports are written to at once.
const CONCURRENCY: usize = 8;

/// The task that writes the imports of one workspace of one broker. Dropping it stops the task.
pub(super) struct Importer {
    broker_id: String,
    workspace: String,
    pub(super) dirty: Arc<DirtySet>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Importer {
    pub(super) fn start(context: &Arc<Context>, terms: &ExportTerms) -> Self {
        let dirty = Arc::<DirtySet>::default();
        let broker = terms.broker_id.clone();
        let live = LiveImports::watch(context, &broker, &dirty);
        let writer = ImportWriter {
            context: context.clone(),
            broker,
            dirty: dirty.clone(),
            live,
        };
        Self {
            broker_id: terms.broker_id.clone(),
            workspace: terms.workspace.clone(),
            dirty,
            _task: AbortOnDropHandle::new(tokio::spawn(async move { writer.run().await })),
        }
    }

    pub(super) fn serves(&self, terms: &ExportTerms) -> bool {
        self.broker_id == terms.broker_id && self.workspace == terms.workspace
    }
}

/// Plans the imports that are dirty, and sends their writes.
struct ImportWriter {
    context: Arc<Context>,
    broker: String,
    dirty: Arc<DirtySet>,
    live: LiveImports,
}

impl ImportWriter {
    async fn run(&self) -> Infallible {
        let mut jobs = FuturesUnordered::new();
        let mut failed_imports = FailedImports::default();
        // First come, first served, so that one import under churn cannot starve the others.
        let mut queue = VecDeque::new();
        // Those that are in the queue or being written.
        let mut taken = HashSet::new();
        loop {
            if let Some(parts) = self.ready() {
                for service in self.take_dirty() {
                    if taken.insert(service.clone()) {
                        queue.push_back(service);
                    }
                }
                while jobs.len() < CONCURRENCY
                    && let Some(service) = queue.pop_front()
                {
                    let writes = self.plan(parts, &service, failed_imports.get(&service));
                    if !writes.is_empty() {
                        jobs.push(self.send_all(parts, service, writes));
                        continue;
                    }
                    taken.remove(&service);
                    if failed_imports.recover(&service) {
                        self.dirty.mark(service);
                    }
                }
            }
            let retry = failed_imports.next_retry();
            tokio::select! {
                Some((service, failed)) = jobs.next() => {
                    failed_imports.record(&service, failed);
                    // It stays taken, and is looked at again whatever changed meanwhile.
                    queue.push_back(service);
                }
                () = self.dirty.changed.notified() => {}
                () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => {
                    failed_imports.release(&self.dirty);
                }
            }
        }
    }

    /// Some when there may be something to write, and both sides are known.
    fn ready(&self) -> Option<&PartWatches> {
        // Asked first, because a list that ends in between brings imports whose parts are not
        // watched yet.
        let was_current = self.live.is_current();
        if !self.live.imports.entries().is_empty()
            || !self.context.catalog.borrow().records.is_empty()
        {
            self.live.watch_parts(&self.context, &self.dirty);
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

    fn take_dirty(&self) -> BTreeSet<ServiceId> {
        let marked = self.dirty.take();
        let mut services = marked.services;
        if marked.is_all {
            services.extend(self.live.services());
            let catalog = self.context.catalog.borrow();
            services.extend(catalog.records.keys().map(|id| id.service.clone()));
        }
        services
    }

    fn plan(
        &self,
        parts: &PartWatches,
        service: &ServiceId,
        failure: Option<&Failure>,
    ) -> Vec<Write> {
        let namespace = ObjectKey {
            namespace: Name::default(),
            name: service.namespace.clone(),
        };
        let has_namespace = parts
            .namespaces
            .entries()
            .get(&namespace)
            .is_some_and(|namespace| !namespace.is_terminating);
        if !has_namespace {
            return Vec::new();
        }
        let none = BTreeSet::new();
        let served = *self.context.served.borrow();
        let snapshot = ImportSnapshot {
            broker: &self.broker,
            served,
            service,
            catalog: &self.context.catalog.borrow(),
            imports: &self.live.imports.entries(),
            services: &parts.services.entries(),
            slices: &parts.slices.entries(),
            refused: failure.map_or(&none, |failure| &failure.refused),
            problem: failure
                .filter(|it| it.failures >= FAILURES_TO_REPORT)
                .map(|it| &*it.problem),
        };
        snapshot.plan()
    }

    /// Returns the requests that failed.
    async fn send_all(
        &self,
        parts: &PartWatches,
        service: ServiceId,
        writes: Vec<Write>,
    ) -> (ServiceId, Vec<FailedWrite>) {
        let mut failed = Vec::new();
        for write in writes {
            let outcome = match write.kind {
                Kind::Import => {
                    self.send(&self.live.imports, &service.namespace, &write)
                        .await
                }
                Kind::Service => self.send(&parts.services, &service.namespace, &write).await,
                Kind::Slice => self.send(&parts.slices, &service.namespace, &write).await,
            };
            if let Err(error) = outcome {
                failed.push(FailedWrite {
                    digest: write.digest,
                    error,
                });
            }
        }
        (service, failed)
    }

    async fn send<T: Send + 'static>(
        &self,
        reflector: &Reflector<T>,
        namespace: &Name,
        write: &Write,
    ) -> Result<(), ApiError> {
        let collection = write
            .kind
            .collection(&self.context.served.borrow(), namespace);
        let path = format!("{collection}/{}", write.name);
        let call = match &write.action {
            Action::Create(object) => {
                Call::post(format!("{collection}?fieldManager={FIELD_MANAGER}"), object)
            }
            Action::Patch(patch) => Call::merge(&path, patch),
            Action::PatchStatus(patch) => Call::merge(&format!("{path}/status"), patch),
            Action::Delete { uid } => Call::delete(path, &json!({"preconditions": {"uid": uid}})),
        };
        let answer = self.context.member.send(call).await;
        let Action::Delete { uid } = &write.action else {
            reflector.record_write(write.digest, &String::from_utf8_lossy(&answer?));
            return Ok(());
        };
        if let Err(error) = answer
            && !error.is_absence_of(&write.name)
        {
            return Err(error);
        }
        let key = ObjectKey {
            namespace: namespace.clone(),
            name: write.name.clone(),
        };
        reflector.record_deletion(&key, uid);
        Ok(())
    }
}
