//! Watches that outlive their connection.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;
use tonic::{Response, Status, Streaming};
use towline_common::{
    model::states::WatchEventType,
    runtime::{backoff::Backoff, net::ApiClient},
};
use towline_proto::v1;

use crate::{
    client::Client,
    document::Resource,
    error::{Error, Result},
    terminal,
};

const RETRY_BACKOFF: Backoff = Backoff {
    first: Duration::from_millis(200),
    most: Duration::from_secs(3),
};

/// The request of a watch.
pub(crate) trait WatchRequest: Clone {
    type Response;
    async fn open(self, api: ApiClient) -> Result<Response<Streaming<Self::Response>>, Status>;
    fn resume_after(&mut self, response: &Self::Response);
}

impl WatchRequest for v1::WatchEventsRequest {
    type Response = v1::WatchEventsResponse;

    async fn open(self, api: ApiClient) -> Result<Response<Streaming<Self::Response>>, Status> {
        api.events().watch_events(self).await
    }

    fn resume_after(&mut self, response: &Self::Response) {
        if let Some(event) = &response.event {
            self.resume_token.clone_from(&event.id);
        }
    }
}

/// A resource that is watched as Reset, Changed, Deleted and Synced.
pub(crate) trait Watched: Resource {
    type Request: WatchRequest;
    fn request(workspace: String, name: String, label_selector: String) -> Self::Request;
    fn step(response: <Self::Request as WatchRequest>::Response) -> (String, Self);
}

macro_rules! watched {
    ($kind:ident, $field:ident, $request:ident, $response:ident, $service:ident.$call:ident) => {
        impl WatchRequest for v1::$request {
            type Response = v1::$response;

            async fn open(
                self,
                api: ApiClient,
            ) -> Result<Response<Streaming<Self::Response>>, Status> {
                api.$service().$call(self).await
            }

            fn resume_after(&mut self, response: &Self::Response) {
                // A list that was cut short must start again, so Reset forgets the token.
                if !response.resume_token.is_empty() || response.r#type == WatchEventType::Reset {
                    self.resume_token.clone_from(&response.resume_token);
                }
            }
        }

        impl Watched for v1::$kind {
            type Request = v1::$request;

            fn request(workspace: String, name: String, label_selector: String) -> Self::Request {
                v1::$request {
                    workspace,
                    name,
                    label_selector,
                    resume_token: String::new(),
                }
            }

            fn step(response: v1::$response) -> (String, Self) {
                (response.r#type, response.$field.unwrap_or_default())
            }
        }
    };
}

watched!(
    Work,
    work,
    WatchWorksRequest,
    WatchWorksResponse,
    works.watch_works
);
watched!(
    Cluster,
    cluster,
    WatchClustersRequest,
    WatchClustersResponse,
    clusters.watch_clusters
);

/// Reconnects for as long as it takes. Only a refusal, such as a revoked token, is an error.
pub(crate) struct ResumingWatch<'a, W: WatchRequest> {
    client: &'a Client,
    request: W,
    stream: Option<Streaming<W::Response>>,
    /// In a row.
    failures: u32,
    last_failure: Option<Instant>,
}

impl<'a, W: WatchRequest> ResumingWatch<'a, W> {
    pub(crate) fn new(client: &'a Client, request: W) -> Self {
        Self {
            client,
            request,
            stream: None,
            failures: 0,
            last_failure: None,
        }
    }

    pub(crate) async fn next(&mut self) -> Result<W::Response> {
        loop {
            match self.receive().await {
                Ok(response) => {
                    self.failures = 0;
                    self.request.resume_after(&response);
                    return Ok(response);
                }
                Err(error) if error.is_transient() => {
                    if self.failures == 0 || self.stream.is_some() {
                        terminal::warn(&format!("{error}; trying again"));
                    }
                    self.stream = None;
                    self.last_failure = Some(Instant::now());
                    self.client.disconnect();
                    self.failures = self.failures.saturating_add(1);
                    tokio::time::sleep(RETRY_BACKOFF.half_jitter(self.failures)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn receive(&mut self) -> Result<W::Response> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            closed => {
                let open = async |api| self.request.clone().open(api).await;
                closed.insert(self.client.call(open).await?)
            }
        };
        stream
            .message()
            .await
            .map_err(Error::Broker)?
            .ok_or(Error::WatchEnded)
    }
}

/// What a watch has to tell of one kind of resource.
pub(crate) enum Change<R> {
    Present(R),
    Gone(String),
    /// All that exists has been told.
    Synced,
}

/// The changes to some resources, with the deletions that happened while the broker was away.
pub(crate) struct Changes<'a, R: Watched> {
    watch: ResumingWatch<'a, R::Request>,
    present: BTreeSet<String>,
    /// Known before a Reset, and not listed since.
    unconfirmed: BTreeSet<String>,
    /// Synced has arrived, and what is still unconfirmed has to be told as gone first.
    is_finishing_list: bool,
}

impl<'a, R: Watched> Changes<'a, R> {
    pub(crate) fn new(client: &'a Client, workspace: String, name: &str, selector: &str) -> Self {
        let watch = ResumingWatch::new(client, R::request(workspace, name.into(), selector.into()));
        Self {
            watch,
            present: BTreeSet::new(),
            unconfirmed: BTreeSet::new(),
            is_finishing_list: false,
        }
    }

    /// When the broker was last found to be away.
    pub(crate) fn last_failure(&self) -> Option<Instant> {
        self.watch.last_failure
    }

    pub(crate) async fn next(&mut self) -> Result<Change<R>> {
        loop {
            if self.is_finishing_list {
                if let Some(missing) = self.unconfirmed.pop_first() {
                    return Ok(Change::Gone(missing));
                }
                self.is_finishing_list = false;
                return Ok(Change::Synced);
            }
            let (step, resource) = R::step(self.watch.next().await?);
            match step.parse() {
                Ok(WatchEventType::Reset) => self.unconfirmed.append(&mut self.present),
                Ok(WatchEventType::Changed) => {
                    self.unconfirmed.remove(resource.name());
                    self.present.insert(resource.name().into());
                    return Ok(Change::Present(resource));
                }
                Ok(WatchEventType::Deleted) => {
                    let was_present = self.present.remove(resource.name());
                    if was_present {
                        return Ok(Change::Gone(resource.name().into()));
                    }
                }
                Ok(WatchEventType::Synced) => self.is_finishing_list = true,
                // A newer broker may have more to say.
                Err(_) => {}
            }
        }
    }
}
