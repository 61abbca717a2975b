//! A two-way gRPC stream as a connection of bytes.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use futures::{Sink, SinkExt, Stream, StreamExt, future, stream::BoxStream};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::mpsc,
};
use tokio_util::sync::PollSender;
use tonic::Status;

/// A gRPC stream keeps the memory of its largest message.
const MAX_MESSAGE: usize = 64 << 10;

pub struct Pipe {
    inbound: BoxStream<'static, Result<Bytes, Status>>,
    unread: Bytes,
    outbound: Pin<Box<dyn Sink<Bytes, Error = io::Error> + Send>>,
    /// Writes gather here until a flush, so that a frame's head and body make one message.
    unsent: BytesMut,
}

impl Pipe {
    /// `unwrap` takes the bytes out of a message, and `wrap` puts them in one.
    pub fn new<In: 'static, Out: Send + 'static>(
        inbound: impl Stream<Item = Result<In, Status>> + Send + 'static,
        unwrap: fn(In) -> Bytes,
        outbound: mpsc::Sender<Out>,
        wrap: fn(Bytes) -> Out,
    ) -> Self {
        let outbound =
            PollSender::new(outbound).sink_map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe));
        Self {
            inbound: inbound.map(move |message| message.map(unwrap)).boxed(),
            unread: Bytes::new(),
            outbound: Box::pin(outbound.with(move |data| future::ready(Ok(wrap(data))))),
            unsent: BytesMut::new(),
        }
    }

    /// Once `end` is ready, the other side seems to have closed.
    pub fn until(self, end: impl Future + Send + 'static) -> Self {
        let ended = async move {
            end.await;
        };
        Self {
            inbound: self.inbound.take_until(ended).boxed(),
            ..self
        }
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.inbound.poll_next_unpin(cx)) {
                Some(Ok(data)) => self.unread = data,
                Some(Err(status)) => return Poll::Ready(Err(io::Error::other(status.message()))),
                None => return Poll::Ready(Ok(())),
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.unsent.len() == MAX_MESSAGE {
            ready!(self.as_mut().poll_flush(cx))?;
        }
        let length = data.len().min(MAX_MESSAGE - self.unsent.len());
        self.unsent.extend_from_slice(&data[..length]);
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.unsent.is_empty() {
            ready!(self.outbound.as_mut().poll_ready(cx))?;
            let data = self.unsent.split().freeze();
            self.outbound.as_mut().start_send(data)?;
        }
        self.outbound.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(cx))?;
        self.outbound.as_mut().poll_close(cx)
    }
}
