//! Routes the three streams of a session, which `framing` reads and writes in place of tonic.

use std::{convert::Infallible, sync::Arc};

use http::Request;
use prost::{Message, Name};
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body, service::Routes};

use super::{
    exports::SyncServices,
    framing::{self, FramedSink, Inbound},
    report::ReportStatus,
    sync::SyncWork,
};
use crate::{
    api::{request::with_sender, streams},
    pki::AgentCertificate,
};

pub(crate) struct LinkApi {
    pub(crate) stop: CancellationToken,
    pub(crate) sync_work: Arc<SyncWork>,
    pub(crate) report_status: Arc<ReportStatus>,
    pub(crate) sync_services: Arc<SyncServices>,
}

struct LinkRoutes {
    router: axum::Router,
    stop: CancellationToken,
    max_message_bytes: usize,
}

impl LinkApi {
    /// These calls go before those of `AgentService` that `routes` has.
    pub(crate) fn add_to(self, routes: Routes, max_message_bytes: usize) -> Routes {
        let routes = LinkRoutes {
            router: routes.into_axum_router(),
            stop: self.stop,
            max_message_bytes,
        };
        let routes = routes
            .with("SyncWork", self.sync_work, SyncWork::serve)
            .with("ReportStatus", self.report_status, ReportStatus::serve)
            .with("SyncServices", self.sync_services, SyncServices::serve);
        routes.router.into()
    }
}

type Serve<Handler, In, Out, F> =
    fn(Arc<Handler>, Arc<AgentCertificate>, Inbound<In>, FramedSink<Out>) -> F;

impl LinkRoutes {
    fn with<Handler, In, Out, F>(
        mut self,
        method: &str,
        handler: Arc<Handler>,
        serve: Serve<Handler, In, Out, F>,
    ) -> Self
    where
        Handler: Send + Sync + 'static,
        In: Message + Name + Default + 'static,
        Out: Message + 'static,
        F: Future<Output = Result<(), Status>> + Send + 'static,
    {
        let stop = self.stop.clone();
        let max_bytes = self.max_message_bytes;
        let open = move |request: Request<axum::body::Body>| {
            let (certificate, body) = with_sender(tonic::Request::from_http(request))?;
            let inbound = Inbound::new(Body::new(body), max_bytes);
            streams::spawn(&stop, |sink| {
                serve(handler.clone(), certificate, inbound, FramedSink::new(sink))
            })
        };
        let service = tower::service_fn(move |request| {
            let response = match open(request) {
                Ok(outbound) => framing::response(outbound.into_inner()),
                Err(status) => status.into_http(),
            };
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let path = format!("/towline.v1.AgentService/{method}");
        self.router = self.router.route_service(&path, service);
        self
    }
}
