//! Finds out where a kind is served, one group and version at a time, so that a dead API affects
//! only its own kinds.

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource, APIResourceList};
use parking_lot::Mutex;
use tokio::{sync::Notify, task::JoinSet, time::Instant};
use towline_common::{
    model::manifest::{ObjectId, split_api_version},
    runtime::backoff::Backoff,
};

use super::{ApiError, Call, Member, escape};

const RETRY: Backoff = Backoff {
    first: Duration::from_millis(50),
    most: Duration::from_secs(3),
};

/// A kind as one version of an API serves it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resource {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    plural: String,
    pub(crate) namespaced: bool,
    pub(crate) has_status_subresource: bool,
}

fn api_root(api_version: &str) -> String {
    if api_version.contains('/') {
        format!("/apis/{api_version}")
    } else {
        format!("/api/{api_version}")
    }
}

impl Resource {
    /// A namespaced kind with no status subresource.
    #[cfg(test)]
    pub(crate) fn for_test(api_version: &str, kind: &str) -> Arc<Self> {
        Arc::new(Self {
            api_version: api_version.into(),
            kind: kind.into(),
            plural: format!("{}s", kind.to_lowercase()),
            namespaced: true,
            has_status_subresource: false,
        })
    }

    /// An empty namespace is all of them.
    pub(crate) fn collection(&self, namespace: &str) -> String {
        let root = api_root(&self.api_version);
        let plural = escape(&self.plural);
        match self.scope(namespace) {
            "" => format!("{root}/{plural}"),
            namespace => format!("{root}/namespaces/{}/{plural}", escape(namespace)),
        }
    }

    /// The namespace that an object is really in, given the one that it was assumed to be in.
    pub(crate) fn scope<'a>(&self, namespace: &'a str) -> &'a str {
        if self.namespaced { namespace } else { "" }
    }

    /// An object's identity on this cluster, given the one that its manifest declares.
    pub(crate) fn locate(&self, id: &ObjectId) -> ObjectId {
        ObjectId {
            namespace: self.scope(&id.namespace).into(),
            ..id.clone()
        }
    }

    /// "PLURAL.GROUP": the name of its CustomResourceDefinition, if it has one.
    pub(crate) fn definition_name(&self) -> String {
        format!("{}.{}", self.plural, split_api_version(&self.api_version).0)
    }

    pub(crate) fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), escape(name))
    }
}

/// What discovery knows of a kind at this moment.
pub(crate) enum Lookup {
    Served(Arc<Resource>),
    /// The caller is woken when there is an answer.
    Pending,
    /// With when to ask again.
    NotServed(Instant),
    Unavailable(ApiError, Instant),
}

/// One page of discovery. A page that does not exist is empty.
#[derive(Default)]
struct Page {
    resources: Vec<Arc<Resource>>,
    versions: Vec<String>,
}

#[derive(Default)]
struct Entry {
    answer: Option<Answer>,
    ask_again: Option<Instant>,
    /// Answers in a row that lacked what was looked for. The delay before the next grows with it.
    misses: u32,
    /// Not empty while a request is under way.
    waiting: Vec<Arc<Notify>>,
}

struct Answer {
    asked_at: Instant,
    page: Result<Page, ApiError>,
}

/// A cache of the API server's discovery pages, by path, which is filled in the background.
pub(crate) struct Discovery {
    member: Member,
    pages: Arc<Mutex<HashMap<String, Entry>>>,
    requests: Mutex<JoinSet<()>>,
}

async fn answer_of(
    look_up: impl Fn(&Arc<Notify>) -> Lookup,
) -> Result<Option<Arc<Resource>>, ApiError> {
    let answered = Arc::new(Notify::new());
    loop {
        match look_up(&answered) {
            Lookup::Served(resource) => return Ok(Some(resource)),
            Lookup::Pending => answered.notified().await,
            Lookup::NotServed(_) => return Ok(None),
            Lookup::Unavailable(error, _) => return Err(error),
        }
    }
}

impl Discovery {
    pub(crate) fn new(member: Member) -> Self {
        Self {
            member,
            pages: Arc::default(),
            requests: Mutex::default(),
        }
    }

    /// Answers from memory. A kind counts as not served only on the word of a request made after
    /// `since`.
    pub(crate) fn lookup(
        &self,
        api_version: &str,
        kind: &str,
        since: Instant,
        waker: &Arc<Notify>,
    ) -> Lookup {
        let find = |page: &Page, _| {
            page.resources
                .iter()
                .find(|resource| resource.kind == kind)
                .cloned()
        };
        match self.find_cached(api_root(api_version), since, waker, find) {
            Ok(resource) => Lookup::Served(resource),
            Err(miss) => miss,
        }
    }

    /// As `lookup`, but any version of the group will do.
    pub(crate) fn lookup_any_version(
        &self,
        api_version: &str,
        kind: &str,
        since: Instant,
        waker: &Arc<Notify>,
    ) -> Lookup {
        let (group, _) = split_api_version(api_version);
        let named = self.lookup(api_version, kind, since, waker);
        if group.is_empty() || !matches!(named, Lookup::NotServed(_)) {
            return named;
        }
        let fresh_versions =
            |page: &Page, asked_at| (asked_at >= since).then(|| page.versions.clone());
        let versions =
            match self.find_cached(format!("/apis/{group}"), since, waker, fresh_versions) {
                Ok(versions) => versions,
                Err(miss) => return miss,
            };
        for version in &versions {
            let other = self.lookup(version, kind, since, waker);
            if !matches!(other, Lookup::NotServed(_)) {
                return other;
            }
        }
        named
    }

    /// As `lookup`, but waits for the answer. None if the kind is not served.
    pub(crate) async fn find(
        &self,
        api_version: &str,
        kind: &str,
        since: Instant,
    ) -> Result<Option<Arc<Resource>>, ApiError> {
        answer_of(|waker| self.lookup(api_version, kind, since, waker)).await
    }

    /// As `find`, but any version of the group will do.
    pub(crate) async fn find_any_version(
        &self,
        api_version: &str,
        kind: &str,
        since: Instant,
    ) -> Result<Option<Arc<Resource>>, ApiError> {
        answer_of(|waker| self.lookup_any_version(api_version, kind, since, waker)).await
    }

    /// A request has shown that what is remembered of this version is out of date.
    pub(crate) fn forget(&self, api_version: &str) {
        let group = format!("/apis/{}", split_api_version(api_version).0);
        for path in [api_root(api_version), group] {
            if let Some(entry) = self.pages.lock().get_mut(&path) {
                entry.answer = None;
            }
        }
    }

    /// Looks in the page at `path`. On a miss, asks for the page again if that is due.
    fn find_cached<T>(
        &self,
        path: String,
        since: Instant,
        waker: &Arc<Notify>,
        find: impl Fn(&Page, Instant) -> Option<T>,
    ) -> Result<T, Lookup> {
        let mut pages = self.pages.lock();
        let now = Instant::now();
        let entry = pages.entry(path.clone()).or_default();
        if let Some(answer) = &entry.answer
            && let Ok(page) = &answer.page
            && let Some(found) = find(page, answer.asked_at)
        {
            return Ok(found);
        }
        let fresh = entry
            .answer
            .as_ref()
            .filter(|answer| answer.asked_at >= since);
        let mut again = entry.ask_again.unwrap_or(now);
        if fresh.is_none() || again <= now {
            again = now + RETRY.most;
            if entry.waiting.is_empty() {
                entry.misses = match fresh {
                    Some(_) => entry.misses.saturating_add(1),
                    None => 0,
                };
                self.start_request(path);
            }
            let last = entry.waiting.last();
            if !last.is_some_and(|last| Arc::ptr_eq(last, waker)) {
                entry.waiting.push(waker.clone());
            }
        }
        Err(match fresh.map(|answer| &answer.page) {
            None => Lookup::Pending,
            Some(Ok(_)) => Lookup::NotServed(again),
            Some(Err(error)) => Lookup::Unavailable(error.clone(), again),
        })
    }

    fn start_request(&self, path: String) {
        let member = self.member.clone();
        let pages = self.pages.clone();
        let asked_at = Instant::now();
        let mut requests = self.requests.lock();
        while requests.try_join_next().is_some() {}
        requests.spawn(async move {
            let page = match read_page(&member, &path).await {
                Err(error) if error.code == 404 => Ok(Page::default()),
                other => other,
            };
            let mut pages = pages.lock();
            let entry = pages.entry(path).or_default();
            entry.answer = Some(Answer { asked_at, page });
            entry.ask_again = Some(Instant::now() + RETRY.half_jitter(entry.misses + 1));
            for waker in std::mem::take(&mut entry.waiting) {
                waker.notify_one();
            }
        });
    }
}

async fn read_page(member: &Member, path: &str) -> Result<Page, ApiError> {
    if path
        .strip_prefix("/apis/")
        .is_some_and(|group| !group.contains('/'))
    {
        let group: APIGroup = member.fetch(Call::get(path)).await?;
        return Ok(Page {
            versions: group
                .versions
                .into_iter()
                .map(|version| version.group_version)
                .collect(),
            resources: Vec::new(),
        });
    }
    let list: APIResourceList = member.fetch(Call::get(path)).await?;
    Ok(Page {
        resources: resources_of(&list),
        versions: Vec::new(),
    })
}

/// Of two resources with one kind, the one that stores objects comes first: OpenShift's
/// `processedtemplates` has the kind of `templates`, and can only be posted to.
fn resources_of(list: &APIResourceList) -> Vec<Arc<Resource>> {
    let mut resources: Vec<_> = list
        .resources
        .iter()
        .filter(|resource| !resource.name.contains('/'))
        .collect();
    resources.sort_by_key(|resource| Reverse(supported_verbs(resource)));
    let resources = resources.into_iter().map(|resource| {
        Arc::new(Resource {
            api_version: list.group_version.clone(),
            kind: resource.kind.clone(),
            plural: resource.name.clone(),
            namespaced: resource.namespaced,
            has_status_subresource: list
                .resources
                .iter()
                .any(|other| other.name.strip_suffix("/status") == Some(&resource.name)),
        })
    });
    resources.collect()
}

/// Which of the verbs that the agent uses it has, the most needed first.
fn supported_verbs(resource: &APIResource) -> [bool; 6] {
    ["patch", "get", "create", "delete", "list", "watch"]
        .map(|needed| resource.verbs.iter().any(|verb| verb == needed))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(offered: &[(&str, &str)]) -> String {
        let resources = offered.iter().map(|(name, verbs)| APIResource {
            name: (*name).into(),
            kind: "Template".into(),
            verbs: verbs.split(' ').map(Into::into).collect(),
            ..APIResource::default()
        });
        let list = APIResourceList {
            group_version: "example.com/v1".into(),
            resources: resources.collect(),
        };
        resources_of(&list)[0].definition_name()
    }

    #[test]
    fn a_kind_is_the_resource_that_stores_it_whatever_the_order() {
        let stored = ("templates", "create delete get list patch update watch");
        for other in [
            ("processed", "create"),
            ("views", "get list watch"),
            ("templates/status", stored.1),
        ] {
            assert_eq!(chosen(&[other, stored]), "templates.example.com");
            assert_eq!(chosen(&[stored, other]), "templates.example.com");
        }
        assert_eq!(chosen(&[("processed", "create")]), "processed.example.com");
    }
}
