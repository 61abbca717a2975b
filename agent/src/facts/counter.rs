//! Counts the objects of a list-watch in a few bytes each: objects that count alike, as a
//! Deployment's pods do, share a record.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use towline_common::model::crypto::sha256;

use crate::member::{ApiError, Listener};

/// What is kept of each object of a kind.
pub(super) trait Counted: Eq + Hash + Send + Sync + Sized + 'static {
    /// What it shares with no other object.
    type Own: Send + Sync + 'static;

    fn read(object: &str) -> Option<Reading<Self>>;
}

/// What counts of one object.
pub(super) struct Reading<T: Counted> {
    pub(super) uid: String,
    pub(super) record: T,
    pub(super) own: T::Own,
}

/// The start of the hash of an object's UID, which is a third of the UID's size.
type UidHash = [u8; 12];
type Objects<T> = HashMap<UidHash, Entry<T>>;

type Entry<T> = (Arc<T>, <T as Counted>::Own);

/// A record, and the number of objects that it stands for.
pub(super) struct Count<T> {
    pub(super) record: Arc<T>,
    pub(super) objects: usize,
}

/// Why there is no count.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NotCounted {
    #[error("they are still being listed")]
    Starting,
    #[error(transparent)]
    Failed(ApiError),
}

/// The current count of one kind. Its [`Self::listener`] keeps it up to date.
pub(super) struct ResourceCounter<T: Counted> {
    counted: Arc<Mutex<State<T>>>,
    changed: Arc<Notify>,
}

enum State<T: Counted> {
    Starting,
    Counted(Objects<T>),
    Failed(ApiError),
}

impl<T: Counted> ResourceCounter<T> {
    pub(super) fn new(changed: Arc<Notify>) -> Self {
        Self {
            counted: Arc::new(Mutex::new(State::Starting)),
            changed,
        }
    }

    pub(super) fn listener(&self) -> impl Listener + use<T> {
        CountingListener {
            counter: Self {
                counted: self.counted.clone(),
                changed: self.changed.clone(),
            },
            listing: Objects::new(),
            records: HashSet::new(),
        }
    }

    pub(super) fn is_starting(&self) -> bool {
        matches!(*self.counted.lock(), State::Starting)
    }

    /// Changes wait meanwhile.
    pub(super) fn visit(&self, mut visit: impl FnMut(&Arc<T>, &T::Own)) -> Result<(), NotCounted> {
        match &*self.counted.lock() {
            State::Starting => Err(NotCounted::Starting),
            State::Failed(error) => Err(NotCounted::Failed(error.clone())),
            State::Counted(objects) => {
                objects
                    .values()
                    .for_each(|(record, own)| visit(record, own));
                Ok(())
            }
        }
    }

    pub(super) fn counts(&self) -> Result<Vec<Count<T>>, NotCounted> {
        let mut counts = HashMap::new();
        self.visit(|record, _| {
            let count = counts.entry(Arc::as_ptr(record)).or_insert_with(|| Count {
                record: record.clone(),
                objects: 0,
            });
            count.objects += 1;
        })?;
        Ok(counts.into_values().collect())
    }
}

struct CountingListener<T: Counted> {
    counter: ResourceCounter<T>,
    /// The list under way, which replaces the count only when it is whole.
    listing: Objects<T>,
    /// One copy of each distinct record.
    records: HashSet<Arc<T>>,
}

impl<T: Counted> CountingListener<T> {
    fn read(&mut self, object: &str) -> Option<(UidHash, Entry<T>)> {
        let Reading { uid, record, own } = T::read(object)?;
        let hash = *sha256(uid.as_bytes()).first_chunk()?;
        Some((hash, (self.intern(record), own)))
    }

    fn intern(&mut self, record: T) -> Arc<T> {
        if let Some(shared) = self.records.get(&record) {
            return shared.clone();
        }
        // Unused records go only when the set would have to grow.
        if self.records.len() == self.records.capacity() {
            self.records.retain(|record| Arc::strong_count(record) > 1);
        }
        let shared = Arc::new(record);
        self.records.insert(shared.clone());
        shared
    }
}

impl<T: Counted> Listener for CountingListener<T> {
    fn begin_list(&mut self) {
        self.listing.clear();
    }

    fn listed(&mut self, object: &str) {
        if let Some((uid, entry)) = self.read(object) {
            self.listing.insert(uid, entry);
        }
    }

    fn end_list(&mut self, _: &str) {
        *self.counter.counted.lock() = State::Counted(std::mem::take(&mut self.listing));
        self.counter.changed.notify_one();
    }

    fn changed(&mut self, object: &str) {
        if let Some((uid, (record, own))) = self.read(object)
            && let State::Counted(objects) = &mut *self.counter.counted.lock()
        {
            let before = objects.insert(uid, (record.clone(), own));
            if before.is_none_or(|(before, _)| before != record) {
                self.counter.changed.notify_one();
            }
        }
    }

    fn deleted(&mut self, object: &str) {
        if let Some((uid, _)) = self.read(object)
            && let State::Counted(objects) = &mut *self.counter.counted.lock()
        {
            let before = objects.remove(&uid);
            if before.is_some() {
                self.counter.changed.notify_one();
            }
        }
    }

    /// Through an outage the last count stands.
    fn failed(&mut self, error: &ApiError) {
        let mut counted = self.counter.counted.lock();
        if error.is_not_allowed() || !matches!(*counted, State::Counted(_)) {
            *counted = State::Failed(error.clone());
            self.counter.changed.notify_one();
        }
    }
}
