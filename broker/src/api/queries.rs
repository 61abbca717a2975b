//! `RunErrand`, and `PeerErrandService`.

use std::{sync::Arc, time::Duration};

use tonic::{Request, Status, Streaming};
use towline_common::{
    model::AtField,
    runtime::net::{
        HEARTBEAT_TIMEOUT,
        pieces::{gather, split},
    },
};
use towline_proto::v1::{
    RelayErrandRequest, RelayErrandResponse, RunErrandRequest, RunErrandResponse,
    peer_errand_service_server::PeerErrandService,
};

use super::{Api, Outbound, Reply, Sink, streams::first};
use crate::{
    Broker,
    agents::queries::{ErrandError, Task},
    fleet::records::Key,
    pki::AgentCertificate,
};

pub(super) async fn serve_agent(
    broker: Arc<Broker>,
    certificate: Arc<AgentCertificate>,
    mut inbound: Streaming<RunErrandRequest>,
    sink: Sink<RunErrandResponse>,
) -> Result<(), Status> {
    let ticket = first(&mut inbound).await?.ticket;
    let Task {
        question,
        mut answer,
    } = broker
        .errands
        .claim(&certificate.identity.cluster, ticket)?;
    let exchange = async {
        for piece in split(question) {
            sink.send(RunErrandResponse {
                question: Some(piece),
            })
            .await?;
        }
        // The asker has the deadline.
        gather(&mut inbound, |message| message.answer, Duration::MAX).await
    };
    let outcome = tokio::select! {
        outcome = exchange => outcome,
        () = answer.closed() => return Err(Status::cancelled("the errand was called off")),
    };
    drop(answer.send(outcome));
    Ok(())
}

#[tonic::async_trait]
impl PeerErrandService for Api {
    type RelayErrandStream = Outbound<RelayErrandResponse>;

    async fn relay_errand(
        &self,
        request: Request<Streaming<RelayErrandRequest>>,
    ) -> Reply<Self::RelayErrandStream> {
        let (broker, mut inbound) = (self.0.clone(), request.into_inner());
        self.stream(|sink| async move {
            let RelayErrandRequest {
                workspace, cluster, ..
            } = first(&mut inbound).await?;
            let host = Key::host_named(&workspace, &cluster).at("cluster")?;
            let question =
                gather(&mut inbound, |message| message.question, HEARTBEAT_TIMEOUT).await?;
            let session = broker.sessions.get(&host).ok_or(ErrandError::Offline)?;
            for piece in split(broker.errands.ask(&session, question).await?) {
                sink.send(RelayErrandResponse {
                    answer: Some(piece),
                })
                .await?;
            }
            Ok(())
        })
    }
}
