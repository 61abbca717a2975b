//! `EventService`.

use tonic::{Request, Status};
use towline_common::model::{
    AtField,
    clock::{Time, parse_duration},
};
use towline_proto::v1::{self, event_service_server::EventService};

use super::{Api, Outbound, Reply, internal, paging, reply, unavailable, watch::next_commit};
use crate::{auth::Caller, fleet::events::Event, store::EventQuery};

impl Api {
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
        let since = (!since.is_empty())
            .then(|| parse_duration(&since))
            .transpose()
            .at("filter.since")?;
        Ok(EventQuery {
            workspace: self.workspace(caller, workspace)?.to_string(),
            with_broker_events: caller.home.is_none(),
            kind: (!r#type.is_empty())
                .then(|| r#type.parse())
                .transpose()
                .at("filter.type")?,
            since: since.map(|since| Time::now() - since).unwrap_or_default(),
            actor,
            reason,
            work,
            cluster,
            ..EventQuery::default()
        })
    }

    async fn events(&self, query: EventQuery) -> Result<Vec<Event>, Status> {
        let store = self.0.store.clone();
        tokio::task::spawn_blocking(move || store.events(&query))
            .await
            .map_err(internal)?
            .map_err(unavailable)
    }
}

fn view(event: Event) -> v1::Event {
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
impl EventService for Api {
    type WatchEventsStream = Outbound<v1::WatchEventsResponse>;

    async fn list_events(
        &self,
        request: Request<v1::ListEventsRequest>,
    ) -> Reply<v1::ListEventsResponse> {
        let (caller, request) = self.open(request)?;
        let now = self.0.ledger.fleet().sequence;
        let query = EventQuery {
            ids: 0..paging::sequence(&request.page_token, "pageToken")?.unwrap_or(now + 1),
            newest_first: true,
            limit: paging::size(request.page_size) + 1,
            ..self.event_query(&caller, &request.workspace, request.filter)?
        };
        let found = self
            .events(query)
            .await?
            .into_iter()
            .map(|event| (event.id, view(event)));
        let (events, next_page_token) = paging::page(found, request.page_size);
        reply(v1::ListEventsResponse {
            events,
            next_page_token,
            resume_token: now.to_string(),
        })
    }

    async fn watch_events(
        &self,
        request: Request<v1::WatchEventsRequest>,
    ) -> Reply<Self::WatchEventsStream> {
        let (caller, request) = self.open(request)?;
        let query = EventQuery {
            limit: paging::size(0),
            ..self.event_query(&caller, &request.workspace, request.filter)?
        };
        let (api, mut commits) = (self.clone(), self.0.ledger.subscribe());
        let mut newest = commits.borrow_and_update().sequence;
        let mut seen = paging::sequence(&request.resume_token, "resumeToken")?.unwrap_or(newest);
        self.stream(|sink| async move {
            loop {
                while seen < newest {
                    let events = api
                        .events(EventQuery {
                            ids: seen + 1..newest + 1,
                            ..query.clone()
                        })
                        .await?;
                    seen = events
                        .last()
                        .filter(|_| events.len() == query.limit)
                        .map_or(newest, |last| last.id);
                    for event in events {
                        sink.send(v1::WatchEventsResponse {
                            event: Some(view(event)),
                        })
                        .await?;
                    }
                }
                newest = next_commit(&mut commits, &caller).await?.last_event;
            }
        })
    }
}
