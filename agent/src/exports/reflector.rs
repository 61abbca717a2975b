//! A watched collection, of which only what a reader picks is kept.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio_util::task::AbortOnDropHandle;
use towline_common::model::bundle::Digest;

use super::{
    context::Context,
    objects::{Meta, ObjectKey},
    served::Served,
};
use crate::member::{ApiError, ListWatch, Listener, version_number};

pub(super) type Entries<T> = BTreeMap<ObjectKey, Entry<T>>;

/// What is kept of one object.
pub(super) struct Entry<T> {
    pub(super) uid: String,
    pub(super) is_terminating: bool,
    version: u64,
    /// The agent's writes that ended in this version. If the server altered one, sending it again
    /// would not help.
    pub(super) written: Vec<Digest>,
    pub(super) value: T,
}

/// Whether the entries can be trusted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReflectorState {
    Loading,
    Current,
    Failed,
}

/// Picks what is kept of an object. With None, nothing is.
type Reader<T> = Box<dyn Fn(&Meta, &str) -> Option<T> + Send + Sync>;
/// Hears of one entry, or with None of all of them. It may be called with the entries locked.
type Observer<T> = Box<dyn Fn(Option<(&ObjectKey, &T)>) + Send + Sync>;

struct State<T> {
    entries: Entries<T>,
    watch_state: ReflectorState,
    /// How far the watch has come.
    version: u64,
}

struct Shared<T> {
    state: Mutex<State<T>>,
    read: Reader<T>,
    observe: Observer<T>,
}

/// A local copy of a collection, kept current by a list-watch that ends when this is dropped.
pub(super) struct Reflector<T> {
    shared: Arc<Shared<T>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl<T: Send + 'static> Reflector<T> {
    pub(super) fn watch(
        context: &Arc<Context>,
        query: String,
        read: impl Fn(&Meta, &str) -> Option<T> + Send + Sync + 'static,
        observe: impl Fn(Option<(&ObjectKey, &T)>) + Send + Sync + 'static,
    ) -> Self {
        let shared = Shared::new(Box::new(read), Box::new(observe));
        let list_watch = tokio::spawn(run_list_watch(shared.clone(), context.clone(), query));
        Self {
            shared,
            _task: AbortOnDropHandle::new(list_watch),
        }
    }

    /// For a kind of the Multi-Cluster Services API. It lists afresh whenever what is served of
    /// that changes.
    pub(super) fn watch_served(
        context: &Arc<Context>,
        query: impl Fn(&Served) -> String + Send + 'static,
        read: impl Fn(&Meta, &str) -> Option<T> + Send + Sync + 'static,
        observe: impl Fn(Option<(&ObjectKey, &T)>) + Send + Sync + 'static,
    ) -> Self {
        let shared = Shared::new(Box::new(read), Box::new(observe));
        let filled = shared.clone();
        let context = context.clone();
        let list_watch = tokio::spawn(async move {
            let mut served = context.served.subscribe();
            loop {
                let query = query(&served.borrow_and_update());
                tokio::select! {
                    never = run_list_watch(filled.clone(), context.clone(), query) => return never,
                    _ = served.changed() => {}
                }
            }
        });
        Self {
            shared,
            _task: AbortOnDropHandle::new(list_watch),
        }
    }

    pub(super) fn watch_state(&self) -> ReflectorState {
        self.shared.state.lock().watch_state
    }

    pub(super) fn is_current(&self) -> bool {
        self.watch_state() == ReflectorState::Current
    }

    pub(super) fn entries(&self) -> MappedMutexGuard<'_, Entries<T>> {
        MutexGuard::map(self.shared.state.lock(), |state| &mut state.entries)
    }

    /// Takes in the answer to a write, so that the next decision need not wait for the watch.
    pub(super) fn record_write(&self, write: Digest, answer: &str) {
        let Some(parsed) = self.shared.parse(answer) else {
            return;
        };
        let id = parsed.id.clone();
        let version = parsed.version;
        let mut state = self.shared.state.lock();
        // Behind the watch, the object may have been deleted since.
        if version > state.version {
            self.shared.update(&mut state, parsed);
        }
        if let Some(entry) = state.entries.get_mut(&id)
            && entry.version == version
        {
            entry.written.push(write);
        }
    }

    /// The agent has asked for the deletion, and the watch will bring it.
    pub(super) fn record_deletion(&self, id: &ObjectKey, uid: &str) {
        if let Some(entry) = self.entries().get_mut(id)
            && entry.uid == uid
        {
            entry.is_terminating = true;
        }
    }
}

async fn run_list_watch<T: Send>(
    shared: Arc<Shared<T>>,
    context: Arc<Context>,
    query: String,
) -> Infallible {
    let list_watch = ListWatch {
        member: context.member.clone(),
        query,
        resync: context.resync,
    };
    list_watch
        .run(ReflectorListener {
            shared,
            context,
            listed: Entries::new(),
        })
        .await
}

/// One version of one object.
struct Parsed<T> {
    id: ObjectKey,
    version: u64,
    /// None if it is not to be kept.
    entry: Option<Entry<T>>,
}

impl<T> Shared<T> {
    fn new(read: Reader<T>, observe: Observer<T>) -> Arc<Self> {
        let state = Mutex::new(State {
            entries: Entries::new(),
            watch_state: ReflectorState::Loading,
            version: 0,
        });
        Arc::new(Self {
            state,
            read,
            observe,
        })
    }

    fn parse(&self, object: &str) -> Option<Parsed<T>> {
        let meta = Meta::of(object)?;
        let version = version_number(&meta.resource_version);
        let entry = (self.read)(&meta, object).map(|value| Entry {
            uid: meta.uid.clone(),
            is_terminating: meta.deletion_timestamp.is_some(),
            version,
            written: Vec::new(),
            value,
        });
        Some(Parsed {
            id: meta.id()?,
            version,
            entry,
        })
    }

    fn update(&self, state: &mut State<T>, Parsed { id, version, entry }: Parsed<T>) {
        let is_stale = |known: &Entry<T>| {
            known.version > version || (known.version == version && entry.is_some())
        };
        if version > 0 && state.entries.get(&id).is_some_and(is_stale) {
            return;
        }
        if let Some(old) = state.entries.remove(&id) {
            (self.observe)(Some((&id, &old.value)));
        }
        if let Some(new) = entry {
            (self.observe)(Some((&id, &new.value)));
            state.entries.insert(id, new);
        }
    }
}

struct ReflectorListener<T> {
    shared: Arc<Shared<T>>,
    context: Arc<Context>,
    /// Half a list is never seen.
    listed: Entries<T>,
}

impl<T> ReflectorListener<T> {
    fn apply_event(&self, parsed: Parsed<T>) {
        let mut state = self.shared.state.lock();
        state.version = parsed.version;
        self.shared.update(&mut state, parsed);
    }
}

impl<T: Send> Listener for ReflectorListener<T> {
    fn begin_list(&mut self) {
        self.listed.clear();
    }

    fn listed(&mut self, object: &str) {
        if let Some(parsed) = self.shared.parse(object)
            && let Some(entry) = parsed.entry
        {
            self.listed.insert(parsed.id, entry);
        }
    }

    fn end_list(&mut self, version: &str) {
        let entries = std::mem::take(&mut self.listed);
        let version = version_number(version);
        *self.shared.state.lock() = State {
            entries,
            watch_state: ReflectorState::Current,
            version,
        };
        (self.shared.observe)(None);
    }

    fn changed(&mut self, object: &str) {
        if let Some(parsed) = self.shared.parse(object) {
            self.apply_event(parsed);
        }
    }

    fn deleted(&mut self, object: &str) {
        if let Some(parsed) = self.shared.parse(object) {
            self.apply_event(Parsed {
                entry: None,
                ..parsed
            });
        }
    }

    fn failed(&mut self, error: &ApiError) {
        if error.code == 404 {
            self.context.lacks_crd.notify_one();
        }
        let was = std::mem::replace(
            &mut self.shared.state.lock().watch_state,
            ReflectorState::Failed,
        );
        // An API server that is down is reported as that.
        if was != ReflectorState::Failed && error.is_not_allowed() {
            tracing::warn!("multi-cluster Services are held up: {error}");
        }
        (self.shared.observe)(None);
    }
}
