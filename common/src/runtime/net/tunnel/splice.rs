//! Carries an upgraded connection as the two bodies of one request, without looking at it.

use std::{convert::Infallible, pin::pin, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    upgrade::Upgraded,
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
    time::timeout,
};
use tonic::body::Body;

const READ_BYTES: usize = 16 << 10;
/// How long one direction may go on after the other has ended.
const HALF_CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// Joins an upgraded connection to a request's body and its response's.
pub struct Splice(mpsc::Sender<Bytes>);

impl Splice {
    /// The body is what will be read from the connection.
    pub fn with_body() -> (Self, Body) {
        let (sender, mut receiver) = mpsc::channel(2);
        let frames = stream::poll_fn(move |cx| receiver.poll_recv(cx))
            .map(|data| Ok::<_, Infallible>(Frame::data(data)));
        (Self(sender), Body::new(StreamBody::new(frames)))
    }

    /// `inbound` is what is written to the connection.
    pub async fn run(self, connection: Upgraded, mut inbound: Incoming) {
        let (mut reader, mut writer) = io::split(TokioIo::new(connection));
        let mut read = pin!(async move {
            let mut buffer = BytesMut::with_capacity(READ_BYTES);
            while let Ok(1..) = reader.read_buf(&mut buffer).await {
                // If the far side has finished, its last bytes may still be on their way here.
                let _ = self.0.send(buffer.split().freeze()).await;
                buffer.reserve(READ_BYTES);
            }
        });
        let mut write = pin!(async move {
            while let Some(Ok(frame)) = inbound.frame().await {
                writer
                    .write_all(&frame.into_data().unwrap_or_default())
                    .await?;
                writer.flush().await?;
            }
            writer.shutdown().await
        });
        // An error or a timeout ends the connection just as its close does, and there is nobody to
        // tell.
        tokio::select! {
            () = &mut read => {
                let _ = timeout(HALF_CLOSE_TIMEOUT, write).await;
            }
            _ = &mut write => {
                let _ = timeout(HALF_CLOSE_TIMEOUT, read).await;
            }
        }
    }
}
