//! Watches that Works share, each with the objects that it shows. One lasts for as long as a Work
//! needs it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use towline_common::model::{
    manifest::{OWNER_LABEL, ObjectId},
    names::Account,
};

use super::{
    Executor,
    decide::object::live::{Live, Stamp, identify},
};
use crate::{
    member::{ApiError, ListWatch, Listener, Resource, escape, version_number},
    work::WorkKey,
};

/// Works with the same key share a watch.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct WatchKey {
    pub(super) account: Option<Account>,
    pub(super) resource: Arc<Resource>,
    /// Empty for all of them.
    pub(super) namespace: String,
    /// One object, whoever's it is. Without this, all that have our label.
    pub(super) name: Option<String>,
}

#[derive(Clone)]
pub(super) enum WatchPhase {
    Starting,
    Live,
    Failed(ApiError),
}

/// Namespace and name.
type ObjectKey = (Arc<str>, Arc<str>);

fn object_key(live: &Live) -> ObjectKey {
    (live.namespace.clone(), live.name.clone())
}

/// What one watch shows.
struct Cache {
    phase: WatchPhase,
    objects: HashMap<ObjectKey, Arc<Live>>,
    by_owner: BTreeSet<(WorkKey, ObjectKey)>,
    /// Jobs as they were when they went, until their Work has looked: it may not have seen them
    /// finish.
    ended: HashMap<ObjectKey, Arc<Live>>,
    /// How far the watch has got.
    position: u64,
    /// While a list is under way: the objects that were offered since it began.
    offered: Option<Vec<Arc<Live>>>,
    subscribers: HashMap<usize, Arc<Notify>>,
}

fn owner(live: &Live) -> Option<WorkKey> {
    live.stamp.as_ref().map(Stamp::work_key)
}

impl Cache {
    fn remove(&mut self, at: &ObjectKey) -> Option<Arc<Live>> {
        let old = self.objects.remove(at)?;
        if let Some(owner) = owner(&old) {
            self.by_owner.remove(&(owner, at.clone()));
        }
        Some(old)
    }

    fn insert(&mut self, live: Arc<Live>) {
        let at = object_key(&live);
        self.remove(&at);
        self.ended.remove(&at);
        if let Some(owner) = owner(&live) {
            self.by_owner.insert((owner, at.clone()));
        }
        self.objects.insert(at, live);
    }

    /// Whether what is held was offered from a later write than this event.
    fn is_ahead_of(&self, live: &Live) -> bool {
        let version = version_number(&live.version);
        version > 0
            && self
                .objects
                .get(&object_key(live))
                .is_some_and(|held| version_number(&held.version) >= version)
    }

    /// Most events only repeat the answer to a request of ours. Returns whether this one does.
    fn skip_echo(&mut self, live: &Live) -> bool {
        let is_echo = self.is_ahead_of(live);
        if is_echo {
            self.position = version_number(&live.version);
        }
        is_echo
    }

    fn enter(&mut self, phase: WatchPhase) {
        self.phase = phase;
        for subscriber in self.subscribers.values() {
            subscriber.notify_one();
        }
    }
}

/// One list and watch of the API server. Dropping it ends that.
pub(super) struct Watch {
    pub(super) key: WatchKey,
    cache: Arc<Mutex<Cache>>,
    _list_watch: AbortOnDropHandle<std::convert::Infallible>,
}

impl Watch {
    fn object_key(&self, id: &ObjectId) -> ObjectKey {
        (
            self.key.resource.scope(&id.namespace).into(),
            id.name.as_str().into(),
        )
    }

    pub(super) fn phase(&self) -> WatchPhase {
        self.cache.lock().phase.clone()
    }

    pub(super) fn get(&self, id: &ObjectId) -> Option<Arc<Live>> {
        self.cache.lock().objects.get(&self.object_key(id)).cloned()
    }

    pub(super) fn take_ended(&self, id: &ObjectId) -> Option<Arc<Live>> {
        self.cache.lock().ended.remove(&self.object_key(id))
    }

    pub(super) fn stamped_for(&self, work: &WorkKey) -> Vec<Arc<Live>> {
        let cache = self.cache.lock();
        let keys = cache
            .by_owner
            .range((work.clone(), ObjectKey::default())..)
            .take_while(|(owner, _)| owner == work);
        keys.filter_map(|(_, at)| cache.objects.get(at).cloned())
            .collect()
    }

    /// Shows the answer to a request at once, unless the watch has already passed it.
    pub(super) fn offer(&self, live: &Arc<Live>) {
        let mut cache = self.cache.lock();
        let version = version_number(&live.version);
        if version == 0 || version > cache.position && !cache.is_ahead_of(live) {
            if let Some(offered) = &mut cache.offered {
                offered.push(live.clone());
            }
            cache.insert(live.clone());
        }
    }

    /// A request has shown that this object is gone, or has lost our label.
    pub(super) fn withdraw(&self, live: &Live) {
        let mut cache = self.cache.lock();
        if cache
            .objects
            .get(&object_key(live))
            .is_some_and(|held| held.uid == live.uid && held.stamp == live.stamp)
        {
            cache.remove(&object_key(live));
        }
    }
}

/// Wakes its Work when the watch starts or fails. Changes to objects go by the registry's index.
pub(super) struct Subscription {
    pub(super) watch: Arc<Watch>,
    id: usize,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.watch.cache.lock().subscribers.remove(&self.id);
    }
}

/// The watches that some Work holds.
#[derive(Default)]
pub(super) struct Watches(Mutex<HashMap<WatchKey, Weak<Watch>>>);

impl Watches {
    /// An object with our label, if a watch that is open for this account shows it.
    pub(super) fn shown(
        &self,
        account: &Option<Account>,
        resource: &Arc<Resource>,
        id: &ObjectId,
    ) -> Option<Arc<Live>> {
        let in_scope = |namespace: &str| {
            let key = WatchKey {
                account: account.clone(),
                resource: resource.clone(),
                namespace: namespace.into(),
                name: None,
            };
            let watch = self.0.lock().get(&key)?.upgrade()?;
            let is_live = matches!(watch.phase(), WatchPhase::Live);
            watch.get(id).filter(|_| is_live)
        };
        in_scope("").or_else(|| in_scope(&id.namespace))
    }
}

impl Executor {
    pub(super) fn subscribe(self: &Arc<Self>, key: &WatchKey, wake: &Arc<Notify>) -> Subscription {
        let mut watches = self.watches.0.lock();
        let watch = watches.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            watches.retain(|_, watch| watch.strong_count() > 0);
            let watch = Arc::new(self.start_watch(key.clone()));
            watches.insert(key.clone(), Arc::downgrade(&watch));
            watch
        });
        let id = Arc::as_ptr(wake).addr();
        watch.cache.lock().subscribers.insert(id, wake.clone());
        Subscription { watch, id }
    }

    fn start_watch(self: &Arc<Self>, key: WatchKey) -> Watch {
        let filter = match &key.name {
            Some(name) => {
                let literal = name
                    .replace('\\', "\\\\")
                    .replace(',', "\\,")
                    .replace('=', "\\=");
                format!("fieldSelector=metadata.name%3D{}", escape(&literal))
            }
            None => format!(
                "labelSelector={OWNER_LABEL}%3D{}",
                escape(&self.context.membership.broker_id)
            ),
        };
        let member = self
            .context
            .secrets
            .member
            .impersonating(key.account.clone());
        let list_watch = ListWatch {
            member,
            query: format!("{}?{filter}", key.resource.collection(&key.namespace)),
            resync: self.context.load.resync,
        };
        let cache = Arc::new(Mutex::new(Cache {
            phase: WatchPhase::Starting,
            objects: HashMap::new(),
            by_owner: BTreeSet::new(),
            ended: HashMap::new(),
            position: 0,
            offered: None,
            subscribers: HashMap::new(),
        }));
        let reflector = Reflector {
            executor: self.clone(),
            resource: key.resource.clone(),
            cache: cache.clone(),
            listed: Vec::new(),
        };
        Watch {
            key,
            cache,
            _list_watch: AbortOnDropHandle::new(tokio::spawn(list_watch.run(reflector))),
        }
    }
}

/// Keeps a watch's cache in step with the API server, and wakes the Works that a change concerns.
struct Reflector {
    executor: Arc<Executor>,
    resource: Arc<Resource>,
    cache: Arc<Mutex<Cache>>,
    listed: Vec<Arc<Live>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Event {
    Changed,
    Deleted,
}

struct WorksToWake {
    /// Those whose plans name the object.
    naming: Vec<Arc<Notify>>,
    /// The one that its stamp names.
    owner: Option<Arc<Notify>>,
}

impl Reflector {
    fn works_to_wake(&self, live: &Live) -> WorksToWake {
        let id = identify(&self.resource, live);
        let registry = self.executor.registry.lock();
        let naming = registry
            .works_naming(&id)
            .map(|(_, entry)| entry.wake.clone());
        let owner = live
            .stamp
            .as_ref()
            .and_then(|stamp| registry.owner_of(stamp));
        WorksToWake {
            naming: naming.collect(),
            owner: owner.map(|(_, entry)| entry.wake.clone()),
        }
    }

    fn update(&self, object: &str, event: Event) {
        let Some(live) = Live::parse(object).map(Arc::new) else {
            return;
        };
        if event == Event::Changed && self.cache.lock().skip_echo(&live) {
            return;
        }
        let works = self.works_to_wake(&live);
        let mut cache = self.cache.lock();
        cache.position = version_number(&live.version);
        // A deletion may carry the version of the object's last write.
        let is_same_object = || {
            cache
                .objects
                .get(&object_key(&live))
                .is_some_and(|held| held.version == live.version)
        };
        if cache.is_ahead_of(&live) && (event == Event::Changed || !is_same_object()) {
            return;
        }
        if event == Event::Changed {
            cache.insert(live);
        } else {
            cache.remove(&object_key(&live));
            if matches!(&*self.resource.kind, "Job" | "Pod") && !works.naming.is_empty() {
                cache.ended.insert(object_key(&live), live);
            }
        }
        for work in works.naming.iter().chain(&works.owner) {
            work.notify_one();
        }
    }
}

impl Listener for Reflector {
    fn begin_list(&mut self) {
        self.listed.clear();
        self.cache.lock().offered = Some(Vec::new());
    }

    fn listed(&mut self, object: &str) {
        let Some(live) = Live::parse(object) else {
            return;
        };
        // What has not changed is shared with the old list, so that a resync does not double the
        // memory.
        let held = self
            .cache
            .lock()
            .objects
            .get(&object_key(&live))
            .filter(|held| held.version == live.version && held.uid == live.uid)
            .cloned();
        self.listed.push(held.unwrap_or_else(|| Arc::new(live)));
    }

    fn end_list(&mut self, version: &str) {
        let cache = &mut *self.cache.lock();
        cache.objects = HashMap::new();
        cache.by_owner = BTreeSet::new();
        cache.position = version_number(version);
        for live in std::mem::take(&mut self.listed) {
            cache.insert(live);
        }
        for live in cache.offered.take().unwrap_or_default() {
            if version_number(&live.version) > cache.position {
                cache.insert(live);
            }
        }
        cache.enter(WatchPhase::Live);
    }

    fn changed(&mut self, object: &str) {
        self.update(object, Event::Changed);
    }

    fn deleted(&mut self, object: &str) {
        self.update(object, Event::Deleted);
    }

    fn failed(&mut self, error: &ApiError) {
        if error.code == 404 {
            self.executor.discovery.forget(&self.resource.api_version);
        }
        let mut cache = self.cache.lock();
        cache.offered = None;
        cache.enter(WatchPhase::Failed(error.clone()));
    }
}

#[cfg(test)]
mod tests {
    use crate::executor::testing::{TestAgent, config_map, config_map_path, until};

    const LISTS: &str = "GET /api/v1/configmaps";

    #[tokio::test(start_paused = true)]
    async fn works_share_a_watch_until_the_last_has_gone() {
        let agent = TestAgent::start().await;
        agent.apply("first", 1, &[config_map("a", "1")]).await;
        agent.apply("second", 1, &[config_map("b", "1")]).await;
        assert_eq!(agent.server.open_watches(), 1);

        agent.send_tombstone("first", 2);
        agent.reported("first", 2, "Healthy").await;
        agent.server.delete(&config_map_path("b"));
        until("the other is repaired", || {
            agent.server.get(&config_map_path("b")).is_some()
        })
        .await;
        assert_eq!(agent.server.times_of(LISTS).len(), 1);

        agent.send_tombstone("second", 2);
        until("the watch ends", || agent.server.open_watches() == 0).await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_relist_finds_what_the_watch_missed_and_rewrites_nothing_else() {
        let agent = TestAgent::start().await;
        agent
            .apply("web", 1, &[config_map("a", "1"), config_map("b", "1")])
            .await;
        agent.server.lose(&config_map_path("a"));
        agent.server.expire_watches();

        until("it is made again", || {
            agent.server.get(&config_map_path("a")).is_some()
        })
        .await;
        assert_eq!(agent.server.times_of(LISTS).len(), 2);
        let other_writes = format!("PATCH {}", config_map_path("b"));
        assert_eq!(agent.server.times_of(&other_writes).len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_is_concluded_while_a_list_fails() {
        let agent = TestAgent::start().await;
        agent.server.fail(LISTS);
        agent.send("web", 1, &[config_map("a", "1")]);
        agent.reported("web", 1, "ApiUnavailable").await;
        assert!(agent.server.get(&config_map_path("a")).is_none());

        agent.server.recover();
        agent.reported("web", 1, "Healthy").await;
    }
}
