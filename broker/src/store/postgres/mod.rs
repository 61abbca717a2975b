//! The database that several brokers share. Each keeps four connections: to write, to follow, to read and to listen.

mod link;
mod reads;
mod schema;
mod tls;
mod url;
mod writes;

use std::{borrow::Cow, sync::Arc, time::Duration};

use link::{Link, Listener, PATIENCE, Slot, within};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use towline_common::model::{bundle::Digest, crypto::random};
use url::Target;
use writes::Lock;

use super::{
    Batch, Database, EventQuery, Hold, Logged, Scope, StoreError, Visit, Wake, trimming::Trimming,
};
use crate::fleet::events::Event;

/// How often the listening connection is tested, and how soon it is made again.
const LISTENER_CHECK: Duration = Duration::from_secs(1);

pub(crate) struct Postgres {
    target: Arc<Target>,
    /// Tells this broker's notifications from the others'.
    name: String,
    writer: Slot,
    lock: Mutex<Option<Lock>>,
    /// Only for small questions, which every request waits for.
    follower: Slot,
    reader: Slot,
    trimming: Mutex<Trimming>,
    driver: Driver,
}

/// Drives the connections, so that they make progress whichever thread waits for them.
struct Driver {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Driver {
    fn start() -> Result<Self, StoreError> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("postgres")
            .enable_all()
            .build();
        let runtime = runtime.map_err(|error| StoreError::Database(error.to_string()))?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::task::block_in_place(|| self.handle.block_on(work))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // The ordinary drop waits, which is refused inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// PostgreSQL's text cannot hold a NUL, and an agent's message or a user's filter may.
fn without_nul(text: &str) -> Cow<'_, str> {
    if text.contains('\0') {
        text.replace('\0', "\u{fffd}").into()
    } else {
        text.into()
    }
}

/// What a slow link needs on top of the usual deadline.
fn time_to_send(bytes: usize) -> Duration {
    Duration::from_secs(bytes as u64 >> 20)
}

impl Postgres {
    pub(crate) fn open(url: &str, kept_events: u32) -> Result<Self, StoreError> {
        let target =
            Target::parse(url, |name| std::env::var(name).ok()).map_err(StoreError::Url)?;
        let driver = Driver::start()?;
        driver.wait(async { schema::migrate(Link::open(&target, None).await?).await })?;
        Ok(Self {
            target: Arc::new(target),
            name: hex::encode(random::<8>()),
            writer: Slot::default(),
            lock: Mutex::default(),
            follower: Slot::default(),
            reader: Slot::default(),
            trimming: Mutex::new(Trimming::new(kept_events)),
            driver,
        })
    }

    fn take_lock(&self, sequence: u64) -> Result<(Lock, Option<Vec<Logged>>), StoreError> {
        self.release();
        self.driver.wait(
            self.writer
                .ask(&self.target, async |link| Lock::take(link, sequence).await),
        )
    }

    /// Runs `write` under the lock. One that has lapsed is taken again, which is safe because a write compares the head.
    fn locked(
        &self,
        from: u64,
        write: impl AsyncFnOnce(Lock) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let held = self
            .lock
            .lock()
            .take()
            .filter(|lock| !lock.link.client.is_closed());
        let lock = held.map_or_else(|| self.take_lock(from).map(|(lock, _)| lock), Ok)?;
        let link = lock.link.clone();
        self.driver
            .wait(write(lock))
            .inspect_err(|_| self.writer.discard(&link))
    }
}

async fn listen(target: &Target, listener: Listener, wake: &Wake) -> Result<(), StoreError> {
    let link = Link::open(target, Some(listener)).await?;
    within(PATIENCE, link.client.batch_execute("LISTEN towline")).await?;
    // Nobody was listening until now.
    wake();
    loop {
        tokio::time::sleep(LISTENER_CHECK).await;
        within(PATIENCE, link.client.check_connection()).await?;
    }
}

impl Database for Postgres {
    fn sequence(&self) -> Result<u64, StoreError> {
        self.driver.wait(
            self.follower
                .ask(&self.target, async |link| reads::sequence(link).await),
        )
    }

    fn snapshot(&self, scope: Scope, visit: Visit<'_>) -> Result<(), StoreError> {
        self.driver.wait(async {
            reads::snapshot(Link::open(&self.target, None).await?, scope, visit).await
        })
    }

    fn since(&self, sequence: u64, hold: Hold) -> Result<Option<Vec<Logged>>, StoreError> {
        if hold == Hold::Lock {
            let (lock, missed) = self.take_lock(sequence)?;
            *self.lock.lock() = Some(lock);
            return Ok(missed);
        }
        self.driver
            .wait(self.follower.ask(&self.target, async |link| {
                reads::since(
                    link,
                    &link.prepared(reads::SINCE).await?,
                    sequence,
                    PATIENCE,
                )
                .await
            }))
    }

    fn leap_over(&self, sequence: u64) -> Result<Option<(u64, u64)>, StoreError> {
        self.driver
            .wait(self.follower.ask(&self.target, async |link| {
                reads::leap_over(link, sequence).await
            }))
    }

    fn release(&self) {
        let held = self.lock.lock().take();
        if let Some(lock) = held {
            self.driver.wait(lock.release());
        }
    }

    fn commit(&self, batch: &Batch) -> Result<(), StoreError> {
        let (due, kept) = self.trimming.lock().due(batch);
        self.locked(batch.from, async |lock| {
            lock.commit(batch, &self.name, &due, kept).await
        })
    }

    fn fill(
        &self,
        batches: &mut dyn Iterator<Item = Result<Batch, StoreError>>,
    ) -> Result<(), StoreError> {
        self.locked(0, async |lock| lock.fill(batches).await)
    }

    fn bundle(&self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.driver.wait(
            self.reader
                .ask(&self.target, async |link| reads::bundle(link, digest).await),
        )
    }

    fn events(&self, query: &EventQuery) -> Result<Vec<Event>, StoreError> {
        self.driver.wait(
            self.reader
                .ask(&self.target, async |link| reads::events(link, query).await),
        )
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn on_news(&self, wake: Wake) {
        let (target, name, woken) = (self.target.clone(), self.name.clone(), wake.clone());
        let listener: Listener = Arc::new(move |notification| {
            if notification.payload() != name {
                woken();
            }
        });
        self.driver.handle.spawn(async move {
            loop {
                // An outage is reported by whoever needs the store; a missed notification only delays.
                drop(listen(&target, listener.clone(), &wake).await);
                tokio::time::sleep(LISTENER_CHECK).await;
            }
        });
    }
}
