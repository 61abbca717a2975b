//! What the streaming calls share: a task for each response stream, and limits on what comes in.

use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};
use towline_common::runtime::{net::HEARTBEAT_TIMEOUT, rate::TokenBucket};

use super::request::{Reply, reply};

const BYTES_PER_SECOND: f64 = (1 << 20) as f64;
const BURST_BYTES: f64 = (8 << 20) as f64;
/// The least that a message counts as.
const MESSAGE_COST: usize = 8 << 10;

/// The type of every response stream.
pub(super) type Outbound<T> = ReceiverStream<Result<T, Status>>;

/// The sending half of a response stream.
pub(super) struct Sink<T>(pub(super) mpsc::Sender<Result<T, Status>>);

impl<T> Sink<T> {
    pub(super) async fn send(&self, message: T) -> Result<(), Status> {
        self.0
            .send(Ok(message))
            .await
            .map_err(|_| Status::cancelled("the stream was closed"))
    }

    pub(super) async fn reserve(&self) -> Result<mpsc::Permit<'_, Result<T, Status>>, Status> {
        self.0
            .reserve()
            .await
            .map_err(|_| Status::cancelled("the stream was closed"))
    }
}

/// Runs `feed` for as long as the client listens and the broker serves. Its error ends the stream.
pub(super) fn spawn<T: Send + 'static, F>(
    stop: &CancellationToken,
    feed: impl FnOnce(Sink<T>) -> F,
) -> Reply<Outbound<T>>
where
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(2);
    // Boxed, or the task would hold room for it twice: where it is captured, and where it is
    // polled.
    let feeding = Box::pin(feed(Sink(sender.clone())));
    let stop = stop.clone();
    tokio::spawn(async move {
        let outcome = tokio::select! {
            biased;
            outcome = feeding => outcome,
            () = sender.closed() => Ok(()),
            () = stop.cancelled() => Err(Status::unavailable("the broker is stopping")),
        };
        if let Err(status) = outcome {
            // The client may have gone.
            drop(sender.send(Err(status)).await);
        }
    });
    reply(ReceiverStream::new(receiver))
}

/// The messages of a request stream.
pub(super) trait Messages<M> {
    /// None at its end.
    fn message(&mut self) -> impl Future<Output = Result<Option<M>, Status>> + Send;
}

impl<M> Messages<M> for Streaming<M> {
    fn message(&mut self) -> impl Future<Output = Result<Option<M>, Status>> + Send {
        Streaming::message(self)
    }
}

pub(super) async fn first<M>(inbound: &mut impl Messages<M>) -> Result<M, Status> {
    let late = |_| Status::deadline_exceeded("the stream's first message did not come");
    tokio::time::timeout(HEARTBEAT_TIMEOUT, next(inbound))
        .await
        .map_err(late)?
}

pub(super) async fn next<M>(inbound: &mut impl Messages<M>) -> Result<M, Status> {
    inbound
        .message()
        .await?
        .ok_or_else(|| Status::cancelled("the other end closed the stream"))
}

/// What one agent may send on one stream. Past it the answers come late, so the agent merges what
/// it has to say.
pub(super) struct StreamRateLimit(TokenBucket);

impl StreamRateLimit {
    pub(super) fn new() -> Self {
        Self(TokenBucket::new(BYTES_PER_SECOND, BURST_BYTES))
    }

    /// Takes the message's cost at once, and ends when that has been earned.
    pub(super) fn spend<M: Message>(&mut self, message: &M) -> impl Future<Output = ()> + use<M> {
        let delay = self.0.take(message.encoded_len().max(MESSAGE_COST) as f64);
        async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
        }
    }
}
