//! The state that all of the page's calls share.

use std::sync::Arc;

use towline_proto::v1;

use super::{
    assignments::{AssignmentCache, Scope},
    cache::{SharedCache, Version},
};
use crate::{client::Client, error::Result};

/// One workspace, as one caller may see and change it.
pub(super) struct Backend {
    pub(super) client: Client,
    /// Who the broker takes the credential for.
    pub(super) caller: v1::GetInfoResponse,
    pub(super) workspace: String,
    pub(super) cache: SharedCache,
    pub(super) assignments: AssignmentCache,
}

impl Backend {
    pub(super) fn new(client: Client, caller: v1::GetInfoResponse) -> Self {
        Self {
            workspace: client.workspace_or(&caller.workspace),
            client,
            caller,
            cache: SharedCache::default(),
            assignments: AssignmentCache::default(),
        }
    }

    /// Fails at once for a wrong credential or workspace, while the user still looks at the
    /// terminal.
    pub(super) async fn open(client: Client) -> Result<Self> {
        let caller = client.info().await?;
        let request = v1::ListWorksRequest {
            workspace: client.workspace(),
            page_size: 1,
            ..Default::default()
        };
        client
            .call(async |api| api.works().list_works(request).await)
            .await?;
        Ok(Self::new(client, caller))
    }

    /// A Work's assignments, without objects. A page that only scrolls says which version it has
    /// `seen`, and does not wait for a newer list.
    pub(super) async fn assignments_of(
        &self,
        work: &str,
        scope: Scope,
        seen: Option<Version>,
    ) -> Result<Arc<[v1::Assignment]>> {
        let version = self.cache.lock().version;
        let changed = self.cache.lock().works.changed_at(work).unwrap_or(version);
        let oldest_usable = changed.min(seen.unwrap_or(version));
        let key = (work.to_owned(), scope);
        if let Some(rows) = self.assignments.get(&key, oldest_usable) {
            return Ok(rows);
        }
        let request = v1::ListAssignmentsRequest {
            work: work.into(),
            unhealthy_only: scope == Scope::Unhealthy,
            omit_objects: true,
            ..Default::default()
        };
        let rows: Arc<[_]> = self.client.assignments(request).await?.into();
        self.assignments.insert(key, rows.clone(), version);
        Ok(rows)
    }

    /// A cluster's assignments, without objects.
    pub(super) async fn assignments_on(&self, cluster: &str) -> Result<Vec<v1::Assignment>> {
        let request = v1::ListAssignmentsRequest {
            cluster: cluster.into(),
            omit_objects: true,
            ..Default::default()
        };
        self.client.assignments(request).await
    }
}
