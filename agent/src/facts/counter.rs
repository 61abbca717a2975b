//! Counts the objects of a feed in a few bytes each: objects that count alike, as a Deployment's pods do, share a record.

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use towline_common::model::crypto::sha256;

use crate::member::{ApiError, Listener};

pub(super) trait Counted: Eq + Hash + Send + Sync + Sized + 'static {
    /// The object's UID, and what of it counts.
    fn read(object: &str) -> Option<(String, Self)>;
}

type Objects<T> = HashMap<[u8; 12], Arc<T>>;

pub(super) struct ResourceCounter<T> {
    counted: Arc<Mutex<State<T>>>,
    changed: Arc<Notify>,
}

enum State<T> {
    Starting,
    Counted(Objects<T>),
    Failed(String),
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

    /// Each record with the number of objects that it stands for, or why there is no count.
    pub(super) fn counts(&self) -> Result<Vec<(Arc<T>, usize)>, String> {
        match &*self.counted.lock() {
            State::Starting => Err("they are still being listed".into()),
            State::Failed(why) => Err(why.clone()),
            State::Counted(objects) => {
                let mut counts = HashMap::new();
                objects.values().for_each(|record| {
                    counts
                        .entry(Arc::as_ptr(record))
                        .or_insert_with(|| (record.clone(), 0))
                        .1 += 1
                });
                Ok(counts.into_values().collect())
            }
        }
    }
}

struct CountingListener<T> {
    counter: ResourceCounter<T>,
    listing: Objects<T>,
    records: HashSet<Arc<T>>,
}

impl<T: Counted> CountingListener<T> {
    fn read(&mut self, object: &str) -> Option<([u8; 12], Arc<T>)> {
        let (uid, record) = T::read(object)?;
        let shared = self.records.get(&record).cloned().unwrap_or_else(|| {
            if self.records.len() == self.records.capacity() {
                self.records.retain(|record| Arc::strong_count(record) > 1);
            }
            let shared = Arc::new(record);
            self.records.insert(shared.clone());
            shared
        });
        Some((*sha256(uid.as_bytes()).first_chunk()?, shared))
    }

    fn update(&mut self, object: &str, is_present: bool) {
        if let (Some((uid, record)), State::Counted(objects)) =
            (self.read(object), &mut *self.counter.counted.lock())
        {
            let before = if is_present {
                objects.insert(uid, record.clone())
            } else {
                objects.remove(&uid)
            };
            if before != is_present.then_some(record) {
                self.counter.changed.notify_one();
            }
        }
    }
}

impl<T: Counted> Listener for CountingListener<T> {
    fn begin_list(&mut self) {
        self.listing.clear();
    }

    fn listed(&mut self, object: &str) {
        let counted = self.read(object);
        self.listing.extend(counted);
    }

    fn end_list(&mut self, _: &str) {
        *self.counter.counted.lock() = State::Counted(std::mem::take(&mut self.listing));
        self.counter.changed.notify_one();
    }

    fn changed(&mut self, object: &str) {
        self.update(object, true);
    }

    fn deleted(&mut self, object: &str) {
        self.update(object, false);
    }

    /// Through an outage the last count stands.
    fn failed(&mut self, error: &ApiError) {
        let mut counted = self.counter.counted.lock();
        if error.is_not_allowed() || !matches!(*counted, State::Counted(_)) {
            *counted = State::Failed(error.message.clone());
            self.counter.changed.notify_one();
        }
    }
}
