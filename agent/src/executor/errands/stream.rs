//! Answers the broker's summons for an errand: fetches the question, and sends the answer back on the same stream.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Status, Streaming, transport::Channel};
use towline_common::{bundle::MAX_BUNDLE_BYTES, net::SILENCE};
use towline_proto::v1::{
    Piece, Question, RunErrandRequest, RunErrandResponse, agent_service_client::AgentServiceClient,
};

use crate::executor::Executor;

const PIECE_BYTES: usize = 32 << 10;
/// A bundle, and what goes with it.
const MAX_QUESTION_BYTES: usize = MAX_BUNDLE_BYTES + (8 << 20);

impl Executor {
    pub(crate) async fn run_errand(self: Arc<Self>, channel: Channel, ticket: u64) {
        // The broker tells the asker, and it is the asker who can try again.
        if let Err(status) = exchange(channel, &self, ticket).await {
            tracing::info!("an errand ended early: {}", status.message());
        }
    }
}

async fn exchange(channel: Channel, executor: &Executor, ticket: u64) -> Result<(), Status> {
    let (sender, answers) = mpsc::channel(1);
    let outbound = tokio_stream::once(RunErrandRequest { ticket, answer: None }).chain(ReceiverStream::new(answers));
    let mut inbound = AgentServiceClient::new(channel).run_errand(outbound).await?.into_inner();
    let question = receive(&mut inbound).await?;
    let answering = async {
        let mut rest = Bytes::from(executor.answer(question).await.encode_to_vec());
        loop {
            let data = rest.split_to(rest.len().min(PIECE_BYTES));
            let answer = Some(Piece { data, last: rest.is_empty() });
            if sender.send(RunErrandRequest { ticket: 0, answer }).await.is_err() || rest.is_empty() {
                return std::future::pending().await;
            }
        }
    };
    // The broker ends the stream once it has the answer, or no longer wants it.
    tokio::select! {
        ended = inbound.message() => ended.map(drop),
        never = answering => never,
    }
}

async fn receive(inbound: &mut Streaming<RunErrandResponse>) -> Result<Question, Status> {
    let mut whole = Vec::new();
    while whole.len() <= MAX_QUESTION_BYTES {
        let message = timeout(SILENCE, inbound.message()).await.unwrap_or(Ok(None))?;
        let piece = message.ok_or_else(|| Status::unavailable("the question broke off"))?.question.unwrap_or_default();
        whole.extend_from_slice(&piece.data);
        if piece.last {
            return Question::decode(Bytes::from(whole)).map_err(|error| Status::data_loss(error.to_string()));
        }
    }
    Err(Status::resource_exhausted("the question is larger than any Work"))
}
