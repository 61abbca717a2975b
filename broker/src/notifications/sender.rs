//! One notifier's task. It sends one message at a time, until the receiver accepts it.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    task::{JoinError, spawn_blocking},
    time::{sleep, timeout},
};
use towline_common::runtime::backoff::Backoff;

use super::{
    backlog::{Outgoing, read_next},
    courier::Courier,
    grouping::BURST_GAP,
};
use crate::{
    fleet::notifier::{Parcel, Subscription, begin_message, record_delivery, record_failure},
    state::{State, StateError},
    store::{Store, StoreError},
    tasks::lease::Lease,
};

/// A burst that does not end is sent in parts, this far apart.
const MAX_BURST_WAIT: Duration = Duration::from_secs(30);
const RETRIES: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_secs(30),
};

/// What the senders share.
pub(crate) struct Dispatch {
    pub(crate) state: State,
    pub(crate) store: Arc<Store>,
    pub(crate) lease: Lease,
    pub(crate) courier: Courier,
}

/// The broker's own trouble, as opposed to the receiver's.
#[derive(Debug, thiserror::Error)]
enum SenderError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Task(#[from] JoinError),
}

pub(super) struct Sender {
    pub(super) dispatch: Arc<Dispatch>,
    pub(super) subscription: Subscription,
    /// The size of the backlog. The supervisor closes it only as it ends this task.
    pub(super) backlog: watch::Receiver<u64>,
}

impl Sender {
    pub(super) async fn run(mut self) {
        let mut failures = 0;
        while self.backlog.wait_for(|events| *events > 0).await.is_ok() {
            self.wait_for_end_of_burst().await;
            match self.send_next().await {
                Ok(()) => failures = 0,
                Err(error) => {
                    failures += 1;
                    tracing::warn!("cannot prepare a notification: {error}");
                    sleep(RETRIES.half_jitter(failures)).await;
                }
            }
        }
    }

    /// It also keeps messages apart, as Slack takes only one a second.
    async fn wait_for_end_of_burst(&mut self) {
        let quiet =
            async { while let Ok(Ok(())) = timeout(BURST_GAP, self.backlog.changed()).await {} };
        tokio::select! {
            () = quiet => {}
            () = sleep(MAX_BURST_WAIT) => {}
        }
    }

    async fn send_next(&self) -> Result<(), SenderError> {
        let Some(outgoing) = self.read().await? else {
            return Ok(());
        };
        let parcel = outgoing.parcel.clone();
        let state = &self.dispatch.state;
        let begun = state.write_as_broker(move |tx| begin_message(tx, &parcel));
        begun.await?;
        self.deliver(&outgoing).await
    }

    async fn read(&self) -> Result<Option<Outgoing>, SenderError> {
        let fleet = self.dispatch.state.fleet();
        let found = self.subscription.notifier_in(&fleet);
        let Some(notifier) = found.filter(|it| it.status.backlog > 0).cloned() else {
            return Ok(None);
        };
        let store = self.dispatch.store.clone();
        let subscription = self.subscription.clone();
        let sequence = fleet.sequence;
        let reading = spawn_blocking(move || read_next(&store, subscription, &notifier, sequence));
        Ok(Some(reading.await??))
    }

    /// Returns once the message is delivered, or is no longer this broker's to send.
    async fn deliver(&self, Outgoing { parcel, message }: &Outgoing) -> Result<(), SenderError> {
        let Dispatch {
            state,
            lease,
            courier,
            ..
        } = &*self.dispatch;
        let mut failures = 0;
        loop {
            // A broker that was paused or cut off must not repeat what its successor has passed.
            state.refresh().await?;
            let fleet = state.fleet();
            let Some(notifier) = parcel.sender_in(&fleet).filter(|_| lease.is_leader(&fleet))
            else {
                return Ok(());
            };
            let Err(error) = courier.deliver(&fleet, &notifier.spec, message).await else {
                self.settle(parcel).await;
                return Ok(());
            };
            let why = format!("{error}; the message that waits has {}", message.summary());
            let is_news = notifier.status.failure.as_ref() != Some(&why);
            drop(fleet);
            if is_news {
                self.note_failure(parcel, why).await;
            }
            failures += 1;
            sleep(RETRIES.half_jitter(failures).max(error.retry_after())).await;
        }
    }

    async fn note_failure(&self, parcel: &Parcel, why: String) {
        let notifier = &self.subscription.key;
        tracing::warn!(%notifier, "cannot deliver a notification: {why}");
        let parcel = parcel.clone();
        let state = &self.dispatch.state;
        let written = state.write_as_broker(move |tx| record_failure(tx, &parcel, why));
        // The next try notes it again.
        if let Err(error) = written.await {
            tracing::debug!("cannot record a notifier's failure: {error}");
        }
    }

    /// Only the write is repeated, so a failing store does not flood the receiver.
    async fn settle(&self, parcel: &Parcel) {
        let state = &self.dispatch.state;
        for failures in 1.. {
            let delivered = parcel.clone();
            let written = state.write_as_broker(move |tx| record_delivery(tx, &delivered));
            match written.await {
                Ok(()) => break,
                Err(error) => tracing::warn!("cannot record a notification's delivery: {error}"),
            }
            sleep(RETRIES.half_jitter(failures)).await;
        }
        let metrics = &self.dispatch.courier.metrics;
        metrics.notification_events_lost(parcel.lost);
    }
}
