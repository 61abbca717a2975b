//! Keeps the Works applied.
//!
//! `directives` and `freezing` put what the broker sends into the `registry`, and `saved` keeps
//! that on the member. Each Work has a `reconciler`, which reads the shared `watches`, has the pure
//! `decide` say what to do, and does it through `client`. `checks` makes a soak's metric checks,
//! and `queries` answers the broker's questions.

mod checks;
mod client;
mod decide;
mod directives;
mod freezing;
mod queries;
mod reconciler;
mod registry;
mod restore;
mod saved;
#[cfg(test)]
mod testing;
mod transfer;
mod watches;

pub(crate) use self::{
    queries::stream::serve_query,
    saved::load::{NewerFormat, Saved},
};

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use towline_common::{
    model::{evaluator::FairSemaphore, states::HELD},
    runtime::server::Monitor,
};
use towline_proto::v1::WorkReport;

use self::{
    client::{expected_waits::ExpectedWaits, limiter::RequestLimiter},
    decide::object::ownership::Owner,
    reconciler::Reconciler,
    registry::{Registry, WorkEntry},
    saved::{
        UnsavedShards,
        load::{Opened, RestoredWork},
        save::{Saver, keep_saved},
    },
    watches::Watches,
};
use crate::{
    facts::Census,
    identity::Membership,
    member::{ApiError, Discovery, secrets::Secrets},
    options::LoadOptions,
    reports::Reports,
    work::WorkKey,
};

/// What the rest of the agent gives the executor.
pub(crate) struct Context {
    pub(crate) census: Arc<Census>,
    pub(crate) secrets: Secrets,
    pub(crate) membership: Membership,
    pub(crate) load: LoadOptions,
    /// For workloads whose policy names no `settle`.
    pub(crate) default_settle: Duration,
    pub(crate) reports: Arc<Reports>,
    /// If not, only removals and held changes are reported. The broker needs those in order to
    /// forget a Work, and to send a change again.
    pub(crate) reports_status: bool,
    pub(crate) monitor: Monitor,
    pub(crate) repairs: Counter,
}

/// What all Works' tasks share.
pub(crate) struct Executor {
    context: Context,
    registry: Mutex<Registry>,
    /// Wakes the Works that wait on other Works, on the link, or on being saved.
    registry_changed: watch::Sender<()>,
    unsaved: UnsavedShards,
    discovery: Discovery,
    watches: Watches,
    expected_waits: ExpectedWaits,
    limiter: RequestLimiter,
    stop: CancellationToken,
}

/// Dropping this stops every Work's task, and deletes nothing.
pub(crate) struct Running {
    executor: Arc<Executor>,
    saver: Arc<tokio::sync::Mutex<Saver>>,
    saving: AbortOnDropHandle<()>,
}

impl Running {
    /// Starts a task for each saved Work, and the one that saves them.
    pub(crate) fn resume(context: Context, saved: Saved) -> Result<Self, NewerFormat> {
        let Opened {
            works,
            freezes,
            saver,
        } = saved.open(&context.membership.broker_id)?;
        let executor = Arc::new(Executor {
            registry: Mutex::new(Registry::new(&context.membership.workspace, freezes)),
            registry_changed: watch::Sender::new(()),
            unsaved: UnsavedShards::default(),
            discovery: Discovery::new(context.secrets.member.clone()),
            watches: Watches::default(),
            expected_waits: ExpectedWaits::default(),
            limiter: RequestLimiter::new(context.load),
            stop: CancellationToken::new(),
            context,
        });
        let mut registry = executor.registry.lock();
        for RestoredWork {
            key,
            desired,
            progress,
        } in works
        {
            executor.expect_report(&key);
            executor.add(
                &mut registry,
                key,
                WorkEntry::new(Arc::new(desired), progress, 1),
            );
        }
        drop(registry);
        let saver = Arc::new(tokio::sync::Mutex::new(saver));
        let saving =
            AbortOnDropHandle::new(tokio::spawn(keep_saved(executor.clone(), saver.clone())));
        Ok(Self {
            executor,
            saver,
            saving,
        })
    }

    pub(crate) fn executor(&self) -> &Arc<Executor> {
        &self.executor
    }

    /// For when the Secrets called `lost` have been deleted, or put back by a restore.
    pub(crate) async fn save_again(&self, lost: &BTreeSet<String>) -> Result<(), ApiError> {
        self.saver
            .lock()
            .await
            .save_again(&self.executor, lost)
            .await
    }

    /// Stops, and saves what has not been saved.
    pub(crate) async fn finish(self) {
        self.executor.stop.cancel();
        let mut saver = self.saver.lock().await;
        self.saving.abort();
        if let Err(error) = saver.save(&self.executor).await {
            tracing::warn!(
                "the latest Works could not be saved, and will come from the broker again: {error}"
            );
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.executor.stop.cancel();
        self.executor.context.reports.forget_all_works();
    }
}

impl Executor {
    fn owner(&self, work: WorkKey) -> Owner {
        Owner {
            broker: self.context.membership.broker_id.clone(),
            agent: self.context.secrets.namespace.clone(),
            work,
        }
    }

    fn expect_report(&self, key: &WorkKey) {
        if self.context.reports_status {
            self.context.reports.expect_work(key);
        }
    }

    fn report(&self, key: &WorkKey, report: &WorkReport) {
        if self.stop.is_cancelled() {
            return;
        }
        let is_held = report.status.as_ref().is_some_and(|it| it.reason == HELD);
        if self.context.reports_status || report.removed || is_held {
            self.context.reports.set_work(key, report);
        } else {
            // Or the next session would be told of a hold that has ended.
            self.context.reports.forget(key);
        }
    }

    fn add(self: &Arc<Self>, registry: &mut Registry, key: WorkKey, entry: WorkEntry) {
        let reconciler = Box::new(Reconciler::new(self.clone(), key.clone(), &entry));
        registry.works.insert(key.clone(), entry);
        registry.reindex(&key);
        let run = Box::pin(reconciler.run());
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(run));
    }

    fn forget(&self, registry: &mut Registry, key: &WorkKey) {
        registry.remove(key);
        self.context.reports.forget(key);
        self.unsaved.mark(key);
        self.registry_changed.send_replace(());
    }
}

/// A large bundle takes many times its size while it is opened.
static UNPACKING: FairSemaphore = FairSemaphore::new(4);
