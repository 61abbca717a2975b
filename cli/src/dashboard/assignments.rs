//! Assignments have no watch, but their Work's fires with each change. So a Work's are listed, and kept until then.

use std::{
    cell::RefCell,
    collections::HashMap,
    rc::Rc,
    time::{Duration, Instant},
};

use towline_proto::v1;

use super::{Backend, cache::Version};
use crate::error::Result;

const CACHE_TTL: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    All,
    Unhealthy,
}

#[derive(Default)]
pub(super) struct AssignmentCache(RefCell<HashMap<(String, Scope), Listed>>);

struct Listed {
    rows: Rc<[v1::Assignment]>,
    version: Version,
    time: Instant,
}

impl AssignmentCache {
    fn as_of(&self, key: &(String, Scope), version: Version) -> Option<Rc<[v1::Assignment]>> {
        let mut kept = self.0.borrow_mut();
        kept.retain(|_, listed| listed.time.elapsed() < CACHE_TTL);
        kept.get(key)
            .filter(|listed| listed.version >= version)
            .map(|listed| listed.rows.clone())
    }
}

impl Backend {
    /// Without objects. A page that only scrolls says which version it has `seen`, and does not wait for a newer list.
    pub(super) async fn assignments_of(
        &self,
        work: &str,
        scope: Scope,
        seen: Option<Version>,
    ) -> Result<Rc<[v1::Assignment]>> {
        let (key, version) = ((work.to_owned(), scope), self.cache.borrow().version);
        let changed = self
            .cache
            .borrow()
            .works
            .changed_at(work)
            .unwrap_or(version);
        if let Some(rows) = self
            .assignments
            .as_of(&key, changed.min(seen.unwrap_or(version)))
        {
            return Ok(rows);
        }
        let unhealthy_only = scope == Scope::Unhealthy;
        let request = v1::ListAssignmentsRequest {
            work: work.into(),
            unhealthy_only,
            omit_objects: true,
            ..Default::default()
        };
        let rows: Rc<[_]> = self.client.assignments(request).await?.into();
        self.assignments.0.borrow_mut().insert(
            key,
            Listed {
                rows: rows.clone(),
                version,
                time: Instant::now(),
            },
        );
        Ok(rows)
    }

    /// Without objects.
    pub(super) async fn assignments_on(&self, cluster: &str) -> Result<Vec<v1::Assignment>> {
        let request = v1::ListAssignmentsRequest {
            cluster: cluster.into(),
            omit_objects: true,
            ..Default::default()
        };
        self.client.assignments(request).await
    }
}
