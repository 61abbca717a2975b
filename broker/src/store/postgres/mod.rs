//! The database that several brokers share. Each keeps five connections: to commit, to follow, to
//! read, to write facts and to listen.

mod connection;
mod facts;
mod parameters;
mod reads;
mod schema;
mod target;
mod tls;
mod writes;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use connection::{Connection, Listener, REQUEST_TIMEOUT, SharedConnection, with_timeout};
use parameters::ConnectionStringError;
use parking_lot::Mutex;
use target::Target;
use towline_common::model::{bundle::Digest, crypto::random};
use writes::{HOLD_TIMEOUT, WriteLock};

use super::{
    database::{
        Batch, Database, EventQuery, FactsRow, LockMode, LoggedCommit, News, NewsCallback,
        SnapshotScope, Visitor,
    },
    error::{DatabaseError, StoreError},
    trimming::TrimSchedule,
};
use crate::{
    fleet::{model::event::Event, records::Key},
    side_runtime::SideRuntime,
};

/// How often the listening connection is tested, and how soon it is made again.
const LISTENER_CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(crate) enum OpenError {
    #[error("--database-url cannot be used: {0}")]
    ConnectionString(#[from] ConnectionStringError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Blocking calls over asynchronous connections, which have a runtime of their own.
pub(crate) struct Postgres {
    target: Arc<Target>,
    /// Tells this broker's notifications from the others'.
    name: String,
    writer: SharedConnection,
    /// Held from `commits_since` until the commit or the release.
    lock: Mutex<Option<WriteLock>>,
    /// Only for small queries, which every request waits for.
    follower: SharedConnection,
    /// For bundles, events and facts.
    reader: SharedConnection,
    facts_writer: SharedConnection,
    trim_schedule: Mutex<TrimSchedule>,
    /// Drives the connections, so that they make progress whichever thread waits for them.
    driver: SideRuntime,
}

impl Postgres {
    pub(crate) fn open(url: &str, kept_events: u32) -> Result<Self, OpenError> {
        let target = Target::parse(url, |name| std::env::var(name).ok())?;
        let driver = SideRuntime::start("postgres", Some(1));
        let driver = driver.map_err(|cause| StoreError::from(DatabaseError::Runtime(cause)))?;
        driver.block_on(async {
            let connection = Connection::open(&target, None).await?;
            schema::migrate(connection).await
        })?;
        Ok(Self {
            target: Arc::new(target),
            name: hex::encode(random::<8>()),
            writer: SharedConnection::default(),
            lock: Mutex::default(),
            follower: SharedConnection::default(),
            reader: SharedConnection::default(),
            facts_writer: SharedConnection::default(),
            trim_schedule: Mutex::new(TrimSchedule::new(kept_events)),
            driver,
        })
    }

    /// Blocks until `request` is answered. It must be safe to repeat.
    fn request<T>(
        &self,
        shared: &SharedConnection,
        request: impl AsyncFn(&Arc<Connection>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.driver.block_on(shared.request(&self.target, request))
    }

    /// Also returns the commits after `sequence`, if the log has them.
    fn take_lock(
        &self,
        sequence: u64,
    ) -> Result<(WriteLock, Option<Vec<LoggedCommit>>), StoreError> {
        self.release();
        let started = Instant::now();
        loop {
            let taken = self.request(&self.writer, async |connection| {
                WriteLock::take(connection, sequence).await
            });
            let is_held = matches!(taken, Err(StoreError::Database(DatabaseError::Locked)));
            if !is_held || started.elapsed() > HOLD_TIMEOUT {
                return taken;
            }
        }
    }

    /// Runs `write` under the lock. One that has lapsed is taken again, which is safe because a
    /// write compares the head.
    fn with_lock(
        &self,
        from: u64,
        write: impl AsyncFnOnce(WriteLock) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let held = self.lock.lock().take();
        let lock = match held.filter(|lock| !lock.connection.client.is_closed()) {
            Some(lock) => lock,
            None => {
                let (lock, _missed) = self.take_lock(from)?;
                lock
            }
        };
        let connection = lock.connection.clone();
        self.driver
            .block_on(write(lock))
            .inspect_err(|_| self.writer.discard(&connection))
    }
}

/// Returns only when the connection fails.
async fn listen(
    target: &Target,
    listener: Listener,
    on_listening: impl FnOnce(),
) -> Result<(), StoreError> {
    let connection = Connection::open(target, Some(listener)).await?;
    let subscribe = format!("LISTEN towline; LISTEN {}", facts::CHANNEL);
    with_timeout(REQUEST_TIMEOUT, connection.client.batch_execute(&subscribe)).await?;
    on_listening();
    loop {
        tokio::time::sleep(LISTENER_CHECK_INTERVAL).await;
        with_timeout(REQUEST_TIMEOUT, connection.client.check_connection()).await?;
    }
}

impl Database for Postgres {
    fn sequence(&self) -> Result<u64, StoreError> {
        self.request(&self.follower, async |connection| {
            reads::sequence(connection).await
        })
    }

    fn snapshot(&self, scope: SnapshotScope, visit: Visitor<'_>) -> Result<(), StoreError> {
        self.driver.block_on(async {
            let connection = Connection::open(&self.target, None).await?;
            reads::snapshot(connection, scope, visit).await
        })
    }

    fn commits_since(
        &self,
        sequence: u64,
        lock_mode: LockMode,
    ) -> Result<Option<Vec<LoggedCommit>>, StoreError> {
        // A connection that finds a gap may be to a server that has been replaced, and would find
        // the same after every new reading of the store.
        if lock_mode == LockMode::Lock {
            let (lock, missed) = self.take_lock(sequence)?;
            if missed.is_none() {
                self.writer.discard(&lock.connection);
            }
            *self.lock.lock() = Some(lock);
            return Ok(missed);
        }
        self.request(&self.follower, async |connection| {
            let select = connection.prepared(reads::COMMITS_SINCE).await?;
            let missed =
                reads::commits_since(connection, &select, sequence, REQUEST_TIMEOUT).await?;
            if missed.is_none() {
                self.follower.discard(connection);
            }
            Ok(missed)
        })
    }

    fn gap_around(&self, sequence: u64) -> Result<Option<(u64, u64)>, StoreError> {
        self.request(&self.follower, async |connection| {
            reads::gap_around(connection, sequence).await
        })
    }

    fn release(&self) {
        let held = self.lock.lock().take();
        if let Some(lock) = held {
            self.driver.block_on(lock.release());
        }
    }

    fn commit(&self, batch: &Batch) -> Result<(), StoreError> {
        let trim = self.trim_schedule.lock().due(batch);
        self.with_lock(batch.from, async |lock| {
            lock.commit(batch, &self.name, &trim).await
        })
    }

    fn import(
        &self,
        batches: &mut dyn Iterator<Item = Result<Batch, StoreError>>,
    ) -> Result<(), StoreError> {
        self.with_lock(0, async |lock| lock.import(batches).await)
    }

    fn bundle(&self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.request(&self.reader, async |connection| {
            reads::bundle(connection, digest).await
        })
    }

    fn events(&self, query: &EventQuery) -> Result<Vec<Event>, StoreError> {
        self.request(&self.reader, async |connection| {
            reads::events(connection, query).await
        })
    }

    fn write_facts(&self, rows: &[FactsRow]) -> Result<(), StoreError> {
        self.request(&self.facts_writer, async |connection| {
            facts::write(connection, rows, &self.name).await
        })
    }

    fn facts(&self, clusters: &[Key]) -> Result<Vec<FactsRow>, StoreError> {
        self.request(&self.reader, async |connection| {
            facts::read(connection, clusters).await
        })
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn listen(&self, callback: NewsCallback) {
        let target = self.target.clone();
        let own_name = self.name.clone();
        let on_news = callback.clone();
        let listener: Listener = Arc::new(move |notification| {
            let payload = notification.payload();
            let news = match notification.channel() {
                facts::CHANNEL => facts::read_payload(payload, &own_name).map(News::Facts),
                _ => (payload != own_name).then_some(News::Commit),
            };
            if let Some(news) = news {
                on_news(news);
            }
        });
        self.driver.handle.spawn(async move {
            // A broker that has just started has shown nobody any facts.
            let mut missed = News::Commit;
            loop {
                let on_listening = || callback(missed);
                // An outage is reported by whoever needs the store; a missed notification only
                // delays.
                let _ = listen(&target, listener.clone(), on_listening).await;
                missed = News::Anything;
                tokio::time::sleep(LISTENER_CHECK_INTERVAL).await;
            }
        });
    }
}
