//! The database that several brokers share. Each keeps four connections: to write, to follow, to read and to listen.

mod connection;
mod reads;
mod schema;
mod target;
mod tls;
mod writes;

use std::{borrow::Cow, sync::Arc, time::Duration};

use connection::{Connection, Listener, REQUEST_TIMEOUT, SharedConnection, with_timeout};
use parking_lot::Mutex;
use target::Target;
use tokio::runtime::{Builder, Handle, Runtime};
use towline_common::model::{bundle::Digest, crypto::random};
use writes::WriteLock;

use super::{
    Batch, CommitCallback, Database, EventQuery, Hold, LoggedCommit, SnapshotScope, StoreError,
    Visitor, trimming::TrimSchedule,
};
use crate::fleet::events::Event;

/// How often the listening connection is tested, and how soon it is made again.
const LISTENER_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Postgres {
    target: Arc<Target>,
    /// Tells this broker's notifications from the others'.
    name: String,
    writer: SharedConnection,
    lock: Mutex<Option<WriteLock>>,
    /// Only for small questions, which every request waits for.
    follower: SharedConnection,
    reader: SharedConnection,
    trimming: Mutex<TrimSchedule>,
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

/// What a slow network needs on top of the usual deadline.
fn time_to_send(bytes: usize) -> Duration {
    Duration::from_secs(bytes as u64 >> 20)
}

impl Postgres {
    pub(crate) fn open(url: &str, kept_events: u32) -> Result<Self, StoreError> {
        let target =
            Target::parse(url, |name| std::env::var(name).ok()).map_err(StoreError::Url)?;
        let driver = Driver::start()?;
        driver.wait(async { schema::migrate(Connection::open(&target, None).await?).await })?;
        Ok(Self {
            target: Arc::new(target),
            name: hex::encode(random::<8>()),
            writer: SharedConnection::default(),
            lock: Mutex::default(),
            follower: SharedConnection::default(),
            reader: SharedConnection::default(),
            trimming: Mutex::new(TrimSchedule::new(kept_events)),
            driver,
        })
    }

    fn take_lock(
        &self,
        sequence: u64,
    ) -> Result<(WriteLock, Option<Vec<LoggedCommit>>), StoreError> {
        self.release();
        self.driver
            .wait(self.writer.request(&self.target, async |connection| {
                WriteLock::take(connection, sequence).await
            }))
    }

    /// Runs `write` under the lock. One that has lapsed is taken again, which is safe because a write compares the head.
    fn locked(
        &self,
        from: u64,
        write: impl AsyncFnOnce(WriteLock) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let held = self
            .lock
            .lock()
            .take()
            .filter(|lock| !lock.connection.client.is_closed());
        let lock = held.map_or_else(|| self.take_lock(from).map(|(lock, _)| lock), Ok)?;
        let connection = lock.connection.clone();
        self.driver
            .wait(write(lock))
            .inspect_err(|_| self.writer.discard(&connection))
    }
}

async fn listen(
    target: &Target,
    listener: Listener,
    wake: &CommitCallback,
) -> Result<(), StoreError> {
    let connection = Connection::open(target, Some(listener)).await?;
    with_timeout(
        REQUEST_TIMEOUT,
        connection.client.batch_execute("LISTEN towline"),
    )
    .await?;
    // Nobody was listening until now.
    wake();
    loop {
        tokio::time::sleep(LISTENER_CHECK_INTERVAL).await;
        with_timeout(REQUEST_TIMEOUT, connection.client.check_connection()).await?;
    }
}

impl Database for Postgres {
    fn sequence(&self) -> Result<u64, StoreError> {
        self.driver
            .wait(self.follower.request(&self.target, async |connection| {
                reads::sequence(connection).await
            }))
    }

    fn snapshot(&self, scope: SnapshotScope, visit: Visitor<'_>) -> Result<(), StoreError> {
        self.driver.wait(async {
            reads::snapshot(Connection::open(&self.target, None).await?, scope, visit).await
        })
    }

    fn since(&self, sequence: u64, hold: Hold) -> Result<Option<Vec<LoggedCommit>>, StoreError> {
        if hold == Hold::Lock {
            let (lock, missed) = self.take_lock(sequence)?;
            *self.lock.lock() = Some(lock);
            return Ok(missed);
        }
        self.driver
            .wait(self.follower.request(&self.target, async |connection| {
                reads::since(
                    connection,
                    &connection.prepared(reads::SINCE).await?,
                    sequence,
                    REQUEST_TIMEOUT,
                )
                .await
            }))
    }

    fn leap_over(&self, sequence: u64) -> Result<Option<(u64, u64)>, StoreError> {
        self.driver
            .wait(self.follower.request(&self.target, async |connection| {
                reads::leap_over(connection, sequence).await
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

    fn import(
        &self,
        batches: &mut dyn Iterator<Item = Result<Batch, StoreError>>,
    ) -> Result<(), StoreError> {
        self.locked(0, async |lock| lock.import(batches).await)
    }

    fn bundle(&self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.driver
            .wait(self.reader.request(&self.target, async |connection| {
                reads::bundle(connection, digest).await
            }))
    }

    fn events(&self, query: &EventQuery) -> Result<Vec<Event>, StoreError> {
        self.driver
            .wait(self.reader.request(&self.target, async |connection| {
                reads::events(connection, query).await
            }))
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn on_news(&self, wake: CommitCallback) {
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
                tokio::time::sleep(LISTENER_CHECK_INTERVAL).await;
            }
        });
    }
}
