//! Keeps a task for each notifier, while this broker is the leader.

use std::{collections::BTreeMap, convert::Infallible, mem, sync::Arc};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::sender::{Dispatch, Sender};
use crate::fleet::{Fleet, notifier::Subscription, records::Key};

struct Task {
    subscription: Subscription,
    backlog: watch::Sender<u64>,
    _running: AbortOnDropHandle<()>,
}

pub(crate) async fn send_notifications(dispatch: Dispatch) -> Infallible {
    let dispatch = Arc::new(dispatch);
    let mut commits = dispatch.state.subscribe();
    let mut tasks = BTreeMap::new();
    let mut seen = None;
    loop {
        let fleet = commits.borrow_and_update().clone();
        if !dispatch.lease.is_leader(&fleet) {
            tasks.clear();
            seen = None;
        } else if !seen.as_ref().is_some_and(|old| fleet.notifiers.ptr_eq(old)) {
            align(&mut tasks, &dispatch, &fleet);
            seen = Some(fleet.notifiers.clone());
        }
        drop(fleet);
        if commits.changed().await.is_err() {
            // The writer has ended, and the broker ends with it.
            return std::future::pending().await;
        }
    }
}

/// New settings or a deletion end a try at once, however slow its receiver is.
fn align(tasks: &mut BTreeMap<Key, Task>, dispatch: &Arc<Dispatch>, fleet: &Fleet) {
    tasks.retain(|_, task| task.subscription.notifier_in(fleet).is_some());
    for (key, notifier) in &fleet.notifiers {
        let task = tasks
            .entry(key.clone())
            .or_insert_with(|| start(dispatch, Subscription::of(key, notifier)));
        let backlog = notifier.status.backlog;
        task.backlog
            .send_if_modified(|known| mem::replace(known, backlog) != backlog);
    }
}

fn start(dispatch: &Arc<Dispatch>, subscription: Subscription) -> Task {
    let backlog = watch::Sender::new(0);
    let span = tracing::debug_span!(parent: None, "notifier", name = %subscription.key);
    let sender = Sender {
        dispatch: dispatch.clone(),
        subscription: subscription.clone(),
        backlog: backlog.subscribe(),
    };
    Task {
        subscription,
        backlog,
        _running: AbortOnDropHandle::new(tokio::spawn(sender.run().instrument(span))),
    }
}
