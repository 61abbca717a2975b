//! The connection to a broker: who to call, with which token, and for how long.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tonic::{Response, Status, transport::Channel};
use towline_common::{
    model::{
        address::{Address, AddressError},
        names::DEFAULT_WORKSPACE,
    },
    runtime::{
        config::Context,
        net::{ApiClient, Bearer, DialError, Dialer, TlsSetupError, Trust},
    },
};
use towline_proto::v1;

use crate::error::{Error, Result};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// For calls that carry manifests, perhaps over a slow link. Pings notice a dead one much sooner.
pub(crate) const LONG_CALL_TIMEOUT: Duration = Duration::from_mins(15);
const MAX_EVENTS_PER_PAGE: usize = 500;

/// Why a context of the configuration cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ContextError {
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error("it names no broker")]
    NoBroker,
    #[error("it has no token")]
    NoToken,
    #[error("its token is malformed")]
    MalformedToken,
    #[error(transparent)]
    Trust(#[from] TlsSetupError),
}

/// Whether a Work comes with its manifests, which may be large.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Manifests {
    Include,
    Omit,
}

/// Dials when first needed, and again after a failure of the connection.
pub(crate) struct Client {
    dialer: Dialer,
    addresses: Vec<Address>,
    bearer: Bearer,
    workspace: String,
    channel: Mutex<Option<Channel>>,
}

impl Client {
    pub(crate) fn new(context: &Context, workspace: Option<&str>) -> Result<Self, ContextError> {
        let addresses = context
            .brokers
            .iter()
            .map(|text| text.parse())
            .collect::<Result<Vec<Address>, _>>()?;
        if addresses.is_empty() {
            return Err(ContextError::NoBroker);
        }
        if context.token.is_empty() {
            return Err(ContextError::NoToken);
        }
        let dialer = Dialer::new(Trust::bundle_or_system(&context.ca)?, None)?;
        let bearer = Bearer::new(&context.token).ok_or(ContextError::MalformedToken)?;
        let workspace = workspace.unwrap_or(&context.workspace).into();
        Ok(Self {
            dialer,
            addresses,
            bearer,
            workspace,
            channel: Mutex::default(),
        })
    }

    /// Empty leaves the choice to the broker, which takes the token's own.
    pub(crate) fn workspace(&self) -> String {
        self.workspace.clone()
    }

    /// The workspace that calls reach with a token of the workspace `own`, which is empty for the
    /// broker's admin.
    pub(crate) fn workspace_or(&self, own: &str) -> String {
        [self.workspace.as_str(), own]
            .into_iter()
            .find(|name| !name.is_empty())
            .unwrap_or(DEFAULT_WORKSPACE)
            .into()
    }

    fn channel(&self) -> MutexGuard<'_, Option<Channel>> {
        self.channel.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn connect(&self) -> Result<ApiClient> {
        let open = self.channel().clone();
        let channel = match open {
            Some(channel) => channel,
            None => {
                let dialled = self.dialer.dial_any(&self.addresses).await;
                let (_address, channel) = dialled.map_err(not_connected)?;
                channel
            }
        };
        *self.channel() = Some(channel.clone());
        Ok(self.bearer.clone().on(channel))
    }

    pub(crate) fn disconnect(&self) {
        *self.channel() = None;
    }

    pub(crate) async fn call<R>(
        &self,
        call: impl AsyncFnOnce(ApiClient) -> Result<Response<R>, Status>,
    ) -> Result<R> {
        self.call_with_timeout(CALL_TIMEOUT, call).await
    }

    pub(crate) async fn call_with_timeout<R>(
        &self,
        timeout: Duration,
        call: impl AsyncFnOnce(ApiClient) -> Result<Response<R>, Status>,
    ) -> Result<R> {
        let api = self.connect().await?;
        let timed_out = || {
            let advice = "if this was a change, see `towline events` before you repeat it";
            Status::deadline_exceeded(format!(
                "the broker did not answer within {} s; {advice}",
                timeout.as_secs()
            ))
        };
        let answer = tokio::time::timeout(timeout, call(api))
            .await
            .unwrap_or_else(|_| Err(timed_out()));
        match answer {
            Ok(response) => Ok(response.into_inner()),
            Err(status) => {
                let error = Error::Broker(status);
                if error.is_transient() {
                    self.disconnect();
                }
                Err(error)
            }
        }
    }

    pub(crate) async fn info(&self) -> Result<v1::GetInfoResponse> {
        self.call(async |api| api.broker().get_info(v1::GetInfoRequest {}).await)
            .await
    }

    pub(crate) async fn work(&self, name: &str, manifests: Manifests) -> Result<v1::Work> {
        self.get_work(name, 0, manifests).await
    }

    /// The Work with the content of this revision, and the status of its latest.
    pub(crate) async fn revision(&self, name: &str, number: u32) -> Result<v1::Work> {
        self.get_work(name, number, Manifests::Include).await
    }

    async fn get_work(&self, name: &str, revision: u32, manifests: Manifests) -> Result<v1::Work> {
        let request = v1::GetWorkRequest {
            workspace: self.workspace(),
            name: name.into(),
            omit_manifests: manifests == Manifests::Omit,
            revision,
        };
        let timeout = match manifests {
            Manifests::Omit => CALL_TIMEOUT,
            Manifests::Include => LONG_CALL_TIMEOUT,
        };
        let response = self
            .call_with_timeout(timeout, async |api| api.works().get_work(request).await)
            .await?;
        Ok(response.work.unwrap_or_default())
    }

    /// `cluster` may be empty.
    pub(crate) async fn shares(&self, work: &str, cluster: &str) -> Result<Vec<v1::ClusterShare>> {
        let request = v1::ExplainPlacementRequest {
            workspace: self.workspace(),
            work: work.into(),
            cluster: cluster.into(),
            page_size: 1,
            with_shares: true,
            ..Default::default()
        };
        Ok(self
            .call(async |api| api.works().explain_placement(request).await)
            .await?
            .shares)
    }

    pub(crate) async fn cluster(&self, name: &str) -> Result<v1::Cluster> {
        let request = v1::GetClusterRequest {
            workspace: self.workspace(),
            name: name.into(),
        };
        let response = self
            .call(async |api| api.clusters().get_cluster(request).await)
            .await?;
        Ok(response.cluster.unwrap_or_default())
    }

    pub(crate) async fn works(&self, selector: &str) -> Result<Vec<v1::Work>> {
        all_pages(async |page_token| {
            let workspace = self.workspace();
            let label_selector = selector.into();
            let request = v1::ListWorksRequest {
                workspace,
                label_selector,
                page_token,
                page_size: 0,
            };
            let page = self
                .call(async |api| api.works().list_works(request).await)
                .await?;
            Ok((page.works, page.next_page_token))
        })
        .await
    }

    pub(crate) async fn clusters(&self, selector: &str) -> Result<Vec<v1::Cluster>> {
        self.clusters_in(&self.workspace, selector).await
    }

    pub(crate) async fn clusters_in(
        &self,
        workspace: &str,
        selector: &str,
    ) -> Result<Vec<v1::Cluster>> {
        all_pages(async |page_token| {
            let workspace = workspace.into();
            let label_selector = selector.into();
            let request = v1::ListClustersRequest {
                workspace,
                label_selector,
                page_token,
                page_size: 0,
            };
            let page = self
                .call(async |api| api.clusters().list_clusters(request).await)
                .await?;
            Ok((page.clusters, page.next_page_token))
        })
        .await
    }

    pub(crate) async fn source(&self, name: &str) -> Result<v1::Source> {
        let request = v1::GetSourceRequest {
            workspace: self.workspace(),
            name: name.into(),
        };
        let response = self
            .call(async |api| api.sources().get_source(request).await)
            .await?;
        Ok(response.source.unwrap_or_default())
    }

    pub(crate) async fn sources(&self, selector: &str) -> Result<Vec<v1::Source>> {
        all_pages(async |page_token| {
            let request = v1::ListSourcesRequest {
                workspace: self.workspace(),
                label_selector: selector.into(),
                page_token,
                page_size: 0,
            };
            let page = self
                .call(async |api| api.sources().list_sources(request).await)
                .await?;
            Ok((page.sources, page.next_page_token))
        })
        .await
    }

    pub(crate) async fn freezes(&self) -> Result<Vec<v1::Freeze>> {
        all_pages(async |page_token| {
            let request = v1::ListFreezesRequest {
                workspace: self.workspace(),
                page_size: 0,
                page_token,
            };
            let page = self
                .call(async |api| api.holds().list_freezes(request).await)
                .await?;
            Ok((page.freezes, page.next_page_token))
        })
        .await
    }

    pub(crate) async fn notifiers(&self) -> Result<Vec<v1::Notifier>> {
        all_pages(async |page_token| {
            let request = v1::ListNotifiersRequest {
                workspace: self.workspace(),
                page_size: 0,
                page_token,
            };
            let page = self
                .call(async |api| api.notifiers().list_notifiers(request).await)
                .await?;
            Ok((page.notifiers, page.next_page_token))
        })
        .await
    }

    /// The workspace and the pages are filled in.
    pub(crate) async fn assignments(
        &self,
        request: v1::ListAssignmentsRequest,
    ) -> Result<Vec<v1::Assignment>> {
        // Not `all_pages`: the compiler cannot prove its future `Send`, which axum's handlers need.
        let mut assignments = Vec::new();
        let mut page_token = String::new();
        loop {
            let request = v1::ListAssignmentsRequest {
                workspace: self.workspace(),
                page_token,
                ..request.clone()
            };
            let page = self
                .call(async |api| api.works().list_assignments(request).await)
                .await?;
            assignments.extend(page.assignments);
            if page.next_page_token.is_empty() {
                return Ok(assignments);
            }
            page_token = page.next_page_token;
        }
    }

    /// An empty `name` is all of them.
    pub(crate) async fn services(&self, name: &str) -> Result<Vec<v1::Service>> {
        all_pages(async |page_token| {
            let request = v1::ListServicesRequest {
                workspace: self.workspace(),
                name: name.into(),
                page_size: 0,
                page_token,
            };
            let page = self
                .call(async |api| api.exports().list_services(request).await)
                .await?;
            Ok((page.services, page.next_page_token))
        })
        .await
    }

    /// At most `limit` events that came after the one with the id `after`, oldest first, and where
    /// a watch picks up.
    pub(crate) async fn events(
        &self,
        filter: &v1::EventFilter,
        limit: usize,
        after: Option<&str>,
    ) -> Result<(Vec<v1::Event>, String)> {
        let mut events = Vec::new();
        let mut page_token = String::new();
        let mut resume_token = None;
        loop {
            let wanted = limit - events.len();
            let page_size = wanted.clamp(1, MAX_EVENTS_PER_PAGE) as u32;
            let request = v1::ListEventsRequest {
                workspace: self.workspace(),
                filter: Some(filter.clone()),
                page_size,
                page_token,
            };
            let page = self
                .call(async |api| api.events().list_events(request).await)
                .await?;
            resume_token.get_or_insert(page.resume_token);
            let known = page
                .events
                .iter()
                .position(|event| Some(event.id.as_str()) == after);
            events.extend(
                page.events
                    .into_iter()
                    .take(known.unwrap_or(wanted).min(wanted)),
            );
            if known.is_some() || events.len() == limit || page.next_page_token.is_empty() {
                events.reverse();
                return Ok((events, resume_token.unwrap_or_default()));
            }
            page_token = page.next_page_token;
        }
    }
}

fn not_connected(error: DialError) -> Error {
    if error.is_untrusted() {
        Error::Untrusted(error)
    } else {
        Error::Unreachable(error)
    }
}

/// `page` takes a page's token, and gives its items and the next token.
pub(crate) async fn all_pages<T>(
    mut page: impl AsyncFnMut(String) -> Result<(Vec<T>, String)>,
) -> Result<Vec<T>> {
    let mut all = Vec::new();
    let mut token = String::new();
    loop {
        let (items, next) = page(token).await?;
        all.extend(items);
        if next.is_empty() {
            return Ok(all);
        }
        token = next;
    }
}
