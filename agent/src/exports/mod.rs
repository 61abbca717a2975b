//! Multi-cluster Services. `exporter` reads the member's `offer`, `sync` trades that for the
//! workspace's `catalog`, and `imports` and `conditions` write the catalog back to the member.

mod catalog;
mod conditions;
mod context;
mod crds;
mod exporter;
mod imports;
mod labels;
mod objects;
mod offer;
mod reflector;
mod served;
mod sync;

use std::{convert::Infallible, sync::Arc};

use context::{Context, FAILURES_TO_REPORT, RETRY};
use imports::Importer;
use parking_lot::Mutex;
use served::CrdPolicy;
use sync::SyncError;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, transport::Channel};

use crate::{member::Member, options::Options};

/// The `serviceExport` controller. It lives for as long as this replica leads. Dropping it stops
/// all that it started.
pub(crate) struct Exports {
    context: Arc<Context>,
    /// Starts when a broker has said who it is, and outlives the session.
    importer: Mutex<Option<Importer>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Exports {
    pub(crate) fn start(member: Member, options: &Options) -> Self {
        let context = Arc::new(Context {
            member,
            resync: options.load.resync,
            offer: watch::Sender::new(None),
            catalog: watch::Sender::default(),
            served: watch::Sender::default(),
            lacks_crd: Notify::new(),
        });
        let crd_policy = if options.exports.install_service_crds {
            CrdPolicy::Install
        } else {
            CrdPolicy::LeaveAlone
        };
        let task = tokio::spawn(export(context.clone(), crd_policy));
        Self {
            context,
            importer: Mutex::default(),
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Runs for the life of one session. Its failures are its own, and never end the session.
    pub(crate) async fn sync(&self, channel: Channel, session: u64) -> Infallible {
        let mut offers = self.context.offer.subscribe();
        let mut failures = 0;
        loop {
            // The context holds the sender, so this cannot fail.
            drop(offers.wait_for(Option::is_some).await);
            let started = Instant::now();
            let Err(error) = Box::pin(self.exchange(channel.clone(), session)).await;
            if matches!(&error, SyncError::Broker(status) if status.code() == Code::Unimplemented) {
                tracing::info!("this broker does not carry Services");
                return std::future::pending().await;
            }
            failures = if started.elapsed() > RETRY.most {
                1
            } else {
                failures + 1
            };
            // If the whole session has ended, the link says why before this.
            if failures == FAILURES_TO_REPORT {
                tracing::warn!("cannot sync Services: {error}");
            }
            sleep(RETRY.half_jitter(failures)).await;
        }
    }
}

async fn export(context: Arc<Context>, crd_policy: CrdPolicy) -> Infallible {
    let served = served::wait_until_served(&context.member, crd_policy).await;
    context.served.send_replace(served);
    tokio::select! {
        never = keep_served(&context, crd_policy) => never,
        never = exporter::keep_current(&context) => never,
        never = conditions::keep_current(&context) => never,
    }
}

/// A CRD's owner may upgrade it at any time, which no watch of its objects shows.
async fn keep_served(context: &Context, crd_policy: CrdPolicy) -> Infallible {
    loop {
        let member = &context.member;
        let found = tokio::select! {
            () = context.lacks_crd.notified() => {
                Some(served::wait_until_served(member, crd_policy).await)
            }
            () = sleep(context.resync) => {
                // The watches report whatever makes this fail.
                served::discover(member, CrdPolicy::LeaveAlone).await.unwrap_or_default()
            }
        };
        if let Some(found) = found {
            context.served.send_if_modified(|served| {
                let has_changed = *served != found;
                *served = found;
                has_changed
            });
        }
    }
}
