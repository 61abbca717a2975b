//! Finds out where a kind is served, one group and version at a time, so that a dead API affects only its own kinds.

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

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Resource {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    plural: String,
    pub(crate) namespaced: bool,
    pub(crate) has_status: bool,
}

fn api_root(api_version: &str) -> String {
    format!(
        "/{}/{api_version}",
        if api_version.contains('/') {
            "apis"
        } else {
            "api"
        }
    )
}

impl Resource {
    /// An empty namespace is all of them.
    pub(crate) fn collection(&self, namespace: &str) -> String {
        match self.scope(namespace) {
            "" => format!("{}/{}", api_root(&self.api_version), escape(&self.plural)),
            namespace => {
                format!(
                    "{}/namespaces/{}/{}",
                    api_root(&self.api_version),
                    escape(namespace),
                    escape(&self.plural)
                )
            }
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

pub(crate) enum Lookup {
    Served(Arc<Resource>),
    /// The asker is woken when there is an answer.
    Asking,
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
    /// With the time at which it was asked for.
    answer: Option<(Instant, Result<Page, ApiError>)>,
    ask_again: Option<Instant>,
    misses: u32,
    /// Not empty while a request is under way.
    waiting: Vec<Arc<Notify>>,
}

pub(crate) struct Discovery {
    member: Member,
    pages: Arc<Mutex<HashMap<String, Entry>>>,
    requests: Mutex<JoinSet<()>>,
}

impl Discovery {
    pub(crate) fn new(member: Member) -> Self {
        Self {
            member,
            pages: Arc::default(),
            requests: Mutex::default(),
        }
    }

    /// Answers from memory. A kind counts as not served only on the word of a request made after `since`.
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
        self.find_cached(api_root(api_version), since, waker, find)
            .map_or_else(|miss| miss, Lookup::Served)
    }

    /// As `lookup`, but any version of the group will do.
    pub(crate) fn lookup_any_version(
        &self,
        api_version: &str,
        kind: &str,
        since: Instant,
        waker: &Arc<Notify>,
    ) -> Lookup {
        let (group, named) = (
            split_api_version(api_version).0,
            self.lookup(api_version, kind, since, waker),
        );
        if group.is_empty() || !matches!(named, Lookup::NotServed(_)) {
            return named;
        }
        match self.find_cached(format!("/apis/{group}"), since, waker, |page, asked| {
            (asked >= since).then(|| page.versions.clone())
        }) {
            Ok(versions) => {
                let mut others = versions
                    .iter()
                    .map(|version| self.lookup(version, kind, since, waker));
                others
                    .find(|lookup| !matches!(lookup, Lookup::NotServed(_)))
                    .unwrap_or(named)
            }
            Err(miss) => miss,
        }
    }

    /// A request has shown that what is remembered of this version is out of date.
    pub(crate) fn forget(&self, api_version: &str) {
        let group = format!("/apis/{}", split_api_version(api_version).0);
        for path in [api_root(api_version), group] {
            self.pages
                .lock()
                .entry(path)
                .and_modify(|entry| entry.answer = None);
        }
    }

    fn find_cached<T>(
        &self,
        path: String,
        since: Instant,
        waker: &Arc<Notify>,
        find: impl Fn(&Page, Instant) -> Option<T>,
    ) -> Result<T, Lookup> {
        let (mut pages, now) = (self.pages.lock(), Instant::now());
        let entry = pages.entry(path.clone()).or_default();
        if let Some(found) = entry
            .answer
            .as_ref()
            .and_then(|(asked, answer)| find(answer.as_ref().ok()?, *asked))
        {
            return Ok(found);
        }
        let answer = entry
            .answer
            .as_ref()
            .filter(|(asked, _)| *asked >= since)
            .map(|(_, answer)| answer.as_ref().err().cloned());
        let mut again = entry.ask_again.unwrap_or(now);
        if answer.is_none() || again <= now {
            again = now + RETRY.most;
            if entry.waiting.is_empty() {
                entry.misses = if answer.is_some() {
                    entry.misses.saturating_add(1)
                } else {
                    0
                };
                self.start_request(path);
            }
            if !entry
                .waiting
                .last()
                .is_some_and(|last| Arc::ptr_eq(last, waker))
            {
                entry.waiting.push(waker.clone());
            }
        }
        Err(match answer {
            None => Lookup::Asking,
            Some(None) => Lookup::NotServed(again),
            Some(Some(error)) => Lookup::Unavailable(error, again),
        })
    }

    fn start_request(&self, path: String) {
        let (member, pages, asked) = (self.member.clone(), self.pages.clone(), Instant::now());
        let mut requests = self.requests.lock();
        while requests.try_join_next().is_some() {}
        requests.spawn(async move {
            let answer = match read_page(&member, &path).await {
                Err(error) if error.code == 404 => Ok(Page::default()),
                other => other,
            };
            let mut pages = pages.lock();
            let entry = pages.entry(path).or_default();
            entry.answer = Some((asked, answer));
            entry.ask_again = Some(Instant::now() + RETRY.half_jitter(entry.misses + 1));
            std::mem::take(&mut entry.waiting)
                .iter()
                .for_each(|waker| waker.notify_one());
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

/// Of two resources with one kind, the one that stores objects comes first: OpenShift's `processedtemplates` has the
/// kind of `templates`, and can only be posted to.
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
            has_status: list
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
