//! The `RunErrand` stream: an agent fetches one question, and sends its answer.

use std::{sync::Arc, time::Duration};

use tonic::{Status, Streaming};
use towline_common::runtime::net::pieces::{gather, split};
use towline_proto::v1::{RunErrandRequest, RunErrandResponse};

use crate::{
    agents::{
        queries::{ClaimError, Queries, Query},
        stream_error::StreamError,
    },
    api::streams::{Sink, first},
    pki::AgentCertificate,
};

pub(super) async fn serve(
    queries: Arc<Queries>,
    certificate: Arc<AgentCertificate>,
    mut inbound: Streaming<RunErrandRequest>,
    sink: Sink<RunErrandResponse>,
) -> Result<(), Status> {
    let ticket = first(&mut inbound).await?.ticket;
    let Query {
        question,
        mut answer,
    } = queries.claim(&certificate.identity.cluster, ticket)?;
    let exchange = async {
        for piece in split(question) {
            let question = Some(piece);
            sink.send(RunErrandResponse { question }).await?;
        }
        // The asker has the deadline.
        gather(&mut inbound, |message| message.answer, Duration::MAX).await
    };
    let outcome = tokio::select! {
        outcome = exchange => outcome,
        () = answer.closed() => return Err(ClaimError::Cancelled.into()),
    };
    // The asker may have gone just now.
    drop(answer.send(outcome.map_err(StreamError::from)));
    Ok(())
}
