//! `EventService`.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::{Request, Status};
use towline_common::model::{
    AtField,
    clock::{Time, parse_duration},
};
use towline_proto::v1::{self, event_service_server::EventService};

use super::{
    paging,
    request::{Reply, authenticated, optional, reply},
    status::{internal, unavailable},
    streams::{self, Outbound},
    watch::next_commit,
};
use crate::{
    auth::Caller,
    fleet::model::event::Event,
    state::State,
    store::{EventQuery, Store},
};

#[derive(Clone)]
pub(crate) struct EventApi {
    pub(crate) state: State,
    pub(crate) store: Arc<Store>,
    pub(crate) stop: CancellationToken,
}

impl EventApi {
    fn event_query(
        &self,
        caller: &Caller,
        workspace: &str,
        filter: Option<v1::EventFilter>,
    ) -> Result<EventQuery, Status> {
        let v1::EventFilter {
            r#type,
            actor,
            reason,
            work,
            cluster,
            since,
        } = filter.unwrap_or_default();
        let since = optional(&since, parse_duration).at("filter.since")?;
        Ok(EventQuery {
            workspace: caller
                .workspace(&self.state.fleet(), workspace)?
                .to_string(),
            with_broker_events: caller.home.is_none(),
            kind: optional(&r#type, str::parse).at("filter.type")?,
            since: since.map(|since| Time::now() - since).unwrap_or_default(),
            actor,
            reason,
            work,
            cluster,
            ..EventQuery::default()
        })
    }

    async fn read_events(&self, query: EventQuery) -> Result<Vec<Event>, Status> {
        let store = self.store.clone();
        tokio::task::spawn_blocking(move || store.events(&query))
            .await
            .map_err(internal)?
            .map_err(unavailable)
    }
}

fn event_view(event: Event) -> v1::Event {
    let r#type = event.kind().to_string();
    let Event {
        id,
        time,
        workspace,
        actor,
        reason,
        work,
        cluster,
        message,
    } = event;
    v1::Event {
        id: id.to_string(),
        time: Some(time.into()),
        workspace,
        r#type,
        actor,
        reason,
        work,
        cluster,
        message,
    }
}

#[tonic::async_trait]
impl EventService for EventApi {
    type WatchEventsStream = Outbound<v1::WatchEventsResponse>;

    async fn list_events(
        &self,
        request: Request<v1::ListEventsRequest>,
    ) -> Reply<v1::ListEventsResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let newest = self.state.fleet().sequence;
        let before = paging::sequence(&request.page_token, "pageToken")?;
        let query = EventQuery {
            ids: 0..before.unwrap_or(newest + 1),
            newest_first: true,
            limit: paging::size(request.page_size) + 1,
            ..self.event_query(&caller, &request.workspace, request.filter)?
        };
        let events = self.read_events(query).await?.into_iter();
        let found = events.map(|event| (event.id, event_view(event)));
        let (events, next_page_token) = paging::page(found, request.page_size);
        reply(v1::ListEventsResponse {
            events,
            next_page_token,
            resume_token: newest.to_string(),
        })
    }

    async fn watch_events(
        &self,
        request: Request<v1::WatchEventsRequest>,
    ) -> Reply<Self::WatchEventsStream> {
        let (caller, request) = authenticated(&self.state, request)?;
        let query = EventQuery {
            limit: paging::size(0),
            ..self.event_query(&caller, &request.workspace, request.filter)?
        };
        let api = self.clone();
        let mut commits = self.state.subscribe();
        let mut newest = commits.borrow_and_update().sequence;
        let mut seen = paging::sequence(&request.resume_token, "resumeToken")?.unwrap_or(newest);
        streams::spawn(&self.stop, |sink| async move {
            loop {
                while seen < newest {
                    let ids = seen + 1..newest + 1;
                    let events = api
                        .read_events(EventQuery {
                            ids,
                            ..query.clone()
                        })
                        .await?;
                    seen = match events.last() {
                        Some(last) if events.len() == query.limit => last.id,
                        _ => newest,
                    };
                    for event in events {
                        sink.send(v1::WatchEventsResponse {
                            event: Some(event_view(event)),
                        })
                        .await?;
                    }
                }
                newest = next_commit(&mut commits, &caller).await?.last_event;
            }
        })
    }
}
