//! Carries an upgraded connection as the two bodies of one request, without looking at it.

use std::{convert::Infallible, pin::pin, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::stream;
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

const READ: usize = 16 << 10;
/// How long one direction may go on after the other has ended.
const LINGER: Duration = Duration::from_secs(30);

pub struct Splice(mpsc::Sender<Bytes>);

impl Splice {
    /// The body is what will be read from the connection.
    pub fn with_body() -> (Self, Body) {
        let (sender, mut receiver) = mpsc::channel(2);
        let frames = stream::poll_fn(move |cx| {
            receiver
                .poll_recv(cx)
                .map(|data| data.map(|data| Ok::<_, Infallible>(Frame::data(data))))
        });
        (Self(sender), Body::new(StreamBody::new(frames)))
    }

    /// `inbound` is what is written to the connection.
    pub async fn run(self, connection: Upgraded, mut inbound: Incoming) {
        let (mut reader, mut writer) = io::split(TokioIo::new(connection));
        let mut read = pin!(async move {
            let mut buffer = BytesMut::with_capacity(READ);
            while let Ok(1..) = reader.read_buf(&mut buffer).await {
                // If the far side has finished, its last bytes may still be on their way here.
                drop(self.0.send(buffer.split().freeze()).await);
                buffer.reserve(READ);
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
        tokio::select! {
            () = &mut read => drop(timeout(LINGER, write).await),
            _ = &mut write => drop(timeout(LINGER, read).await),
        }
    }
}
