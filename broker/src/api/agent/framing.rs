//! gRPC's framing, for the three streams that an agent keeps open.
//!
//! tonic keeps the memory of a stream's largest message in both directions, for as long as the
//! stream lasts. A broker has tens of thousands of these streams, so here a message's memory goes
//! with the message.

use std::{convert::Infallible, marker::PhantomData};

use bytes::{Buf, Bytes, BytesMut};
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use prost::{Message, Name};
use tokio::sync::mpsc;
use tonic::{Code, Status, body::Body};
use towline_proto::decode_strictly;

use crate::api::streams::{Messages, Outbound, Sink};

/// A byte that says whether the message is compressed, and its length.
const PREFIX_BYTES: usize = 5;

/// The messages of a request.
pub(super) struct Inbound<M> {
    body: Body,
    max_bytes: usize,
    /// What has come of the next messages.
    buffer: BytesMut,
    message: PhantomData<fn() -> M>,
}

impl<M: Message + Name + Default> Inbound<M> {
    pub(super) fn new(body: Body, max_bytes: usize) -> Self {
        Self {
            body,
            max_bytes,
            buffer: BytesMut::new(),
            message: PhantomData,
        }
    }

    /// None until all of the next message has come.
    fn take_message(&mut self) -> Result<Option<M>, Status> {
        let Some(([is_compressed, length @ ..], rest)) =
            self.buffer.split_first_chunk::<PREFIX_BYTES>()
        else {
            return Ok(None);
        };
        if *is_compressed != 0 {
            return Err(Status::unimplemented("this stream takes no compression"));
        }
        let length = u32::from_be_bytes(*length) as usize;
        if length > self.max_bytes {
            return Err(Status::out_of_range(format!(
                "a message of {length} bytes is over the limit of {} bytes",
                self.max_bytes
            )));
        }
        let Some(encoded) = rest.get(..length) else {
            return Ok(None);
        };
        let message = decode_strictly(encoded)?;
        self.buffer.advance(PREFIX_BYTES + length);
        if self.buffer.is_empty() {
            self.buffer = BytesMut::new();
        }
        Ok(Some(message))
    }
}

impl<M: Message + Name + Default> Messages<M> for Inbound<M> {
    async fn message(&mut self) -> Result<Option<M>, Status> {
        loop {
            if let Some(message) = self.take_message()? {
                return Ok(Some(message));
            }
            match self.body.frame().await {
                Some(Ok(frame)) => {
                    let data = frame.into_data().unwrap_or_default();
                    self.buffer.extend_from_slice(&data);
                }
                Some(Err(status)) if status.code() == Code::Cancelled => return Ok(None),
                Some(Err(status)) => return Err(status),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(Status::internal("the stream ended inside a message")),
            }
        }
    }
}

/// One message with its prefix.
pub(super) struct Framed(Box<[u8]>);

fn frame(message: &impl Message) -> Framed {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + length);
    bytes.push(0);
    bytes.extend((length as u32).to_be_bytes());
    message.encode_raw(&mut bytes);
    Framed(bytes.into())
}

/// The sending half of a response.
pub(super) struct FramedSink<M>(Sink<Framed>, PhantomData<fn(M)>);

/// Room for one message.
pub(super) struct Room<'a, M>(mpsc::Permit<'a, Result<Framed, Status>>, PhantomData<fn(M)>);

impl<M: Message> FramedSink<M> {
    pub(super) fn new(sink: Sink<Framed>) -> Self {
        Self(sink, PhantomData)
    }

    pub(super) fn send(
        &self,
        message: &M,
    ) -> impl Future<Output = Result<(), Status>> + use<'_, M> {
        self.0.send(frame(message))
    }

    pub(super) async fn reserve(&self) -> Result<Room<'_, M>, Status> {
        Ok(Room(self.0.reserve().await?, PhantomData))
    }
}

impl<M: Message> Room<'_, M> {
    pub(super) fn send(self, message: &M) {
        self.0.send(Ok(frame(message)));
    }
}

/// It ends with the first error, or with OK.
pub(super) fn response(outbound: Outbound<Framed>) -> Response<Body> {
    let frames = stream::unfold(Some(outbound), async |outbound| {
        let mut outbound = outbound?;
        let status = match outbound.next().await {
            Some(Ok(Framed(bytes))) => {
                return Some((Frame::data(Bytes::from(bytes)), Some(outbound)));
            }
            Some(Err(status)) => status,
            None => Status::ok(""),
        };
        Some((Frame::trailers(trailers(&status)), None))
    });
    let body = StreamBody::new(frames.map(Ok::<_, Infallible>));
    let mut response = Response::new(Body::new(body));
    let grpc = HeaderValue::from_static("application/grpc");
    response.headers_mut().insert(CONTENT_TYPE, grpc);
    response
}

fn trailers(status: &Status) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    // It writes the code first, and percent-encodes the rest, which any header can hold.
    drop(status.add_header(&mut trailers));
    trailers
}

#[cfg(test)]
mod tests {
    use towline_proto::v1::Welcome;

    use super::*;

    /// Reads `bytes`, which come in pieces of `size`, to their end or their first error.
    async fn read(bytes: &[u8], size: usize) -> (Vec<u64>, Option<Code>) {
        let piece = |piece| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(piece)));
        let pieces: Vec<_> = bytes.chunks(size).map(piece).collect();
        let body = Body::new(StreamBody::new(stream::iter(pieces)));
        let mut inbound = Inbound::<Welcome>::new(body, 8);
        let mut sessions = Vec::new();
        loop {
            match inbound.message().await {
                Ok(Some(message)) => sessions.push(message.session),
                Ok(None) => {
                    assert_eq!(inbound.buffer.capacity(), 0);
                    return (sessions, None);
                }
                Err(status) => return (sessions, Some(status.code())),
            }
        }
    }

    fn framed(sessions: &[u64]) -> Vec<u8> {
        let framed = |&session: &u64| frame(&Welcome { session }).0;
        sessions.iter().flat_map(framed).collect()
    }

    #[tokio::test]
    async fn messages_are_read_however_they_are_cut_and_leave_no_buffer() {
        let sessions = [1, 0, 1 << 40, 0];
        for size in 1..40 {
            assert_eq!(
                read(&framed(&sessions), size).await,
                (sessions.into(), None)
            );
        }
    }

    #[tokio::test]
    async fn a_message_that_is_too_large_cut_compressed_or_malformed_ends_the_stream() {
        let bad: [(&[u8], _); 4] = [
            (&[0, 0, 0, 0, 9], Code::OutOfRange),
            (&[0, 0, 0, 0, 2, 8], Code::Internal),
            (&[1, 0, 0, 0, 0], Code::Unimplemented),
            (&[0, 0, 0, 0, 1, 8], Code::InvalidArgument),
        ];
        for (bytes, code) in bad {
            let bytes = [&framed(&[7]), bytes].concat();
            assert_eq!(read(&bytes, 3).await, (vec![7], Some(code)));
        }
    }
}
